//! The default strategy.

use core::fmt;

use crate::bits::{BLOCK, Bits, FREE, Level, Masks, USED};
use crate::{Bounds, Error, InUse, Strategy};

/// A hierarchical bitmap, which gives numbers in the same order as Linux.
///
/// Every call takes constant time. A new one holds no heap memory. It takes 528 bytes for each
/// block of 4,096 numbers that has one in use, and gives them back when the block empties.
pub struct Bitmap {
    bits: Bits,
    bounds: Bounds,
    masks: Masks,
    /// The last number given. Its block is kept even when empty, since it is about to be used.
    last: u32,
    /// The free numbers after `last` in its word. They are set in `bits` all at once, so that most
    /// allocations touch nothing else.
    ahead: u64,
    /// The first number of that word.
    base: u32,
    len: u32,
}

impl Bitmap {
    /// One with no number in use.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            bits: Bits::EMPTY,
            bounds,
            masks: Masks::new(bounds),
            last: 0,
            ahead: 0,
            base: 0,
            len: 0,
        }
    }

    /// Gives the first free number after the last one given, wrapping to the floor.
    ///
    /// # Errors
    /// [`Error::Full`], or [`Error::OutOfMemory`].
    #[inline(always)]
    pub fn alloc(&mut self) -> Result<u32, Error> {
        if self.ahead == 0 {
            self.take_word()?;
        }
        self.last = self.base | self.ahead.trailing_zeros();
        self.ahead &= self.ahead - 1;
        self.len += 1;
        Ok(self.last)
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
        self.give_back_word();
        self.bits.insert(number, 1 << (number % 64))?;
        self.len += 1;
        Ok(())
    }

    /// Takes a number back, even one that a lowered limit has left out of bounds.
    ///
    /// # Errors
    /// [`Error::NotInUse`], or [`Error::OutOfRange`].
    #[inline(always)]
    pub fn free(&mut self, number: u32) -> Result<(), Error> {
        if number.wrapping_sub(self.last + 1) < 63 {
            self.give_back_word();
        }
        let removed = (number < Bits::SPAN).then(|| self.bits.remove(number, 1 << (number % 64)));
        let is_block_empty = removed
            .flatten()
            .ok_or_else(|| self.bounds.refusal(number))?;
        self.len -= 1;
        if is_block_empty && number / BLOCK != self.last / BLOCK {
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
        let next = |from| (from < Bits::SPAN).then(|| self.bits.next::<USED>(from))?;
        let is_ahead =
            |number| number / 64 == self.last / 64 && self.ahead >> (number % 64) & 1 == 1;
        core::iter::successors(next(from), |number| next(number + 1))
            .find(|&number| !is_ahead(number))
    }

    /// How many numbers are in use.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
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
        self.give_back_word();
        (self.bounds, self.masks) = (bounds, Masks::new(bounds));
    }

    /// Moves to the next word with a free number, and fills `ahead` from it.
    #[inline(always)]
    fn take_word(&mut self) -> Result<(), Error> {
        (self.base, self.ahead) = match self.bits.take_near(self.last, &self.masks) {
            Some(found) => found,
            None => self.take_far()?,
        };
        Ok(())
    }

    #[cold]
    fn take_far(&mut self) -> Result<(u32, u64), Error> {
        let lap = self
            .bounds
            .lap(self.last + 1)
            .into_iter()
            .filter(|part| !part.is_empty());
        let mut found = lap.filter_map(|part| {
            self.bits
                .next::<FREE>(part.start)
                .filter(|number| part.contains(number))
        });
        let first = found.next().ok_or(Error::Full)?;
        let below_limit = u64::MAX >> (first | 63).saturating_sub(self.bounds.limit() - 1);
        let new = self
            .bits
            .insert(first, below_limit & u64::MAX << (first % 64))?;
        self.bits.prune(self.last);
        Ok((first - first % 64, new))
    }

    #[cold]
    fn give_back_word(&mut self) {
        self.bits
            .remove(self.last, core::mem::take(&mut self.ahead));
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
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
