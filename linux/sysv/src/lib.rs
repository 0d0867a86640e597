//! System V IPC for Linux processes, kept in a directory of shared files. It needs no daemon and
//! none of the kernel's System V calls, and any process may be killed at any instruction.
//!
//! The semantics are all in [`throng_ipc`]. That crate keeps its state in a
//! [*store*](throng_ipc::Store): an array of 64-bit words, with locks and transactions. An *object*
//! in the store is a semaphore set, a message queue or a shared memory segment. This crate supplies
//! a store in shared memory, puts blocked callers to sleep on futexes, maps segments, and cleans up
//! after processes that die.
//!
//! ```
//! use throng_ipc::{Key, Kind, SemOp, flags::IPC_CREAT};
//!
//! # let directory = tempfile::tempdir()?;
//! let namespace = throng_sysv::Namespace::open(directory.path())?;
//! let mut member = namespace.join()?;
//! let set = member.ipc().semget(Key(42), 1, IPC_CREAT | 0o600)?;
//! member.semop(set, &[SemOp::new(0, 3, 0)], None)?;
//! assert_eq!(member.ipc_after_reaping(Kind::Set, set).sem_state(set, 0)?.value, 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Namespace`] is one such directory: the equivalent of an IPC namespace, though the kernel
//! does not know it as one. Each thread that uses a namespace joins it as a [`Member`], and takes a
//! numbered *slot*, which is that member's record in shared memory.
//!
//! The *preload library*, `throng-preload`, is built on this crate. It is the `LD_PRELOAD` library
//! that `throng run` loads into a program.
//!
//! # Files
//!
//! | File | Holds |
//! |---|---|
//! | `state` | A file header, and then the words of the store |
//! | `seats.TAG` | The slots. Each has its member's rollback journal, the addresses of the locks that the member may hold, and the futex that the member sleeps on |
//! | `token-N.TAG` | The *lock files*, which are empty. Each member holds an open file description (OFD) lock on a two-byte range, chosen by its slot number, past the end of one of them: its *liveness lock*. The kernel releases that lock at death or `exec` |
//! | `segment-ID.TAG` | The memory of a shared memory segment |
//! | `throng-state.new`, `draft-SLOT.TAG` | The temporary names of `state` and of a segment's file, while they are being created |
//!
//! `TAG` is a random number, different for each namespace. `N` is from 0 to 31, `ID` is the
//! segment's `shmid`, and `SLOT` is the number of the creator's slot. The words `seats`, `token`
//! and `draft` are only file names, fixed by the file format.
//!
//! # When a member dies holding a lock
//!
//! Each lock of the store is a word that identifies its owner's slot. Before a member writes to the
//! store, it saves the old value in its slot's journal, and a commit empties the journal. The
//! exception is `Store::fill`, which skips the journal. It writes only to a block that the same
//! transaction allocated, and a rollback frees that block.
//!
//! A member that has waited 5 ms for a lock tries to *claim* the owner's slot, by taking an OFD
//! lock that conflicts with the owner's liveness lock. Success proves that the owner is dead, and
//! gives the claimer the sole right to *recover* the slot: to roll back its journal and release its
//! locks. Recovery is idempotent, so the claimer may die too.
//!
//! # When a member dies holding a semaphore
//!
//! An [account](throng_ipc::Account) is a record in the store of what must be cleaned up at an
//! exit: blocked calls, attachments of segments (`shmat`), and *undo entries*. An undo entry is
//! Linux's `struct sem_undo`: the `SEM_UNDO` adjustments (`semadj`) for one set.
//!
//! To *reap* a dead member is to close its accounts, which applies the undo entries and removes the
//! rest, as the kernel would have done at its exit. Reaping here has nothing to do with `wait`.
//!
//! No one is notified of a death. So before [`Member::semop`] returns a result that reaping could
//! change, it reaps the dead members that used those semaphores. [`Member::ipc_after_reaping`] does
//! the same for any other call on an object.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod attachments;
mod clock;
#[cfg(test)]
mod crash_tests;
mod deprecated;
mod directory;
mod error;
mod file_map;
mod futex;
mod header;
mod identity;
mod liveness;
mod lock_word;
mod mapping;
mod member;
mod namespace;
mod process;
mod reap;
mod segment;
mod slot;
mod spin;
mod store;
mod thread_group;
mod waiting;

pub use error::OpenError;
// For throng-preload, which depends on this exact version.
#[doc(hidden)]
pub use {
    attachments::Attachments,
    directory::Descriptor,
    process::{changed_fsgid, note_setfsgid, page_bytes},
    thread_group::{ChildSlot, ThreadGroup},
};

pub use member::Member;
pub use namespace::Namespace;
pub use process::Process;
pub use store::SharedStore;
pub use throng_ipc as ipc;
