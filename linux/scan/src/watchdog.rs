//! Running reads that may never return, under a watchdog.
//!
//! Helper threads take one item at a time and store each result at once, so a stuck helper loses
//! only its current item. The calling thread is the watchdog and does no reading, unless a helper
//! cannot be started. When a helper blocks, the watchdog starts more helpers, so that the waits for
//! many stuck processes overlap. It returns when every remaining helper has been blocked for
//! [`TIMEOUT_POLLS`] polls. An abandoned helper exits when its read returns. Until then,
//! [`crate::hung`] keeps later scans from starting the same read.

use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use throng_procfs::{State, Task};

use crate::arena::{Arena, RowId};
use crate::{Error, helpers, workers};

/// How often the watchdog checks the helpers. The timeout is counted in polls and not in elapsed
/// time, so that time spent stopped by `SIGSTOP` is not mistaken for being stuck.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A helper that has been blocked on one item for this many polls, one second, is abandoned.
const TIMEOUT_POLLS: u32 = 50;
/// The same for a [reserved](helpers::reserve) helper, whose program has the next scan to take.
const RESERVED_TIMEOUT_POLLS: u32 = 5;

/// Each stuck process costs a thread and a few file descriptors. When the limit on helpers or on
/// descriptors is reached, the items not yet read are reported as stuck.
const MAX_HELPERS: u64 = 1024;
/// What one helper may hold open: its own descriptor for the procfs root and its scan's, a process's
/// directory or its `task` directory, and a file.
const DESCRIPTORS_EACH: u64 = 4;
/// The part of `RLIMIT_NOFILE` that is left for the rest of the program, unless half is less.
const SPARE_DESCRIPTORS: u64 = 128;

/// The number of helpers that have not exited, including those that earlier runs abandoned.
static LIVE_HELPERS: AtomicUsize = AtomicUsize::new(0);

/// How many more helpers may be started to replace blocked ones.
pub(crate) fn helper_budget() -> usize {
    if let Some(idle) = helpers::idle() {
        // The last one is kept for the files that have not hung yet.
        return idle.saturating_sub(1);
    }
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let spare = SPARE_DESCRIPTORS.min(descriptors / 2);
    let usable = (descriptors - spare).saturating_sub(crate::files::held_descriptors() as u64);
    let max = MAX_HELPERS.min(usable / DESCRIPTORS_EACH);
    (max as usize).saturating_sub(LIVE_HELPERS.load(Relaxed))
}

/// A numbered list of items, each of which is read into a byte string, usually one row. This module
/// calls that string the item's row.
pub(crate) trait Job: Send + Sync + 'static {
    /// What a worker keeps from one item to the next, such as buffers. A worker is a helper thread,
    /// or the calling thread if no helper can be started.
    type Local;

    /// The number of items.
    fn len(&self) -> usize;

    /// Creates the state for one worker. It is called on that worker's thread.
    fn worker(&self) -> Self::Local;

    /// Appends the item's row, or nothing if there is none, as when its task has exited. Each
    /// worker gets its items in ascending order.
    fn read(&self, worker: &mut Self::Local, item: usize, row: &mut Vec<u8>) -> Result<(), Error>;

    /// Called on the watchdog's thread when it first finds a helper blocked on this item, before it
    /// starts more helpers. The read may yet return.
    fn on_blocked(&self, _item: usize) {}
}

/// The result of reading one item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Read(RowId),
    /// The job gave no row. For a task's files, this means that the task has exited.
    Gone,
    /// The read was abandoned, or never began because too many others were stuck.
    Stuck,
}

/// What all workers of one run share.
struct Shared<J> {
    job: J,
    /// The first item that no worker has claimed. Raising it to the job's length stops the workers.
    next: AtomicUsize,
}

/// One worker's results, and what the watchdog needs to tell whether it is stuck. Aligned so that
/// no two workers write to one cache line.
#[derive(Default)]
#[repr(align(128))]
struct WorkerProgress {
    /// The worker's TID, or 0 until it starts to run.
    tid: AtomicI32,
    /// One more than the number of the item last begun, or [`FINISHED`].
    progress: AtomicUsize,
    /// Never held across a read.
    output: Mutex<Output>,
}

const FINISHED: usize = usize::MAX;

#[derive(Default)]
struct Output {
    arena: Arena,
    /// The number of each item that was read, and its row if it has one.
    rows: Vec<(u32, Option<RowId>)>,
    error: Option<Error>,
}

impl WorkerProgress {
    fn output(&self) -> std::sync::MutexGuard<'_, Output> {
        self.output.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Claims and reads items until none is left, or one fails.
    fn work<J: Job>(&self, shared: &Shared<J>) {
        self.tid
            .store(rustix::thread::gettid().as_raw_nonzero().get(), Relaxed);
        let mut worker = shared.job.worker();
        let mut row = Vec::new();
        loop {
            let item = shared.next.fetch_add(1, Relaxed);
            if item >= shared.job.len() {
                break;
            }
            self.progress.store(item + 1, Relaxed);
            row.clear();
            let result = shared.job.read(&mut worker, item, &mut row);
            let mut output = self.output();
            if let Err(error) = result {
                output.error = Some(error);
                shared.next.fetch_max(shared.job.len(), Relaxed);
                break;
            }
            let row = (!row.is_empty()).then(|| output.arena.push(&row));
            output.rows.push((item as u32, row));
        }
    }

    /// Whether the helper is running or waiting for a CPU. On an overloaded host such a helper can
    /// make no progress for a long time without being blocked.
    fn is_runnable(&self) -> bool {
        let tid = self.tid.load(Relaxed);
        tid == 0
            || std::fs::read(format!("/proc/self/task/{tid}/stat")).is_ok_and(|text| {
                let mut task = Task::default();
                task.parse_stat(&text).is_ok() && task.state == State::RUNNING
            })
    }
}

/// A helper thread, as the watchdog sees it.
struct Helper {
    state: Arc<WorkerProgress>,
    thread: helpers::Started,
    /// Its `progress` at the previous poll.
    last_progress: usize,
    /// How many polls have found it blocked on its current item.
    blocked_polls: u32,
    timeout_polls: u32,
}

impl Helper {
    /// Starts a helper, which first moves off `cpu_to_leave`. Returns `None` if no thread can be
    /// created.
    fn start<J: Job>(shared: &Arc<Shared<J>>, cpu_to_leave: Option<usize>) -> Option<Self> {
        let state = Arc::new(WorkerProgress::default());
        let (shared, own_state, watchdog) = (shared.clone(), state.clone(), thread::current());
        LIVE_HELPERS.fetch_add(1, Relaxed);
        let thread = helpers::start(move || {
            cpu_to_leave.into_iter().for_each(workers::leave_cpu);
            own_state.work(&shared);
            LIVE_HELPERS.fetch_sub(1, Relaxed);
            own_state.progress.store(FINISHED, Relaxed);
            watchdog.unpark();
        });
        let Some(thread) = thread else {
            LIVE_HELPERS.fetch_sub(1, Relaxed);
            return None;
        };
        Some(Self {
            state,
            thread,
            timeout_polls: helpers::idle().map_or(TIMEOUT_POLLS, |_| RESERVED_TIMEOUT_POLLS),
            last_progress: 0,
            blocked_polls: 0,
        })
    }

    fn is_finished(&self) -> bool {
        self.state.progress.load(Relaxed) == FINISHED || self.thread.has_exited()
    }

    fn is_worth_waiting_for(&self) -> bool {
        !self.is_finished() && self.blocked_polls < self.timeout_polls
    }

    /// Checks the helper's progress. Returns true the first time that it is found blocked on an
    /// item.
    fn poll(&mut self, job: &impl Job) -> bool {
        let progress = self.state.progress.load(Relaxed);
        if progress != self.last_progress || self.is_finished() {
            (self.last_progress, self.blocked_polls) = (progress, 0);
        } else if !self.state.is_runnable() {
            self.blocked_polls += 1;
            if self.blocked_polls == 1 && progress > 0 {
                job.on_blocked(progress - 1);
            }
            return self.blocked_polls == 1;
        }
        false
    }
}

/// Reads every item on `workers` helpers, and adds the rows to `arena`.
pub(crate) fn run<J: Job>(
    job: J,
    workers: usize,
    arena: &mut Arena,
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

    // The watchdog is about to sleep, so the last helper may stay on this CPU. The other helpers
    // move to other CPUs.
    let cpu = rustix::thread::sched_getcpu();
    let start = |number| Helper::start(&shared, (number < workers).then_some(cpu));
    let mut helpers: Vec<_> = (1..=workers).map_while(start).collect();
    let mut next_poll = Instant::now() + POLL_INTERVAL;
    while helpers.iter().any(Helper::is_worth_waiting_for) {
        thread::park_timeout(next_poll.saturating_duration_since(Instant::now()));
        if Instant::now() >= next_poll {
            next_poll = Instant::now() + POLL_INTERVAL;
            let newly_blocked: usize = helpers
                .iter_mut()
                .map(|helper| usize::from(helper.poll(&shared.job)))
                .sum();
            // Two new helpers for each that has blocked, so that their number grows exponentially
            // while reads keep hanging.
            let more = (2 * newly_blocked).min(unclaimed()).min(helper_budget());
            helpers.extend((0..more).map_while(|_| Helper::start(&shared, None)));
        }
    }

    let mut states = Vec::new();
    let has_failed_to_start = || helpers::idle().is_none() && helper_budget() > 0;
    if unclaimed() > 0 && (helpers.is_empty() || has_failed_to_start()) {
        // Items are left, and not because of the budget: thread creation failed. Read on this
        // thread: a listing that might hang is better than none.
        let state = Arc::new(WorkerProgress::default());
        state.work(&shared);
        states.push(state);
    }
    shared.next.fetch_max(len, Relaxed);
    for helper in helpers {
        if helper.is_finished() {
            helper.thread.join();
        }
        states.push(helper.state);
    }

    let mut outcomes = vec![Outcome::Stuck; len];
    for state in states {
        let output = std::mem::take(&mut *state.output());
        if let Some(error) = output.error {
            return Err(error);
        }
        let renumber = arena.adopt(output.arena);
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
        type Local = ();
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
        let times = [Duration::ZERO, Duration::MAX, POLL_INTERVAL * 5];
        let job = Sleeps(times.into_iter().cycle().take(60).collect());
        let mut arena = Arena::default();
        for (item, outcome) in run(job, 1, &mut arena).unwrap().into_iter().enumerate() {
            match outcome {
                Outcome::Read(row) => assert_eq!(usize::from(arena.get(row)[0]), item),
                outcome => assert_eq!((item % 3, outcome), (1, Outcome::Stuck)),
            }
        }
    }
}
