//! A thread's resources outside the task table: how a child inherits them, and how they are
//! released.

use core::sync::atomic::Ordering::Relaxed;

use triomphe::Arc;

use crate::error::Result;
use crate::flags::{CLONE_NEWIPC, CLONE_SYSVSEM, CLONE_VM};
use crate::ipc::{Account, Key, Ticket};
use crate::sysv::{AddressSpace, IpcNamespace};
use crate::task::NamespaceHandle;
use crate::thread::Thread;
use crate::{Host, Kernel, Task};

/// Like the `nsproxy`, `sysvsem` and `mm` fields of Linux's `task_struct`. It holds counted
/// references to the thread's IPC namespace, undo list and address space. The thread's own lock
/// guards it.
pub struct Resources<H: Host> {
    /// `None` for the initial namespace.
    pub ipc: Option<Arc<IpcNamespace<H>>>,
    /// The `SEM_UNDO` list, which `throng-ipc` calls an account. It is created when it is first
    /// used or shared.
    pub undo: Option<Account>,
    /// The shared memory attachments. They too are created when first used or shared.
    pub address_space: Option<Arc<AddressSpace<H>>>,
    /// `throng-ipc`'s handle for the `semop`, `msgsnd` or `msgrcv` that the thread is blocked in.
    pub pending_ipc_call: Option<Ticket>,
    /// Set by `unshare` and `setns`, like Linux's `pid_ns_for_children`.
    pub pid_namespace_for_children: Option<NamespaceHandle>,
    /// The thread that waits in `vfork` until this one execs or exits.
    pub vfork_parent: Option<Task<H>>,
    pub for_syscalls: SyscallState,
}

/// What the system call layer keeps from one call to another.
#[derive(Default)]
#[allow(dead_code, reason = "that layer is optional")]
pub struct SyscallState {
    /// `set_tid_address`'s argument.
    pub clear_child_tid: u64,
    /// For the pending call: the message to send with its type, the process of the pidfd to wait for, when it
    /// times out, and what `vfork` will return.
    pub message: alloc::vec::Vec<u8>,
    pub waited: Option<crate::task::ProcessHandle>,
    pub deadline: Option<core::time::Duration>,
    pub vfork_child: u32,
    /// Set by that child.
    pub is_vfork_done: bool,
}

impl<H: Host> Resources<H> {
    #[inline(always)]
    pub fn none() -> Self {
        Self {
            ipc: None,
            undo: None,
            address_space: None,
            pending_ipc_call: None,
            vfork_parent: None,
            for_syscalls: SyscallState::default(),
            pid_namespace_for_children: None,
        }
    }

    /// The address space, which is created if need be.
    pub fn address_space(&mut self) -> Result<&Arc<AddressSpace<H>>> {
        match &mut self.address_space {
            Some(address_space) => Ok(address_space),
            none => Ok(none.insert(AddressSpace::new()?)),
        }
    }
}

impl<H: Host> Thread<H> {
    #[inline(always)]
    pub fn pid_namespace_for_children(&self) -> Option<NamespaceHandle> {
        (self.has_resources.load(Relaxed))
            .then(|| self.resources.lock().pid_namespace_for_children)?
    }
}

impl<H: Host> Kernel<H> {
    /// A thread's IPC namespace, or `ESRCH` once it has begun to exit.
    #[inline]
    pub(crate) fn ipc_of<'a>(
        &'a self,
        task: &Task<H>,
        resources: &'a Resources<H>,
    ) -> Result<&'a Arc<IpcNamespace<H>>> {
        task.handle_unless_exiting()?;
        Ok(resources.ipc.as_ref().unwrap_or(&self.init_ipc))
    }

    /// Shares or copies the creator's resources, as Linux's `copy_ipcs`, `copy_semundo` and `copy_mm`. On
    /// failure the child may hold some, which the caller must [release](Self::release_resources).
    #[inline(always)]
    pub(crate) fn inherit(&self, child: &Task<H>, creator: &Task<H>, flags: u64) -> Result<()> {
        if flags & (CLONE_NEWIPC | CLONE_SYSVSEM | CLONE_VM) == 0
            && !creator.0.has_resources.load(Relaxed)
        {
            return Ok(());
        }
        self.inherit_some(child, creator, flags)
    }

    #[inline(never)]
    fn inherit_some(&self, child: &Task<H>, creator: &Task<H>, flags: u64) -> Result<()> {
        let mut new = Resources::none();
        let mut fill = || {
            let own = &mut *creator.0.own_resources();
            new.ipc = match flags & CLONE_NEWIPC {
                0 => own.ipc.as_ref().map(IpcNamespace::get),
                _ => Some(self.new_ipc(child)?),
            };
            if flags & CLONE_SYSVSEM != 0 {
                let account = self.undo_list(creator, own)?;
                self.with_ipc(creator, own, |ipc| ipc.share_account(account))?;
                new.undo = Some(account);
            }
            if flags & CLONE_VM != 0 {
                new.address_space = Some(AddressSpace::get(own.address_space()?));
            } else if let Some(address_space) = &own.address_space {
                new.address_space = self.dup_address_space(creator, address_space)?;
            }
            Ok(())
        };
        let result = fill();
        if new.ipc.is_some() || new.undo.is_some() || new.address_space.is_some() {
            *child.0.own_resources() = new;
        }
        result
    }

    /// Cancels any IPC call that the thread is blocked in.
    pub(crate) fn cancel_ipc_call(&self, task: &Task<H>, resources: &mut Resources<H>) {
        if let Some(ticket) = resources.pending_ipc_call.take() {
            _ = self.call_ipc(task, resources, |ipc| ipc.cancel(ticket, &mut []));
            resources.for_syscalls.message = alloc::vec::Vec::new();
        }
    }

    /// Lets the parent of a child of `vfork` go on, as Linux's `complete_vfork_done`.
    pub(crate) fn complete_vfork(&self, parent: Option<Task<H>>) {
        if let Some(parent) = parent {
            parent.0.resources.lock().for_syscalls.is_vfork_done = true;
            self.wake(&parent);
        }
    }

    /// Cancels any IPC call that the thread is blocked in, and then releases its address space,
    /// undo list and namespaces, in the same order as Linux's `do_exit`. It does not allocate.
    pub(crate) fn release_resources(&self, task: &Task<H>) {
        if !task.0.has_resources.load(Relaxed) {
            return;
        }
        let mut old = core::mem::replace(&mut *task.0.resources.lock(), Resources::none());
        self.cancel_ipc_call(task, &mut old);
        self.complete_vfork(old.vfork_parent.take());
        (old.address_space.take())
            .inspect(|address_space| self.put_address_space(task, address_space));
        self.drop_undo_list(task, &mut old);
        old.ipc
            .inspect(|namespace| self.put_ipc(Some(task), namespace));
        (old.pid_namespace_for_children).inspect(|&namespace| self.put_pid_namespace(namespace));
    }

    /// Returns the thread's undo list, creating it if need be, as Linux's `get_undo_list`.
    pub(crate) fn undo_list(
        &self,
        task: &Task<H>,
        resources: &mut Resources<H>,
    ) -> Result<Account> {
        match resources.undo {
            Some(account) => Ok(account),
            // An account's key lets another process find it and close it for an owner that has
            // died. Here every thread closes its own, so it needs no key.
            None => self
                .with_ipc(task, resources, |ipc| ipc.open_account(Key::PRIVATE))
                .inspect(|&account| resources.undo = Some(account)),
        }
    }

    /// Drops the thread's reference to its undo list, and applies the list if no other thread
    /// shares it, as Linux's `exit_sem`.
    pub(crate) fn drop_undo_list(&self, task: &Task<H>, resources: &mut Resources<H>) {
        if let Some(account) = resources.undo.take() {
            _ = self.call_ipc(task, resources, |ipc| ipc.close_account(account));
        }
    }
}
