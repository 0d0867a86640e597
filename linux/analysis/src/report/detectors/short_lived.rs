//! `short-lived`: CPU time spent by processes and threads that end before a listing shows them.
//!
//! Events count each such task. Without them, a process's time shows in what its parent reaps, and a
//! thread's in its process's total.

use super::descendants::{self, Descendants, with_exits};
use super::groups::largest_first;
use super::shares::{delay, share};
use crate::delta::CpuUsage;
use crate::report::history::{Churn, History, Process, Program, Usage};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{self, command, cpus, duration, number, percent, text};
use crate::report::{Finding, Kind};

pub fn find(history: &History) -> Vec<Finding> {
    let by_starter = descendants::by_starter(history);
    let processes = (by_starter.iter())
        .filter_map(|(&pid, found)| of_processes(history, history.process(pid), found));
    let threads = history
        .lasting()
        .filter_map(|process| of_threads(history, process));
    processes.chain(threads).collect()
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
    let starters = starters
        .filter(|thread| !thread.life.is_short() && in_user_mode(history, &thread.usage) < used);
    let starting = starters.map(|thread| share(history, thread) + delay(history, thread));
    used + own_delay + starting.fold(0.0, f64::max) >= SHORT_LIVED_RUNNABLE
}

/// The share of a CPU that a task uses apart from the kernel's work for it, such as forking.
fn in_user_mode(history: &History, usage: &Usage) -> f64 {
    history.rate(usage.cpu() - usage.system())
}

fn of_processes(
    history: &History,
    parent: Option<&Process>,
    found: &Descendants<'_>,
) -> Option<Finding> {
    let total = found.churn.total();
    let used = history.rate(found.cpu(history));
    // Scripts poll with `grep` or `test` until those succeed, but such runs cost next to nothing.
    let failing = found.churn.0.iter().find(|(_, one)| {
        one.failures == one.count
            && one.count as f64 >= FAILED_RUNS
            && one.cpu >= FAILED_RUN_CPU * one.count as f64
    });
    let is_much = is_much(history, used, &total, parent);
    if !is_much && failing.is_none() {
        return None;
    }
    let who = parent.map_or(
        "a process outside this PID namespace".into(),
        Process::to_string,
    );
    let programs = largest_first(found.churn.0.iter(), |(_, program)| program.cpu);
    let summary = match (programs.first(), failing.filter(|_| !is_much)) {
        (_, Some((name, program))) => format!(
            "{who} keeps starting {}, which failed {} times in {}.",
            text(name),
            program.failures,
            duration(history.interval().as_secs_f64())
        ),
        (Some(((name, _), _)), None) => format!(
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
        (None, None) => format!(
            "{who} starts short-lived processes, which use {}.",
            cpus(used)
        ),
    };
    let rank = if is_much { Rank::Burning } else { Rank::Leak };
    let mut finding = Finding::new(Kind::ShortLived, rank, used, summary);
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
            let is_mostly_them = in_user_mode(history, &parent.usage) < used * 2.0;
            finding
                .explains_cpu_of
                .extend(is_mostly_them.then_some(parent.pid));
            let own = history.rate(parent.usage.cpu());
            finding.detail(
                (own >= used / 4.0).then(|| format!("The parent itself uses {}.", cpus(own))),
            );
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
    let main = programs
        .iter()
        .take(3)
        .take_while(|one| one.1 * 20.0 >= programs[0].1);
    for (rank, ((name, program), cpu)) in main.enumerate() {
        let commonest = program.cmdlines.iter().max_by_key(|(_, count)| **count);
        let what = match commonest {
            Some((cmdline, _)) if program.cmdlines.len() == 1 => command(cmdline),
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
