//! Parents, process groups, sessions and users. IDs are in the caller's PID namespace, and 0 means
//! what it does in the corresponding system call.

use crate::error::{NOT_PERMITTED, Result, ensure};
use crate::kernel::TableHost;
use crate::task::{CpuTotals, GroupHandle, Namespace, Process, Uid};
use crate::{Host, Kernel, Pid, Task, Tid};

impl<H: Host> Kernel<H> {
    /// The thread with this TID in the caller's namespace, as Linux's `find_task_by_vpid`.
    pub fn find(&self, task: &Task<H>, tid: Tid) -> Result<Task<H>> {
        Ok(self
            .table
            .lock()
            .thread(task.handle_unless_exiting()?)?
            .namespace()
            .thread(tid)?
            .data()
            .clone())
    }

    /// Visits the threads of `task`'s process that have not begun to exit, oldest first, until
    /// `visit` returns false. `visit` runs with the table's lock held.
    pub fn threads(&self, task: &Task<H>, mut visit: impl FnMut(&Task<H>) -> bool) -> Result<()> {
        self.table
            .lock()
            .process(task.process())?
            .threads()
            .all(|thread| thread.data().handle_unless_exiting().is_err() || visit(thread.data()));
        Ok(())
    }

    /// Looks up a process group, for a terminal to keep as its foreground group. A `pgid` of 0
    /// means the caller's own. As with `tcsetpgrp`, the group must be in the caller's session.
    pub fn find_group(&self, task: &Task<H>, pgid: Pid) -> Result<GroupHandle> {
        self.with_process(task, Pid(0), |process, namespace| {
            let group = if pgid == Pid(0) {
                process.group()
            } else {
                namespace.group(pgid)?
            };
            ensure(group.session() == process.session(), NOT_PERMITTED).map(|()| group.handle())
        })?
    }

    /// A process group's ID in the caller's namespace, for `tcgetpgrp`, as Linux's `pid_vnr`.
    pub fn pgid_of(&self, task: &Task<H>, group: GroupHandle) -> Result<Pid> {
        let table = self.table.lock();
        Ok(table
            .group(group)?
            .pgid_in(table.thread(task.handle_unless_exiting()?)?.namespace()))
    }

    /// Whether the caller's process group is orphaned, as Linux's `is_current_pgrp_orphaned`. A
    /// terminal must not stop such a group.
    pub fn is_orphaned(&self, task: &Task<H>) -> Result<bool> {
        self.with_process(task, Pid(0), |process, _| process.group().is_orphaned())
    }

    /// `getppid`.
    pub fn getppid(&self, task: &Task<H>) -> Result<Pid> {
        self.with_process(task, Pid(0), |process, namespace| {
            process.parent_pid_in(namespace)
        })
    }

    /// `getpgid`.
    pub fn getpgid(&self, task: &Task<H>, pid: Pid) -> Result<Pid> {
        self.with_process(task, pid, |process, namespace| {
            process.group().pgid_in(namespace)
        })
    }

    /// `getsid`.
    pub fn getsid(&self, task: &Task<H>, pid: Pid) -> Result<Pid> {
        self.with_process(task, pid, |process, namespace| {
            process.session().sid_in(namespace)
        })
    }

    /// `times`: the totals of [`Task::charge_user`] and [`Task::charge_system`], for the process
    /// and for the children that it has reaped.
    pub fn times(&self, task: &Task<H>) -> Result<CpuTotals> {
        self.with_process(task, Pid(0), |process, _| process.cpu())
    }

    /// `setpgid`.
    pub fn setpgid(&self, task: &Task<H>, pid: Pid, pgid: Pid) -> Result<()> {
        let caller = task.handle_unless_exiting()?;
        Ok(self
            .update_table(|table| table.setpgid(caller, pid, pgid, ()))
            .map(drop)
            .map_err(|failure| failure.error)?)
    }

    /// `setsid`.
    pub fn setsid(&self, task: &Task<H>) -> Result<Pid> {
        let caller = task.handle_unless_exiting()?;
        Ok(self
            .update_table(|table| table.setsid(caller, (), ()))
            .map(|_| task.getpid())
            .map_err(|failure| failure.error)?)
    }

    /// `PR_SET_CHILD_SUBREAPER`.
    pub fn set_subreaper(&self, task: &Task<H>, is_subreaper: bool) -> Result<()> {
        task.handle_unless_exiting()?;
        Ok(self
            .table
            .lock()
            .set_subreaper(task.0.process.handle, is_subreaper)?)
    }

    /// Records a change of the thread's real user ID, as Linux's `set_user`. Waits and signals
    /// report this user, and the thread counts against this user's [`Host::task_limit`].
    pub fn set_user(&self, task: &Task<H>, real_uid: u32) -> Result<()> {
        Ok(self
            .table
            .lock()
            .set_user(task.handle_unless_exiting()?, Uid(real_uid))?)
    }

    /// Calls `read` with the process that `pid` refers to (0 for the caller's own) and with the
    /// caller's PID namespace.
    fn with_process<T>(
        &self,
        task: &Task<H>,
        pid: Pid,
        read: impl FnOnce(Process<'_, TableHost<H>>, Namespace<'_, TableHost<H>>) -> T,
    ) -> Result<T> {
        let table = self.table.lock();
        let caller = table.thread(task.handle_unless_exiting()?)?;
        let subject = if pid == Pid(0) {
            caller
        } else {
            caller.namespace().thread(Tid(pid.0))?
        };
        Ok(read(subject.process(), caller.namespace()))
    }
}
