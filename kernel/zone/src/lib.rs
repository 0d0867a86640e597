//! A slab allocator with per-CPU caches, for kernels and sandboxes. It needs neither `std` nor
//! `alloc`.
//!
//! A [`Zone`] is a cache of objects of one size, like Linux's `kmem_cache` or a UMA zone in
//! FreeBSD. It is unrelated to Linux's memory zones, such as `ZONE_NORMAL`.
//!
//! The embedding system, the *host*, implements [`Host`]. It supplies a lock type, a page allocator
//! and a [`CpuGuard`]. That *CPU guard* gives exclusive use of one CPU's data, for example by
//! masking interrupts.
//!
//! A zone has the three layers of Bonwick and Adams's allocator ("Magazines and Vmem", 2001):
//!
//! ```text
//!   cache of CPU 0          cache of CPU 1        no lock: the host's CPU guard
//! [loaded][previous]      [loaded][previous]
//!          |                       |              whole magazines
//!          +------- depot ---------+              the zone's lock
//!                     |                           single objects
//!                   slabs                         the zone's lock
//!                     |
//!           the host's page allocator             no lock
//! ```
//!
//! - A *magazine* is a fixed-size stack of pointers to free objects, which are called its *rounds*.
//! - Each CPU has two magazines. It allocates from and frees to the *loaded* one. When that
//!   magazine is empty (or full, for a free), the CPU swaps it with the *previous* one. This is the
//!   fast path.
//! - When neither magazine can serve the call (a *miss*), the CPU gives its previous magazine to
//!   the *depot*, a stack of magazines that all CPUs share, and gets another to load: one with
//!   objects for an allocation, or an empty one for a free. If an allocation finds the depot empty,
//!   a new magazine is filled from the *slabs*, the blocks of pages that objects are cut from. In a
//!   steady state, a CPU misses at most about once for each magazine's worth of calls.
//! - The depot keeps a bounded number of magazines. Beyond that, it *flushes* the oldest: each
//!   object goes back to its slab.
//!
//! So a CPU first reuses the object that it freed last, and the memory held in caches grows
//! with the number of CPUs, not of threads. To *drain* a CPU is to move its two magazines to the
//! depot. To *reclaim* a zone is to drain every CPU, flush every magazine, and *release* the empty
//! slabs: free their pages to the host.
//!
//! | For | Use |
//! |---|---|
//! | Memory of one size and alignment, with or without a [constructor](Lifecycle) | [`Zone`] |
//! | Values of one type, with an owning handle | [`TypedZone`] |
//! | Values of one type, kept constructed between uses | [`Pool`] |
//! | The global allocator | [`Heap`] |
//!
//! The crate `throng-heap` implements `Host` for Linux processes. This example defines a host with
//! one CPU:
//!
//! ```
//! use core::{alloc::Layout, ptr::NonNull};
//! use throng_zone::{CpuGuard, Error, Guarded, Host, Options, TypedZone};
//!
//! struct Kernel;
//! static THE_CPU: spin::Mutex<()> = spin::Mutex::new(());
//!
//! // SAFETY: all work is done under one lock.
//! unsafe impl CpuGuard for Kernel {
//!     fn count() -> usize { 1 }
//!     fn pinned<R>(work: impl FnOnce(usize) -> R) -> R {
//!         let _guard = THE_CPU.lock();
//!         work(0)
//!     }
//!     fn visit(_cpu: usize, work: &(dyn Fn() + Sync)) -> bool {
//!         Self::pinned(|_| work());
//!         true
//!     }
//! }
//!
//! // SAFETY: the blocks are the system allocator's, with the layout asked for.
//! unsafe impl Host for Kernel {
//!     type Lock = spin::Mutex<()>;
//!     type PerCpu = Guarded<Kernel>;
//!     fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
//!         NonNull::new(unsafe { std::alloc::alloc(layout) })
//!     }
//!     unsafe fn free_pages(&self, block: NonNull<u8>, layout: Layout) {
//!         unsafe { std::alloc::dealloc(block.as_ptr(), layout) }
//!     }
//! }
//!
//! static PORTS: TypedZone<u16, Kernel> = TypedZone::new(Kernel, Options::named("port").limit(1));
//!
//! let port = PORTS.alloc(80)?;
//! assert_eq!(PORTS.alloc(443).unwrap_err().error, Error::Limit);
//! drop(port);
//! assert_eq!(*PORTS.alloc(443)?, 443);
//! # Ok::<(), Error>(())
//! ```
//!
//! # Invariants
//!
//! - Every object is in exactly one place: in use, in one magazine, or free in its slab.
//! - The lock order is the zone's lock, then the CPU guard. A zone's lock is never taken while
//!   another zone's lock is held. Neither the lock nor the guard is held during a call to the page
//!   allocator, a constructor, a destructor or the `report` callback of debug mode.
//! - Only an allocation asks the page allocator for memory, so an allocation also reserves memory
//!   for the magazines that later frees will need. A free that finds no magazine puts its object
//!   straight back in the slab.
//! - For the statistics, the fast path counts allocations only. The number of frees is computed as
//!   allocations minus objects in use.

#![no_std]

#[cfg(test)]
extern crate std;

mod classes;
pub mod cpu;
mod debug;
mod depot;
mod error;
mod geometry;
mod heap;
mod host;
mod list;
#[cfg(test)]
mod models;
mod options;
mod pool;
mod slab;
mod slab_lists;
mod stats;
mod sync;
mod typed;
mod zone;

pub use cpu::guarded::{CpuGuard, Guarded};
pub use debug::{Fault, FaultKind};
pub use error::Error;
pub use heap::Heap;
pub use host::{Host, Lifecycle};
pub use lock_api;
pub use options::Options;
pub use pool::{Lease, Pool};
pub use stats::Stats;
pub use typed::{AllocError, Owned, TypedZone};
pub use zone::Zone;

/// The old name of [`AllocError`].
#[deprecated(note = "renamed to `AllocError`")]
pub type Refused<T> = AllocError<T>;
