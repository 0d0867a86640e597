//! An arena of records. Its slots are reused, and their memory is never freed.

use core::marker::PhantomData;
use core::num::NonZeroU32;
use core::ops::{Index, IndexMut};
use core::{fmt, hash};

use throng_id::chunks::Chunks;

use crate::Error;

/// The index of a record. The table uses these to refer from one record to another. Unlike a
/// [`Key`] it has no generation, so it must not outlive its record.
pub(crate) struct Ix<R>(NonZeroU32, PhantomData<fn() -> R>);

impl<R> Ix<R> {
    #[inline(always)]
    pub fn get(self) -> u32 {
        self.0.get()
    }

    #[inline(always)]
    pub fn new(index: u32) -> Option<Self> {
        NonZeroU32::new(index).map(|index| Self(index, PhantomData))
    }
}

impl<R> Clone for Ix<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Ix<R> {}

impl<R> PartialEq for Ix<R> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<R> Eq for Ix<R> {}

/// An invalid index, for a field that has not been set yet.
impl<R> Default for Ix<R> {
    fn default() -> Self {
        Self(NonZeroU32::MAX, PhantomData)
    }
}

impl<R> fmt::Debug for Ix<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A slot's index and generation. Each of the host's handles wraps one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, hash::Hash)]
pub(crate) struct Key {
    index: NonZeroU32,
    generation: u32,
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}v{}", self.index, self.generation)
    }
}

struct Slot<R, D> {
    record: R,
    /// Odd while the slot is occupied.
    generation: u32,
    next_vacant: u32,
    /// The host's data. It is `None` while the slot is vacant or its task is only reserved.
    data: Option<D>,
}

impl<R: Default, D> Default for Slot<R, D> {
    fn default() -> Self {
        Self {
            record: R::default(),
            generation: 0,
            next_vacant: 0,
            data: None,
        }
    }
}

/// Records of type `R`, each with room for the host's data `D`.
pub(crate) struct Arena<R, D = ()> {
    slots: Chunks<Slot<R, D>>,
    /// The head of the free list. It is the slot vacated last, which is the likeliest to be in
    /// cache.
    first_vacant: u32,
    /// The length of the free list.
    vacant: u32,
    len: u32,
}

impl<R: Default, D> Arena<R, D> {
    pub const fn new() -> Self {
        Self {
            slots: Chunks::new(),
            first_vacant: 0,
            vacant: 0,
            len: 0,
        }
    }

    /// Makes sure that `count` insertions will succeed.
    #[inline(always)]
    pub fn reserve(&mut self, count: u32) -> Result<(), Error> {
        while self.vacant < count {
            self.grow()?;
        }
        Ok(())
    }

    #[cold]
    fn grow(&mut self) -> Result<(), Error> {
        // Slot 0 stays empty, so that an optional index is no larger than an index.
        let start = self.slots.capacity().max(1);
        self.slots.grow().map_err(|_| Error::OutOfMemory)?;
        for index in (start..self.slots.capacity()).rev() {
            self.slots[index].next_vacant = core::mem::replace(&mut self.first_vacant, index);
            self.vacant += 1;
        }
        Ok(())
    }
}

impl<R, D> Arena<R, D> {
    /// Takes a vacant slot without resetting the record that was last stored in it. The caller must
    /// have called [`reserve`](Self::reserve).
    #[inline(always)]
    pub fn reuse(&mut self) -> (Ix<R>, &mut R) {
        let index = Ix::new(self.first_vacant).expect("room was reserved");
        let slot = &mut self.slots[index.get()];
        self.first_vacant = slot.next_vacant;
        self.vacant -= 1;
        self.len += 1;
        slot.generation += 1;
        (index, &mut slot.record)
    }

    /// Stores a record. The caller must have called [`reserve`](Self::reserve).
    #[inline(always)]
    pub fn insert(&mut self, record: R) -> Ix<R> {
        let (index, stored) = self.reuse();
        *stored = record;
        index
    }

    /// Vacates a slot, and returns its data.
    #[inline(always)]
    pub fn remove(&mut self, index: Ix<R>) -> Option<D> {
        let slot = &mut self.slots[index.get()];
        slot.generation = slot.generation.wrapping_add(1);
        self.len -= 1;
        // A slot that has used up its generations is retired, so a stale key never matches.
        if slot.generation != 0 {
            slot.next_vacant = core::mem::replace(&mut self.first_vacant, index.get());
            self.vacant += 1;
        }
        slot.data.take()
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    /// The key that finds this record until it is removed.
    #[inline(always)]
    pub fn key(&self, index: Ix<R>) -> Key {
        Key {
            index: index.0,
            generation: self.slots[index.get()].generation,
        }
    }

    /// The record, if it is still there.
    #[inline(always)]
    pub fn find(&self, key: Key) -> Option<Ix<R>> {
        let slot = self.slots.get(key.index.get())?;
        (slot.generation == key.generation).then_some(Ix(key.index, PhantomData))
    }

    /// The record, if it is still there and has been given its data.
    #[inline(always)]
    pub fn find_committed(&self, key: Key) -> Option<Ix<R>> {
        self.find(key)
            .filter(|index| self.slots[index.get()].data.is_some())
    }

    #[inline(always)]
    pub fn set_data(&mut self, index: Ix<R>, data: D) {
        self.slots[index.get()].data = Some(data);
    }

    #[inline(always)]
    pub fn data(&self, index: Ix<R>) -> &D {
        self.slots[index.get()]
            .data
            .as_ref()
            .expect("a reachable record has data")
    }

    #[inline(always)]
    pub fn data_mut(&mut self, index: Ix<R>) -> &mut D {
        self.both_mut(index).1
    }

    /// A record and the host's data for it.
    #[inline(always)]
    pub fn both_mut(&mut self, index: Ix<R>) -> (&mut R, &mut D) {
        let slot = &mut self.slots[index.get()];
        (
            &mut slot.record,
            slot.data.as_mut().expect("a reachable record has data"),
        )
    }
}

impl<R, D> Index<Ix<R>> for Arena<R, D> {
    type Output = R;

    #[inline(always)]
    fn index(&self, index: Ix<R>) -> &R {
        &self.slots[index.get()].record
    }
}

impl<R, D> IndexMut<Ix<R>> for Arena<R, D> {
    #[inline(always)]
    fn index_mut(&mut self, index: Ix<R>) -> &mut R {
        &mut self.slots[index.get()].record
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_stays_stale_when_generations_run_out() {
        let mut arena = Arena::<u8>::new();
        arena.reserve(2).unwrap();
        let index = arena.insert(0);
        let first = arena.key(index);
        arena.slots[index.get()].generation = u32::MAX;
        arena.remove(index);
        assert_ne!(arena.insert(0), index);
        assert_eq!(arena.find(first), None);
    }
}
