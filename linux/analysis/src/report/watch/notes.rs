//! What a recorder looks up after each sample, so that a report can be made from its recording.

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::ARCH;
use std::time::Duration;

use throng_archive::recording::{LockId, Note, Table};
use throng_scan::changes::Update;
use throng_scan::{Fields, Pid, ProcDir, Task, Tid};

use super::{blocked, details, locks};
use crate::record::Pace;
use crate::report::history::{History, Object, Sighting};
use crate::report::words::text;

/// How many samples the history holds before it restarts.
const WINDOW_SAMPLES: usize = 5;
/// After this many, searches that were given up are tried again.
const RETRY_SAMPLES: u64 = 60;

/// What the history needs of each task. It is never judged, so it can do without the rest.
const FIELDS: Fields = (History::FIELDS.difference(
    Fields::RESIDENT
        .union(Fields::SHARED)
        .union(Fields::SEGMENTS),
))
.union(Fields::DESCRIPTORS);

/// Makes the notes of a series of samples.
pub(crate) struct Inspector {
    history: History,
    samples: u64,
    locks: locks::Finder,
    /// The POSIX locks for writing that were held when they were last listed.
    write_locks: BTreeSet<(Pid, u64)>,
    /// The full pipes and the polled locks, which are looked for only at the end of some windows.
    lasting: Vec<Note>,
    lasting_pace: Pace,
}

impl Inspector {
    pub fn new() -> Self {
        Self {
            history: History::new(ARCH, vec![Pid(std::process::id())]),
            samples: 0,
            locks: locks::Finder::default(),
            write_locks: BTreeSet::new(),
            lasting: Vec::new(),
            lasting_pace: Pace::new(Duration::from_millis(2), 12),
        }
    }

    /// `table` has had the update.
    pub fn inspect(&mut self, update: &Update<'_>, table: &Table) -> Vec<Note> {
        let (history, time) = (&mut self.history, update.changed.host().uptime);
        self.samples += 1;
        match self.samples {
            // The first scan takes much memory, which the history can reuse if it begins with the second.
            1 => return Vec::new(),
            2 => history.add_sample(time, table.tasks().map(reduced)),
            _ => history.add_changes(
                time,
                update.changed.iter_with(FIELDS).map(reduced),
                update.gone.iter().copied(),
            ),
        }
        if self.samples.is_multiple_of(RETRY_SAMPLES) {
            self.locks = locks::Finder::default();
        }

        let sightings = self.locks.find(history).into_iter();
        let mut notes = Vec::from_iter(sightings.map(|found| lock_note(found, false)));
        notes.extend(affinity_notes(history));
        notes.extend(
            details::open_files(history)
                .into_iter()
                .map(|file| Note::File {
                    pid: file.pid.0,
                    fd: file.descriptor,
                    target: text(&file.target).into(),
                    position: file.position,
                }),
        );
        if history.samples() > WINDOW_SAMPLES {
            self.lasting_pace.run(|| {
                let pipes = blocked::full_pipes(history, &ProcDir::default()).into_iter();
                self.lasting = Vec::from_iter(pipes.map(|(target, pipe)| Note::Pipe {
                    target: text(&target).into(),
                    writers: numbers(&pipe.writers),
                    readers: pipe.readers.iter().map(|pid| pid.0).collect(),
                }));
                let polled = blocked::polled_locks(history, &mut self.write_locks).into_iter();
                self.lasting
                    .extend(polled.map(|found| lock_note(found, true)));
            });
            history.restart();
        }
        notes.extend(self.lasting.iter().cloned());
        notes
    }
}

fn reduced(mut task: Task<'_>) -> Task<'_> {
    task.fields &= FIELDS;
    task
}

fn numbers(tids: &[Tid]) -> Vec<u32> {
    tids.iter().map(|tid| tid.0).collect()
}

fn lock_note((object, sighting): (Object, Sighting), polled: bool) -> Note {
    Note::Lock {
        lock: match object {
            Object::Mutex { process, address } => LockId::Mutex {
                pid: process.map(|pid| pid.0),
                address,
            },
            Object::File { inode } => LockId::File { inode },
            Object::Semaphore { id } => LockId::Semaphore { id },
        },
        waiters: numbers(&sighting.waiters),
        holder: sighting.holder.map(|tid| tid.0),
        path: sighting.path.map(|path| text(&path).into()),
        polled,
    }
}

/// Most threads may use the same CPUs as the recorder, so those are not listed.
fn affinity_notes(history: &History) -> impl Iterator<Item = Note> + use<> {
    let mut by_cpus: BTreeMap<Vec<u32>, Vec<u32>> = BTreeMap::new();
    for (tid, cpus) in details::affinities(history) {
        by_cpus.entry(cpus).or_default().push(tid.0);
    }
    let own = throng_scan::inspect::allowed_cpus(Tid(std::process::id()));
    if let Some(tids) = own.and_then(|cpus| by_cpus.get_mut(&cpus)) {
        tids.clear();
    }
    (by_cpus.into_iter()).map(|(cpus, tids)| Note::Affinity { cpus, tids })
}
