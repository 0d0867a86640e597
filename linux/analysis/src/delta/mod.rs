//! What changed between two snapshots. Every rate over an interval is computed here.
//!
//! [`Delta::between`] compares two snapshots. A program like `top`, which scans again and again,
//! need not keep whole snapshots: it reduces each to a [`Sample`] and pushes that onto a
//! [`Series`].
//!
//! A task is identified by its TID and its start time, so a reused TID is never mistaken for the
//! task that had it before.

mod counter;
mod cpus;
mod sample;
mod series;

use std::fmt;
use std::time::Duration;

use throng_scan::{Fields, Scope, Snapshot, Subject, Task, Ticks};

pub use counter::Counter;
use counter::CounterTable;
pub use cpus::{CpuTimes, CpuUsage};
use sample::{Counters, TaskCounters};
pub use sample::{Sample, StateCounts};
pub use series::Series;

/// How far two snapshots of one boot may disagree about its time. The kernel derives the boot time
/// from the wall clock, so it moves when that clock is set.
const MAX_CLOCK_STEP: Duration = Duration::from_secs(60);

/// The CPU usage and other [rates](Self::rate) of each task of a snapshot, since an earlier
/// snapshot.
///
/// %CPU is as `top` shows it: 100 is one whole CPU, and a process can reach 100 for each of its
/// threads. A task that started during the interval is charged all its CPU time. A task that is
/// older, but missing from the earlier snapshot, is charged none. A task that has exited is not
/// listed.
#[derive(Clone, Debug)]
pub struct Delta {
    interval: Duration,
    cpu_percents: Vec<f32>,
    rates: CounterTable<f64>,
}

/// Why two snapshots cannot be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The second snapshot was not taken after the first.
    NotLater,
    /// Their boot times differ. So they are of different hosts, or the host rebooted between them,
    /// or its wall clock was stepped by more than a minute.
    DifferentBoots,
    /// In one of the snapshots, no task has [`Delta::FIELDS`].
    MissingFields,
}

impl Delta {
    /// The fields that both snapshots need.
    pub const FIELDS: Fields = Fields::CPU_TIME
        .union(Fields::START_TIME)
        .union(Fields::THREAD_COUNT);

    /// Compares two snapshots of one host, over the difference of their uptimes.
    ///
    /// # Errors
    /// The snapshots are in the wrong order, are of different boots, or lack
    /// [`FIELDS`](Self::FIELDS).
    pub fn between(earlier: &Snapshot, later: &Snapshot) -> Result<Self, Error> {
        let (then, now) = (earlier.host(), later.host());
        let gap =
            (now.booted.duration_since(then.booted)).unwrap_or_else(|earlier| earlier.duration());
        // After a reboot, the gap is at least as long as the first boot had lasted. That may be
        // less than `MAX_CLOCK_STEP`, and either snapshot may be of the first boot.
        if gap > MAX_CLOCK_STEP.min(then.uptime).min(now.uptime) {
            return Err(Error::DifferentBoots);
        }
        if now.uptime <= then.uptime {
            return Err(Error::NotLater);
        }
        let sample = |snapshot: &Snapshot| {
            let has_fields = |task: Task<'_>| task.fields.contains(Self::FIELDS);
            if !snapshot.is_empty() && !snapshot.iter().any(has_fields) {
                return Err(Error::MissingFields);
            }
            let read: Fields = snapshot.iter().map(|task| task.fields).collect();
            let mut counters = Counter::ALL.to_vec();
            counters.retain(|counter| read.contains(counter.fields()));
            Ok(Sample::with_counters(
                snapshot,
                scope_of(snapshot),
                &counters,
            ))
        };
        Ok(Self::new(&sample(earlier)?, &sample(later)?))
    }

    /// Compares two samples, which must be of one boot and in this order.
    pub fn new(earlier: &Sample, later: &Sample) -> Self {
        let mut delta = Self::unmeasured(later.records, &later.processes.values.counters);
        if let (Some(earlier), Some(later)) = (&earlier.threads, &later.threads) {
            delta.measure(earlier, later);
        }
        // A scan with `Scope::Threads` has no processes to compare with.
        if !earlier.processes.tasks.is_empty() || earlier.records == 0 {
            delta.measure(&earlier.processes, &later.processes);
        }
        delta.interval = later.processes.time.since(earlier.processes.time);
        delta
    }

    /// A delta in which every record's %CPU is NaN, and its rates are unknown.
    fn unmeasured(records: usize, counters: &[Counter]) -> Self {
        Self {
            interval: Duration::ZERO,
            cpu_percents: vec![f32::NAN; records],
            rates: CounterTable {
                counters: counters.into(),
                cells: vec![None; records * counters.len()],
            },
        }
    }

    /// Sets the interval, and the %CPU and rates of each task of `later`. Both lists are sorted by
    /// TID. Threads must be measured before processes.
    fn measure(&mut self, earlier: &Counters, later: &Counters) {
        self.interval = later.time.since(earlier.time);
        let interval = self.interval.as_secs_f32() * Ticks::PER_SECOND as f32;
        let mut rest = earlier.tasks.iter().peekable();
        for now in &later.tasks {
            while rest.next_if(|then| then.tid < now.tid).is_some() {}
            let then = rest
                .peek()
                .filter(|then| (then.tid, then.started) == (now.tid, now.started));
            let ticks = match then {
                Some(then) => now.cpu_time.0.saturating_sub(then.cpu_time.0),
                None if now.started >= earlier.time.scan_began() => now.cpu_time.0,
                // The task is older than the earlier scan, but missing from it, so its CPU time in
                // this interval is unknown.
                None => 0,
            };
            // Times are whole ticks, so over a short interval the quotient can exceed 100% for each
            // thread. Cap it there.
            let max_cpus = now.threads.max(then.map_or(1, |then| then.threads));
            self.cpu_percents[now.index as usize] = (ticks as f32 * 100.0
                / interval.max(f32::MIN_POSITIVE))
            .min(max_cpus as f32 * 100.0);
            for &counter in &later.values.counters {
                let change = change(counter, (earlier, then.copied()), (later, now));
                self.set_rate(counter, now, change);
            }
        }
    }

    /// Records that a task's counter has changed by this much in the interval.
    fn set_rate(&mut self, counter: Counter, task: &TaskCounters, change: Option<f64>) {
        let Some(change) = change.filter(|_| !self.interval.is_zero()) else {
            return;
        };
        // The record of such a process has only its main thread's count.
        if counter.is_per_thread() && task.threads > 1 {
            return;
        }
        let rate = change / self.interval.as_secs_f64();
        *self.rates.cell(task.index, counter) = Some(rate);
        if counter.is_per_thread() && task.process_index != task.index {
            let total = self.rates.cell(task.process_index, counter);
            *total = Some(total.unwrap_or(0.0) + rate);
        }
    }

    /// The change per second in a counter of the later snapshot's record at `index`.
    ///
    /// A task that started during the interval is charged all that it has counted, but has no
    /// growth of memory or descriptors yet. The result is also `None` if either snapshot lacks the
    /// [counter's fields](Counter::fields) for this task, or a [`Sample`] did not keep the counter.
    pub fn rate(&self, index: usize, counter: Counter) -> Option<f64> {
        self.rates.get(index, counter)
    }

    /// The time between the snapshots.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// The %CPU of each record of the later snapshot, by its index. It is NaN where the earlier
    /// snapshot gives nothing to compare with, for example for a thread, if the earlier snapshot
    /// lists only processes.
    pub fn cpu_percents(&self) -> &[f32] {
        &self.cpu_percents
    }

    /// Each process of `later` with its %CPU, unless that is NaN.
    ///
    /// # Panics
    /// `later` must be the later snapshot. It panics if the number of records differs.
    pub fn processes<'a>(&'a self, later: &'a Snapshot) -> impl Iterator<Item = (Task<'a>, f32)> {
        self.records(later)
            .filter(|(task, percent)| task.subject == Subject::Process && !percent.is_nan())
    }

    /// Each thread of `later` with its %CPU. Both snapshots need [`Scope::ProcessesAndThreads`] or
    /// [`Scope::Threads`], or threads are left out.
    ///
    /// # Panics
    /// As for [`processes`](Self::processes).
    pub fn threads<'a>(&'a self, later: &'a Snapshot) -> impl Iterator<Item = (Task<'a>, f32)> {
        let has_threads = scope_of(later) != Scope::Processes;
        self.records(later)
            .enumerate()
            .filter(move |&(index, (_, percent))| {
                has_threads && crate::is_thread(later, index) && !percent.is_nan()
            })
            .map(|(_, thread)| thread)
    }

    fn records<'a>(&'a self, later: &'a Snapshot) -> impl Iterator<Item = (Task<'a>, f32)> {
        assert_eq!(
            later.len(),
            self.cpu_percents.len(),
            "this is not the delta's later snapshot"
        );
        later.iter().zip(self.cpu_percents.iter().copied())
    }
}

/// How much a task's counter has changed. `then` is the same task in `earlier`, if it is there.
fn change(
    counter: Counter,
    (earlier, then): (&Counters, Option<&TaskCounters>),
    (later, now): (&Counters, &TaskCounters),
) -> Option<f64> {
    let after = later.values.get(now.index as usize, counter)?;
    let before = match then {
        Some(then) => earlier.values.get(then.index as usize, counter)?,
        None if counter.is_cumulative() && now.started >= earlier.time.scan_began() => 0,
        None => return None,
    };
    Some(if after >= before || counter.is_cumulative() {
        after.saturating_sub(before) as f64
    } else {
        -((before - after) as f64)
    })
}

/// Infers the scope of the scan that took a snapshot. The scan included threads if there is a
/// record of any thread, or if every process has only one.
fn scope_of(snapshot: &Snapshot) -> Scope {
    let has_thread =
        (0..snapshot.len()).any(|index| snapshot.subject(index) == Some(Subject::Thread));
    if has_thread || snapshot.iter().all(|task| task.threads <= 1) {
        Scope::ProcessesAndThreads
    } else {
        Scope::Processes
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotLater => "the second snapshot was not taken after the first",
            Self::DifferentBoots => "the snapshots are of different boots, or of different hosts",
            Self::MissingFields => "a snapshot lacks CPU times, start times or thread counts",
        })
    }
}

impl std::error::Error for Error {}
