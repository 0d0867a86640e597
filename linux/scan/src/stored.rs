//! Records that were taken earlier, kept so that a [`Scan`] can run over them.
//!
//! Each record has two rows. The first holds what its leader has of [`INHERITED`], and is shared by a whole
//! process. The second holds the rest, and whatever a thread has that differs.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use throng_procfs::table::INHERITED;
use throng_procfs::table::TAKES_MMAP_LOCK;
use throng_procfs::{Fields, Pid, Subject, Task};

use crate::pages::{Pages, RowId};
use crate::snapshot::{Entry, Place, Rows, Table};
use crate::{Host, Scan, Scope, packed};

/// A host that had been up for `uptime` at `time`, unless that is past what a clock holds.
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

/// Takes records in any order.
#[derive(Default)]
pub struct Builder {
    pages: Pages,
    /// Each with its place among its process's threads.
    entries: Vec<(u32, Entry)>,
    models: HashMap<Pid, RowId>,
    row: Vec<u8>,
}

impl Builder {
    /// Adds a record. A leader is added as a process, and then as a thread if it differs as one.
    pub fn push(&mut self, task: &Task<'_>, place: u32) {
        let shared = match task.subject {
            Subject::Process => task.fields & INHERITED,
            Subject::Thread => Fields::empty(),
        };
        let [process_row, row] =
            [shared, task.fields - shared].map(|fields| self.pack(task, fields));
        let Task {
            pid, tid, subject, ..
        } = *task;
        let entry = Entry {
            place: Place { pid, tid, subject },
            row,
            process_row,
            has_memory: true,
        };
        self.entries.push((place, entry));
    }

    /// Has the threads of this process, but for its leader, inherit from this record.
    pub fn push_model(&mut self, model: &Task<'_>) {
        let row = self.pack(model, model.fields & INHERITED);
        self.models.insert(model.pid, row);
    }

    fn pack(&mut self, task: &Task<'_>, fields: Fields) -> RowId {
        self.row.clear();
        packed::pack(task, fields, &mut self.row);
        packed::finish(&mut self.row);
        self.pages.push(&self.row)
    }

    /// `stuck` are the processes that blocked a read.
    pub fn finish(mut self, host: Host, mut stuck: Vec<Pid>) -> Stored {
        self.entries
            .sort_unstable_by_key(|&(order, Entry { place, .. })| {
                (
                    place.pid,
                    place.subject == Subject::Thread,
                    place.tid.0 != place.pid.0,
                    order,
                    place.tid,
                )
            });
        let mut entries = Vec::with_capacity(self.entries.len());
        for family in self.entries.chunk_by(|a, b| a.1.place.pid == b.1.place.pid) {
            let (first, mut threads) =
                (family[0].1, family.iter().map(|thread| thread.1).peekable());
            if threads
                .next_if(|entry| entry.place.subject == Subject::Process)
                .is_none()
            {
                entries.extend(threads);
                continue;
            }
            let place = Place::thread(first.place.pid, first.place.tid);
            let leader = threads
                .next_if(|entry| entry.place == place)
                .unwrap_or(Entry { place, ..first });
            entries.push(first);
            entries.extend(threads.peek().map(|_| Entry {
                process_row: first.process_row,
                ..leader
            }));
            let process_row = self
                .models
                .get(&place.pid)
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
            pages: Arc::new(self.pages),
            host,
            stuck,
        }
    }
}

/// The records, as [`Scope::ProcessesAndThreads`] has them. A thread's leader may be missing.
pub struct Stored {
    pages: Arc<Pages>,
    entries: Vec<Entry>,
    pub(crate) host: Host,
    stuck: Vec<Pid>,
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} stored records", self.entries.len())
    }
}

impl Stored {
    /// What `scan` would have found.
    pub(crate) fn table(&self, scan: &Scan, fields: Fields) -> Table {
        let is_wanted = |pid: &Pid| {
            scan.pids
                .as_ref()
                .is_none_or(|pids| pids.binary_search(pid).is_ok())
        };
        let mut entries = Vec::new();
        for family in self.entries.chunk_by(|a, b| a.place.pid == b.place.pid) {
            if !is_wanted(&family[0].place.pid) {
                continue;
            }
            entries.extend(family.iter().filter_map(|&entry| {
                let Place { pid, tid, subject } = entry.place;
                let place = match (scan.scope, subject) {
                    (Scope::Processes, Subject::Thread) => None,
                    (Scope::ProcessesAndOtherThreads, Subject::Thread) if tid.0 == pid.0 => None,
                    (Scope::Threads, Subject::Process) => {
                        (family.len() == 1).then(|| Place::thread(pid, tid))
                    }
                    _ => Some(entry.place),
                };
                Some(Entry {
                    place: place?,
                    ..entry
                })
            }));
        }
        let stuck = self
            .stuck
            .iter()
            .copied()
            .filter(|pid| is_wanted(pid) && fields.intersects(TAKES_MMAP_LOCK));
        Table {
            entries,
            rows: Rows::Stored(self.pages.clone()),
            stuck: stuck.collect(),
            ..Table::default()
        }
    }
}
