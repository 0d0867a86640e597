//! What throng's tests and benchmarks stand on.
//!
//! Everything happens in a [`Namespace`]: a private PID and mount namespace with its own `/proc`.
//! It holds only what was started there, and the kernel ends all of that when its owner dies.
//! A [`Crowd`] fills it with sleeping tasks, under the machine-wide [`CrowdLock`].
//! A test says what it [`Need`]s, and is skipped aloud where the machine lacks it.
//!
//! ```
//! use throng_testkit::{Crowd, CrowdLock, Namespace, Need, Shape, require};
//!
//! require!(Need::Root);
//! Namespace::run(|namespace| {
//!     let mut lock = CrowdLock::acquire().unwrap();
//!     let shape = Shape { processes: 2, threads: 3 };
//!     let crowd = Crowd::start(namespace, &mut lock, shape, Some(1000)).unwrap();
//!     let threads = std::fs::read_dir(format!("/proc/{}/task", crowd.pid())).unwrap();
//!     assert_eq!(threads.count(), 3);
//! });
//! ```

mod actor;
mod crowd;
mod namespace;
mod need;
mod task;
mod zoo;

pub use crowd::{Crowd, CrowdLock, MAX_TASKS, Shape};
pub use namespace::Namespace;
pub use need::{Need, procps, skip};
pub use task::Task;
pub use zoo::{VISITOR, Zoo, settle};
