//! The free blocks of one size.
//!
//! Blocks are cut from *regions*, which are aligned to their size. A region's first block holds only
//! its header. A free block is *dirty* if it is still resident, and then it is linked through its own
//! first word. Otherwise it is *clean*: zeros, untouched, and a bit in its region's header.

use std::ptr::NonNull;

/// A region has 64 blocks, or as many as fit in this, but at least 4.
const USUAL_REGION_BYTES: usize = 4 << 20;

pub struct Region {
    /// A bit for each clean block.
    clean: u64,
    next: Option<NonNull<Region>>,
}

/// A block's size, as a power of two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Order(pub u32);

impl Order {
    pub fn block_bytes(self) -> usize {
        1 << self.0
    }

    pub fn region_bytes(self) -> usize {
        USUAL_REGION_BYTES.clamp(self.block_bytes() * 4, self.block_bytes() * 64)
    }

    /// The bits of all blocks but the header's.
    fn all_blocks(self) -> u64 {
        u64::MAX >> (64 - (self.region_bytes() >> self.0)) & !1
    }
}

/// Every method takes the order of this bin.
pub struct Bin {
    /// The newest first.
    dirty: Option<NonNull<u8>>,
    /// Just those that have a clean block.
    regions: Option<NonNull<Region>>,
    /// With those that have none.
    pub region_count: usize,
    /// When a block was last taken, by a count of takings from all bins.
    pub last_taken: u64,
}

impl Bin {
    pub const EMPTY: Self = Self {
        dirty: None,
        regions: None,
        region_count: 0,
        last_taken: 0,
    };

    pub fn has_dirty(&self) -> bool {
        self.dirty.is_some()
    }

    pub fn take_dirty(&mut self) -> Option<NonNull<u8>> {
        let block = self.dirty?;
        // SAFETY: a dirty block is ours, and starts with its link.
        self.dirty = unsafe { block.cast().read() };
        Some(block)
    }

    /// # Safety
    /// The block came from this bin, and is given up.
    pub unsafe fn put_dirty(&mut self, block: NonNull<u8>) {
        // SAFETY: it is ours, and aligned.
        unsafe { block.cast().write(self.dirty.replace(block)) }
    }

    pub fn take_clean(&mut self, order: Order) -> Option<NonNull<u8>> {
        let mut start = self.regions?;
        // SAFETY: a listed region is ours, and has a clean block within it.
        unsafe {
            let region = start.as_mut();
            let index = region.clean.trailing_zeros() as usize;
            region.clean &= region.clean - 1;
            if region.clean == 0 {
                self.regions = region.next;
            }
            Some(start.cast::<u8>().add(index << order.0))
        }
    }

    /// # Safety
    /// The block came from this bin, has been purged, and is given up.
    pub unsafe fn put_clean(&mut self, block: NonNull<u8>, order: Order) {
        let offset = block.addr().get() % order.region_bytes();
        // SAFETY: that is the start of its region, whose header is ours.
        unsafe {
            let mut start = block.sub(offset).cast::<Region>();
            if start.as_ref().clean == 0 {
                start.as_mut().next = self.regions.replace(start);
            }
            start.as_mut().clean |= 1 << (offset >> order.0);
        }
    }

    /// # Safety
    /// `start` is a new mapping of a region's size and alignment, and is given up.
    pub unsafe fn add_region(&mut self, start: NonNull<u8>, order: Order) {
        let region = Region {
            clean: order.all_blocks(),
            next: self.regions.replace(start.cast()),
        };
        // SAFETY: it is ours.
        unsafe { start.cast().write(region) };
        self.region_count += 1;
    }

    /// Forgets the regions that are wholly clean, and hands them over.
    pub fn remove_unused(&mut self, order: Order) -> impl Iterator<Item = NonNull<u8>> + use<> {
        let mut unused = None;
        let mut link = &mut self.regions;
        while let Some(mut start) = *link {
            // SAFETY: a listed region is ours.
            let region = unsafe { start.as_mut() };
            if region.clean == order.all_blocks() {
                *link = region.next;
                region.next = unused.replace(start);
                self.region_count -= 1;
            } else {
                link = &mut region.next;
            }
        }
        std::iter::from_fn(move || {
            let start = unused?;
            // SAFETY: it has not been handed over yet.
            unused = unsafe { start.as_ref().next };
            Some(start.cast())
        })
    }
}
