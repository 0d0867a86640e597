//! What can be computed from snapshots of a Linux host's processes and threads. It prints nothing:
//! results are data, for the caller to show.
//!
//! ```
//! use std::time::Duration;
//!
//! use throng_analysis::Delta;
//! use throng_scan::{Fields, Scan, Scope};
//!
//! let scan = Scan::new(Delta::FIELDS | Fields::NAME).scope(Scope::ProcessesAndThreads);
//! let earlier = scan.run()?;
//! std::thread::sleep(Duration::from_millis(100));
//! let later = scan.run()?;
//!
//! let delta = Delta::between(&earlier, &later)?;
//! for (thread, percent) in delta.threads(&later).filter(|(_, percent)| *percent > 0.0) {
//!     println!("{} {} {percent:.1}%", thread.tid, thread.name.escape_ascii());
//! }
//! assert!(delta.interval() >= Duration::from_millis(100));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Module | Answers | As in |
//! |---|---|---|
//! | [`delta`] | How much CPU and I/O did each task use between two snapshots, and how busy was each CPU? | `throng top` |
//! | [`groups`] | Which thread pools, users and cgroups are there, and which keep growing? | `throng top --by` |
//! | [`limits`] | How close is the host to each limit on tasks, mappings, files, memory, CPU time and System V objects? | `throng limits` |
//! | [`stuck`] | Which threads stay in uninterruptible sleep, and where? | `throng stuck` |
//! | [`report`] | Why is the host slow, and who does it? | `throng report` |
//! | [`cgroup`] | Which cgroup, container and pod is a task in? | `throng ps -o container,pod` |
//! | [`memory`] | How much of the host's memory is in use? | `throng top` |
//!
//! The input is a [`Snapshot`], or a [`DataSource`](throng_scan::DataSource) to take snapshots
//! from. Either can be of a live host (`throng-scan`) or of a saved one (`throng-archive`), and the
//! same code runs on both.
//!
//! A snapshot is a list of *records* ([`Task`]). A record's [`Subject`] says whether it describes a
//! whole process or one thread. A process's record is followed by those of its threads, if the scan
//! included threads and the process has more than one.

#![forbid(unsafe_code)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod cgroup;
pub mod delta;
pub mod groups;
pub mod limits;
pub mod memory;
// For the `throng` executable. It is not part of the stable API.
#[doc(hidden)]
pub mod record;
pub mod report;
pub mod stuck;
// For the `throng` executable. It is not part of the stable API.
#[doc(hidden)]
pub mod wait;

pub use delta::Delta;
use throng_scan::{Snapshot, Subject, Task};

/// The length that the kernel truncates a task's name to: `TASK_COMM_LEN`, less the NUL.
pub const MAX_NAME_BYTES: usize = 15;

/// Whether a task is a kernel thread. It needs [`Fields::FLAGS`](throng_scan::Fields::FLAGS).
pub fn is_kernel_thread(task: &Task<'_>) -> bool {
    const PF_KTHREAD: u32 = 0x20_0000;
    task.flags & PF_KTHREAD != 0
}

/// Whether the record at `index` describes one thread. In a scan with
/// [`Scope::ProcessesAndThreads`](throng_scan::Scope), a single-threaded process has one record,
/// which describes both the process and its thread.
///
/// The snapshot must include threads, and `index` must be in range. Otherwise the result is true,
/// and means nothing.
pub fn is_thread(snapshot: &Snapshot, index: usize) -> bool {
    // In a saved snapshot a process's record can be missing, so the next record may be a thread of
    // another process. Compare the PIDs.
    let pid = |index| snapshot.get(index).map(|task| task.pid);
    snapshot.subject(index) == Some(Subject::Thread)
        || snapshot.subject(index + 1) != Some(Subject::Thread)
        || pid(index) != pid(index + 1)
}
