//! Parents, groups, sessions and users. Numbers are the caller's, and 0 is as in each system call.

use crate::error::Result;
use crate::kernel::Rows;
use crate::task::{CpuTotals, Namespace, Process, Uid};
use crate::{Host, Kernel, Pid, Task, Tid};

impl<H: Host> Kernel<H> {
    /// The thread with this number, as `tgkill` and the like need.
    pub fn find(&self, task: &Task<H>, tid: Tid) -> Result<Task<H>> {
        Ok(self
            .table
            .lock()
            .thread(task.0.handle)?
            .namespace()
            .thread(tid)?
            .data()
            .clone())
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
        Ok(self
            .change(|table| table.setpgid(task.0.handle, pid, pgid, ()))
            .map(drop)
            .map_err(|refused| refused.error)?)
    }

    /// `setsid`.
    pub fn setsid(&self, task: &Task<H>) -> Result<Pid> {
        Ok(self
            .change(|table| table.setsid(task.0.handle, (), ()))
            .map(|_| task.getpid())
            .map_err(|refused| refused.error)?)
    }

    /// `PR_SET_CHILD_SUBREAPER`.
    pub fn set_subreaper(&self, task: &Task<H>, is_subreaper: bool) -> Result<()> {
        Ok(self
            .table
            .lock()
            .set_subreaper(task.0.process.handle, is_subreaper)?)
    }

    /// Call it when the thread's real user changes. Waits and signals report that user, and
    /// [`Host::task_limit`] counts by it.
    pub fn set_user(&self, task: &Task<H>, real_uid: u32) -> Result<()> {
        Ok(self.table.lock().set_user(task.0.handle, Uid(real_uid))?)
    }

    fn ask<T>(
        &self,
        task: &Task<H>,
        pid: Pid,
        question: impl FnOnce(Process<'_, Rows<H>>, Namespace<'_, Rows<H>>) -> T,
    ) -> Result<T> {
        let table = self.table.lock();
        let caller = table.thread(task.0.handle)?;
        let subject = if pid == Pid(0) {
            caller
        } else {
            caller.namespace().thread(Tid(pid.0))?
        };
        Ok(question(subject.process(), caller.namespace()))
    }
}
