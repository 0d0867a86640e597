//! What the strategies that search share: counting through a run of numbers known to be free.

use core::ops::Range;

use crate::{Bounds, Error, InUse};

/// The candidates, in order: from the cursor to the limit, then from the floor to the cursor.
pub(crate) type Lap = [Range<u32>; 2];

#[derive(Debug)]
pub(crate) struct Runs {
    bounds: Bounds,
    /// It starts at the cursor, even when empty.
    free: Range<u32>,
    pub searches: u64,
}

impl Runs {
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            free: 1..1,
            searches: 0,
        }
    }

    /// Gives the run's next number. When the run is used up, `search` must find another.
    #[inline]
    pub fn allocate(
        &mut self,
        search: impl FnOnce(Lap) -> Result<Range<u32>, Error>,
    ) -> Result<u32, Error> {
        if self.free.is_empty() {
            self.searches += 1;
            self.free = search(self.bounds.lap(self.free.start))?;
        }
        self.free.next().ok_or(Error::Full)
    }

    /// The number becomes free by leaving `in_use`, so there is only the check to make.
    pub fn release(&self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error> {
        if self.bounds.contains(number) && in_use.contains(number) {
            Ok(())
        } else {
            Err(self.bounds.refusal(number))
        }
    }
}
