//! The interface that every allocator has.

use crate::Error;

/// The caller's record of the numbers in use: for PIDs, those that any task holds as its own, its
/// process's, its group's or its session's.
///
/// It must show a number from before the next [`allocate`](Strategy::allocate) until after its
/// [`release`](Strategy::release), and must gain numbers in no other way once allocation has begun.
pub trait InUse {
    /// Each of them, in any order. Repeats and numbers out of bounds do no harm.
    fn numbers(&self) -> impl Iterator<Item = u32>;

    /// Whether `number` is one. The default walks them, which makes a release linear.
    fn contains(&self, number: u32) -> bool {
        self.numbers().any(|held| held == number)
    }

    /// About how many there are. The default walks them.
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

/// A way to choose numbers. Each implementation states its costs.
pub trait Strategy {
    /// Gives a number from 1 to below [`Bounds::MAX_LIMIT`](crate::Bounds::MAX_LIMIT) that is not
    /// in use. The first is 1.
    ///
    /// # Errors
    /// [`Error::Full`], or [`Error::OutOfMemory`].
    fn allocate(&mut self, in_use: &(impl InUse + ?Sized)) -> Result<u32, Error>;

    /// Takes back a number that `in_use` still shows. It needs no memory.
    ///
    /// # Errors
    /// [`Error::NotInUse`], or [`Error::OutOfRange`].
    fn release(&mut self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error>;

    /// How many allocations have had to search the numbers in use.
    fn searches(&self) -> u64 {
        0
    }
}
