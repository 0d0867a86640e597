//! Finding tasks, and visiting a process's threads and children, and the members of a group or session.
//!
//! A visitor is called with no lock held, so it may call the kernel, and it ends the walk by returning
//! false. What is there from the start of a walk to its end is visited exactly once. If the last one visited
//! and the next both go, the walk has to find its place again, which is linear in those that it has passed.

use crate::error::{NOT_FOUND, Result};
use crate::kernel::{NamespaceView, ThreadView};
use crate::task::shared::{ChildWalk, Position, Step};
use crate::task::{GroupHandle, ProcessHandle, SessionHandle, ThreadHandle};
use crate::{Host, Kernel, Pid, Task, Tid};

/// Calls `visit` on each item, and returns false if that did.
fn walk<T>(mut step: impl FnMut() -> Step<T>, mut visit: impl FnMut(T) -> bool) -> bool {
    loop {
        match step() {
            Step::Item(item) => {
                if !visit(item) {
                    return false;
                }
            }
            Step::Skipped => {}
            Step::Done => return true,
        }
    }
}

impl<H: Host> Kernel<H> {
    /// Calls `look` on the thread with this TID in the caller's namespace, or for 0 on the caller, and on
    /// that namespace. It takes no lock, so `look` may read only IDs and relations.
    #[inline(always)]
    pub(crate) fn look_at<T>(
        &self,
        caller: &Task<H>,
        tid: Tid,
        look: impl Fn(ThreadView<'_>, NamespaceView<'_>) -> T,
    ) -> Result<T> {
        let own = caller.handle_unless_exiting()?;
        Ok(self.table.read(Some(caller.process()), |table| {
            let namespace = table.namespace(caller.0.process.namespace)?;
            match tid {
                Tid(0) => table.thread(own).map(|thread| look(thread, namespace)),
                _ => self
                    .table
                    .look_at(namespace, tid, |thread| look(thread, namespace)),
            }
        })?)
    }

    /// The same for a thread that may be released meanwhile.
    fn look_at_other<T>(&self, subject: &Task<H>, look: impl Fn(ThreadView<'_>) -> T) -> Result<T> {
        Ok(self.table.read(Some(subject.process()), |table| {
            let seen = look(table.thread(subject.0.handle)?);
            table.thread(subject.0.handle).map(|_| seen)
        })?)
    }

    /// The handles of the thread with this TID, and of its process.
    #[inline]
    pub(crate) fn find_handles(
        &self,
        caller: &Task<H>,
        tid: Tid,
    ) -> Result<(ThreadHandle, ProcessHandle)> {
        let tid = Some(tid).filter(|&tid| tid != Tid(0)).ok_or(NOT_FOUND)?;
        self.look_at(caller, tid, |thread, _| {
            (thread.handle(), thread.process().handle())
        })
    }

    pub(crate) fn task(&self, thread: ThreadHandle) -> Result<Task<H>> {
        Ok(self.table.with_data(thread, Task::clone)?)
    }

    /// The thread with this TID in the caller's namespace, as Linux's `find_task_by_vpid`.
    pub fn find(&self, task: &Task<H>, tid: Tid) -> Result<Task<H>> {
        self.task(self.find_handles(task, tid)?.0)
    }

    /// The process with this PID in the caller's namespace, as `pidfd_open` finds it. Unlike
    /// [`find`](Self::find) it counts no reference, and so writes nothing.
    pub fn find_process(&self, task: &Task<H>, pid: Pid) -> Result<ProcessHandle> {
        let leads = |thread: ThreadView<'_>, _: NamespaceView<'_>| {
            (pid != Pid(0) && thread.is_leader()).then(|| thread.process().handle())
        };
        self.look_at(task, Tid(pid.0), leads)?.ok_or(NOT_FOUND)
    }

    /// A process's leader, until the process is reaped.
    pub fn leader(&self, process: ProcessHandle) -> Result<Task<H>> {
        self.update_process(process, |locked, _| {
            self.task(locked.process(process)?.leader().handle())
        })
    }

    /// The thread that is the parent of `task`'s process, if it has one.
    pub fn parent(&self, task: &Task<H>) -> Result<Option<Task<H>>> {
        self.update(task, |locked, _| {
            let parent = locked.process(task.process())?.parent();
            parent.map(|it| self.task(it.handle())).transpose()
        })
    }

    /// Whether a pidfd for this process is readable: all its threads have exited, or it has been reaped.
    /// [`Host::exited`] tells when that comes about.
    pub fn has_exited(&self, process: ProcessHandle) -> bool {
        if self.table.is_reserved(process) {
            return false;
        }
        let has_exited = self.update_process(process, |locked, _| {
            let process = locked.process(process)?;
            Ok(process.thread_count() == 1
                && matches!(
                    process.leader().state(),
                    crate::task::ThreadState::Zombie | crate::task::ThreadState::Dead
                ))
        });
        has_exited.unwrap_or(true)
    }

    /// The PID of `subject`'s process and its own TID in the namespace of `viewer`, as Linux's
    /// `task_tgid_nr_ns` and `task_pid_nr_ns`. It is `None` if they are not visible there.
    pub fn ids_for(&self, viewer: &Task<H>, subject: &Task<H>) -> Option<(Pid, Tid)> {
        let namespace = || {
            self.table
                .table()
                .namespace(viewer.0.process.namespace)
                .ok()
        };
        let ids = self.look_at_other(subject, |thread| {
            namespace().map(|it| (thread.process().pid_in(it), thread.tid_in(it)))
        });
        ids.ok()?.filter(|ids| ids.1 != Tid(0))
    }

    /// The process group and the session of a thread.
    pub fn group_and_session(&self, task: &Task<H>) -> Result<(GroupHandle, SessionHandle)> {
        self.look_at_other(task, |it| {
            (
                it.process().group().handle(),
                it.process().session().handle(),
            )
        })
    }

    /// Visits the threads of `task`'s process that have not begun to exit, oldest first, until `visit`
    /// returns false. No lock is held meanwhile. Each step is logarithmic in the threads.
    pub fn threads(&self, task: &Task<H>, mut visit: impl FnMut(&Task<H>) -> bool) -> Result<()> {
        let next = |from| {
            self.update(task, |locked, _| {
                let thread = locked.process(task.process())?.threads_from(from).next();
                thread
                    .map(|it| Ok((it.sequence(), self.task(it.handle())?)))
                    .transpose()
            })
        };
        let mut found = next(0)?;
        while let Some((sequence, thread)) = found
            && (thread.handle_unless_exiting().is_err() || visit(&thread))
        {
            found = next(sequence + 1).unwrap_or(None);
        }
        Ok(())
    }

    /// Visits the leaders of the children of `task`'s process, zombies included, until `visit` returns
    /// false. No lock is held meanwhile. A child whose parent thread exits during the walk can be missed.
    pub fn children(&self, task: &Task<H>, mut visit: impl FnMut(&Task<H>) -> bool) {
        let mut position = ChildWalk::default();
        walk(
            || self.table.next_child(task.process(), &mut position),
            |it| self.visit_leader(it, &mut visit),
        );
    }

    /// The same for the members of a process group, in no particular order.
    pub fn group_members(&self, group: GroupHandle, mut visit: impl FnMut(&Task<H>) -> bool) {
        self.visit_members(group, &mut visit);
    }

    /// The same for the members of a session. One that changes its group during the walk can be missed, or
    /// visited twice.
    pub fn session_members(&self, session: SessionHandle, mut visit: impl FnMut(&Task<H>) -> bool) {
        let mut position = Position::default();
        walk(
            || self.table.next_group(session, &mut position),
            |it| self.visit_members(it, &mut visit),
        );
    }

    /// The same for the processes in the namespace of `viewer`, in the order of their PIDs there.
    pub fn processes(&self, viewer: &Task<H>, mut visit: impl FnMut(&Task<H>) -> bool) {
        let next = |from| self.table.next_process(viewer.0.process.namespace, from);
        core::iter::successors(next(Pid(0)), |(pid, _)| next(Pid(pid.0 + 1)))
            .all(|(_, it)| self.visit_leader(it, &mut visit));
    }

    fn visit_leader(
        &self,
        process: ProcessHandle,
        visit: &mut impl FnMut(&Task<H>) -> bool,
    ) -> bool {
        self.leader(process)
            .ok()
            .is_none_or(|leader| visit(&leader))
    }

    fn visit_members(&self, group: GroupHandle, visit: &mut impl FnMut(&Task<H>) -> bool) -> bool {
        let mut position = self.table.begin_member_walk(group);
        let goes_on = walk(
            || self.table.next_member(&mut position),
            |it| self.visit_leader(it, visit),
        );
        self.table.end_member_walk(position);
        goes_on
    }
}
