//! A global allocator and object caches for Linux, whose memory follows the CPUs and not the threads.
//!
//! ```
//! #[global_allocator]
//! static HEAP: throng_heap::Heap = throng_heap::Heap::new();
//!
//! let lines: Vec<String> = (0..10_000).map(|number| number.to_string()).collect();
//! drop(lines);
//! assert!(HEAP.reclaim() > 0);
//! ```
//!
//! This is `throng-zone` with [`Linux`] as its host. A zone of one type skips the size classes:
//!
//! ```
//! use throng_heap::{Linux, Options, TypedZone};
//!
//! static POINTS: TypedZone<[f64; 3]> = TypedZone::new(Linux, Options::named("point"));
//!
//! let point = POINTS.alloc([1.0, 2.0, 3.0])?;
//! assert_eq!((point[2], POINTS.stats().in_use), (3.0, 1));
//! # Ok::<(), throng_heap::Error>(())
//! ```
//!
//! A process takes one of two [`Path`]s to its CPU's cache, chosen once:
//!
//! - **Restartable sequences.** An operation is a few plain instructions that end in one store. If the
//!   thread is preempted, moved or signalled before that store, the kernel starts it again.
//! - **A lock for each CPU**, wherever those cannot be had.
//!
//! There is no thread-local state, so a thread costs nothing, and nothing happens when it ends.
//!
//! Every lock is in one of three static tables, taken in this order: depots, CPUs, pages. `fork` takes
//! them all, so a child finds every zone whole. As with `malloc`, a signal handler must not allocate.

#![cfg(target_os = "linux")]

mod cpus;
mod heap;
mod locks;
mod pages;
mod path;
#[cfg(all(
    target_arch = "x86_64",
    target_pointer_width = "64",
    target_env = "gnu"
))]
mod rseq;

use std::alloc::Layout;
use std::ptr::NonNull;

pub use heap::{Heap, abort_on_fault};
pub use path::Path;
pub use throng_zone::{Error, Fault, FaultKind, Lifecycle, Options, Refused, Stats};

/// A cache of objects of one size. See [`throng_zone::Zone`].
pub type Zone<L = ()> = throng_zone::Zone<Linux, L>;
/// A cache of objects of one type. See [`throng_zone::TypedZone`].
pub type TypedZone<T> = throng_zone::TypedZone<T, Linux>;
/// A value in a [`TypedZone`].
pub type Owned<'z, T> = throng_zone::Owned<'z, T, Linux>;
/// A cache of ready-made values. See [`throng_zone::Pool`].
pub type Pool<T> = throng_zone::Pool<T, Linux>;
/// A value from a [`Pool`].
pub type Lease<'p, T> = throng_zone::Lease<'p, T, Linux>;

/// The host of zones in a Linux process. All of them share one source of pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Linux;

// SAFETY: the pages are private mappings, and each block is given to one holder at a time.
unsafe impl throng_zone::Host for Linux {
    type Lock = locks::DepotLock;
    type PerCpu = path::Chosen;

    const SLAB_BYTES: usize = 64 << 10;

    fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        pages::alloc(layout).map(|block| block.start)
    }

    unsafe fn free_pages(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's conditions are the same.
        unsafe { pages::free(block, layout) }
    }

    fn alloc_zeroed_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        let block = pages::alloc(layout)?;
        if block.is_dirty {
            // SAFETY: the block is ours, and this long.
            unsafe { block.start.write_bytes(0, layout.size()) };
        }
        Some(block.start)
    }

    unsafe fn resize_pages(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller's conditions are the same.
        unsafe { pages::resize(block, old, new) }
    }

    fn trim(&self) {
        pages::trim();
    }
}

/// Runs when the program or library is loaded. Fork handlers registered this early are the last to
/// prepare and the first to finish, so those registered later may allocate. And the kernel registers a process for
/// barriers at once while it has one thread, but takes milliseconds afterwards.
#[used]
#[unsafe(link_section = ".init_array.00200")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        locks::hold_across_fork();
        Path::current();
    }
    at_load
};
