//! A global allocator and object caches for Linux. Free objects are cached for each CPU, not for
//! each thread, so a program with thousands of threads keeps little memory.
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
//! The allocator itself is the crate `throng-zone`. A *zone* is a slab cache for objects of one
//! size, like Linux's `kmem_cache`, and the heap is a zone for each size class. The documentation
//! of `throng-zone` explains a zone's parts: magazines, the depot and slabs. Zones get their locks,
//! their pages and the current CPU's cache through the `Host` trait. This crate implements that
//! trait for the type [`Linux`], with a page allocator over `mmap`. For values of one type, a zone
//! is faster than the heap, since it need not look up a size class:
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
//! A process reaches the current CPU's cache in one of two ways. The choice is made once: when the
//! program is loaded, or at the first allocation if that comes earlier. [`Path::current`] reports
//! it:
//!
//! - **Restartable sequences** (`rseq`). An operation is a few plain instructions that end in one
//!   store. If the thread is preempted, migrated or signalled before that store, the kernel
//!   restarts the operation.
//! - **A lock for each CPU**, where restartable sequences are not available.
//!
//! There is no thread-local state, so a thread costs nothing, and no cleanup runs when a thread
//! exits.
//!
//! All locks are static. Code that holds more than one takes them in this order: a zone's, a CPU's,
//! the page allocator's. A `fork` handler takes them all, so the child finds every zone in a
//! consistent state. As with `malloc`, a signal handler must not allocate.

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
pub use throng_zone::{AllocError, Error, Fault, FaultKind, Lifecycle, Options, Stats};

/// The old name of [`AllocError`].
#[deprecated(note = "renamed to `AllocError`")]
pub type Refused<T> = AllocError<T>;

/// A cache of objects of one size. See [`throng_zone::Zone`].
pub type Zone<L = ()> = throng_zone::Zone<Linux, L>;
/// A cache of objects of one type. See [`throng_zone::TypedZone`].
pub type TypedZone<T> = throng_zone::TypedZone<T, Linux>;
/// A value in a [`TypedZone`].
pub type Owned<'z, T> = throng_zone::Owned<'z, T, Linux>;
/// A cache of values that stay constructed between uses. See [`throng_zone::Pool`].
pub type Pool<T> = throng_zone::Pool<T, Linux>;
/// A value from a [`Pool`].
pub type Lease<'p, T> = throng_zone::Lease<'p, T, Linux>;

/// The [`Host`](throng_zone::Host) of zones in a Linux process. All of them share one page
/// allocator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Linux;

// SAFETY: the pages are private mappings, and each block is given to one holder at a time.
unsafe impl throng_zone::Host for Linux {
    type Lock = locks::ZoneLock;
    type PerCpu = path::Dispatch;

    const SLAB_BYTES: usize = 64 << 10;

    fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        pages::alloc(layout).map(|block| block.start)
    }

    unsafe fn free_pages(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: this function's caller guarantees what the callee requires.
        unsafe { pages::free(block, layout) }
    }

    fn alloc_zeroed_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        let block = pages::alloc(layout)?;
        if block.is_dirty {
            // SAFETY: the block is ours, and has `layout.size()` bytes.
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
        // SAFETY: this function's caller guarantees what the callee requires.
        unsafe { pages::resize(block, old, new) }
    }

    fn trim(&self) {
        pages::trim();
    }
}

/// An ELF constructor, which runs when the program or library is loaded. Two things need to be
/// early:
///
/// - Registering the fork handlers. The first to be registered run last before a fork and first
///   after it. So other code's handlers, registered later, run while the heap is unlocked and may
///   allocate.
/// - Registering for `membarrier`, which `Path::current` does. That is immediate while the process
///   has one thread, and takes milliseconds afterwards.
#[used]
#[unsafe(link_section = ".init_array.00200")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        locks::register_fork_handlers();
        Path::current();
    }
    at_load
};
