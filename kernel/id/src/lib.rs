//! Allocators of PIDs and other small integer IDs, for kernels and sandboxes.
//!
//! Except in [`SlotTable`], allocation is cyclic, as in Linux. A *cursor* starts at 1 and moves up
//! to the next free number. When it reaches the *limit* (`pid_max`) it wraps to the *floor*
//! (`RESERVED_PIDS`), so it never returns to the numbers below the floor. A freed number is not
//! reused until the cursor comes back to it, which makes it unlikely that a stale PID refers to a
//! new process. [`Bounds`] holds the floor and the limit. `LazySweep`, and `Adaptive` above its
//! threshold, may skip numbers that have been freed.
//!
//! ```text
//! 0 | 1 .. floor - 1 | floor ........ cursor -> ........ limit - 1 |
//!     allocated once   ^------------------------------------------'
//! ```
//!
//! Most callers want [`Bitmap`]. It takes constant time however full it is, and needs memory only
//! for the parts of the range that are in use.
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
//! The other allocators are designs that other Unix kernels use, or that were once used in or
//! proposed for Linux. All implement [`Strategy`].
//!
//! | Strategy | Finds a number by | Worst-case allocation |
//! |---|---|---|
//! | [`Bitmap`] | Descending a four-level bitmap | Constant |
//! | [`SlotTable`] | Taking the table slot that has been free longest | Constant |
//! | [`HashProbe`] | Looking up each candidate in a hash table | Linear |
//! | [`Sweep`], [`LazySweep`] | Marking every task's IDs in a bitmap | Linear |
//! | [`Retry`] | Walking the task list once for each candidate | Quadratic |
//! | [`Adaptive`] | `Retry` with few tasks, and `LazySweep` with many | Quadratic below its threshold |
//!
//! The first three record which numbers are in use. The rest search the caller's own record, such
//! as its task list, through [`InUse`]. `Adaptive` switches at a *threshold*, by default 26,000
//! numbers in use, and is linear above it.
//!
//! No call panics, and none locks or sleeps unless the global allocator does. A call that fails
//! does not change which numbers later calls return. Freeing a number never allocates memory, and
//! every call allocates less than 64 KiB.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod adaptive;
mod bitmap;
mod bits;
mod bounds;
#[doc(hidden)]
pub mod chunks;
mod error;
mod free_range;
mod hash_probe;
mod lazy_sweep;
mod linear_hash;
mod retry;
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
