//! Short-lived tasks, from fork, exec and exit events.
//!
//! A short-lived process is counted toward its parent when it ends. If the parent turns out to be
//! short-lived too, its counts pass on to its own parent. So a build's compilers, which shells and
//! drivers start, are counted toward `make`.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use throng_scan::Pid;
use throng_scan::events::{Change, Event, Exit};

use crate::report::thresholds::SHORT_LIFE;

/// How many different names, and command lines for each name, are kept for one parent.
const MAX_NAMES: usize = 256;
const MAX_CMDLINES: usize = 16;
const SIGKILL: i32 = 9;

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
        let ancestors =
            std::iter::successors(Some(young.parent), |one| self.parents.get(one).copied());
        let parent = ancestors
            .take(self.parents.len() + 1)
            .last()
            .unwrap_or_default();
        self.parents.insert(pid, parent);
        self.threads.remove(&pid);
        let descendants = self.processes.remove(&pid).unwrap_or_default();
        let churn = self.processes.entry(parent).or_default();
        churn.add(&young.name, &whole);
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
