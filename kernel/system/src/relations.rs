//! Parents, process groups, sessions and users. IDs are in the caller's PID namespace, and 0 means
//! what it does in the corresponding system call.

use crate::error::{NOT_PERMITTED, Result, ensure};
use crate::kernel::Locked;
use crate::task::shared::ChildWalk;
use crate::task::{self, GroupHandle, ProcessHandle, Uid};
use crate::update::STEPS;
use crate::{Host, Kernel, Pid, Task, Tid};

impl<H: Host> Kernel<H> {
    /// Looks up a process group, for a terminal to keep as its foreground group. A `pgid` of 0
    /// means the caller's own. As with `tcsetpgrp`, the group must be in the caller's session.
    pub fn find_group(&self, task: &Task<H>, pgid: Pid) -> Result<GroupHandle> {
        self.look_at(task, Tid(0), |own, namespace| {
            let group = if pgid == Pid(0) {
                own.process().group()
            } else {
                namespace.group(pgid)?
            };
            ensure(group.session() == own.process().session(), NOT_PERMITTED)
                .map(|()| group.handle())
        })?
    }

    /// A process group's ID in the caller's namespace, for `tcgetpgrp`, as Linux's `pid_vnr`.
    pub fn pgid_of(&self, task: &Task<H>, group: GroupHandle) -> Result<Pid> {
        Ok(self.look_at(task, Tid(0), |_, namespace| {
            (self.table.table().group(group)).map(|it| it.pgid_in(namespace))
        })??)
    }

    /// Whether the caller's process group is orphaned, as Linux's `is_current_pgrp_orphaned`. A
    /// terminal must not stop such a group.
    pub fn is_orphaned(&self, task: &Task<H>) -> Result<bool> {
        let thread = task.handle_unless_exiting()?;
        self.update(task, |locked, _| {
            Ok(locked.thread(thread)?.process().group().is_orphaned())
        })
    }

    /// `getppid`.
    pub fn getppid(&self, task: &Task<H>) -> Result<Pid> {
        self.look_at(task, Tid(0), |own, namespace| {
            own.process().parent_pid_in(namespace)
        })
    }

    /// `getpgid`.
    pub fn getpgid(&self, task: &Task<H>, pid: Pid) -> Result<Pid> {
        self.look_at(task, Tid(pid.0), |it, namespace| {
            it.process().group().pgid_in(namespace)
        })
    }

    /// `getsid`.
    pub fn getsid(&self, task: &Task<H>, pid: Pid) -> Result<Pid> {
        self.look_at(task, Tid(pid.0), |it, namespace| {
            it.process().session().sid_in(namespace)
        })
    }

    /// `setpgid`.
    pub fn setpgid(&self, task: &Task<H>, pid: Pid, pgid: Pid) -> Result<()> {
        let caller = task.handle_unless_exiting()?;
        self.change_group(task, |locked| locked.setpgid(caller, pid, pgid))
    }

    /// `setsid`.
    pub fn setsid(&self, task: &Task<H>) -> Result<Pid> {
        let caller = task.handle_unless_exiting()?;
        self.change_group(task, |locked| locked.setsid(caller))
            .map(|()| task.getpid())
    }

    /// Moves a process, and then works out afresh which of its children keep their groups from being orphaned.
    fn change_group(
        &self,
        task: &Task<H>,
        change: impl Fn(&Locked<'_, H>) -> core::result::Result<ProcessHandle, task::Error>,
    ) -> Result<()> {
        let mut walk = ChildWalk::default();
        let mut has_more = |locked: &Locked<'_, H>, process| {
            (0..STEPS).all(|_| locked.update_next_child(process, &mut walk) == Ok(true))
        };
        let unfinished = self.update_between_broadcasts(task.process(), |locked| {
            Ok(Some(change(locked)?).filter(|&it| has_more(locked, it)))
        })?;
        while unfinished.is_some_and(|it| self.with_all_locks(|locked| has_more(locked, it))) {}
        Ok(())
    }

    /// `PR_SET_CHILD_SUBREAPER`.
    pub fn set_subreaper(&self, task: &Task<H>, is_subreaper: bool) -> Result<()> {
        task.handle_unless_exiting()?;
        Ok(self.with_all_locks(|locked| locked.set_subreaper(task.process(), is_subreaper))?)
    }

    /// Records a change of the thread's real user ID, as Linux's `set_user`. Waits and signals
    /// report this user, and the thread counts against this user's [`Host::task_limit`].
    pub fn set_user(&self, task: &Task<H>, real_uid: u32) -> Result<()> {
        let thread = task.handle_unless_exiting()?;
        self.update(
            task,
            |locked, _| Ok(locked.set_user(thread, Uid(real_uid))?),
        )
    }
}
