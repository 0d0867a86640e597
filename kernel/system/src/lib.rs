//! Tasks, PIDs, System V IPC and `/proc` as one kernel, behind calls shaped like Linux's.
//!
//! ```text
//! Kernel --one lock--> task table --> Task (a thread) --> its process's PID and CPU time
//!                                       |--> IPC namespace, undo list, pending wait
//!                                       '--> address space --> attached segments
//! ```
//!
//! The [`Host`] runs threads and keeps a [`Task`] for each, which it passes to every call that the thread makes.
//!
//! - **Nothing sleeps.** A call that must wait returns [`Poll::Pending`](core::task::Poll). The host sleeps until
//!   [`Host::wake`], and then makes the same call again. To give up, it calls [`Task::interrupt`] first.
//! - **Nothing is killed from outside.** A thread that must die is woken with [`Task::is_killed`] set. Its
//!   waits fail, and the host has it call [`Kernel::exit`].
//! - **Locks.** One guards the task table. [`Task`]'s own methods do not take it, and nor does IPC, which locks
//!   only the caller and the object. The order is: table, task, address space, IPC, the host's callbacks.
//! - **Memory.** Running out is an error that changes nothing. Exiting, waiting and aborting need none.
//!
//! ```
//! use core::task::Poll;
//! use throng_kernel::{Credentials, Exit, Host, Kernel, Signal, Task, ipc, procfs};
//!
//! struct Machine;
//! impl Host for Machine {
//!     type Lock = spin::Mutex<()>;
//!     type Thread = &'static str;
//!     fn boot_time(&self) -> i64 { 1_700_000_000 }
//!     fn uptime(&self) -> procfs::Ticks { procfs::Ticks(100) }
//!     fn random(&self) -> u64 { 4 }
//!     fn credentials(&self, _: &Task<Self>) -> Credentials { Credentials::new(0, 0) }
//!     fn wake(&self, task: &Task<Self>) { println!("{} can run", task.data()) }
//!     fn signal(&self, task: &Task<Self>, signal: Signal) { println!("{} gets {}", task.data(), signal.number) }
//! }
//!
//! let kernel = Kernel::new(Machine)?;
//! let init = kernel.spawn("init")?;
//! let child = kernel.fork(&init, "child")?;
//!
//! let set = kernel.semget(&init, ipc::Key::PRIVATE, 1, 0o600)?;
//! let take = [ipc::SemOp::new(0, -1, 0)];
//! assert_eq!(kernel.semop(&init, set, &take)?, Poll::Pending);
//! assert_eq!(kernel.semop(&child, set, &[ipc::SemOp::new(0, 1, 0)])?, Poll::Ready(()));
//! assert_eq!(kernel.semop(&init, set, &take)?, Poll::Ready(()));
//!
//! kernel.exit(&child, Exit::Code(3))?;
//! let (proc, mut stat) = (kernel.procfs(Some(&init)), Vec::new());
//! proc.read(proc.resolve(b"2/stat")?, &mut |bytes: &[u8]| stat.extend(bytes))?;
//! assert!(stat.starts_with(b"2 () Z 1 "));
//!
//! let Poll::Ready(Some(report)) = kernel.wait4(&init, -1, 0)? else { panic!("it has exited") };
//! assert_eq!((report.pid, report.change.wait_status()), (child.getpid(), 3 << 8));
//! # Ok::<(), throng_kernel::Error>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod chunks;
mod clone;
mod error;
mod events;
mod exec;
mod exit;
pub mod flags;
mod holdings;
mod host;
mod kernel;
mod relations;
mod signals;
mod sleepers;
mod sysv;
mod thread;
mod trace;
mod view;
mod wait;

pub use clone::Birth;
pub use error::Error;
pub use exit::{Extent, Leaving};
pub use host::{Capability, Credentials, Host, Notice, Segment, Signal};
pub use kernel::{Census, Kernel};
pub use sysv::IpcCaller;
pub use thread::Task;
pub use throng_task::{Change, Exit, Pid, Tid};
pub use view::{ProcFile, ProcView};
pub use wait::Report;

pub use {
    lock_api, throng_id as id, throng_ipc as ipc, throng_procfs as procfs, throng_task as task,
};
#[cfg(feature = "zone")]
pub use {throng_zone as zone, view::slab_of};
