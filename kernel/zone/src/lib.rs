//! Object caches for kernels and sandboxes, with memory that follows the CPUs and not the threads.
//!
//! A [`Zone`] holds objects of one size, in the three layers of Bonwick and Adams's allocator:
//!
//! ```text
//!   rack of CPU 0           rack of CPU 1         no lock: the host's CPU guard
//! [loaded][previous]      [loaded][previous]
//!          |                       |              whole magazines
//!          +------- depot ---------+              the zone's lock
//!                     |                           single objects
//!                   slabs                         the zone's lock
//!                     |
//!           the host's page source                no lock
//! ```
//!
//! A *magazine* is a stack of free objects, its *rounds*. A CPU pops from and pushes to its *loaded*
//! one, and swaps it with the *previous* one only when it is empty or full. When neither serves, it
//! trades the previous one at the *depot*, itself a stack. So on one CPU the object allocated is always
//! the last one freed, and a whole magazine's worth of calls lies between trips. The depot's stock is
//! bounded, and its oldest magazine spills into the *slabs*.
//!
//! | For | Use |
//! |---|---|
//! | Memory of one size and alignment, with or without a [constructor](Lifecycle) | [`Zone`] |
//! | Values of one type, with an owning handle | [`TypedZone`] |
//! | Values of one type, cached ready-made | [`Pool`] |
//! | The global allocator | [`Heap`] |
//!
//! Each needs a [`Host`]: a lock type, a [`CpuGuard`] and pages. On Linux, `throng-heap` has one.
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
//! - Every object is in one place: with a user, in one magazine, or free in its slab.
//! - The zone's lock is taken before the CPU guard, and never while another zone's is held. The page
//!   source, constructors, destructors and fault reports are called with neither.
//! - Magazines are got while allocating. A free that finds none puts its object in the slab.
//! - Only pops are counted on a CPU. Frees follow from allocations and from where the objects are.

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
mod slabs;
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
pub use typed::{Owned, Refused, TypedZone};
pub use zone::Zone;
