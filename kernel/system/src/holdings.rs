//! What a thread holds outside the task table: how a child inherits it, and how it is given up.

use triomphe::Arc;

use crate::error::{NOT_FOUND, Result};
use crate::flags::{CLONE_NEWIPC, CLONE_SYSVSEM, CLONE_VM};
use crate::ipc::{Account, Key, Ticket};
use crate::sysv::{IpcNamespace, Space};
use crate::task::NamespaceHandle;
use crate::{Host, Kernel, Task};

/// It counts as a user of its namespace, its undo list and its address space.
pub struct Holdings<H: Host> {
    /// `None` once the thread has begun to exit.
    pub ipc: Option<Arc<IpcNamespace<H>>>,
    /// It is made when it is first needed, or shared. So is the space.
    pub undo: Option<Account>,
    pub space: Option<Arc<Space<H>>>,
    pub ticket: Option<Ticket>,
    /// Its place among the sleepers.
    pub token: Option<u64>,
    /// After `unshare`.
    pub pid_namespace_for_children: Option<NamespaceHandle>,
}

impl<H: Host> Holdings<H> {
    pub fn none() -> Self {
        Self {
            ipc: None,
            undo: None,
            space: None,
            ticket: None,
            token: None,
            pid_namespace_for_children: None,
        }
    }

    pub fn ipc(&self) -> Result<&Arc<IpcNamespace<H>>> {
        self.ipc.as_ref().ok_or(NOT_FOUND)
    }

    pub fn space(&mut self) -> Result<&Arc<Space<H>>> {
        self.ipc()?;
        match &mut self.space {
            Some(space) => Ok(space),
            none => Ok(none.insert(Space::new()?)),
        }
    }
}

impl<H: Host> Kernel<H> {
    /// On failure the child has a part, to be [given up](Self::give_up).
    pub(crate) fn endow(
        &self,
        child: &Task<H>,
        creator: Option<&Task<H>>,
        flags: u64,
    ) -> Result<()> {
        let mut new = Holdings::none();
        let result = match creator {
            Some(creator) => self.inherit(&mut new, creator, flags),
            None => {
                new.ipc = Some(IpcNamespace::another_user(&self.first_ipc));
                Ok(())
            }
        };
        let result = result.and_then(|()| {
            self.sleepers
                .add(child)
                .map(|token| new.token = Some(token))
        });
        *child.0.holdings.lock() = new;
        result
    }

    /// It needs no memory. The order is Linux's: the wait, the address space, the undo list, the namespace.
    pub(crate) fn give_up(&self, task: &Task<H>) {
        let mut old = core::mem::replace(&mut *task.0.holdings.lock(), Holdings::none());
        if let Some(ticket) = old.ticket.take() {
            let _ = self.with_rules(task, &old, |ipc| ipc.cancel(ticket, &mut []));
        }
        old.token.inspect(|&token| self.sleepers.remove(token));
        old.space
            .take()
            .inspect(|space| self.leave_space(task, space));
        self.drop_undo_list(task, &mut old);
        old.ipc.inspect(|namespace| self.leave_ipc(task, namespace));
        old.pid_namespace_for_children
            .inspect(|&namespace| _ = self.change(|table| table.close_namespace(namespace)));
    }

    pub(crate) fn undo_list(&self, task: &Task<H>, holdings: &mut Holdings<H>) -> Result<Account> {
        match holdings.undo {
            Some(account) => Ok(account),
            None => self
                .with_rules(task, holdings, |ipc| ipc.open_account(Key::PRIVATE))
                .inspect(|&account| holdings.undo = Some(account)),
        }
    }

    pub(crate) fn drop_undo_list(&self, task: &Task<H>, holdings: &mut Holdings<H>) {
        if let Some(account) = holdings.undo.take() {
            let _ = self.with_rules(task, holdings, |ipc| ipc.close_account(account));
        }
    }

    fn inherit(&self, new: &mut Holdings<H>, creator: &Task<H>, flags: u64) -> Result<()> {
        let own = &mut *creator.0.holdings.lock();
        new.ipc = Some(if flags & CLONE_NEWIPC == 0 {
            IpcNamespace::another_user(own.ipc()?)
        } else {
            self.new_ipc()?
        });
        if flags & CLONE_SYSVSEM != 0 {
            let account = self.undo_list(creator, own)?;
            self.with_rules(creator, own, |ipc| ipc.share_account(account))?;
            new.undo = Some(account);
        }
        if flags & CLONE_VM != 0 {
            new.space = Some(Space::another_user(own.space()?));
        } else if let Some(space) = &own.space {
            new.space = self.copy_space(creator, space)?;
        }
        Ok(())
    }
}
