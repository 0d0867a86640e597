//! One delta after another, for a program like `top` that keeps scanning.

use std::time::Duration;

use super::sample::Counters;
use super::{Counter, Delta, Sample};

/// Compares each sample with an earlier one.
///
/// The earlier one is normally the previous sample. But CPU times are counted in ticks of 10 ms, so
/// %CPU over a very short interval is mostly noise. So once two samples have been kept, a sample
/// that comes early, as when a user presses a key to refresh, is compared with the older of the
/// two, and is not kept.
#[derive(Clone, Debug)]
pub struct Series {
    min_interval: Duration,
    processes: History,
    threads: History,
}

/// The last two samples that were kept.
#[derive(Clone, Debug, Default)]
struct History {
    older: Option<Counters>,
    newer: Option<Counters>,
}

impl Series {
    /// Makes an empty series. A sample is early if it comes less than `min_interval` after the last
    /// sample that was kept.
    pub fn new(min_interval: Duration) -> Self {
        Self {
            min_interval,
            processes: History::default(),
            threads: History::default(),
        }
    }

    /// Whether the next delta will have %CPU for processes. It is false until the first
    /// [`push`](Self::push), whose delta is all NaN.
    pub fn has_processes(&self) -> bool {
        self.processes.newer.is_some()
    }

    /// Whether the next delta can have %CPU for threads. It is true if the last sample had threads,
    /// and the next sample must have them too.
    pub fn has_threads(&self) -> bool {
        self.threads.newer.is_some()
    }

    /// Whether the next delta can have rates for these counters, because the last sample kept them.
    pub fn has_counters(&self, counters: &[Counter]) -> bool {
        (self.processes.newer.as_ref()).is_some_and(|last| last.values.has_all(counters))
    }

    /// Adds a sample, and returns what has changed since an earlier one.
    pub fn push(&mut self, sample: Sample) -> Delta {
        let mut delta = Delta::unmeasured(sample.records, &sample.processes.values.counters);
        match sample.threads {
            Some(threads) => self.threads.push(threads, self.min_interval, &mut delta),
            // This sample has no threads. Forget the older ones, or the next delta would span a
            // longer interval for threads than for processes.
            None => self.threads = History::default(),
        }
        self.processes
            .push(sample.processes, self.min_interval, &mut delta);
        delta
    }
}

impl History {
    fn push(&mut self, counters: Counters, min_interval: Duration, delta: &mut Delta) {
        let is_recent = |last: &Counters| counters.time.since(last.time) < min_interval;
        let is_early = self.older.is_some() && self.newer.as_ref().is_some_and(is_recent);
        if let Some(earlier) = if is_early { &self.older } else { &self.newer } {
            delta.measure(earlier, &counters);
        }
        let lacks_some = |last: &Counters| !last.values.has_all(&counters.values.counters);
        if self.newer.as_ref().is_some_and(lacks_some) {
            // Only this sample can be the baseline for the added counters.
            (self.older, self.newer) = (None, Some(counters));
        } else if !is_early {
            self.older = self.newer.replace(counters);
        }
    }
}

#[cfg(test)]
mod tests {
    use throng_scan::{Task, Ticks, Tid};

    use super::super::sample::{ScanTime, TaskCounters};
    use super::*;

    /// Each sample is its time in ticks, and one task's start time and CPU time. Returns the last
    /// %CPU.
    fn last_percent(samples: &[(u64, u64, u64)]) -> f32 {
        let (mut history, mut delta) = (History::default(), Delta::unmeasured(1, &[]));
        for &(time, started, used) in samples {
            let mut task = Task::default();
            (task.tid, task.started, task.cpu.user) = (Tid(7), Ticks(started), Ticks(used));
            let counters = Counters {
                time: ScanTime {
                    uptime: Duration::from_millis(10 * time),
                    timed: None,
                },
                tasks: vec![TaskCounters::new(&task, 0, 1)],
                values: Default::default(),
            };
            history.push(counters, Duration::from_millis(500), &mut delta);
        }
        delta.cpu_percents()[0]
    }

    #[test]
    fn usage_is_over_the_interval_and_unknown_before_there_is_one() {
        assert!(last_percent(&[(1000, 0, 900)]).is_nan());
        assert_eq!(last_percent(&[(1000, 0, 900), (1200, 0, 950)]), 25.0);
    }

    #[test]
    fn a_task_with_a_reused_tid_has_only_its_own_time() {
        assert_eq!(last_percent(&[(1000, 0, 900), (1100, 1050, 10)]), 10.0);
        assert_eq!(last_percent(&[(1000, 0, 5), (1100, 1050, 30)]), 30.0);
        assert_eq!(last_percent(&[(1000, 0, 5), (1100, 500, 400)]), 0.0);
    }

    #[test]
    fn an_early_sample_is_compared_with_the_one_before_last() {
        assert_eq!(last_percent(&[(0, 0, 0), (99, 0, 49), (100, 0, 50)]), 50.0);
    }
}
