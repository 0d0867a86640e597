//! The order of findings.

use std::collections::BTreeSet;

use super::{Finding, Kind};

/// How grave a finding is, the gravest first. What stops work comes before what slows it, and a
/// cause before its symptoms: a quota, a lock or an affinity mask makes threads burn and wait, and
/// whoever burns the CPUs makes others wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// The OOM killer has acted.
    Killed,
    /// Threads do not run at all.
    Stopped,
    /// A leak that will soon reach a limit.
    UrgentLeak,
    /// A limit, or the memory, is nearly or wholly used up.
    Exhausted,
    /// Pages are read back from storage.
    Paging,
    Throttled,
    /// Affinity crowds threads onto too few CPUs.
    Confined,
    /// A garbage collector burns CPU time, while the other threads queue to allocate.
    Collecting,
    Contended,
    /// I/O that is heavy, or that threads wait for.
    Io,
    /// CPU time is burnt, by lasting or short-lived tasks.
    Burning,
    /// Other I/O, such as that of a build.
    Traffic,
    /// A leak that is far from any limit.
    Leak,
    /// Threads wait, for a CPU or in the kernel.
    Waiting,
}

/// Sorts the findings, and drops those that only repeat another.
pub fn order(mut findings: Vec<Finding>) -> Vec<Finding> {
    let explained: BTreeSet<_> = (findings.iter())
        .flat_map(|finding| finding.explains_cpu_of.iter().copied())
        .collect();
    findings.retain(|finding| {
        finding.kind != Kind::Cpu || finding.pid.is_none_or(|pid| !explained.contains(&pid))
    });
    findings.sort_by(|a, b| (a.rank.cmp(&b.rank)).then(b.weight.total_cmp(&a.weight)));
    findings
}
