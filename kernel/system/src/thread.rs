//! A thread, and what can be known of it without the task table.

use core::fmt;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use lock_api::Mutex;
use portable_atomic::{AtomicBool, AtomicU8, AtomicU32};
use triomphe::Arc;

use crate::error::{NOT_FOUND, Result, ensure};
use crate::holdings::Holdings;
use crate::procfs::Ticks;
use crate::task::{self, CpuClock, ProcessHandle, ThreadHandle};
use crate::{Host, Pid, Tid};

/// One thread. Clones are cheap, and name the same. Its methods take constant time and no lock.
///
/// One thread makes one call at a time. Once it has begun to exit, its calls fail with `ESRCH`.
pub struct Task<H: Host>(pub(crate) Arc<Thread<H>>);

pub struct Thread<H: Host> {
    pub data: H::Thread,
    pub process: Arc<Process<H>>,
    pub handle: ThreadHandle,
    pub serial: u64,
    pub started: Ticks,
    pub clock: CpuClock,
    /// It changes if the thread takes over by `exec`.
    pub tid: AtomicU32,
    pub holdings: Mutex<H::Lock, Holdings<H>>,
    pub is_killed: AtomicBool,
    pub has_left: AtomicBool,
    blocked_in: AtomicU8,
    is_interrupted: AtomicBool,
    // The table's lock guards these.
    pub is_trapped: AtomicBool,
    pub is_waiter: AtomicBool,
    pub next_waiter: Mutex<H::Lock, Option<Task<H>>>,
}

pub struct Process<H: Host> {
    pub handle: ProcessHandle,
    pub pid: Pid,
    /// In the root namespace, which is how IPC records it.
    pub global_pid: Pid,
    /// Whether its PID namespace is not the root.
    pub is_nested: bool,
    pub serial: u64,
    pub started: Ticks,
    pub clock: CpuClock,
    /// Of its threads that sleep in a wait. The table's lock guards the list.
    pub first_waiter: Mutex<H::Lock, Option<Task<H>>>,
    /// Once it is condemned, the one that was before it. That lock guards these too.
    pub next_condemned: Mutex<H::Lock, Option<Arc<Self>>>,
    pub is_condemned: AtomicBool,
}

/// A call that has returned `Pending`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Wait = 1,
    Exec,
    Trap,
    Semop,
    Send,
    Receive,
}

impl Call {
    /// For `wchan`.
    pub fn name(self) -> &'static [u8] {
        match self {
            Self::Wait => b"wait",
            Self::Exec => b"execve",
            Self::Trap => b"ptrace_stop",
            Self::Semop => b"semop",
            Self::Send => b"msgsnd",
            Self::Receive => b"msgrcv",
        }
    }
}

impl<H: Host> Thread<H> {
    pub fn new(
        data: H::Thread,
        process: Arc<Process<H>>,
        new: &task::NewThread,
        serial: u64,
        started: Ticks,
    ) -> Self {
        Self {
            data,
            process,
            handle: new.handle(),
            serial,
            started,
            clock: CpuClock::new(),
            tid: AtomicU32::new(new.tid().0),
            holdings: Mutex::new(Holdings::none()),
            is_killed: AtomicBool::new(false),
            has_left: AtomicBool::new(false),
            blocked_in: AtomicU8::new(0),
            is_interrupted: AtomicBool::new(false),
            is_trapped: AtomicBool::new(false),
            is_waiter: AtomicBool::new(false),
            next_waiter: Mutex::new(None),
        }
    }

    /// It uses up any interruption.
    pub fn gives_up(&self) -> bool {
        (self.is_interrupted.load(Relaxed) && self.is_interrupted.swap(false, Relaxed))
            || self.is_killed.load(Acquire)
    }

    pub fn forget_interruption(&self) {
        self.is_interrupted.store(false, Relaxed);
    }

    pub fn blocked_in(&self) -> Option<Call> {
        let number = self.blocked_in.load(Relaxed);
        [
            Call::Wait,
            Call::Exec,
            Call::Trap,
            Call::Semop,
            Call::Send,
            Call::Receive,
        ]
        .into_iter()
        .find(|&call| call as u8 == number)
    }

    pub fn set_blocked_in(&self, call: Option<Call>) {
        self.blocked_in
            .store(call.map_or(0, |call| call as u8), Relaxed);
    }

    /// Whether no other call is pending.
    pub fn may_make(&self, call: Call) -> bool {
        [0, call as u8].contains(&self.blocked_in.load(Relaxed))
    }
}

impl<H: Host> Task<H> {
    /// The host's data.
    pub fn data(&self) -> &H::Thread {
        &self.0.data
    }

    /// `getpid`.
    pub fn getpid(&self) -> Pid {
        self.0.process.pid
    }

    /// `gettid`.
    pub fn gettid(&self) -> Tid {
        Tid(self.0.tid.load(Relaxed))
    }

    /// Its process, as a pidfd stands for it. It holds nothing alive.
    pub fn process(&self) -> ProcessHandle {
        self.0.process.handle
    }

    /// Adds time spent in user mode, to the thread and its process. Any CPU may, from an interrupt too.
    pub fn charge_user(&self, Ticks(ticks): Ticks) {
        self.clocks()
            .into_iter()
            .for_each(|clock| clock.charge_user(task::Ticks(ticks)));
    }

    /// The same for time spent in the kernel.
    pub fn charge_system(&self, Ticks(ticks): Ticks) {
        self.clocks()
            .into_iter()
            .for_each(|clock| clock.charge_system(task::Ticks(ticks)));
    }

    /// Whether it must exit. Look before each return to user mode.
    pub fn is_killed(&self) -> bool {
        self.0.is_killed.load(Acquire)
    }

    /// Makes its next call that can wait give up instead of returning `Pending`, though `exec` and `trap` go on. Call it
    /// when a signal or a timeout has ended its sleep, and then make the pending call again. A result that
    /// came first stands. Otherwise the call fails with [`Error::Interrupted`](crate::Error::Interrupted).
    pub fn interrupt(&self) {
        self.0.is_interrupted.store(true, Relaxed);
    }

    /// Its handle, if it may still make calls.
    pub(crate) fn caller(&self) -> Result<ThreadHandle> {
        ensure(!self.0.has_left.load(Relaxed), NOT_FOUND).map(|()| self.0.handle)
    }

    fn clocks(&self) -> [&CpuClock; 2] {
        [&self.0.clock, &self.0.process.clock]
    }
}

impl<H: Host> Clone for Task<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Host> PartialEq for Task<H> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<H: Host> Eq for Task<H> {}

impl<H: Host> fmt::Debug for Task<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Task({}/{})", self.getpid(), self.gettid())
    }
}
