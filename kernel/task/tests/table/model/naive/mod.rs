//! The obvious task table: flat lists, and a scan for every question.

mod exit;
mod groups;
mod wait;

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
}
