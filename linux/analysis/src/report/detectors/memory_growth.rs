//! `memory`: a process whose memory grows steadily.

use super::descendants;
use super::groups::{families, name_family, sum};
use super::shares::{delay, share};
use super::time_left::{self, Ceiling};
use crate::delta::Counter;
use crate::report::history::{Growth, History, Process};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{bytes, duration, verb};
use crate::report::{Finding, Kind};

fn growth(history: &History, process: &Process) -> Option<Growth> {
    let growth = process.memory.growth(&history.times, MEMORY_GROWTH)?;
    // Each thread of a leak of threads has a stack.
    const STACK_BYTES: u64 = 256 << 10;
    let threads = process.thread_count.growth(&history.times, COUNT_GROWTH);
    let stacks = threads.map_or(0, |threads| (threads.to - threads.from) * STACK_BYTES);
    (process.life.ended.is_none() && growth.to - growth.from > stacks).then_some(growth)
}

pub fn find(history: &History) -> Vec<Finding> {
    let rate = |process: &Process| growth(history, process).map_or(0.0, |one| one.per_second());
    let children = descendants::by_starter(history);
    let rate = |process: &Process| match rate(process) {
        0.0 => 0.0,
        _ if descendants::is_one_of_many(history, &children, process) => 0.0,
        rate => rate,
    };
    let all = families(history.living(), rate);
    all.iter()
        .filter_map(|family| describe(history, family))
        .collect()
}

fn describe(history: &History, family: &[(&Process, f64)]) -> Option<Finding> {
    let (process, rate) = (family[0].0, sum(family));
    let growth = growth(history, process)?;
    let summary = format!(
        "{} {} by {}/s.",
        name_family(family),
        verb(family.len(), "grow"),
        bytes(rate)
    );
    // Of two leaks in one process, that of threads or descriptors is the likelier cause.
    let mut finding = Finding::new(Kind::Memory, Rank::Leak, rate / 1e12, summary);
    finding
        .by(process)
        .also(family.iter().map(|one| one.0.pid))
        .detail(format!(
            "The anonymous memory of {process} rose from {} to {} in {}.",
            bytes(growth.from as f64),
            bytes(growth.to as f64),
            duration(growth.seconds)
        ))
        .figure("bytes", growth.to)
        .figure("bytes_per_second", rate)
        .throng(format!("ps -o pid,rss,vsz,etime,args -p {}", process.pid));
    if process.usage.is_known(Counter::ReadChars) {
        finding.tool(format!("pmap -x {}", process.pid));
    }
    let seconds_left = time_left::add(&mut finding, ceilings(history, process), rate);
    // A JVM touches more of its heap until it first collects it, and that heap has a limit of its own.
    if seconds_left > URGENT
        && history.is_jvm(process)
        && history.interval().as_secs_f64() < JVM_GROWTH
    {
        return None;
    }
    let age = history
        .end()
        .saturating_sub(process.life.started())
        .as_secs_f64();
    if seconds_left > URGENT && age < URGENT {
        finding.detail(format!(
            "It started {} ago, and may still be warming up.",
            duration(age)
        ));
    }
    // A computation, such as a compiler's, grows until it ends, and what slows the host is its CPU time.
    let is_computing = |thread| share(history, thread) + delay(history, thread) >= RUNNABLE_THREAD;
    if seconds_left > URGENT_COMPUTING && history.threads_of(process).any(is_computing) {
        finding.rank = Rank::Leak;
    }
    Some(finding)
}

fn ceilings(history: &History, process: &Process) -> Vec<Ceiling> {
    let host = history.host[1].memory;
    let max = host.total_kib.saturating_mul(1024);
    let host = (max > 0).then(|| Ceiling {
        name: format!("the host's {} of memory", bytes(max as f64)),
        max,
        room: host.available_kib.saturating_mul(1024),
    });
    let limits = history
        .cgroups
        .get(&process.cgroup)
        .into_iter()
        .flat_map(|[_, last]| &last.memory_limits);
    let cgroups = limits.filter_map(|memory| {
        let max = memory.limit_bytes()?;
        Some(Ceiling {
            name: format!(
                "the limit of {} of the cgroup {}",
                bytes(max as f64),
                memory.path.display()
            ),
            max,
            room: memory.room_bytes()?,
        })
    });
    cgroups.chain(host).collect()
}
