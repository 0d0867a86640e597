//! System V IPC for Linux processes, kept in a directory of shared files. It needs no daemon and
//! none of the kernel's System V calls, and any process may be killed at any instruction.
//!
//! The semantics are all in [`throng_ipc`]. This crate gives it a store in shared memory, sleeps
//! and wakes callers with futexes, maps segments, and cleans up after processes that die.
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
//! Each thread that uses a [`Namespace`] joins it as a [`Member`], and takes a numbered *slot*.
//!
//! # Files
//!
//! | File | Holds |
//! |---|---|
//! | `state` | A file header, and then the words of the store |
//! | `seats.TAG` | The slots. Each has its member's undo journal, the locks that it holds, and the futex that it sleeps on |
//! | `token-N.TAG` | No data. Each member holds an open file description (OFD) lock on one of these files, its *liveness lock*. The kernel releases it at death or `exec` |
//! | `segment-ID.TAG` | The memory of a shared memory segment |
//!
//! `TAG` is a random number, different for each namespace.
//!
//! # When a member dies holding a lock
//!
//! A lock word holds the number of its owner's slot. Before each write, the old value goes into
//! that slot's journal, and a commit empties the journal. A member that has waited long for a lock
//! tries to claim the owner's slot, by taking its OFD lock. Success proves that the owner is dead,
//! and makes the claimer the only one to roll back the journal and release the locks. Both steps
//! can be repeated, so the claimer may die too.
//!
//! # When a member dies holding a semaphore
//!
//! A member's `SEM_UNDO` entries, blocked calls and attachments are recorded in
//! [accounts](throng_ipc::Account). To *reap* a dead member is to close its accounts, as the kernel
//! would have at its exit. No one is notified of a death. So before a call returns a result that
//! reaping could change, it reaps the dead among the users of that object.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

#[cfg(test)]
mod crash_tests;
mod deprecated;
mod directory;
mod error;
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
mod store;
mod thread_group;
mod waiting;

pub use error::OpenError;
// For throng-preload, which depends on this exact version.
#[doc(hidden)]
pub use {
    directory::Descriptor,
    process::page_bytes,
    segment::Attachments,
    thread_group::{ChildSlot, ThreadGroup},
};

pub use member::Member;
pub use namespace::Namespace;
pub use process::Process;
pub use store::SharedStore;
pub use throng_ipc as ipc;
