//! Reading many tasks' files under the watchdog, and trying again without the files that hang.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use throng_procfs::Pid;

use crate::files::{FileReader, Found, Root};
use crate::hung::{CurrentRead, HungProcesses, Identity};
use crate::second_pass::Request;
use crate::snapshot::Table;
use crate::watchdog::{self, Job, Outcome};
use crate::{Error, packed};

/// Reading uses one worker for each this many requests.
const REQUESTS_PER_WORKER: usize = 48;
/// How often a request is tried again: once for each kind of [`Lock`](throng_procfs::table::Lock)
/// that it can hang on, and once if it was put off.
const MAX_RETRIES: usize = 4;

/// Reads each request into a row of `table.arena`, and adds to `table.stuck`.
pub(crate) fn run(
    table: &mut Table,
    root: &Arc<Root>,
    requests: Vec<Request>,
) -> Result<Vec<Outcome>, Error> {
    let mut hung = HungProcesses::find(root);
    let (mut outcomes, mut unread) = attempt(table, root, requests, &mut hung, Attempt::First)?;
    for _ in 0..MAX_RETRIES {
        if unread.is_empty() {
            break;
        }
        let again;
        (again, unread) = attempt(table, root, unread, &mut hung, Attempt::Retry)?;
        let stuck = outcomes.iter_mut().filter(|old| **old == Outcome::Stuck);
        stuck.zip(again).for_each(|(old, new)| *old = new);
    }
    table
        .stuck
        .extend(unread.iter().map(|request| request.key.pid));
    Ok(outcomes)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    /// While a helper is blocked on a process, that process's other requests are put off.
    First,
    /// Nothing is put off, so that a process that is merely slow is read in the end.
    Retry,
}

/// Reads the requests once, without the files that are known to hang, and adds to `hung` those that
/// do. Returns each outcome, and the requests whose outcome is [`Outcome::Stuck`].
fn attempt(
    table: &mut Table,
    root: &Arc<Root>,
    mut requests: Vec<Request>,
    hung: &mut HungProcesses,
    attempt: Attempt,
) -> Result<(Vec<Outcome>, Vec<Request>), Error> {
    if !hung.is_empty() {
        for Request { key, fields } in &mut requests {
            if let Some(instead) = hung.instead_of(key.pid, *fields) {
                *fields = instead;
                table.stuck.push(key.pid);
            }
        }
    }
    let workers = root.workers(requests.len(), REQUESTS_PER_WORKER);
    let job = Arc::new(FileJob {
        root: root.clone(),
        requests,
        attempt,
        last_blocked: AtomicU32::new(0),
        notes: Mutex::default(),
    });
    let mut outcomes = watchdog::run(job.clone(), workers, &mut table.arena)?;

    let notes = std::mem::take(&mut *job.notes());
    for item in notes.put_off {
        outcomes[item] = Outcome::Stuck;
    }
    for helper in notes.workers.iter().filter_map(Weak::upgrade) {
        if let Some((item, file)) = helper.get() {
            let pid = job.requests[item].key.pid;
            let identity = notes.identities.get(&item).cloned();
            hung.add(pid, identity, file, &helper);
            table.stuck.push(pid);
        }
    }
    let unread = (job.requests.iter().zip(&outcomes))
        .filter(|(_, outcome)| **outcome == Outcome::Stuck)
        .map(|(request, _)| *request)
        .collect();
    Ok((outcomes, unread))
}

/// Reads each request from the files of `/proc`.
struct FileJob {
    root: Arc<Root>,
    requests: Vec<Request>,
    attempt: Attempt,
    /// The highest PID on which a helper has blocked, or 0. Requests come in ascending order of
    /// PID, so no other blocked process has any left.
    last_blocked: AtomicU32,
    notes: Mutex<Notes>,
}

/// What the workers and the watchdog have noted during a [`FileJob`].
#[derive(Default)]
struct Notes {
    workers: Vec<Weak<CurrentRead>>,
    /// By item, the processes on which helpers have blocked. Each is identified as soon as the
    /// helper blocks, since its PID may be another's by the time that the helper is abandoned.
    identities: BTreeMap<usize, Identity>,
    /// The items that were not read, because a helper had blocked on the same process.
    put_off: Vec<usize>,
}

impl FileJob {
    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Job for Arc<FileJob> {
    type Local = FileReader;

    fn len(&self) -> usize {
        self.requests.len()
    }

    fn worker(&self) -> Self::Local {
        let files = FileReader::new(self.root.clone());
        self.notes().workers.push(Arc::downgrade(&files.current));
        files
    }

    fn read(&self, files: &mut FileReader, item: usize, row: &mut Vec<u8>) -> Result<(), Error> {
        let Request { key, fields } = self.requests[item];
        if key.pid == Pid(self.last_blocked.load(Relaxed)) {
            self.notes().put_off.push(item);
            return Ok(());
        }
        files.current.begin(item);
        let found = files.read(key, fields, row);
        files.current.end();
        match found? {
            Found::Present => packed::finish(row),
            Found::Gone => row.clear(),
        }
        Ok(())
    }

    fn on_blocked(&self, item: usize) {
        let pid = self.requests[item].key.pid;
        if self.attempt == Attempt::First {
            self.last_blocked.fetch_max(pid.0, Relaxed);
        }
        if let Some(identity) = Identity::of(&self.root, pid) {
            self.notes().identities.insert(item, identity);
        }
    }
}
