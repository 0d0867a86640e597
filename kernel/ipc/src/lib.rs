//! System V semaphores, message queues and shared memory, with Linux's rules and errno values.
//!
//! The system calls are methods of [`Ipc`]. `semop`, `msgsnd`, `msgrcv` and the three `*get` calls
//! have their usual names. Each `*ctl` command has its own method, such as [`Ipc::remove`] for
//! `IPC_RMID`. `shmat` is [`Ipc::begin_attach`] and then [`Ipc::commit_attach`], and `shmdt` is
//! [`Ipc::mapping_closed`]. Where a method's documentation says "as `freeary`", it names the
//! function in Linux's `ipc/` directory that does the same job.
//!
//! The *host*, which is the kernel or sandbox that embeds this crate, supplies two things:
//!
//! - A [`Store`]: an array of 64-bit words, with locks and transactions. All state lives there. A
//!   kernel uses [`Namespace`], which keeps the words on its heap. `throng-sysv` keeps them in a
//!   file that processes share, any of which may be killed in the middle of a call.
//! - A [`Caller`]: the calling task's IDs, the time, and a way to wake a sleeping task.
//!
//! Nothing here sleeps. A call that must wait returns a [`Ticket`]. When a later call unblocks the
//! waiting call, it stores a result for it and wakes the waiting task. That task then
//! [collects](Ipc::collect) the result. After a signal or a timeout, the task
//! [cancels](Ipc::cancel) its call instead.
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
//! | table | `ipc_ids` | Finds the objects of one kind by key or by id. Each table has its own lock |
//! | registry | `ipc_namespace.ids[]` | The three tables of objects, and a fourth of accounts |
//! | slot | | A position in a table. Its index is part of an id, and is what `SEM_STAT` takes |
//! | header | `kern_ipc_perm` | An object's fixed-size record, with its lock. It is reused but never freed, so a stale id can safely lock it |
//! | [`Account`] | `sem_undo_list` | What must be cleaned up when the last task that shares it exits. It has nothing to do with users or resource accounting |
//! | undo entry | `sem_undo` | One account's `SEM_UNDO` adjustments on one set |
//! | attach entry | | One account's count of attachments to one segment. "Entry" alone means either kind |
//! | waiter | `sem_queue`, `msg_receiver`, `msg_sender` | A blocked call, and later its result |
//! | link | | An entry or a waiter. It is on its object's list, and on its account's if it has an account |
//! | block | | An allocation from the store. Each object caches a few freed blocks, its *spares* |
//!
//! A *record* is a struct in the store: a run of words, whose fields are constants that give their
//! offsets. `throng-sysv` stores those words in files, so **changing an offset or an encoding
//! changes a file format**.
//!
//! # Locking
//!
//! Locks are taken in the order of [`Level`]. A call on an existing object, such as `semop`, takes
//! that object's lock. It takes an account's lock only to add or remove a link, and the allocator's
//! lock only to allocate or free a block that the object's cache of spares cannot supply or hold.
//! Creating or removing an object, or changing its owner or mode, takes its table's lock first.
//!
//! # Surviving a killed caller
//!
//! A store rolls back the uncommitted transaction of a task that was killed. A transaction has at
//! most [`MAX_WRITES`] writes. Longer work, such as waking a thousand waiters, first records in the
//! object's header what it is about to do: its *intent*. It then proceeds in *steps*, each of which
//! fits in a transaction. If the task is killed, the next task to lock the header finds the intent
//! and finishes the work.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod account;
mod audit;
mod caller;
mod chunks;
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
mod vma;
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
#[doc(hidden)]
pub use msg::Buffer;
pub use msg::QueueStat;
pub use poll::Attempt;
pub use sem::{SemOp, SemState, SetStat};
pub use shm::{Attach, SegmentStat};
pub use store::heap::{HeapStore, Namespace};
pub use store::{Address, Level, MAX_STEP_WRITES, MAX_WRITES, ROOT_WORDS, Store};
pub use wait::{Outcome, Ticket};
// For throng-kernel and throng-sysv.
#[doc(hidden)]
pub use {
    chunks::Chunks,
    sem::{Watch, Watched},
    vma::{AttachCounts, Vma, Vmas},
};

/// One caller's handle on a namespace, whose methods are the system calls. It holds no lock between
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
