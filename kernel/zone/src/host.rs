//! What a zone needs from the system around it.

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::Error;
use crate::cpu::PerCpu;

/// A lock type, a way to reach the current CPU's cache, and a source of pages.
///
/// The page source is never called with a zone's lock or the CPU guard held. So it may sleep, and it
/// may reclaim zones when it runs short.
///
/// # Safety
/// A block from the page source must fit its layout, and stay valid and untouched until it is freed.
pub unsafe trait Host {
    /// Guards a zone's depot and slabs. If interrupt handlers use the zone, it must keep them out.
    type Lock: lock_api::RawMutex;

    /// Usually [`Guarded`](crate::Guarded).
    type PerCpu: PerCpu;

    /// The unit of the page source, a power of two.
    const PAGE_BYTES: usize = 4096;

    /// The least slab for objects with no constructor, a power of two.
    const SLAB_BYTES: usize = Self::PAGE_BYTES;

    /// Gives a block of whole pages, aligned to a page at least. For a slab, the size is a power of
    /// two and the alignment equals it.
    fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>>;

    /// Takes a block back.
    ///
    /// # Safety
    /// It came from this page source with this layout, and is not used again.
    unsafe fn free_pages(&self, block: NonNull<u8>, layout: Layout);

    /// Gives a block of zeros, for the heap.
    fn alloc_zeroed_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        let block = self.alloc_pages(layout)?;
        // SAFETY: the block is ours, and this long.
        unsafe { block.write_bytes(0, layout.size()) };
        Some(block)
    }

    /// Resizes a block of the heap's and keeps its contents, if that can be done without copying.
    /// After `None` the block is as it was. The two layouts have one alignment.
    ///
    /// # Safety
    /// The block came from this page source with the layout `old`.
    unsafe fn resize_pages(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        (old == new).then_some(block)
    }

    /// Ends each `reclaim`. A page source with a cache of its own empties it here.
    fn trim(&self) {}
}

/// A constructor and a destructor, so that objects are cached ready-made.
///
/// Each object is constructed when its slab is made, and destroyed when the slab is given back. In
/// between, the zone never touches it: whoever frees it leaves it fit for the next user. Neither
/// call is made with a lock or the CPU guard held. If one panics, its slab leaks, or in debug mode its
/// object stays in use.
pub trait Lifecycle {
    /// Whether there is anything to do.
    #[doc(hidden)]
    const CONSTRUCTS: bool = true;

    /// Makes an object. An error fails the allocation that needed the slab.
    ///
    /// # Safety
    /// The memory fits the zone's layout, and is the callee's to write.
    unsafe fn construct(&self, object: NonNull<u8>) -> Result<(), Error>;

    /// Undoes `construct`.
    ///
    /// # Safety
    /// The object was constructed, is not in use, and is not destroyed twice.
    unsafe fn destroy(&self, object: NonNull<u8>) {
        let _ = object;
    }
}

/// No constructor: objects are uninitialised memory.
impl Lifecycle for () {
    const CONSTRUCTS: bool = false;

    unsafe fn construct(&self, _: NonNull<u8>) -> Result<(), Error> {
        Ok(())
    }
}

/// `layout` in whole pages.
pub(crate) fn in_pages<H: Host>(layout: Layout) -> Option<Layout> {
    let size = layout
        .size()
        .max(1)
        .checked_next_multiple_of(H::PAGE_BYTES)?;
    Layout::from_size_align(size, layout.align().max(H::PAGE_BYTES)).ok()
}
