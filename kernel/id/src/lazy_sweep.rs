//! Hubertus Franke's variant of the sweep, which keeps its bitmap between searches.

use core::ops::Range;

use crate::free_range::{FreeRange, SearchOrder};
use crate::sweep::ScanBitmap;
use crate::{Bounds, Error, InUse, Strategy};

/// A [`Sweep`](crate::Sweep) that clears its bitmap only when the bitmap shows no free number, or
/// when the search moves to another window of 32,768 numbers.
///
/// A number that has been freed stays marked, and is skipped, until the bitmap is cleared, so the
/// order of allocation is not strictly cyclic. Every search still iterates over `InUse::numbers`,
/// so all that it saves is the zeroing of the 4 KiB bitmap. Its costs are otherwise those of
/// `Sweep`, except that a search that finds no unmarked number is repeated with a cleared bitmap.
#[derive(Debug)]
pub struct LazySweep {
    range: FreeRange,
    bitmap: ScanBitmap,
}

impl LazySweep {
    /// Creates an allocator that starts at 1.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            range: FreeRange::new(bounds),
            bitmap: ScanBitmap::NONE,
        }
    }
}

/// Searches with the marks that earlier searches left. If that finds nothing, it clears them and
/// searches again.
pub(crate) fn search(
    bitmap: &mut ScanBitmap,
    order: SearchOrder,
    in_use: &(impl InUse + ?Sized),
) -> Result<Range<u32>, Error> {
    match bitmap.search(order.clone(), in_use) {
        Err(Error::Full) => {
            bitmap.clear();
            bitmap.search(order, in_use)
        }
        found => found,
    }
}

impl Strategy for LazySweep {
    fn allocate(&mut self, in_use: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        self.range
            .allocate(|order| search(&mut self.bitmap, order, in_use))
    }

    fn release(&mut self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error> {
        self.range.release(number, in_use)
    }

    fn searches(&self) -> u64 {
        self.range.searches
    }
}
