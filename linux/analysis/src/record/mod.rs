//! Taking the samples of a recording.
//!
//! ```text
//! Tracker --what changed--+--> Writer's table
//!                         +--> Inspector --notes-----+
//!                         +--> HostReader --metadata-+--> Writer::append
//! Events --> Collector --the tasks that ended--------+
//! ```
//!
//! [`throng_archive::recording`] has the format. Nothing here starts a thread, once
//! [`helpers`](throng_scan::helpers) have been reserved.

mod exits;
mod host;
mod pace;

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use throng_archive::Metadata;
use throng_archive::recording::{Contents, ExitList, Note, Summary, Table, Writer};
use throng_scan::changes::Tracker;
use throng_scan::events::Events;
use throng_scan::{Error, Snapshot, Tid};

use exits::Collector;
pub use host::FILES;
use host::HostReader;
pub(crate) use pace::Pace;

use crate::report::Inspector;

/// It holds the events of 2,000 processes, and wakes the recorder when it is a quarter full.
const EVENT_BUFFER_BYTES: usize = 4 << 20;

/// Samples this host.
pub struct Recorder {
    writer: Writer,
    has_arguments: bool,
    tracker: Tracker,
    /// How many CPUs were online. The BPF reader's programs are made for those, so a change needs new ones.
    cpus: Option<u32>,
    has_new_cpus: bool,
    /// The subscription, or why there is none.
    events: Result<Events, String>,
    /// How many events had been lost at the last sample.
    dropped: u64,
    exits: Collector,
    inspector: Inspector,
    host: HostReader,
}

/// A sample that has been taken, and is yet to be [written](Recorder::write).
pub struct Taken {
    /// The caller fills in its interval, its cost and the resident size.
    pub summary: Summary,
    /// The caller fills in the names of accounts and terminals, and what else is not in `/proc`.
    pub metadata: Metadata,
    /// The tasks that have ended.
    pub exits: ExitList,
    notes: Vec<Note>,
}

impl Recorder {
    /// Prepares to record to `writer`.
    ///
    /// # Errors
    /// `/proc` cannot be read, or BPF was demanded and cannot be used.
    pub fn new(writer: Writer, has_arguments: bool) -> Result<Self, Error> {
        Ok(Self {
            writer,
            has_arguments,
            tracker: Tracker::new(has_arguments)?,
            cpus: None,
            has_new_cpus: false,
            events: Events::open(EVENT_BUFFER_BYTES),
            dropped: 0,
            exits: Collector::new(has_arguments),
            inspector: Inspector::new(),
            host: HostReader::new(has_arguments),
        })
    }

    /// Why tasks are read through `/proc`, if they are.
    pub fn why_no_bpf(&self) -> Option<&str> {
        self.tracker.why_no_bpf()
    }

    /// Why the tasks that no sample shows are missed, if they are.
    pub fn why_no_events(&self) -> Option<&str> {
        self.events.as_ref().err().map(String::as_str)
    }

    /// A descriptor whose readers are woken when it is time to [`drain`](Self::drain).
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.events.as_ref().ok().map(AsFd::as_fd)
    }

    /// Takes the events that wait, before their buffer is full.
    pub fn drain(&mut self) {
        if let Ok(events) = &mut self.events {
            events.drain(|event| self.exits.add(&event, self.writer.table(), &self.tracker));
        }
    }

    /// The living tasks, as of the last sample.
    pub fn table(&self) -> &Table {
        self.writer.table()
    }

    /// The records that the last sample read.
    pub fn changed(&self) -> Option<&Snapshot> {
        self.tracker.changed()
    }

    /// The writer.
    pub fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }

    /// Takes a sample.
    ///
    /// # Errors
    /// The scan fails. The next sample makes up for it.
    pub fn take(&mut self) -> Result<Taken, Error> {
        let gone = match self.has_new_cpus {
            true => self.scan_afresh()?,
            false => self.tracker.scan()?,
        };
        // The table still has the last values of the tasks that have ended.
        self.drain();
        let changed = self.tracker.changed().expect("the scan has succeeded");
        let (update, host) = (
            throng_scan::changes::Update { changed, gone },
            changed.host(),
        );
        if self.events.is_err() {
            self.exits
                .add_gone(&update.gone, self.writer.table(), host.uptime);
        }
        let (exits, left_out) = self.exits.take(self.writer.table(), &self.tracker);
        self.host.note_gone(&update.gone, self.writer.table());
        self.writer.update(changed.iter(), &update.gone);

        let mut summary = Summary::at(host.booted + host.uptime, host.uptime, Duration::ZERO);
        let metadata = self.host.read(changed, self.writer.table(), &mut summary);
        self.has_new_cpus = self
            .cpus
            .replace(metadata.cpus)
            .is_some_and(|before| before != metadata.cpus);
        let dropped = self.events.as_ref().map_or(0, Events::dropped);
        let lost = dropped - std::mem::replace(&mut self.dropped, dropped);
        summary.dropped = u32::try_from(lost)
            .unwrap_or(u32::MAX)
            .saturating_add(left_out);

        let mut notes = self.inspector.inspect(&update, self.writer.table());
        notes.extend(self.why_no_events().map(|cause| Note::NoEvents {
            cause: cause.into(),
        }));
        Ok(Taken {
            summary,
            metadata,
            exits,
            notes,
        })
    }

    /// Begins a new series of scans, and returns the threads that have gone.
    fn scan_afresh(&mut self) -> Result<Vec<Tid>, Error> {
        let mut tracker = Tracker::new(self.has_arguments)?;
        tracker.scan()?;
        let found = tracker.changed().into_iter().flat_map(Snapshot::iter);
        let found = HashSet::<Tid>::from_iter(found.map(|task| task.tid));
        self.tracker = tracker;
        Ok(self
            .table()
            .numbers()
            .map(|task| task.tid)
            .filter(|tid| !found.contains(tid))
            .collect())
    }

    /// Lists the tasks that have ended in the next sample, without waiting to learn the CPU time that
    /// exiting took them. It is for the last sample.
    pub fn stop_waiting(&mut self) {
        self.exits.stop_waiting();
    }

    /// Appends the sample that was taken last.
    ///
    /// # Errors
    /// As for [`Writer::append`].
    pub fn write(&mut self, taken: &Taken) -> io::Result<()> {
        self.tracker.forget_changed();
        let Taken {
            summary,
            metadata,
            exits,
            notes,
        } = taken;
        self.writer.append(&Contents {
            summary: *summary,
            metadata,
            notes,
            exits,
        })
    }
}
