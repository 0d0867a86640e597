//! The [`Kernel`], and its settings and counts.

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use lock_api::Mutex;
use portable_atomic::{AtomicBool, AtomicU32, AtomicUsize};
use triomphe::Arc;

use crate::broadcast::Broadcasts;
use crate::error::Result;
use crate::sysv::IpcNamespace;
use crate::task::shared::{self, Bare, SharedTable};
use crate::task::{self, Bounds};
use crate::{Host, Task};

/// The task table, while some of its locks are held.
pub type Locked<'t, H> = shared::Locked<'t, <H as Host>::Lock, Task<H>>;
pub type ThreadView<'t> = task::Thread<'t, Bare>;
pub type ProcessView<'t> = task::Process<'t, Bare>;
pub type NamespaceView<'t> = task::Namespace<'t, Bare>;

/// One kernel's tasks and IPC. Share it between CPUs by reference.
///
/// Unless noted, each call has the cost and the errors of the corresponding call of [`task::Table`]
/// or [`ipc::Ipc`](crate::ipc::Ipc).
pub struct Kernel<H: Host> {
    pub(crate) host: H,
    pub(crate) table: SharedTable<H::Lock, Task<H>>,
    pub(crate) broadcasts: Mutex<H::Lock, Broadcasts<H>>,
    /// Whether one of those is under way. It is set under all the table's locks.
    pub(crate) is_broadcasting: AtomicBool,
    pub(crate) broadcasts_ended: AtomicU32,
    /// The initial IPC namespace, like Linux's `init_ipc_ns`. It is never destroyed, so its threads
    /// count no reference to it.
    pub(crate) init_ipc: Arc<IpcNamespace<H>>,
    /// The number of IPC namespaces, and the serial number of the newest.
    pub(crate) ipc_namespaces: AtomicUsize,
    pub(crate) last_ipc_serial: Mutex<H::Lock, u64>,
    /// Held while a write to `/proc/sys` changes one of an IPC namespace's limits.
    pub(crate) sysctl: Mutex<H::Lock, ()>,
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
            table: SharedTable::new(Bounds::PIDS, H::PROCESS_LOCKS)?,
            broadcasts: Mutex::new(Broadcasts::NONE),
            is_broadcasting: AtomicBool::new(false),
            broadcasts_ended: AtomicU32::new(0),
            init_ipc: IpcNamespace::new(&host, 0, 0)?,
            ipc_namespaces: AtomicUsize::new(1),
            last_ipc_serial: Mutex::new(0),
            sysctl: Mutex::new(()),
            host,
        })
    }

    /// The host that was passed to [`new`](Self::new).
    pub fn host(&self) -> &H {
        &self.host
    }

    /// Counts the tasks, PIDs and IPC namespaces. Constant time.
    pub fn counts(&self) -> Counts {
        let (tasks, numbers) = self
            .with_all_locks(|locked| locked.counts())
            .unwrap_or_default();
        Counts {
            tasks,
            numbers,
            ipc_namespaces: self.ipc_namespaces.load(Relaxed),
        }
    }

    /// Sets `pid_max`, and the lowest PID used after wrapping around (Linux's `RESERVED_PIDS`), in
    /// the thread's PID namespace or, for `None`, in the root namespace. A new namespace starts
    /// with its parent's values.
    pub fn set_pid_bounds(&self, task: Option<&Task<H>>, bounds: Bounds) -> Result<()> {
        task.map(Task::handle_unless_exiting).transpose()?;
        let namespace = task.map_or(self.table.table().root().handle(), |it| {
            it.0.process.namespace
        });
        Ok(self.with_all_locks(|locked| locked.set_bounds(namespace, bounds))?)
    }

    /// Sets `threads-max`, the limit on all tasks. A new kernel has no limit. (The limit for one
    /// user, `RLIMIT_NPROC`, comes from [`Host::task_limit`].)
    pub fn set_task_limit(&self, limit: usize) {
        _ = self
            .with_all_locks(|locked| locked.set_task_limit(limit.try_into().unwrap_or(u32::MAX)));
    }
}

impl<H: Host> fmt::Debug for Kernel<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").finish_non_exhaustive()
    }
}
