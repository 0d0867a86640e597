//! Franke's proposal: the cheaper search for the size of the crowd.

use crate::runs::Runs;
use crate::sweep::Marks;
use crate::{Bounds, Error, InUse, Strategy, lazy_sweep, retry};

/// Searches as [`Retry`](crate::Retry) does up to a threshold of [`InUse::count`], and as
/// [`LazySweep`](crate::LazySweep) does above it, at their costs.
#[derive(Debug)]
pub struct Adaptive {
    runs: Runs,
    marks: Marks,
    threshold: usize,
}

impl Adaptive {
    /// One whose cursor is at 1, with the published threshold of 26,000.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            runs: Runs::new(bounds),
            marks: Marks::NONE,
            threshold: 26_000,
        }
    }

    /// The most numbers in use at which it retries.
    pub fn threshold(&self) -> usize {
        self.threshold
    }

    /// Changes that, from the next search on.
    pub fn set_threshold(&mut self, threshold: usize) {
        self.threshold = threshold;
    }
}

impl Strategy for Adaptive {
    fn allocate(&mut self, in_use: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        self.runs.allocate(|lap| {
            if in_use.count() <= self.threshold {
                retry::search(lap, in_use)
            } else {
                lazy_sweep::search(&mut self.marks, lap, in_use)
            }
        })
    }

    fn release(&mut self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error> {
        self.runs.release(number, in_use)
    }

    fn searches(&self) -> u64 {
        self.runs.searches
    }
}
