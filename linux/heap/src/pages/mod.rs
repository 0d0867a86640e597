//! The page source that all zones share.
//!
//! A block of up to 4 MiB is rounded to a power of two, which costs addresses but no memory, and comes
//! from that size's bin. A larger one is a mapping of its own.
//!
//! A freed block stays resident while the dirty ones total less than an allowance. That starts small,
//! and grows each time that memory is faulted in after some was purged. So a burst is given back at
//! once, and a cycle of allocating and freeing soon stops faulting.

mod bin;
mod map;

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::ptr::NonNull;

use self::bin::{Bin, Order};
use crate::locks;

const MOST_ORDER: u32 = 22;
const LEAST_ALLOWANCE: usize = 1 << 20;
const MOST_ALLOWANCE: usize = 64 << 20;

pub struct Block {
    pub start: NonNull<u8>,
    /// If not, it is all zeros.
    pub is_dirty: bool,
}

struct Pages {
    bins: [Bin; MOST_ORDER as usize + 1],
    dirty_bytes: usize,
    allowance: usize,
    /// Bytes purged, and not yet regretted.
    purged_bytes: usize,
    takings: u64,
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
    /// The block is of this order, and is given up.
    unsafe fn put_dirty(&mut self, block: NonNull<u8>, order: Order) {
        self.dirty_bytes += order.block_bytes();
        // SAFETY: as the caller says.
        unsafe { self.bin(order).put_dirty(block) }
    }

    /// Done under the lock, or else a crowd that found the bin empty would each map a region.
    fn grow(&mut self, order: Order) -> Option<Block> {
        let region = map::map(order.region_bytes(), order.region_bytes())?;
        // SAFETY: the region is new, and has that size and alignment.
        unsafe {
            // Else, where huge pages are always on, a small program would pay 2 MiB for each bin.
            if self.bin(order).region_count == 0 {
                map::forbid_huge_pages(region, order.region_bytes());
            }
            self.bin(order).add_region(region, order);
        }
        self.take(order)
    }

    /// Keeps the block if there is room. If not, returns one to purge: from the bin that has been
    /// idle longest, so that a size no longer wanted cannot hold the allowance.
    ///
    /// # Safety
    /// As for `put_dirty`, unless the block itself is returned.
    unsafe fn keep(&mut self, block: NonNull<u8>, order: Order) -> Option<(NonNull<u8>, Order)> {
        if self.dirty_bytes + order.block_bytes() <= self.allowance {
            // SAFETY: as the caller says.
            unsafe { self.put_dirty(block, order) };
            return None;
        }
        let bins = (0..)
            .map(Order)
            .zip(&self.bins)
            .filter(|(other, bin)| bin.has_dirty() || *other == order);
        let idlest = bins
            .min_by_key(|(_, bin)| bin.last_taken)
            .map(|(other, _)| other);
        let other = idlest.filter(|&other| other != order && order.block_bytes() <= self.allowance);
        let victim = other
            .and_then(|other| Some((self.take_dirty(other)?, other)))
            .unwrap_or((block, order));
        self.purged_bytes = (self.purged_bytes + victim.1.block_bytes()).min(MOST_ALLOWANCE);
        Some(victim)
    }

    fn take(&mut self, order: Order) -> Option<Block> {
        self.takings += 1;
        self.bin(order).last_taken = self.takings;
        if let Some(start) = self.take_dirty(order) {
            return Some(Block {
                start,
                is_dirty: true,
            });
        }
        let start = self.bin(order).take_clean(order)?;
        let regret = self.purged_bytes.min(order.block_bytes());
        self.purged_bytes -= regret;
        self.allowance = (self.allowance + regret).min(MOST_ALLOWANCE);
        Some(Block {
            start,
            is_dirty: false,
        })
    }
}

fn with_pages<R>(work: impl FnOnce(&mut Pages) -> R) -> R {
    struct Shared(UnsafeCell<Pages>);
    // SAFETY: it is reached only below, under the lock.
    unsafe impl Sync for Shared {}
    static PAGES: Shared = Shared(UnsafeCell::new(Pages {
        bins: [Bin::EMPTY; _],
        dirty_bytes: 0,
        allowance: LEAST_ALLOWANCE,
        purged_bytes: 0,
        takings: 0,
    }));
    let _guard = locks::of_pages().hold();
    // SAFETY: we hold the lock.
    work(unsafe { &mut *PAGES.0.get() })
}

/// The bin for `layout`, or `None` if it takes a mapping of its own.
fn order_of(layout: Layout) -> Option<Order> {
    let bytes = layout.size().max(layout.align()).max(map::page_bytes());
    (bytes <= 1 << MOST_ORDER).then(|| Order(bytes.next_power_of_two().ilog2()))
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
        // SAFETY: it is a mapping of its own.
        return unsafe { map::unmap(block, layout.size()) };
    };
    // SAFETY: each block is of its order, and is given up once.
    unsafe {
        while let Some((victim, its_order)) = with_pages(|pages| pages.keep(block, order)) {
            purge(victim, its_order);
            if victim == block {
                break;
            }
        }
    }
}

/// Returns the block to its bin, clean. Locked memory cannot be purged, and is cleared by hand.
///
/// # Safety
/// The block is of this order, and is given up.
unsafe fn purge(block: NonNull<u8>, order: Order) {
    // SAFETY: as the caller says.
    unsafe {
        if !map::purge(block, order.block_bytes()) {
            block.write_bytes(0, order.block_bytes());
        }
        with_pages(|pages| pages.bin(order).put_clean(block, order));
    }
}

/// # Safety
/// The block came from `alloc` with the layout `old`, whose alignment `new` shares.
pub unsafe fn resize(block: NonNull<u8>, old: Layout, new: Layout) -> Option<NonNull<u8>> {
    match (order_of(old), order_of(new)) {
        (Some(from), Some(to)) if from == to => Some(block),
        // SAFETY: it is a mapping of its own.
        (None, None) if new.align() <= map::page_bytes() => unsafe {
            map::remap(block, old.size(), new.size())
        },
        _ => None,
    }
}

/// Purges the dirty blocks, unmaps the unused regions, and starts the allowance again.
pub fn trim() {
    for order in (map::page_bytes().ilog2()..=MOST_ORDER).map(Order) {
        // The bound keeps other threads' frees from holding us here.
        for _ in 0..with_pages(|pages| pages.dirty_bytes >> order.0) {
            let Some(block) = with_pages(|pages| pages.take_dirty(order)) else {
                break;
            };
            // SAFETY: it has just left that bin.
            unsafe { purge(block, order) };
        }
        for region in with_pages(|pages| pages.bin(order).remove_unused(order)) {
            // SAFETY: none of its blocks is in use, and no bin knows it.
            unsafe { map::unmap(region, order.region_bytes()) };
        }
    }
    with_pages(|pages| (pages.allowance, pages.purged_bytes) = (LEAST_ALLOWANCE, 0));
}
