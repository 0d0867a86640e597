//! Hubertus Franke's adaptive strategy, which chooses a search by how many numbers are in use. He
//! proposed it for Linux on linux-kernel in March 2002.

use crate::free_range::FreeRange;
use crate::sweep::ScanBitmap;
use crate::{Bounds, Error, InUse, Strategy, lazy_sweep, retry};

/// Searches as [`Retry`](crate::Retry) does while [`InUse::count`] is at most a threshold, and as
/// [`LazySweep`](crate::LazySweep) does above it. A search costs what it does in the strategy that
/// is chosen.
#[derive(Debug)]
pub struct Adaptive {
    range: FreeRange,
    bitmap: ScanBitmap,
    threshold: usize,
}

impl Adaptive {
    /// Creates an allocator that starts at 1, with a threshold of 26,000. Hubertus Franke, who
    /// proposed this strategy, found that a sweep becomes faster than retrying at 22,000 to 26,000
    /// tasks.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            range: FreeRange::new(bounds),
            bitmap: ScanBitmap::NONE,
            threshold: 26_000,
        }
    }

    /// The highest count of numbers in use at which it searches as [`Retry`](crate::Retry) does.
    pub fn threshold(&self) -> usize {
        self.threshold
    }

    /// Sets the threshold, for the next search and later ones.
    pub fn set_threshold(&mut self, threshold: usize) {
        self.threshold = threshold;
    }
}

impl Strategy for Adaptive {
    fn allocate(&mut self, in_use: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        self.range.allocate(|order| {
            if in_use.count() <= self.threshold {
                retry::search(order, in_use)
            } else {
                lazy_sweep::search(&mut self.bitmap, order, in_use)
            }
        })
    }

    fn release(&mut self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error> {
        self.range.release(number, in_use)
    }

    fn searches(&self) -> u64 {
        self.range.searches
    }
}
