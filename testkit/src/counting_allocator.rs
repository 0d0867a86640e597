//! An allocator that counts the calling thread's allocations, and can be told to fail them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

/// The allocations that a closure made. A `realloc` counts as allocating the whole new block and
/// freeing the whole old one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Allocation requests, including those that failed.
    pub requests: usize,
    /// Bytes allocated.
    pub allocated: usize,
    /// Bytes freed.
    pub freed: usize,
}

impl Usage {
    /// Bytes allocated and not freed.
    pub fn net(self) -> isize {
        self.allocated as isize - self.freed as isize
    }
}

thread_local! {
    /// The usage so far, and the total number of requests that may succeed. It is `None` unless this
    /// thread is in `measure` or `with_limit`.
    static STATE: Cell<Option<(Usage, usize)>> = const { Cell::new(None) };
}

/// Wraps the system's allocator. Install it as the `#[global_allocator]`.
pub struct CountingAllocator;

impl CountingAllocator {
    /// Runs `body`, and returns its result and what it allocated.
    pub fn measure<T>(body: impl FnOnce() -> T) -> (T, Usage) {
        Self::with_limit(usize::MAX, body)
    }

    /// Like [`measure`](Self::measure), but fails every allocation after the first `requests`.
    ///
    /// # Panics
    /// If `CountingAllocator` is not the global allocator.
    pub fn with_limit<T>(requests: usize, body: impl FnOnce() -> T) -> (T, Usage) {
        // Make one trial allocation. It is counted only if this allocator is installed.
        STATE.set(Some((Usage::default(), usize::MAX)));
        drop(std::hint::black_box(Box::new(0u8)));
        let probe = STATE.replace(Some((Usage::default(), requests)));
        let result = body();
        let usage = STATE.take().unwrap_or_default().0;
        assert_eq!(
            probe.unwrap_or_default().0.requests,
            1,
            "CountingAllocator is not the global allocator"
        );
        (result, usage)
    }
}

// SAFETY: each call goes to the system's allocator unchanged, or fails with null.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let Some((mut usage, limit)) = STATE.get() {
            usage.requests += 1;
            // A panic needs memory to format its message.
            let is_granted = usage.requests <= limit || std::thread::panicking();
            usage.allocated += if is_granted { layout.size() } else { 0 };
            STATE.set(Some((usage, limit)));
            if !is_granted {
                return null_mut();
            }
        }
        // SAFETY: the caller has met the conditions of `GlobalAlloc::alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if let Some((mut usage, limit)) = STATE.get() {
            usage.freed += layout.size();
            STATE.set(Some((usage, limit)));
        }
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
