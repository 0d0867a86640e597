//! The traditional Unix search, as in Linux 2.4's `get_pid`.

use core::ops::Range;

use crate::free_range::{FreeRange, SearchOrder};
use crate::{Bounds, Error, InUse, Strategy};

/// Walks the caller's tasks (that is, iterates over `InUse::numbers`) to see whether a candidate is
/// free, and restarts with the next candidate if it is not.
///
/// It uses no memory, and allocates in cyclic order. A search walks the tasks once for each used
/// number that it skips, so it is quadratic when most numbers are in use. A release costs one
/// [`InUse::contains`].
#[derive(Debug)]
pub struct Retry(FreeRange);

impl Retry {
    /// Creates an allocator that starts at 1.
    pub const fn new(bounds: Bounds) -> Self {
        Self(FreeRange::new(bounds))
    }
}

/// Finds the first free candidate, and returns the range from it to the next number in use.
pub(crate) fn search(
    order: SearchOrder,
    in_use: &(impl InUse + ?Sized),
) -> Result<Range<u32>, Error> {
    for part in order {
        for candidate in part.clone() {
            // The lowest used number above the candidate, or `None` if the candidate is in use.
            let end = in_use.numbers().try_fold(part.end, |end, used| {
                // The subtraction wraps for a number below the candidate, which gives a gap too
                // large to shorten the range.
                let gap = used.wrapping_sub(candidate);
                (gap != 0).then(|| if gap < end - candidate { used } else { end })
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
        self.0.allocate(|order| search(order, in_use))
    }

    fn release(&mut self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error> {
        self.0.release(number, in_use)
    }

    fn searches(&self) -> u64 {
        self.0.searches
    }
}
