//! Choosing where a thread runs.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs that this thread may use, in order.
pub fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).expect("read the affinity");
    (0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .collect()
}

/// Pins this thread to `cpu`.
pub fn pin_to_cpu(cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).expect("set the affinity");
}
