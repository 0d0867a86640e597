//! System V semaphores, message queues and shared memory, with Linux's rules and errno values.
//!
//! Each system call is a method of [`Ipc`]. The *host*, which is the kernel or sandbox that embeds
//! this crate, supplies two things:
//!
//! - A [`Store`]: an array of 64-bit words, with locks and transactions. All state lives there. A
//!   kernel uses [`Namespace`], which keeps the words on its heap. `throng-sysv` keeps them in a
//!   file that processes share, any of which may be killed in the middle of a call.
//! - A [`Caller`]: the calling task's IDs, the time, and a way to wake a sleeping task.
//!
//! Nothing here sleeps. A call that must wait returns a [`Ticket`]. The call that later makes it
//! possible completes it and wakes its task. That task then [collects](Ipc::collect) the result.
//! After a signal or a timeout it [cancels](Ipc::cancel) instead.
//!
//! ```
//! use throng_ipc::{Caller, Error, Key, Namespace, Outcome, SemOp};
//!
//! struct Task(u32);
//! impl Caller for Task {
//!     fn pid(&self) -> u32 { self.0 }
//!     fn uid(&self) -> u32 { 1000 }
//!     fn gid(&self) -> u32 { 1000 }
//!     fn now(&self) -> i64 { 1_700_000_000 }
//!     fn wake(&self, token: u64) { println!("task {token} can run") }
//! }
//!
//! let ipc = Namespace::<spin::Mutex<()>>::new([0x243f, 0x6a88]);
//! let set = ipc.call(&Task(1)).semget(Key::PRIVATE, 1, 0o600)?;
//! let Outcome::Blocked(ticket) = ipc.call(&Task(1)).semop(set, &[SemOp::new(0, -1, 0)])? else { panic!() };
//! ipc.call(&Task(2)).semop(set, &[SemOp::new(0, 1, 0)])?;
//! assert_eq!(ipc.call(&Task(1)).collect(ticket, &mut [])?, Outcome::Done);
//! # Ok::<(), Error>(())
//! ```
//!
//! # How the state is kept
//!
//! ```text
//! registry --by key (hash table)---> header --> semaphores or messages
//!          --by id (radix array)-----^  |
//!                                       +-- links (entries and waiters) --> account
//! ```
//!
//! | Here | In Linux | What it is |
//! |---|---|---|
//! | object | | A semaphore set, a message queue or a shared memory segment |
//! | registry | `ipc_ids` | Finds an object by key or by id. Each kind has a table in it |
//! | header | `kern_ipc_perm` | An object's fixed-size record, with its lock. It is reused but never freed, so a stale id can safely lock it |
//! | [`Account`] | `sem_undo_list` | Everything that must be cleaned up when one task exits |
//! | entry | `sem_undo` | One account's `SEM_UNDO` adjustments on a set, or its count of attachments to a segment |
//! | waiter | `sem_queue`, `msg_receiver`, `msg_sender` | A blocked call, and later its result |
//! | link | | An entry or a waiter. It is on its object's list, and on its account's |
//!
//! A record is a run of words, and its fields are constants that give their offsets. `throng-sysv`
//! stores those words in files, so **changing an offset or an encoding changes a file format**.
//!
//! # Locking
//!
//! Locks are taken in the order of [`Level`]. An operation takes its object's lock. It takes an
//! account's lock only to add or remove a link, and the allocator's lock only when the object has
//! no spare block of the right size.
//!
//! # Surviving a killed caller
//!
//! A store rolls back the last transaction of a caller that was killed. A transaction has at most
//! [`MAX_WRITES`] writes. Longer work, such as waking a thousand waiters, first records an *intent*
//! in the header, and then proceeds in steps. Whoever locks the header next finishes an intent that
//! it finds there.
//!
//! "As `name`" in a comment gives the function in Linux's `ipc/` directory that does the same job.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod account;
mod audit;
mod caller;
mod control;
mod data;
mod deprecated;
mod error;
pub mod flags;
mod ids;
mod inspect;
mod intent;
mod keys;
mod limits;
mod link;
mod msg;
mod object;
mod poll;
mod registry;
mod sem;
mod shm;
mod store;
mod wait;

pub use audit::{Audit, Corruption};
pub use caller::{Caller, Privilege};
pub use control::{Ownership, Permissions, StatTarget, Usage};
#[allow(deprecated)]
pub use deprecated::*;
pub use error::Error;
pub use ids::{Account, Id, Key, Kind};
pub use inspect::{AccountInfo, Link};
pub use limits::Limits;
pub use lock_api;
pub use msg::QueueStat;
pub use poll::Attempt;
pub use sem::{SemOp, SemState, SetStat};
pub use shm::{Attach, SegmentStat};
pub use store::heap::{HeapStore, Namespace};
pub use store::{Address, Level, MAX_STEP_WRITES, MAX_WRITES, ROOT_WORDS, Store};
pub use wait::{Outcome, Ticket};

/// One caller's handle on a namespace, with a method for each system call. It holds no lock between
/// calls.
///
/// Unless a method says otherwise, its cost does not depend on how many objects there are. Any
/// method may first finish work that a killed caller left.
pub struct Ipc<'c, S, C> {
    store: S,
    caller: &'c C,
}

impl<'c, S: Store, C: Caller> Ipc<'c, S, C> {
    /// Makes a handle over any store. For the heap store, use [`Namespace::call`].
    pub fn new(store: S, caller: &'c C) -> Self {
        Self { store, caller }
    }
}
