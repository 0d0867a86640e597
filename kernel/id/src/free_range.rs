//! The state that `Retry`, `Sweep`, `LazySweep` and `Adaptive` share: a range of numbers known to
//! be free. They allocate from it in order, and search for another when it is used up. Linux 2.4's
//! `get_pid` kept the same range, as `last_pid` and `next_safe`.

use core::ops::Range;

use crate::{Bounds, Error, InUse};

/// The candidates, in order: from the cursor to the limit, then from the floor to the cursor.
pub(crate) type SearchOrder = [Range<u32>; 2];

#[derive(Debug)]
pub(crate) struct FreeRange {
    bounds: Bounds,
    /// The numbers known to be free. `free.start` is the cursor, even when the range is empty.
    free: Range<u32>,
    pub searches: u64,
}

impl FreeRange {
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            free: 1..1,
            searches: 0,
        }
    }

    /// Allocates the next number of the range. If the range is used up, `search` must find another.
    #[inline]
    pub fn allocate(
        &mut self,
        search: impl FnOnce(SearchOrder) -> Result<Range<u32>, Error>,
    ) -> Result<u32, Error> {
        if self.free.is_empty() {
            self.searches += 1;
            self.free = search(self.bounds.search_order(self.free.start))?;
        }
        self.free.next().ok_or(Error::Full)
    }

    /// Only checks that the number is in use. The number becomes free when the caller removes it
    /// from `in_use`.
    pub fn release(&self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error> {
        if self.bounds.contains(number) && in_use.contains(number) {
            Ok(())
        } else {
            Err(self.bounds.not_in_use_error(number))
        }
    }
}
