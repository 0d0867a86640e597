//! Typed access to the fields of a record, which is a run of words in the store.
//!
//! Writing half a word rewrites the whole word, so the same lock must guard both halves.

use crate::{Address, Store};

/// A 64-bit field, given by its offset in words from the start of the record.
#[derive(Clone, Copy)]
pub struct U64Field(pub u32);

/// A 32-bit field, given by its offset in half words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct U32Field(pub u32);

impl U32Field {
    pub const fn low(word: u32) -> Self {
        Self(2 * word)
    }

    pub const fn high(word: u32) -> Self {
        Self(2 * word + 1)
    }

    /// An element of the array that starts here.
    pub const fn plus(self, index: u32) -> Self {
        Self(self.0 + index)
    }
}

/// How a field is read from, and merged into, the word that holds it.
pub trait Field: Copy {
    type Value;
    /// The offset of the word that holds the field.
    fn word(self) -> u32;
    fn read(self, word: u64) -> Self::Value;
    /// The word's new contents. `word` loads its old contents, and is called only if they are
    /// needed.
    fn write(self, word: impl FnOnce() -> u64, value: Self::Value) -> u64;
}

impl Field for U64Field {
    type Value = u64;

    #[inline(always)]
    fn word(self) -> u32 {
        self.0
    }

    #[inline(always)]
    fn read(self, word: u64) -> u64 {
        word
    }

    #[inline(always)]
    fn write(self, _: impl FnOnce() -> u64, value: u64) -> u64 {
        value
    }
}

impl Field for U32Field {
    type Value = u32;

    #[inline(always)]
    fn word(self) -> u32 {
        self.0 / 2
    }

    #[inline(always)]
    fn read(self, word: u64) -> u32 {
        (word >> (self.0 % 2 * 32)) as u32
    }

    #[inline(always)]
    fn write(self, word: impl FnOnce() -> u64, value: u32) -> u64 {
        let shift = self.0 % 2 * 32;
        word() & !(u64::from(u32::MAX) << shift) | u64::from(value) << shift
    }
}

/// Reads and writes fields on any [`Store`].
pub trait FieldAccess: Store + Sized {
    #[inline(always)]
    fn get<F: Field>(&self, record: Address, field: F) -> F::Value {
        field.read(self.load(record + field.word()))
    }

    #[inline(always)]
    fn set<F: Field>(&mut self, record: Address, field: F, value: F::Value) {
        let at = record + field.word();
        self.store(at, field.write(|| self.load(at), value));
    }

    /// Sets both halves of the word whose low half is `field`, in one store.
    #[inline(always)]
    fn set_pair(&mut self, record: Address, field: U32Field, low: u32, high: u32) {
        self.store(
            record + field.word(),
            u64::from(high) << 32 | u64::from(low),
        );
    }

    /// Reads a field that holds an address, where 0 is null.
    #[inline(always)]
    fn pointer(&self, record: Address, field: U32Field) -> Option<Address> {
        Some(self.get(record, field)).filter(|&address| address != 0)
    }

    #[inline(always)]
    fn add(&mut self, record: Address, field: U64Field, change: i64) {
        self.set(
            record,
            field,
            self.get(record, field).wrapping_add_signed(change),
        );
    }

    /// Zeroes a newly allocated block of `words` words, except for the first, which is the
    /// allocator's.
    fn clear(&mut self, block: Address, words: u32) {
        self.fill(block + 1, (1..words).map(|_| 0));
    }

    /// An element of an array of 16-bit numbers.
    #[inline]
    fn get_u16(&self, array: Address, index: u32) -> u16 {
        (self.load(array + index / 4) >> (index % 4 * 16)) as u16
    }

    #[inline]
    fn set_u16(&mut self, array: Address, index: u32, value: u16) {
        let (at, shift) = (array + index / 4, index % 4 * 16);
        self.store(
            at,
            self.load(at) & !(0xffff << shift) | u64::from(value) << shift,
        );
    }
}

impl<S: Store> FieldAccess for S {}
