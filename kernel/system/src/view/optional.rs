//! The [optional](crate::procfs::Optional) parts of `/proc`: who may look at a task's links, which namespaces
//! they lead to, and writes to `sys/kernel`.

use super::ProcView;
use crate::ipc::Limits;
use crate::procfs::{self, Error, Link, LinkTarget, NamespaceName, NewSetting, Node, TaskId};
use crate::task::{Bounds, NamespaceHandle};
use crate::{Capability, Credentials, Host, Namespace, NamespaceKind, Pid, Task};

/// `FUTEX_TID_MASK`, which Linux takes as the highest `threads-max`.
const MAX_THREADS: u64 = 0x3fff_ffff;

fn kind_of(link: Link) -> Option<NamespaceKind> {
    match link {
        Link::Namespace(NamespaceName::Pid) => Some(NamespaceKind::Pid),
        Link::Namespace(NamespaceName::PidForChildren) => Some(NamespaceKind::PidForChildren),
        Link::Namespace(NamespaceName::Ipc) => Some(NamespaceKind::Ipc),
        _ => None,
    }
}

impl<H: Host> ProcView<'_, H> {
    /// Opens the PID or IPC namespace that a link in `PID/ns` leads to, for `setns`. It is `None` for any
    /// other node.
    ///
    /// # Errors
    /// As for reading the link.
    pub fn open_namespace(&self, node: Node) -> Result<Option<Namespace<H>>, procfs::Error> {
        let Some((task, kind)) = node.task().zip(node.link().and_then(kind_of)) else {
            return Ok(None);
        };
        let namespace = self.kernel.open_namespace(&self.traceable(task)?, kind);
        namespace.map(Some).map_err(|_| Error::NotFound)
    }

    /// The task, if the reader may look into it.
    pub(super) fn traceable(&self, id: TaskId) -> Result<Task<H>, Error> {
        let task = self.task(id).ok_or(Error::Gone)?;
        let may_look = self.reader.as_ref().is_none_or(|reader| {
            // `PTRACE_MODE_FSCREDS`. The filesystem IDs are taken to be the effective ones.
            let own = self.kernel.host.credentials(reader);
            self.kernel.may_access(
                reader,
                Credentials::new(own.effective_uid, own.effective_gid),
                &task,
            )
        });
        may_look.then_some(task).ok_or(Error::Denied)
    }

    pub(super) fn show_link(
        &self,
        task: &Task<H>,
        link: Link,
        show: &mut dyn FnMut(LinkTarget<'_>),
    ) -> Result<(), Error> {
        match (link, kind_of(link)) {
            (Link::Namespace(name), Some(kind)) => {
                let inode = self.kernel.namespace_inode(task, kind);
                inode
                    .map(|it| show(LinkTarget::Namespace(name, it)))
                    .map_err(|_| Error::NotFound)
            }
            _ => self.kernel.host.link(task, link, show),
        }
    }

    /// What the reader is told for a kernel user ID.
    pub(super) fn uid(&self, uid: u32) -> u32 {
        (self.reader.as_ref()).map_or(uid, |reader| self.kernel.host.uid_for(reader, uid))
    }

    pub(super) fn gid(&self, gid: u32) -> u32 {
        (self.reader.as_ref()).map_or(gid, |reader| self.kernel.host.gid_for(reader, gid))
    }

    /// As on Linux, the writer must be root, either of the initial user namespace or of the one that owns the
    /// namespace whose setting it is.
    fn check_writer(&self, owner: u64) -> Result<(), Error> {
        let host = &self.kernel.host;
        let may_write = |it: &Task<H>| {
            host.credentials(it).effective_uid == 0
                || (owner != 0 && host.is_capable_in(it, owner, Capability::SysAdmin))
        };
        (self.reader.as_ref().is_none_or(may_write).then_some(())).ok_or(Error::Denied)
    }

    /// The namespace whose `pid_max` and last PID are shown. As on Linux, it need not be the mount's.
    pub(super) fn readers_pid_namespace(&self) -> Option<NamespaceHandle> {
        (self.reader.as_ref().map(|it| it.0.process.namespace)).or(self.pid_namespace)
    }

    pub(super) fn change(&self, setting: NewSetting<'_>) -> Result<(), Error> {
        let (kernel, writer) = (self.kernel, self.reader.as_ref());
        let failed = |error: crate::Error| Error::Host(error.errno());
        let namespace = || self.readers_pid_namespace().ok_or(Error::NotFound);
        match setting {
            NewSetting::HostName(name) => kernel.host.set_host_name(writer, name),
            NewSetting::LastPid(last) => match (writer, namespace()?) {
                (Some(writer), _) => kernel.set_last_pid(writer, Pid(last)).map_err(failed),
                (None, namespace) => (kernel
                    .with_all_locks(|it| it.set_last_pid(namespace, Pid(last))))
                .map_err(|it| failed(it.into())),
            },
            NewSetting::PidMax(limit) => {
                let (namespace, table) = (namespace()?, &kernel.table);
                let owner = table.table().namespace(namespace).map(|it| table.owner(it));
                self.check_writer(owner.map_err(|_| Error::NotFound)?)?;
                let floor = table
                    .pid_range(namespace)
                    .map_err(|_| Error::NotFound)?
                    .0
                    .floor();
                let bounds = Bounds::new(floor, limit).map_err(|_| Error::Invalid)?;
                (kernel.with_all_locks(|it| it.set_bounds(namespace, bounds)))
                    .map_err(|_| Error::NotFound)
            }
            NewSetting::ThreadsMax(limit @ 1..=MAX_THREADS) => self
                .check_writer(0)
                .map(|()| kernel.set_task_limit(limit as usize)),
            NewSetting::Sets([semmsl, semmns, semopm, semmni]) => self.change_limits(|it| {
                [it.semmsl, it.semmns, it.semopm, it.semmni] = [semmsl, semmns, semopm, semmni]
            }),
            NewSetting::Msgmax(value) => self.change_limits(|it| it.msgmax = value),
            NewSetting::Msgmnb(value) => self.change_limits(|it| it.msgmnb = value),
            NewSetting::Msgmni(value) => self.change_limits(|it| it.msgmni = value),
            NewSetting::Shmmax(value) => self.change_limits(|it| it.shmmax = value),
            NewSetting::Shmall(value) => self.change_limits(|it| it.shmall = value),
            NewSetting::Shmmni(value) => self.change_limits(|it| it.shmmni = value),
            _ => Err(Error::Invalid),
        }
    }

    fn change_limits(&self, change: impl FnOnce(&mut Limits)) -> Result<(), Error> {
        let namespace = self.ipc.as_ref().ok_or(Error::NotFound)?;
        self.check_writer(namespace.owner)?;
        let _one_writer = self.kernel.sysctl.lock();
        self.kernel.in_namespace(None, namespace, |ipc| {
            let mut limits = ipc.limits();
            change(&mut limits);
            ipc.set_limits(limits).map_err(|_| Error::Invalid)
        })
    }
}
