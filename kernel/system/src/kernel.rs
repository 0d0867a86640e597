//! The whole, and its one lock.

use core::fmt;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::Relaxed;

use lock_api::Mutex;
use portable_atomic::{AtomicU64, AtomicUsize};
use triomphe::Arc;

use crate::error::Result;
use crate::sleepers::Sleepers;
use crate::sysv::IpcNamespace;
use crate::task::{self, Bitmap, Bounds, CpuClock};
use crate::thread::Process;
use crate::{Host, Task};

/// What the task table keeps.
pub struct Rows<H>(PhantomData<fn() -> H>);

impl<H: Host> task::Host for Rows<H> {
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

pub type Table<H> = task::Table<Rows<H>>;

/// One kernel's tasks and IPC. Share it between CPUs by reference.
///
/// Each call costs what the call of [`task::Table`] or [`ipc::Ipc`](crate::ipc::Ipc) behind it does, unless it says
/// otherwise, and has its errors.
pub struct Kernel<H: Host> {
    pub(crate) host: H,
    pub(crate) table: Mutex<H::Lock, Table<H>>,
    /// Processes that are to be killed before the table is unlocked. A callback of the table's cannot change it.
    pub(crate) condemned: Mutex<H::Lock, Option<Arc<Process<H>>>>,
    pub(crate) sleepers: Sleepers<H>,
    /// The kernel is one of its users, so it never ends.
    pub(crate) first_ipc: Arc<IpcNamespace<H>>,
    pub(crate) ipc_namespaces: AtomicUsize,
    pub(crate) forks: AtomicU64,
    serial: AtomicU64,
}

/// What a kernel holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Census {
    /// Threads, with zombies and those not yet committed.
    pub tasks: usize,
    /// Numbers of the root namespace that a thread, group or session has.
    pub numbers: usize,
    /// IPC namespaces, with the first.
    pub ipc_namespaces: usize,
}

impl<H: Host> Kernel<H> {
    /// One with no task. PIDs stay below 32,768 until [`set_pid_bounds`](Self::set_pid_bounds).
    pub fn new(host: H) -> Result<Self> {
        Ok(Self {
            table: Mutex::new(Table::new(Bitmap::new(Bounds::PIDS), (), (), ())?),
            condemned: Mutex::new(None),
            sleepers: Sleepers::new(),
            first_ipc: IpcNamespace::new(&host, 0)?,
            ipc_namespaces: AtomicUsize::new(1),
            forks: AtomicU64::new(0),
            serial: AtomicU64::new(1),
            host,
        })
    }

    /// What it was given.
    pub fn host(&self) -> &H {
        &self.host
    }

    /// Constant time.
    pub fn census(&self) -> Census {
        let table = self.table.lock();
        Census {
            tasks: table.task_count(),
            numbers: table.root().ids().len(),
            ipc_namespaces: self.ipc_namespaces.load(Relaxed),
        }
    }

    /// `pid_max`, and the floor that numbers wrap to, for the thread's namespace or else the root. A new
    /// namespace starts with its parent's.
    pub fn set_pid_bounds(&self, task: Option<&Task<H>>, bounds: Bounds) -> Result<()> {
        let mut table = self.table.lock();
        let namespace = match task {
            Some(task) => table.thread(task.caller()?)?.namespace().handle(),
            None => table.root().handle(),
        };
        Ok(table.set_bounds(namespace, bounds)?)
    }

    /// `threads-max`. At first there is no limit.
    pub fn set_task_limit(&self, limit: usize) {
        self.table.lock().set_task_limit(limit);
    }

    /// A number that nothing else gets.
    pub(crate) fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    /// Makes a change, and then releases whatever it left behind. All that is removed is dropped unlocked.
    pub(crate) fn change<T>(&self, work: impl FnOnce(&mut Table<H>) -> T) -> T {
        let release = |table: &mut Table<H>| {
            let remains = table.release_next(|event| self.act_on(event));
            self.kill_condemned(table);
            remains
        };
        let mut table = self.table.lock();
        let (result, mut remains) = (work(&mut table), release(&mut table));
        drop(table);
        while remains.take().is_some() {
            remains = release(&mut self.table.lock());
        }
        result
    }
}

impl<H: Host> Drop for Kernel<H> {
    /// A waiter and its process refer to each other.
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
