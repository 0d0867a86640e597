//! A general heap, as `kmalloc`: a zone for each size class, and the page allocator for larger
//! blocks.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull, null_mut};

use crate::classes::{self, class_of, layout_of};
use crate::host::in_pages;
use crate::{Error, Fault, Host, Options, Stats, Zone};

/// A [`GlobalAlloc`] over zones. A block of up to 32 KiB is rounded up to a *size class*, each of
/// which has a zone. Larger blocks come straight from the host's page allocator.
///
/// Each size class keeps one empty slab, and releases the others as they become empty. When the
/// page allocator fails, the heap reclaims every class and tries once more.
pub struct Heap<H: Host> {
    zones: [Zone<H>; classes::COUNT],
    host: H,
    is_debug: bool,
}

impl<H: Host + Copy> Heap<H> {
    /// Creates a heap, which takes no memory until its first allocation.
    pub const fn new(host: H) -> Self {
        Self::with(host, Options::named("heap").keep_empty_slabs(1))
    }

    /// A heap whose classes are in [debug mode](Options::debug). The red zone starts at the size
    /// that was asked for, not at the size of the class. Blocks over 32 KiB are not checked. Empty
    /// slabs are kept until [`reclaim`](Self::reclaim). A panic in `report` aborts.
    pub const fn debug(host: H, report: fn(&Fault)) -> Self {
        Self::with(host, Options::named("heap").debug(report))
    }

    const fn with(host: H, options: Options) -> Self {
        let mut zones = MaybeUninit::<[Zone<H>; classes::COUNT]>::uninit();
        let first = zones.as_mut_ptr().cast::<Zone<H>>();
        let mut class = 0;
        while class < classes::COUNT {
            // SAFETY: the class is within the array.
            unsafe {
                first
                    .add(class)
                    .write(Zone::new(host, layout_of(class), options))
            };
            class += 1;
        }
        // SAFETY: every element was written.
        let zones = unsafe { zones.assume_init() };
        Self {
            zones,
            host,
            is_debug: options.report.is_some(),
        }
    }
}

impl<H: Host> Heap<H> {
    /// [Reclaims](Zone::reclaim) every class, and returns the bytes released.
    pub fn reclaim(&self) -> usize {
        let bytes = self.zones.iter().map(Zone::shrink).sum();
        self.host.trim();
        bytes
    }

    /// The layout and [statistics](Zone::stats) of each class. Blocks over 32 KiB are not counted.
    pub fn stats(&self) -> impl Iterator<Item = (Layout, Stats)> {
        self.zones.iter().map(|zone| (zone.layout(), zone.stats()))
    }

    #[inline(always)]
    fn zone(&self, layout: Layout) -> Option<&Zone<H>> {
        // SAFETY: there is a zone for each class.
        class_of(layout).map(|class| unsafe { self.zones.get_unchecked(class) })
    }

    // The slow paths have C's ABI so that a panic in the host aborts: an allocator must not unwind.

    /// Allocates `size` bytes from `zone`, after the inlined fast path has failed.
    #[cold]
    #[inline(never)]
    extern "C" fn alloc_small(&self, zone: &Zone<H>, size: usize) -> *mut u8 {
        let block =
            self.retry_after_reclaim(|| zone.alloc_after_miss(size, &mut Error::OutOfMemory));
        if block.is_null() {
            zone.count_failure();
        }
        block
    }

    /// # Safety
    /// As for `dealloc`.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn free_small(zone: &Zone<H>, block: NonNull<u8>, size: usize) {
        // SAFETY: the block came from this zone, with this size.
        unsafe { zone.free_after_miss(block, size) }
    }

    /// Allocates whole pages with `get`, which is the host's `alloc_pages` or `alloc_zeroed_pages`.
    #[inline(never)]
    #[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
    extern "C" fn alloc_large(
        &self,
        layout: Layout,
        get: fn(&H, Layout) -> Option<NonNull<u8>>,
    ) -> *mut u8 {
        in_pages::<H>(layout).map_or(null_mut(), |pages| {
            self.retry_after_reclaim(|| get(&self.host, pages))
        })
    }

    /// # Safety
    /// As for `dealloc`.
    #[inline(never)]
    #[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
    unsafe extern "C" fn free_large(&self, block: NonNull<u8>, layout: Layout) {
        if let Some(pages) = in_pages::<H>(layout) {
            // SAFETY: `alloc_large` allocated the block with the same rounded layout.
            unsafe { self.host.free_pages(block, pages) }
        }
    }

    /// # Safety
    /// As for `realloc`.
    #[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
    unsafe extern "C" fn resize_large(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: `alloc_large` allocated the block with the same rounded layout.
        unsafe {
            self.host
                .resize_pages(block, in_pages::<H>(old)?, in_pages::<H>(new)?)
        }
    }

    fn retry_after_reclaim(&self, attempt: impl Fn() -> Option<NonNull<u8>>) -> *mut u8 {
        let block = attempt().or_else(|| {
            self.reclaim();
            attempt()
        });
        block.map_or(null_mut(), NonNull::as_ptr)
    }
}

// SAFETY: a layout always picks the same zone, whose objects fit it, or always the page allocator.
unsafe impl<H: Host> GlobalAlloc for Heap<H> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match self.zone(layout) {
            Some(zone) => zone
                .pop()
                .map_or_else(|| self.alloc_small(zone, layout.size()), NonNull::as_ptr),
            None => self.alloc_large(layout, H::alloc_pages),
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is one of ours, so not null, and the layout says where it came from.
        unsafe {
            let block = NonNull::new_unchecked(block);
            match self.zone(layout) {
                Some(zone) if zone.push(block) => {}
                Some(zone) => Self::free_small(zone, block, layout.size()),
                None => self.free_large(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if class_of(layout).is_none() {
            return self.alloc_large(layout, H::alloc_zeroed_pages);
        }
        // SAFETY: this function's caller guarantees what the callee requires, and a block is as
        // long as its layout.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller guarantees that the block and the new layout are valid. A new block
        // does not overlap the old one, and both hold the bytes copied.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, old.align());
            let kept = match (class_of(old), class_of(new)) {
                (None, None) => self.resize_large(NonNull::new_unchecked(block), old, new),
                // In debug mode the block always moves, since its red zone starts at the old size.
                (from, to) if from == to && !self.is_debug => return block,
                _ => None,
            };
            if let Some(block) = kept {
                return block.as_ptr();
            }
            let moved = self.alloc(new);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, old.size().min(size));
                self.dealloc(block, old);
            }
            moved
        }
    }
}

impl<H: Host> fmt::Debug for Heap<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Heap").finish_non_exhaustive()
    }
}
