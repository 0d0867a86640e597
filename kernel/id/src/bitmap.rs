//! The default strategy: a hierarchical bitmap with a one-word cache.

use core::fmt;

use crate::bits::{BLOCK, Bits, FREE, Level, Masks, USED};
use crate::{Bounds, Error, InUse, Strategy};

/// A hierarchical bitmap. It allocates numbers in the same order as Linux's `alloc_pid`, which uses
/// `idr_alloc_cyclic`.
///
/// Every call takes constant time. A new bitmap holds no heap memory. It allocates 528 bytes for
/// each block of 4,096 numbers that has a number in use, and frees them when the block empties,
/// unless that block holds the last number allocated. Each run of 32 blocks also takes 272 bytes
/// while any of those blocks is allocated.
pub struct Bitmap {
    bits: Bits,
    bounds: Bounds,
    masks: Masks,
    /// The last number that `alloc` returned. The next search starts just after it. Its block is
    /// kept even when empty, since the next allocation is likely to need that block.
    last: u32,
    /// The free numbers that follow `last` in its 64-bit word, or else the only free number. They are
    /// already marked as used in `bits`, so most allocations only take a bit from here.
    cached: u64,
    /// The number that bit 0 of `cached` stands for.
    base: u32,
    len: u32,
    /// What `len` is when every number from the floor to the limit is in use, or else [`UNKNOWN`].
    full_len: u32,
}

/// A `full_len` that `len` never comes near.
const UNKNOWN: u32 = u32::MAX / 2;
/// New bounds count up to this many numbers that are in use outside them.
const MAX_COUNTED: usize = 512;

impl Bitmap {
    /// Creates an allocator with no number in use.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            bits: Bits::EMPTY,
            bounds,
            masks: Masks::new(bounds),
            last: 0,
            cached: 0,
            base: 0,
            len: 0,
            full_len: bounds.limit() - bounds.floor(),
        }
    }

    /// Allocates the first free number after the last one allocated, wrapping to the floor.
    ///
    /// # Errors
    /// [`Error::Full`], or [`Error::OutOfMemory`].
    #[inline(always)]
    pub fn alloc(&mut self) -> Result<u32, Error> {
        if self.cached == 0 {
            self.refill()?;
        }
        self.last = self.base | self.cached.trailing_zeros();
        self.cached &= self.cached - 1;
        self.len += 1;
        self.full_len += u32::from(self.last < self.bounds.floor());
        Ok(self.last)
    }

    /// Allocates a specific number, like `clone3`'s `set_tid`. It may be below the floor. It does
    /// not change where `alloc` searches next.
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
        self.flush_cache();
        self.bits.insert(number, 1 << (number % 64))?;
        self.len += 1;
        self.full_len += u32::from(number < self.bounds.floor());
        Ok(())
    }

    /// Frees a number. This works even if the limit has since been lowered below it.
    ///
    /// # Errors
    /// [`Error::NotInUse`], or [`Error::OutOfRange`].
    #[inline(always)]
    pub fn free(&mut self, number: u32) -> Result<(), Error> {
        let is_in_cycle = (self.bounds.floor()..self.bounds.limit()).contains(&number);
        if self.len + 1 >= self.full_len {
            // With no other number free, this one is the next, and no search is needed.
            if self.len == self.full_len && is_in_cycle && self.last >= self.bounds.floor() {
                (self.base, self.cached) = (number - number % 64, 1 << (number % 64));
                self.len -= 1;
                return Ok(());
            }
            self.flush_cache();
        }
        // A number just after `last` may be in the cached word. Flush the cache, so that the number
        // is reused in order and a double free is detected.
        if number.wrapping_sub(self.last + 1) < 63 {
            self.flush_cache();
        }
        let removed = (number < Bits::SPAN).then(|| self.bits.remove(number, 1 << (number % 64)));
        let is_block_empty = removed
            .flatten()
            .ok_or_else(|| self.bounds.not_in_use_error(number))?;
        self.len -= 1;
        self.full_len -= u32::from(!is_in_cycle);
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
        let is_cached =
            |number| number / 64 == self.base / 64 && self.cached >> (number % 64) & 1 == 1;
        core::iter::successors(next(from), |number| next(number + 1))
            .find(|&number| !is_cached(number))
    }

    /// How many numbers are in use.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether no number is in use.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The last number that [`alloc`](Self::alloc) returned, or 0, like Linux's `ns_last_pid`.
    pub fn last(&self) -> u32 {
        self.last
    }

    /// Makes `alloc` search from just after this number, as a write to Linux's `ns_last_pid` does.
    ///
    /// # Errors
    /// [`Error::OutOfRange`] for a number above the limit.
    pub fn set_last(&mut self, last: u32) -> Result<(), Error> {
        if last > self.bounds.limit() {
            return Err(Error::OutOfRange);
        }
        self.flush_cache();
        self.bits.prune(self.last);
        // The search wraps around from either.
        self.last = last.min(Bits::SPAN - 1);
        Ok(())
    }

    /// Its floor and limit.
    pub fn bounds(&self) -> Bounds {
        self.bounds
    }

    /// Changes the floor and limit. Numbers in use stay in use until they are freed.
    pub fn set_bounds(&mut self, bounds: Bounds) {
        self.flush_cache();
        (self.bounds, self.masks) = (bounds, Masks::new(bounds));
        let from =
            |start| core::iter::successors(self.next_in_use(start), |it| self.next_in_use(it + 1));
        let outside = (from(0).take_while(|&it| it < bounds.floor())).chain(from(bounds.limit()));
        self.full_len = match outside.take(MAX_COUNTED).count() {
            MAX_COUNTED => UNKNOWN,
            count => bounds.limit() - bounds.floor() + count as u32,
        };
    }

    /// Finds the next word with a free number, and moves its free numbers to `cached`.
    #[inline(always)]
    fn refill(&mut self) -> Result<(), Error> {
        (self.base, self.cached) = match self.bits.take_next_word(self.last, &self.masks) {
            Some(found) => found,
            None => self.refill_slow()?,
        };
        Ok(())
    }

    /// The general search, for the cases that [`Bits::take_next_word`] does not handle. It finds
    /// the next free number, and marks it and the later free numbers of its word as used. Returns
    /// the word's first number, and the bits that it marked.
    #[cold]
    fn refill_slow(&mut self) -> Result<(u32, u64), Error> {
        let order = self
            .bounds
            .search_order(self.last + 1)
            .into_iter()
            .filter(|part| !part.is_empty());
        let mut found = order.filter_map(|part| {
            self.bits
                .next::<FREE>(part.start)
                .filter(|number| part.contains(number))
        });
        let first = found.next().ok_or(Error::Full)?;
        let below_limit = u64::MAX >> (first | 63).saturating_sub(self.bounds.limit() - 1);
        let new = self
            .bits
            .insert(first, below_limit & u64::MAX << (first % 64))?;
        // `last` is about to move, so deallocate its block now if that block is empty. `free` never
        // deallocates the block that holds `last`.
        self.bits.prune(self.last);
        Ok((first - first % 64, new))
    }

    /// Marks the cached numbers as free in `bits` again.
    #[cold]
    fn flush_cache(&mut self) {
        self.bits
            .remove(self.base, core::mem::take(&mut self.cached));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_only_free_number_needs_no_search_whatever_is_outside_the_bounds() {
        let mut ids = Bitmap::new(Bounds::new(10, 1_000).unwrap());
        let changes: [fn(&mut Bitmap); 5] = [
            |ids| while ids.alloc().is_ok() {},
            |ids| (2..7).for_each(|low| ids.free(low).unwrap()),
            |ids| ids.claim(3).unwrap(),
            |ids| ids.set_bounds(Bounds::new(5, 900).unwrap()),
            |ids| ids.free(950).unwrap(),
        ];
        for change in changes {
            change(&mut ids);
            while ids.alloc().is_ok() {}
            ids.free(500).unwrap();
            assert!(ids.cached != 0 && !ids.contains(500));
            assert_eq!([ids.alloc(), ids.alloc()], [Ok(500), Err(Error::Full)]);

            let frees = [300, 300, 700].map(|number| ids.free(number));
            assert_eq!(frees, [Ok(()), Err(Error::NotInUse), Ok(())]);
            assert_eq!([ids.alloc(), ids.alloc()], [Ok(700), Ok(300)]);
        }
    }
}
