//! References to PID and IPC namespaces, `setns` and `unshare`.

use core::fmt;

use triomphe::Arc;

use crate::error::{INVALID, NOT_FOUND, NOT_PERMITTED, Result, ensure};
use crate::flags::{CLONE_NEWIPC, CLONE_NEWPID, CLONE_SYSVSEM};
use crate::sysv::IpcNamespace;
use crate::task::{NamespaceHandle, ProcessHandle};
use crate::{Capability, Host, Kernel, Pid, Task};

/// The inode numbers that Linux gives the initial namespaces, and the first that it gives others.
const INITIAL_PID_INODE: u64 = 0xefff_fffc;
const INITIAL_IPC_INODE: u64 = 0xefff_ffff;
const FIRST_INODE: u64 = 0xf000_0000;

/// One of a thread's namespaces, by its name in `/proc/PID/ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NamespaceKind {
    /// `pid`.
    Pid,
    /// `pid_for_children`.
    PidForChildren,
    /// `ipc`.
    Ipc,
}

/// A counted reference to a PID or IPC namespace, for an open file of `/proc/PID/ns` to hold. The namespace
/// lasts at least until this is passed to [`Kernel::close_namespace`].
#[must_use = "a namespace must be closed"]
pub struct Namespace<H: Host> {
    reference: Reference<H>,
    inode: u64,
}

enum Reference<H: Host> {
    Pid(NamespaceHandle),
    Ipc(Arc<IpcNamespace<H>>),
}

impl<H: Host> Namespace<H> {
    /// `CLONE_NEWPID` or `CLONE_NEWIPC`, as `NS_GET_NSTYPE` gives it.
    pub fn flag(&self) -> u64 {
        match self.reference {
            Reference::Pid(_) => CLONE_NEWPID,
            Reference::Ipc(_) => CLONE_NEWIPC,
        }
    }

    /// Its inode number, which no other existing namespace of this kernel has.
    pub fn inode(&self) -> u64 {
        self.inode
    }
}

impl<H: Host> fmt::Debug for Namespace<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Namespace").field(&self.inode).finish()
    }
}

impl<H: Host> Kernel<H> {
    /// Takes a reference to one of a thread's namespaces. The host checks permission. It fails with `ESRCH`
    /// once the thread has been reaped or, unless it is for the PID namespace, has begun to exit.
    pub fn open_namespace(&self, task: &Task<H>, kind: NamespaceKind) -> Result<Namespace<H>> {
        if kind == NamespaceKind::Ipc {
            let resources = task.0.resources.lock();
            let namespace = IpcNamespace::get(self.ipc_of(task, &resources)?);
            return Ok(Namespace {
                inode: ipc_inode(&namespace),
                reference: Reference::Ipc(namespace),
            });
        }
        let handle = self.pid_namespace_of(task, kind)?;
        self.with_all_locks(|locked| locked.open_namespace(handle))?;
        Ok(Namespace {
            inode: self.pid_inode(handle),
            reference: Reference::Pid(handle),
        })
    }

    /// Drops a reference. Dropping the last to an IPC namespace destroys its objects.
    pub fn close_namespace(&self, namespace: Namespace<H>) {
        match namespace.reference {
            Reference::Pid(handle) => self.put_pid_namespace(handle),
            Reference::Ipc(namespace) => self.put_ipc(None, &namespace),
        }
    }

    /// `setns`. It needs `CAP_SYS_ADMIN` in the thread's user namespace, and in the one that owns
    /// `namespace`. A PID namespace must be the thread's own or a descendant of it, and is for the
    /// children that it creates from now on. Entering an IPC namespace drops its `SEM_UNDO` list.
    pub fn setns(&self, task: &Task<H>, namespace: &Namespace<H>) -> Result<()> {
        self.check_entry(task, namespace)?;
        self.enter(task, namespace)
    }

    /// `setns` with a pidfd, for those of `CLONE_NEWPID` and `CLONE_NEWIPC` that are in `flags`. It enters
    /// both or neither.
    pub fn setns_of_process(
        &self,
        task: &Task<H>,
        process: ProcessHandle,
        flags: u64,
    ) -> Result<()> {
        self.check_or_enter(task, process, flags, true)
    }

    pub(crate) fn check_or_enter(
        &self,
        task: &Task<H>,
        process: ProcessHandle,
        flags: u64,
        enters: bool,
    ) -> Result<()> {
        let leader = self.leader(process)?;
        leader.handle_unless_exiting()?;
        ensure(self.may_trace(task, &leader), NOT_PERMITTED)?;
        let kinds = [
            (CLONE_NEWIPC, NamespaceKind::Ipc),
            (CLONE_NEWPID, NamespaceKind::Pid),
        ];
        let opened = kinds
            .map(|(flag, kind)| (flags & flag != 0).then(|| self.open_namespace(&leader, kind)));
        let each = |step: fn(&Self, &Task<H>, &Namespace<H>) -> Result<()>| {
            (opened.iter().flatten())
                .try_for_each(|it| step(self, task, it.as_ref().map_err(|&error| error)?))
        };
        let result =
            each(Self::check_entry).and_then(|()| if enters { each(Self::enter) } else { Ok(()) });
        (opened.into_iter().flatten().flatten()).for_each(|it| self.close_namespace(it));
        result
    }

    fn check_entry(&self, task: &Task<H>, namespace: &Namespace<H>) -> Result<()> {
        task.handle_unless_exiting()?;
        ensure(task.0.blocked_in().is_none(), INVALID)?;
        let (owner, is_allowed) = match &namespace.reference {
            Reference::Ipc(namespace) => (namespace.owner, true),
            // The references keep these namespaces from changing.
            Reference::Pid(handle) => {
                let namespace = self.table.table().namespace(*handle)?;
                let mut ancestors = core::iter::successors(Some(namespace), |it| it.parent());
                (
                    self.table.owner(namespace),
                    ancestors.any(|it| it.handle() == task.0.process.namespace),
                )
            }
        };
        let is_capable = self.host.is_capable_in(task, owner, Capability::SysAdmin)
            && self.host.is_capable(task, Capability::SysAdmin);
        ensure(is_capable, NOT_PERMITTED)?;
        ensure(is_allowed, INVALID)
    }

    fn enter(&self, task: &Task<H>, namespace: &Namespace<H>) -> Result<()> {
        match &namespace.reference {
            Reference::Ipc(namespace) => self.replace_ipc(task, Some(IpcNamespace::get(namespace))),
            Reference::Pid(handle) => {
                let other = Some(*handle).filter(|&it| it != task.0.process.namespace);
                other.map_or(Ok(()), |it| {
                    self.with_all_locks(|locked| locked.open_namespace(it))
                })?;
                let old = core::mem::replace(
                    &mut task.0.own_resources().pid_namespace_for_children,
                    other,
                );
                old.inspect(|&old| self.put_pid_namespace(old));
            }
        }
        Ok(())
    }

    /// `unshare`, as Linux's `ksys_unshare`, for `CLONE_SYSVSEM`, `CLONE_NEWIPC` and
    /// `CLONE_NEWPID`. With `CLONE_SYSVSEM` or `CLONE_NEWIPC` the thread drops its reference to its
    /// `SEM_UNDO` list, which is applied if no other thread shares it.
    pub fn unshare(&self, task: &Task<H>, flags: u64) -> Result<()> {
        task.handle_unless_exiting()?;
        let for_children = {
            let resources = task.0.own_resources();
            // A thread cannot unshare while it is blocked in an IPC call.
            ensure(resources.pending_ipc_call.is_none(), INVALID)?;
            resources.pid_namespace_for_children
        };
        self.check_namespace_flags(task, flags, for_children)?;
        let ipc = (flags & CLONE_NEWIPC != 0)
            .then(|| self.new_ipc(task))
            .transpose()?;
        if flags & CLONE_NEWPID != 0 {
            let new = (self.new_pid_namespace(task)).inspect_err(|_| {
                ipc.iter()
                    .for_each(|unused| self.put_ipc(Some(task), unused))
            })?;
            task.0.own_resources().pid_namespace_for_children = Some(new);
        }
        if flags & (CLONE_SYSVSEM | CLONE_NEWIPC) != 0 {
            self.replace_ipc(task, ipc);
        }
        Ok(())
    }

    /// Drops the thread's `SEM_UNDO` list, and moves it to another IPC namespace if one is given.
    fn replace_ipc(&self, task: &Task<H>, new: Option<Arc<IpcNamespace<H>>>) {
        let resources = &mut *task.0.own_resources();
        self.drop_undo_list(task, resources);
        if let Some(old) = new.and_then(|new| resources.ipc.replace(new)) {
            self.put_ipc(Some(task), &old);
        }
    }

    /// Sets the PID after which the next in the thread's PID namespace is looked for, as a write to
    /// `/proc/sys/kernel/ns_last_pid` does. It needs `CAP_CHECKPOINT_RESTORE` or `CAP_SYS_ADMIN` in the user
    /// namespace that owns that.
    pub fn set_last_pid(&self, task: &Task<H>, last: Pid) -> Result<()> {
        let namespace = task.0.process.namespace;
        ensure(
            self.may_choose_pids(
                task,
                self.table.owner(self.table.table().namespace(namespace)?),
            ),
            NOT_PERMITTED,
        )?;
        Ok(self.with_all_locks(|locked| locked.set_last_pid(namespace, last))?)
    }

    /// As Linux's `checkpoint_restore_ns_capable`.
    pub(crate) fn may_choose_pids(&self, task: &Task<H>, owner: u64) -> bool {
        [Capability::CheckpointRestore, Capability::SysAdmin]
            .into_iter()
            .any(|it| self.host.is_capable_in(task, owner, it))
    }

    /// Creating a namespace needs `CAP_SYS_ADMIN`, which the creator of a user namespace has in that.
    /// `CLONE_NEWPID` is also invalid if the thread has another PID namespace for its children.
    #[inline]
    pub(crate) fn check_namespace_flags(
        &self,
        task: &Task<H>,
        flags: u64,
        for_children: Option<NamespaceHandle>,
    ) -> Result<()> {
        let is_capable = || {
            (H::HAS_USER_NAMESPACES && flags & crate::flags::CLONE_NEWUSER != 0)
                || self.host.is_capable(task, Capability::SysAdmin)
        };
        ensure(
            flags & (CLONE_NEWIPC | CLONE_NEWPID) == 0 || is_capable(),
            NOT_PERMITTED,
        )?;
        ensure(flags & CLONE_NEWPID == 0 || for_children.is_none(), INVALID)
    }

    /// Creates a child of the task's PID namespace, with the same `pid_max`.
    pub(crate) fn new_pid_namespace(&self, task: &Task<H>) -> Result<NamespaceHandle> {
        let new =
            self.with_all_locks(|locked| locked.create_namespace(task.0.process.namespace))?;
        self.table.set_owner(new, self.host.user_namespace(task));
        Ok(new)
    }

    pub(crate) fn put_pid_namespace(&self, namespace: NamespaceHandle) {
        _ = self.with_all_locks(|locked| locked.close_namespace(namespace));
    }

    fn pid_namespace_of(&self, task: &Task<H>, kind: NamespaceKind) -> Result<NamespaceHandle> {
        self.table.table().thread(task.0.handle)?;
        if kind == NamespaceKind::Pid {
            return Ok(task.0.process.namespace);
        }
        let for_children = task.0.resources.lock().pid_namespace_for_children;
        task.handle_unless_exiting()?;
        // As on Linux, one that has never had an init cannot be referred to.
        let has_begun = |handle| {
            (self.table.table().namespace(handle))
                .is_ok_and(|it| it.init().is_some() || it.has_ended())
        };
        ensure(for_children.is_none_or(has_begun), NOT_FOUND)?;
        Ok(for_children.unwrap_or(task.0.process.namespace))
    }

    fn pid_inode(&self, namespace: NamespaceHandle) -> u64 {
        match namespace == self.table.table().root().handle() {
            true => INITIAL_PID_INODE,
            false => FIRST_INODE + 2 * u64::from(namespace.index()),
        }
    }

    /// The inode number of one of a thread's namespaces.
    pub(crate) fn namespace_inode(&self, task: &Task<H>, kind: NamespaceKind) -> Result<u64> {
        match kind {
            NamespaceKind::Ipc => self
                .ipc_of(task, &task.0.resources.lock())
                .map(|it| ipc_inode(it)),
            _ => self
                .pid_namespace_of(task, kind)
                .map(|it| self.pid_inode(it)),
        }
    }
}

fn ipc_inode<H: Host>(namespace: &IpcNamespace<H>) -> u64 {
    match namespace.serial {
        0 => INITIAL_IPC_INODE,
        serial => FIRST_INODE + 2 * serial + 1,
    }
}
