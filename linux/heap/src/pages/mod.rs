//! The page allocator that all zones share.
//!
//! A block of up to 4 MiB is rounded up to a power of two, and comes from the *bin* for that size,
//! which keeps the free blocks and cuts new ones from larger mappings, its *regions*. The rounding
//! costs address space but no memory, since the excess is never touched (unless transparent huge
//! pages or `mlockall` make it resident). A larger block is a mapping of its own.
//!
//! A freed block stays resident (*dirty*) as long as all such blocks total no more than the *dirty
//! limit*. Otherwise a block is *purged* with `MADV_DONTNEED`. The limit starts at 1 MiB, and grows
//! each time that memory must be faulted in after a purge, up to 64 MiB. Only `trim` resets it. So
//! after a single burst of allocations, all but the limit's worth is released as soon as it is
//! freed, and a repeated cycle of allocating and freeing soon stops causing page faults.

mod bin;
mod map;

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::ptr::NonNull;

use self::bin::{Bin, Order};
use crate::locks;

/// The *order* of the largest bin: the base-2 logarithm of its block size in bytes (4 MiB), not in
/// pages as in Linux.
const MAX_ORDER: u32 = 22;
const MIN_DIRTY_LIMIT: usize = 1 << 20;
const MAX_DIRTY_LIMIT: usize = 64 << 20;

/// A newly allocated block.
pub struct Block {
    pub start: NonNull<u8>,
    /// Whether it may hold old data. Otherwise it is all zeros.
    pub is_dirty: bool,
}

/// The page allocator's state.
struct Pages {
    /// Indexed by order. The bins for sizes below a page are unused.
    bins: [Bin; MAX_ORDER as usize + 1],
    /// The total size of the dirty blocks in all bins.
    dirty_bytes: usize,
    dirty_limit: usize,
    /// Bytes that were purged and have not been faulted in again. The dirty limit can grow by this
    /// much.
    purged_bytes: usize,
    /// Counts allocations from all bins, to tell which bin was used least recently.
    clock: u64,
}

impl Pages {
    fn bin(&mut self, order: Order) -> &mut Bin {
        &mut self.bins[order.0 as usize]
    }

    fn take_dirty(&mut self, order: Order) -> Option<NonNull<u8>> {
        self.bin(order)
            .take_dirty()
            .inspect(|_| self.dirty_bytes -= order.block_bytes())
    }

    /// # Safety
    /// The block is of this order, and is not used again.
    unsafe fn put_dirty(&mut self, block: NonNull<u8>, order: Order) {
        self.dirty_bytes += order.block_bytes();
        // SAFETY: this function's caller guarantees what the callee requires.
        unsafe { self.bin(order).put_dirty(block) }
    }

    /// Maps a new region, and allocates from it. The lock is held across `mmap`, or else many
    /// threads that found the bin empty would each map a region.
    fn grow(&mut self, order: Order) -> Option<Block> {
        let region = map::map(order.region_bytes(), order.region_bytes())?;
        // SAFETY: the region is new, and has that size and alignment.
        unsafe {
            // A bin's first region gets no huge pages. Otherwise, with transparent huge pages set
            // to `always`, a small program would pay 2 MiB for each bin.
            if self.bin(order).region_count == 0 {
                map::forbid_huge_pages(region, order.region_bytes());
            }
            self.bin(order).add_region(region, order);
        }
        self.take(order)
    }

    /// Keeps the block as dirty, if that stays within the limit. Otherwise returns a block for the
    /// caller to purge, the *victim*. The victim comes from the least recently used of `block`'s
    /// own bin and the bins that have a dirty block, so that a size that is no longer in use cannot
    /// take up the whole limit. It is `block` itself if that bin is `block`'s own, or if `block`
    /// alone exceeds the limit. After any other victim, `block` has not been stored, and the caller
    /// must try again.
    ///
    /// # Safety
    /// The block is of this order, and is not used again if the result is `None`.
    unsafe fn keep_or_evict(
        &mut self,
        block: NonNull<u8>,
        order: Order,
    ) -> Option<(NonNull<u8>, Order)> {
        if self.dirty_bytes + order.block_bytes() <= self.dirty_limit {
            // SAFETY: this function's caller guarantees what the callee requires.
            unsafe { self.put_dirty(block, order) };
            return None;
        }
        let bins = (0..)
            .map(Order)
            .zip(&self.bins)
            .filter(|(other, bin)| bin.has_dirty() || *other == order);
        let least_recent = bins
            .min_by_key(|(_, bin)| bin.last_used)
            .map(|(other, _)| other);
        let other =
            least_recent.filter(|&other| other != order && order.block_bytes() <= self.dirty_limit);
        let victim = other
            .and_then(|other| Some((self.take_dirty(other)?, other)))
            .unwrap_or((block, order));
        self.purged_bytes = (self.purged_bytes + victim.1.block_bytes()).min(MAX_DIRTY_LIMIT);
        Some(victim)
    }

    /// Allocates a dirty block if the bin has one, and otherwise a clean (not resident) block.
    /// Using a clean block after a purge means that too little was kept, so the dirty limit grows.
    fn take(&mut self, order: Order) -> Option<Block> {
        self.clock += 1;
        self.bin(order).last_used = self.clock;
        if let Some(start) = self.take_dirty(order) {
            return Some(Block {
                start,
                is_dirty: true,
            });
        }
        let start = self.bin(order).take_clean(order)?;
        let refaulted = self.purged_bytes.min(order.block_bytes());
        self.purged_bytes -= refaulted;
        self.dirty_limit = (self.dirty_limit + refaulted).min(MAX_DIRTY_LIMIT);
        Some(Block {
            start,
            is_dirty: false,
        })
    }
}

/// Runs `work` under the page allocator's lock.
fn with_pages<R>(work: impl FnOnce(&mut Pages) -> R) -> R {
    struct Shared(UnsafeCell<Pages>);
    // SAFETY: the state is reached only in this function, under the lock.
    unsafe impl Sync for Shared {}
    static PAGES: Shared = Shared(UnsafeCell::new(Pages {
        bins: [Bin::EMPTY; _],
        dirty_bytes: 0,
        dirty_limit: MIN_DIRTY_LIMIT,
        purged_bytes: 0,
        clock: 0,
    }));
    let _guard = locks::page_lock().lock();
    // SAFETY: we hold the lock.
    work(unsafe { &mut *PAGES.0.get() })
}

/// The bin for `layout`, or `None` if it takes a mapping of its own.
fn order_of(layout: Layout) -> Option<Order> {
    let bytes = layout.size().max(layout.align()).max(map::page_bytes());
    (bytes <= 1 << MAX_ORDER).then(|| Order(bytes.next_power_of_two().ilog2()))
}

pub fn alloc(layout: Layout) -> Option<Block> {
    let Some(order) = order_of(layout) else {
        return map::map(layout.size(), layout.align()).map(|start| Block {
            start,
            is_dirty: false,
        });
    };
    with_pages(|pages| pages.take(order).or_else(|| pages.grow(order)))
}

/// # Safety
/// The block came from `alloc` with this layout, and is not used again.
pub unsafe fn free(block: NonNull<u8>, layout: Layout) {
    let Some(order) = order_of(layout) else {
        // SAFETY: the block is a mapping of its own.
        return unsafe { map::unmap(block, layout.size()) };
    };
    // SAFETY: each block is of its order, and is freed once.
    unsafe {
        while let Some((victim, its_order)) = with_pages(|pages| pages.keep_or_evict(block, order))
        {
            purge(victim, its_order);
            if victim == block {
                break;
            }
        }
    }
}

/// Purges the block, and returns it to its bin. Memory under `mlock` cannot be purged, and is
/// zeroed instead.
///
/// # Safety
/// The block is of this order, and is not used again.
unsafe fn purge(block: NonNull<u8>, order: Order) {
    // SAFETY: this function's caller guarantees what the callee requires.
    unsafe {
        if !map::purge(block, order.block_bytes()) {
            block.write_bytes(0, order.block_bytes());
        }
        with_pages(|pages| pages.bin(order).put_clean(block, order));
    }
}

/// Resizes a block without copying: in place if it stays in its bin, or with `mremap` if it is and
/// remains a mapping of its own. Returns `None` if neither is possible.
///
/// # Safety
/// The block came from `alloc` with the layout `old`, whose alignment `new` shares.
pub unsafe fn resize(block: NonNull<u8>, old: Layout, new: Layout) -> Option<NonNull<u8>> {
    match (order_of(old), order_of(new)) {
        (Some(from), Some(to)) if from == to => Some(block),
        // SAFETY: the block is a mapping of its own.
        (None, None) if new.align() <= map::page_bytes() => unsafe {
            map::remap(block, old.size(), new.size())
        },
        _ => None,
    }
}

/// Purges the dirty blocks, unmaps the unused regions, and resets the dirty limit.
pub fn trim() {
    for order in (map::page_bytes().ilog2()..=MAX_ORDER).map(Order) {
        // The count is fixed beforehand, or other threads' frees could keep this loop going for
        // ever.
        for _ in 0..with_pages(|pages| pages.dirty_bytes >> order.0) {
            let Some(block) = with_pages(|pages| pages.take_dirty(order)) else {
                break;
            };
            // SAFETY: the block has just left the bin of this order.
            unsafe { purge(block, order) };
        }
        for region in with_pages(|pages| pages.bin(order).remove_unused(order)) {
            // SAFETY: none of its blocks is in use, and the region has left its bin.
            unsafe { map::unmap(region, order.region_bytes()) };
        }
    }
    with_pages(|pages| (pages.dirty_limit, pages.purged_bytes) = (MIN_DIRTY_LIMIT, 0));
}
