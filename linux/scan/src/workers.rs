//! Spreading work that cannot get stuck over several cores.

use std::thread;

/// Past this the kernel's own locks leave little to gain, and a troubled host needs its cores.
const MOST_WORKERS: usize = 8;

/// How many workers `items` deserve, if it takes `share` of them to pay for starting one.
pub(crate) fn count(items: usize, share: usize) -> usize {
    let wanted = (items / share).clamp(1, MOST_WORKERS);
    if wanted == 1 {
        return 1;
    }
    rustix::thread::sched_getaffinity(None).map_or(wanted, |cpus| wanted.min(cpus.count() as usize))
}

/// Runs `work` here and on up to `workers - 1` helpers, as many as will start. It must draw its
/// items from a shared supply, so that any number of runs does them all.
pub(crate) fn share<T: Send>(workers: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let helpers: Vec<_> = (1..workers)
            .map_while(|_| thread::Builder::new().spawn_scoped(scope, &work).ok())
            .collect();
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
