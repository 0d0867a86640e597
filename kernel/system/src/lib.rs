//! Tasks, PIDs, System V IPC and `/proc` as one kernel, behind calls shaped like Linux's.
//!
//! This crate connects the [task table](task), [System V IPC](ipc) and [`/proc`](procfs), so that
//! `clone` inherits IPC state, an exit applies `SEM_UNDO`, and `/proc` shows both. The kernel or
//! sandbox that embeds it is the [`Host`]. The host schedules threads, delivers signals and owns
//! the page tables. It keeps a [`Task`] for each thread, and passes it to the [`Kernel`] method for
//! each system call that the thread makes, or to `Kernel::syscall`, which takes Linux's numbers and
//! structures.
//!
//! ```text
//! Kernel --> task table --> Task (a thread) --> its process's PID and CPU time
//!                             |--> IPC namespace, SEM_UNDO list, pending call
//!                             '--> list of attached segments (one for each mm)
//! ```
//!
//! - **No call sleeps.** A call that would block returns [`Poll::Pending`](core::task::Poll). The
//!   host puts the thread to sleep until [`Host::wake`], and then repeats the call. Until it
//!   completes, that call is the thread's *pending call*. If a signal or a timeout ends the sleep,
//!   the host calls [`Task::interrupt`] before repeating the call.
//! - **A killed thread exits by itself.** As in Linux, killing a thread only sets a flag,
//!   [`Task::is_killed`], and wakes it. Its blocking calls fail from then on, and the host must
//!   have it call [`Kernel::exit`], or `Kernel::exit_thread` if it uses the system call layer.
//! - **Locks.** There is no one lock. Each process has one of [`Host::PROCESS_LOCKS`], so unrelated
//!   families fork, exit and wait in parallel, and what changes the relations between families takes all
//!   of those. `getppid`, `getpgid`, `getsid`, finding a PID and [`Task`]'s methods take none. No lock of the
//!   task table is held for a time that grows with the number of tasks. An IPC call takes the calling
//!   thread's own lock and the IPC object's. `docs/embedding.md` gives the lock order.
//! - **Memory.** If an allocation fails, the call returns an error and changes nothing. Exiting,
//!   waiting for a child and cancelling a half-finished `clone` ([`Kernel::abort_clone`]) never
//!   allocate.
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

mod broadcast;
mod clone;
mod deprecated;
mod error;
mod exec;
mod exit;
pub mod flags;
mod future;
mod host;
mod kernel;
mod lookup;
mod namespaces;
mod relations;
mod resources;
mod signals;
#[cfg(all(
    feature = "syscall",
    any(
        target_arch = "x86_64",
        target_arch = "aarch64",
        target_arch = "riscv64"
    )
))]
pub mod syscall;
mod sysv;
mod thread;
mod trace;
mod update;
mod usage;
mod view;
mod wait;

pub use clone::PendingClone;
#[expect(deprecated)]
pub use deprecated::{Birth, Census, Leaving};
pub use error::Error;
pub use exit::{Exiting, Extent};
pub use future::Blocking;
pub use host::{Capability, Credentials, Host, Notice, Segment, Signal};
pub use kernel::{Counts, Kernel};
pub use namespaces::{Namespace, NamespaceKind};
pub use sysv::IpcCaller;
pub use thread::Task;
pub use throng_task::{Change, Exit, Pid, Tid};
pub use usage::{Usage, Who};
pub use view::{ProcFile, ProcView};
pub use wait::Report;

pub use {
    lock_api, throng_id as id, throng_ipc as ipc, throng_procfs as procfs, throng_task as task,
};
#[cfg(feature = "zone")]
pub use {throng_zone as zone, view::slab_of};
