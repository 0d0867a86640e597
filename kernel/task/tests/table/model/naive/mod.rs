//! A naive task table, simple enough to check by reading: flat maps, and a scan for every query.

mod exit;
mod groups;
mod wait;

use std::collections::BTreeMap;

use throng_task::{Change, CpuTime, Error, Exit, ThreadState, WaitOptions};

use ThreadState::{Dead, Draining, Living, Zombie};

pub const SIGCHLD: u8 = 17;

/// A task's PIDs, as pairs of a namespace and the PID in it, from the innermost namespace outwards.
pub type Numbers = Vec<(usize, u32)>;

#[derive(Clone)]
pub struct Thread {
    pub process: usize,
    pub numbers: Numbers,
    pub state: ThreadState,
    pub user: u32,
    pub exit: Option<Exit>,
    pub trap: Option<u16>,
    /// The tracer's label, and when it attached.
    pub tracer: Option<(usize, usize)>,
}

#[derive(Clone, Default)]
pub struct Process {
    pub leader: usize,
    /// In order of creation.
    pub threads: Vec<usize>,
    /// The parent's label, and when it became the parent.
    pub parent: Option<(usize, usize)>,
    pub group: usize,
    pub exit_signal: u8,
    pub exit: Option<Exit>,
    pub exec: Option<usize>,
    pub is_stopped: bool,
    /// A stop or a continue that no wait has reported yet.
    pub unreported: Option<Change>,
    pub is_subreaper: bool,
    pub auto_reaps: bool,
    pub has_execed: bool,
    pub parent_has_execed: bool,
    pub cpu: CpuTime,
    pub children_cpu: CpuTime,
}

#[derive(Default)]
pub struct NamespaceState {
    pub parent: Option<usize>,
    pub init: Option<usize>,
    pub has_ended: bool,
    pub is_closed: bool,
    pub is_released: bool,
}

/// An event, or the return of an object's data. Objects are identified by their labels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogEntry {
    Changed(usize, usize, Change, Option<u8>),
    Exited(usize, Exit),
    Reparented(usize),
    Orphaned(usize),
    Doomed(usize),
    Detached(usize, usize),
    ExecReady(usize),
    Removed(&'static str, usize),
}

/// The target of a wait or a kill.
#[derive(Clone, Copy)]
pub enum ResolvedTarget {
    Any,
    Thread(usize),
    Group(usize),
}

#[derive(Default)]
pub struct Model {
    pub threads: BTreeMap<usize, Thread>,
    pub processes: BTreeMap<usize, Process>,
    /// Each group's ID, and its session's label.
    pub groups: BTreeMap<usize, (Numbers, usize)>,
    pub sessions: BTreeMap<usize, Numbers>,
    pub namespaces: Vec<NamespaceState>,
    pub log: Vec<LogEntry>,
    last_label: usize,
}

pub fn number_in(numbers: &Numbers, ns: usize) -> u32 {
    numbers
        .iter()
        .find(|pair| pair.0 == ns)
        .map_or(0, |pair| pair.1)
}

impl Model {
    /// Returns the next value of a counter. It serves both as a new object's label and as a
    /// timestamp, which orders children and tracees.
    pub fn new_label(&mut self) -> usize {
        self.last_label += 1;
        self.last_label
    }

    pub fn thread_mut(&mut self, thread: usize) -> &mut Thread {
        self.threads.get_mut(&thread).unwrap()
    }

    pub fn process_mut(&mut self, process: usize) -> &mut Process {
        self.processes.get_mut(&process).unwrap()
    }

    /// The label of a thread's process.
    pub fn process_label(&self, thread: usize) -> usize {
        self.threads[&thread].process
    }

    pub fn process_of(&self, thread: usize) -> &Process {
        &self.processes[&self.process_label(thread)]
    }

    pub fn namespace_of(&self, thread: usize) -> usize {
        self.threads[&thread].numbers[0].0
    }

    pub fn ancestors(&self, ns: usize) -> Vec<usize> {
        std::iter::successors(Some(ns), |&ns| self.namespaces[ns].parent).collect()
    }

    pub fn parent_process(&self, process: usize) -> Option<usize> {
        self.processes[&process]
            .parent
            .map(|(parent, _)| self.process_label(parent))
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
        Self::watched_by(
            thread,
            self.processes
                .iter()
                .map(|(&label, process)| (label, process.parent)),
        )
    }

    pub fn tracees(&self, thread: usize) -> Vec<usize> {
        Self::watched_by(
            thread,
            self.threads
                .iter()
                .map(|(&label, thread)| (label, thread.tracer)),
        )
    }

    /// The labels in `all` whose parent or tracer is `thread`, oldest first.
    fn watched_by(
        thread: usize,
        all: impl Iterator<Item = (usize, Option<(usize, usize)>)>,
    ) -> Vec<usize> {
        let own =
            all.filter_map(|(label, link)| Some((link.filter(|link| link.0 == thread)?.1, label)));
        own.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn find_thread(&self, ns: usize, number: u32) -> Option<usize> {
        self.threads
            .iter()
            .find(|(_, thread)| thread.numbers.contains(&(ns, number)))
            .map(|(&label, _)| label)
    }

    pub fn find_group(&self, ns: usize, number: u32) -> Option<usize> {
        self.groups
            .iter()
            .find(|(_, group)| group.0.contains(&(ns, number)))
            .map(|(&label, _)| label)
    }

    pub fn is_orphaned(&self, group: usize) -> bool {
        !self.processes.iter().any(|(&member, process)| {
            process.group == group
                && !self.threads_in(member, &[Living, Draining]).is_empty()
                && self.parent_process(member).is_some_and(|parent| {
                    self.processes[&parent].group != group
                        && self.session_of(parent) == self.session_of(member)
                        && self.namespaces[0].init != Some(parent)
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
            .map(|(tracer, _)| self.process_label(tracer))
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

    pub fn threads_to_kill(&self, thread: usize) -> Vec<usize> {
        self.threads_in(self.process_label(thread), &[Living])
            .into_iter()
            .filter(|&other| other != thread)
            .collect()
    }
}
