//! `short-lived`: CPU time spent by processes and threads that end before a listing shows them.
//!
//! Events count each such task. Without them, a process's time shows in what its parent reaps, and a
//! thread's in its process's total.

use std::collections::{BTreeMap, HashMap};

use throng_scan::Pid;

use super::cpu::share;
use super::groups::largest_first;
use super::run_queue::delay;
use crate::delta::{Counter, CpuUsage};
use crate::report::history::{Churn, History, Process, Program};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{self, command, cpus, duration, number, percent, text};
use crate::report::{Finding, Kind};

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
fn with_exits(counted: f64, charged: f64) -> f64 {
    charged.clamp(counted, counted * 2.0)
}

pub fn find(history: &History) -> Vec<Finding> {
    let by_starter = descendants(history);
    let processes = (by_starter.iter())
        .filter_map(|(&pid, found)| of_processes(history, history.process(pid), found));
    let threads = history
        .lasting()
        .filter_map(|process| of_threads(history, process));
    processes.chain(threads).collect()
}

/// The short-lived processes, by the nearest ancestor that is not short-lived.
pub fn descendants(history: &History) -> BTreeMap<Pid, Descendants<'_>> {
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

/// Whether this much CPU time is a finding. As for `cpu`, what the tasks would use counts too, and a
/// parent that does little but start them is part of that. Where no event tells their run delay, a
/// host with no idle time is taken to delay them for twice as long as they run.
fn is_much(history: &History, used: f64, counted: &Program, starter: Option<&Process>) -> bool {
    if !(NOTICEABLE_CPU..SHORT_LIVED_CPU).contains(&used) {
        return used >= SHORT_LIVED_CPU;
    }
    let is_saturated =
        || (history.cpu_usage().first()).is_some_and(|all| all.percents[CpuUsage::IDLE] < 10.0);
    let own_delay = match history.births {
        Some(_) => history.rate(counted.run_delay),
        None if is_saturated() => used * 2.0,
        None => 0.0,
    };
    let starters = starter
        .into_iter()
        .flat_map(|process| history.threads_of(process));
    let starters =
        starters.filter(|thread| !thread.life.is_short() && share(history, thread) < used);
    let starting = starters.map(|thread| share(history, thread) + delay(history, thread));
    used + own_delay + starting.fold(0.0, f64::max) >= SHORT_LIVED_RUNNABLE
}

fn of_processes(
    history: &History,
    parent: Option<&Process>,
    found: &Descendants<'_>,
) -> Option<Finding> {
    let total = found.churn.total();
    let used = history.rate(found.cpu(history));
    if !is_much(history, used, &total, parent) {
        return None;
    }
    let who = parent.map_or(
        "a process outside this PID namespace".into(),
        Process::to_string,
    );
    let programs = largest_first(found.churn.0.iter(), |(_, program)| program.cpu);
    let summary = match programs.first() {
        Some(((name, _), _)) => format!(
            "{who} starts {} short-lived processes a second, {} {}, which use {}.",
            number(history.rate(total.count as f64)),
            if programs.len() == 1 {
                "all"
            } else {
                "above all"
            },
            text(name),
            cpus(used)
        ),
        None => format!(
            "{who} starts short-lived processes, which use {}.",
            cpus(used)
        ),
    };
    let mut finding = Finding::new(Kind::ShortLived, Rank::Burning, used, summary);
    finding.percent("cpu_percent", used);
    add_counts(history, &mut finding, &found.churn, "processes", used);
    if programs.is_empty() {
        let seen = largest_first(found.sampled.iter(), |one| one.usage.cpu() + 1e-3);
        let mut names: Vec<_> = (seen.iter())
            .map(|(one, _)| {
                command(if one.cmdline.is_empty() {
                    &one.name
                } else {
                    &one.cmdline
                })
            })
            .collect();
        let mut listed = std::collections::HashSet::new();
        names.retain(|name| listed.insert(name.clone()));
        if !names.is_empty() {
            finding.detail(format!(
                "Samples showed: {}.",
                words::list(names.into_iter())
            ));
        }
    }
    match parent {
        Some(parent) => {
            // Starting them is part of the same trouble.
            let is_mostly_them = history.rate(parent.usage.cpu()) < used * 2.0;
            finding
                .explains_cpu_of
                .extend(is_mostly_them.then_some(parent.pid));
            finding
                .by(parent)
                .throng(format!("ps -f -p {0} --ppid {0}", parent.pid))
        }
        None => finding.throng("ps -f --ppid 0"),
    };
    finding.also(found.sampled.iter().map(|one| one.pid));
    Some(finding)
}

fn of_threads(history: &History, process: &Process) -> Option<Finding> {
    let churn = (history.births.as_ref()).and_then(|births| births.threads.get(&process.pid));
    let total = churn.map(Churn::total).unwrap_or_default();
    let lasting = history
        .threads_of(process)
        .filter(|one| !one.life.is_short());
    let unlisted = process.usage.cpu() - lasting.map(|one| one.usage.cpu()).sum::<f64>();
    let used = history.rate(match history.births {
        Some(_) => with_exits(total.cpu, unlisted),
        None => unlisted,
    });
    if !is_much(history, used, &total, Some(process)) {
        return None;
    }
    let threads = match total.count {
        0 => "short-lived threads".into(),
        count => format!(
            "{} short-lived threads a second",
            number(history.rate(count as f64))
        ),
    };
    let summary = format!("{process} starts {threads}, which use {}.", cpus(used));
    let mut finding = Finding::new(Kind::ShortLived, Rank::Burning, used, summary);
    finding.by(process).percent("cpu_percent", used);
    add_counts(
        history,
        &mut finding,
        churn.unwrap_or(&Churn::default()),
        "threads",
        used,
    );
    let is_mostly_them = history.rate(process.usage.cpu()) < used * 3.0;
    finding
        .explains_cpu_of
        .extend(is_mostly_them.then_some(process.pid));
    finding.throng(format!("ps -L -o tid,etimes,stat,comm -p {}", process.pid));
    Some(finding)
}

/// Adds what events told: how many there were, and a line for each of the main programs.
fn add_counts(
    history: &History,
    finding: &mut Finding,
    churn: &Churn,
    noun: &'static str,
    used: f64,
) {
    let total = churn.total();
    let programs = largest_first(churn.0.iter(), |(_, program)| program.cpu);
    for (rank, ((name, program), cpu)) in programs.iter().take(3).enumerate() {
        let commonest = program.cmdlines.iter().max_by_key(|(_, count)| **count);
        let what = match commonest {
            Some((cmdline, &count)) if count == program.count => command(cmdline),
            Some((cmdline, _)) => format!("{}, such as: {}", text(name), command(cmdline)),
            None if noun == "threads" => text(name).into(),
            None => format!("{}, forked without an exec", text(name)),
        };
        let failed = match program.failures {
            0 => String::new(),
            failures => format!(", {failures} failed"),
        };
        finding.detail(format!(
            "{} CPU, {} of {} each{failed}: {what}",
            percent(used * cpu / total.cpu),
            words::counted(program.count, "run"),
            duration(program.lifetime / program.count as f64),
        ));
        if rank == 0 {
            finding
                .figure("command", command(commonest.map_or(name, |one| one.0)))
                .figure(noun, total.count)
                .figure("per_second", history.rate(total.count as f64))
                .figure("failed", total.failures);
        }
    }
}
