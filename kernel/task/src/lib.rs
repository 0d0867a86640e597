//! A Unix task table for kernels and sandboxes, with Linux's rules.
//!
//! A [`Table`] is the part of Linux's `fork.c`, `exit.c` and `pid.c` that keeps records: which
//! threads form a process, each task's parent and tracer, process groups, sessions, and the PID
//! that each has in each PID namespace. The kernel that embeds the table is called the *host*. It
//! schedules and kills threads, delivers signals and sleeps. It stores its own data in the table,
//! with the types that its [`Host`] implementation names.
//!
//! # Objects
//!
//! ```text
//! Session --< Group --< Process --< Thread --< children and tracees        (--< is one to many)
//! ```
//!
//! A [`Thread`] corresponds to a `task_struct`, and a [`Process`] to a thread group with its
//! `signal_struct`. A task has one PID in its own [`Namespace`] and one in each ancestor of it. As
//! with `struct pid`, a PID stays allocated while a thread, a process group or a session uses it.
//!
//! The host stores *handles*, such as [`ThreadHandle`]. A handle is an index with a generation
//! count, so once its object is gone it gives an error and never refers to another object. To read
//! an object, the host turns its handle into a *view*, such as [`Thread`], which borrows the table.
//!
//! # The life of a thread
//!
//! ```text
//! reserved --commit--> Living --finish_exit--> Zombie --wait--> removed
//!    |                                           |
//!    '--abort--> removed                         '--no one will wait--> Dead --release_next--> removed
//! ```
//!
//! A thread is *reserved* while a fork has allocated its PIDs and its entry in the table, and
//! becomes visible when the fork *commits*. To remove a thread that has exited is to *release* it.
//! The last thread of a namespace's init has one more state between `Living` and `Zombie`: it is
//! [`Draining`](ThreadState::Draining) until the namespace's other tasks are gone.
//!
//! The table never sleeps. An operation during which the host may have to sleep is split in two,
//! and the host can drop its lock between the halves.
//!
//! | Linux | Here |
//! |---|---|
//! | `copy_process` | [`Table::reserve_process`], then [`Table::commit_process`] |
//! | `do_group_exit` | [`Table::begin_group_exit`] |
//! | `do_exit`, `exit_notify` | [`Table::begin_thread_exit`], then [`Table::finish_exit`] |
//! | `de_thread` | [`Table::begin_exec`], then [`Table::finish_exec`] |
//! | `do_wait` | [`Table::wait`] |
//! | `release_task` | [`Table::wait`], or [`Table::release_next`] if no one will wait |
//!
//! # Locking and invariants
//!
//! - **One lock.** The host holds one lock around the table, like `tasklist_lock`. Only CPU time is
//!   charged without it, through [`CpuClock`]. (`throng-kernel` has the same table with finer locks.)
//! - **Events.** When the host must send a signal or wake a thread, the table passes an [`Event`]
//!   to a callback, with the lock still held.
//! - **Data is returned, not dropped.** The host's data on a removed object comes back in a
//!   [`Removed`], to be dropped after unlocking. After any change to the table, call
//!   [`Table::release_next`] until it returns `None`.
//! - **Memory.** If an allocation fails, the call returns an error and changes nothing. Committing,
//!   exiting, waiting and releasing never allocate, and no call allocates more than 64 KiB if the
//!   host's types meet the conditions on [`Host`].
//! - **Cost.** With a constant-time PID allocator such as [`Bitmap`], no call scans unrelated
//!   tasks. The table keeps an index of the children that have something to report, so a wait does
//!   not scan the others. Each method's documentation states its cost.
//!
//! # Example
//!
//! ```
//! use throng_task::*;
//!
//! struct Kernel;
//!
//! impl Host for Kernel {
//!     type Ids = Bitmap;
//!     type Thread = &'static str;
//!     type Process = CpuClock;
//!     type Group = ();
//!     type Session = ();
//!     type Namespace = ();
//!
//!     fn clock(process: &CpuClock) -> &CpuClock {
//!         process
//!     }
//! }
//! // The PID allocator and its range, then the host's data for the root namespace, the initial
//! // process group and the initial session.
//! let mut table = Table::<Kernel>::new(Bitmap::new(Bounds::PIDS), (), (), ())?;
//! let new = table.reserve_parentless(Uid(0))?;
//! let init = table.commit_process(new, "init", CpuClock::new())?;
//!
//! let new = table.reserve_process(init, Fork::new())?;
//! assert_eq!(new.pid_for_creator(), Pid(2));
//! let child = table.commit_process(new, "child", CpuClock::new())?;
//!
//! let mut woken = None;
//! table.finish_exit(child, Exit::Code(3), |event| {
//!     if let Event::Changed { watcher, .. } = event {
//!         woken = Some(*watcher.data());
//!     }
//! })?;
//! while let Some(_removed) = table.release_next(|_| {}) {}
//! assert_eq!(woken, Some("init"));
//!
//! let Waited::Found(report) = table.wait(init, Target::Any, WaitOptions::EXITED, |_| {})? else {
//!     panic!("the child has exited");
//! };
//! assert_eq!((report.pid, report.change.wait_status()), (Pid(2), 3 << 8));
//! assert_eq!(report.remains.thread, Some("child")); // the data of the reaped thread
//! # Ok::<(), Error>(())
//! ```

#![no_std]
// The tests under loom implement a lock.
#![cfg_attr(not(test), forbid(unsafe_code))]

extern crate alloc;
#[cfg(any(test, feature = "_count_lookups"))]
extern crate std;

mod cpu;
mod deprecated;
mod error;
mod exec;
mod exit;
mod fork;
mod groups;
mod host;
mod ids;
mod limits;
mod namespace;
mod pids;
mod records;
mod reparent;
#[doc(hidden)]
pub mod shared;
mod status;
mod stop;
mod store;
mod supply;
mod table;
mod target;
mod trace;
mod view;
mod wait;
mod wait_index;
mod walk;

pub use cpu::{CpuClock, CpuTime, CpuTotals, Ticks};
#[expect(deprecated)]
pub use deprecated::{Leaving, Remains};
pub use error::{Error, Refused};
pub use exit::Exiting;
pub use fork::{Fork, NewProcess, NewThread};
pub use groups::Moved;
pub use host::{Event, Host, Removed};
pub use ids::{
    GroupHandle, NamespaceHandle, Pid, ProcessHandle, SessionHandle, ThreadHandle, Tid, Uid,
};
pub use status::{Change, Exit};
pub use table::Table;
pub use target::Target;
pub use throng_id::{Bitmap, Bounds, InUse, Strategy};
pub use view::{Group, Namespace, Process, Session, Thread, ThreadState};
pub use wait::{Report, WaitOptions, Waited};
