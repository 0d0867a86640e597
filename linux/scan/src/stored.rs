//! Records that were loaded from a snapshot file, in a form that a [`Scan`] can run over.
//!
//! Each record has two rows. `process_row` holds its process's [`INHERITED`] fields: those that a
//! thread usually has in common with its process. All threads of the process share that row. `row`
//! holds the other fields, and any inherited field in which this thread differs.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use throng_procfs::table::INHERITED;
use throng_procfs::table::TAKES_MMAP_LOCK;
use throng_procfs::{Fields, Pid, Subject, Task};

use crate::arena::RowId;
use crate::snapshot::{Entry, RowFormat, Table, TaskKey};
use crate::stored_rows::{Rows, RowsBuilder};
use crate::{Host, Scan, Scope};

/// Describes a host that had been up for `uptime` at the Unix time `time`. Returns `None` if its
/// boot time is out of range.
pub fn host(
    time: Duration,
    uptime: Duration,
    memory_kib: Option<u64>,
    pid_max: Option<u32>,
) -> Option<Host> {
    Some(Host {
        booted: SystemTime::UNIX_EPOCH
            .checked_add(time)?
            .checked_sub(uptime)?,
        uptime,
        memory_kib,
        pid_max,
    })
}

/// Collects records, in any order, into a [`Stored`].
#[derive(Default)]
pub struct Builder {
    rows: RowsBuilder,
    /// The records so far, each with its position among its process's threads.
    entries: Vec<(u32, Entry)>,
    /// The rows from `push_thread_defaults`.
    thread_defaults: HashMap<Pid, RowId>,
}

impl Builder {
    /// Adds a record. `position` orders a thread among those of its process. Add a leader as a
    /// process, and again as a thread only if its values as a thread differ. Nothing is compared
    /// here: for a thread, the caller leaves out of `task.fields` the inherited fields that equal
    /// its process's.
    pub fn push(&mut self, task: &Task<'_>, position: u32) {
        let shared = match task.subject {
            Subject::Process => task.fields & INHERITED,
            Subject::Thread => Fields::empty(),
        };
        let [process_row, row] =
            [shared, task.fields - shared].map(|fields| self.rows.push(task, fields));
        let Task {
            pid, tid, subject, ..
        } = *task;
        let entry = Entry {
            key: TaskKey { pid, tid, subject },
            row,
            process_row,
            // Even for a kernel thread or a zombie. A stored record gets no second pass, so the
            // flag has no effect.
            has_mm: true,
        };
        self.entries.push((position, entry));
    }

    /// Makes the threads of this process, other than its leader, inherit from `defaults` and not
    /// from the process's record. This is needed once the leader has exited, because the process's
    /// record then lacks the address space that the other threads still have.
    pub fn push_thread_defaults(&mut self, defaults: &Task<'_>) {
        let row = self.rows.push(defaults, defaults.fields & INHERITED);
        self.thread_defaults.insert(defaults.pid, row);
    }

    /// The former name of [`push_thread_defaults`](Self::push_thread_defaults).
    #[deprecated(note = "renamed to `push_thread_defaults`")]
    pub fn push_model(&mut self, defaults: &Task<'_>) {
        self.push_thread_defaults(defaults);
    }

    /// About how much memory the records take so far.
    pub fn bytes(&self) -> usize {
        self.rows.bytes + size_of_val(&self.entries[..])
    }

    /// Sorts the records into the order of a scan. `stuck` are the processes for which a read hung.
    pub fn finish(mut self, host: Host, mut stuck: Vec<Pid>) -> Stored {
        self.entries
            .sort_unstable_by_key(|&(position, Entry { key, .. })| {
                (
                    key.pid,
                    key.subject == Subject::Thread,
                    key.tid.0 != key.pid.0,
                    position,
                    key.tid,
                )
            });
        let mut entries = Vec::with_capacity(self.entries.len());
        for records in self.entries.chunk_by(|a, b| a.1.key.pid == b.1.key.pid) {
            let (first, mut threads) = (
                records[0].1,
                records.iter().map(|thread| thread.1).peekable(),
            );
            if threads
                .next_if(|entry| entry.key.subject == Subject::Process)
                .is_none()
            {
                // The leader is missing, so these threads have nothing to inherit from.
                entries.extend(threads);
                continue;
            }
            let key = TaskKey::thread(first.key.pid, first.key.tid);
            let leader = threads
                .next_if(|entry| entry.key == key)
                .unwrap_or(Entry { key, ..first });
            entries.push(first);
            // The leader gets a thread record only if its process has other threads.
            entries.extend(threads.peek().map(|_| Entry {
                process_row: first.process_row,
                ..leader
            }));
            let process_row = self
                .thread_defaults
                .get(&key.pid)
                .copied()
                .unwrap_or(first.process_row);
            entries.extend(threads.map(|entry| Entry {
                process_row,
                ..entry
            }));
        }
        stuck.sort_unstable();
        Stored {
            entries,
            rows: Arc::new(self.rows.rows),
            host,
            stuck,
            is_list: false,
        }
    }

    /// Keeps the records in the order of the `key`s of their positions, each with only its own fields. They need not
    /// be of one moment, so a PID may occur more than once.
    pub fn finish_list<K: Ord>(mut self, host: Host, key: impl Fn(u32) -> K) -> Stored {
        self.entries.sort_by_key(|&(position, _)| key(position));
        Stored {
            entries: self.entries.into_iter().map(|(_, entry)| entry).collect(),
            rows: Arc::new(self.rows.rows),
            host,
            stuck: Vec::new(),
            is_list: true,
        }
    }
}

/// Stored records, in the order of [`Scope::ProcessesAndThreads`]. A thread's leader may be
/// missing.
pub struct Stored {
    rows: Arc<Rows>,
    entries: Vec<Entry>,
    pub(crate) host: Host,
    stuck: Vec<Pid>,
    /// Whether they came from [`Builder::finish_list`].
    is_list: bool,
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} stored records", self.entries.len())
    }
}

impl Stored {
    fn has_threads(&self, process: Entry) -> bool {
        let mut task = Task::default();
        self.rows.unpack(process.process_row, &mut task);
        task.threads > 1
    }

    /// The records that `scan` would have found on the original host.
    pub(crate) fn table(&self, scan: &Scan, fields: Fields) -> Table {
        let is_wanted = |pid: &Pid| {
            scan.pids
                .as_ref()
                .is_none_or(|pids| pids.binary_search(pid).is_ok())
        };
        let mut entries = Vec::new();
        for records in (self.entries).chunk_by(|a, b| !self.is_list && a.key.pid == b.key.pid) {
            if !is_wanted(&records[0].key.pid) {
                continue;
            }
            entries.extend(records.iter().filter_map(|&entry| {
                let TaskKey { pid, tid, subject } = entry.key;
                let key = match (scan.scope, subject) {
                    (Scope::Processes, Subject::Thread) => None,
                    (Scope::ProcessesAndOtherThreads, Subject::Thread) if tid.0 == pid.0 => None,
                    // A single-threaded process has no thread record, so its process record is used
                    // as one.
                    (Scope::Threads, Subject::Process) => {
                        let is_alone =
                            records.len() == 1 && !(self.is_list && self.has_threads(entry));
                        is_alone.then(|| TaskKey::thread(pid, tid))
                    }
                    _ => Some(entry.key),
                };
                Some(Entry { key: key?, ..entry })
            }));
        }
        // A live scan would most likely have hung only if it read a file that takes `mmap_lock`.
        let stuck = self
            .stuck
            .iter()
            .copied()
            .filter(|pid| is_wanted(pid) && fields.intersects(TAKES_MMAP_LOCK));
        Table {
            entries,
            row_format: RowFormat::Stored(self.rows.clone()),
            stuck: stuck.collect(),
            ..Table::default()
        }
    }
}
