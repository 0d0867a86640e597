//! The range of numbers that an allocator uses, and the order in which it tries them.

use core::ops::Range;

use crate::Error;

/// The numbers from 1 to `limit - 1`. Allocation wraps from the limit to the floor, so it never
/// returns to the numbers below the floor. Only `Bitmap::claim` can take such a number again.
///
/// In Linux the floor is `RESERVED_PIDS` and the limit is `pid_max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    floor: u32,
    limit: u32,
}

impl Bounds {
    /// The highest possible limit, equal to `PID_MAX_LIMIT` on 64-bit Linux.
    pub const MAX_LIMIT: u32 = 1 << 22;

    /// Linux's defaults for PIDs: a floor of 300 and a limit of 32,768.
    pub const PIDS: Self = Self {
        floor: 300,
        limit: 1 << 15,
    };

    /// The widest bounds for PIDs: Linux's floor of 300, and a limit of `MAX_LIMIT`.
    pub const MAX_PIDS: Self = Self {
        floor: 300,
        limit: Self::MAX_LIMIT,
    };

    /// `limit` is what Linux calls `pid_max`. A floor of 0 is taken as 1.
    ///
    /// # Errors
    /// [`Error::OutOfRange`] unless `floor < limit <= MAX_LIMIT`.
    pub const fn new(floor: u32, limit: u32) -> Result<Self, Error> {
        let floor = if floor == 0 { 1 } else { floor };
        if floor < limit && limit <= Self::MAX_LIMIT {
            Ok(Self { floor, limit })
        } else {
            Err(Error::OutOfRange)
        }
    }

    /// The number that allocation wraps to.
    pub const fn floor(self) -> u32 {
        self.floor
    }

    /// One more than the highest number.
    pub const fn limit(self) -> u32 {
        self.limit
    }

    #[inline]
    pub(crate) fn contains(self, number: u32) -> bool {
        (1..self.limit).contains(&number)
    }

    /// The error for freeing `number` when it is not in use.
    #[cold]
    pub(crate) fn not_in_use_error(self, number: u32) -> Error {
        if self.contains(number) {
            Error::NotInUse
        } else {
            Error::OutOfRange
        }
    }

    /// The candidates in cyclic order: from `cursor` to the limit, and then from the floor to
    /// `cursor`. Here `cursor` is the first number to try. Either range can be empty.
    #[inline]
    pub(crate) fn search_order(self, cursor: u32) -> [Range<u32>; 2] {
        [cursor..self.limit, self.floor..cursor.min(self.limit)]
    }
}
