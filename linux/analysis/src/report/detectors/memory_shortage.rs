//! `memory`: a cgroup or a host that is running out, and processes that page.

use std::collections::BTreeMap;

use super::groups::{families, largest_first, name_family, sum};
use super::time_left::{self, Ceiling};
use crate::cgroup::Memory;
use crate::delta::Counter;
use crate::report::history::{History, Process, Thread};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{self, bytes, number, percent, verb};
use crate::report::{Finding, Kind};

pub fn find(history: &History) -> Vec<Finding> {
    let mut limited: BTreeMap<_, ([&Memory; 2], Vec<&Process>)> = BTreeMap::new();
    for (process, [first, last]) in history.with_cgroups().filter(|one| one.0.life.is_alive()) {
        for memory in &last.memory_limits {
            let earlier = first
                .memory_limits
                .iter()
                .find(|one| one.path == memory.path);
            limited
                .entry(&memory.path)
                .or_insert(([earlier.unwrap_or(memory), memory], Vec::new()))
                .1
                .push(process);
        }
    }
    let cgroups = limited.values().filter_map(|(memory, members)| {
        of_cgroup(history, *memory, members).or_else(|| of_cache(history, *memory, members))
    });
    let faults = |process: &Process| history.rate(process.usage.of(Counter::MajorFaults));
    let paging = families(history.lasting(), faults);
    let paging = paging.iter().filter(|family| sum(family) >= MAJOR_FAULTS);
    (cgroups.chain(of_host(history)))
        .chain(paging.map(|family| of_paging(history, family)))
        .collect()
}

/// A finding that `used` of `max` bytes are taken, which names the largest of `members`.
fn nearly_full(subject: &str, [used, max]: [u64; 2], members: &[&Process]) -> Option<Finding> {
    let largest = largest_first(members.iter(), |one| one.memory.last() as f64);
    let (ratio, &(process, size)) = (used as f64 / max.max(1) as f64, largest.first()?);
    let summary = format!(
        "{subject} uses {} of its {} of memory, not counting page cache. {process} has {} of that.",
        percent(ratio),
        bytes(max as f64),
        bytes(size)
    );
    let mut finding = Finding::new(Kind::Memory, Rank::Exhausted, ratio, summary);
    finding
        .by(process)
        .also(members.iter().map(|one| one.pid))
        .figure("used", used)
        .figure("max", max);
    if sum(&largest) * 2.0 < used as f64 {
        finding.detail("Most of it is no process's own: look for files in tmpfs, shared memory and the kernel's slab.".to_owned());
    } else if largest.len() > 1 {
        let each = largest[1..]
            .iter()
            .map(|(one, size)| format!("{one} {}", bytes(*size)));
        finding.detail(format!("Next in size: {}.", words::list(each)));
    }
    Some(finding)
}

fn of_cgroup(
    history: &History,
    [earlier, memory]: [&Memory; 2],
    members: &[&Process],
) -> Option<Finding> {
    let (used, max) = (memory.unreclaimable_bytes()?, memory.limit_bytes()?);
    if (used as f64) < max as f64 * MEMORY_USED {
        return None;
    }
    let mut finding = nearly_full(
        &format!("The cgroup {}", memory.path.display()),
        [used, max],
        members,
    )?;
    let rise = used.saturating_sub(earlier.unreclaimable_bytes().unwrap_or(used)) as f64;
    if rise >= MEMORY_GROWTH {
        let ceiling = Ceiling {
            name: "the limit".into(),
            max,
            room: max.saturating_sub(used),
        };
        time_left::mention(&mut finding, &ceiling, history.rate(rise));
    }
    let pid = finding.pid?;
    finding
        .in_cgroup(&memory.path)
        .tool_on("cat", &[&memory.max_file.with_file_name("memory.stat")])
        .throng(format!("limits -p {pid}"));
    Some(finding)
}

/// A cgroup whose limit leaves too little page cache for the files that it keeps reading.
fn of_cache(
    history: &History,
    [earlier, memory]: [&Memory; 2],
    members: &[&Process],
) -> Option<Finding> {
    let max = memory.limit_bytes()?;
    let rate = history.rate(memory.refaults?.checked_sub(earlier.refaults?)? as f64);
    let readers = largest_first(members.iter(), |one| one.usage.of(Counter::ReadBytes));
    let &(reader, read) = readers.first()?;
    // A process that maps the files has a finding for its major faults.
    let is_paging = history.rate(reader.usage.of(Counter::MajorFaults)) >= MAJOR_FAULTS;
    if rate < REFAULTS || (memory.used_bytes? as f64) < max as f64 * MEMORY_USED || is_paging {
        return None;
    }
    let summary = format!(
        "The files that {reader} reads do not fit in the {} of the cgroup {}, so it reads {}/s from storage.",
        bytes(max as f64),
        memory.path.display(),
        bytes(history.rate(read))
    );
    let mut finding = Finding::new(Kind::Memory, Rank::Paging, rate, summary);
    finding
        .by(reader)
        .in_cgroup(&memory.path)
        .also(members.iter().map(|one| one.pid))
        .detail(format!(
            "Each second, {} pages are read again after they were evicted.",
            number(rate)
        ))
        .figure("max", max)
        .figure("refaults_per_second", rate)
        .tool_on(
            "grep workingset",
            &[&memory.max_file.with_file_name("memory.stat")],
        )
        .throng(format!("limits -p {}", reader.pid));
    Some(finding)
}

fn of_host(history: &History) -> Option<Finding> {
    let memory = history.host[1].memory;
    let [used, max] = [memory.used_kib(), memory.total_kib].map(|kib| kib.saturating_mul(1024));
    if max == 0 || (used as f64) < max as f64 * HOST_MEMORY_USED {
        return None;
    }
    let mut finding = nearly_full("The host", [used, max], &Vec::from_iter(history.living()))?;
    finding.throng("ps -eo rss,pid,comm --sort rss");
    Some(finding)
}

fn of_paging(history: &History, family: &[(&Process, f64)]) -> Finding {
    let (process, rate) = (family[0].0, sum(family));
    let is_swapping =
        process.swapped_bytes > 0 && history.host[1].swap_ins > history.host[0].swap_ins;
    let summary = format!(
        "{} {} {} major faults a second, waiting for pages {}.",
        name_family(family),
        verb(family.len(), "take"),
        number(rate),
        match is_swapping {
            true => format!(
                "from swap, where it has {}",
                bytes(process.swapped_bytes as f64)
            ),
            false => "of mapped files".into(),
        }
    );
    let mut finding = Finding::new(Kind::Memory, Rank::Paging, rate, summary);
    finding
        .by(process)
        .also(family.iter().map(|one| one.0.pid))
        .figure("major_faults_per_second", rate)
        .figure("swapped_bytes", process.swapped_bytes)
        .throng(format!(
            "ps -L -o tid,maj_flt,rss,stat,comm -p {}",
            process.pid
        ));
    let faults = |thread: &&Thread| thread.usage.of(Counter::MajorFaults);
    if let Some((thread, _)) = largest_first(history.threads_of(process), faults).first() {
        finding.by_thread(thread);
    }
    let mut limits = history
        .cgroups
        .get(&process.cgroup)
        .into_iter()
        .flat_map(|[_, last]| &last.memory_limits);
    let full = limits.find_map(|memory| {
        let max = memory.limit_bytes()?;
        (memory.used_bytes? as f64 >= max as f64 * MEMORY_USED).then_some((&memory.path, max))
    });
    if let Some((path, max)) = full {
        finding.summary += &format!(
            " They do not fit in the {} of the cgroup {}.",
            bytes(max as f64),
            path.display()
        );
        finding.in_cgroup(path).figure("max", max);
    }
    finding
}
