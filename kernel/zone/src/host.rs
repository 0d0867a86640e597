//! What a zone needs from the system around it.

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::Error;
use crate::cpu::PerCpu;

/// What the embedding system supplies: a lock type, access to the current CPU's cache, and a page
/// allocator.
///
/// The page allocator is never called with a zone's lock or the CPU guard held. So it may sleep,
/// and it may reclaim zones when memory is short.
///
/// # Safety
/// A block from the page allocator must fit its layout, and nothing else may use it until it is
/// freed.
pub unsafe trait Host {
    /// The lock of a zone's depot and slabs. If interrupt handlers use the zone, it must also mask
    /// interrupts, as `spin_lock_irqsave` does.
    type Lock: lock_api::RawMutex;

    /// How the current CPU's cache is reached. Usually [`Guarded<G>`](crate::Guarded), where `G` is
    /// the host's [`CpuGuard`](crate::CpuGuard).
    type PerCpu: PerCpu;

    /// The page size, a power of two.
    const PAGE_BYTES: usize = 4096;

    /// The minimum slab size for objects with no constructor: a power of two, from one page to 1
    /// GiB. With a constructor the minimum is one page, since all of a slab's objects are
    /// constructed at once, and a large slab would make one allocation slow.
    const SLAB_BYTES: usize = Self::PAGE_BYTES;

    /// Allocates a block of whole pages, aligned to a page at least. For a slab, the size is a
    /// power of two and the alignment equals it.
    fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>>;

    /// Frees a block.
    ///
    /// # Safety
    /// `block` came from this page allocator with this layout, and is not used again.
    unsafe fn free_pages(&self, block: NonNull<u8>, layout: Layout);

    /// Allocates a zeroed block. Only [`Heap`](crate::Heap) calls it, for its blocks over 32 KiB.
    fn alloc_zeroed_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        let block = self.alloc_pages(layout)?;
        // SAFETY: the block is ours, and this long.
        unsafe { block.write_bytes(0, layout.size()) };
        Some(block)
    }

    /// Resizes one of [`Heap`](crate::Heap)'s blocks over 32 KiB and keeps its contents, if that
    /// can be done without copying. After `None` the block is unchanged. The two layouts have the
    /// same alignment.
    ///
    /// # Safety
    /// The block came from this page allocator with the layout `old`.
    unsafe fn resize_pages(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        (old == new).then_some(block)
    }

    /// Called at the end of [`Zone::reclaim`](crate::Zone::reclaim) and
    /// [`Heap::reclaim`](crate::Heap::reclaim). A page allocator that caches free pages should
    /// release them here, as `malloc_trim` does.
    fn trim(&self) {}
}

/// A constructor and a destructor, so that objects stay initialised while they are free.
///
/// Each object is constructed when its slab is made, and destroyed when the slab is released. In
/// between, the zone never touches the object, so the object must be freed in a state that suits
/// its next user.
///
/// Neither call is made with a lock or the CPU guard held. If either panics, the object's slab
/// leaks. [Debug mode](crate::Options::debug) makes the calls at each allocation and free instead,
/// and there a panic leaks the object.
pub trait Lifecycle {
    /// Whether a slab's objects are to be constructed and destroyed. It is `false` only for `()`.
    /// If another implementation sets it to `false`, its `construct` and `destroy` are not called
    /// for slabs. That is not unsound, since the zone never relies on an object's contents.
    #[doc(hidden)]
    const CONSTRUCTS: bool = true;

    /// Initialises an object. An error fails the allocation that needed the slab.
    ///
    /// # Safety
    /// The memory fits the zone's layout, and nothing else uses it during the call.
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

/// Rounds the size and alignment of `layout` up to whole pages.
pub(crate) fn in_pages<H: Host>(layout: Layout) -> Option<Layout> {
    let size = layout
        .size()
        .max(1)
        .checked_next_multiple_of(H::PAGE_BYTES)?;
    Layout::from_size_align(size, layout.align().max(H::PAGE_BYTES)).ok()
}
