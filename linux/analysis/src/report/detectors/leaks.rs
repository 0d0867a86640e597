//! `threads`, `descriptors` and `zombies`: counts that grow steadily.

use std::collections::BTreeMap;

use super::groups::common_name;
use super::limit;
use super::time_left::{self, Ceiling};
use crate::report::history::{Growth, History, Process, Series};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{command, number, text};
use crate::report::{Finding, Kind};

pub fn find(history: &History) -> Vec<Finding> {
    let detectors = [threads, children, descriptors, zombies];
    let of_process = |process| {
        detectors
            .into_iter()
            .filter_map(move |find| find(history, process))
    };
    history.living().flat_map(of_process).collect()
}

fn growth(history: &History, series: &Series) -> Option<Growth> {
    series.growth(&history.times, COUNT_GROWTH)
}

/// Starts the finding that `process` gains `what`.
fn leak(kind: Kind, process: &Process, growth: Growth, what: &str) -> Finding {
    let rate = growth.per_second();
    let (rate_text, period) = match rate {
        ..0.1 => (number(rate * 3600.0), "an hour"),
        _ => (number(rate), "a second"),
    };
    let summary = format!(
        "{process} gains {rate_text} {what} {period}, and has {}.",
        growth.to
    );
    let mut finding = Finding::new(kind, Rank::Leak, rate, summary);
    finding
        .by(process)
        .figure("count", growth.to)
        .figure("per_second", rate);
    finding
}

/// The text that most items have, if more than a third do.
fn commonest(items: impl Iterator<Item = String>) -> Option<String> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    let total: usize = counts.values().sum();
    let (item, count) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    (count * 3 > total).then_some(item)
}

fn threads(history: &History, process: &Process) -> Option<Finding> {
    let growth = growth(history, &process.thread_count)?;
    let mut finding = leak(Kind::Threads, process, growth, "threads");
    let new = || {
        (history.threads_of(process))
            .filter(|one| one.life.is_alive() && one.life.first > process.life.first)
    };
    if let Some(name) = common_name(new()) {
        let place = commonest(new().map(|thread| thread.place().describe()));
        let place = place.map_or(String::new(), |place| format!(", and are {place}"));
        finding
            .detail(format!("The new ones are named {name}{place}."))
            .figure("name", name);
    }
    finding.throng(format!("top --by name -b -n 1 -p {}", process.pid));
    time_left::add(
        &mut finding,
        limit::on_tasks_of(history, process),
        growth.per_second(),
    );
    Some(finding)
}

/// The children of a process that are alive or are zombies, by the name that most have.
fn name_children(history: &History, process: &Process, are_zombies: bool) -> Option<String> {
    let all = history
        .living()
        .filter(|one| one.parent == process.pid && one.is_zombie == are_zombies);
    let is_wanted = |child: &&Process| are_zombies || child.life.first > process.life.first;
    commonest(all.filter(is_wanted).map(|child| text(&child.name).into()))
}

fn children(history: &History, process: &Process) -> Option<Finding> {
    let growth = growth(history, &process.children).filter(|_| !process.is_kernel_thread)?;
    let mut finding = leak(Kind::Threads, process, growth, "child processes");
    if let Some(name) = name_children(history, process, false) {
        finding
            .detail(format!("The new ones are named {name}."))
            .figure("name", name);
    }
    // Each child may have children and threads of its own, which count toward the limits too.
    let is_new = |one: &&Process| one.life.first > process.life.first && !one.is_zombie;
    let new_children = || {
        history
            .living()
            .filter(is_new)
            .filter(|one| one.parent == process.pid)
    };
    if let Some(line) = commonest(new_children().map(|one| command(&one.cmdline))) {
        finding.detail((!line.is_empty()).then(|| format!("They run: {line}")));
    }
    let is_beneath = |one: &&Process| history.ancestry(one).any(|older| older.pid == process.pid);
    let new = history.living().filter(is_new).filter(is_beneath);
    let tasks: u64 = new.map(|one| one.thread_count.last()).sum();
    let each = (tasks as f64 / new_children().count().max(1) as f64).max(1.0);
    finding.throng(format!("ps -o pid,etime,stat,args --ppid {}", process.pid));
    time_left::add(
        &mut finding,
        limit::on_tasks_of(history, process),
        growth.per_second() * each,
    );
    Some(finding)
}

fn descriptors(history: &History, process: &Process) -> Option<Finding> {
    let growth = growth(history, &process.descriptors)?;
    let mut finding = leak(Kind::Descriptors, process, growth, "file descriptors");
    let newest = process
        .files
        .values()
        .rev()
        .take((growth.to - growth.from) as usize);
    let targets: Vec<_> = newest.map(|file| text(&file.target)).collect();
    // `socket:[5012]` and `/tmp/upload-17` each name one of many.
    let sort = |target: &str| match target.split_once(":[") {
        Some((sort @ ("socket" | "pipe"), _)) => format!("{sort}s"),
        _ => target.into(),
    };
    let directory = |target: &str| Some(format!("files in {}", target.rsplit_once('/')?.0));
    let what = commonest(targets.iter().map(|target| sort(target)))
        .filter(|what| {
            targets
                .iter()
                .filter(|target| sort(target) == *what)
                .count()
                > 1
        })
        .or_else(|| commonest(targets.iter().filter_map(|target| directory(target))));
    if let Some(what) = what {
        finding
            .detail(format!("The newest are {what}."))
            .figure("target", what);
    }
    finding
        .tool(format!("ls -l /proc/{}/fd", process.pid))
        .throng(format!("limits -p {}", process.pid));
    let ceiling = process.descriptor_limit.map(|max| Ceiling {
        name: format!("its RLIMIT_NOFILE of {max}"),
        max,
        room: max.saturating_sub(growth.to),
    });
    time_left::add(&mut finding, ceiling, growth.per_second());
    Some(finding)
}

fn zombies(history: &History, process: &Process) -> Option<Finding> {
    let mut finding = match growth(history, &process.zombies) {
        Some(growth) => {
            let mut finding = leak(Kind::Zombies, process, growth, "zombie children");
            time_left::add(
                &mut finding,
                limit::on_tasks_of(history, process),
                growth.per_second(),
            );
            finding
        }
        None if process.zombies.least() as f64 >= ZOMBIES => {
            let count = process.zombies.last();
            let summary = format!("{process} has {count} zombie children.");
            let mut finding = Finding::new(Kind::Zombies, Rank::Leak, 0.0, summary);
            finding
                .by(process)
                .figure("count", count)
                .figure("per_second", 0.0);
            finding
        }
        None => return None,
    };
    let name = name_children(history, process, true);
    let name = name.map_or(String::new(), |name| format!(" Most are named {name}."));
    finding
        .detail(format!(
            "They have exited, and it does not wait for them.{name}"
        ))
        .throng(format!("ps -o pid,etime,stat,comm --ppid {}", process.pid));
    Some(finding)
}
