//! The traditional Unix search.

use core::ops::Range;

use crate::runs::{Lap, Runs};
use crate::{Bounds, Error, InUse, Strategy};

/// Walks the tasks to see if a candidate is free, and starts over with the next if it is not.
///
/// It uses no memory, and gives numbers in cyclic order. A search walks the tasks once for each
/// number that it passes, so near exhaustion it is quadratic. A release is one
/// [`InUse::contains`].
#[derive(Debug)]
pub struct Retry(Runs);

impl Retry {
    /// One whose cursor is at 1.
    pub const fn new(bounds: Bounds) -> Self {
        Self(Runs::new(bounds))
    }
}

pub(crate) fn search(lap: Lap, in_use: &(impl InUse + ?Sized)) -> Result<Range<u32>, Error> {
    for part in lap {
        for candidate in part.clone() {
            let end = in_use.numbers().try_fold(part.end, |end, held| {
                // Less the candidate, those below it wrap round and are the largest.
                let gap = held.wrapping_sub(candidate);
                (gap != 0).then(|| if gap < end - candidate { held } else { end })
            });
            if let Some(end) = end {
                return Ok(candidate..end);
            }
        }
    }
    Err(Error::Full)
}

impl Strategy for Retry {
    fn allocate(&mut self, in_use: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        self.0.allocate(|lap| search(lap, in_use))
    }

    fn release(&mut self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error> {
        self.0.release(number, in_use)
    }

    fn searches(&self) -> u64 {
        self.0.searches
    }
}
