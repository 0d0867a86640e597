//! The [`Kernel`], and the lock around its task table.

use core::fmt;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::Relaxed;

use lock_api::Mutex;
use portable_atomic::{AtomicU64, AtomicUsize};
use triomphe::Arc;

use crate::error::Result;
use crate::sysv::IpcNamespace;
use crate::task::{self, Bitmap, Bounds, CpuClock};
use crate::thread::Process;
use crate::wake_tokens::WakeTokens;
use crate::{Host, Task};

/// The types that this crate stores in the task table. This crate is the table's host, so this type
/// implements [`task::Host`], which is a different trait from this crate's [`Host`].
pub struct TableHost<H>(PhantomData<fn() -> H>);

impl<H: Host> task::Host for TableHost<H> {
    type Ids = Bitmap;
    type Thread = Task<H>;
    type Process = Arc<Process<H>>;
    type Group = ();
    type Session = ();
    type Namespace = ();

    fn clock(process: &Self::Process) -> &CpuClock {
        &process.clock
    }
}

pub type Table<H> = task::Table<TableHost<H>>;

/// One kernel's tasks and IPC. Share it between CPUs by reference.
///
/// Unless noted, each call has the cost and the errors of the corresponding call of [`task::Table`]
/// or [`ipc::Ipc`](crate::ipc::Ipc).
pub struct Kernel<H: Host> {
    pub(crate) host: H,
    pub(crate) table: Mutex<H::Lock, Table<H>>,
    /// The head of the list of processes to kill before the table is unlocked. They are queued
    /// because the callback by which the table reports events (`handle_event`) cannot change the
    /// table.
    pub(crate) kill_queue: Mutex<H::Lock, Option<Arc<Process<H>>>>,
    pub(crate) wake_tokens: WakeTokens<H>,
    /// The initial IPC namespace, like Linux's `init_ipc_ns`. The `Kernel` holds a counted
    /// reference, so the namespace is never destroyed.
    pub(crate) init_ipc: Arc<IpcNamespace<H>>,
    /// The number of IPC namespaces.
    pub(crate) ipc_namespaces: AtomicUsize,
    /// The number of tasks created since boot, for the `processes` line of `/proc/stat`.
    pub(crate) forks: AtomicU64,
    /// The counter for [`next_serial`](Self::next_serial).
    serial: AtomicU64,
}

/// How many tasks, PIDs and IPC namespaces a kernel has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Threads, including zombies, and clones that have [begun](Kernel::begin_clone) and not
    /// finished.
    pub tasks: usize,
    /// The number of PIDs in use in the root namespace: those that a thread, process group or
    /// session uses.
    pub numbers: usize,
    /// IPC namespaces, including the initial one.
    pub ipc_namespaces: usize,
}

impl<H: Host> Kernel<H> {
    /// Creates a kernel with no task. `pid_max` is 32,768 until
    /// [`set_pid_bounds`](Self::set_pid_bounds) changes it.
    pub fn new(host: H) -> Result<Self> {
        Ok(Self {
            table: Mutex::new(Table::new(Bitmap::new(Bounds::PIDS), (), (), ())?),
            kill_queue: Mutex::new(None),
            wake_tokens: WakeTokens::new(),
            init_ipc: IpcNamespace::new(&host, 0)?,
            ipc_namespaces: AtomicUsize::new(1),
            forks: AtomicU64::new(0),
            serial: AtomicU64::new(1),
            host,
        })
    }

    /// The host that was passed to [`new`](Self::new).
    pub fn host(&self) -> &H {
        &self.host
    }

    /// Counts the tasks, PIDs and IPC namespaces. Constant time.
    pub fn counts(&self) -> Counts {
        let table = self.table.lock();
        Counts {
            tasks: table.task_count(),
            numbers: table.root().ids().len(),
            ipc_namespaces: self.ipc_namespaces.load(Relaxed),
        }
    }

    /// Sets `pid_max`, and the lowest PID used after wrapping around (Linux's `RESERVED_PIDS`), in
    /// the thread's PID namespace or, for `None`, in the root namespace. A new namespace starts
    /// with its parent's values.
    pub fn set_pid_bounds(&self, task: Option<&Task<H>>, bounds: Bounds) -> Result<()> {
        let mut table = self.table.lock();
        let namespace = match task {
            Some(task) => table
                .thread(task.handle_unless_exiting()?)?
                .namespace()
                .handle(),
            None => table.root().handle(),
        };
        Ok(table.set_bounds(namespace, bounds)?)
    }

    /// Sets `threads-max`, the limit on all tasks. A new kernel has no limit. (The limit for one
    /// user, `RLIMIT_NPROC`, comes from [`Host::task_limit`].)
    pub fn set_task_limit(&self, limit: usize) {
        self.table.lock().set_task_limit(limit);
    }

    /// Returns a number that is never reused, to identify a thread, a process or an IPC namespace.
    pub(crate) fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    /// Runs `work` with the table locked, and then kills the queued processes and releases the
    /// threads that have exited and that no one will wait for. The table's reference to each
    /// released thread and process is dropped with the lock not held.
    pub(crate) fn update_table<T>(&self, work: impl FnOnce(&mut Table<H>) -> T) -> T {
        let release = |table: &mut Table<H>| {
            let removed = table.release_next(|event| self.handle_event(event));
            self.run_kill_queue(table);
            removed
        };
        let mut table = self.table.lock();
        let (result, mut removed) = (work(&mut table), release(&mut table));
        drop(table);
        while removed.take().is_some() {
            removed = release(&mut self.table.lock());
        }
        result
    }
}

impl<H: Host> Drop for Kernel<H> {
    /// Empties the wait queues. A waiting thread and its process hold references to each other, and
    /// would otherwise leak.
    fn drop(&mut self) {
        for process in self.table.get_mut().root().processes_from(task::Pid(0)) {
            process.data().take_waiters().for_each(drop);
        }
    }
}

impl<H: Host> fmt::Debug for Kernel<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").finish_non_exhaustive()
    }
}
