//! Exit, exec and release.

use super::*;

impl Model {
    pub fn begin_kill(&mut self, label: usize, exit: Exit) -> Vec<usize> {
        let (living, process) = (self.threads_in(label, &[Living]), self.p(label));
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

    pub fn begin_exit(&mut self, thread: usize, exit: Exit) -> Vec<usize> {
        if self
            .process_of(thread)
            .exec
            .is_some_and(|execer| execer != thread)
        {
            return Vec::new();
        }
        self.begin_kill(self.owner(thread), exit)
            .into_iter()
            .filter(|&other| other != thread)
            .collect()
    }

    /// Whether it is the last to.
    pub fn leave(&mut self, thread: usize, exit: Exit) -> bool {
        let process = self.owner(thread);
        self.t(thread).exit.get_or_insert(exit);
        self.p(process).exec.take_if(|execer| *execer == thread);
        let is_last = self.processes[&process]
            .threads
            .iter()
            .all(|other| self.threads[other].exit.is_some());
        if is_last || self.processes[&process].exit.is_some() {
            self.begin_kill(process, exit);
        }
        is_last
    }

    /// Runs a part of an exit, and notes the groups that it orphans.
    fn watching_groups(&mut self, change: impl FnOnce(&mut Self)) {
        let anchored: Vec<_> = self
            .groups
            .keys()
            .copied()
            .filter(|&group| !self.is_orphaned(group))
            .collect();
        change(self);
        for group in anchored {
            if self.is_orphaned(group) {
                self.notes.push(Note::Orphaned(group));
            }
        }
    }

    pub fn finish_exit(&mut self, thread: usize, exit: Exit) {
        let (process, space) = (self.owner(thread), self.space_of(thread));
        let is_last = self.victims(thread).is_empty();
        self.leave(thread, exit);
        self.t(thread).trap = None;
        for tracee in self.tracees(thread) {
            self.notes.push(Note::Detached(thread, tracee));
            self.detach(tracee);
        }
        if is_last && self.spaces[space].init == Some(process) {
            return self.end_space(space, thread);
        }
        self.watching_groups(|model| {
            let heir = model.heir(thread);
            for child in model.children(thread) {
                model.p(child).parent = Some((heir, model.fresh()));
                model.notes.push(Note::Reparented(child));
                let leader = model.processes[&child].leader;
                if model.owner(heir) != process {
                    model.p(child).exit_signal = SIGCHLD;
                    if model.is_reapable(leader) && model.threads[&leader].tracer.is_none() {
                        model.announce(leader);
                    }
                }
            }
            model.become_zombie(thread);
        });
    }

    fn heir(&self, thread: usize) -> usize {
        let space = self.space_of(thread);
        let ancestors = std::iter::successors(self.parent_process(self.owner(thread)), |&above| {
            self.parent_process(above)
        });
        let subreapers = ancestors
            .take_while(|above| self.space_of(self.processes[above].leader) == space)
            .filter(|above| self.processes[above].is_subreaper);
        let mut candidates = Vec::from_iter(self.process_of(thread).exec);
        candidates.extend(
            self.victims(thread)
                .into_iter()
                .filter(|_| self.process_of(thread).exit.is_none()),
        );
        candidates.extend(subreapers.flat_map(|above| self.threads_in(above, &[Living])));
        candidates.extend(self.threads_in(self.spaces[space].init.unwrap(), &[Living, Draining]));
        candidates.into_iter().find(|&heir| heir != thread).unwrap()
    }

    fn end_space(&mut self, space: usize, thread: usize) {
        (self.spaces[space].has_ended, self.t(thread).state) = (true, Draining);
        for (&label, process) in &self.processes {
            if number_in(&self.threads[&process.leader].numbers, space) != 0
                && !self.threads_in(label, &[Living]).is_empty()
            {
                self.notes.push(Note::Doomed(label));
            }
        }
        for child in self.children(thread) {
            let leader = self.processes[&child].leader;
            if self.is_reapable(leader) && self.threads[&leader].tracer.is_none() {
                self.bury(leader);
            }
        }
        self.finish_drains();
    }

    fn finish_drains(&mut self) {
        for (label, init) in self
            .threads
            .clone()
            .into_iter()
            .filter(|(_, thread)| thread.state == Draining)
        {
            let space = self.space_of(label);
            if self
                .threads
                .values()
                .all(|other| other.process == init.process || number_in(&other.numbers, space) == 0)
            {
                self.spaces[space].init = None;
                self.watching_groups(|model| model.become_zombie(label));
            }
        }
    }

    fn become_zombie(&mut self, thread: usize) {
        self.t(thread).state = Zombie;
        if let Thread {
            tracer: Some((tracer, _)),
            exit: Some(exit),
            ..
        } = self.threads[&thread]
            && !self.is_reapable(thread)
        {
            self.notes.push(Note::Changed(
                tracer,
                thread,
                Change::Exited(exit),
                Some(SIGCHLD),
            ));
        }
        match self.process_of(thread).leader == thread {
            true => self.check_stragglers(self.owner(thread)),
            false => self.announce(thread),
        }
    }

    fn is_alone(&self, thread: usize) -> bool {
        let process = self.process_of(thread);
        process.threads.iter().all(|&other| {
            other == thread || (other == process.leader && self.threads[&other].state == Zombie)
        })
    }

    fn check_stragglers(&mut self, process: usize) {
        let Process {
            leader, exec, exit, ..
        } = self.processes[&process];
        self.notes.extend(
            exec.filter(|&execer| self.is_alone(execer))
                .map(Note::ExecReady),
        );
        if self.is_reapable(leader) {
            self.notes.push(Note::Exited(process, exit.unwrap()));
            self.announce(leader);
        }
    }

    fn announce(&mut self, zombie: usize) {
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
            (None, None) => self.bury(zombie),
            (Some((tracer, _)), parent) => {
                let is_parent =
                    parent.is_some_and(|(parent, _)| self.owner(parent) == self.owner(tracer));
                self.notes.push(Note::Changed(
                    tracer,
                    zombie,
                    change,
                    if is_parent { signal } else { Some(SIGCHLD) },
                ));
            }
            (None, Some((parent, _))) => {
                self.notes
                    .push(Note::Changed(parent, zombie, change, signal));
                if self.threads[&parent].state == Draining
                    || (signal == Some(SIGCHLD) && self.process_of(parent).auto_reaps)
                {
                    self.bury(zombie);
                }
            }
        }
    }

    fn bury(&mut self, zombie: usize) {
        self.t(zombie).state = Dead;
        if self.process_of(zombie).leader == zombie {
            self.p(self.owner(zombie)).parent = None;
        }
    }

    pub fn release(&mut self, thread: usize) {
        let process = self.threads.remove(&thread).unwrap().process;
        self.notes.push(Note::Removed("thread", thread));
        self.p(process).threads.retain(|&other| other != thread);
        if self.processes[&process].threads.is_empty() {
            self.processes.remove(&process);
            self.notes.push(Note::Removed("process", process));
            self.drop_empty_groups();
        } else {
            self.check_stragglers(process);
        }
        self.finish_drains();
    }

    pub fn detach(&mut self, tracee: usize) {
        let parent = self
            .parent_process(self.owner(tracee))
            .filter(|_| self.process_of(tracee).leader == tracee);
        let told = parent.filter(|_| parent == self.tracer_process(tracee));
        (self.t(tracee).tracer, self.t(tracee).trap) = (None, None);
        match told {
            _ if !self.is_reapable(tracee) => {}
            None => self.announce(tracee),
            Some(parent) if self.processes[&parent].auto_reaps => self.bury(tracee),
            Some(_) => {}
        }
    }

    pub fn finish_exec(&mut self, thread: usize) -> Result<(), Error> {
        let (
            process,
            Process {
                exec, exit, leader, ..
            },
        ) = (self.owner(thread), self.process_of(thread).clone());
        if exec != Some(thread) {
            return Err(if exit.is_some() {
                Error::Dying
            } else {
                Error::Invalid
            });
        }
        if !self.is_alone(thread) {
            return Err(Error::NotYet);
        }
        let record = self.p(process);
        (
            record.exec,
            record.exit_signal,
            record.has_execed,
            record.leader,
        ) = (None, SIGCHLD, true, thread);
        if leader != thread {
            self.notes.extend(
                self.threads[&leader]
                    .tracer
                    .map(|(tracer, _)| Note::Detached(tracer, leader)),
            );
            self.t(thread).numbers = self.threads[&leader].numbers.clone();
            self.release(leader);
        }
        self.children(thread)
            .into_iter()
            .for_each(|child| self.p(child).parent_has_execed = true);
        Ok(())
    }
}
