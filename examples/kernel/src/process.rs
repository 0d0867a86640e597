//! What this kernel keeps for a thread and for a process. throng keeps their IDs and relations.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use linux_raw_sys::general::{RLIM_NLIMITS, RLIMIT_NOFILE, RLIMIT_STACK};
use lock_api::ArcMutexGuard;
use spin::Mutex;
use throng_kernel::syscall::Restart;

use crate::arch::trap::UserState;
use crate::credentials::Credentials;
use crate::errno::*;
use crate::fs::descriptors::Descriptors;
use crate::fs::file::File;
use crate::glue::heap::{Object, THREADS};
use crate::glue::{Task, proc};
use crate::memory::Memory;
use crate::memory::space::AddressSpace;
use crate::wait::Waiter;
use crate::{exec, scheduler, signal, time};

pub struct Thread {
    pub private: Mutex<Object<Private>>,
    pub scheduling: scheduler::Entity,
    pub name: Mutex<[u8; 16]>,
    pub credentials: Mutex<Credentials>,
    pub blocked_signals: AtomicU64,
    /// Those that it waits for in `sigtimedwait`.
    pub awaited_signals: AtomicU64,
    pub pending_signals: Mutex<signal::Queue>,
}

/// What only the thread itself uses. It is locked while the thread has a CPU.
pub struct Private {
    pub user: UserState,
    /// `None` once it has exited.
    pub memory: Option<Arc<Memory>>,
    /// The system call that it is in.
    pub call: Option<Call>,
    /// For `sigaltstack`: the start, and the size or 0.
    pub signal_stack: [u64; 2],
    /// The mask to go back to after `sigsuspend` or `ppoll`.
    pub saved_mask: Option<u64>,
    /// The last of its process's stops that it has joined.
    pub stop_number: u64,
}

/// What a system call keeps while it is blocked.
#[derive(Default)]
pub struct Call {
    pub waiters: Vec<Waiter>,
    pub deadline: Option<u64>,
    /// The file of a read or write, which goes on even if the descriptor is closed, and the bytes moved.
    pub file: Option<Arc<File>>,
    pub progress: u64,
    /// The program that `execve` has loaded.
    pub image: Option<exec::Image>,
    /// Set once a signal has interrupted it.
    pub restart: Option<Restart>,
}

impl Thread {
    pub fn new(
        user: UserState,
        credentials: Credentials,
        name: [u8; 16],
        mask: u64,
    ) -> Result<Self> {
        let private = THREADS.alloc(Private {
            user,
            memory: None,
            call: None,
            signal_stack: [0; 2],
            saved_mask: None,
            stop_number: 0,
        });
        Ok(Self {
            private: Mutex::new(private.map_err(|_| ENOMEM)?),
            scheduling: scheduler::Entity::default(),
            name: Mutex::new(name),
            credentials: Mutex::new(credentials),
            blocked_signals: mask.into(),
            awaited_signals: 0.into(),
            pending_signals: Mutex::default(),
        })
    }
}

#[derive(Default)]
pub struct Process {
    pub descriptors: Mutex<Descriptors>,
    pub inherited: Mutex<Inherited>,
    /// For `/proc`. Its threads keep it alive.
    pub memory: Mutex<Weak<Memory>>,
    pub signals: Mutex<signal::Shared>,
    /// Held while throng is told of a stop or a continue, so that it learns of them in order.
    pub job: Mutex<()>,
    /// Whether `signal::notify_threads` has work.
    pub has_signal_work: AtomicBool,
    pub parent_death_signal: AtomicU8,
    pub alarm: Mutex<Option<time::Alarm>>,
}

/// The rest of what a child gets a copy of.
#[derive(Clone)]
pub struct Inherited {
    pub directory: Arc<[u8]>,
    pub executable: Arc<[u8]>,
    pub umask: u32,
    /// The soft and the hard value of each resource limit.
    pub limits: [[u64; 2]; RLIM_NLIMITS as usize],
    /// The mount namespace, which is only what is mounted on `/proc`.
    pub mounts: Arc<Mutex<Option<proc::Mount>>>,
}

impl Default for Inherited {
    fn default() -> Self {
        let mut limits = [[u64::MAX; 2]; _];
        limits[RLIMIT_NOFILE as usize] = [1_024, 4_096];
        limits[RLIMIT_STACK as usize] = [exec::STACK_BYTES; 2];
        Self {
            directory: Arc::default(),
            executable: Arc::default(),
            umask: 0o22,
            limits,
            mounts: Arc::default(),
        }
    }
}

impl Process {
    pub fn of(task: &Task) -> &Self {
        task.process_data()
            .expect("it is set before the process can be found")
    }

    pub fn limit(&self, resource: u32) -> u64 {
        self.inherited.lock().limits[resource as usize][0]
    }
}

/// The thread that this CPU is running.
pub struct Current<'a> {
    pub task: &'a Task,
    pub thread: &'a Thread,
    pub process: &'a Process,
    pub own: &'a mut Private,
    /// Its address space, while throng has asked for that to be locked.
    pub locked: Option<ArcMutexGuard<Mutex<()>, AddressSpace>>,
}

impl Current<'_> {
    pub fn with<T>(task: &Task, work: impl FnOnce(&mut Current<'_>) -> T) -> T {
        work(&mut Current {
            task,
            thread: task.data(),
            process: Process::of(task),
            own: &mut task.data().private.lock(),
            locked: None,
        })
    }

    pub fn memory(&self) -> Result<&Arc<Memory>> {
        self.own.memory.as_ref().ok_or(EFAULT)
    }

    pub fn call(&mut self) -> &mut Call {
        self.own.call.get_or_insert_default()
    }
}
