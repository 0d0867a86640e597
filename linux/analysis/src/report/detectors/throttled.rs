//! `throttled`: a cgroup that its CPU quota holds back.

use std::collections::BTreeMap;

use super::groups::{largest_first, sum};
use super::shares::share;
use crate::cgroup::Cpu;
use crate::report::history::{History, Process};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{self, cpus, duration, percent};
use crate::report::{Finding, Kind};

/// Each throttled cgroup, with counters that start at the first reading, and its processes.
pub fn cgroups(history: &History) -> Vec<(Cpu, Vec<&Process>)> {
    let mut found = BTreeMap::new();
    for (process, [first, last]) in history.with_cgroups() {
        for now in &last.cpu_limits {
            // The quota may have been set since the first reading.
            let mut earlier = first.cpu_limits.iter().chain(&first.cpu);
            if let Some(then) = earlier.find(|then| then.path == now.path) {
                let entry = found.entry(&now.path);
                entry
                    .or_insert_with(|| (now.since(then), Vec::new()))
                    .1
                    .push(process);
            }
        }
    }
    let is_throttled = |(cpu, _): &(Cpu, _)| {
        cpu.throttled_share()
            .is_some_and(|share| share >= THROTTLED_PERIODS)
            && held_back(history, cpu) >= THROTTLED_TIME
    };
    found.into_values().filter(is_throttled).collect()
}

fn held_back(history: &History, cpu: &Cpu) -> f64 {
    history.rate(cpu.throttled.unwrap_or_default().as_secs_f64())
}

pub fn find(history: &History) -> Vec<Finding> {
    let found = cgroups(history);
    found
        .iter()
        .map(|(cpu, members)| describe(history, cpu, members))
        .collect()
}

fn describe(history: &History, cpu: &Cpu, members: &[&Process]) -> Finding {
    let (quota, periods) = (
        cpu.quota_cpus().unwrap_or(0.0),
        cpu.throttled_share().unwrap_or(0.0),
    );
    let with_children = |process: &&Process| {
        let [before, now] = process.reaped_cpu;
        process.usage.cpu() + now.saturating_sub(before).as_secs_f64()
    };
    let lasting = || members.iter().copied().filter(|one| !one.life.is_short());
    let user = (largest_first(lasting(), with_children).first()).map_or(members[0], |one| one.0);
    let summary = format!(
        "The quota of {} holds back {user} in the cgroup {}, in {} of its periods.",
        cpus(quota),
        cpu.path.display(),
        percent(periods)
    );
    let mut finding = Finding::new(
        Kind::Throttled,
        Rank::Throttled,
        held_back(history, cpu),
        summary,
    );
    finding.by(user).in_cgroup(&cpu.path);
    let threads = lasting().flat_map(|process| history.threads_of(process));
    let mut threads = largest_first(threads, |thread| share(history, thread));
    if let Some((thread, _)) = threads.iter().find(|one| one.0.pid == user.pid) {
        finding.by_thread(thread);
    }
    let used = cpu
        .usage
        .map_or(sum(&threads), |usage| history.rate(usage.as_secs_f64()));
    threads.retain(|one| one.1 * 10.0 >= quota || one.1 >= NOTICEABLE_CPU);
    if !threads.is_empty() {
        let each = threads
            .iter()
            .map(|one| format!("{} {}", history.label(one.0), percent(one.1)));
        finding.detail(format!("The quota goes to {}.", words::list(each)));
    }
    let throttled = cpu.throttled.unwrap_or_default().as_secs_f64();
    finding
        .detail(format!(
            "Throttled for {}, summed over the CPUs.",
            duration(throttled)
        ))
        .also(members.iter().map(|one| one.pid))
        .figure("quota_cpus", quota)
        .percent("cpu_percent", used)
        .percent("throttled_periods_percent", periods)
        .figure("throttled_seconds", throttled)
        .tool_on(
            "grep .",
            &[&cpu.quota_file, &cpu.quota_file.with_file_name("cpu.stat")],
        )
        .throng(format!("limits -p {}", user.pid));
    finding.explains_cpu_of = members.iter().map(|one| one.pid).collect();
    finding
}
