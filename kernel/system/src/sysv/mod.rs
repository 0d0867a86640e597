//! System V IPC: its namespaces, and the [`Caller`] through which `throng-ipc` sees a thread.

mod calls;
mod shm;

use core::fmt;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use portable_atomic::AtomicUsize;
use triomphe::Arc;

pub use shm::AddressSpace;

use crate::error::{Result, try_arc};
use crate::ipc::{self, Account, Caller, HeapStore, Id, Ipc, Privilege};
use crate::procfs::Ticks;
use crate::resources::Resources;
use crate::{Capability, Credentials, Host, Kernel, Segment, Task};

/// An IPC namespace and a caller, on which `throng-ipc`'s calls are made.
pub type IpcContext<'a, H> = Ipc<'a, HeapStore<'a, <H as Host>::Lock>, IpcCaller<'a, H>>;

/// An IPC namespace, like Linux's `ipc_namespace`.
pub struct IpcNamespace<H: Host> {
    /// A number that is never reused. The host sees it as [`Segment::namespace`].
    pub serial: u64,
    /// The host's number for the user namespace that owns it.
    pub owner: u64,
    /// Its reference count: the number of threads in it and of open files, plus the number of mappings of its
    /// segments. At 0 its objects are destroyed. A `/proc` view holds an `Arc` without counting
    /// here.
    users: AtomicUsize,
    objects: ipc::Namespace<H::Lock>,
}

impl<H: Host> IpcNamespace<H> {
    /// Creates a namespace with a reference count of 1.
    pub fn new(host: &H, serial: u64, owner: u64) -> Result<Arc<Self>> {
        try_arc(Self {
            serial,
            owner,
            users: AtomicUsize::new(1),
            objects: ipc::Namespace::new([host.random(), host.random()]),
        })
    }

    /// Takes a counted reference, as Linux's `get_ipc_ns`.
    pub fn get(this: &Arc<Self>) -> Arc<Self> {
        this.users.fetch_add(1, Relaxed);
        this.clone()
    }
}

/// A thread's identity and credentials, as `throng-ipc` needs them.
pub struct IpcCaller<'a, H: Host> {
    kernel: &'a Kernel<H>,
    /// `None` when the kernel itself is the caller, with every privilege.
    task: Option<&'a Task<H>>,
    credentials: Credentials,
    /// The serial number of the IPC namespace, and its owner.
    namespace: u64,
    owner: u64,
    /// The thread's `SEM_UNDO` list, which `throng-ipc` calls an account.
    undo: Option<Account>,
}

impl<H: Host> fmt::Debug for IpcCaller<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IpcCaller").field(&self.task).finish()
    }
}

impl<H: Host> Caller for IpcCaller<'_, H> {
    fn pid(&self) -> u32 {
        self.task.map_or(0, |task| task.0.process.global_pid.0)
    }

    fn uid(&self) -> u32 {
        self.credentials.effective_uid
    }

    fn gid(&self) -> u32 {
        self.credentials.effective_gid
    }

    fn fsgid(&self) -> u32 {
        (self.task).map_or(self.gid(), |task| self.kernel.host.filesystem_gid(task))
    }

    fn now(&self) -> i64 {
        self.kernel
            .host
            .boot_time()
            .saturating_add_unsigned(self.kernel.host.uptime().0 / Ticks::PER_SECOND)
    }

    fn wake(&self, token: u64) {
        // If the index has been reused, another thread gets a spurious wake-up, which is harmless.
        (self.kernel.table).with_data_at(token as u32, |task| self.kernel.wake(task));
    }

    fn token(&self) -> u64 {
        self.task.map_or(0, |task| task.0.handle.index().into())
    }

    fn in_group(&self, gid: u32) -> bool {
        self.task
            .is_some_and(|task| self.kernel.host.in_group(task, gid))
    }

    fn may(&self, privilege: Privilege) -> bool {
        let capability = match privilege {
            Privilege::Access => Capability::IpcOwner,
            Privilege::Resource => Capability::SysResource,
            Privilege::Lock => Capability::IpcLock,
            _ => Capability::SysAdmin,
        };
        // As on Linux, raising a queue's size takes the capability in the initial user namespace.
        let owner = if privilege == Privilege::Resource {
            0
        } else {
            self.owner
        };
        (self.task).is_none_or(|task| self.kernel.host.is_capable_in(task, owner, capability))
    }

    fn undo_account(&self) -> Option<Account> {
        self.undo
    }

    fn release(&self, id: Id) {
        self.kernel.host.release_segment(Segment {
            namespace: self.namespace,
            id,
        });
    }

    fn page_bytes(&self) -> u64 {
        H::PAGE_BYTES as u64
    }
}

impl<H: Host> Kernel<H> {
    /// Creates a namespace, which the user namespace of `task` owns.
    pub(crate) fn new_ipc(&self, task: &Task<H>) -> Result<Arc<IpcNamespace<H>>> {
        let serial = {
            let last = &mut *self.last_ipc_serial.lock();
            *last += 1;
            *last
        };
        IpcNamespace::new(&self.host, serial, self.host.user_namespace(task))
            .inspect(|_| _ = self.ipc_namespaces.fetch_add(1, Relaxed))
    }

    /// Drops a counted reference to a namespace, as Linux's `put_ipc_ns`. Dropping the last
    /// destroys every object in it.
    pub(crate) fn put_ipc(&self, task: Option<&Task<H>>, namespace: &IpcNamespace<H>) {
        if namespace.users.fetch_sub(1, AcqRel) == 1 {
            self.in_namespace(task, namespace, |ipc| ipc.remove_all());
            self.ipc_namespaces.fetch_sub(1, Relaxed);
        }
    }

    /// Runs `call` in the thread's IPC namespace, with its undo list.
    #[inline]
    pub(crate) fn with_ipc<T>(
        &self,
        task: &Task<H>,
        resources: &Resources<H>,
        call: impl FnOnce(&mut IpcContext<'_, H>) -> core::result::Result<T, ipc::Error>,
    ) -> Result<T> {
        task.handle_unless_exiting()?;
        self.call_ipc(task, resources, call)
    }

    /// The same for a thread that may be exiting.
    #[inline]
    pub(crate) fn call_ipc<T>(
        &self,
        task: &Task<H>,
        resources: &Resources<H>,
        call: impl FnOnce(&mut IpcContext<'_, H>) -> core::result::Result<T, ipc::Error>,
    ) -> Result<T> {
        let namespace = resources.ipc.as_ref().unwrap_or(&self.init_ipc);
        let caller = IpcCaller {
            undo: resources.undo,
            ..self.caller(Some(task), namespace)
        };
        Ok(call(&mut namespace.objects.call(&caller))?)
    }

    /// Runs `call` in the given namespace, with no undo list. `call` must not block
    /// or use `SEM_UNDO`.
    pub(crate) fn in_namespace<T>(
        &self,
        task: Option<&Task<H>>,
        namespace: &IpcNamespace<H>,
        call: impl FnOnce(&mut IpcContext<'_, H>) -> T,
    ) -> T {
        call(&mut namespace.objects.call(&self.caller(task, namespace)))
    }

    /// Describes `task` to `throng-ipc`, with no undo list.
    fn caller<'a>(
        &'a self,
        task: Option<&'a Task<H>>,
        namespace: &IpcNamespace<H>,
    ) -> IpcCaller<'a, H> {
        let credentials = task.map_or(Credentials::new(0, 0), |task| self.host.credentials(task));
        IpcCaller {
            kernel: self,
            task,
            credentials,
            namespace: namespace.serial,
            undo: None,
            owner: namespace.owner,
        }
    }
}
