//! A sparse set of numbers, as a tree of bits.
//!
//! ```text
//! Bits    32 regions    in place
//! Region  32 blocks     on the heap while one of them is
//! Block   64 words      on the heap while in use
//! u64     64 numbers
//! ```
//!
//! Each branch marks its children that are full and those that are not empty. So a search for the
//! next free or used number goes down at most twice.

use alloc::boxed::Box;

use crate::Error;
use crate::chunks::try_box;

type Block = Branch<u64, 64>;
type Region = Branch<Lazy<Block>, 32>;
pub(crate) type Bits = Branch<Lazy<Region>, 32>;

/// The numbers in one block.
pub(crate) const BLOCK: u32 = Block::SPAN;

const _: () = assert!(Bits::SPAN == crate::Bounds::MAX_LIMIT);

/// What a search is for.
pub(crate) const USED: bool = true;
pub(crate) const FREE: bool = false;

/// A set of the numbers below `SPAN`. Only such numbers may be passed to it.
pub(crate) trait Level {
    const SPAN: u32;
    const EMPTY: Self;

    fn is_full(&self) -> bool;
    fn is_empty(&self) -> bool;
    fn first<const SOUGHT: bool>(&self) -> u32;
    fn next<const SOUGHT: bool>(&self, from: u32) -> Option<u32>;
    /// Adds a number that is not there.
    fn insert(&mut self, number: u32) -> Result<(), Error>;
    /// `None` if it was not there, and otherwise whether its word is now empty.
    fn remove(&mut self, number: u32) -> Option<bool>;
    /// Gives back the memory of empty parts on the way to `number`. Says if none is left.
    fn prune(&mut self, number: u32) -> bool;
}

impl Level for u64 {
    const SPAN: u32 = 64;
    const EMPTY: Self = 0;

    #[inline(always)]
    fn is_full(&self) -> bool {
        *self == u64::MAX
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        *self == 0
    }

    #[inline(always)]
    fn first<const SOUGHT: bool>(&self) -> u32 {
        if SOUGHT == USED { *self } else { !*self }.trailing_zeros()
    }

    #[inline(always)]
    fn next<const SOUGHT: bool>(&self, from: u32) -> Option<u32> {
        let ahead = if SOUGHT == USED { *self } else { !*self } >> from;
        (ahead != 0).then(|| from + ahead.trailing_zeros())
    }

    #[inline(always)]
    fn insert(&mut self, number: u32) -> Result<(), Error> {
        *self |= 1 << number;
        Ok(())
    }

    #[inline(always)]
    fn remove(&mut self, number: u32) -> Option<bool> {
        let was_there = *self >> number & 1 == 1;
        *self &= !(1 << number);
        was_there.then_some(*self == 0)
    }

    fn prune(&mut self, _: u32) -> bool {
        true
    }
}

pub(crate) struct Branch<Child, const N: usize> {
    full: u64,
    occupied: u64,
    children: [Child; N],
}

impl<Child: Level, const N: usize> Default for Branch<Child, N> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<Child: Level, const N: usize> Branch<Child, N> {
    const ALL: u64 = u64::MAX >> (64 - N);

    #[inline(always)]
    fn split(number: u32) -> (usize, u32) {
        ((number / Child::SPAN) as usize % N, number % Child::SPAN)
    }

    /// The children that hold what is sought.
    #[inline(always)]
    fn candidates<const SOUGHT: bool>(&self) -> u64 {
        if SOUGHT == USED {
            self.occupied
        } else {
            !self.full & Self::ALL
        }
    }

    #[inline(always)]
    fn first_among<const SOUGHT: bool>(&self, candidates: u64) -> u32 {
        let index = candidates.trailing_zeros();
        index * Child::SPAN + self.children[index as usize % N].first::<SOUGHT>()
    }
}

impl<Child: Level, const N: usize> Level for Branch<Child, N> {
    const SPAN: u32 = N as u32 * Child::SPAN;
    const EMPTY: Self = Self {
        full: 0,
        occupied: 0,
        children: [const { Child::EMPTY }; N],
    };

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.full == Self::ALL
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.occupied == 0
    }

    #[inline(always)]
    fn first<const SOUGHT: bool>(&self) -> u32 {
        self.first_among::<SOUGHT>(self.candidates::<SOUGHT>())
    }

    #[inline(always)]
    fn next<const SOUGHT: bool>(&self, from: u32) -> Option<u32> {
        let (index, within) = Self::split(from);
        if let Some(found) = self.children[index].next::<SOUGHT>(within) {
            return Some(from - within + found);
        }
        let later = self.candidates::<SOUGHT>() & (u64::MAX << 1) << index;
        (later != 0).then(|| self.first_among::<SOUGHT>(later))
    }

    #[inline(always)]
    fn insert(&mut self, number: u32) -> Result<(), Error> {
        let (index, within) = Self::split(number);
        let child = &mut self.children[index];
        child.insert(within)?;
        self.full |= u64::from(child.is_full()) << index;
        self.occupied |= 1 << index;
        Ok(())
    }

    #[inline(always)]
    fn remove(&mut self, number: u32) -> Option<bool> {
        let (index, within) = Self::split(number);
        let child = &mut self.children[index];
        let is_word_empty = child.remove(within)?;
        self.full &= !(1 << index);
        self.occupied &= !(u64::from(child.is_empty()) << index);
        Some(is_word_empty)
    }

    fn prune(&mut self, number: u32) -> bool {
        let (index, within) = Self::split(number);
        self.children[index].prune(within) && self.is_empty()
    }
}

/// A level that takes no memory until it is used.
pub(crate) struct Lazy<Inner>(Option<Box<[Inner; 1]>>);

impl<Inner> Lazy<Inner> {
    #[inline(always)]
    fn get(&self) -> Option<&Inner> {
        self.0.as_deref().map(|[inner]| inner)
    }
}

impl<Inner: Level + Default> Lazy<Inner> {
    #[cold]
    fn insert_first(&mut self, number: u32) -> Result<(), Error> {
        let mut new = try_box::<Inner, 1>()?;
        new[0].insert(number)?;
        self.0 = Some(new);
        Ok(())
    }
}

impl<Inner: Level + Default> Level for Lazy<Inner> {
    const SPAN: u32 = Inner::SPAN;
    const EMPTY: Self = Self(None);

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.get().is_some_and(Inner::is_full)
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.get().is_none_or(Inner::is_empty)
    }

    #[inline(always)]
    fn first<const SOUGHT: bool>(&self) -> u32 {
        self.get().map_or(0, Inner::first::<SOUGHT>)
    }

    #[inline(always)]
    fn next<const SOUGHT: bool>(&self, from: u32) -> Option<u32> {
        match self.get() {
            Some(inner) => inner.next::<SOUGHT>(from),
            None => (SOUGHT == FREE).then_some(from),
        }
    }

    #[inline(always)]
    fn insert(&mut self, number: u32) -> Result<(), Error> {
        match self.0.as_deref_mut() {
            Some([inner]) => inner.insert(number),
            None => self.insert_first(number),
        }
    }

    #[inline(always)]
    fn remove(&mut self, number: u32) -> Option<bool> {
        self.0.as_mut()?[0].remove(number)
    }

    fn prune(&mut self, number: u32) -> bool {
        self.0.take_if(|inner| inner[0].prune(number));
        self.0.is_none()
    }
}
