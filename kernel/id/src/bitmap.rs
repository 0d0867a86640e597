//! The default strategy.

use core::fmt;

use crate::bits::{BLOCK, Bits, FREE, Level, USED};
use crate::{Bounds, Error, InUse, Strategy};

/// A hierarchical bitmap, which gives numbers in the same order as Linux.
///
/// Every call takes constant time. A new one holds no heap memory. It takes 528 bytes for each
/// block of 4,096 numbers that has one in use, and gives them back when the block empties.
pub struct Bitmap {
    bits: Bits,
    bounds: Bounds,
    /// The last number given. Its block is kept even when empty, since it is about to be used.
    last: u32,
    len: u32,
}

impl Bitmap {
    /// One with no number in use.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            bits: Bits::EMPTY,
            bounds,
            last: 0,
            len: 0,
        }
    }

    /// Gives the first free number after the last one given, wrapping to the floor.
    ///
    /// # Errors
    /// [`Error::Full`], or [`Error::OutOfMemory`].
    #[inline]
    pub fn alloc(&mut self) -> Result<u32, Error> {
        let number = self
            .next_free(self.last + 1)
            .or_else(|| self.next_free(self.bounds.floor()))
            .ok_or(Error::Full)?;
        self.bits.insert(number)?;
        self.len += 1;
        self.set_last(number);
        Ok(number)
    }

    /// Takes a given number, which may be below the floor. The cursor stays where it is.
    ///
    /// # Errors
    /// [`Error::InUse`], [`Error::OutOfRange`] or [`Error::OutOfMemory`].
    pub fn claim(&mut self, number: u32) -> Result<(), Error> {
        if !self.bounds.contains(number) {
            return Err(Error::OutOfRange);
        }
        if self.contains(number) {
            return Err(Error::InUse);
        }
        self.bits.insert(number)?;
        self.len += 1;
        Ok(())
    }

    /// Takes a number back, even one that a lowered limit has left out of bounds.
    ///
    /// # Errors
    /// [`Error::NotInUse`], or [`Error::OutOfRange`].
    #[inline]
    pub fn free(&mut self, number: u32) -> Result<(), Error> {
        let removed = (number < Bits::SPAN).then(|| self.bits.remove(number));
        let is_word_empty = removed
            .flatten()
            .ok_or_else(|| self.bounds.refusal(number))?;
        self.len -= 1;
        if is_word_empty && number / BLOCK != self.last / BLOCK {
            self.bits.prune(number);
        }
        Ok(())
    }

    /// Whether `number` is in use.
    pub fn contains(&self, number: u32) -> bool {
        self.next_in_use(number) == Some(number)
    }

    /// The lowest number in use that is at least `from`.
    pub fn next_in_use(&self, from: u32) -> Option<u32> {
        (from < Bits::SPAN).then(|| self.bits.next::<USED>(from))?
    }

    /// How many numbers are in use.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The last number that [`alloc`](Self::alloc) gave, or 0.
    pub fn last(&self) -> u32 {
        self.last
    }

    /// Its floor and limit.
    pub fn bounds(&self) -> Bounds {
        self.bounds
    }

    /// Changes the floor and limit. Numbers in use stay so until they are freed.
    pub fn set_bounds(&mut self, bounds: Bounds) {
        self.bounds = bounds;
    }

    #[inline(always)]
    fn next_free(&self, from: u32) -> Option<u32> {
        let limit = self.bounds.limit();
        let found = (from < limit).then(|| self.bits.next::<FREE>(from))?;
        found.filter(|&number| number < limit)
    }

    #[inline(always)]
    fn set_last(&mut self, number: u32) {
        let left = core::mem::replace(&mut self.last, number);
        if left / BLOCK != number / BLOCK {
            self.bits.prune(left);
        }
    }
}

impl Strategy for Bitmap {
    #[inline]
    fn allocate(&mut self, _: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        self.alloc()
    }

    #[inline]
    fn release(&mut self, number: u32, _: &(impl InUse + ?Sized)) -> Result<(), Error> {
        self.free(number)
    }
}

impl fmt::Debug for Bitmap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bitmap")
            .field("bounds", &self.bounds)
            .field("last", &self.last)
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}
