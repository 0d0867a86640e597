//! `run-queue`: the threads that wait for a CPU, and who holds it.

use std::collections::{BTreeMap, BTreeSet};

use throng_scan::Pid;

use super::groups::{families, largest_first, name_family, name_threads, sum};
use super::shares::{delay, share};
use super::{descendants, throttled};
use crate::delta::CpuUsage;
use crate::report::history::{History, Process, Thread};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{self, counted, cpu_list, cpus, number, percent, verb};
use crate::report::{Finding, Kind};

type Waiters<'a> = Vec<(&'a Thread, f64)>;

pub fn find(history: &History) -> Vec<Finding> {
    // A throttled thread waits too, but for its cgroup's next period.
    let throttled: BTreeSet<_> = (throttled::cgroups(history).into_iter())
        .flat_map(|(_, members)| members.into_iter().map(|process| process.pid))
        .collect();
    let threads = (history.threads.iter())
        .filter(|one| !one.life.is_short() && !throttled.contains(&one.pid));
    let mut waiters = largest_first(threads, |thread| delay(history, thread));
    waiters.retain(|one| one.1 >= DELAYED_THREAD);

    let mut by_cpus: BTreeMap<&[u32], Waiters<'_>> = BTreeMap::new();
    for &(thread, delay) in &waiters {
        if let Some(allowed) = thread
            .allowed_cpus
            .as_deref()
            .filter(|set| set.len() < history.cpus())
        {
            by_cpus.entry(allowed).or_default().push((thread, delay));
        }
    }
    by_cpus.retain(|allowed, confined| {
        let demand = sum(confined) + sum(&confined_to(history, allowed));
        demand - allowed.len() as f64 >= DELAYED_TOTAL
    });
    waiters.retain(|one| {
        !(one.0.allowed_cpus.as_deref()).is_some_and(|set| by_cpus.contains_key(set))
    });

    let confined = by_cpus
        .iter()
        .map(|(allowed, waiters)| of_confined(history, allowed, waiters));
    let others = (sum(&waiters) >= DELAYED_TOTAL).then(|| of_all(history, &waiters));
    confined.chain(others).collect()
}

/// Starts a finding whose sentence names the waiters, and then goes on with `rest`.
fn about(history: &History, rank: Rank, waiters: &Waiters<'_>, rest: &str) -> Finding {
    let threads: Vec<_> = waiters.iter().map(|one| one.0).collect();
    let summary = format!(
        "{} {} for a CPU {} of the time{rest}.",
        name_threads(history, &threads),
        verb(threads.len(), "wait"),
        percent(sum(waiters) / threads.len() as f64),
    );
    let mut finding = Finding::new(Kind::RunQueue, rank, sum(waiters), summary);
    finding
        .also(threads.iter().map(|thread| thread.pid))
        .figure("waiting_threads", threads.len())
        .percent("run_delay_percent", sum(waiters))
        .figure(
            "tids",
            Vec::from_iter(threads.iter().map(|thread| thread.tid.0)),
        );
    let is_unlike = |one: &&Thread| history.owner(one).name != history.owner(threads[0]).name;
    if threads
        .iter()
        .any(|one| is_unlike(one) || !priority(one).is_empty())
    {
        let each = |(thread, delay): &(&Thread, f64)| {
            format!(
                "{}{} {}",
                history.label(thread),
                priority(thread),
                percent(*delay)
            )
        };
        finding.detail(format!(
            "Waiting most: {}.",
            words::list(waiters.iter().map(each))
        ));
    }
    finding
}

fn priority(thread: &Thread) -> String {
    match (thread.scheduling.realtime_priority, thread.scheduling.nice) {
        (0, 0) => String::new(),
        (0, nice) => format!(" at nice {nice}"),
        (priority, _) => format!(" at real-time priority {priority}"),
    }
}

/// The share of its time that a CPU spent on tasks. Interrupts and steal time are not theirs.
fn busy(usage: &CpuUsage) -> f64 {
    f64::from(usage.percents[..CpuUsage::IDLE].iter().sum::<f32>()) / 100.0
}

/// The threads that may run on exactly these CPUs, and what they use.
fn confined_to<'a>(history: &'a History, allowed: &[u32]) -> Vec<(&'a Thread, f64)> {
    let is_there = |thread: &&Thread| thread.allowed_cpus.as_deref() == Some(allowed);
    largest_first(history.threads.iter().filter(is_there), |one| {
        share(history, one)
    })
}

fn of_confined(history: &History, allowed: &[u32], waiters: &Waiters<'_>) -> Finding {
    let noun = if allowed.len() == 1 { "CPU" } else { "CPUs" };
    let them = if waiters.len() == 1 { "it" } else { "them" };
    let rest = format!(
        ", because affinity confines {them} to {noun} {} of the host's {}",
        cpu_list(allowed),
        history.cpus()
    );
    let mut finding = about(history, Rank::Confined, waiters, &rest);
    let holders = confined_to(history, allowed);
    let (holder, used) = holders.first().copied().unwrap_or((waiters[0].0, 0.0));
    let is_elsewhere = |usage: &&CpuUsage| usage.number.is_some_and(|cpu| !allowed.contains(&cpu));
    let usage = history.cpu_usage();
    let idle: f64 = usage
        .iter()
        .filter(is_elsewhere)
        .map(|usage| 1.0 - busy(usage))
        .sum();
    finding
        .by(history.owner(holder))
        .by_thread(holder)
        .detail(format!(
            "{}{} has the most there: {}.",
            history.label(holder),
            priority(holder),
            cpus(used)
        ))
        .detail((idle >= 0.25).then(|| format!("Elsewhere {} sits idle.", cpus(idle))))
        .figure("allowed_cpus", cpu_list(allowed))
        .tool(format!("taskset -acp {}", holder.pid))
        .throng(format!("ps -L -o tid,psr,stat,comm -p {}", holder.pid));
    finding.explains_cpu_of = waiters
        .iter()
        .chain(&holders)
        .map(|one| one.0.pid)
        .collect();
    finding
}

fn of_all(history: &History, waiters: &Waiters<'_>) -> Finding {
    let usage = history.cpu_usage().first().copied().unwrap_or_default();
    let capacity = history.cpus() as f64;
    let mut holders: Vec<(String, Option<&Process>, f64)> = Vec::new();
    for family in families(history.lasting(), |process| {
        history.rate(process.usage.cpu())
    }) {
        holders.push((name_family(&family), Some(family[0].0), sum(&family)));
    }
    for (pid, found) in descendants::by_starter(history) {
        if let Some(parent) = history.process(pid) {
            let name = format!("the short-lived children of {parent}");
            holders.push((name, Some(parent), history.rate(found.cpu(history))));
        }
    }
    let shown: f64 = holders.iter().map(|holder| holder.2).sum();
    let outside = if history.is_partial() {
        (busy(&usage) * capacity - shown).max(0.0)
    } else {
        0.0
    };
    let stolen = f64::from(usage.percents[CpuUsage::MODES.len() - 1]) / 100.0 * capacity;
    let unseen = match history.process(Pid(1)) {
        Some(_) => "tasks outside this PID namespace",
        None => "tasks that are hidden from you",
    };
    holders.push((unseen.into(), None, outside));
    holders.push(("the hypervisor (steal time)".into(), None, stolen));
    holders.sort_by(|a, b| b.2.total_cmp(&a.2));
    holders.truncate(
        holders
            .partition_point(|holder| holder.2 >= NOTICEABLE_CPU)
            .max(1),
    );

    let (name, process, used) = &holders[0];
    let rest = format!(
        ". Of {}, {} goes to {name}",
        counted(history.cpus(), "CPU"),
        percent((used / capacity).min(1.0))
    );
    let mut finding = about(history, Rank::Waiting, waiters, &rest);
    finding.by(process.unwrap_or(history.owner(waiters[0].0)));
    if holders.len() > 1 {
        let each = holders[1..]
            .iter()
            .map(|one| format!("{} to {}", percent(one.2 / capacity), one.0));
        finding.detail(format!("Then {}.", words::list(each)));
    }
    let asking = busy(&usage) * capacity + sum(waiters);
    finding
        .detail(format!(
            "On average at least {} threads are runnable.",
            number(asking)
        ))
        .percent("outside_cpu_percent", outside)
        .percent("steal_percent", stolen)
        .throng("ps -eL r -o pid,tid,psr,cls,ni,comm");
    finding
}
