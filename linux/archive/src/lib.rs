//! Reads and writes the files that `throng snapshot` saves: every process and thread of a Linux
//! host at one time, with the system-wide facts that are needed to make sense of them.
//!
//! ```no_run
//! use throng_archive::SnapshotFile;
//!
//! let file = SnapshotFile::open("web1.jsonl")?;
//! println!("{}", file.metadata().host_name.escape_ascii());
//! for task in file.snapshot().iter() {
//!     println!("{} {} {}", task.pid, task.tid, task.name.escape_ascii());
//! }
//! # Ok::<(), throng_archive::Error>(())
//! ```
//!
//! A [`SnapshotFile`] is a [`DataSource`](throng_scan::DataSource), so code that scans a live host
//! can scan a file instead. [`write`](write()) saves any [`Snapshot`](throng_scan::Snapshot):
//!
//! ```
//! use throng_archive::{Compression, Metadata, SnapshotFile};
//! use throng_scan::{DataSource, Fields, Pid, Scan, Scope};
//!
//! let own = Pid(std::process::id());
//! let live = Scan::new(Fields::STAT | Fields::CREDENTIALS)
//!     .scope(Scope::ProcessesAndThreads)
//!     .pids([own])
//!     .run()?;
//! let mut bytes = Vec::new();
//! throng_archive::write(&Metadata::new(live.host().clone()), &live, Compression::Gzip, &mut bytes)?;
//!
//! let file = SnapshotFile::read("the buffer", &bytes[..])?;
//! let saved = file.scan(Fields::NAME).run()?;
//! assert_eq!(saved.get(0).map(|task| task.pid), Some(own));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # The format
//!
//! A file is JSON Lines, plain or compressed with gzip. throng's `docs/snapshots.md` lists the
//! keys.
//!
//! | Lines, by their `"type"` | Hold | Module |
//! |---|---|---|
//! | `header` | the format's version, the host, and the names of users and terminals | `header` |
//! | `task` | one thread; a process's main thread also has what belongs to the whole process | `members` |
//! | `file`, `cgroup`, `stuck`, `interval`, `busy` | files of `/proc`, cgroup limits, threads in state D, the CPU usage of the host, and that of each task | `host_lines` |
//! | `end` | the numbers of task lines and of host lines (the row above), so that a truncated file is noticed | `read`, `write` |
//!
//! The modules `header`, `members` and `host_lines` each both encode and decode their lines.
//! `input` splits a file into lines, and `line` splits a line into keys and values.
//!
//! A [`Snapshot`](throng_scan::Snapshot) is a list of *records* of type
//! [`Task`](throng_scan::Task), each for a process or a thread. For a process of several threads it
//! has a record of the whole process, and then one of each thread. In a file, the process and its
//! main thread share one line.
//!
//! Every release reads every earlier version of the format. Readers skip keys and types of line
//! that they do not know, so keys and types can be added without a new version.

#![forbid(unsafe_code)]

mod cycles;
mod file;
mod header;
mod host_lines;
mod input;
// The `throng` binary writes its `--json` output with this module, which is not part of the API.
#[doc(hidden)]
pub mod json;
mod limit_lines;
mod line;
mod members;
mod metadata;
mod read;
// `throng-analysis` and the `throng` binary use it. Its files are stable, and its items are not.
#[doc(hidden)]
pub mod recording;
mod write;

pub use file::{Error, SnapshotFile};
pub use metadata::{Interval, Metadata};
pub use write::{Compression, MAX_FILE_BYTES, write};
