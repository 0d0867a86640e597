//! System V IPC: its namespaces, and a thread as the rules' caller.

mod calls;
mod space;

use core::fmt;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use portable_atomic::AtomicUsize;
use triomphe::Arc;

pub use calls::translate;
pub use space::Space;

use crate::error::{Result, share};
use crate::holdings::Holdings;
use crate::ipc::{self, Account, Caller, HeapStore, Id, Ipc, Privilege};
use crate::procfs::Ticks;
use crate::{Capability, Credentials, Host, Kernel, Segment, Task};

pub type Rules<'a, H> = Ipc<'a, HeapStore<'a, <H as Host>::Lock>, IpcCaller<'a, H>>;

pub struct IpcNamespace<H: Host> {
    pub serial: u64,
    /// Its threads, and the attachments of its segments.
    users: AtomicUsize,
    objects: ipc::Namespace<H::Lock>,
}

impl<H: Host> IpcNamespace<H> {
    /// It has one user.
    pub fn new(host: &H, serial: u64) -> Result<Arc<Self>> {
        share(Self {
            serial,
            users: AtomicUsize::new(1),
            objects: ipc::Namespace::new([host.random(), host.random()]),
        })
    }

    pub fn another_user(this: &Arc<Self>) -> Arc<Self> {
        this.users.fetch_add(1, Relaxed);
        this.clone()
    }
}

/// A thread, as the rules of IPC see it.
pub struct IpcCaller<'a, H: Host> {
    kernel: &'a Kernel<H>,
    /// Without one, it is the kernel.
    task: Option<&'a Task<H>>,
    credentials: Credentials,
    namespace: u64,
    undo: Option<Account>,
    token: u64,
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

    fn now(&self) -> i64 {
        self.kernel
            .host
            .boot_time()
            .saturating_add_unsigned(self.kernel.host.uptime().0 / Ticks::PER_SECOND)
    }

    fn wake(&self, token: u64) {
        self.kernel.sleepers.wake(&self.kernel.host, token);
    }

    fn token(&self) -> u64 {
        self.token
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
        self.task
            .is_none_or(|task| self.kernel.host.is_capable(task, capability))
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
    pub(crate) fn new_ipc(&self) -> Result<Arc<IpcNamespace<H>>> {
        IpcNamespace::new(&self.host, self.next_serial())
            .inspect(|_| _ = self.ipc_namespaces.fetch_add(1, Relaxed))
    }

    /// The last user takes every object along.
    pub(crate) fn leave_ipc(&self, task: &Task<H>, namespace: &IpcNamespace<H>) {
        if namespace.users.fetch_sub(1, AcqRel) == 1 {
            self.in_namespace(Some(task), namespace, |ipc| ipc.remove_all());
            self.ipc_namespaces.fetch_sub(1, Relaxed);
        }
    }

    /// In the thread's namespace, with its undo list and its token.
    pub(crate) fn with_rules<T>(
        &self,
        task: &Task<H>,
        holdings: &Holdings<H>,
        call: impl FnOnce(&mut Rules<'_, H>) -> core::result::Result<T, ipc::Error>,
    ) -> Result<T> {
        let namespace = holdings.ipc()?;
        let caller = IpcCaller {
            undo: holdings.undo,
            token: holdings.token.unwrap_or(0),
            ..self.caller(Some(task), namespace)
        };
        Ok(call(&mut namespace.objects.call(&caller))?)
    }

    /// For a call that cannot wait or be undone.
    pub(crate) fn in_namespace<T>(
        &self,
        task: Option<&Task<H>>,
        namespace: &IpcNamespace<H>,
        call: impl FnOnce(&mut Rules<'_, H>) -> T,
    ) -> T {
        call(&mut namespace.objects.call(&self.caller(task, namespace)))
    }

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
            token: 0,
        }
    }
}
