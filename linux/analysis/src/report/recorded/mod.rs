//! A report on a stretch of a recording.
//!
//! A *run* is samples of which each follows the one before. A long run is cut into four *parts*, which
//! are read on different CPUs. A part is cut into *windows* of ten samples or more, and each is judged as
//! a live report would be. Like findings of different windows are then merged. A leak can be too slow to
//! show in a window, so leaks are also looked for in each part and each run, from a few of its samples.

mod merge;
mod part;
mod time_spent;
mod window;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use throng_archive::recording::{Recording, Sample};

use super::words::counted;
use super::{Error, Query, Report};
use part::{Found, Part};
pub use time_spent::{Activity, Pool};

/// The fewest steps from one sample to the next in a window.
const MIN_STEPS: usize = 10;
/// Judging a window takes time for each thread, and about ten times as much for each process. This
/// bounds the number of windows times the former, but within the next two.
const WINDOW_THREADS: usize = 3_000_000;
const MIN_WINDOWS: usize = 24;
const MAX_WINDOWS: usize = 1500;
const PARTS: usize = 4;

/// What a stretch of a recording shows.
#[derive(Clone, Debug)]
pub struct Recorded {
    /// Its findings have periods.
    pub report: Report,
    /// About how long a window is.
    pub window: Duration,
    /// How the threads of the process that [`Query::pid`] named spent their time, the busiest first.
    pub pools: Vec<Pool>,
}

impl Query {
    /// Reports on these samples, which are in the order of writing.
    ///
    /// # Errors
    /// No sample follows another, or the process or cgroup that was asked for is in none.
    #[doc(hidden)]
    pub fn read(&self, recording: &Arc<Recording>, samples: &[Sample]) -> Result<Recorded, Error> {
        let weight =
            |one: &Sample| 10 * one.summary.counts[0] as usize + one.summary.counts[1] as usize;
        let heaviest = samples.iter().map(weight).max().unwrap_or(0);
        let windows = (WINDOW_THREADS / heaviest.max(1)).clamp(MIN_WINDOWS, MAX_WINDOWS);
        let steps = samples.len().div_ceil(windows).max(MIN_STEPS);
        let runs = Vec::from_iter(samples.chunk_by(|earlier, later| later.follows(earlier)));

        let (mut all, pools) = (Found::default(), OnceLock::new());
        let count_time =
            || pools.get_or_init(|| self.pid.map(|pid| time_spent::read(recording, &runs, pid)));
        thread::scope(|scope| {
            // If no thread can be started, this one does it afterwards.
            _ = self
                .pid
                .map(|_| thread::Builder::new().spawn_scoped(scope, count_time));
            runs.iter()
                .for_each(|run| all.append(self.read_run(recording, run, steps)));
        });
        let Some(mut host) = all.host else {
            let too_few = "a report needs two samples in a row, which that stretch lacks";
            return Err(all.failure.unwrap_or(Error::Recording(too_few.into())));
        };
        if let (false, Some(error)) = (all.has_focus, all.why_no_focus) {
            return Err(match error {
                Error::NoProcess(pid) => Error::Recording(format!(
                    "no sample of that stretch has process {pid} (throng ps --exited lists those that ended)"
                )),
                other => other,
            });
        }
        host.samples = samples.len();
        let mut unseen = all.unseen;
        if runs.len() > 1 {
            let gaps = counted(runs.len() - 1, "gap");
            unseen.push((
                "gaps",
                format!("what happened in {gaps} (throng record --status lists them)"),
            ));
        }
        unseen.extend(
            all.failure
                .map(|error| ("damaged", format!("some samples: {error}"))),
        );
        if let dropped @ 1.. = samples
            .iter()
            .map(|one| u64::from(one.summary.dropped))
            .sum()
        {
            unseen.push((
                "dropped",
                format!("{dropped} fork, exec and exit events, which came too fast"),
            ));
        }
        let findings = merge::merge(all.findings);
        let share = steps as f64 / (samples.len() - runs.len()) as f64;
        Ok(Recorded {
            window: host.interval.mul_f64(share.min(1.0)),
            report: Report {
                host,
                findings,
                changes: None,
                unseen,
            },
            pools: count_time().clone().unwrap_or_default(),
        })
    }

    /// Reads a run, in windows of at least `steps`.
    fn read_run(&self, recording: &Arc<Recording>, run: &[Sample], steps: usize) -> Found {
        let (last, mut all) = (run.len() - 1, Found::default());
        let count = if last >= 2 * PARTS * steps {
            PARTS
        } else {
            usize::from(last > 0)
        };
        let (next, results) = (
            AtomicUsize::new(0),
            Vec::from_iter((0..count).map(|_| OnceLock::new())),
        );
        let work = || {
            for index in std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
                .take_while(|&index| index < count)
            {
                let samples = &run[last * index / count..=last * (index + 1) / count];
                results[index].get_or_init(|| {
                    Part {
                        query: self,
                        samples,
                        steps,
                        keeps_samples: count > 1,
                    }
                    .read(recording)
                });
            }
        };
        thread::scope(|scope| {
            for _ in 1..count.min(thread::available_parallelism().map_or(1, usize::from)) {
                _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        results
            .into_iter()
            .filter_map(OnceLock::into_inner)
            .for_each(|found| all.append(found));
        all.judge_kept_samples(self);
        all
    }
}
