//! Whom short-lived processes are counted toward, and what of a parent's totals is its children's.

use std::collections::{BTreeMap, HashMap};

use throng_scan::Pid;

use crate::delta::Counter;
use crate::report::history::{Churn, History, Process};
use crate::report::thresholds::SHORT_LIFE;

/// The short-lived descendants of one process.
#[derive(Default)]
pub struct Descendants<'a> {
    /// What events told of them.
    pub churn: Churn,
    /// Their CPU time, as far as it has been reaped.
    reaped: f64,
    /// Those that a sample happened to show.
    pub sampled: Vec<&'a Process>,
}

impl Descendants<'_> {
    /// Their CPU time.
    pub fn cpu(&self, history: &History) -> f64 {
        match history.births {
            Some(_) => with_exits(self.churn.total().cpu, self.reaped),
            None => self.reaped,
        }
    }
}

/// An exit event lacks the time that exiting takes, which for a tiny program is up to half of its
/// life. So the time that events `counted` is raised toward what the kernel `charged`.
pub fn with_exits(counted: f64, charged: f64) -> f64 {
    charged.clamp(counted, counted * 2.0)
}

/// The short-lived processes, by the nearest ancestor that is not short-lived.
pub fn by_starter(history: &History) -> BTreeMap<Pid, Descendants<'_>> {
    let mut all: BTreeMap<Pid, Descendants<'_>> = BTreeMap::new();
    for (&parent, churn) in history.births.iter().flat_map(|births| &births.processes) {
        all.entry(starter(history, parent))
            .or_default()
            .churn
            .merge(churn);
    }
    let listed = reaped_of_listed(history, |child| {
        let before =
            (child.usage.before(Counter::UserTime) + child.usage.before(Counter::SystemTime)) / 1e9;
        let [reaped_before, reaped] = child.reaped_cpu.map(|time| time.as_secs_f64());
        [
            before + reaped_before,
            child.usage.cpu() + reaped - reaped_before,
        ]
    });
    for process in &history.processes {
        let reaped = process.reaped_cpu[1]
            .saturating_sub(process.reaped_cpu[0])
            .as_secs_f64();
        let reaped = reaped - listed.get(&process.pid).unwrap_or(&0.0);
        if process.life.is_short() {
            all.entry(starter(history, process.parent))
                .or_default()
                .sampled
                .push(process);
        } else if reaped > 0.0 {
            all.entry(starter(history, process.pid)).or_default().reaped += reaped;
        }
    }
    all
}

/// A reaped child's totals are added to its parent's. This is the part of them, for each parent,
/// that was used before the first sample, or by a child that is judged on its own. `amounts` gives a
/// child's use before the first sample, and since.
pub fn reaped_of_listed(
    history: &History,
    amounts: impl Fn(&Process) -> [f64; 2],
) -> HashMap<Pid, f64> {
    let mut by_parent = HashMap::new();
    for child in history.processes.iter().filter(|one| !one.life.is_alive()) {
        let [before, since] = amounts(child);
        let time = |sample: usize| history.times[sample].as_secs_f64();
        let (seen, unseen) = (
            time(child.life.last) - time(child.life.first),
            time(child.life.last + 1) - time(child.life.last),
        );
        // It went on for some time after it was last seen, presumably as before.
        let own = match child.life.is_short() {
            true => 0.0,
            false => since * (1.0 + unseen / seen.max(unseen)),
        };
        *by_parent.entry(child.parent).or_default() += before + own;
    }
    by_parent
}

/// This process, or its nearest ancestor, that has lived long enough to be blamed.
fn starter(history: &History, pid: Pid) -> Pid {
    let young = (history.interval() / 2).as_secs_f64().min(SHORT_LIFE);
    let parent_if_young = |&pid: &Pid| match history.process(pid) {
        Some(Process { life, parent, .. }) => {
            let age = history.end().saturating_sub(life.started()).as_secs_f64();
            (life.is_short() || (life.is_new && age < young)).then_some(*parent)
        }
        None => history.births.as_ref()?.parent_of_young(pid),
    };
    let ancestors = std::iter::successors(Some(pid), parent_if_young);
    ancestors
        .take(history.processes.len() + 1)
        .last()
        .unwrap_or(pid)
}

/// Whether a process is the latest of a run of like ones, such as a build's current compiler: a near
/// ancestor has had short-lived descendants of its name.
pub fn is_one_of_many(
    history: &History,
    all: &BTreeMap<Pid, Descendants<'_>>,
    process: &Process,
) -> bool {
    const NEAR: usize = 3;
    let has_had_like = |found: &Descendants<'_>| {
        found.churn.0.contains_key(&process.name)
            || found.sampled.iter().any(|one| one.name == process.name)
    };
    let mut ancestors = history.ancestry(process).skip(1).take(NEAR);
    process.life.is_new && ancestors.any(|one| all.get(&one.pid).is_some_and(has_had_like))
}
