//! `memory`: processes that the OOM killer has killed.
//!
//! The kernel counts the kills, for the host and for each cgroup, and names the victims only in its
//! log. So they are taken to be the largest of the processes that ended, by `SIGKILL` where events
//! tell.

use std::collections::BTreeMap;

use throng_scan::Pid;

use crate::cgroup::{Figures, Memory};
use crate::report::history::{History, Process};
use crate::report::rank::Rank;
use crate::report::words::{bytes, counted, text};
use crate::report::{Finding, Kind};

pub fn find(history: &History) -> Vec<Finding> {
    let mut by_path: BTreeMap<_, (&Memory, u64, Vec<&Process>)> = BTreeMap::new();
    for (process, [first, last]) in history.with_cgroups() {
        // A cgroup's kills can also be counted in its ancestors, so take the innermost that has any.
        let kills = memories(last).find_map(|now| {
            let then = memories(first).find(|then| then.path == now.path)?;
            Some((
                now,
                now.oom_kills?
                    .checked_sub(then.oom_kills?)
                    .filter(|&kills| kills > 0)?,
            ))
        });
        if let Some((memory, kills)) = kills {
            by_path
                .entry(&memory.path)
                .or_insert((memory, kills, Vec::new()))
                .2
                .push(process);
        }
    }
    let paths: Vec<_> = by_path.keys().copied().collect();
    by_path.retain(|path, _| {
        !paths
            .iter()
            .any(|inner| inner != path && inner.starts_with(path))
    });
    let in_cgroups = (by_path.values())
        .filter_map(|(memory, kills, members)| describe(history, Some(memory), *kills, members));
    let mut findings: Vec<_> = in_cgroups.collect();

    let on_host = history.host[1]
        .oom_kills
        .saturating_sub(history.host[0].oom_kills);
    if by_path.is_empty() && on_host > 0 {
        findings.extend(describe(
            history,
            None,
            on_host,
            &Vec::from_iter(&history.processes),
        ));
    }
    findings
}

fn memories(figures: &Figures) -> impl Iterator<Item = &Memory> {
    figures.memory.iter().chain(&figures.memory_limits)
}

fn describe(
    history: &History,
    cgroup: Option<&Memory>,
    kills: u64,
    members: &[&Process],
) -> Option<Finding> {
    let killed = history.births.as_ref().map(|births| &births.killed);
    let was_killed = |one: &&&Process| {
        one.life.ended.is_some() && killed.is_none_or(|killed| killed.contains_key(&one.pid))
    };
    let listed = members
        .iter()
        .filter(was_killed)
        .max_by_key(|one| one.memory.last());
    // A victim may have lived too briefly for a sample. Its parent then stands for it.
    let member = |pid: Pid| members.iter().find(|one| one.pid == pid);
    let unlisted = || {
        let mut all = killed?.iter().rev();
        all.find_map(|(pid, (name, parent))| {
            Some((format!("{} (pid {pid})", text(name)), member(*parent)?))
        })
    };
    let (victim, process) = match listed.map(|one| (one.to_string(), one)).or_else(unlisted) {
        Some((victim, process)) => (Some(victim), *process),
        // In a PID namespace, the victim may have been outside it.
        None if history.is_partial() && cgroup.is_none_or(|one| one.limit_bytes().is_none()) => {
            return None;
        }
        None => (None, *members.iter().max_by_key(|one| one.memory.last())?),
    };
    if killed.is_none() && cgroup.is_none() && history.is_partial() {
        return None;
    }

    let count = counted(kills as usize, "process");
    let mut summary = match victim {
        Some(victim) if kills == 1 => format!("The OOM killer killed {victim}"),
        Some(victim) => format!("The OOM killer killed {count}, among them {victim},"),
        None => format!("The OOM killer killed {count}"),
    };
    summary += &match cgroup.map(|memory| (memory.path.display(), memory.max_bytes)) {
        Some((path, Some(max))) => format!(
            " in the cgroup {path}, whose limit is {}.",
            bytes(max as f64)
        ),
        Some((path, None)) => format!(" in the cgroup {path}."),
        None => " on this host.".into(),
    };
    let mut finding = Finding::new(Kind::Memory, Rank::Killed, kills as f64, summary);
    finding
        .by(process)
        .also(
            members
                .iter()
                .filter(|_| cgroup.is_some())
                .map(|one| one.pid),
        )
        .figure("oom_kills", kills)
        .throng("limits");
    if let Some(parent) = history.process(process.parent).filter(|_| listed.is_some()) {
        let size = bytes(process.memory.last() as f64);
        finding.also([parent.pid]).detail(format!(
            "{parent} started it, and it was last seen with {size}."
        ));
    }
    finding.detail(
        (listed.is_none() && unlisted().is_some()).then(|| format!("{process} started it.")),
    );
    if history.births.is_some() {
        finding.tool("dmesg -T -l err".into());
    }
    if let Some(memory) = cgroup {
        finding.in_cgroup(&memory.path);
    }
    Some(finding)
}
