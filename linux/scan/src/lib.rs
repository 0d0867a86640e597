//! Fast snapshots of a Linux host's processes and threads.
//!
//! A [`Scan`] asks for some [`Fields`], which are groups of [`Task`] members, and for processes or
//! threads. Running it gives a [`Snapshot`]: a list of *records*, each a `Task` that describes one
//! process or thread, in the order in which `/proc` lists them.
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
//! # How a scan works
//!
//! ```text
//!          first pass                      second pass
//! BPF walk of all tasks -----+             cmdlines, through BPF ---+
//!                            +-> filter ->                          +-> Snapshot
//! files of /proc ------------+             remaining files of /proc +
//! ```
//!
//! The *first pass* finds the tasks. It uses one of two [`Reader`]s, BPF or `/proc`, and both give
//! the same values. With BPF it also reads every field that the BPF walk can. With `/proc` it reads
//! every field, except those that a filter lets it put off and, in a scan of threads, those of the
//! address space. The *second pass* reads the remaining fields, if any, and only for the tasks that
//! the caller's [filter](Scan::run_where) accepts, if there is one. Fields of an address space,
//! such as the command line, are read once for each process.
//!
//! Both passes produce *rows*. A row is a compact encoding of some of one task's values. A snapshot
//! keeps the rows where they were first written, and builds a `Task` from them on each access.
//!
//! Some files of `/proc` wait for a lock that the target process holds, and may wait for ever. So
//! the scan starts *helper* threads to do the reading, while the calling thread acts as a watchdog.
//! If a helper is blocked for a second, the scan abandons it, and reports the process that it was
//! reading in [`Snapshot::stuck`]. Until that read returns, later scans report the process at once,
//! and do not read the file again. If no thread can be started, the calling thread does the reading
//! itself, and can hang. A scan's helper threads never appear in its result.
//!
//! A snapshot is not atomic. A task that lives throughout the scan appears exactly once. A task
//! that starts or exits during the scan may be missing, even if its children are listed.

mod activity;
mod arena;
mod bpf;
mod cgroups;
mod choice;
mod error;
mod file_job;
mod files;
mod first_pass;
mod host;
mod hung;
mod idle;
mod packed;
mod scan;
mod scheduler;
mod second_pass;
mod snapshot;
mod source;
mod stored_rows;
mod watchdog;
// The hidden items are for the other throng crates, and are not part of the stable API.
#[doc(hidden)]
pub mod batches;
#[doc(hidden)]
pub mod cgroup_fs;
#[doc(hidden)]
pub mod changes;
#[doc(hidden)]
pub mod events;
#[doc(hidden)]
pub mod helpers;
#[doc(hidden)]
pub mod inspect;
#[doc(hidden)]
pub mod namespaces;
#[doc(hidden)]
pub mod stored;
#[doc(hidden)]
pub mod workers;

#[doc(hidden)]
pub use cgroup_fs::CgroupFs;
pub use cgroups::{Cgroup, Cgroups};
pub use choice::{Choice, Reader};
pub use error::Error;
#[doc(hidden)]
pub use files::FUSE_SUPER_MAGIC;
pub use host::Host;
pub use scan::{Scan, Scope};
pub use snapshot::Snapshot;
#[doc(hidden)]
pub use source::Sealed;
pub use source::{DataSource, ProcDir};
#[doc(inline)]
pub use throng_procfs::record::*;
#[doc(hidden)]
pub use throng_procfs::{for_each_field, table};
