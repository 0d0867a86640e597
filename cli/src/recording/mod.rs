//! The snapshot file: JSON Lines, as `docs/snapshots.md` gives them.
//!
//! ```text
//!                       +-- header, evidence --+
//! Facts, Snapshot --> write                   read --> Recording
//!                       +------- members ------+
//! ```
//!
//! [`header`], [`evidence`] and [`members`] each spell their part of the file in both directions. [`source`] makes
//! bytes into lines, and [`line`] a line into keys and values. [`lineage`] finds what no file may hold.
//!
//! Every release reads every earlier version. A key or a type of line can be added without a new version, since
//! readers pass over those that they do not know.

mod evidence;
mod header;
mod line;
mod lineage;
mod members;
mod read;
mod source;
mod write;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use throng_scan::stored::Stored;
use throng_scan::{Device, Fields, Host, Pid, Scan, Scope, Snapshot, Subject, Task, Tid};

use crate::locale::Names;
pub use read::load;
#[cfg(any(fuzzing, test))]
pub use read::parse;
pub use write::{Packing, write};

/// What only `/proc` has, at the cost of a score of files for each task.
pub const DETAILS: Fields = Fields::ADDRESSES
    .union(Fields::SEGMENTS)
    .union(Fields::GROUPS)
    .union(Fields::SIGNALS)
    .union(Fields::INNER_IDS)
    .union(Fields::EXE)
    .union(Fields::CGROUP)
    .union(Fields::WCHAN)
    .union(Fields::LABEL)
    .union(Fields::OOM)
    .union(Fields::IO)
    .union(Fields::NAMESPACES)
    .union(Fields::LOGIN_USER)
    .union(Fields::AUTOGROUP);

/// Those of them in which a thread can differ from its leader.
const THREAD_DETAILS: Fields = DETAILS.difference(
    Fields::ADDRESSES
        .union(Fields::SEGMENTS)
        .union(Fields::EXE)
        .union(Fields::OOM)
        .union(Fields::AUTOGROUP),
);

/// A file that has been read.
#[derive(Debug)]
pub struct Recording {
    /// For messages.
    pub title: String,
    pub facts: Facts,
    tasks: Arc<Stored>,
}

/// All that a file holds beside its tasks.
#[derive(Clone, Debug)]
pub struct Facts {
    pub host: Host,
    pub host_name: Vec<u8>,
    /// As Rust names it. System calls go by its numbers.
    pub architecture: String,
    /// Of the host's time zone, in seconds east.
    pub utc_offset: i32,
    pub cpus: u32,
    pub page_bytes: u32,
    /// The process that took it, if that is among its tasks.
    pub taker: Option<Pid>,
    pub logins: u32,
    pub has_arguments: bool,
    pub has_proportional_sizes: bool,
    pub has_thread_details: bool,
    pub names: Names,
    pub terminals: BTreeMap<Device, String>,
    pub numa_nodes: Vec<NumaRun>,
    /// The processes that blocked a read.
    pub blocked: Vec<Pid>,
    /// Files about the whole host, by their paths within `/proc`.
    pub files: BTreeMap<String, Vec<u8>>,
    pub cgroups: Cgroups,
    /// How long after the scan the threads in `stuck` were still in state D.
    pub watched: Duration,
    pub stuck: Stayers,
    pub interval: Option<Interval>,
}

/// A NUMA node, and a run of its CPUs.
pub type NumaRun = (u32, RangeInclusive<u32>);

/// Threads that were in state D twice, each with whether it had a CPU in between, if that is known.
pub type Stayers = BTreeMap<Tid, Option<bool>>;

/// The cgroups that limit tasks.
#[derive(Clone, Debug, Default)]
pub struct Cgroups {
    pub limited: Vec<Cgroup>,
    /// Sentences about those that could not be seen.
    pub unseen: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Cgroup {
    /// As a task's `cgroup` file has it.
    pub path: PathBuf,
    pub directory: PathBuf,
    pub current: u64,
    pub most: u64,
    pub failures: Option<u64>,
}

/// The use of the CPUs in the time after the scan.
#[derive(Clone, Debug, Default)]
pub struct Interval {
    pub length: Duration,
    /// `/proc/stat` at its end.
    pub stat: Vec<u8>,
    /// Shares of one CPU, of the processes and threads that used any.
    pub percents: BTreeMap<(Pid, Option<Tid>), f32>,
}

impl Facts {
    /// A task's share of one CPU, or NaN if that was not measured.
    pub fn percent(&self, task: &Task<'_>) -> f32 {
        let key = (
            task.pid,
            (task.subject == Subject::Thread).then_some(task.tid),
        );
        self.interval.as_ref().map_or(f32::NAN, |interval| {
            interval.percents.get(&key).copied().unwrap_or(0.0)
        })
    }
}

impl Recording {
    pub fn scan(&self, fields: Fields) -> Scan {
        Scan::new(fields).stored(self.tasks.clone())
    }

    /// Each process, followed by its threads if it has several.
    pub fn all(&self) -> Snapshot {
        let scan = self.scan(Fields::all()).scope(Scope::ProcessesAndThreads);
        scan.run().expect("stored records are only copied")
    }

    /// What to say of a listing that shows `fields`, of threads too unless `scope` is of processes alone.
    ///
    /// # Errors
    /// Nothing can stand in for one of them.
    pub fn shortfall(&self, fields: Fields, scope: Scope) -> Result<Vec<String>, String> {
        let (facts, lacks) = (&self.facts, |what: &str| {
            format!("{} lacks {what}", self.title)
        });
        if fields.contains(Fields::ENVIRON) {
            return Err(lacks("environments, which no snapshot holds"));
        }
        if fields.contains(Fields::PROPORTIONAL) && !facts.has_proportional_sizes {
            return Err(lacks("pss and uss (snapshot --full takes them)"));
        }
        let mut notes = Vec::new();
        if fields.contains(Fields::CMDLINE) && !facts.has_arguments {
            notes.push(lacks("command lines, so names stand in for them"));
        }
        if fields.intersects(THREAD_DETAILS)
            && scope != Scope::Processes
            && !facts.has_thread_details
        {
            notes.push(lacks("some columns of threads, which show their leader's value or none (snapshot --full takes them)"));
        }
        Ok(notes)
    }
}
