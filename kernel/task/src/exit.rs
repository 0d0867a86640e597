//! Exit: a thread becomes a zombie, and is released when a wait reaps it. If no one will wait for
//! it, it is marked dead, and [`Table::release_next`] releases it.

use crate::host::Notify;
use crate::records::{Flags, Init, JobState, ProcessRecord, ThreadRecord};
use crate::store::{Ix, Tree};
use crate::table::find;
use crate::{
    Change, Error, Event, Exit, Host, Process, ProcessHandle, Removed, Table, Thread, ThreadHandle,
    ThreadState,
};

/// The result of [`Table::begin_thread_exit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exiting {
    /// Whether every other thread of the process had already begun to exit. This is true for
    /// exactly one thread of each process, like `group_dead` in Linux's `do_exit`.
    pub is_last: bool,
}

impl<H: Host> Table<H> {
    /// Begins the exit of a thread's whole process, for `exit_group` or a fatal signal, as Linux's
    /// `do_group_exit`. It returns the other threads, which the host must kill. Each of them, and
    /// the calling thread, must then call [`finish_exit`](Self::finish_exit).
    ///
    /// The first exit to begin sets the exit status. If the process is already exiting, or another
    /// thread has begun an exec, its threads are already being killed and none is returned. The
    /// status can change in one way: [`Exit::Dumped`], passed here or in a later step, replaces
    /// [`Exit::Killed`] with the same signal. Constant time for each thread.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn begin_group_exit(
        &mut self,
        thread: ThreadHandle,
        exit: Exit,
    ) -> Result<impl Iterator<Item = Thread<'_, H>> + use<'_, H>, Error> {
        let thread = self.find_living(thread)?;
        let is_killed_by_exec = self
            .process_of(thread)
            .exec
            .is_some_and(|execer| execer != thread);
        let first = if is_killed_by_exec {
            None
        } else {
            self.start_group_exit(self.threads[thread].process, exit)
        };
        Ok(self.threads_to_kill(first, Some(thread)))
    }

    /// Like [`begin_group_exit`](Self::begin_group_exit), but called from outside the process, as
    /// Linux's `complete_signal` does for `SIGKILL`. It returns every thread that has not exited,
    /// or none if the process was already exiting. It cancels any exec in progress. Constant time
    /// for each thread.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn begin_kill(
        &mut self,
        process: ProcessHandle,
        exit: Exit,
    ) -> Result<impl Iterator<Item = Thread<'_, H>> + use<'_, H>, Error> {
        let process = find(&self.processes, process.0)?;
        let first = if self.processes[process].not_exited == 0 {
            None
        } else {
            self.start_group_exit(process, exit)
        };
        Ok(self.threads_to_kill(first, None))
    }

    /// Marks one thread as exiting, as at the start of Linux's `do_exit`, and reports whether it is
    /// the last of its process. The last thread can then release the process's resources before the
    /// parent is notified.
    ///
    /// Unless the whole process was already exiting, the `exit` argument of the last thread becomes
    /// the process's status. A host with no resources to release can skip this call and use
    /// [`finish_exit`](Self::finish_exit) alone. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`], or [`Error::Invalid`] if the thread is already exiting.
    pub fn begin_thread_exit(
        &mut self,
        thread: ThreadHandle,
        exit: Exit,
    ) -> Result<Exiting, Error> {
        let thread = self.find_living(thread)?;
        if self.threads[thread].exit.is_some() {
            return Err(Error::Invalid);
        }
        self.mark_exiting(thread, exit);
        Ok(Exiting {
            is_last: self.process_of(thread).not_exiting == 0,
        })
    }

    /// Records that a thread has exited, alone or with its process, as Linux's `exit_notify`. It
    /// does the work of [`begin_thread_exit`](Self::begin_thread_exit) first if that was not
    /// called, and passes the `exit` argument on to it.
    ///
    /// The thread's tracees are detached. Its children are reparented to another thread of its
    /// process (unless the whole process is exiting), or else to the nearest subreaper, or else to
    /// its namespace's init. If it is the last thread of that init, the namespace ends: the host is
    /// told to kill every other process in it. Call [`release_next`](Self::release_next)
    /// afterwards.
    ///
    /// It does not allocate. It is linear in the thread's children and tracees, and in the
    /// processes of a namespace that it ends. Finding the new parent is linear in the unreleased
    /// zombie threads of that parent's process and, if any process is a subreaper, in the number of
    /// ancestor processes.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    #[inline]
    pub fn finish_exit(
        &mut self,
        thread: ThreadHandle,
        exit: Exit,
        mut notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        let (thread, notify) = (self.find_living(thread)?, &mut notify);
        self.mark_exiting(thread, exit);
        let record = &mut self.threads[thread];
        let (process, has_tracees) = (record.process, record.tracees.first.is_some());
        record.trap = None;
        let record = &mut self.processes[process];
        record.not_exited -= 1;
        let is_last = record.not_exited == 0;
        if has_tracees {
            self.detach_all(thread, notify);
        }
        if is_last && self.init_of(self.namespace_of(thread)) == Some(process) {
            self.zap_pid_ns_processes(thread, notify);
            return Ok(());
        }
        if self.threads[thread].children.first.is_some() {
            self.reparent_children(thread, notify);
        }
        self.become_zombie(thread, notify);
        Ok(())
    }

    /// Removes one dead thread, as Linux's `release_task`, or one unused namespace, and returns the
    /// host's data for it. A dead thread is one that has exited and that no one will wait for.
    ///
    /// An exit, a wait, a detach, or any call that frees a PID can leave these behind. So after any
    /// call that changes the table, call this until it returns `None`. Until a dead thread is
    /// released, its process cannot be reaped or finish an exec, and its namespace's init cannot
    /// become a zombie.
    ///
    /// It does not allocate. It is linear in the namespace depth, and at worst logarithmic in the
    /// process's threads.
    #[inline]
    pub fn release_next(&mut self, mut notify: impl FnMut(Event<'_, H>)) -> Option<Removed<H>> {
        let Some(thread) = self.dead else {
            return self
                .dead_namespaces
                .map(|namespace| self.release_namespace(namespace));
        };
        self.dead = self.threads[thread].next_dead;
        Some(self.release(thread, &mut notify))
    }

    /// Sets whether a process's children that exit with `SIGCHLD` are reaped without a wait, as
    /// they are when it ignores that signal or sets `SA_NOCLDWAIT`. Children that are already
    /// zombies are not affected. A new process starts with `false`, and an exec keeps the value.
    /// Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn set_auto_reap(
        &mut self,
        process: ProcessHandle,
        is_automatic: bool,
    ) -> Result<(), Error> {
        let process = find(&self.processes, process.0)?;
        self.processes[process]
            .flags
            .set(Flags::AUTO_REAP, is_automatic);
        Ok(())
    }

    /// The living threads from `first` on, other than `except`. Linux's `zap_other_threads` signals
    /// the same set.
    pub(crate) fn threads_to_kill(
        &self,
        first: Option<Ix<ThreadRecord>>,
        except: Option<Ix<ThreadRecord>>,
    ) -> impl Iterator<Item = Thread<'_, H>> + use<'_, H> {
        self.threads_from(first)
            .filter(move |&thread| Some(thread) != except && self.is_living(thread))
            .map(|thread| Thread::new(self, thread))
    }

    /// Marks a thread as exiting, like `PF_EXITING`. The last thread to be marked starts the exit
    /// of the process.
    #[inline]
    fn mark_exiting(&mut self, thread: Ix<ThreadRecord>, exit: Exit) {
        let record = &mut self.threads[thread];
        let (process, is_new) = (record.process, record.exit.is_none());
        record.exit.get_or_insert(exit);
        let record = &mut self.processes[process];
        record.not_exiting -= u32::from(is_new);
        record.exec.take_if(|execer| *execer == thread);
        if record.not_exiting == 0 || record.exit.is_some() {
            self.start_group_exit(process, exit);
        }
    }

    /// Sets a process's exit status, like `SIGNAL_GROUP_EXIT`, and cancels any exec and any stop.
    /// Returns the thread at which `threads_to_kill` should start (the leader), or `None` if the
    /// process was already exiting.
    #[inline]
    fn start_group_exit(
        &mut self,
        process: Ix<ProcessRecord>,
        exit: Exit,
    ) -> Option<Ix<ThreadRecord>> {
        let record = &mut self.processes[process];
        if let Some(status) = &mut record.exit {
            if matches!((*status, exit), (Exit::Killed(a), Exit::Dumped(b)) if a == b) {
                *status = exit;
            }
            return None;
        }
        (record.exit, record.exec) = (Some(exit), None);
        let leader = record.leader;
        if record.job != JobState::Running {
            self.set_job_state(process, JobState::Running);
        }
        Some(leader)
    }

    /// Makes a thread a zombie and sends the notifications, as the end of Linux's `exit_notify`.
    #[inline]
    pub(crate) fn become_zombie(&mut self, thread: Ix<ThreadRecord>, notify: &mut impl Notify<H>) {
        self.threads[thread].state = Some(ThreadState::Zombie);
        let process = self.threads[thread].process;
        let ProcessRecord {
            leader,
            not_exited,
            flags,
            ..
        } = self.processes[process];
        if not_exited == 0 && flags.contains(Flags::OUTSIDE_PARENT) {
            self.notify_if_orphaned(process, notify);
        }
        if thread != leader {
            return self.notify_exit(thread, notify);
        }
        if let Some(exit) = self.threads[thread]
            .exit
            .filter(|_| !self.is_reapable(thread))
        {
            self.reindex_thread(thread);
            // The leader has exited before its other threads. Linux notifies its tracer at once,
            // although no wait can report the exit until those threads are gone.
            self.notify_change(self.tracer_of(thread), thread, Change::Exited(exit), notify);
        }
        self.notify_if_last_thread(process, notify);
    }

    /// Once a process's other threads are gone, tells the host to wake the thread that is in exec,
    /// or else reports the exit of the zombie leader. Linux does these in `exit_notify` and
    /// `release_task`.
    #[inline]
    fn notify_if_last_thread(&mut self, process: Ix<ProcessRecord>, notify: &mut impl Notify<H>) {
        let ProcessRecord {
            leader, exec, exit, ..
        } = self.processes[process];
        if let Some(thread) = exec.filter(|&thread| self.is_only_thread(thread)) {
            notify(Event::ExecReady {
                thread: Thread::new(self, thread),
            });
        } else if let Some(exit) = exit.filter(|_| self.is_reapable(leader)) {
            notify(Event::Exited {
                process: Process::new(self, process),
                exit,
            });
            self.notify_exit(leader, notify);
        }
    }

    /// Notifies the tracer of a reapable zombie, or else its parent, as Linux's `do_notify_parent`.
    /// If it has neither, or the parent reaps automatically, the zombie is marked dead.
    #[inline]
    pub(crate) fn notify_exit(&mut self, zombie: Ix<ThreadRecord>, notify: &mut impl Notify<H>) {
        let (thread, process) = (&self.threads[zombie], self.process_of(zombie));
        let parent = self
            .parent_of(thread.process)
            .filter(|_| process.leader == zombie);
        let tracer = self.tracer_of(zombie);
        let (Some(watcher), Some(exit)) = (tracer.or(parent), process.exit.or(thread.exit)) else {
            return self.mark_dead(zombie);
        };
        // Only the real parent gets the child's exit signal, and only if the parent has not called
        // exec since it got the child. Any other watcher gets `SIGCHLD`.
        let uses_exit_signal = !process.flags.contains(Flags::PARENT_HAS_EXECED)
            && parent.is_some_and(|parent| tracer.is_none() || self.is_traced_from(zombie, parent));
        let signal = if uses_exit_signal {
            process.exit_signal
        } else {
            H::SIGCHLD
        };
        // An exiting init reaps automatically too, as it does in `zap_pid_ns_processes` by ignoring
        // `SIGCHLD`.
        let is_auto_reaped = tracer.is_none()
            && (self.threads[watcher].state == Some(ThreadState::Draining)
                || (signal == H::SIGCHLD
                    && self.process_of(watcher).flags.contains(Flags::AUTO_REAP)));

        notify(Event::Changed {
            watcher: Thread::new(self, watcher),
            child: Thread::new(self, zombie),
            change: Change::Exited(exit),
            signal: (signal != 0).then_some(signal),
        });
        if is_auto_reaped {
            self.mark_dead(zombie);
        } else {
            self.reindex_thread(zombie);
        }
    }

    /// Marks an untraced zombie dead, like `EXIT_DEAD`, and queues it for
    /// [`release_next`](Self::release_next).
    pub(crate) fn mark_dead(&mut self, zombie: Ix<ThreadRecord>) {
        self.unlink_from_watchers(zombie);
        let record = &mut self.threads[zombie];
        (record.state, record.next_dead) = (Some(ThreadState::Dead), self.dead.replace(zombie));
    }

    /// Removes the wait links from a thread's parent and tracer to the thread.
    #[inline]
    fn unlink_from_watchers(&mut self, thread: Ix<ThreadRecord>) {
        for link in self.links_to(thread).into_iter().flatten() {
            self.unlink(link);
        }
    }

    /// Removes a thread that has exited, as Linux's `release_task`. Removing a leader removes its
    /// process too.
    #[inline]
    pub(crate) fn release(
        &mut self,
        thread: Ix<ThreadRecord>,
        notify: &mut impl Notify<H>,
    ) -> Removed<H> {
        self.unlink_from_watchers(thread);
        self.set_visible::<false>(thread);
        let ThreadRecord {
            process,
            upid,
            user,
            ..
        } = self.threads[thread];
        let mut removed = Removed::default();
        let record = &mut self.processes[process];
        let is_leader = record.leader == thread;
        if is_leader {
            self.subreapers -= u32::from(record.flags.contains(Flags::SUBREAPER));
            let group = self.leave_group(process);
            self.remove_group_if_empty(group, &mut removed);
            removed.process = self.processes.remove(process);
        } else {
            if record.newest_thread == thread {
                let previous = Tree::<ThreadRecord>::previous(&self.threads, thread);
                record.newest_thread = previous.unwrap_or(record.leader);
            }
            record.threads.remove(&mut self.threads, thread);
            record.thread_count -= 1;
        }
        removed.thread = self.threads.remove(thread);
        self.uncharge_user(user);

        // An exiting init, in the thread's namespace or an ancestor, may be waiting for this
        // release. Only the innermost such init can finish now, because the outer ones also wait
        // for that init.
        let is_draining =
            |&namespace: &Ix<_>| matches!(self.namespaces[namespace].init, Init::Draining(_));
        let draining = self.ancestors(self.upids[upid].namespace).find(is_draining);
        self.upids[upid].thread = None;
        self.free_pid(upid);
        if !is_leader {
            self.notify_if_last_thread(process, notify);
        }
        if let Some(namespace) = draining {
            self.finish_init_exit_if_alone(namespace, notify);
        }
        removed
    }
}
