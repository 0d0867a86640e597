//! The state of a thread and of a process. Unless noted, it can be read without locking the task
//! table.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;
use core::fmt;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::task::Waker;

use lock_api::{Mutex, MutexGuard};
use once_cell::race::OnceBox;
use portable_atomic::{AtomicBool, AtomicU8, AtomicU32};
use triomphe::Arc;

use crate::broadcast::Received;
use crate::error::{Error, NOT_FOUND, Result, ensure};
use crate::procfs::Ticks;
use crate::resources::Resources;
use crate::task::{self, CpuClock, NamespaceHandle, NewProcess, ProcessHandle, ThreadHandle};
use crate::usage::PastUsage;
use crate::{Host, Pid, Tid};

/// A reference to one thread, like a counted pointer to Linux's `task_struct`. It is cheap to
/// clone. Its methods take constant time, and none but [`set_waker`](Self::set_waker) takes a lock.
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
    /// The uptime at its creation.
    pub started: Ticks,
    pub clock: CpuClock,
    /// Its TID in its own namespace. It changes if a thread other than the leader calls `exec`.
    pub tid: AtomicU32,
    pub resources: Mutex<H::Lock, Resources<H>>,
    /// Whether the thread has ever [changed them](Self::own_resources). Until then a fork and an exit need not
    /// look.
    pub has_resources: AtomicBool,
    pub waker: Mutex<H::Lock, Option<Waker>>,
    pub is_killed: AtomicBool,
    /// Set once it has begun to exit, like `PF_EXITING`.
    pub is_exiting: AtomicBool,
    /// The pending [`Call`], or 0.
    blocked_in: AtomicU8,
    /// Set by [`Task::interrupt`], and cleared by the next call that can block.
    is_interrupted: AtomicBool,
    /// Whether it is in a ptrace stop. It is written under all the table's locks.
    pub is_trapped: AtomicBool,
    /// Whether its usage is part of its process's [`PastUsage`].
    pub is_counted: AtomicBool,
    /// What has come of its [broadcast](crate::broadcast).
    pub outcome: AtomicU8,
}

/// The state that a process's threads share.
pub struct Process<H: Host> {
    /// Its key in the task table.
    pub handle: ProcessHandle,
    /// Its PID in its own namespace.
    pub pid: Pid,
    /// Its PID in the root namespace, which is the one that IPC objects record.
    pub global_pid: Pid,
    pub namespace: NamespaceHandle,
    /// The start time of its first thread. It outlasts a change of leader.
    pub started: Ticks,
    pub clock: CpuClock,
    /// 0, unless its threads have been killed. It is then the index of the handle of the one that is
    /// spared, or `u32::MAX`. So they are all killed at once, however long waking them takes.
    spared: AtomicU32,
    pub usage: Mutex<H::Lock, PastUsage>,
    pub has_usage: AtomicBool,
    pub broadcasts: Received,
    /// The array is there because stable Rust can allocate a box without aborting only by way of a `Vec`.
    data: OnceBox<[Box<dyn Any + Send + Sync>; 1]>,
}

impl<H: Host> Process<H> {
    #[inline(always)]
    pub fn new(new: &NewProcess, namespace: NamespaceHandle, started: Ticks) -> Self {
        Self {
            handle: new.handle(),
            pid: new.pid(),
            global_pid: Pid(new.leader().global_tid().0),
            namespace,
            started,
            clock: CpuClock::new(),
            spared: AtomicU32::new(0),
            usage: Mutex::default(),
            has_usage: AtomicBool::new(false),
            broadcasts: Received::default(),
            data: OnceBox::new(),
        }
    }

    /// Marks its threads as killed. It needs the process's lock.
    pub fn kill_all_but(&self, spared: Option<ThreadHandle>) {
        (self.spared).store(spared.map_or(u32::MAX, ThreadHandle::index), Release);
    }

    /// Undoes that after an exec, when no killed thread is left.
    pub fn end_killing(&self) {
        self.spared.store(0, Release);
    }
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
    /// Waiting for a child of `vfork` to exec or exit.
    Vfork,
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
            Self::Vfork => b"kernel_clone",
        }
    }
}

impl<H: Host> Thread<H> {
    #[inline(always)]
    pub fn new(
        data: H::Thread,
        process: Arc<Process<H>>,
        new: &task::NewThread,
        started: Ticks,
    ) -> Self {
        Self {
            data,
            process,
            handle: new.handle(),
            started,
            clock: CpuClock::new(),
            tid: AtomicU32::new(new.tid().0),
            resources: Mutex::new(Resources::none()),
            is_killed: AtomicBool::new(false),
            is_exiting: AtomicBool::new(false),
            blocked_in: AtomicU8::new(0),
            is_interrupted: AtomicBool::new(false),
            is_trapped: AtomicBool::new(false),
            has_resources: AtomicBool::new(false),
            waker: Mutex::new(None),
            is_counted: AtomicBool::new(false),
            outcome: AtomicU8::new(0),
        }
    }

    /// Locks its resources, for a call that may change them.
    #[inline]
    pub fn own_resources(&self) -> MutexGuard<'_, H::Lock, Resources<H>> {
        self.has_resources.store(true, Relaxed);
        self.resources.lock()
    }

    #[inline]
    pub fn is_killed_with_process(&self) -> bool {
        ![0, self.handle.index()].contains(&self.process.spared.load(Acquire))
    }

    #[inline]
    pub fn is_killed(&self) -> bool {
        self.is_killed.load(Acquire)
            || (self.is_killed_with_process() && !self.is_exiting.load(Relaxed))
    }

    /// Whether a call that would block must fail with `EINTR` instead, because the thread was
    /// interrupted or killed. It clears the interrupt.
    pub fn take_interrupt(&self) -> bool {
        (self.is_interrupted.load(Relaxed) && self.is_interrupted.swap(false, Relaxed))
            || self.is_killed()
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
            Call::Vfork,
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

    /// The host's data for its process, if that has been [set](Self::set_process_data) and is a `T`.
    pub fn process_data<T: Any>(&self) -> Option<&T> {
        let [data] = self.0.process.data.get()?;
        data.downcast_ref()
    }

    /// Gives its process data that all the process's threads share, such as signal handlers. Set it on a
    /// [pending clone's task](crate::PendingClone::task). It is dropped with the last [`Task`] of the
    /// process, and never under a lock.
    ///
    /// # Errors
    /// `EINVAL` if the process already has data, or [`Error::OutOfMemory`].
    pub fn set_process_data<T: Any + Send + Sync>(&self, data: Box<T>) -> Result<()> {
        let mut one: Vec<Box<dyn Any + Send + Sync>> = Vec::new();
        one.try_reserve_exact(1).map_err(|_| Error::OutOfMemory)?;
        one.push(data);
        let set = one.try_into().ok().map(|one| self.0.process.data.set(one));
        ensure(set.is_some_and(|set| set.is_ok()), crate::error::INVALID)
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
        self.0.is_killed()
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
