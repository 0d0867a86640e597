//! The end of a thread: living, then a zombie, then dead, then released.

use crate::host::Notify;
use crate::records::{Flags, Init, Job, ProcessRecord, ThreadRecord};
use crate::store::{Ix, Tree};
use crate::table::find;
use crate::{
    Change, Error, Event, Exit, Host, Process, ProcessHandle, Remains, Table, Thread, ThreadHandle,
    ThreadState,
};

/// What [`Table::begin_thread_exit`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leaving {
    /// Whether every other thread of the process had begun to exit. It is so for exactly one.
    pub is_last: bool,
}

impl<H: Host> Table<H> {
    /// Begins the exit of a thread's whole process, for `exit_group` or a fatal signal, and names
    /// the other threads to kill. Each of them, and this one, must then
    /// [finish](Self::finish_exit).
    ///
    /// The first exit to begin sets the status. If one has begun, or another thread's exec has,
    /// the killing is under way and no thread is named. But [`Exit::Dumped`], here or in a later
    /// step, replaces [`Exit::Killed`] by the same signal. Constant time for each thread.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn begin_exit(
        &mut self,
        thread: ThreadHandle,
        exit: Exit,
    ) -> Result<impl Iterator<Item = Thread<'_, H>> + use<'_, H>, Error> {
        let thread = self.living(thread)?;
        let is_overtaken = self
            .process_of(thread)
            .exec
            .is_some_and(|execer| execer != thread);
        let first = if is_overtaken {
            None
        } else {
            self.doom(self.threads[thread].process, exit)
        };
        Ok(self.victims(first, Some(thread)))
    }

    /// The same from outside a process, as for `SIGKILL`. It names every living thread, and cancels
    /// any exec. Constant time for each thread.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn begin_kill(
        &mut self,
        process: ProcessHandle,
        exit: Exit,
    ) -> Result<impl Iterator<Item = Thread<'_, H>> + use<'_, H>, Error> {
        let process = find(&self.processes, process.0)?;
        let first = if self.processes[process].living == 0 {
            None
        } else {
            self.doom(process, exit)
        };
        Ok(self.victims(first, None))
    }

    /// Records that one thread is on its way out, and says whether it is the last of its process.
    /// That one can then tear down what the process holds, before its parent hears of the exit.
    ///
    /// Unless an exit of the whole process has begun, the last thread's `exit` is its status. A
    /// host with nothing to tear down can leave this to [`finish_exit`](Self::finish_exit).
    /// Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`], or [`Error::Invalid`] the second time.
    pub fn begin_thread_exit(
        &mut self,
        thread: ThreadHandle,
        exit: Exit,
    ) -> Result<Leaving, Error> {
        let thread = self.living(thread)?;
        if self.threads[thread].exit.is_some() {
            return Err(Error::Invalid);
        }
        self.leave(thread, exit);
        Ok(Leaving {
            is_last: self.process_of(thread).staying == 0,
        })
    }

    /// Records that a thread has exited, alone or with its process. `exit` is as for
    /// [`begin_thread_exit`](Self::begin_thread_exit), which is done here if it has not been.
    ///
    /// Its tracees are detached. Its children go to a thread that stays in its process, or else to the
    /// nearest subreaper, or to its namespace's init. If it is the last thread of that init, the
    /// namespace ends. Call [`release_next`](Self::release_next) afterwards.
    ///
    /// It needs no memory. It costs a step for each child and tracee, and for each process of a
    /// namespace that it ends. Finding the children's heir costs one for each unreleased zombie
    /// among the heir's threads, and if the table has subreapers, for each ancestor.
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
        let (thread, notify) = (self.living(thread)?, &mut notify);
        self.leave(thread, exit);
        let record = &mut self.threads[thread];
        let (process, has_tracees) = (record.process, record.tracees.first.is_some());
        record.trap = None;
        let record = &mut self.processes[process];
        record.living -= 1;
        let is_last = record.living == 0;
        if has_tracees {
            self.detach_all(thread, notify);
        }
        if is_last && self.init_of(self.namespace_of(thread)) == Some(process) {
            self.begin_drain(thread, notify);
            return Ok(());
        }
        if self.threads[thread].children.first.is_some() {
            self.reparent_children(thread, notify);
        }
        self.become_zombie(thread, notify);
        Ok(())
    }

    /// Removes one thread that nothing will wait for, or one namespace that nothing needs, and
    /// returns its data.
    ///
    /// Exits leave such things behind, and so can a wait, a detach and whatever frees a number. So
    /// after any call that changes the table, call this until it gives `None`. Until a thread is
    /// released, its process cannot be reaped or finish an exec, and its namespace cannot end.
    ///
    /// It needs no memory. It costs a step for each namespace, and at worst the logarithm of the
    /// process's threads.
    #[inline]
    pub fn release_next(&mut self, mut notify: impl FnMut(Event<'_, H>)) -> Option<Remains<H>> {
        let Some(thread) = self.dead else {
            return self
                .dead_namespaces
                .map(|namespace| self.release_namespace(namespace));
        };
        self.dead = self.threads[thread].next_dead;
        Some(self.release(thread, &mut notify))
    }

    /// Says whether a process's children that exit with `SIGCHLD` are reaped without a wait, as
    /// when it ignores that signal or sets `SA_NOCLDWAIT`. Its zombies stay. A child does not
    /// inherit this from the table. Constant time.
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

    /// The living threads from `first` on, but for `spared`.
    pub(crate) fn victims(
        &self,
        first: Option<Ix<ThreadRecord>>,
        spared: Option<Ix<ThreadRecord>>,
    ) -> impl Iterator<Item = Thread<'_, H>> + use<'_, H> {
        self.threads_from(first)
            .filter(move |&thread| Some(thread) != spared && self.is_living(thread))
            .map(|thread| Thread::new(self, thread))
    }

    #[inline]
    fn leave(&mut self, thread: Ix<ThreadRecord>, exit: Exit) {
        let record = &mut self.threads[thread];
        let (process, is_new) = (record.process, record.exit.is_none());
        record.exit.get_or_insert(exit);
        let record = &mut self.processes[process];
        record.staying -= u32::from(is_new);
        record.exec.take_if(|execer| *execer == thread);
        if record.staying == 0 || record.exit.is_some() {
            self.doom(process, exit);
        }
    }

    /// Settles a process's status, which cancels any exec and any stop. The first time, it returns
    /// the first thread.
    #[inline]
    fn doom(&mut self, process: Ix<ProcessRecord>, exit: Exit) -> Option<Ix<ThreadRecord>> {
        let record = &mut self.processes[process];
        if let Some(settled) = &mut record.exit {
            if matches!((*settled, exit), (Exit::Killed(a), Exit::Dumped(b)) if a == b) {
                *settled = exit;
            }
            return None;
        }
        (record.exit, record.exec) = (Some(exit), None);
        let leader = record.leader;
        if record.job != Job::Running {
            self.set_job(process, Job::Running);
        }
        Some(leader)
    }

    #[inline]
    pub(crate) fn become_zombie(&mut self, thread: Ix<ThreadRecord>, notify: &mut impl Notify<H>) {
        self.threads[thread].state = Some(ThreadState::Zombie);
        let process = self.threads[thread].process;
        let ProcessRecord {
            leader,
            living,
            flags,
            ..
        } = self.processes[process];
        if living == 0 && flags.contains(Flags::ANCHOR) {
            self.update_anchor_after_exit(process, notify);
        }
        if thread != leader {
            return self.announce(thread, notify);
        }
        if let Some(exit) = self.threads[thread]
            .exit
            .filter(|_| !self.is_reapable(thread))
        {
            self.refile_thread(thread);
            // Linux tells its tracer now too, though no wait will report it yet.
            self.tell(self.tracer_of(thread), thread, Change::Exited(exit), notify);
        }
        self.check_stragglers(process, notify);
    }

    /// Moves on whatever was waiting for a process to be down to its leader.
    #[inline]
    fn check_stragglers(&mut self, process: Ix<ProcessRecord>, notify: &mut impl Notify<H>) {
        let ProcessRecord {
            leader, exec, exit, ..
        } = self.processes[process];
        if let Some(thread) = exec.filter(|&thread| self.is_alone(thread)) {
            notify(Event::ExecReady {
                thread: Thread::new(self, thread),
            });
        } else if let Some(exit) = exit.filter(|_| self.is_reapable(leader)) {
            notify(Event::Exited {
                process: Process::new(self, process),
                exit,
            });
            self.announce(leader, notify);
        }
    }

    /// Tells its tracer of a zombie that can be reaped, or else its parent, or else buries it.
    #[inline]
    pub(crate) fn announce(&mut self, zombie: Ix<ThreadRecord>, notify: &mut impl Notify<H>) {
        let (thread, process) = (&self.threads[zombie], self.process_of(zombie));
        let parent = self
            .parent_of(thread.process)
            .filter(|_| process.leader == zombie);
        let tracer = self.tracer_of(zombie);
        let (Some(watcher), Some(exit)) = (tracer.or(parent), process.exit.or(thread.exit)) else {
            return self.bury(zombie);
        };
        let is_own_signal = !process.flags.contains(Flags::PARENT_HAS_EXECED)
            && parent.is_some_and(|parent| tracer.is_none() || self.is_traced_from(zombie, parent));
        let signal = if is_own_signal {
            process.exit_signal
        } else {
            H::SIGCHLD
        };
        let is_unwanted = tracer.is_none()
            && (self.threads[watcher].state == Some(ThreadState::Draining)
                || (signal == H::SIGCHLD
                    && self.process_of(watcher).flags.contains(Flags::AUTO_REAP)));

        notify(Event::Changed {
            watcher: Thread::new(self, watcher),
            child: Thread::new(self, zombie),
            change: Change::Exited(exit),
            signal: (signal != 0).then_some(signal),
        });
        if is_unwanted {
            self.bury(zombie);
        } else {
            self.refile_thread(zombie);
        }
    }

    /// Leaves an untraced zombie to [`release_next`](Self::release_next).
    pub(crate) fn bury(&mut self, zombie: Ix<ThreadRecord>) {
        self.cut_ties(zombie);
        let record = &mut self.threads[zombie];
        (record.state, record.next_dead) = (Some(ThreadState::Dead), self.dead.replace(zombie));
    }

    #[inline]
    fn cut_ties(&mut self, thread: Ix<ThreadRecord>) {
        for tie in self.ties_to(thread).into_iter().flatten() {
            self.untie(tie);
        }
    }

    /// Removes a thread that has exited, and with a leader its process.
    #[inline]
    pub(crate) fn release(
        &mut self,
        thread: Ix<ThreadRecord>,
        notify: &mut impl Notify<H>,
    ) -> Remains<H> {
        self.cut_ties(thread);
        self.set_listed::<false>(thread);
        let ThreadRecord {
            process,
            name,
            user,
            ..
        } = self.threads[thread];
        let mut remains = Remains::default();
        let record = &mut self.processes[process];
        let is_leader = record.leader == thread;
        if is_leader {
            self.subreapers -= u32::from(record.flags.contains(Flags::SUBREAPER));
            let group = self.leave_group(process);
            self.collect_group(group, &mut remains);
            remains.process = self.processes.remove(process);
        } else {
            if record.last_thread == thread {
                let previous = Tree::<ThreadRecord>::previous(&self.threads, thread);
                record.last_thread = previous.unwrap_or(record.leader);
            }
            record.threads.remove(&mut self.threads, thread);
            record.thread_count -= 1;
        }
        remains.thread = self.threads.remove(thread);
        self.refund(user);

        let is_draining =
            |&namespace: &Ix<_>| matches!(self.namespaces[namespace].init, Init::Draining(_));
        let draining = self.lineage(self.names[name].namespace).find(is_draining);
        self.names[name].thread = None;
        self.free_name(name);
        if !is_leader {
            self.check_stragglers(process, notify);
        }
        if let Some(namespace) = draining {
            self.finish_drain(namespace, notify);
        }
        remains
    }
}
