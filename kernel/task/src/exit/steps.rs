//! From a living thread to a zombie.

use super::Exiting;
use crate::host::Notifier;
use crate::records::{Init, JobState, ProcessRecord, Records, TaskRef};
use crate::reparent::Search;
use crate::store::{Ix, Pack, Record};
use crate::walk::{Position, Step};
use crate::{Change, Error, Event, Exit, Host, Process, ThreadState};

/// How far the second half of an exit has got.
#[derive(Default)]
pub struct ExitProgress {
    search: Search,
    /// For an init, the position among its children.
    children: Position,
}

/// What one step of it did.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExitStep {
    /// There is more to do.
    More,
    /// The thread was the last of an init. Kill the other processes of its namespace, and go on.
    EndedNamespace,
    /// That was the last step.
    Done,
}

impl Records {
    /// Returns whether the other threads are now to be killed.
    pub(crate) fn begin_group_exit(&self, task: TaskRef<'_>, exit: Exit, sigchld: u8) -> bool {
        let is_killed_by_exec = task.process.exec.is_some() && !task.process.exec.is(task.thread);
        !is_killed_by_exec && self.start_group_exit(task.process, exit, sigchld)
    }

    /// Returns whether its threads are now to be killed.
    pub(crate) fn begin_kill(&self, process: &ProcessRecord, exit: Exit, sigchld: u8) -> bool {
        !process.living.is_empty() && self.start_group_exit(process, exit, sigchld)
    }

    #[inline]
    pub(crate) fn begin_thread_exit(
        &self,
        task: TaskRef<'_>,
        exit: Exit,
        sigchld: u8,
    ) -> Result<Exiting, Error> {
        if task.thread.exit.get().is_some() {
            return Err(Error::Invalid);
        }
        self.mark_exiting(task, exit, sigchld);
        Ok(Exiting {
            is_last: task.process.not_exiting.get() == 0,
        })
    }

    /// Marks a thread as exiting, like `PF_EXITING`. The last thread to be marked starts the exit
    /// of the process.
    #[inline(always)]
    fn mark_exiting(&self, TaskRef { thread, process }: TaskRef<'_>, exit: Exit, sigchld: u8) {
        if thread.exit.get().is_none() {
            thread.exit.set(Some(exit));
            process.not_exiting.add(-1);
        }
        if process.exec.is(thread) {
            process.exec.clear();
        }
        if process.not_exiting.get() == 0 || process.exit.get().is_some() {
            self.start_group_exit(process, exit, sigchld);
        }
    }

    /// Sets a process's exit status, like `SIGNAL_GROUP_EXIT`, and cancels any exec and any stop.
    /// Returns false if the process was already exiting.
    #[inline(always)]
    fn start_group_exit(&self, process: &ProcessRecord, exit: Exit, sigchld: u8) -> bool {
        if let Some(status) = process.exit.get() {
            if matches!((status, exit), (Exit::Killed(a), Exit::Dumped(b)) if a == b) {
                process.exit.set(Some(exit));
            }
            return false;
        }
        process.exit.set(Some(exit));
        process.exec.clear();
        if process.job.get() != JobState::Running {
            self.set_job_state(process, JobState::Running, sigchld);
        }
        true
    }
}

impl<'t, H: Host, F: FnMut(Event<'_, H>)> Notifier<'t, H, F> {
    /// Does a part of Linux's `exit_notify` that takes constant time. For a thread that is not an init, and
    /// has no children or tracees, that is all of it. The records are consistent after each step.
    #[inline(always)]
    pub fn exit_step(
        &mut self,
        task: TaskRef<'t>,
        exit: Exit,
        progress: &mut ExitProgress,
    ) -> ExitStep {
        let (records, TaskRef { thread, process }) = (self.records, task);
        if thread.in_living.is_linked() {
            records.mark_exiting(task, exit, H::SIGCHLD);
            if thread.trap.replace(None).is_some() {
                records.reindex_thread(task);
            }
        }
        if !thread.tracees.is_empty() {
            self.detach_first(thread);
            return ExitStep::More;
        }
        if thread.in_living.is_linked() {
            // From here on it is chosen as nobody's new parent, unless it is an init's last thread.
            process.living.remove(records, thread);
            if process.living.is_empty() && records.is_init(process) {
                return self.end_namespace(task);
            }
        }
        if task.is(ThreadState::Draining) {
            return self.reap_for_init(task, &mut progress.children);
        }
        if !thread.children.is_empty() {
            self.reparent_first(task, &mut progress.search);
            return ExitStep::More;
        }
        self.become_zombie(task);
        ExitStep::Done
    }

    /// Ends a namespace when the last thread of its init exits, as Linux's `zap_pid_ns_processes`. From now
    /// on init's children are reaped automatically.
    #[cold]
    fn end_namespace(&mut self, task: TaskRef<'t>) -> ExitStep {
        let namespace = task.process.namespace.at(self.records);
        (namespace.init).set(Init::Draining(Ix::unpack(task.thread.index())));
        task.thread.state.set(ThreadState::Draining);
        self.records.reindex_thread(task);
        ExitStep::EndedNamespace
    }

    /// Init will never wait again, so this reaps those of its children that are already zombies. A traced
    /// zombie must be seen by its tracer first.
    #[cold]
    fn reap_for_init(&mut self, init: TaskRef<'t>, position: &mut Position) -> ExitStep {
        match self.records.next_child_of(init.thread, position) {
            Step::Item(child) => {
                let child = self.records.leader(child);
                if child.is_reapable() && !child.is_traced() {
                    self.mark_dead(child);
                }
            }
            Step::Skipped => {}
            Step::Done => {
                self.finish_init_exit_if_alone(init.process.namespace.at(self.records));
                return ExitStep::Done;
            }
        }
        ExitStep::More
    }

    /// Makes a thread a zombie and sends the notifications, as the end of Linux's `exit_notify`.
    #[inline(always)]
    pub(crate) fn become_zombie(&mut self, task: TaskRef<'t>) {
        task.thread.state.set(ThreadState::Zombie);
        if task.process.has_outside_parent.get() && task.process.living.is_empty() {
            self.notify_if_orphaned(task.process);
        }
        if task.is_reapable() {
            return self.notify_reapable(task);
        }
        self.records.reindex_thread(task);
        // The leader has exited before its other threads. Linux notifies its tracer at once,
        // although no wait can report the exit until those threads are gone.
        if let Some(exit) = task.thread.exit.get() {
            let tracer = self.records.watcher(&task.thread.tracer_link);
            self.notify_change(tracer, task.thread, Change::Exited(exit));
        }
        self.notify_if_last_thread(task.process);
    }

    /// Once a process's other threads are gone, tells the host to wake the thread that is in exec,
    /// or else reports the exit of the zombie leader. Linux does these in `exit_notify` and
    /// `release_task`.
    pub(crate) fn notify_if_last_thread(&mut self, process: &'t ProcessRecord) {
        let leader = self.records.leader(process);
        match process.exec.follow(self.records) {
            Some(thread) if self.records.has_one_thread_left(process) => {
                let thread = self.view(thread);
                self.notify(Event::ExecReady { thread });
            }
            _ if leader.is_reapable() => self.notify_reapable(leader),
            _ => {}
        }
    }

    #[inline(always)]
    fn notify_reapable(&mut self, zombie: TaskRef<'t>) {
        if let Some(exit) = zombie.process.exit.get().filter(|_| zombie.is_leader()) {
            let process = Process::new(self.table, zombie.process);
            self.notify(Event::Exited { process, exit });
        }
        self.notify_exit(zombie);
    }

    /// Notifies the tracer of a reapable zombie, or else its parent, as Linux's `do_notify_parent`.
    /// If it has neither, or the parent reaps automatically, the zombie is marked dead.
    #[inline(always)]
    pub(crate) fn notify_exit(&mut self, zombie: TaskRef<'t>) {
        let (records, TaskRef { thread, process }) = (self.records, zombie);
        let parent = zombie
            .is_leader()
            .then(|| records.watcher(&process.parent_link))
            .flatten();
        let tracer = records.watcher(&thread.tracer_link);
        let (Some(watcher), Some(exit)) =
            (tracer.or(parent), process.exit.get().or(thread.exit.get()))
        else {
            return self.mark_dead(zombie);
        };
        // Only the real parent gets the child's exit signal, and only if the parent has not called
        // exec since it got the child. Any other watcher gets `SIGCHLD`.
        let uses_exit_signal = parent.is_some_and(|parent| {
            core::ptr::eq(parent.process, watcher.process)
                && process.parent_execs.get() == parent.process.execs.get()
        });
        let signal = if uses_exit_signal {
            process.exit_signal.get()
        } else {
            H::SIGCHLD
        };
        // An exiting init reaps automatically too, as it does in `zap_pid_ns_processes` by ignoring
        // `SIGCHLD`.
        let is_auto_reaped = tracer.is_none()
            && (watcher.is(ThreadState::Draining)
                || (signal == H::SIGCHLD && watcher.process.reaps_automatically.get()));

        self.notify(Event::Changed {
            watcher: self.view(watcher.thread),
            child: self.view(thread),
            change: Change::Exited(exit),
            signal: (signal != 0).then_some(signal),
        });
        match tracer {
            _ if is_auto_reaped => self.mark_dead(zombie),
            None => records.index_exit(&process.parent_link, watcher),
            Some(_) => records.reindex_thread(zombie),
        }
    }

    /// Marks a zombie dead, like `EXIT_DEAD`, and queues it for release.
    #[inline]
    pub(crate) fn mark_dead(&mut self, zombie: TaskRef<'t>) {
        self.records.unlink_from_watchers(zombie);
        zombie.thread.state.set(ThreadState::Dead);
        self.dead.push(zombie.thread);
    }
}
