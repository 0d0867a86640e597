//! Making one finding of the like findings of several windows.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use throng_scan::Pid;

use super::window::Window;
use crate::report::detectors::time_left;
use crate::report::{Figure, Finding, Kind, Period};

/// What makes findings alike.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    kind: Kind,
    boot: u128,
    /// The process and its start time, unless the finding is about a cgroup or a limit.
    process: Option<(Pid, Duration)>,
    cgroup: Option<Vec<u8>>,
    /// Which limit, or which sort of lock.
    topic: Option<String>,
    /// How many findings of the same window had the same members above.
    ordinal: usize,
}

/// A finding of one window.
pub struct Sighted {
    key: Key,
    finding: Finding,
    edges: [SystemTime; 2],
    /// The last sample that shows it.
    shown: SystemTime,
    is_coarse: bool,
    /// If its process lived through the next window, the length of that.
    outlived_by: Option<Duration>,
}

/// The processes that were alive at the end of a window.
pub struct Survivors {
    edges: [SystemTime; 2],
    processes: HashSet<(Pid, Duration)>,
}

fn length([from, to]: [SystemTime; 2]) -> Duration {
    to.duration_since(from).unwrap_or_default()
}

impl Sighted {
    pub fn all(
        window: &Window,
        findings: Vec<Finding>,
        is_coarse: bool,
    ) -> impl Iterator<Item = Self> {
        let edges = window.edges();
        let mut counts: HashMap<Key, usize> = HashMap::new();
        findings.into_iter().map(move |finding| {
            let mut key = Key::of(&finding, window);
            let count = counts.entry(key.clone()).or_default();
            key.ordinal = std::mem::replace(count, *count + 1);
            Self {
                key,
                shown: (finding.sample).map_or(edges[1], |at| window.samples[at].summary.time),
                finding,
                edges,
                is_coarse,
                outlived_by: None,
            }
        })
    }
}

impl Survivors {
    pub fn of(window: &Window) -> Self {
        let living = window.history.living().filter(|one| !one.is_zombie);
        Self {
            edges: window.edges(),
            processes: living.map(|one| (one.pid, one.life.started())).collect(),
        }
    }

    /// Whether the window before this one found a leak.
    pub fn matter_to(earlier: &[Sighted], window: &Window) -> bool {
        let start = window.edges()[0];
        let mut last = earlier.iter().rev().take_while(|one| one.edges[1] == start);
        last.any(|one| one.finding.is_leak())
    }

    /// Notes which findings of the window before are about them.
    pub fn mark(&self, earlier: &mut [Sighted]) {
        let last = (earlier.iter_mut().rev()).take_while(|one| one.edges[1] == self.edges[0]);
        for one in last.filter(|one| {
            one.key
                .process
                .is_some_and(|it| self.processes.contains(&it))
        }) {
            one.outlived_by = Some(length(self.edges));
        }
    }
}

/// The findings, the gravest first. Of those of one rank, one that held for longer counts for more. A
/// coarse window's must come after those of the windows within it.
pub fn merge(all: Vec<Sighted>) -> Vec<Finding> {
    let (mut groups, mut by_key) = (Vec::<Vec<Sighted>>::new(), HashMap::new());
    for one in all {
        let index = *by_key.entry(one.key.clone()).or_insert(groups.len());
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push(one);
    }
    let mut findings = Vec::from_iter(groups.into_iter().filter_map(merge_group));
    findings.sort_by(|a, b| (a.rank.cmp(&b.rank)).then(b.weight.total_cmp(&a.weight)));
    findings
}

fn merge_group(group: Vec<Sighted>) -> Option<Finding> {
    let mut windows = Vec::new();
    for one in &group {
        if !one.is_coarse || !tell_when(&mut windows, one.edges) {
            windows.push(one.edges);
        }
    }
    let [began, ended] = extent(windows.iter())?;
    let held = covered(&mut windows, [began, ended]);
    let Sighted {
        mut finding, shown, ..
    } = match group.iter().all(|one| one.finding.is_leak()) {
        true => latest_of_leak(group)?,
        false => group.into_iter().min_by(|a, b| {
            let (a, b) = (&a.finding, &b.finding);
            a.rank.cmp(&b.rank).then(b.weight.total_cmp(&a.weight))
        })?,
    };
    finding.period = Some(Period {
        began,
        ended,
        held,
        worst: shown,
    });
    finding.weight *= held.as_secs_f64();
    Some(finding)
}

/// A leak is described by the longest of its last windows, which knows most. Its forecast is dropped if
/// other windows disprove it.
fn latest_of_leak(group: Vec<Sighted>) -> Option<Sighted> {
    let amount = |one: &Sighted| one.finding.number("bytes").or(one.finding.number("count"));
    let amounts = group.iter().filter(|one| !one.is_coarse).map(amount);
    let has_fallen = !amounts.is_sorted_by(|earlier, later| earlier < later);
    let mut last = (group.into_iter()).max_by_key(|one| (one.edges[1], length(one.edges)))?;
    let left = last.finding.number("seconds_left").unwrap_or(0.0);
    if has_fallen && !last.is_coarse {
        time_left::withdraw(
            &mut last.finding,
            "It rose and fell again, so it may be no leak.",
        );
    } else if last
        .outlived_by
        .is_some_and(|time| time.as_secs_f64() < left)
    {
        time_left::withdraw(&mut last.finding, "The growth then stopped.");
    }
    Some(last)
}

/// Whether the windows within a coarse one tell better when its leak held: they saw much of it, with
/// hardly a break.
fn tell_when(windows: &mut [[SystemTime; 2]], coarse: [SystemTime; 2]) -> bool {
    let within = (windows.iter()).filter(|[from, to]| coarse[0] <= *from && *to <= coarse[1]);
    let Some(extent) = extent(within) else {
        return false;
    };
    let seen = covered(windows, coarse);
    seen * 3 >= length(coarse) && seen >= length(extent).mul_f64(0.9)
}

/// The earliest edge of some windows, and the latest.
fn extent<'a>(windows: impl Iterator<Item = &'a [SystemTime; 2]>) -> Option<[SystemTime; 2]> {
    (windows.copied()).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
}

/// How much of a stretch is in any of these windows.
fn covered(windows: &mut [[SystemTime; 2]], [mut reached, end]: [SystemTime; 2]) -> Duration {
    windows.sort_unstable();
    let added = |&[from, to]: &[SystemTime; 2]| {
        let more = to
            .min(end)
            .duration_since(from.max(reached))
            .unwrap_or_default();
        reached = reached.max(to);
        more
    };
    windows.iter().map(added).sum()
}

impl Key {
    fn of(finding: &Finding, window: &Window) -> Self {
        let topic = finding
            .evidence
            .iter()
            .find_map(|(name, figure)| match (*name, figure) {
                ("limit" | "lock", Figure::Text(text)) => Some(text.clone()),
                _ => None,
            });
        let started = |pid| window.history.process(pid).map(|one| one.life.started());
        let process = finding
            .pid
            .map(|pid| (pid, started(pid).unwrap_or_default()));
        // Who suffers most from these varies from one window to the next.
        let is_shared = matches!(finding.kind, Kind::Throttled | Kind::RunQueue);
        Self {
            kind: finding.kind,
            boot: window.samples[0].origin.boot,
            process: process.filter(|_| !is_shared),
            cgroup: finding
                .cgroup
                .clone()
                .filter(|_| finding.kind == Kind::Throttled),
            topic,
            ordinal: 0,
        }
    }
}
