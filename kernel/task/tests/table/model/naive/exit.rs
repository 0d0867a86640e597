//! Exit, exec and release.

use super::*;

impl Model {
    pub fn begin_kill(&mut self, label: usize, exit: Exit) -> Vec<usize> {
        let (living, process) = (self.threads_in(label, &[Living]), self.process_mut(label));
        match (process.exit, exit) {
            _ if living.is_empty() => {}
            (None, _) => {
                (
                    process.exit,
                    process.exec,
                    process.is_stopped,
                    process.unreported,
                ) = (Some(exit), None, false, None);
                return living;
            }
            (Some(Exit::Killed(a)), Exit::Dumped(b)) if a == b => process.exit = Some(exit),
            _ => {}
        }
        Vec::new()
    }

    pub fn begin_group_exit(&mut self, thread: usize, exit: Exit) -> Vec<usize> {
        if self
            .process_of(thread)
            .exec
            .is_some_and(|execer| execer != thread)
        {
            return Vec::new();
        }
        self.begin_kill(self.process_label(thread), exit)
            .into_iter()
            .filter(|&other| other != thread)
            .collect()
    }

    /// Marks a thread as exiting, and returns whether it is the last of its process.
    pub fn mark_exiting(&mut self, thread: usize, exit: Exit) -> bool {
        let process = self.process_label(thread);
        self.thread_mut(thread).exit.get_or_insert(exit);
        self.process_mut(process)
            .exec
            .take_if(|execer| *execer == thread);
        let is_last = self.processes[&process]
            .threads
            .iter()
            .all(|other| self.threads[other].exit.is_some());
        if is_last || self.processes[&process].exit.is_some() {
            self.begin_kill(process, exit);
        }
        is_last
    }

    /// Runs a part of an exit, and records the groups that it orphans.
    fn log_orphaned_groups(&mut self, change: impl FnOnce(&mut Self)) {
        let not_orphaned: Vec<_> = self
            .groups
            .keys()
            .copied()
            .filter(|&group| !self.is_orphaned(group))
            .collect();
        change(self);
        for group in not_orphaned {
            if self.is_orphaned(group) {
                self.log.push(LogEntry::Orphaned(group));
            }
        }
    }

    pub fn finish_exit(&mut self, thread: usize, exit: Exit) {
        let (process, ns) = (self.process_label(thread), self.namespace_of(thread));
        let is_last = self.threads_to_kill(thread).is_empty();
        self.mark_exiting(thread, exit);
        self.thread_mut(thread).trap = None;
        for tracee in self.tracees(thread) {
            self.log.push(LogEntry::Detached(thread, tracee));
            self.detach(tracee);
        }
        if is_last && self.namespaces[ns].init == Some(process) {
            return self.end_namespace(ns, thread);
        }
        self.log_orphaned_groups(|model| {
            let reaper = model.find_new_reaper(thread);
            for child in model.children(thread) {
                model.process_mut(child).parent = Some((reaper, model.new_label()));
                model.log.push(LogEntry::Reparented(child));
                let leader = model.processes[&child].leader;
                if model.process_label(reaper) != process {
                    model.process_mut(child).exit_signal = SIGCHLD;
                    if model.is_reapable(leader) && model.threads[&leader].tracer.is_none() {
                        model.notify_exit(leader);
                    }
                }
            }
            model.become_zombie(thread);
        });
    }

    fn find_new_reaper(&self, thread: usize) -> usize {
        let ns = self.namespace_of(thread);
        let ancestors =
            std::iter::successors(self.parent_process(self.process_label(thread)), |&above| {
                self.parent_process(above)
            });
        let subreapers = ancestors
            .take_while(|above| self.namespace_of(self.processes[above].leader) == ns)
            .filter(|above| self.processes[above].is_subreaper);
        let mut candidates = Vec::from_iter(self.process_of(thread).exec);
        candidates.extend(
            self.threads_to_kill(thread)
                .into_iter()
                .filter(|_| self.process_of(thread).exit.is_none()),
        );
        candidates.extend(subreapers.flat_map(|above| self.threads_in(above, &[Living])));
        candidates.extend(self.threads_in(self.namespaces[ns].init.unwrap(), &[Living, Draining]));
        candidates
            .into_iter()
            .find(|&reaper| reaper != thread)
            .unwrap()
    }

    fn end_namespace(&mut self, ns: usize, thread: usize) {
        (self.namespaces[ns].has_ended, self.thread_mut(thread).state) = (true, Draining);
        for (&label, process) in &self.processes {
            if number_in(&self.threads[&process.leader].numbers, ns) != 0
                && !self.threads_in(label, &[Living]).is_empty()
            {
                self.log.push(LogEntry::Doomed(label));
            }
        }
        for child in self.children(thread) {
            let leader = self.processes[&child].leader;
            if self.is_reapable(leader) && self.threads[&leader].tracer.is_none() {
                self.mark_dead(leader);
            }
        }
        self.finish_init_exits();
    }

    fn finish_init_exits(&mut self) {
        for (label, init) in self
            .threads
            .clone()
            .into_iter()
            .filter(|(_, thread)| thread.state == Draining)
        {
            let ns = self.namespace_of(label);
            if self
                .threads
                .values()
                .all(|other| other.process == init.process || number_in(&other.numbers, ns) == 0)
            {
                self.namespaces[ns].init = None;
                self.log_orphaned_groups(|model| model.become_zombie(label));
            }
        }
    }

    fn become_zombie(&mut self, thread: usize) {
        self.thread_mut(thread).state = Zombie;
        if let Thread {
            tracer: Some((tracer, _)),
            exit: Some(exit),
            ..
        } = self.threads[&thread]
            && !self.is_reapable(thread)
        {
            self.log.push(LogEntry::Changed(
                tracer,
                thread,
                Change::Exited(exit),
                Some(SIGCHLD),
            ));
        }
        match self.process_of(thread).leader == thread {
            true => self.notify_if_last_thread(self.process_label(thread)),
            false => self.notify_exit(thread),
        }
    }

    fn is_only_thread(&self, thread: usize) -> bool {
        let process = self.process_of(thread);
        process.threads.iter().all(|&other| {
            other == thread || (other == process.leader && self.threads[&other].state == Zombie)
        })
    }

    fn notify_if_last_thread(&mut self, process: usize) {
        let Process {
            leader, exec, exit, ..
        } = self.processes[&process];
        self.log.extend(
            exec.filter(|&execer| self.is_only_thread(execer))
                .map(LogEntry::ExecReady),
        );
        if self.is_reapable(leader) {
            self.log.push(LogEntry::Exited(process, exit.unwrap()));
            self.notify_exit(leader);
        }
    }

    fn notify_exit(&mut self, zombie: usize) {
        let (thread, process) = (
            self.threads[&zombie].clone(),
            self.process_of(zombie).clone(),
        );
        let change = Change::Exited(process.exit.or(thread.exit).unwrap());
        let signal = if process.parent_has_execed {
            SIGCHLD
        } else {
            process.exit_signal
        };
        let signal = Some(signal).filter(|&signal| signal != 0);
        match (
            thread.tracer,
            process.parent.filter(|_| process.leader == zombie),
        ) {
            (None, None) => self.mark_dead(zombie),
            (Some((tracer, _)), parent) => {
                let is_parent = parent.is_some_and(|(parent, _)| {
                    self.process_label(parent) == self.process_label(tracer)
                });
                self.log.push(LogEntry::Changed(
                    tracer,
                    zombie,
                    change,
                    if is_parent { signal } else { Some(SIGCHLD) },
                ));
            }
            (None, Some((parent, _))) => {
                self.log
                    .push(LogEntry::Changed(parent, zombie, change, signal));
                if self.threads[&parent].state == Draining
                    || (signal == Some(SIGCHLD) && self.process_of(parent).auto_reaps)
                {
                    self.mark_dead(zombie);
                }
            }
        }
    }

    fn mark_dead(&mut self, zombie: usize) {
        self.thread_mut(zombie).state = Dead;
        if self.process_of(zombie).leader == zombie {
            self.process_mut(self.process_label(zombie)).parent = None;
        }
    }

    pub fn release(&mut self, thread: usize) {
        let process = self.threads.remove(&thread).unwrap().process;
        self.log.push(LogEntry::Removed("thread", thread));
        self.process_mut(process)
            .threads
            .retain(|&other| other != thread);
        if self.processes[&process].threads.is_empty() {
            self.processes.remove(&process);
            self.log.push(LogEntry::Removed("process", process));
            self.drop_empty_groups();
        } else {
            self.notify_if_last_thread(process);
        }
        self.finish_init_exits();
    }

    pub fn detach(&mut self, tracee: usize) {
        let parent = self
            .parent_process(self.process_label(tracee))
            .filter(|_| self.process_of(tracee).leader == tracee);
        let notified = parent.filter(|_| parent == self.tracer_process(tracee));
        (self.thread_mut(tracee).tracer, self.thread_mut(tracee).trap) = (None, None);
        match notified {
            _ if !self.is_reapable(tracee) => {}
            None => self.notify_exit(tracee),
            Some(parent) if self.processes[&parent].auto_reaps => self.mark_dead(tracee),
            Some(_) => {}
        }
    }

    pub fn finish_exec(&mut self, thread: usize) -> Result<(), Error> {
        let (
            process,
            Process {
                exec, exit, leader, ..
            },
        ) = (self.process_label(thread), self.process_of(thread).clone());
        if exec != Some(thread) {
            return Err(if exit.is_some() {
                Error::Dying
            } else {
                Error::Invalid
            });
        }
        if !self.is_only_thread(thread) {
            return Err(Error::NotYet);
        }
        let record = self.process_mut(process);
        (
            record.exec,
            record.exit_signal,
            record.has_execed,
            record.leader,
        ) = (None, SIGCHLD, true, thread);
        if leader != thread {
            self.log.extend(
                self.threads[&leader]
                    .tracer
                    .map(|(tracer, _)| LogEntry::Detached(tracer, leader)),
            );
            self.thread_mut(thread).numbers = self.threads[&leader].numbers.clone();
            self.release(leader);
        }
        self.children(thread)
            .into_iter()
            .for_each(|child| self.process_mut(child).parent_has_execed = true);
        Ok(())
    }
}
