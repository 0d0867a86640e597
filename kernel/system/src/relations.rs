//! Parents, groups, sessions and users. Numbers are the caller's, and 0 is as in each system call.

use crate::error::{NOT_PERMITTED, Result, ensure};
use crate::kernel::Rows;
use crate::task::{CpuTotals, GroupHandle, Namespace, Process, Uid};
use crate::{Host, Kernel, Pid, Task, Tid};

impl<H: Host> Kernel<H> {
    /// The thread with this number.
    pub fn find(&self, task: &Task<H>, tid: Tid) -> Result<Task<H>> {
        Ok(self
            .table
            .lock()
            .thread(task.caller()?)?
            .namespace()
            .thread(tid)?
            .data()
            .clone())
    }

    /// Visits the living threads of this one's process, the oldest first, until `visit` returns false. It runs
    /// under the table's lock.
    pub fn threads(&self, task: &Task<H>, mut visit: impl FnMut(&Task<H>) -> bool) -> Result<()> {
        self.table
            .lock()
            .process(task.process())?
            .threads()
            .all(|thread| thread.data().caller().is_err() || visit(thread.data()));
        Ok(())
    }

    /// The group with this number, or the caller's own, for a terminal to keep. It must be in the caller's
    /// session, as for `tcsetpgrp`.
    pub fn find_group(&self, task: &Task<H>, pgid: Pid) -> Result<GroupHandle> {
        self.ask(task, Pid(0), |process, namespace| {
            let group = if pgid == Pid(0) {
                process.group()
            } else {
                namespace.group(pgid)?
            };
            ensure(group.session() == process.session(), NOT_PERMITTED).map(|()| group.handle())
        })?
    }

    /// That group's number for the caller, as for `tcgetpgrp`.
    pub fn number_of_group(&self, task: &Task<H>, group: GroupHandle) -> Result<Pid> {
        let table = self.table.lock();
        Ok(table
            .group(group)?
            .pgid_in(table.thread(task.caller()?)?.namespace()))
    }

    /// Whether the caller's group is orphaned, so that a terminal must not stop it.
    pub fn is_orphaned(&self, task: &Task<H>) -> Result<bool> {
        self.ask(task, Pid(0), |process, _| process.group().is_orphaned())
    }

    /// `getppid`.
    pub fn getppid(&self, task: &Task<H>) -> Result<Pid> {
        self.ask(task, Pid(0), |process, namespace| {
            process.parent_pid_in(namespace)
        })
    }

    /// `getpgid`.
    pub fn getpgid(&self, task: &Task<H>, pid: Pid) -> Result<Pid> {
        self.ask(task, pid, |process, namespace| {
            process.group().pgid_in(namespace)
        })
    }

    /// `getsid`.
    pub fn getsid(&self, task: &Task<H>, pid: Pid) -> Result<Pid> {
        self.ask(task, pid, |process, namespace| {
            process.session().sid_in(namespace)
        })
    }

    /// `times`, in the ticks that were charged.
    pub fn times(&self, task: &Task<H>) -> Result<CpuTotals> {
        self.ask(task, Pid(0), |process, _| process.cpu())
    }

    /// `setpgid`.
    pub fn setpgid(&self, task: &Task<H>, pid: Pid, pgid: Pid) -> Result<()> {
        let caller = task.caller()?;
        Ok(self
            .change(|table| table.setpgid(caller, pid, pgid, ()))
            .map(drop)
            .map_err(|refused| refused.error)?)
    }

    /// `setsid`.
    pub fn setsid(&self, task: &Task<H>) -> Result<Pid> {
        let caller = task.caller()?;
        Ok(self
            .change(|table| table.setsid(caller, (), ()))
            .map(|_| task.getpid())
            .map_err(|refused| refused.error)?)
    }

    /// `PR_SET_CHILD_SUBREAPER`.
    pub fn set_subreaper(&self, task: &Task<H>, is_subreaper: bool) -> Result<()> {
        task.caller()?;
        Ok(self
            .table
            .lock()
            .set_subreaper(task.0.process.handle, is_subreaper)?)
    }

    /// Call it when the thread's real user changes. Waits and signals report that user, and
    /// [`Host::task_limit`] counts by it.
    pub fn set_user(&self, task: &Task<H>, real_uid: u32) -> Result<()> {
        Ok(self.table.lock().set_user(task.caller()?, Uid(real_uid))?)
    }

    fn ask<T>(
        &self,
        task: &Task<H>,
        pid: Pid,
        question: impl FnOnce(Process<'_, Rows<H>>, Namespace<'_, Rows<H>>) -> T,
    ) -> Result<T> {
        let table = self.table.lock();
        let caller = table.thread(task.caller()?)?;
        let subject = if pid == Pid(0) {
            caller
        } else {
            caller.namespace().thread(Tid(pid.0))?
        };
        Ok(question(subject.process(), caller.namespace()))
    }
}
