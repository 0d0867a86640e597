//! Allocators of PIDs and other small numbers, for kernels and sandboxes.
//!
//! Numbers lie within [`Bounds`]. They rise from 1, and on reaching the *limit* wrap to the
//! *floor*, so those below the floor are given once and never again. A freed number waits for the
//! cursor to come round, which keeps a stale PID from naming a new process for as long as can be.
//!
//! ```text
//! 0 | 1 .. floor - 1 | floor ........ cursor -> ........ limit - 1 |
//!       given once     ^------------------------------------------'
//! ```
//!
//! Use [`Bitmap`]. Its cost is bounded however full it is, and its memory follows use.
//!
//! ```
//! use throng_id::{Bitmap, Bounds, Error};
//!
//! let mut ids = Bitmap::new(Bounds::new(2, 4)?);
//! assert_eq!([ids.alloc()?, ids.alloc()?, ids.alloc()?], [1, 2, 3]);
//! ids.free(1)?;
//! assert_eq!(ids.alloc(), Err(Error::Full));
//! ids.free(3)?;
//! assert_eq!(ids.free(3), Err(Error::NotInUse));
//! assert_eq!(ids.alloc(), Ok(3));
//! # Ok::<(), Error>(())
//! ```
//!
//! The others are the designs that Unix kernels have used. All are a [`Strategy`].
//!
//! | Strategy | Finds a number by | Worst allocation |
//! |---|---|---|
//! | [`Bitmap`] | Descending four levels of bits | Constant |
//! | [`SlotTable`] | Taking the slot that has been free longest | Constant |
//! | [`HashProbe`] | Trying each in a hash table | Linear |
//! | [`Sweep`], [`LazySweep`] | Marking the tasks' numbers in a bitmap | Linear |
//! | [`Retry`] | Walking the tasks, again after each clash | Quadratic |
//! | [`Adaptive`] | Retry in a small crowd, lazy sweep in a large one | Quadratic below its threshold |
//!
//! The first three remember which numbers they gave. The rest keep no record, and search the
//! caller's own, through [`InUse`].
//!
//! Nothing here locks, sleeps or panics. A call that fails changes no later answer. Freeing needs
//! no memory, and no call allocates as much as 64 KiB.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod adaptive;
mod bitmap;
mod bits;
mod bounds;
#[doc(hidden)]
pub mod chunks;
mod doubling;
mod error;
mod hash_probe;
mod lazy_sweep;
mod retry;
mod runs;
mod slot_table;
mod strategy;
mod sweep;

pub use adaptive::Adaptive;
pub use bitmap::Bitmap;
pub use bounds::Bounds;
pub use error::Error;
pub use hash_probe::HashProbe;
pub use lazy_sweep::LazySweep;
pub use retry::Retry;
pub use slot_table::SlotTable;
pub use strategy::{InUse, Strategy};
pub use sweep::Sweep;
