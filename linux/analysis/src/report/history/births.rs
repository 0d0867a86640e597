//! Short-lived tasks, from fork, exec and exit events.
//!
//! A short-lived process is counted toward its parent when it ends. If the parent turns out to be
//! short-lived too, its counts pass on to its own parent. So a build's compilers, which shells and
//! drivers start, are counted toward `make`.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use throng_archive::recording;
use throng_scan::events::{Change, Event, Exit};
use throng_scan::{Pid, Subject, Task};

use crate::report::thresholds::SHORT_LIFE;

/// How many different names, and command lines for each name, are kept for one parent.
const MAX_NAMES: usize = 256;
const MAX_CMDLINES: usize = 16;
/// How far the parents of short-lived processes are followed. PID reuse can make a cycle of them.
const MAX_GENERATIONS: usize = 64;
const SIGKILL: i32 = 9;
/// The flag of a task that has not called `exec` since its fork.
const PF_FORKNOEXEC: u32 = 0x40;

#[derive(Default)]
pub struct Births {
    /// The processes that have been forked, and have not ended.
    young: HashMap<Pid, Young>,
    /// The parent of each short-lived process, for its children that end after it.
    parents: HashMap<Pid, Pid>,
    /// For each process, its short-lived descendants.
    pub processes: HashMap<Pid, Churn>,
    /// For each process that is not short-lived, its short-lived threads.
    pub threads: HashMap<Pid, Churn>,
    /// The name and parent of each process that `SIGKILL` ended.
    pub killed: BTreeMap<Pid, (Vec<u8>, Pid)>,
}

#[derive(Default)]
struct Young {
    parent: Pid,
    name: Vec<u8>,
    cmdline: Vec<u8>,
    started: Duration,
    threads: usize,
    /// Of its threads that have ended.
    totals: Program,
}

/// Short-lived tasks, by name. Those of names that did not fit are under the empty name.
#[derive(Clone, Debug, Default)]
pub struct Churn(pub BTreeMap<Vec<u8>, Program>);

/// The totals of the short-lived tasks that have one name. Times are in seconds.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub count: usize,
    /// How many ended with a status other than 0.
    pub failures: usize,
    pub cpu: f64,
    pub run_delay: f64,
    pub lifetime: f64,
    pub storage_bytes: f64,
    /// How many had each command line, for the first few. A fork without an exec has none.
    pub cmdlines: BTreeMap<Vec<u8>, usize>,
}

impl Births {
    /// Adds an event. Those before `start`, the time of the first sample, are not counted.
    pub fn add(&mut self, event: &Event<'_>, start: Duration) {
        match event.change {
            Change::Fork if event.tid.0 == event.pid.0 => {
                self.parents.remove(&event.pid);
                self.young.insert(event.pid, Young::new(event, event.time));
            }
            Change::Fork => {
                if let Some(young) = self.young.get_mut(&event.pid) {
                    young.threads += 1;
                }
            }
            Change::Exec { cmdline } => {
                if let Some(young) = self.young.get_mut(&event.pid) {
                    (young.name, young.cmdline) = (event.name.into(), cmdline.into());
                }
            }
            Change::Exit(exit) => self.add_exit(event, &exit, start),
            Change::Free { .. } => {}
        }
    }

    /// Adds a task that a recording lists as having ended. A process comes after its threads.
    pub fn add_recorded(&mut self, task: &Task<'_>, exit: &recording::Exit, start: Duration) {
        let is_process = task.subject == Subject::Process;
        if is_process && exit.status == Some(SIGKILL) {
            self.killed
                .insert(task.pid, (task.name.into(), task.parent));
        }
        if exit.lifetime.as_secs_f64() >= SHORT_LIFE || exit.ended < start {
            return;
        }
        let totals = Exit {
            cpu: exit.cpu,
            run_delay: Duration::from_nanos(task.run_delay_ns),
            status: exit.status,
            storage_bytes: Some([task.io.read_bytes, task.io.written_bytes]),
            ..Exit::default()
        };
        let mut own = Program::of(
            &totals,
            exit.lifetime.as_secs_f64(),
            (exit.ended - start).as_secs_f64(),
        );
        if is_process {
            let has_execed = task.flags & PF_FORKNOEXEC == 0 && !task.cmdline.is_empty();
            own.cmdlines
                .extend(has_execed.then(|| (task.cmdline.into(), 1)));
            self.add_process(task.pid, task.parent, task.name, &own);
        } else if task.tid.0 != task.pid.0 {
            (self.threads.entry(task.pid).or_default()).add(task.name, &own);
        }
    }

    fn add_exit(&mut self, event: &Event<'_>, exit: &Exit, start: Duration) {
        let (pid, is_main) = (event.pid, event.tid.0 == event.pid.0);
        let age = |started| event.time.saturating_sub(started).as_secs_f64();
        let is_short = |started| event.time >= start && age(started) < SHORT_LIFE;
        if is_main && exit.status == Some(SIGKILL) && event.time >= start {
            self.killed.insert(pid, (event.name.into(), event.parent));
        }
        let own = Program::of(exit, age(exit.started), age(start));
        if !is_main && is_short(exit.started) {
            (self.threads.entry(pid).or_default()).add(event.name, &own);
        }
        if is_main {
            // It may have been forked before the events began.
            (self.young.entry(pid)).or_insert_with(|| Young::new(event, exit.started));
        }
        let Some(young) = self.young.get_mut(&pid) else {
            return;
        };
        young.totals.add(&own);
        young.threads -= 1;
        if young.threads > 0 {
            return;
        }
        let Some(young) = self.young.remove(&pid).filter(|one| is_short(one.started)) else {
            return;
        };
        let whole = Program {
            count: 1,
            failures: young.totals.failures.min(1),
            lifetime: age(young.started),
            cmdlines: BTreeMap::from_iter(
                (!young.cmdline.is_empty()).then_some((young.cmdline, 1)),
            ),
            ..young.totals
        };
        self.add_process(pid, young.parent, &young.name, &whole);
    }

    /// Counts a short-lived process, and its own short-lived descendants, toward its parent.
    fn add_process(&mut self, pid: Pid, parent: Pid, name: &[u8], totals: &Program) {
        let ancestors = std::iter::successors(Some(parent), |one| self.parents.get(one).copied());
        let parent = ancestors.take(MAX_GENERATIONS).last().unwrap_or_default();
        self.parents.insert(pid, parent);
        self.threads.remove(&pid);
        let descendants = self.processes.remove(&pid).unwrap_or_default();
        let churn = self.processes.entry(parent).or_default();
        churn.add(name, totals);
        churn.merge(&descendants);
    }

    /// The parent of a process that was forked after the events began, and has not ended.
    pub fn parent_of_young(&self, pid: Pid) -> Option<Pid> {
        Some(self.young.get(&pid)?.parent)
    }
}

impl Young {
    fn new(event: &Event<'_>, started: Duration) -> Self {
        Self {
            parent: event.parent,
            name: event.name.into(),
            started,
            threads: 1,
            ..Self::default()
        }
    }
}

impl Churn {
    fn add(&mut self, name: &[u8], program: &Program) {
        let fits = self.0.len() < MAX_NAMES || self.0.contains_key(name);
        let name = if fits { name } else { b"" };
        self.0.entry(name.into()).or_default().add(program);
    }

    pub fn merge(&mut self, other: &Self) {
        for (name, program) in &other.0 {
            self.add(name, program);
        }
    }

    pub fn total(&self) -> Program {
        let mut total = Program::default();
        self.0.values().for_each(|program| total.add(program));
        total
    }
}

impl Program {
    /// The totals of one thread. If it lived for longer than was `watched`, they are scaled down.
    fn of(exit: &Exit, lifetime: f64, watched: f64) -> Self {
        let share = if lifetime > watched {
            watched / lifetime
        } else {
            1.0
        };
        let [read, written] = exit.storage_bytes.unwrap_or_default();
        Self {
            count: 1,
            failures: exit.status.is_some_and(|status| status != 0).into(),
            cpu: exit.cpu.as_secs_f64() * share,
            run_delay: exit.run_delay.as_secs_f64() * share,
            lifetime,
            storage_bytes: (read as f64 + written as f64) * share,
            cmdlines: BTreeMap::new(),
        }
    }

    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.failures += other.failures;
        self.cpu += other.cpu;
        self.run_delay += other.run_delay;
        self.lifetime += other.lifetime;
        self.storage_bytes += other.storage_bytes;
        for (cmdline, &count) in &other.cmdlines {
            if let Some(known) = self.cmdlines.get_mut(cmdline) {
                *known += count;
            } else if self.cmdlines.len() < MAX_CMDLINES {
                self.cmdlines.insert(cmdline.clone(), count);
            }
        }
    }
}
