//! System V semaphores, message queues and shared memory, with Linux's rules and errno values.
//!
//! The rules are written once, as the methods of [`Ipc`], over two things that the host supplies:
//!
//! - A [`Store`]: numbered words, locks, and transactions. A kernel uses [`Namespace`], whose words are
//!   on its heap. `throng-sysv` keeps them in a shared file, where any user of it may be killed.
//! - A [`Caller`]: who is calling, the time, and a way to wake a sleeper.
//!
//! Nothing here sleeps. A call that must wait returns a [`Ticket`]. Whoever makes it possible completes it
//! and wakes its caller, who then [collects](Ipc::collect) the result, or [cancels](Ipc::cancel).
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
//! registry --keys (linear hashing)--> cell --> semaphores | messages
//!          --slots (radix array)----^   |
//!                                       +-- ties: stakes and waits --> account
//! ```
//!
//! Each object lives in a *cell*, which is never freed, so its lock can be taken with a stale id. A *tie*
//! binds an object to an [`Account`]. It is a *stake* (undo adjustments, or attachments) or a *wait*.
//!
//! Locks are taken in the order of [`Level`]. An operation takes its object's lock. It takes an account's
//! only to make or end a tie, and that of the free space only when the object has no spare block.
//!
//! A transaction is short. Longer work first writes an *intent* in the cell, and whoever next locks the
//! cell finishes it. So a store needs only to undo a dead caller's last transaction.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod account;
mod audit;
mod caller;
mod control;
mod data;
mod error;
pub mod flags;
mod holders;
mod intent;
mod keys;
mod limits;
mod msg;
mod object;
mod registry;
mod sem;
mod shm;
mod store;
mod tie;
mod units;
mod vigil;
mod wait;

pub use audit::{Audit, Damage};
pub use caller::{Caller, Privilege};
pub use control::{Ownership, Permissions, Pick, Usage};
pub use error::Error;
pub use holders::{Bond, Holder};
pub use limits::Limits;
pub use lock_api;
pub use msg::QueueStat;
pub use sem::{SemOp, SemState, SetStat};
pub use shm::{Attach, SegmentStat};
pub use store::heap::{HeapStore, Namespace};
pub use store::{Address, Level, MOST_STEP_WRITES, MOST_WRITES, ROOT_WORDS, Store};
pub use units::{Account, Id, Key, Kind};
pub use vigil::Attempt;
pub use wait::{Outcome, Ticket};

/// A namespace, as one caller uses it. It holds no lock between calls.
///
/// Unless a method says otherwise, its cost does not depend on how many objects there are. Any of them
/// may first finish work that a killed caller left.
pub struct Ipc<'c, S, C> {
    store: S,
    caller: &'c C,
}

impl<'c, S: Store, C: Caller> Ipc<'c, S, C> {
    /// For a store other than the heap, which has [`Namespace::call`].
    pub fn new(store: S, caller: &'c C) -> Self {
        Self { store, caller }
    }
}
