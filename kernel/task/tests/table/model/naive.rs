//! The obvious task table: flat lists, and a scan for every question.

use std::collections::BTreeMap;

use throng_task::{Change, CpuTime, Error, Exit, ThreadState, WaitOptions};

use ThreadState::{Dead, Draining, Living, Zombie};

pub const SIGCHLD: u8 = 17;

/// A namespace and a number in it, from the innermost outwards.
pub type Numbers = Vec<(usize, u32)>;

#[derive(Clone)]
pub struct Thread {
    pub process: usize,
    pub numbers: Numbers,
    pub state: ThreadState,
    pub user: u32,
    pub exit: Option<Exit>,
    pub trap: Option<u16>,
    /// Who, and since when.
    pub tracer: Option<(usize, usize)>,
}

#[derive(Clone, Default)]
pub struct Process {
    pub leader: usize,
    /// In order of creation.
    pub threads: Vec<usize>,
    /// Who, and since when.
    pub parent: Option<(usize, usize)>,
    pub group: usize,
    pub exit_signal: u8,
    pub exit: Option<Exit>,
    pub exec: Option<usize>,
    pub is_stopped: bool,
    pub unreported: Option<Change>,
    pub is_subreaper: bool,
    pub auto_reaps: bool,
    pub has_execed: bool,
    pub parent_has_execed: bool,
    pub cpu: CpuTime,
    pub children_cpu: CpuTime,
}

#[derive(Default)]
pub struct Space {
    pub parent: Option<usize>,
    pub init: Option<usize>,
    pub has_ended: bool,
    pub is_closed: bool,
    pub is_released: bool,
}

/// An event or the handing back of some data, with everything named by its label.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Note {
    Changed(usize, usize, Change, Option<u8>),
    Exited(usize, Exit),
    Reparented(usize),
    Orphaned(usize),
    Doomed(usize),
    Detached(usize, usize),
    ExecReady(usize),
    Removed(&'static str, usize),
}

/// Whom a wait or kill is for.
#[derive(Clone, Copy)]
pub enum Aim {
    Any,
    Thread(usize),
    Group(usize),
}

#[derive(Default)]
pub struct Model {
    pub threads: BTreeMap<usize, Thread>,
    pub processes: BTreeMap<usize, Process>,
    /// Each with its session.
    pub groups: BTreeMap<usize, (Numbers, usize)>,
    pub sessions: BTreeMap<usize, Numbers>,
    pub spaces: Vec<Space>,
    pub notes: Vec<Note>,
    last_label: usize,
}

pub fn number_in(numbers: &Numbers, space: usize) -> u32 {
    numbers
        .iter()
        .find(|pair| pair.0 == space)
        .map_or(0, |pair| pair.1)
}

impl Model {
    /// A number that has not been used as a label or a time.
    pub fn fresh(&mut self) -> usize {
        self.last_label += 1;
        self.last_label
    }

    pub fn t(&mut self, thread: usize) -> &mut Thread {
        self.threads.get_mut(&thread).unwrap()
    }

    pub fn p(&mut self, process: usize) -> &mut Process {
        self.processes.get_mut(&process).unwrap()
    }

    pub fn owner(&self, thread: usize) -> usize {
        self.threads[&thread].process
    }

    pub fn process_of(&self, thread: usize) -> &Process {
        &self.processes[&self.owner(thread)]
    }

    pub fn space_of(&self, thread: usize) -> usize {
        self.threads[&thread].numbers[0].0
    }

    pub fn lineage(&self, space: usize) -> Vec<usize> {
        std::iter::successors(Some(space), |&space| self.spaces[space].parent).collect()
    }

    pub fn parent_process(&self, process: usize) -> Option<usize> {
        self.processes[&process]
            .parent
            .map(|(parent, _)| self.owner(parent))
    }

    pub fn session_of(&self, process: usize) -> usize {
        self.groups[&self.processes[&process].group].1
    }

    pub fn threads_in(&self, process: usize, states: &[ThreadState]) -> Vec<usize> {
        let threads = self.processes[&process].threads.iter().copied();
        threads
            .filter(|thread| states.contains(&self.threads[thread].state))
            .collect()
    }

    pub fn children(&self, thread: usize) -> Vec<usize> {
        Self::held_by(
            thread,
            self.processes
                .iter()
                .map(|(&label, process)| (label, process.parent)),
        )
    }

    pub fn tracees(&self, thread: usize) -> Vec<usize> {
        Self::held_by(
            thread,
            self.threads
                .iter()
                .map(|(&label, thread)| (label, thread.tracer)),
        )
    }

    fn held_by(
        thread: usize,
        all: impl Iterator<Item = (usize, Option<(usize, usize)>)>,
    ) -> Vec<usize> {
        let own =
            all.filter_map(|(label, tie)| Some((tie.filter(|tie| tie.0 == thread)?.1, label)));
        own.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn find_thread(&self, space: usize, number: u32) -> Option<usize> {
        self.threads
            .iter()
            .find(|(_, thread)| thread.numbers.contains(&(space, number)))
            .map(|(&label, _)| label)
    }

    pub fn find_group(&self, space: usize, number: u32) -> Option<usize> {
        self.groups
            .iter()
            .find(|(_, group)| group.0.contains(&(space, number)))
            .map(|(&label, _)| label)
    }

    pub fn is_orphaned(&self, group: usize) -> bool {
        !self.processes.iter().any(|(&member, process)| {
            process.group == group
                && !self.threads_in(member, &[Living, Draining]).is_empty()
                && self.parent_process(member).is_some_and(|parent| {
                    self.processes[&parent].group != group
                        && self.session_of(parent) == self.session_of(member)
                        && self.spaces[0].init != Some(parent)
                })
        })
    }

    fn is_reapable(&self, thread: usize) -> bool {
        let process = self.process_of(thread);
        self.threads[&thread].state == Zombie
            && (process.leader != thread || process.threads.len() == 1)
    }

    fn tracer_process(&self, thread: usize) -> Option<usize> {
        self.threads[&thread]
            .tracer
            .map(|(tracer, _)| self.owner(tracer))
    }

    pub fn check_creator(&self, thread: usize) -> Result<(), Error> {
        self.threads
            .get(&thread)
            .filter(|thread| thread.state == Living)
            .ok_or(Error::NotFound)?;
        let process = self.process_of(thread);
        if process.exit.is_some() || process.exec.is_some() || self.threads[&thread].exit.is_some()
        {
            Err(Error::Dying)
        } else {
            Ok(())
        }
    }

    pub fn victims(&self, thread: usize) -> Vec<usize> {
        self.threads_in(self.owner(thread), &[Living])
            .into_iter()
            .filter(|&other| other != thread)
            .collect()
    }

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

    fn drop_empty_groups(&mut self) {
        let is_empty = |&group: &usize, _: &mut _| {
            group != 0
                && self
                    .processes
                    .values()
                    .all(|process| process.group != group)
        };
        self.notes.extend(
            self.groups
                .extract_if(.., is_empty)
                .map(|(group, _)| Note::Removed("group", group)),
        );
        let is_empty =
            |&session: &usize, _: &mut _| self.groups.values().all(|group| group.1 != session);
        self.notes.extend(
            self.sessions
                .extract_if(.., is_empty)
                .map(|(session, _)| Note::Removed("session", session)),
        );
    }

    pub fn detach(&mut self, tracee: usize) {
        (self.t(tracee).tracer, self.t(tracee).trap) = (None, None);
        if self.is_reapable(tracee) {
            self.announce(tracee);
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

    pub fn stop_or_continue(&mut self, process: usize, change: Change) {
        let (record, is_stop) = (self.p(process), change != Change::Continued);
        if record.exit.is_some() || record.is_stopped == is_stop {
            return;
        }
        (record.is_stopped, record.unreported) = (is_stop, Some(change));
        let (leader, parent) = (record.leader, record.parent);
        let parent = parent.filter(|_| self.tracer_process(leader) != self.parent_process(process));
        for (watcher, _) in parent
            .into_iter()
            .chain(self.threads[&leader].tracer.filter(|_| !is_stop))
        {
            self.notes
                .push(Note::Changed(watcher, leader, change, Some(SIGCHLD)));
        }
    }

    pub fn setpgid(
        &mut self,
        caller: usize,
        pid: u32,
        pgid: u32,
        label: usize,
    ) -> Result<(), Error> {
        let (own, space) = (self.owner(caller), self.space_of(caller));
        let leader = if pid == 0 {
            Some(self.processes[&own].leader)
        } else {
            self.find_thread(space, pid)
        };
        let leader = leader.ok_or(Error::NotFound)?;
        let Thread {
            process, numbers, ..
        } = self.threads[&leader].clone();
        let (is_child, session) = (
            self.parent_process(process) == Some(own),
            self.session_of(own),
        );
        let pgid = if pgid == 0 {
            number_in(&numbers, space)
        } else {
            pgid
        };
        let existing = self
            .find_group(space, pgid)
            .filter(|group| self.groups[group].1 == session);
        let faults = [
            (self.processes[&process].leader != leader, Error::Invalid),
            (
                is_child && self.session_of(process) != session,
                Error::NotPermitted,
            ),
            (
                is_child && self.processes[&process].has_execed,
                Error::HasExeced,
            ),
            (!is_child && process != own, Error::NotFound),
            (
                self.sessions[&self.session_of(process)] == numbers,
                Error::NotPermitted,
            ),
            (
                existing.is_none() && pgid != number_in(&numbers, space),
                Error::NotPermitted,
            ),
        ];
        faults
            .into_iter()
            .try_for_each(|(is_so, error)| if is_so { Err(error) } else { Ok(()) })?;
        self.p(process).group = existing.unwrap_or(label);
        self.groups
            .entry(existing.unwrap_or(label))
            .or_insert((numbers, session));
        self.drop_empty_groups();
        Ok(())
    }

    pub fn setsid(&mut self, caller: usize, label: usize) -> Result<(), Error> {
        let numbers = self.threads[&self.process_of(caller).leader]
            .numbers
            .clone();
        if self
            .groups
            .values()
            .map(|group| &group.0)
            .chain(self.sessions.values())
            .any(|held| *held == numbers)
        {
            return Err(Error::NotPermitted);
        }
        self.groups.insert(label, (numbers.clone(), label));
        self.sessions.insert(label, numbers);
        self.p(self.owner(caller)).group = label;
        self.drop_empty_groups();
        Ok(())
    }

    /// Looks at every child and tracee of every thread, starting with the waiter's.
    pub fn find_news(
        &self,
        waiter: usize,
        aim: Aim,
        options: WaitOptions,
    ) -> Result<Option<(usize, Change)>, Error> {
        let mut watchers = self.process_of(waiter).threads.clone();
        let own_place = watchers
            .iter()
            .position(|&thread| thread == waiter)
            .unwrap();
        watchers.rotate_left(own_place);
        watchers.truncate(if options.contains(WaitOptions::NO_THREAD) {
            1
        } else {
            usize::MAX
        });
        let is_taken = |child: &Process| {
            options.contains(WaitOptions::ALL)
                || options.contains(WaitOptions::CLONE) == (child.exit_signal != SIGCHLD)
        };
        let charges = watchers.into_iter().flat_map(|watcher| {
            let children = self
                .children(watcher)
                .into_iter()
                .map(|child| &self.processes[&child]);
            children
                .filter(|child| is_taken(child))
                .map(|child| child.leader)
                .chain(self.tracees(watcher).into_iter().rev())
        });

        let mut result = Err(Error::NoChild);
        for label in charges {
            let (thread, process) = (&self.threads[&label], self.process_of(label));
            if matches!(aim, Aim::Thread(other) if other != label)
                || matches!(aim, Aim::Group(group) if group != process.group)
            {
                continue;
            }
            let is_tracing = self.tracer_process(label) == Some(self.owner(waiter));
            let (change, asks) = match (thread.trap, process.unreported) {
                _ if self.is_reapable(label) && (is_tracing || thread.tracer.is_none()) => (
                    process.exit.or(thread.exit).map(Change::Exited),
                    WaitOptions::EXITED,
                ),
                (Some(code), _) if is_tracing => {
                    (Some(Change::Trapped(code)), WaitOptions::empty())
                }
                (_, Some(Change::Continued)) => (process.unreported, WaitOptions::CONTINUED),
                _ => (
                    process.unreported.filter(|_| !is_tracing),
                    WaitOptions::STOPPED,
                ),
            };
            match change {
                Some(change) if options.contains(asks) => return Ok(Some((label, change))),
                Some(Change::Exited(_)) => {}
                _ if is_tracing
                    && thread.state == Zombie
                    && !options.intersects(WaitOptions::EXITED | WaitOptions::CONTINUED) => {}
                _ => result = Ok(None),
            }
        }
        result
    }

    pub fn consume(&mut self, waiter: usize, thread: usize, change: Change) {
        let (own, process) = (self.owner(waiter), self.owner(thread));
        let Process {
            leader,
            cpu,
            children_cpu,
            ..
        } = self.processes[&process];
        match change {
            Change::Exited(_) if leader != thread => self.release(thread),
            Change::Exited(_) if self.parent_process(process) != Some(own) => self.detach(thread),
            Change::Exited(_) => {
                self.p(own).children_cpu = self.processes[&own].children_cpu + cpu + children_cpu;
                self.release(thread);
            }
            Change::Trapped(_) => self.t(thread).trap = None,
            _ => self.p(process).unreported = None,
        }
    }
}
