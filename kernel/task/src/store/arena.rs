//! An arena of records, the pointers between them, and the keys that the host holds.

use core::fmt;
use core::marker::PhantomData;
use core::num::NonZeroU32;

use super::{Array, Field, Pack, Published};
use crate::Error;

/// Something that is found by its index. Index 0 is never used, so that it can mean none.
pub(crate) trait Record {
    fn index(&self) -> u32;
}

/// A record that an [`Arena`] holds.
pub(crate) trait Allocated: Record + Default {
    fn set_index(&mut self, index: u32);
    /// A field that is unused while the record is free, and then holds the next one's index.
    fn next_free(&self) -> &Field<u32>;
}

/// Finds records of type `R`.
pub(crate) trait Store<R> {
    fn record(&self, index: u32) -> &R;
}

/// A record's index, or 0. Unlike a [`Key`] it has no generation, so it must not outlive its record.
pub(crate) struct Ix<R>(pub u32, PhantomData<fn() -> R>);

impl<R> Clone for Ix<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Ix<R> {}

impl<R> Pack for Ix<R> {
    #[inline(always)]
    fn pack(self) -> u32 {
        self.0
    }
    #[inline(always)]
    fn unpack(bits: u32) -> Self {
        Self(bits, PhantomData)
    }
}

impl<R> Ix<R> {
    pub const NONE: Self = Self(0, PhantomData);

    #[inline(always)]
    pub fn follow(self, store: &impl Store<R>) -> Option<&R> {
        (self.0 != 0).then(|| store.record(self.0))
    }
}

/// A field that points to a record, or to none.
pub(crate) type Ptr<R, const IS_PUBLISHED: bool = false> = Field<Ix<R>, IS_PUBLISHED>;

impl<R: Record, const P: bool> Ptr<R, P> {
    /// The record, which the caller knows to be there.
    #[inline(always)]
    pub fn at<'s>(&self, store: &'s impl Store<R>) -> &'s R {
        store.record(self.get().0)
    }

    #[inline(always)]
    pub fn follow<'s>(&self, store: &'s impl Store<R>) -> Option<&'s R> {
        self.get().follow(store)
    }

    #[inline(always)]
    pub fn point_at(&self, record: &R) {
        self.set(Ix::unpack(record.index()));
    }

    #[inline(always)]
    pub fn point(&self, record: Option<&R>) {
        self.set(Ix::unpack(record.map_or(0, R::index)));
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.set(Ix::NONE);
    }

    #[inline(always)]
    pub fn is(&self, record: &R) -> bool {
        self.get().0 == record.index()
    }

    #[inline(always)]
    pub fn is_some(&self) -> bool {
        self.get().0 != 0
    }
}

/// A record's index and generation. Each of the host's handles wraps one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    index: NonZeroU32,
    generation: u32,
}

impl Key {
    #[inline(always)]
    pub fn index(self) -> u32 {
        self.index.get()
    }

    /// A number that no other key of the same arena has.
    pub fn bits(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.index())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}v{}", self.index, self.generation)
    }
}

/// The start of a record that keys can find.
#[derive(Default)]
pub(crate) struct Header {
    pub index: u32,
    /// Odd while keys find the record: from [`publish`](Self::publish) to [`withdraw`](Self::withdraw).
    generation: Published<u32>,
    /// The next record in a list of free ones, or in the release queue.
    pub next: Field<u32>,
}

impl Header {
    /// The key that finds the record, or will once it is published.
    #[inline(always)]
    pub fn key(&self) -> Key {
        Key {
            index: NonZeroU32::new(self.index).unwrap_or(NonZeroU32::MAX),
            generation: self.generation.get() | 1,
        }
    }

    /// The same, if the record is published.
    #[inline(always)]
    pub fn published_key(&self) -> Option<Key> {
        Some(self.key()).filter(|&key| self.has(key))
    }

    #[inline(always)]
    pub fn has(&self, key: Key) -> bool {
        self.generation.get() == key.generation
    }

    /// Whether `key` will find the record once it is published.
    #[inline(always)]
    pub fn will_have(&self, key: Key) -> bool {
        self.generation.get() + 1 == key.generation
    }

    #[inline(always)]
    pub fn publish(&self) {
        self.generation.add(1);
    }

    /// Makes the record's key stale, whether or not it was published.
    #[inline(always)]
    pub fn withdraw(&self) {
        self.generation.set((self.generation.get() | 1) + 1);
    }

    /// Whether it has used up its generations. It must then never be reused, so that a stale key never
    /// matches.
    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.generation.get() == u32::MAX - 1
    }
}

pub(crate) trait WithHeader: Default {
    fn header(&self) -> &Header;
    fn set_index(&mut self, index: u32);
}

impl<R: WithHeader> Record for R {
    #[inline(always)]
    fn index(&self) -> u32 {
        self.header().index
    }
}

impl<R: WithHeader> Allocated for R {
    fn set_index(&mut self, index: u32) {
        WithHeader::set_index(self, index);
    }

    #[inline(always)]
    fn next_free(&self) -> &Field<u32> {
        &self.header().next
    }
}

/// Free records. The first is the one freed last, which is the likeliest to be in cache.
#[derive(Default)]
pub(crate) struct FreeList {
    first: Field<u32>,
    pub len: Published<u32>,
}

impl FreeList {
    #[inline(always)]
    pub fn push(&self, record: &impl Allocated) {
        record.next_free().set(self.first.replace(record.index()));
        self.len.add(1);
    }

    #[inline(always)]
    pub fn pop<'a, R: Allocated>(&self, arena: &'a Arena<R>) -> Option<&'a R> {
        let record = Ix::unpack(self.first.get()).follow(arena)?;
        self.first.set(record.next_free().replace(0));
        self.len.add(-1);
        Some(record)
    }
}

/// Records of type `R`. One is reused without being reset, so whoever frees it must leave its lists
/// empty and its counts at zero.
pub(crate) struct Arena<R> {
    records: Array<R>,
    free: FreeList,
    /// How many have been taken and not given back.
    taken: Published<u32>,
}

impl<R: Allocated> Arena<R> {
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            records: Array::new()?,
            free: FreeList::default(),
            taken: Published::default(),
        })
    }

    /// Makes sure that [`take`](Self::take) will succeed `count` times.
    #[inline(always)]
    pub fn reserve(&self, count: u32) -> Result<(), Error> {
        while self.free.len.get() < count {
            self.grow()?;
        }
        Ok(())
    }

    #[cold]
    fn grow(&self) -> Result<(), Error> {
        let start = self.records.len().max(1);
        self.records.grow(|index| {
            let mut record = R::default();
            record.set_index(index);
            record
        })?;
        for index in (start..self.records.len()).rev() {
            self.free.push(self.records.at(index));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn take(&self) -> Result<&R, Error> {
        self.reserve(1)?;
        self.taken.add(1);
        self.free.pop(self).ok_or(Error::OutOfMemory)
    }

    #[inline(always)]
    pub fn give(&self, record: &R) {
        self.free.push(record);
        self.retire();
    }

    /// Counts a record as given back, although it will never be reused.
    #[inline(always)]
    pub fn retire(&self) {
        self.taken.add(-1);
    }

    #[inline(always)]
    pub fn taken(&self) -> u32 {
        self.taken.get()
    }

    /// How many can be taken without allocating.
    pub fn free_len(&self) -> u32 {
        self.free.len.get()
    }

    /// One more than the highest index.
    pub fn capacity(&self) -> u32 {
        self.records.len()
    }

    /// The record with an index that may be anything.
    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&R> {
        self.records.get(index)
    }
}

impl<R: WithHeader> Arena<R> {
    /// The record, if it is published and has not been withdrawn.
    #[inline(always)]
    pub fn find(&self, key: Key) -> Result<&R, Error> {
        let record = self.get(key.index());
        (record.filter(|record| record.header().has(key))).ok_or(Error::NotFound)
    }

    /// Withdraws a record and gives it back.
    #[inline(always)]
    pub fn remove(&self, record: &R) {
        record.header().withdraw();
        self.give_unless_spent(record);
    }

    pub fn give_unless_spent(&self, record: &R) {
        match record.header().is_spent() {
            true => self.retire(),
            false => self.give(record),
        }
    }
}

impl<R> Store<R> for Arena<R> {
    #[inline(always)]
    fn record(&self, index: u32) -> &R {
        self.records.at(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::SessionRecord;

    #[test]
    fn a_key_stays_stale_when_generations_run_out() {
        let arena = Arena::<SessionRecord>::new().unwrap();
        let record = arena.take().unwrap();
        record.header.publish();
        let first = record.header.key();
        record.header.generation.set(u32::MAX - 2);
        arena.remove(record);
        assert_ne!(arena.take().unwrap().index(), record.index());
        assert!(arena.find(first).is_err());
    }
}
