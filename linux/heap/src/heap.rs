//! The global allocator.

use std::alloc::{GlobalAlloc, Layout};
use std::io::Write;

use crate::{Fault, Linux, Stats};

/// A global allocator: zones for blocks up to 32 KiB, and pages for larger ones.
#[derive(Debug)]
pub struct Heap(throng_zone::Heap<Linux>);

impl Heap {
    /// Creates a heap, which takes no memory until its first allocation.
    pub const fn new() -> Self {
        Self(throng_zone::Heap::new(Linux))
    }

    /// A slow heap that [aborts](abort_on_fault) on a double free, a free of a pointer that it did
    /// not allocate, an overrun or a write after free, in blocks up to 32 KiB.
    pub const fn debug() -> Self {
        Self(throng_zone::Heap::debug(Linux, abort_on_fault))
    }

    /// Empties every CPU's cache, and returns all free pages to the kernel, like `malloc_trim`. Any
    /// thread may call it at any time. Returns the bytes of the slabs that it freed. Pages that
    /// were already free, such as those of freed blocks over 32 KiB, are not counted.
    pub fn reclaim(&self) -> usize {
        self.0.reclaim()
    }

    /// The layout and statistics of each size class. Blocks over 32 KiB are not counted.
    pub fn stats(&self) -> impl Iterator<Item = (Layout, Stats)> {
        self.0.stats()
    }
}

impl Default for Heap {
    fn default() -> Self {
        Self::new()
    }
}

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: this function's caller guarantees what the callee requires.
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: this function's caller guarantees what the callee requires.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: this function's caller guarantees what the callee requires.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: this function's caller guarantees what the callee requires.
        unsafe { self.0.realloc(block, layout, size) }
    }
}

/// For [`Options::debug`](crate::Options::debug): prints the error that debug mode detected on
/// standard error, and aborts. It neither allocates nor locks. A `Fault` is a misuse of the heap,
/// not a page fault.
pub fn abort_on_fault(fault: &Fault) {
    let mut buffer = [0; 512];
    let mut rest = &mut buffer[..];
    let _ = writeln!(rest, "throng-heap: {fault}");
    let unused = rest.len();
    let _ = rustix::io::write(rustix::stdio::stderr(), &buffer[..buffer.len() - unused]);
    std::process::abort();
}
