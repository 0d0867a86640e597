//! What throng's tests and benchmarks stand on.
//!
//! Everything happens in a [`Namespace`]: a private PID and mount namespace with its own `/proc`.
//! It holds only what was started there, and the kernel ends all of that when its owner dies.
//! A [`Crowd`] fills it with sleeping tasks, under the machine-wide [`CrowdLock`].
//! The [`Zoo`] fills it with odd ones that hold still; [`Stuck`], [`Mayfly`] and [`start_churn`]
//! with ones that get in a viewer's way; an [`Antic`] with one that acts. One small C program, in `c/`, plays them all.
//! [`Launch`], [`Shell`] and [`Namespace::trace`] start the viewer itself in odd circumstances, and a
//! [`VirtualTerminal`] shows its screen.
//! [`RemoteThreads`] ask the kernel what it does, and the [`CountingAllocator`] watches a test's own heap.
//! [`Rerun`] gives a test a process of its own, and [`MockHost`] hosts a `throng-kernel`.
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
mod antic;
mod counting_allocator;
mod cpus;
mod crowd;
mod launch;
mod mock_host;
mod namespace;
mod need;
mod random;
mod remote_threads;
mod rerun;
mod resident;
mod seccomp;
mod task;
mod terminal;
mod threads;
mod trace;
mod trouble;
mod virtual_terminal;
mod zoo;

pub use antic::Antic;
pub use counting_allocator::{CountingAllocator, Usage};
pub use cpus::{allowed_cpus, move_to};
pub use crowd::{Crowd, CrowdLock, MAX_TASKS, Shape};
pub use launch::{Launch, NestedProc};
pub use mock_host::{MockHost, MockThread};
pub use namespace::Namespace;
pub use need::{Need, procps, released_throng, skip};
pub use remote_threads::{RemoteThreads, Request};
pub use rerun::Rerun;
pub use resident::resident_bytes;
pub use seccomp::{SYSTEM_V, SeccompAction, forbid};
pub use task::Task;
pub use terminal::{Shell, output_in_window};
pub use threads::growth_in_crowd;
pub use trace::Call;
pub use trouble::{Mayfly, Stuck, start_churn};
pub use virtual_terminal::VirtualTerminal;
pub use zoo::{VISITOR, Zoo, settle};
