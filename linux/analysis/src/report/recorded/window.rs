//! Filling a [`History`] from some samples of a recording.

use std::time::SystemTime;

use throng_archive::SnapshotFile;
use throng_archive::recording::{LockId, Note, Player, Sample};
use throng_scan::{Pid, Tid};

use crate::limits;
use crate::report::history::{Births, FullPipe, History, Object, Sighting, Thread};
use crate::report::{Error, Reading};

/// One sample, apart from its player.
pub struct Moment {
    pub sample: Sample,
    file: SnapshotFile,
    notes: Vec<Note>,
}

impl Moment {
    pub fn whole(player: &Player) -> Result<Self, Error> {
        Self::of(player, player.snapshot(String::new()))
    }

    pub fn without_threads(player: &Player) -> Result<Self, Error> {
        Self::of(player, player.processes())
    }

    fn of(player: &Player, file: Result<SnapshotFile, String>) -> Result<Self, Error> {
        Ok(Self {
            sample: *player.sample(),
            file: file.map_err(Error::Recording)?,
            notes: player.notes().collect(),
        })
    }

    fn limits(&self) -> Result<limits::Report, Error> {
        let query = limits::Query::new(&self.file).observer(self.file.metadata().taken_by);
        query.run().map_err(Error::Limits)
    }
}

pub struct Window {
    pub history: History,
    /// Those that the history has.
    pub samples: Vec<Sample>,
    /// The CPUs of the runnable threads that no note names.
    usual_cpus: Option<Vec<u32>>,
    /// How many of the history's processes are known to have their cgroups' first figures in it.
    known_processes: usize,
}

impl Window {
    /// Begins with a whole sample.
    pub fn new(first: &Moment) -> Result<Self, Error> {
        let metadata = first.file.metadata();
        let mut window = Self {
            history: History::new(&metadata.architecture, Vec::from_iter(metadata.taken_by)),
            samples: Vec::new(),
            usual_cpus: None,
            known_processes: 0,
        };
        window.add_whole(first);
        let history = &mut window.history;
        let has_events = !(first.notes.iter()).any(|note| matches!(note, Note::NoEvents { .. }));
        history.is_recorded = true;
        history.births = has_events.then(Births::default);
        (history.host[0], history.limits[0]) = (Reading::of(&first.file), first.limits()?.limits);
        history.add_new_cgroups(&metadata.cgroup_fs);
        window.known_processes = history.processes.len();
        Ok(window)
    }

    /// Adds a whole sample, however long after the last it is.
    pub fn add_whole(&mut self, moment: &Moment) {
        (self.history).add_sample(moment.sample.summary.uptime, moment.file.snapshot().iter());
        self.add_notes(moment.sample, moment.notes.iter().cloned());
    }

    /// Adds the sample that the player has just moved to from the last.
    pub fn add_next(&mut self, player: &mut Player) -> Result<(), Error> {
        let (history, table) = (&mut self.history, player.table());
        // A process that is left with one thread loses only the record of that thread.
        let gone = player
            .gone()
            .map(|(tid, _)| tid)
            .filter(|&tid| table.thread(tid).is_none());
        let (changed, counted) = player.changed_and_counted();
        history.add_changes(player.sample().summary.uptime, changed, gone);
        history.add_counters(counted);
        let is_in_new_cgroup = (history.processes[self.known_processes..].iter())
            .any(|one| !one.cgroup.is_empty() && !history.cgroups.contains_key(&one.cgroup));
        self.known_processes = history.processes.len();
        if is_in_new_cgroup {
            history.add_new_cgroups(&player.metadata().map_err(Error::Recording)?.cgroup_fs);
        }
        let start = history.start();
        if let Some(births) = &mut history.births {
            let exited = player.exits().map_err(Error::Recording)?;
            exited.for_each(|task, exit| births.add_recorded(task, exit, start));
        }
        self.add_notes(*player.sample(), player.notes());
        Ok(())
    }

    /// Adds what the notes say of the last sample alone.
    fn add_notes(&mut self, sample: Sample, notes: impl Iterator<Item = Note>) {
        let history = &mut self.history;
        self.samples.push(sample);
        history.count_lock_waits();
        for note in notes {
            match note {
                Note::Affinity { cpus, tids } if tids.is_empty() => self.usual_cpus = Some(cpus),
                Note::Affinity { cpus, tids } => {
                    for tid in tids {
                        history
                            .thread_mut(Tid(tid))
                            .into_iter()
                            .for_each(|one| one.allowed_cpus = Some(cpus.clone()));
                    }
                }
                Note::File {
                    pid,
                    fd,
                    target,
                    position,
                } => {
                    if let Some(process) = history.process_mut(Pid(pid)) {
                        process.add_file(fd, target.into(), position);
                    }
                }
                Note::Lock { polled: false, .. } => {
                    if let Some((object, sighting)) = sighting(history, note) {
                        history.add_lock(object, sighting);
                    }
                }
                Note::Lock { .. } | Note::Pipe { .. } | Note::NoEvents { .. } => {}
            }
        }
    }

    /// Adds what only the last sample gives, so that the history can be judged.
    pub fn complete(&mut self, last: &Moment) -> Result<(), Error> {
        let (history, metadata) = (&mut self.history, last.file.metadata());
        history.settle();
        history.host[1] = Reading::of(&last.file);
        history.add_new_cgroups(&metadata.cgroup_fs);
        history.read_cgroups_again(&metadata.cgroup_fs);
        history.add_last_limits(last.limits()?);
        history.note_what_is_hidden();
        let may_have_waited = |one: &&mut Thread| one.allowed_cpus.is_none() && one.last_ran > 0;
        for thread in history.threads.iter_mut().filter(may_have_waited) {
            thread.allowed_cpus.clone_from(&self.usual_cpus);
        }
        for note in last.notes.iter().cloned() {
            match note {
                Note::Lock { polled: true, .. } => {
                    if let Some((object, sighting)) = sighting(history, note) {
                        history.add_polled_lock(object, sighting);
                    }
                }
                Note::Pipe {
                    target,
                    writers,
                    readers,
                } => {
                    let is_writing =
                        |tid: &Tid| history.thread(*tid).is_some_and(Thread::is_blocked_writing);
                    let pipe = FullPipe {
                        writers: writers.into_iter().map(Tid).filter(is_writing).collect(),
                        readers: readers
                            .into_iter()
                            .map(Pid)
                            .filter(|&pid| history.process(pid).is_some())
                            .collect(),
                    };
                    history
                        .full_pipes
                        .extend((!pipe.writers.is_empty()).then(|| (target.into(), pipe)));
                }
                Note::NoEvents { cause } => history.note_no_events(&cause),
                _ => {}
            }
        }
        Ok(())
    }

    /// Makes the last sample the first of the next window.
    pub fn restart(&mut self, last: Moment) {
        self.history.restart();
        self.samples.clear();
        self.add_notes(last.sample, last.notes.into_iter());
        self.known_processes = self.history.processes.len();
    }

    /// The times of its first and last samples.
    pub fn edges(&self) -> [SystemTime; 2] {
        [0, self.samples.len() - 1].map(|index| self.samples[index].summary.time)
    }
}

/// What a note says of a lock, as far as the history has its threads.
fn sighting(history: &History, note: Note) -> Option<(Object, Sighting)> {
    let Note::Lock {
        lock,
        waiters,
        holder,
        path,
        ..
    } = note
    else {
        return None;
    };
    let object = match lock {
        LockId::Mutex { pid, address } => Object::Mutex {
            process: pid.map(Pid),
            address,
        },
        LockId::File { inode } => Object::File { inode },
        LockId::Semaphore { id } => Object::Semaphore { id },
    };
    let known = |tid| history.thread(Tid(tid)).map(|one| one.tid);
    let waiters = Vec::from_iter(waiters.into_iter().filter_map(known));
    let sighting = Sighting {
        waiters,
        holder: holder.and_then(known),
        path: path.map(Vec::from),
    };
    (!sighting.waiters.is_empty()).then_some((object, sighting))
}
