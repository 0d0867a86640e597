//! Filling a [`History`] from two snapshots, and what appeared, ended and grew between them.

use std::collections::{BTreeMap, BTreeSet};

use throng_scan::{DataSource, Fields, Pid, Scope};

use super::Error;
use super::history::{History, Process, Series};
use super::host::Reading;
use super::thresholds::{COUNT_GROWTH, MEMORY_GROWTH};
use crate::delta::Delta;
use crate::stuck::StuckThreads;
use crate::{cgroup, limits};

/// A snapshot file, and what its header says.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Saved<'a> {
    /// The file.
    pub source: &'a dyn DataSource,
    /// The host's architecture, as [`std::env::consts::ARCH`] names it.
    pub architecture: &'a str,
    /// The process that took the snapshot, which is left out.
    pub taken_by: Option<Pid>,
    /// The threads that stayed in state D while it was taken.
    pub stuck: Option<&'a StuckThreads>,
}

impl<'a> Saved<'a> {
    /// A snapshot of a host with this program's architecture, of which nothing else is known.
    pub fn new(source: &'a dyn DataSource) -> Self {
        Self {
            source,
            architecture: std::env::consts::ARCH,
            taken_by: None,
            stuck: None,
        }
    }
}

pub(super) fn history(earlier: Saved<'_>, later: Saved<'_>) -> Result<History, Error> {
    let scan = |saved: Saved<'_>| {
        let scan = saved.source.scan(Fields::all());
        scan.scope(Scope::ProcessesAndThreads).run()
    };
    let snapshots = [scan(earlier)?, scan(later)?];
    Delta::between(&snapshots[0], &snapshots[1]).map_err(Error::Snapshots)?;

    let observers = earlier.taken_by.into_iter().chain(later.taken_by);
    let mut history = History::new(later.architecture, observers.collect());
    for snapshot in &snapshots {
        history.add_sample(snapshot.host().uptime, snapshot.iter());
    }
    history.host = [earlier, later].map(|saved| Reading::of(saved.source));
    history.add_new_cgroups(&earlier.source.cgroup_fs());
    history.read_cgroups_again(&later.source.cgroup_fs());
    let limits = |saved: Saved<'_>| {
        limits::Query::new(saved.source)
            .run()
            .map_err(Error::Limits)
    };
    history.limits[0] = limits(earlier)?.limits;
    history.add_last_limits(limits(later)?);
    let hung = later.stuck.into_iter().flatten();
    history.hung = (hung
        .filter(|(_, has_run)| **has_run != Some(true))
        .map(|(&tid, _)| tid))
    .collect();

    history.note_unseen(
        "samples",
        "locks, affinity, the names of short-lived tasks, and whether growth was steady: two snapshots do not show them",
    );
    let has_figures = |[first, last]: &[cgroup::Figures; 2]| {
        [first, last]
            .iter()
            .all(|one| **one != cgroup::Figures::default())
    };
    if !history.cgroups.values().any(has_figures) {
        history.note_unseen(
            "cgroups",
            "the cgroups' quotas and memory, which a snapshot lacks",
        );
    }
    let has = |fields| {
        snapshots
            .iter()
            .all(|one| one.iter().any(|task| task.fields.contains(fields)))
    };
    if !has(Fields::DESCRIPTORS) {
        history.note_unseen("descriptors", "descriptors (a snapshot lacks their counts)");
    }
    history.note_what_is_hidden();
    Ok(history)
}

/// What happened to the processes between two snapshots.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Changes {
    /// The processes that only the later one has, by name, the most numerous first.
    pub appeared: Vec<(Vec<u8>, Vec<Pid>)>,
    /// Those that only the earlier one has, likewise.
    pub ended: Vec<(Vec<u8>, Vec<Pid>)>,
    /// What grew: `memory`, then `threads`, then `descriptors`, and of each the most first.
    pub grew: Vec<Change>,
}

/// Something of one process that grew.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// The process.
    pub pid: Pid,
    /// Its name.
    pub name: Vec<u8>,
    /// `memory`, `threads` or `descriptors`. Memory is anonymous memory, in bytes.
    pub what: &'static str,
    /// The amount in the earlier snapshot.
    pub from: u64,
    /// The amount in the later one.
    pub to: u64,
}

impl Changes {
    pub(super) fn of(history: &History, focus: Option<&BTreeSet<Pid>>) -> Self {
        let processes = || {
            (history.processes.iter())
                .filter(|one| focus.is_none_or(|pids| pids.contains(&one.pid)))
        };
        let by_name = |is_wanted: fn(&Process) -> bool| {
            let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for process in processes().filter(|one| is_wanted(one)) {
                names
                    .entry(process.name.clone())
                    .or_default()
                    .push(process.pid);
            }
            let mut names = Vec::from_iter(names);
            names.sort_by_key(|(_, pids)| std::cmp::Reverse(pids.len()));
            names
        };
        let grown = |what, least: f64, series: fn(&Process) -> &Series| {
            let change = |process: &Process| {
                let growth = series(process).growth(&history.times, least)?;
                Some(Change {
                    pid: process.pid,
                    name: process.name.clone(),
                    what,
                    from: growth.from,
                    to: growth.to,
                })
            };
            let mut all: Vec<_> = processes().filter_map(change).collect();
            all.sort_by_key(|change| std::cmp::Reverse(change.to - change.from));
            all
        };
        Self {
            appeared: by_name(|process| process.life.first > 0),
            ended: by_name(|process| !process.life.is_alive()),
            grew: [
                grown("memory", MEMORY_GROWTH, |process| &process.memory),
                grown("threads", 1.0, |process| &process.thread_count),
                grown("descriptors", COUNT_GROWTH, |process| &process.descriptors),
            ]
            .concat(),
        }
    }
}
