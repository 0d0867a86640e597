//! Scanning for each frame.

use std::sync::Arc;
use std::time::{Duration, Instant};

use throng_analysis::delta::{CpuTimes, Delta, Sample, Series, StateCounts};
use throng_analysis::limits::{Limit, Query};
use throng_scan::{DataSource, Fields, Pid, Scope, Snapshot, Subject, Task};

use super::system::System;
use crate::view::columns::{Context, Modifiers};
use crate::view::locale::Locale;
use crate::view::origin::Origin;

/// The time between the first two scans. It is the shortest that gives a useful %CPU.
pub const FIRST_INTERVAL: Duration = Duration::from_millis(200);
/// A scan that comes sooner than this after the last does not start a new interval.
const MIN_INTERVAL: Duration = Duration::from_millis(500);

/// How often something that is costly to read is read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refresh {
    Never,
    /// As often as a [`Throttle`] allows.
    Throttled,
    /// For every frame.
    Always,
}

/// What a frame must contain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub fields: Fields,
    pub threads: Refresh,
    /// The limit on tasks that is closest to being reached.
    pub limit: Refresh,
}

pub struct Frame {
    pub snapshot: Arc<Snapshot>,
    pub context: Context,
    /// The fields that were read.
    pub fields: Fields,
    pub has_threads: bool,
    /// Each record's %CPU over the interval, or NaN if there is no interval yet.
    pub cpu_percents: Vec<f32>,
    pub system: System,
    pub processes: StateCounts,
    /// In a frame without threads, only the total is current. The states are from the last frame with threads.
    pub threads: StateCounts,
    /// How long ago that frame was.
    pub thread_states_age: Duration,
    /// Whether some of its rows have no %CPU yet.
    pub is_first: bool,
    pub nearest_limit: Option<Limit>,
}

impl Frame {
    pub fn task(&self, index: u32) -> Task<'_> {
        self.snapshot
            .get(index as usize)
            .expect("rows are made from the frame")
    }

    pub fn is_process(&self, index: u32) -> bool {
        self.snapshot.subject(index as usize) == Some(Subject::Process)
    }

    /// The record of a single-threaded process is both a process and a thread.
    pub fn is_thread(&self, index: u32) -> bool {
        throng_analysis::is_thread(&self.snapshot, index as usize)
    }

    pub fn satisfies(&self, request: Request) -> bool {
        self.fields.contains(request.fields)
            && (self.has_threads || request.threads < Refresh::Always)
    }
}

/// Spaces out a costly job so that it takes 0.5% of the time, but runs it at least every 30 seconds.
#[derive(Default)]
struct Throttle {
    due: Option<Instant>,
}

impl Throttle {
    const PERIOD_PER_DURATION: u32 = 200;
    const MAX_PERIOD: Duration = Duration::from_secs(30);

    fn is_due(&self, refresh: Refresh) -> bool {
        refresh == Refresh::Always
            || (refresh == Refresh::Throttled && self.due.is_none_or(|due| Instant::now() >= due))
    }

    /// Notes that the job, which `began` then, has just ended.
    fn finish(&mut self, began: Instant) {
        self.due =
            Some(began + (began.elapsed() * Self::PERIOD_PER_DURATION).min(Self::MAX_PERIOD));
    }
}

pub struct Sampler {
    pub origin: Origin,
    pids: Vec<Pid>,
    locale: Locale,
    series: Series,
    cpu_times: Vec<CpuTimes>,
    /// The last scan that had threads, their states, and when it began.
    with_threads: Option<Arc<Snapshot>>,
    thread_states: StateCounts,
    threads_scanned: Instant,
    nearest_limit: Option<Limit>,
    thread_throttle: Throttle,
    limit_throttle: Throttle,
}

impl Sampler {
    /// It scans the processes in `pids`, or all if that is empty.
    pub fn new(origin: &Origin, pids: &[Pid], delay: Duration, locale: Locale) -> Self {
        Self {
            origin: origin.clone(),
            pids: pids.into(),
            locale,
            series: Series::new(MIN_INTERVAL.min(delay / 2)),
            cpu_times: Vec::new(),
            with_threads: None,
            thread_states: StateCounts::default(),
            threads_scanned: Instant::now(),
            nearest_limit: None,
            thread_throttle: Throttle::default(),
            limit_throttle: Throttle::default(),
        }
    }

    pub fn take(&mut self, request: Request) -> Result<Frame, throng_scan::Error> {
        let has_threads = self.thread_throttle.is_due(request.threads);
        let scope = if has_threads {
            Scope::ProcessesAndThreads
        } else {
            Scope::Processes
        };
        // For a monitor CPU time matters more than latency, and a second core would cost a third more.
        let fields = request.fields | Delta::FIELDS | Fields::STATE;
        let mut scan = self.origin.scan(fields).scope(scope).cores(1);
        if !self.pids.is_empty() {
            scan = scan.pids(self.pids.iter().copied());
        }
        let system = System::read(&self.origin, &mut self.cpu_times);
        let began = Instant::now();
        let snapshot = Arc::new(match &self.with_threads {
            Some(earlier) => scan.run_after(earlier)?,
            None => scan.run()?,
        });
        let took = began.elapsed();

        let sample = Sample::new(&snapshot, scope).timed(began, took);
        let processes = sample.process_states();
        if has_threads {
            self.with_threads = Some(snapshot.clone());
            (self.thread_states, self.threads_scanned) = (sample.thread_states(), began);
            self.thread_throttle.finish(began);
        }
        let mut threads = self.thread_states;
        threads.total = sample.thread_states().total;

        let is_first = !self.series.has_processes()
            || (request.threads == Refresh::Always && !self.series.has_threads());
        let delta = self.series.push(sample);
        let cpu_percents = match self
            .origin
            .snapshot_file()
            .map(|file| &file.metadata().interval)
        {
            None => delta.cpu_percents().into(),
            Some(None) => vec![f32::NAN; snapshot.len()],
            Some(Some(interval)) => snapshot
                .iter()
                .map(|task| interval.cpu_percent(&task))
                .collect(),
        };

        if self.limit_throttle.is_due(request.limit) {
            let (began, user_name) = (Instant::now(), |user| self.origin.users().name_or_id(user));
            let query = Query::new(&self.origin).user_names(&user_name);
            self.nearest_limit = query.nearest_task_limit().ok().flatten();
            self.limit_throttle.finish(began);
        }
        Ok(Frame {
            context: Context::new(
                &self.origin,
                snapshot.host(),
                Modifiers::default(),
                self.locale,
            ),
            snapshot,
            fields,
            has_threads,
            cpu_percents,
            system,
            processes,
            threads,
            thread_states_age: began - self.threads_scanned,
            is_first,
            nearest_limit: self.nearest_limit.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::locale::Charset;

    #[test]
    fn an_interval_of_threads_does_not_reach_back_over_frames_without_them() {
        let mut sampler = Sampler::new(
            &Origin::local(),
            &[Pid(std::process::id())],
            Duration::ZERO,
            Locale {
                charset: Charset::Ascii,
            },
        );
        let mut is_first = |threads| {
            sampler
                .take(Request {
                    fields: Fields::empty(),
                    threads,
                    limit: Refresh::Never,
                })
                .unwrap()
                .is_first
        };
        let frames = [
            Refresh::Always,
            Refresh::Always,
            Refresh::Never,
            Refresh::Always,
            Refresh::Always,
        ];
        assert_eq!(frames.map(&mut is_first), [true, false, false, true, false]);
    }
}
