//! `stuck`: a frozen cgroup.

use std::collections::BTreeMap;

use crate::cgroup::Frozen;
use crate::report::history::{History, Process};
use crate::report::rank::Rank;
use crate::report::words::{self, counted};
use crate::report::{Finding, Kind};

pub fn find(history: &History) -> Vec<Finding> {
    let mut by_file: BTreeMap<_, (&Frozen, Vec<&Process>)> = BTreeMap::new();
    for (process, [_, last]) in history
        .with_cgroups()
        .filter(|one| one.0.life.ended.is_none())
    {
        if let Some(frozen) = &last.frozen {
            by_file
                .entry(&frozen.file)
                .or_insert((frozen, Vec::new()))
                .1
                .push(process);
        }
    }
    by_file
        .values()
        .map(|(frozen, members)| describe(frozen, members))
        .collect()
}

fn describe(frozen: &Frozen, members: &[&Process]) -> Finding {
    let threads: u64 = members.iter().map(|one| one.thread_count.last()).sum();
    let summary = format!(
        "The cgroup {} is {}, which stops {} of {}.",
        frozen.path.display(),
        if frozen.is_complete {
            "frozen"
        } else {
            "being frozen"
        },
        counted(threads as usize, "thread"),
        words::list(members.iter().map(ToString::to_string))
    );
    let mut finding = Finding::new(Kind::Stuck, Rank::Stopped, threads as f64, summary);
    finding
        .by(members[0])
        .in_cgroup(&frozen.path)
        .also(members.iter().map(|one| one.pid))
        .detail(format!(
            "To thaw it, write {} to {}.",
            frozen.thaw_with,
            frozen.file.display()
        ))
        .figure("frozen", true)
        .figure("threads", threads)
        .tool_on("cat", &[&frozen.file])
        .throng("stuck");
    finding
}
