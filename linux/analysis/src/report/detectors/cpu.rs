//! `cpu`: the threads that burn CPU time.

use super::groups::{families, largest_first, name_threads, sum};
use super::shares::{delay, share};
use crate::delta::Counter;
use crate::report::history::{History, Process, Thread};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{self, bytes, cpus, number, percent, verb};
use crate::report::{Finding, Kind};

/// The names of the threads of HotSpot's garbage collectors start so.
const COLLECTORS: [&str; 5] = ["GC Thread", "G1 ", "ZWorker", "Shenandoah", "VM Thread"];

pub fn find(history: &History) -> Vec<Finding> {
    let all = families(history.lasting(), |process| process.usage.cpu());
    all.iter()
        .filter_map(|family| judge(history, family))
        .collect()
}

fn judge(history: &History, family: &[(&Process, f64)]) -> Option<Finding> {
    let threads = family.iter().flat_map(|one| history.threads_of(one.0));
    let threads = threads.filter(|thread| !thread.life.is_short());
    let threads = largest_first(threads, |thread| share(history, thread));
    let (&(top, top_share), total) = (threads.first()?, sum(&threads));

    let is_collector = |one: &&(&Thread, f64)| {
        (COLLECTORS.iter()).any(|start| one.0.name.starts_with(start.as_bytes()))
    };
    let collecting: f64 = threads.iter().filter(is_collector).map(|one| one.1).sum();
    let is_collecting = collecting * 2.0 >= total && collecting >= COLLECTOR_CPU;

    // A thread that would use a whole CPU counts even while others keep it from getting one.
    let demand = |&(thread, used): &(&Thread, f64)| used + delay(history, thread);
    let is_busy = is_collecting
        || top_share >= BUSY_THREAD
        || (total >= NOTICEABLE_CPU && threads.iter().any(|one| demand(one) >= RUNNABLE_THREAD))
        || total >= BUSY_PROCESS.max(BUSY_PROCESS_OF_HOST * history.cpus() as f64);
    if !is_busy {
        return None;
    }

    let main = threads.partition_point(|one| one.1 * 5.0 >= top_share);
    let burners: Vec<_> = threads[..main].iter().map(|one| one.0).collect();
    let used = sum(&threads[..main]);
    let rate = |counter| history.rate(burners.iter().map(|one| one.usage.of(counter)).sum());
    let in_kernel =
        rate(Counter::SystemTime) / (rate(Counter::SystemTime) + rate(Counter::UserTime));
    let mode = match in_kernel {
        ..0.1 => "in user mode".into(),
        0.9.. => "in the kernel".into(),
        _ => format!("{} of it in the kernel", percent(in_kernel)),
    };
    let delayed: f64 = burners.iter().map(|one| delay(history, one)).sum();
    let more = if delayed >= used / 2.0 {
        ", and would use more if more were free"
    } else {
        ""
    };
    let summary = format!(
        "{} {} {}, {mode}{more}.",
        name_threads(history, &burners),
        verb(main, "use"),
        cpus(used)
    );
    let mut finding = Finding::new(Kind::Cpu, Rank::Burning, total, summary);
    finding
        .by(history.owner(top))
        .by_thread(top)
        .also(family.iter().map(|one| one.0.pid))
        .percent("cpu_percent", used)
        .percent("user_percent", used * (1.0 - in_kernel))
        .percent("system_percent", used * in_kernel)
        .percent("run_delay_percent", delayed)
        .figure("tids", Vec::from_iter(burners.iter().map(|one| one.tid.0)));
    // Where the threads are all alike, listing them adds nothing.
    if burners.iter().any(|one| one.name != top.name) {
        let each = threads[..main].iter();
        let each = each.map(|(thread, share)| format!("{thread} {}", percent(*share)));
        finding.detail(format!("The busiest: {}.", words::list(each)));
    }
    if in_kernel >= 0.3 {
        finding.detail(kernel_work(rate));
    }
    if is_collecting {
        finding.rank = Rank::Collecting;
        finding.summary += " Most of it is garbage collection: the heap may be full.";
        finding
            .percent("collector_percent", collecting)
            .tool(format!("jstat -gcutil {} 1s 5", top.pid));
    }
    if top.scheduling.nice > 0 {
        finding.detail(format!(
            "It runs at nice {}, and so yields to other work.",
            top.scheduling.nice
        ));
    }
    if history.births.is_some() {
        finding.tool(format!("perf record -g -t {} sleep 5", top.tid));
    }
    finding.throng(format!("top -H -b -n 1 -p {}", top.pid));
    Some(finding)
}

/// What the counters say that the kernel is doing for the threads.
fn kernel_work(rate: impl Fn(Counter) -> f64) -> Option<String> {
    let counts = [
        (Counter::MinorFaults, "page faults"),
        (Counter::VoluntarySwitches, "sleeps"),
    ]
    .map(|(counter, noun)| {
        (rate(counter) >= 5000.0).then(|| format!("{} {noun}", number(rate(counter))))
    });
    let sizes = [
        (Counter::ReadChars, "through read calls"),
        (Counter::WrittenChars, "through write calls"),
    ]
    .map(|(counter, verb)| {
        (rate(counter) >= 1e5).then(|| format!("{} {verb}", bytes(rate(counter))))
    });
    let work: Vec<_> = counts.into_iter().chain(sizes).flatten().collect();
    (!work.is_empty()).then(|| format!("Each second: {}.", work.join(", ")))
}
