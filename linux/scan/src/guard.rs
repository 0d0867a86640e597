//! Running reads that may never return.
//!
//! Helpers draw one item at a time and hand in each row at once, so a stuck helper holds nothing
//! but its item. The caller's thread only watches. When a helper stalls it starts others, so the
//! waits for many stuck processes overlap, and it leaves once every helper still out has been
//! blocked for [`PATIENCE_BEATS`]. A helper left behind ends when its read does.

use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use throng_procfs::{State, Task};

use crate::pages::{Pages, RowId};
use crate::{Error, workers};

/// How often the helpers are looked at. Patience is counted in beats and not in elapsed time, so
/// that being suspended is not mistaken for being stuck.
const BEAT: Duration = Duration::from_millis(20);
const PATIENCE_BEATS: u32 = 50;

/// Each stuck process costs a thread and some descriptors. When either runs short, the items not yet
/// read count as stuck.
const MOST_HELPERS: u64 = 1024;
const DESCRIPTORS_EACH: u64 = 3;
const SPARE_DESCRIPTORS: u64 = 128;

/// Helpers that have not ended, with those that earlier runs left behind.
static HELPERS_OUT: AtomicUsize = AtomicUsize::new(0);

/// How many more helpers may be started for stalled ones.
fn room() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let most = MOST_HELPERS.min(descriptors.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_EACH);
    (most as usize).saturating_sub(HELPERS_OUT.load(Relaxed))
}

/// Items to be read into rows.
pub(crate) trait Job: Send + Sync + 'static {
    /// What a worker keeps from one item to the next.
    type Worker;

    fn len(&self) -> usize;

    fn worker(&self) -> Self::Worker;

    /// Appends the item's row, or nothing if its task is gone. Each worker sees rising items.
    fn read(&self, worker: &mut Self::Worker, item: usize, row: &mut Vec<u8>) -> Result<(), Error>;
}

/// What came of an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Read(RowId),
    Gone,
    Stuck,
}

struct Shared<J> {
    job: J,
    next: AtomicUsize,
}

/// One worker's results, and what the watcher needs to judge it. Aligned so that no two workers
/// write to one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Desk {
    tid: AtomicI32,
    /// Items begun, or [`FINISHED`].
    progress: AtomicUsize,
    /// Never held across a read.
    output: Mutex<Output>,
}

const FINISHED: usize = usize::MAX;

#[derive(Default)]
struct Output {
    pages: Pages,
    rows: Vec<(u32, Option<RowId>)>,
    error: Option<Error>,
}

impl Desk {
    fn output(&self) -> std::sync::MutexGuard<'_, Output> {
        self.output.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work<J: Job>(&self, shared: &Shared<J>) {
        self.tid
            .store(rustix::thread::gettid().as_raw_nonzero().get(), Relaxed);
        let mut worker = shared.job.worker();
        let mut row = Vec::new();
        for begun in 1.. {
            let item = shared.next.fetch_add(1, Relaxed);
            if item >= shared.job.len() {
                break;
            }
            self.progress.store(begun, Relaxed);
            row.clear();
            let result = shared.job.read(&mut worker, item, &mut row);
            let mut output = self.output();
            if let Err(error) = result {
                output.error = Some(error);
                shared.next.fetch_max(shared.job.len(), Relaxed);
                break;
            }
            let row = (!row.is_empty()).then(|| output.pages.push(&row));
            output.rows.push((item as u32, row));
        }
    }

    /// Whether the helper only lacks a CPU, which is common on a host in trouble.
    fn is_runnable(&self) -> bool {
        let tid = self.tid.load(Relaxed);
        tid == 0
            || std::fs::read(format!("/proc/self/task/{tid}/stat")).is_ok_and(|text| {
                let mut task = Task::default();
                task.parse_stat(&text).is_ok() && task.state == State::RUNNING
            })
    }
}

struct Helper {
    desk: Arc<Desk>,
    thread: JoinHandle<()>,
    last_progress: usize,
    blocked_beats: u32,
}

impl Helper {
    fn start<J: Job>(shared: &Arc<Shared<J>>, taken_cpu: Option<usize>) -> Option<Self> {
        let desk = Arc::new(Desk::default());
        let (shared, own_desk, watcher) = (shared.clone(), desk.clone(), thread::current());
        HELPERS_OUT.fetch_add(1, Relaxed);
        let thread = thread::Builder::new().spawn(move || {
            taken_cpu.into_iter().for_each(workers::leave_cpu);
            own_desk.work(&shared);
            HELPERS_OUT.fetch_sub(1, Relaxed);
            own_desk.progress.store(FINISHED, Relaxed);
            watcher.unpark();
        });
        let thread = thread.inspect_err(|_| _ = HELPERS_OUT.fetch_sub(1, Relaxed));
        Some(Self {
            desk,
            thread: thread.ok()?,
            last_progress: 0,
            blocked_beats: 0,
        })
    }

    fn is_finished(&self) -> bool {
        self.desk.progress.load(Relaxed) == FINISHED || self.thread.is_finished()
    }

    fn is_expected(&self) -> bool {
        !self.is_finished() && self.blocked_beats < PATIENCE_BEATS
    }

    /// Counts a beat, and says whether the helper has just stalled.
    fn beat(&mut self) -> bool {
        let progress = self.desk.progress.load(Relaxed);
        if progress != self.last_progress || self.is_finished() {
            (self.last_progress, self.blocked_beats) = (progress, 0);
        } else if !self.desk.is_runnable() {
            self.blocked_beats += 1;
            return self.blocked_beats == 1;
        }
        false
    }
}

/// Reads every item on `workers` helpers, and adds the rows to `pages`.
pub(crate) fn run<J: Job>(
    job: J,
    workers: usize,
    pages: &mut Pages,
) -> Result<Vec<Outcome>, Error> {
    let len = job.len();
    if len == 0 {
        return Ok(Vec::new());
    }
    let shared = Arc::new(Shared {
        job,
        next: AtomicUsize::new(0),
    });
    let unclaimed = || len.saturating_sub(shared.next.load(Relaxed));

    // The watcher is about to sleep, and leaves its CPU to the last helper.
    let cpu = rustix::thread::sched_getcpu();
    let start = |number| Helper::start(&shared, (number < workers).then_some(cpu));
    let mut helpers: Vec<_> = (1..=workers).map_while(start).collect();
    let mut next_beat = Instant::now() + BEAT;
    while helpers.iter().any(Helper::is_expected) {
        thread::park_timeout(next_beat.saturating_duration_since(Instant::now()));
        if Instant::now() >= next_beat {
            next_beat = Instant::now() + BEAT;
            let stalled: usize = helpers
                .iter_mut()
                .map(|helper| usize::from(helper.beat()))
                .sum();
            let more = (2 * stalled).min(unclaimed()).min(room());
            helpers.extend((0..more).map_while(|_| Helper::start(&shared, None)));
        }
    }

    let mut desks = Vec::new();
    if unclaimed() > 0 && (helpers.is_empty() || room() > 0) {
        // The host has no thread to spare. A listing that might hang beats none.
        let desk = Arc::new(Desk::default());
        desk.work(&shared);
        desks.push(desk);
    }
    shared.next.fetch_max(len, Relaxed);
    for helper in helpers {
        if helper.is_finished() {
            helper
                .thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        desks.push(helper.desk);
    }

    let mut outcomes = vec![Outcome::Stuck; len];
    for desk in desks {
        let output = std::mem::take(&mut *desk.output());
        if let Some(error) = output.error {
            return Err(error);
        }
        let renumber = pages.adopt(output.pages);
        for (item, row) in output.rows {
            outcomes[item as usize] = row.map_or(Outcome::Gone, |row| Outcome::Read(renumber(row)));
        }
    }
    Ok(outcomes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Items whose reads take the given times; each row is the item's number.
    struct Sleeps(Vec<Duration>);

    impl Job for Sleeps {
        type Worker = ();
        fn len(&self) -> usize {
            self.0.len()
        }
        fn worker(&self) {}
        fn read(&self, (): &mut (), item: usize, row: &mut Vec<u8>) -> Result<(), Error> {
            thread::sleep(self.0[item]);
            row.push(item as u8);
            Ok(())
        }
    }

    #[test]
    fn only_reads_that_never_return_are_given_up() {
        let times = [Duration::ZERO, Duration::MAX, BEAT * 5];
        let job = Sleeps(times.into_iter().cycle().take(60).collect());
        let mut pages = Pages::default();
        for (item, outcome) in run(job, 1, &mut pages).unwrap().into_iter().enumerate() {
            match outcome {
                Outcome::Read(row) => assert_eq!(usize::from(pages.get(row)[0]), item),
                outcome => assert_eq!((item % 3, outcome), (1, Outcome::Stuck)),
            }
        }
    }
}
