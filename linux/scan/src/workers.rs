//! Spreading work over several cores.

use std::thread::{self, Scope, ScopedJoinHandle};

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
    thread::scope(|scope| {
        let helpers: Vec<_> = (1..workers).map_while(|_| start(scope, &work)).collect();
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

/// Runs `work` here, and meanwhile `optional` on a helper, if one will start.
pub(crate) fn beside<T>(work: impl FnOnce() -> T, optional: impl FnOnce() + Send) -> T {
    thread::scope(|scope| {
        let helper = start(scope, optional);
        let result = work();
        helper.map(ScopedJoinHandle::join);
        result
    })
}

fn start<'s, T: Send + 's>(
    scope: &'s Scope<'s, '_>,
    work: impl FnOnce() -> T + Send + 's,
) -> Option<ScopedJoinHandle<'s, T>> {
    let starter = sched_getcpu();
    let helper = thread::Builder::new().spawn_scoped(scope, move || {
        leave_cpu(starter);
        work()
    });
    // If it was queued on this CPU, it must run before it can leave.
    thread::yield_now();
    helper.ok()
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
