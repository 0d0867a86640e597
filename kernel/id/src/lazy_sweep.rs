//! Franke's variant of his sweep.

use core::ops::Range;

use crate::runs::{Lap, Runs};
use crate::sweep::Marks;
use crate::{Bounds, Error, InUse, Strategy};

/// A [`Sweep`](crate::Sweep) that clears its bitmap only when no free run is left in it.
///
/// Old marks make it pass over numbers that have been freed since, so its order is not strictly
/// cyclic. Its costs are the sweep's, and a search that must clear walks twice.
#[derive(Debug)]
pub struct LazySweep {
    runs: Runs,
    marks: Marks,
}

impl LazySweep {
    /// One whose cursor is at 1.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            runs: Runs::new(bounds),
            marks: Marks::NONE,
        }
    }
}

pub(crate) fn search(
    marks: &mut Marks,
    lap: Lap,
    in_use: &(impl InUse + ?Sized),
) -> Result<Range<u32>, Error> {
    match marks.search(lap.clone(), in_use) {
        Err(Error::Full) => {
            marks.forget();
            marks.search(lap, in_use)
        }
        found => found,
    }
}

impl Strategy for LazySweep {
    fn allocate(&mut self, in_use: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        self.runs
            .allocate(|lap| search(&mut self.marks, lap, in_use))
    }

    fn release(&mut self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error> {
        self.runs.release(number, in_use)
    }

    fn searches(&self) -> u64 {
        self.runs.searches
    }
}
