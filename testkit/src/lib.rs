//! Shared support for throng's tests and benchmarks.
//!
//! Tests start processes in a [`Namespace`]: a private PID and mount namespace with its own `/proc`. It
//! holds only what was started there, and the kernel kills all of that when the thread that created the
//! namespace exits.
//!
//! The items in this table start processes for the code under test to look at. Each process runs
//! `testproc`, a small C program in `c/`, whose first argument is its *mode*: what it is to do.
//!
//! | Item | What it starts |
//! |---|---|
//! | [`Crowd`] | A *crowd*: up to 20,000 sleeping tasks, under the machine-wide [`CrowdLock`] |
//! | [`Fixtures`] | Processes with unusual names, states and credentials, which do not change |
//! | [`Workload`] | A process that uses CPU time, leaks threads, reaches a limit or receives signals |
//! | [`Stuck`], [`ShortLived`], [`start_churn`] | Processes that block a reader of `/proc`, or exit while it reads |
//! | [`RemoteThreads`] | Threads that make system calls on request, to compare `throng-task`'s behavior with Linux's |
//!
//! The other items run and observe the code under test:
//!
//! | Item | What it does |
//! |---|---|
//! | [`Launch`], [`Shell`] | Start a program with unusual limits or namespaces, or from a shell |
//! | [`SleepingShell`], [`Namespace::spawn_sleeping`] | Start an ordinary program, and wait until it is asleep |
//! | [`Namespace::trace`] | Reports a program's calls to `open` and `bpf` |
//! | [`VirtualTerminal`] | Emulates the terminal of a full-screen program |
//! | [`CountingAllocator`] | Counts a test's allocations, and can fail them |
//! | [`Rerun`] | Runs a test in a process of its own |
//! | [`MockHost`] | Implements `throng-kernel`'s `Host`, and records its callbacks |
//! | [`require!`], [`Need`] | Skip a test, with a message, on a machine that lacks what it needs |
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

mod cgroup;
mod counting_allocator;
mod cpus;
mod crowd;
mod faults;
mod fixtures;
mod launch;
mod mock_host;
mod namespace;
mod need;
mod random;
mod remote_threads;
mod rerun;
mod resident;
mod seccomp;
mod sleeping;
mod task;
mod terminal;
mod testproc;
mod threads;
mod trace;
mod virtual_terminal;
mod workload;

pub use cgroup::Cgroup;
pub use counting_allocator::{CountingAllocator, Usage};
pub use cpus::{allowed_cpus, pin_to_cpu};
pub use crowd::{Crowd, CrowdLock, Linkage, MAX_TASKS, Shape};
pub use faults::{ShortLived, Stuck, start_churn};
pub use fixtures::{Fixtures, USER_ID, wait_until_idle};
pub use launch::{Launch, NestedProc};
pub use mock_host::{MockHost, MockThread};
pub use namespace::Namespace;
pub use need::{Need, Procps, procps, released_throng, skip};
pub use remote_threads::{RemoteThreads, Request};
pub use rerun::Rerun;
pub use resident::resident_bytes;
pub use seccomp::{SYSTEM_V, SeccompAction, forbid};
pub use sleeping::SleepingShell;
pub use task::Task;
pub use terminal::{Shell, output_on_terminal};
pub use threads::growth_in_crowd;
pub use trace::Call;
pub use virtual_terminal::VirtualTerminal;
pub use workload::Workload;
