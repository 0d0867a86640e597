//! The interface that every allocator implements.

use crate::Error;

/// The caller's record of the numbers in use. For PIDs, these are every task's TID, PID, process
/// group ID and session ID. [`Bitmap`](crate::Bitmap), [`SlotTable`](crate::SlotTable) and
/// [`HashProbe`](crate::HashProbe) keep their own record, and ignore this one.
///
/// The caller must add each allocated number before the next [`allocate`](Strategy::allocate), and
/// remove it only after its [`release`](Strategy::release). Once allocation has begun, the caller
/// must add only numbers that `allocate` returned.
pub trait InUse {
    /// The numbers in use, in any order. Duplicates and numbers out of bounds are ignored.
    fn numbers(&self) -> impl Iterator<Item = u32>;

    /// Whether `number` is in use. The default scans [`numbers`](Self::numbers), which makes a
    /// release linear.
    fn contains(&self, number: u32) -> bool {
        self.numbers().any(|used| used == number)
    }

    /// Approximately how many numbers are in use. The default counts [`numbers`](Self::numbers),
    /// duplicates included.
    fn count(&self) -> usize {
        self.numbers().count()
    }
}

impl InUse for [u32] {
    fn numbers(&self) -> impl Iterator<Item = u32> {
        self.iter().copied()
    }

    fn count(&self) -> usize {
        self.len()
    }
}

/// An algorithm for allocating numbers. Each implementation states its costs.
pub trait Strategy {
    /// Allocates a number that is not in use. It is at least 1, and below
    /// [`Bounds::MAX_LIMIT`](crate::Bounds::MAX_LIMIT). If no number is in use, the first call
    /// returns 1.
    ///
    /// # Errors
    /// [`Error::Full`], or [`Error::OutOfMemory`].
    fn allocate(&mut self, in_use: &(impl InUse + ?Sized)) -> Result<u32, Error>;

    /// Frees a number, which must still be in `in_use`. It does not allocate memory.
    ///
    /// # Errors
    /// [`Error::NotInUse`], or [`Error::OutOfRange`].
    fn release(&mut self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error>;

    /// How many allocations have had to search the caller's [`InUse`]. It stays 0 for a strategy
    /// that keeps its own record.
    fn searches(&self) -> u64 {
        0
    }
}
