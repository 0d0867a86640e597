//! The state of a thread and of a process. Unless noted, it can be read without locking the task
//! table.

use core::fmt;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use lock_api::Mutex;
use portable_atomic::{AtomicBool, AtomicU8, AtomicU32};
use triomphe::Arc;

use crate::error::{NOT_FOUND, Result, ensure};
use crate::procfs::Ticks;
use crate::resources::Resources;
use crate::task::{self, CpuClock, ProcessHandle, ThreadHandle};
use crate::{Host, Pid, Tid};

/// A reference to one thread, like a counted pointer to Linux's `task_struct`. It is cheap to
/// clone. Its methods take constant time and no lock.
///
/// The host must not make two [`Kernel`](crate::Kernel) calls for the same thread at once. Once a
/// thread has begun to exit, calls in which it is the caller fail with `ESRCH`.
pub struct Task<H: Host>(pub(crate) Arc<Thread<H>>);

/// The state of one thread, which a [`Task`] points to.
pub struct Thread<H: Host> {
    pub data: H::Thread,
    pub process: Arc<Process<H>>,
    /// Its key in the task table. A handle is never reused, and does not keep its object alive.
    pub handle: ThreadHandle,
    /// A number that is never reused, so that `/proc` can tell this thread from a later one with
    /// the same TID.
    pub serial: u64,
    /// The uptime at its creation.
    pub started: Ticks,
    pub clock: CpuClock,
    /// Its TID in its own namespace. It changes if a thread other than the leader calls `exec`.
    pub tid: AtomicU32,
    pub resources: Mutex<H::Lock, Resources<H>>,
    pub is_killed: AtomicBool,
    /// Set once it has begun to exit, like `PF_EXITING`.
    pub is_exiting: AtomicBool,
    /// The pending [`Call`], or 0.
    blocked_in: AtomicU8,
    /// Set by [`Task::interrupt`], and cleared by the next call that can block.
    is_interrupted: AtomicBool,
    // The table's lock guards the remaining fields. They are atomics and a mutex only because a
    // `Thread` is shared through an `Arc`.
    /// Whether it is in a ptrace stop.
    pub is_trapped: AtomicBool,
    /// Whether it is on its process's list of threads that are blocked in `wait4` or `waitid`.
    pub is_waiter: AtomicBool,
    /// The next thread on that list.
    pub next_waiter: Mutex<H::Lock, Option<Task<H>>>,
}

/// The state that a process's threads share.
pub struct Process<H: Host> {
    /// Its key in the task table.
    pub handle: ProcessHandle,
    /// Its PID in its own namespace.
    pub pid: Pid,
    /// Its PID in the root namespace, which is the one that IPC objects record.
    pub global_pid: Pid,
    /// Whether its PID namespace is not the root.
    pub is_nested: bool,
    /// The serial number and start time of its first thread. They outlast a change of leader.
    pub serial: u64,
    pub started: Ticks,
    pub clock: CpuClock,
    /// The head of the list of its threads that are blocked in a wait, like Linux's
    /// `wait_chldexit`. The table's lock guards the list.
    pub first_waiter: Mutex<H::Lock, Option<Task<H>>>,
    /// The next process in the kernel's kill queue. The table's lock guards this and
    /// `is_kill_queued`.
    pub next_to_kill: Mutex<H::Lock, Option<Arc<Self>>>,
    pub is_kill_queued: AtomicBool,
}

/// A call that has returned `Pending`. The values start at 1, because [`Thread::blocked_in`] stores
/// 0 for none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Wait = 1,
    Exec,
    /// A ptrace stop.
    Trap,
    Semop,
    Send,
    Receive,
}

impl Call {
    /// The name that `/proc/PID/wchan` shows.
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
            resources: Mutex::new(Resources::none()),
            is_killed: AtomicBool::new(false),
            is_exiting: AtomicBool::new(false),
            blocked_in: AtomicU8::new(0),
            is_interrupted: AtomicBool::new(false),
            is_trapped: AtomicBool::new(false),
            is_waiter: AtomicBool::new(false),
            next_waiter: Mutex::new(None),
        }
    }

    /// Whether a call that would block must fail with `EINTR` instead, because the thread was
    /// interrupted or killed. It clears the interrupt.
    pub fn take_interrupt(&self) -> bool {
        (self.is_interrupted.load(Relaxed) && self.is_interrupted.swap(false, Relaxed))
            || self.is_killed.load(Acquire)
    }

    pub fn clear_interrupt(&self) {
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

    /// Whether the thread can make `call`: it has no pending call, or its pending call is `call`.
    pub fn can_call(&self, call: Call) -> bool {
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

    /// A handle to its process, for a pidfd to hold. The handle does not keep the process from
    /// being reaped.
    pub fn process(&self) -> ProcessHandle {
        self.0.process.handle
    }

    /// Adds time spent in user mode to the thread and its process. It can be called on any CPU, and
    /// from a hardware interrupt handler.
    pub fn charge_user(&self, Ticks(ticks): Ticks) {
        self.clocks()
            .into_iter()
            .for_each(|clock| clock.charge_user(task::Ticks(ticks)));
    }

    /// Like [`charge_user`](Self::charge_user), for time spent in the kernel.
    pub fn charge_system(&self, Ticks(ticks): Ticks) {
        self.clocks()
            .into_iter()
            .for_each(|clock| clock.charge_system(task::Ticks(ticks)));
    }

    /// Whether the thread has been killed and must exit, like Linux's `fatal_signal_pending`. Check
    /// it before each return to user mode.
    pub fn is_killed(&self) -> bool {
        self.0.is_killed.load(Acquire)
    }

    /// Interrupts the thread's pending call, which is the one that returned `Poll::Pending`. Call
    /// this when a signal or a timeout has ended the thread's sleep, and then repeat the pending
    /// call. If that call has completed in the meantime, it returns its result. Otherwise it fails
    /// with [`Error::Interrupted`](crate::Error::Interrupted).
    ///
    /// If no call is pending, the interrupt applies to the next call that can block.
    /// [`exec`](crate::Kernel::exec) and [`trap`](crate::Kernel::trap) (a ptrace stop) cannot be
    /// interrupted, and they clear any earlier interrupt.
    pub fn interrupt(&self) {
        self.0.is_interrupted.store(true, Relaxed);
    }

    /// Its handle in the table, or `ESRCH` once it has begun to exit.
    pub(crate) fn handle_unless_exiting(&self) -> Result<ThreadHandle> {
        ensure(!self.0.is_exiting.load(Relaxed), NOT_FOUND).map(|()| self.0.handle)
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
