//! A sparse set of numbers, as a four-level tree of bitmaps.
//!
//! ```text
//! Bits    32 regions    stored inline
//! Region  32 blocks     on the heap while it has a block
//! Block   64 words      on the heap from its first use until `Bits::prune` finds it empty
//! u64     64 numbers
//! ```
//!
//! Each of the upper three levels is a [`Branch`], which has one bitmap of its children that are
//! full, and one of its children that are not empty. A search for the next free or used number
//! therefore follows at most two paths down the tree: one to the starting number, and one to the
//! result. An update reaches the levels above a block only when the block becomes or stops being
//! full, stops being empty, or has a word become empty.

use alloc::boxed::Box;
use core::hint::select_unpredictable;
use core::num::NonZeroU64;

use crate::chunks::try_box;
use crate::{Bounds, Error};

type Block = Branch<u64, 64>;
type Region = Branch<Lazy<Block>, 32>;
pub(crate) type Bits = Branch<Lazy<Region>, 32>;

/// A level that takes no memory until it is used. The box holds an array of one, because stable
/// Rust can allocate a box without aborting on failure only by way of a `Vec`.
type Lazy<Inner> = Option<Box<[Inner; 1]>>;

/// How many numbers one block covers.
pub(crate) const BLOCK: u32 = Block::SPAN;

const _: () = assert!(Bits::SPAN == crate::Bounds::MAX_LIMIT);

/// The values of the `TARGET` parameter: whether a search looks for a used or a free number.
pub(crate) const USED: bool = true;
pub(crate) const FREE: bool = false;

/// One level of the tree: a set of numbers below `SPAN`. Arguments must be below `SPAN` too.
pub(crate) trait Level {
    const SPAN: u32;
    const EMPTY: Self;

    /// The lowest number whose state is `TARGET`. The caller must know that there is one.
    fn first<const TARGET: bool>(&self) -> u32;
    /// The lowest number that is at least `from`, and whose state is `TARGET`.
    fn next<const TARGET: bool>(&self, from: u32) -> Option<u32>;
}

impl Level for u64 {
    const SPAN: u32 = 64;
    const EMPTY: Self = 0;

    #[inline(always)]
    fn first<const TARGET: bool>(&self) -> u32 {
        if TARGET == USED { *self } else { !*self }.trailing_zeros()
    }

    #[inline(always)]
    fn next<const TARGET: bool>(&self, from: u32) -> Option<u32> {
        let ahead = if TARGET == USED { *self } else { !*self } >> from;
        (ahead != 0).then(|| from + ahead.trailing_zeros())
    }
}

impl<Inner: Level> Level for Lazy<Inner> {
    const SPAN: u32 = Inner::SPAN;
    const EMPTY: Self = None;

    #[inline(always)]
    fn first<const TARGET: bool>(&self) -> u32 {
        self.as_ref().map_or(0, |inner| inner[0].first::<TARGET>())
    }

    #[inline(always)]
    fn next<const TARGET: bool>(&self, from: u32) -> Option<u32> {
        match self {
            Some(inner) => inner[0].next::<TARGET>(from),
            None => (TARGET == FREE).then_some(from),
        }
    }
}

/// An inner node of the tree, with `N` children.
pub(crate) struct Branch<Child, const N: usize> {
    /// One bit for each child in which every number is used.
    full: u64,
    /// One bit for each child in which some number is used.
    occupied: u64,
    children: [Child; N],
}

impl<Child: Level, const N: usize> Default for Branch<Child, N> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<Child: Level, const N: usize> Branch<Child, N> {
    /// A mask of all `N` children.
    const ALL: u64 = u64::MAX >> (64 - N);

    /// The index of the child that covers `number`. Bits above this level are ignored.
    #[inline(always)]
    fn index(number: u32) -> usize {
        (number / Child::SPAN) as usize % N
    }

    #[inline(always)]
    fn child(&mut self, number: u32) -> &mut Child {
        &mut self.children[Self::index(number)]
    }

    /// A mask of the children that have a number whose state is `TARGET`.
    #[inline(always)]
    fn candidates<const TARGET: bool>(&self) -> u64 {
        if TARGET == USED {
            self.occupied
        } else {
            !self.full & Self::ALL
        }
    }

    /// The lowest number whose state is `TARGET`, in the first child that is in `candidates`.
    #[inline(always)]
    fn first_among<const TARGET: bool>(&self, candidates: u64) -> u32 {
        let index = candidates.trailing_zeros();
        index * Child::SPAN + self.children[index as usize % N].first::<TARGET>()
    }

    /// Records whether the child that covers `number` is full and occupied, and returns the same
    /// two facts for this branch.
    #[inline(always)]
    fn mark(&mut self, number: u32, (is_full, is_occupied): (bool, bool)) -> (bool, bool) {
        let index = Self::index(number);
        self.full = self.full & !(1 << index) | u64::from(is_full) << index;
        self.occupied = self.occupied & !(1 << index) | u64::from(is_occupied) << index;
        (self.full == Self::ALL, self.occupied != 0)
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
    fn first<const TARGET: bool>(&self) -> u32 {
        self.first_among::<TARGET>(self.candidates::<TARGET>())
    }

    #[inline(always)]
    fn next<const TARGET: bool>(&self, from: u32) -> Option<u32> {
        let (index, within) = (Self::index(from), from % Child::SPAN);
        if let Some(found) = self.children[index].next::<TARGET>(within) {
            return Some(from - within + found);
        }
        let later = self.candidates::<TARGET>() & (u64::MAX << 1) << index;
        (later != 0).then(|| self.first_among::<TARGET>(later))
    }
}

impl Block {
    /// Returns a mask with one bit for each word that has a free number and comes after `number`'s
    /// word. Returns `None` in the two cases that [`Bits::take_next_word`] does not handle: the
    /// block is empty, or `number`'s own word has a free number after it.
    #[inline(always)]
    fn words_after(&self, number: u32) -> Option<u64> {
        let index = Self::index(number);
        // After the shift, bit 0 is `number` itself, and a higher bit is a free number after it.
        let is_fast_path = !self.children[index] >> (number % 64) <= 1 && self.occupied != 0;
        is_fast_path.then_some(!self.full & (u64::MAX << 1) << index)
    }
}

/// The bounds, in the form that the fast path, [`Bits::take_next_word`], needs. Bit *i* of each
/// mask stands for block *i* of a region.
#[derive(Clone, Copy)]
pub(crate) struct Masks {
    limit: u32,
    /// The last number below the floor.
    below_floor: u32,
    /// The blocks that the fast path may search: those of the first region that start below the
    /// limit. If the limit is beyond that region, every block's bit is set, and the mask is used
    /// for all regions. Either way, `take_next_word` checks the word that it finds against the
    /// limit.
    blocks: u64,
    /// The blocks to search after wrapping: those of `blocks` that come after the one that holds
    /// `below_floor`. It is 0 if the limit is beyond the first region, since the fast path does not
    /// wrap then.
    above_floor: u64,
}

impl Masks {
    pub const fn new(bounds: Bounds) -> Self {
        let (below_floor, last) = (bounds.floor() - 1, bounds.limit() - 1);
        let (blocks, above_floor) = if last < Region::SPAN {
            let blocks = (2 << (last / BLOCK)) - 1;
            (blocks, blocks & (u64::MAX << 1) << (below_floor / BLOCK))
        } else {
            (Region::ALL, 0)
        };
        Self {
            limit: bounds.limit(),
            below_floor,
            blocks,
            above_floor,
        }
    }
}

impl Region {
    /// Finds the next block that has a free number, in cyclic order, after the block that holds
    /// `cursor`, the last number allocated. Returns the block's first number and a mask of its
    /// words that have a free number. It wraps to the floor only if the bounds lie within this
    /// region.
    #[inline(always)]
    fn block_after(&self, cursor: u32, masks: &Masks) -> Option<(u32, u64)> {
        let mut blocks = !self.full & masks.blocks & (u64::MAX << 1) << Self::index(cursor);
        // `lowest` is the block at which a search resumes after it wraps, and `lowest_words` are
        // the words of that block that have a free number and come after `below_floor`.
        let (mut words, lowest) = (u64::MAX, Self::index(masks.below_floor));
        // `SPAN` is a power of two, so this tests that the highest number and the cursor are both
        // in the first region. Only then can the search wrap to the floor here.
        if (masks.limit - 1) | cursor < Self::SPAN
            && let Some(block) = &self.children[lowest]
            && let Some(lowest_words) = block[0].words_after(masks.below_floor)
        {
            // When only one number is free, it is as likely to be behind the cursor as ahead of it,
            // so half of all searches wrap. A branch here would often be mispredicted.
            let from_floor =
                !self.full & masks.above_floor | u64::from(lowest_words != 0) << lowest;
            words = select_unpredictable((blocks == 0) & (lowest_words != 0), lowest_words, words);
            blocks = select_unpredictable(blocks == 0, from_floor, blocks);
        }
        let index = NonZeroU64::new(blocks)?.trailing_zeros();
        let block = &self.children[index as usize % 32].as_ref()?[0];
        Some((
            cursor - cursor % Self::SPAN + index * BLOCK,
            !block.full & words,
        ))
    }
}

impl Bits {
    #[inline(always)]
    fn block(&mut self, number: u32) -> Option<&mut Block> {
        Some(&mut self.child(number).as_mut()?[0].child(number).as_mut()?[0])
    }

    /// Sets `bits` in the word that holds `number`, and returns the bits that it changed. At least
    /// one of `bits` must be clear.
    pub fn insert(&mut self, number: u32, bits: u64) -> Result<u64, Error> {
        let block = match self.block(number) {
            Some(block) => block,
            None => self.add_block(number)?,
        };
        let (index, was_empty) = (Block::index(number), block.occupied == 0);
        let word = block.child(number);
        let new = bits & !*word;
        *word |= bits;
        block.full |= u64::from(*word == u64::MAX) << index;
        block.occupied |= 1 << index;
        let is_full = block.full == u64::MAX;
        if is_full || was_empty {
            self.mark_block(number, (is_full, true));
        }
        Ok(new)
    }

    /// Finds the first word after `cursor`, in cyclic order, that has a free number, and marks the
    /// whole word as used. Here `cursor` is the last number allocated, not the next to try. Returns
    /// the word's first number and the bits that were clear.
    ///
    /// This is the fast path. It returns `None` if the search would leave the region or reach an
    /// empty block, or if only part of a word may be taken: the part after the cursor, the part
    /// from the floor on, or the part below the limit.
    #[inline(always)]
    pub fn take_next_word(&mut self, cursor: u32, masks: &Masks) -> Option<(u32, u64)> {
        let region = &mut self.child(cursor).as_mut()?[0];
        let own = &region.child(cursor).as_ref()?[0];
        let (mut start, mut words) = (cursor - cursor % BLOCK, own.words_after(cursor)?);
        if words == 0 {
            (start, words) = region.block_after(cursor, masks)?;
        }
        let index = words.trailing_zeros() % 64;
        let base = start + index * 64;
        if base + 64 > masks.limit {
            return None;
        }
        let block = &mut region.child(start).as_mut()?[0];
        let new = !core::mem::replace(&mut block.children[index as usize], u64::MAX);
        block.full |= 1 << index;
        block.occupied |= 1 << index;
        if block.full == u64::MAX {
            region.full |= 1 << Region::index(start);
            if region.full == Region::ALL {
                self.full |= 1 << Self::index(start);
            }
        }
        Some((base, new))
    }

    /// Clears `bits` in the word that holds `number`, and returns whether its block is now empty.
    /// Returns `None` if none of `bits` was set.
    #[inline(always)]
    pub fn remove(&mut self, number: u32, bits: u64) -> Option<bool> {
        let region = &mut self.child(number).as_mut()?[0];
        let block = &mut region.child(number).as_mut()?[0];
        let (others, was_full) = (!(1 << Block::index(number)), block.full == u64::MAX);
        let word = Some(block.child(number)).filter(|word| **word & bits != 0)?;
        *word &= !bits;
        let is_word_empty = *word == 0;
        block.full &= others;
        if is_word_empty {
            block.occupied &= others;
            let is_empty = block.occupied == 0;
            self.mark_block(number, (false, !is_empty));
            return Some(is_empty);
        }
        if was_full {
            region.full &= !(1 << Region::index(number));
            self.full &= !(1 << Self::index(number));
        }
        Some(false)
    }

    /// Records in the upper levels whether the block that holds `number` is full, and whether it is
    /// occupied.
    #[cold]
    fn mark_block(&mut self, number: u32, state: (bool, bool)) {
        if let Some(region) = self.child(number) {
            let state = region[0].mark(number, state);
            self.mark(number, state);
        }
    }

    #[cold]
    fn add_block(&mut self, number: u32) -> Result<&mut Block, Error> {
        let block = try_box()?;
        let region = match self.child(number) {
            Some(region) => region,
            none => none.insert(try_box()?),
        };
        Ok(&mut region[0].child(number).insert(block)[0])
    }

    /// Frees the block that holds `number` if it is empty, and then its region if that has no
    /// block.
    #[cold]
    pub fn prune(&mut self, number: u32) {
        self.child(number).take_if(|region| {
            region[0]
                .child(number)
                .take_if(|block| block[0].occupied == 0);
            region[0].occupied == 0 && region[0].children.iter().all(Option::is_none)
        });
    }
}
