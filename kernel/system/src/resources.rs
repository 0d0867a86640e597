//! A thread's resources outside the task table: how a child inherits them, and how they are
//! released.

use triomphe::Arc;

use crate::error::{NOT_FOUND, Result};
use crate::flags::{CLONE_NEWIPC, CLONE_SYSVSEM, CLONE_VM};
use crate::ipc::{Account, Key, Ticket};
use crate::sysv::{AddressSpace, IpcNamespace};
use crate::task::NamespaceHandle;
use crate::{Host, Kernel, Task};

/// Like the `nsproxy`, `sysvsem` and `mm` fields of Linux's `task_struct`. It holds counted
/// references to the thread's IPC namespace, undo list and address space. The thread's own lock
/// guards it.
pub struct Resources<H: Host> {
    /// `None` once the thread has begun to exit.
    pub ipc: Option<Arc<IpcNamespace<H>>>,
    /// The `SEM_UNDO` list, which `throng-ipc` calls an account. It is created when it is first
    /// used or shared.
    pub undo: Option<Account>,
    /// The shared memory attachments. They too are created when first used or shared.
    pub address_space: Option<Arc<AddressSpace<H>>>,
    /// `throng-ipc`'s handle for the `semop`, `msgsnd` or `msgrcv` that the thread is blocked in.
    pub pending_ipc_call: Option<Ticket>,
    /// The integer by which `throng-ipc` asks to wake this thread: see
    /// [`WakeTokens`](crate::wake_tokens::WakeTokens).
    pub token: Option<u64>,
    /// Set by `unshare(CLONE_NEWPID)`, like Linux's `pid_ns_for_children`.
    pub pid_namespace_for_children: Option<NamespaceHandle>,
}

impl<H: Host> Resources<H> {
    pub fn none() -> Self {
        Self {
            ipc: None,
            undo: None,
            address_space: None,
            pending_ipc_call: None,
            token: None,
            pid_namespace_for_children: None,
        }
    }

    /// The IPC namespace, or `ESRCH` once the thread has begun to exit.
    pub fn ipc(&self) -> Result<&Arc<IpcNamespace<H>>> {
        self.ipc.as_ref().ok_or(NOT_FOUND)
    }

    /// The address space, which is created if need be, or `ESRCH` once the thread has begun to
    /// exit.
    pub fn address_space(&mut self) -> Result<&Arc<AddressSpace<H>>> {
        self.ipc()?;
        match &mut self.address_space {
            Some(address_space) => Ok(address_space),
            none => Ok(none.insert(AddressSpace::new()?)),
        }
    }
}

impl<H: Host> Kernel<H> {
    /// Gives a new task its resources. On failure the task may hold some resources, which the
    /// caller must [release](Self::release_resources).
    pub(crate) fn init_resources(
        &self,
        child: &Task<H>,
        creator: Option<&Task<H>>,
        flags: u64,
    ) -> Result<()> {
        let mut new = Resources::none();
        let result = match creator {
            Some(creator) => self.inherit(&mut new, creator, flags),
            None => {
                new.ipc = Some(IpcNamespace::get(&self.init_ipc));
                Ok(())
            }
        };
        let result = result.and_then(|()| {
            self.wake_tokens
                .add(child)
                .map(|token| new.token = Some(token))
        });
        *child.0.resources.lock() = new;
        result
    }

    /// Cancels any IPC call that the thread is blocked in, and then releases its address space,
    /// undo list and namespaces, in the same order as Linux's `do_exit`. It does not allocate.
    pub(crate) fn release_resources(&self, task: &Task<H>) {
        let mut old = core::mem::replace(&mut *task.0.resources.lock(), Resources::none());
        if let Some(ticket) = old.pending_ipc_call.take() {
            let _ = self.with_ipc(task, &old, |ipc| ipc.cancel(ticket, &mut []));
        }
        old.token.inspect(|&token| self.wake_tokens.remove(token));
        old.address_space
            .take()
            .inspect(|address_space| self.put_address_space(task, address_space));
        self.drop_undo_list(task, &mut old);
        old.ipc.inspect(|namespace| self.put_ipc(task, namespace));
        old.pid_namespace_for_children
            .inspect(|&namespace| _ = self.update_table(|table| table.close_namespace(namespace)));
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
            let _ = self.with_ipc(task, resources, |ipc| ipc.close_account(account));
        }
    }

    /// Shares or copies the creator's resources, as Linux's `copy_ipcs`, `copy_semundo` and
    /// `copy_mm`.
    fn inherit(&self, new: &mut Resources<H>, creator: &Task<H>, flags: u64) -> Result<()> {
        let own = &mut *creator.0.resources.lock();
        new.ipc = Some(if flags & CLONE_NEWIPC == 0 {
            IpcNamespace::get(own.ipc()?)
        } else {
            self.new_ipc()?
        });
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
    }
}
