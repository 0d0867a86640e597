//! A bin: the free blocks of one size.
//!
//! Blocks are cut from *regions*: mappings that are aligned to their size. A region's first block
//! holds only the region's header. A free block is one of two kinds:
//!
//! - *Dirty*: still resident, and on a list that is linked through each block's first word.
//! - *Clean*: never touched, or purged with `MADV_DONTNEED` (or zeroed, where that fails), so it
//!   reads as zeros. It is recorded as a bit in the region's header, since writing a link would
//!   fault it in.

use std::ptr::NonNull;

/// A region has as many blocks as fit in this size, but at least 4 and at most 64, counting the
/// header's block.
const TARGET_REGION_BYTES: usize = 4 << 20;

/// The header at the start of a region.
pub struct Region {
    /// A bit for each clean block.
    clean: u64,
    /// The next region in `Bin::regions`.
    next: Option<NonNull<Region>>,
}

/// The base-2 logarithm of a block's size in bytes (not in pages, as Linux's orders are).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Order(pub u32);

impl Order {
    pub fn block_bytes(self) -> usize {
        1 << self.0
    }

    pub fn region_bytes(self) -> usize {
        TARGET_REGION_BYTES.clamp(self.block_bytes() * 4, self.block_bytes() * 64)
    }

    /// The value of `Region::clean` when every block is clean. Bit 0, for the header's block, is
    /// never set.
    fn all_blocks(self) -> u64 {
        u64::MAX >> (64 - (self.region_bytes() >> self.0)) & !1
    }
}

/// A bin does not store its order. A method with an `order` parameter must be passed the order of
/// this bin.
pub struct Bin {
    /// The list of dirty blocks, most recently freed first.
    dirty: Option<NonNull<u8>>,
    /// The list of regions that have a clean block.
    regions: Option<NonNull<Region>>,
    /// How many regions the bin has, including those with no clean block.
    pub region_count: usize,
    /// The value of `Pages::clock` at the last allocation from this bin.
    pub last_used: u64,
}

impl Bin {
    pub const EMPTY: Self = Self {
        dirty: None,
        regions: None,
        region_count: 0,
        last_used: 0,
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
    /// The block came from this bin, and is not used again.
    pub unsafe fn put_dirty(&mut self, block: NonNull<u8>) {
        // SAFETY: the block is ours, and aligned for a pointer.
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
    /// The block came from this bin, has been purged, and is not used again.
    pub unsafe fn put_clean(&mut self, block: NonNull<u8>, order: Order) {
        let offset = block.addr().get() % order.region_bytes();
        // SAFETY: a region is aligned to its size, so `block - offset` is its header, which is
        // ours.
        unsafe {
            let mut start = block.sub(offset).cast::<Region>();
            if start.as_ref().clean == 0 {
                start.as_mut().next = self.regions.replace(start);
            }
            start.as_mut().clean |= 1 << (offset >> order.0);
        }
    }

    /// # Safety
    /// `start` is a new mapping of a region's size and alignment. The bin takes ownership of it.
    pub unsafe fn add_region(&mut self, start: NonNull<u8>, order: Order) {
        let region = Region {
            clean: order.all_blocks(),
            next: self.regions.replace(start.cast()),
        };
        // SAFETY: the mapping is ours.
        unsafe { start.cast().write(region) };
        self.region_count += 1;
    }

    /// Removes the regions whose blocks are all clean, and returns them for the caller to unmap.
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
            // SAFETY: the caller has not been given this region yet, so it is still mapped.
            unused = unsafe { start.as_ref().next };
            Some(start.cast())
        })
    }
}
