//! Scanning the host to produce each frame.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use throng_analysis::delta::{Counter, CpuTimes, Delta, Sample, Series, StateCounts};
use throng_analysis::limits::{Limit, Query};
use throng_archive::recording::{self, Recording};
use throng_scan::{DataSource, Fields, Pid, Scope, Snapshot, Subject, Task};

use super::cgroups::{CgroupHistory, CgroupUsages};
use super::details::{Details, DetailsSampler, TaskId};
use super::faults::{FaultHistory, NewFaults};
use super::playback::Playback;
use super::system::System;
use crate::view::columns::{Context, Modifiers};
use crate::view::locale::Locale;
use crate::view::origin::{self, Origin};

/// The time between the first two scans. It is the shortest that gives a useful %CPU.
pub const FIRST_INTERVAL: Duration = Duration::from_millis(200);
/// The shortest interval that %CPU is measured over, apart from [`FIRST_INTERVAL`]. A scan that
/// comes sooner, as after a key press, is compared not with the previous scan but with the one that
/// the previous scan was compared with. Half the delay between frames is used if that is shorter.
const MIN_INTERVAL: Duration = Duration::from_millis(500);

/// How often to read something that is costly to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refresh {
    Never,
    /// As often as a [`Throttle`] allows.
    Throttled,
    /// For every frame.
    Always,
}

/// What a frame must contain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub fields: Fields,
    /// How often to scan threads as well as processes.
    pub threads: Refresh,
    /// How often to find the limit on tasks that is closest to being reached.
    pub limit: Refresh,
    /// The counters whose rates are wanted.
    pub counters: Vec<Counter>,
    /// Whether the figures of the tasks' cgroups are wanted.
    pub has_cgroups: bool,
    /// Whether to read even the threads that have not run, because something else has changed them.
    pub rereads_all: bool,
}

/// The data for one refresh of the display: a scan, and what is computed from it and the previous
/// scan.
pub struct Frame {
    pub snapshot: Arc<Snapshot>,
    pub context: Context,
    /// What the scan was asked for. Its `fields` are all that were read.
    pub request: Request,
    /// Whether the snapshot has records for threads as well as for processes.
    pub has_threads: bool,
    /// Each record's %CPU over the interval, or NaN if there is no interval yet.
    pub cpu_percents: Vec<f32>,
    delta: Delta,
    pub new_faults: NewFaults,
    /// It is empty unless the request has cgroups.
    pub cgroups: CgroupUsages,
    pub system: System,
    /// The number of processes in each state.
    pub processes: StateCounts,
    /// The number of threads in each state. If this frame has no threads, only the total is
    /// current, and the other counts are from the last frame that had them.
    pub threads: StateCounts,
    /// How long ago the threads were last counted by state.
    pub thread_states_age: Duration,
    /// Whether some rows lack %CPU or another rate. That is so in the first frame, and when the rows
    /// need threads or counters that the previous scan did not have.
    pub is_first: bool,
    /// The limit on tasks that is closest to being reached.
    pub nearest_limit: Option<Limit>,
    /// How long before this frame's scan that limit was read.
    pub nearest_limit_age: Duration,
    /// The indices of the records of processes. They are listed on first use.
    process_records: OnceLock<Vec<u32>>,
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

    /// Whether a record is for a thread. The record of a single-threaded process counts as both a
    /// process and a thread.
    pub fn is_thread(&self, index: u32) -> bool {
        throng_analysis::is_thread(&self.snapshot, index as usize)
    }

    /// The record of the process that a record belongs to. A snapshot file may lack it.
    pub fn process(&self, index: u32) -> Option<Task<'_>> {
        let processes = self.process_records();
        let before = &processes[..processes.partition_point(|&own| own <= index)];
        Some(self.task(*before.last()?)).filter(|process| process.pid == self.task(index).pid)
    }

    /// The name of that process, or else the record's own.
    pub fn process_name(&self, index: u32) -> &[u8] {
        self.process(index).unwrap_or_else(|| self.task(index)).name
    }

    /// The record of the process with this PID.
    pub fn find_process(&self, pid: Pid) -> Option<Task<'_>> {
        let processes = self.process_records();
        let at = processes.binary_search_by_key(&pid, |&index| self.task(index).pid);
        Some(self.task(processes[at.ok()?]))
    }

    fn process_records(&self) -> &[u32] {
        let all = 0..self.snapshot.len() as u32;
        (self.process_records).get_or_init(|| all.filter(|&index| self.is_process(index)).collect())
    }

    /// A record's change per second in one of the request's counters.
    pub fn rate(&self, index: u32, counter: Counter) -> Option<f64> {
        self.delta.rate(index as usize, counter)
    }

    /// Whether this frame has the fields and the threads that the rows for `request` need, so that
    /// no new scan is required. The summary's limit and counts of threads can wait for the next
    /// frame.
    pub fn satisfies(&self, request: &Request) -> bool {
        let own = &self.request;
        own.fields.contains(request.fields)
            && (request.counters.iter()).all(|counter| own.counters.contains(counter))
            && (own.has_cgroups || !request.has_cgroups)
            && (self.has_threads || request.threads < Refresh::Always)
    }
}

/// Spaces out a costly job so that it takes about 0.5% of the elapsed time, but runs it at least
/// every 30 seconds.
#[derive(Default)]
struct Throttle {
    /// When the job may next run, or `None` if it has never run.
    due: Option<Instant>,
}

impl Throttle {
    /// The job's period, as a multiple of the time that it took.
    const PERIOD_PER_DURATION: u32 = 200;
    const MAX_PERIOD: Duration = Duration::from_secs(30);

    /// Whether the job should run now.
    fn is_due(&self, refresh: Refresh) -> bool {
        refresh == Refresh::Always
            || (refresh == Refresh::Throttled && self.due.is_none_or(|due| Instant::now() >= due))
    }

    /// Records that a run of the job, which started at `began`, has just ended.
    fn finish(&mut self, began: Instant) {
        self.due =
            Some(began + (began.elapsed() * Self::PERIOD_PER_DURATION).min(Self::MAX_PERIOD));
    }
}

/// Produces frames, and keeps what is needed to compute rates between them.
pub struct Sampler {
    pub origin: Origin,
    /// For a recording, its player, and the sample that `origin` follows.
    playback: Option<Playback>,
    before: Option<Origin>,
    /// The processes to scan, or all if it is empty.
    pids: Vec<Pid>,
    locale: Locale,
    /// The earlier scans, from which each task's %CPU is computed.
    series: Series,
    /// The shortest interval that a rate is measured over.
    min_interval: Duration,
    faults: FaultHistory,
    cgroups: CgroupHistory,
    /// Whether the previous frame had the figures of cgroups.
    had_cgroups: bool,
    details: DetailsSampler,
    /// The counters of `/proc/stat` at the previous scan.
    cpu_times: Vec<CpuTimes>,
    /// The last snapshot without threads, and the last with them. The next scan of the same kind may
    /// copy the records of tasks that have not run since.
    without_threads: Option<Arc<Snapshot>>,
    with_threads: Option<Arc<Snapshot>>,
    /// The counts of threads in that snapshot, and when its scan began.
    thread_states: StateCounts,
    threads_scanned: Instant,
    /// The limit, and when it was read.
    nearest_limit: Option<Limit>,
    limit_read: Instant,
    /// Paces the scans of threads that serve only to count them by state.
    thread_throttle: Throttle,
    /// Paces the search for `nearest_limit`.
    limit_throttle: Throttle,
}

impl Sampler {
    /// Creates a sampler for the processes in `pids`, or for all processes if that is empty.
    pub fn new(origin: &Origin, pids: &[Pid], delay: Duration, locale: Locale) -> Self {
        let min_interval = MIN_INTERVAL.min(delay / 2);
        Self {
            origin: origin.clone(),
            playback: origin
                .recorded()
                .map(|it| Playback::new(it.recording.clone(), origin)),
            before: None,
            pids: pids.into(),
            locale,
            series: Series::new(min_interval),
            min_interval,
            faults: FaultHistory::default(),
            cgroups: CgroupHistory::default(),
            had_cgroups: false,
            details: DetailsSampler::default(),
            cpu_times: Vec::new(),
            without_threads: None,
            with_threads: None,
            thread_states: StateCounts::default(),
            threads_scanned: Instant::now(),
            nearest_limit: None,
            limit_read: Instant::now(),
            thread_throttle: Throttle::default(),
            limit_throttle: Throttle::default(),
        }
    }

    /// Reads one task in detail.
    pub fn take_details(&mut self, id: TaskId) -> Result<Details, throng_scan::Error> {
        if self.playback.is_some() {
            self.details = DetailsSampler::default();
        }
        if let Some(before) = &self.before {
            self.details.take(before, id, self.min_interval)?;
        }
        self.details.take(&self.origin, id, self.min_interval)
    }

    /// Opens the recording again, so that it has the samples that were written meanwhile.
    pub fn reopen(&mut self) -> Result<Arc<Recording>, String> {
        let playback = self.playback.as_mut().ok_or("this is not a recording")?;
        *playback = Playback::new(
            Recording::open(playback.recording.path())?.into(),
            &self.origin,
        );
        Ok(playback.recording.clone())
    }

    /// Returns the frame of a recording's sample, with the rates since the sample before.
    pub fn take_recorded(
        &mut self,
        sample: &recording::Sample,
        request: Request,
    ) -> Result<Frame, String> {
        let (before, now) = self
            .playback
            .as_mut()
            .ok_or("this is not a recording")?
            .pair(sample)?;
        let first = before.as_ref().unwrap_or(&now);
        *self = Self {
            playback: self.playback.take(),
            ..Self::new(first, &self.pids, Duration::ZERO, self.locale)
        };
        let request = Request {
            threads: Refresh::Always,
            ..request
        };
        if before.is_some() {
            let baseline = Request {
                limit: Refresh::Never,
                ..request.clone()
            };
            self.take(baseline).map_err(|error| error.to_string())?;
        }
        (self.before, self.origin) = (before, now);
        self.take(request).map_err(|error| error.to_string())
    }

    /// Scans once, and returns the frame.
    pub fn take(&mut self, request: Request) -> Result<Frame, throng_scan::Error> {
        if request.rereads_all {
            (self.without_threads, self.with_threads) = (None, None);
        }
        let has_threads = self.thread_throttle.is_due(request.threads);
        let scope = if has_threads {
            Scope::ProcessesAndThreads
        } else {
            Scope::Processes
        };
        // Scan on one core. For a monitor, CPU time matters more than latency, and scanning on two
        // cores would cost a third more CPU time.
        let fields = request.fields | Delta::FIELDS | Fields::STATE;
        let mut scan = origin::as_libproc(self.origin.scan(fields).scope(scope).cores(1));
        if !self.pids.is_empty() {
            scan = scan.pids(self.pids.iter().copied());
        }
        let system = System::read(&self.origin, &mut self.cpu_times);
        let began = Instant::now();
        let earlier = self.without_threads.as_ref().filter(|_| !has_threads);
        let snapshot = Arc::new(match earlier.or(self.with_threads.as_ref()) {
            Some(earlier) => scan.run_after(earlier)?,
            None => scan.run()?,
        });
        let took = began.elapsed();

        let mut sample = Sample::with_counters(&snapshot, scope, &request.counters);
        if self.playback.is_none() {
            sample = sample.timed(began, took);
        }
        let processes = sample.process_states();
        if has_threads {
            self.with_threads = Some(snapshot.clone());
            (self.thread_states, self.threads_scanned) = (sample.thread_states(), began);
            self.thread_throttle.finish(began);
        } else {
            self.without_threads = Some(snapshot.clone());
        }
        let mut threads = self.thread_states;
        threads.total = sample.thread_states().total;

        let is_first = !self.series.has_counters(&request.counters)
            || (request.has_cgroups && !self.had_cgroups)
            || (request.threads == Refresh::Always && !self.series.has_threads());
        let delta = self.series.push(sample);
        // A snapshot file never changes, so its %CPU is what `snapshot -d` measured, or unknown.
        let cpu_percents = match self
            .origin
            .lone_snapshot()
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
            self.limit_read = began;
            self.limit_throttle.finish(began);
        }
        self.had_cgroups = request.has_cgroups;
        let cgroups = if request.has_cgroups {
            self.cgroups.read(&self.origin, &snapshot)
        } else {
            self.cgroups.forget();
            CgroupUsages::new()
        };
        Ok(Frame {
            context: Context::new(
                &self.origin,
                snapshot.host(),
                Modifiers::default(),
                self.locale,
            ),
            new_faults: self.faults.push(&snapshot, fields),
            snapshot,
            request: Request { fields, ..request },
            has_threads,
            cpu_percents,
            delta,
            cgroups,
            system,
            processes,
            threads,
            thread_states_age: began - self.threads_scanned,
            is_first,
            nearest_limit: self.nearest_limit.clone(),
            nearest_limit_age: began.saturating_duration_since(self.limit_read),
            process_records: OnceLock::new(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::top::settings::Settings;
    use crate::view::locale::Charset;

    #[test]
    fn thread_cpu_restarts_after_a_frame_without_threads() {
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
                    threads,
                    ..Settings::default().request(Refresh::Never)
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
