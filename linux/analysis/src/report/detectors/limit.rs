//! `limit`: a limit that is nearly used up, or that has refused a call.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::time_left::{self, Ceiling};
use crate::limits::{self, Limit};
use crate::report::history::{History, Process};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{self, counted, text};
use crate::report::{Finding, Kind};

fn cgroup_of(limit: &Limit) -> Option<&Path> {
    (limit.kind == limits::Kind::CgroupTasks)
        .then(|| Path::new(OsStr::from_bytes(&limit.applies_to)))
}

/// Such as `pids.max of the cgroup /a`.
fn title(limit: &Limit) -> String {
    let (name, scope) = (limit.kind.name(), text(&limit.applies_to));
    match limit.kind {
        limits::Kind::UserTasks => format!("{name} of user {scope}"),
        limits::Kind::CgroupTasks => format!("{name} of the cgroup {scope}"),
        _ => name.into(),
    }
}

fn ceiling(limit: &Limit) -> Ceiling {
    Ceiling {
        name: format!("{} ({})", title(limit), limit.max),
        max: limit.max,
        room: limit.max.saturating_sub(limit.used),
    }
}

fn binds(limit: &Limit, process: &Process) -> bool {
    match cgroup_of(limit) {
        Some(path) => process.is_beneath(path),
        None => {
            limit.processes.is_empty() || limit.processes.iter().any(|one| one.0 == process.pid)
        }
    }
}

/// The limits on the number of tasks that bind a process.
pub fn on_tasks_of<'a>(
    history: &'a History,
    process: &'a Process,
) -> impl Iterator<Item = Ceiling> {
    use limits::Kind::{CgroupTasks, PidMax, ThreadsMax, UserTasks};
    let is_on_tasks =
        |limit: &&Limit| matches!(limit.kind, PidMax | ThreadsMax | UserTasks | CgroupTasks);
    (history.limits[1].iter().filter(is_on_tasks))
        .filter(|limit| binds(limit, process))
        .map(ceiling)
}

pub fn find(history: &History) -> Vec<Finding> {
    // A cgroup's memory and CPU quota have detectors of their own.
    let limits =
        (history.limits[1].iter()).filter(|limit| limit.memory.is_none() && limit.cpu.is_none());
    limits.filter_map(|limit| judge(history, limit)).collect()
}

fn judge(history: &History, limit: &Limit) -> Option<Finding> {
    let is_same = |earlier: &&Limit| {
        (earlier.kind, &earlier.applies_to, earlier.max)
            == (limit.kind, &limit.applies_to, limit.max)
            && earlier.processes.first().map(|one| one.0)
                == limit.processes.first().map(|one| one.0)
    };
    let earlier = history.limits[0].iter().find(is_same);
    let refused =
        (earlier.and_then(|earlier| limit.failures?.checked_sub(earlier.failures?))).unwrap_or(0);
    if refused == 0 && (limit.ratio() <= LIMIT_USED || (limit.max as f64) < SMALL_LIMIT) {
        return None;
    }
    let consumers = limit
        .consumers
        .iter()
        .filter_map(|one| Some(one.largest?.0));
    let mut pids = consumers.chain(limit.processes.iter().map(|one| one.0));
    let process = pids.find_map(|pid| history.process(pid));
    // The limit of a cgroup or a process that holds no task of ours is not ours to report.
    if process.is_none() && !limit.applies_to.is_empty() {
        return None;
    }

    let amount = format!(
        "{} of {}",
        limit.used,
        counted(limit.max as usize, limit.kind.unit())
    );
    let mut summary = format!("{} is {}% used: {amount}", title(limit), limit.percent());
    summary += &match (process, limit.consumers.first()) {
        (Some(process), None) => format!(", by {process}."),
        (Some(process), Some(most)) if most.processes == 1 => {
            format!(", {} of them by {process}.", most.amount)
        }
        (_, Some(most)) if most.processes > 1 => format!(
            ", {} of them by {} processes named {}.",
            most.amount,
            most.processes,
            text(&most.name)
        ),
        (_, Some(most)) => format!(", {} of them by user {}.", most.amount, text(&most.name)),
        (None, None) => ".".into(),
    };
    if refused > 0 {
        summary += &format!(" It refused {}.", counted(refused as usize, "fork"));
    }
    let mut finding = Finding::new(Kind::Limit, Rank::Exhausted, limit.ratio(), summary);
    finding
        .figure("limit", limit.kind.name())
        .figure("used", limit.used)
        .figure("max", limit.max)
        .figure("refused", refused)
        .also(
            history
                .living()
                .filter(|one| binds(limit, one))
                .map(|one| one.pid),
        );
    let rise = earlier.map_or(0, |earlier| limit.used.saturating_sub(earlier.used));
    if rise > 0 && limit.used < limit.max {
        let ceiling = Ceiling {
            name: "the limit".into(),
            ..ceiling(limit)
        };
        time_left::mention(&mut finding, &ceiling, history.rate(rise as f64));
    }
    if limit.consumers.len() > 1 {
        let each = limit.consumers[1..]
            .iter()
            .map(|one| format!("{} {}", text(&one.name), one.amount));
        finding.detail(format!("Also: {}.", words::list(each)));
    }
    finding.detail(format!("To raise it: {}.", text(&limit.remedy)));
    match process {
        Some(process) => finding
            .by(process)
            .throng(format!("limits -p {}", process.pid)),
        None => finding.throng("limits"),
    };
    if let Some(path) = cgroup_of(limit) {
        finding.in_cgroup(path);
    }
    Some(finding)
}
