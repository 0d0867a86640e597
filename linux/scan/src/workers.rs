//! Spreading work over several cores.

use std::thread;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Past this the kernel's own locks leave little to gain, and a troubled host needs its cores.
const MOST_WORKERS: usize = 8;

/// How many workers `items` deserve, if it takes `share` of them to pay for starting one.
pub fn count(items: usize, share: usize) -> usize {
    let wanted = (items / share).clamp(1, MOST_WORKERS);
    if wanted == 1 {
        return 1;
    }
    sched_getaffinity(None).map_or(wanted, |cpus| wanted.min(cpus.count() as usize))
}

/// Runs `work` here and on up to `workers - 1` helpers, as many as will start. It must draw its
/// items from a shared supply, so that any number of runs does them all.
pub fn share<T: Send>(workers: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    let starter = sched_getcpu();
    let help = || {
        leave_cpu(starter);
        work()
    };
    thread::scope(|scope| {
        let helpers: Vec<_> = (1..workers)
            .map_while(|_| thread::Builder::new().spawn_scoped(scope, help).ok())
            .collect();
        if !helpers.is_empty() {
            // One that was queued on this CPU must run before it can leave.
            thread::yield_now();
        }
        let mut results = vec![work()];
        for helper in helpers {
            results.push(
                helper
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            );
        }
        results
    })
}

/// Moves the calling thread off `cpu`, if it is there. A new thread is often queued behind its
/// starter, and the balancer can take milliseconds to notice, which here is the whole job.
pub(crate) fn leave_cpu(cpu: usize) {
    if cpu < CpuSet::MAX_CPU
        && sched_getcpu() == cpu
        && let Ok(allowed) = sched_getaffinity(None)
    {
        let mut others = allowed;
        others.unset(cpu);
        if sched_setaffinity(None, &others).is_ok() {
            let _ = sched_setaffinity(None, &allowed);
        }
    }
}
