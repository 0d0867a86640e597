//! Filling a [`History`] from the live host.
//!
//! Each sample is one scan of every thread. What costs a file to read, such as a command line, a
//! kernel stack or the holder of a lock, is then read only for the tasks that need it. Nothing here
//! needs a new thread, and nothing waits long for a process that is stuck.

mod blocked;
mod details;
mod limits;
mod locks;
mod notes;

use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::time::{Duration, Instant};

use throng_scan::events::Events;
use throng_scan::{DataSource, Pid, Scope, Snapshot, inspect};

pub(crate) use notes::Inspector;

use super::Error;
use super::history::{Births, History};
use super::host::Reading;

/// Samples are spread so that there are about this many, but within the next two bounds.
const SAMPLES: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// Where a sample is dear, the pause is this many times its length, to use little of a host that is
/// in trouble. That still leaves at least [`MIN_SAMPLES`], if they fit.
const PAUSE_PER_COST: u32 = 12;
const MIN_SAMPLES: u32 = 8;

/// The buffer holds the events of 2,000 processes, and is drained this often.
const EVENT_BUFFER_BYTES: usize = 4 << 20;
const DRAIN_PERIOD: Duration = Duration::from_millis(50);

struct Watch<'a> {
    source: &'a dyn DataSource,
    history: History,
    events: Option<Events>,
    locks: locks::Finder,
    /// The POSIX locks for writing that were held at the start.
    write_locks: BTreeSet<(Pid, u64)>,
}

/// Watches for `duration`. `check` sees the history after the first sample, and can end the watch.
pub fn run(
    source: &dyn DataSource,
    duration: Duration,
    check: impl FnOnce(&History) -> Result<(), Error>,
) -> Result<History, Error> {
    let mut watch = Watch::new(source);
    watch.history.limits[0] = limits::read(source)?.limits;
    let began = Instant::now();
    let mut last = watch.sample(None)?;
    check(&watch.history)?;

    let (start, mut cost) = (Instant::now(), began.elapsed());
    loop {
        let pause = pause(duration, cost, watch.history.samples());
        let left = duration.saturating_sub(start.elapsed());
        let is_last = left < pause * 3 / 2;
        watch.wait(if is_last { left } else { pause });
        let began = Instant::now();
        last = watch.sample(Some(&last))?;
        cost = began.elapsed();
        if is_last {
            return watch.finish();
        }
    }
}

/// Whether a scan can give up on a read that hangs, by leaving a helper thread behind in it.
fn can_start_thread() -> bool {
    let helper = std::thread::Builder::new().spawn(|| ());
    helper.is_ok_and(|helper| helper.join().is_ok())
}

/// How long to wait after this many samples, the last of which took `cost`.
fn pause(duration: Duration, cost: Duration, samples: usize) -> Duration {
    let usual = (duration / SAMPLES).clamp(MIN_PAUSE, MAX_PAUSE);
    let pause = usual.max((cost * PAUSE_PER_COST).min(duration / MIN_SAMPLES));
    // Uneven pauses keep the samples from falling in step with a program's timer.
    const GOLDEN_RATIO: f64 = 1.618_034;
    pause.mul_f64(0.8 + 0.4 * (samples as f64 * GOLDEN_RATIO).fract())
}

impl<'a> Watch<'a> {
    fn new(source: &'a dyn DataSource) -> Self {
        let mut history = History::new(ARCH, vec![Pid(std::process::id())]);
        let events =
            Events::open(EVENT_BUFFER_BYTES).inspect_err(|cause| history.note_no_events(cause));
        history.births = events.is_ok().then(Births::default);
        Self {
            source,
            history,
            events: events.ok(),
            locks: locks::Finder::default(),
            write_locks: inspect::posix_write_locks(),
        }
    }

    fn sample(&mut self, last: Option<&Snapshot>) -> Result<Snapshot, Error> {
        let scan = (self.source.scan(History::FIELDS))
            .scope(Scope::ProcessesAndThreads)
            .cores(1);
        let snapshot = last.map_or_else(|| scan.run(), |last| scan.run_after(last))?;
        let reading = Reading::of(self.source);
        if last.is_none() {
            self.history.host[0] = reading.clone();
        }
        self.history.host[1] = reading;
        (self.history).add_sample(snapshot.host().uptime, snapshot.iter());
        self.drain();
        for (object, sighting) in self.locks.find(&self.history) {
            self.history.add_lock(object, sighting);
        }
        details::add(&mut self.history, self.source)?;
        Ok(snapshot)
    }

    fn wait(&mut self, pause: Duration) {
        let start = Instant::now();
        while let Some(left) = pause.checked_sub(start.elapsed()) {
            std::thread::sleep(left.min(DRAIN_PERIOD));
            self.drain();
        }
    }

    fn drain(&mut self) {
        let start = self.history.start();
        if let (Some(events), Some(births)) = (&mut self.events, &mut self.history.births) {
            events.drain(|event| births.add(&event, start));
        }
    }

    fn finish(mut self) -> Result<History, Error> {
        let history = &mut self.history;
        if let Some(dropped @ 1..) = self.events.take().map(|events| events.dropped()) {
            let note = format!("{dropped} fork, exec and exit events, which came too fast");
            history.note_unseen("dropped", note);
        }
        history.read_cgroups_again(&self.source.cgroup_fs());
        history.full_pipes = blocked::full_pipes(history, self.source);
        for (object, sighting) in blocked::polled_locks(history, &mut self.write_locks) {
            history.add_polled_lock(object, sighting);
        }
        if can_start_thread() {
            details::add_missing_cmdlines(history, self.source)?;
        }
        history.add_last_limits(limits::read(self.source)?);
        history.note_what_is_hidden();
        Ok(self.history)
    }
}
