//! A Unix task table for kernels and sandboxes, with Linux's rules.
//!
//! A [`Table`] knows which threads make a process, who is whose parent or tracer, which groups and
//! sessions there are, and what number each has in each PID namespace. The *host*, the kernel
//! around it, does all else: it locks the table, runs and kills threads, delivers signals and
//! sleeps. It keeps its own data in the table, as its [`Host`] implementation says.
//!
//! ```text
//!            Session --< Group --< Process --< Thread --< children and tracees
//! Namespace:  each number is held as a thread's, a group's or a session's, and is free once none is
//!
//! reserved --commit--> living --finish_exit--> zombie --wait----------------------> gone
//!    '--abort--> gone                            '--if none will--> dead --release_next--^
//! ```
//!
//! - **Handles and views.** The host keeps handles, such as [`ThreadHandle`], which go stale and
//!   never name anything else. It reads through views, such as [`Thread`], which borrow the table.
//! - **Two steps**, wherever the host must sleep between: reserve and commit, or begin and finish.
//! - **Events.** What the host must do comes to a callback, as an [`Event`].
//! - **Remains.** The host's data is never dropped here, but handed back as [`Remains`]. After a
//!   change, call [`Table::release_next`] until it has no more.
//! - **Memory.** Running out is an error that changes nothing. Committing, exiting, waiting and
//!   releasing need none, and no call allocates more than 64 KiB.
//! - **Cost.** No call looks at a task that it has no business with. Each states what it costs.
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
//!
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
//! while let Some(_remains) = table.release_next(|_| {}) {}
//! assert_eq!(woken, Some("init"));
//!
//! let Waited::Found(report) = table.wait(init, Target::Any, WaitOptions::EXITED, |_| {})? else {
//!     panic!("the child has exited");
//! };
//! assert_eq!((report.pid, report.change.wait_status()), (Pid(2), 3 << 8));
//! assert_eq!(report.remains.thread, Some("child"));
//! # Ok::<(), Error>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

mod cpu;
mod error;
mod exec;
mod exit;
mod fork;
mod groups;
mod host;
mod limits;
mod names;
mod namespace;
mod records;
mod reparent;
mod status;
mod stop;
mod store;
mod table;
mod target;
mod ties;
mod trace;
mod units;
mod view;
mod wait;

pub use cpu::{CpuClock, CpuTime, CpuTotals, Ticks};
pub use error::{Error, Refused};
pub use exit::Leaving;
pub use fork::{Fork, NewProcess, NewThread};
pub use groups::Moved;
pub use host::{Event, Host, Remains};
pub use status::{Change, Exit};
pub use table::Table;
pub use target::Target;
pub use throng_id::{Bitmap, Bounds, InUse, Strategy};
pub use units::{
    GroupHandle, NamespaceHandle, Pid, ProcessHandle, SessionHandle, ThreadHandle, Tid, Uid,
};
pub use view::{Group, Namespace, Process, Session, Thread, ThreadState};
pub use wait::{Report, WaitOptions, Waited};
