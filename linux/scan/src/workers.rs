//! Spreading work over several cores.
//!
//! A *worker* is any thread that shares in the work. A *helper* is a thread that is started for
//! that work, as opposed to the calling thread.

use std::thread::{self, Scope, ScopedJoinHandle};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// With more workers, contention on the kernel's locks leaves little to gain, and an overloaded
/// host needs its cores.
const MAX_WORKERS: usize = 8;

/// How many workers to use for `items`, given that a worker is worth starting for each `per_worker`
/// items. It is at least one, and at most the number of CPUs that the caller may use.
pub fn count(items: usize, per_worker: usize) -> usize {
    let wanted = (items / per_worker).clamp(1, MAX_WORKERS);
    if wanted == 1 {
        return 1;
    }
    sched_getaffinity(None).map_or(wanted, |cpus| wanted.min(cpus.count() as usize))
}

/// Runs `work` on this thread and on up to `workers - 1` helper threads, and returns each result.
/// Helpers may fail to start, so `work` must take its items from a shared queue until the queue is
/// empty.
pub fn run<T: Send>(workers: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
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

/// The former name of [`run`].
#[deprecated(note = "renamed to `run`")]
pub fn share<T: Send>(workers: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    run(workers, work)
}

/// Runs `work` on this thread, and meanwhile `optional` on a helper thread, if one can be started.
pub(crate) fn run_with_helper<T>(work: impl FnOnce() -> T, optional: impl FnOnce() + Send) -> T {
    thread::scope(|scope| {
        let helper = start(scope, optional);
        let result = work();
        helper.map(ScopedJoinHandle::join);
        result
    })
}

/// Starts a helper thread, on another CPU if possible. Returns `None` if no thread can be created.
fn start<'s, T: Send + 's>(
    scope: &'s Scope<'s, '_>,
    work: impl FnOnce() -> T + Send + 's,
) -> Option<ScopedJoinHandle<'s, T>> {
    let starter = sched_getcpu();
    let helper = thread::Builder::new().spawn_scoped(scope, move || {
        leave_cpu(starter);
        work()
    });
    // If the helper was queued on this CPU, it has to run before it can move itself to another.
    thread::yield_now();
    helper.ok()
}

/// Moves the calling thread off `cpu`, if it is there. A new thread is often queued behind the
/// thread that created it, and the load balancer can take milliseconds to notice, which is as long
/// as a whole scan.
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
