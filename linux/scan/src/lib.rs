//! Fast snapshots of a Linux host's processes and threads.
//!
//! Ask for [`Fields`], and for processes or threads; get a [`Snapshot`] of [`Task`] records in
//! the order of `/proc`.
//!
//! ```
//! use throng_scan::{Fields, Scan, Scope};
//!
//! let snapshot = Scan::new(Fields::NAME | Fields::STATE).scope(Scope::Threads).run()?;
//! for task in snapshot.iter() {
//!     println!("{} {} {}", task.pid, task.tid, task.name.escape_ascii());
//! }
//! assert!(snapshot.iter().any(|task| task.pid.0 == std::process::id()));
//! # Ok::<(), throng_scan::Error>(())
//! ```
//!
//! # How a scan goes
//!
//! ```text
//!            census                        details
//! BPF walk of the PID tree --+             arguments, through BPF --+
//!                            +-> filter ->                          +-> Snapshot
//! /proc/PID/stat ------------+             other files of /proc ----+
//! ```
//!
//! The *census* finds the tasks and reads what is cheap to know of them. One of two
//! [`Reader`]s takes it, and both give the same values. The *details* are the remaining fields,
//! read only for the tasks that pass the caller's filter, and only once for each address space.
//!
//! Both steps leave *rows*: a few dozen bytes that hold only the fields asked for. A snapshot
//! keeps the rows where the workers wrote them, and builds a `Task` from them on each access.
//!
//! Some reads wait for a lock that the target holds, perhaps for ever. They run on helper threads
//! under a *guard*, which leaves a stuck helper behind and reports the process in
//! [`Snapshot::stuck`]. Where no thread can start, the caller's own does the work, unguarded.
//! The scan's helpers never appear in its result.
//!
//! A snapshot is not atomic. A task that lives throughout the scan appears exactly once; one that
//! starts or ends meanwhile may not, so a parent can be missing.

mod bpf;
mod census;
mod choice;
mod details;
mod error;
mod files;
mod guard;
mod host;
mod idle;
mod packed;
mod pages;
mod scan;
mod snapshot;
// These two are for the `throng` binary, and not part of the API.
#[doc(hidden)]
pub mod stored;
#[doc(hidden)]
pub mod workers;

pub use choice::{Choice, Reader};
pub use error::Error;
pub use host::Host;
pub use scan::{Scan, Scope};
pub use snapshot::Snapshot;
#[doc(inline)]
pub use throng_procfs::table::record::*;
#[doc(hidden)]
pub use throng_procfs::{for_each_field, table};
