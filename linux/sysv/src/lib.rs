//! System V IPC in a directory of shared files, with no daemon. Any user of it may be killed at any
//! instruction. The rules are `throng-ipc`'s, and this crate holds none.
//!
//! ```
//! use throng_ipc::{Key, Kind, SemOp, flags::IPC_CREAT};
//!
//! # let directory = tempfile::tempdir()?;
//! let namespace = throng_sysv::Namespace::open(directory.path())?;
//! let mut member = namespace.join()?;
//! let set = member.ipc().semget(Key(42), 1, IPC_CREAT | 0o600)?;
//! member.semop(set, &[SemOp::new(0, 3, 0)], None)?;
//! assert_eq!(member.settled(Kind::Set, set).sem_state(set, 0)?.value, 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | File | Holds |
//! |---|---|
//! | `state` | A header, and then the store's words |
//! | `seats` | For each member, a *seat*: its journal, the locks that it holds, and its bell |
//! | `token-N` | Nothing. A member holds a lock on two bytes, its *token*, for as long as it lives |
//! | `segment-ID` | A segment's memory |
//!
//! All but `state` have a suffix that is this namespace's alone.
//!
//! A lock's word names the seat that holds it. Before each store, the seat's journal gets the old value, and a
//! commit empties the journal. Whoever waits long for a lock tries to take its holder's token. Getting it
//! proves the holder dead, and makes the taker the only one to roll the journal back and release the locks.
//! Both can be done twice, so it does not matter if the taker dies too.
//!
//! Undo adjustments, waits and attachments are kept in accounts. No one is told of a death, so whoever is
//! about to get a result that one could change first closes the accounts of the dead that are tied to the object.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod bell;
mod burial;
#[cfg(test)]
mod crashes;
mod directory;
mod error;
mod header;
mod household;
mod identity;
mod mapping;
mod member;
mod namespace;
mod process;
mod seat;
mod segment;
mod store;
mod token;
mod waiting;

pub use error::OpenError;
// For the preload library, which is released with this crate.
#[doc(hidden)]
pub use {
    directory::Descriptor,
    household::{Heir, Household},
    process::page_bytes,
    segment::Attachments,
};

pub use member::Member;
pub use namespace::Namespace;
pub use process::Process;
pub use store::SharedStore;
pub use throng_ipc as ipc;
