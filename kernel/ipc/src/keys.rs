//! The key index: linear hashing, with chains through the cells. The registry's lock guards it.
//!
//! With n buckets, a hash picks one by its low bits, using one bit fewer if that one does not exist yet. So
//! the table grows by splitting a few buckets, and no call ever rebuilds it.

use core::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::data::radix::{self, Place};
use crate::data::{Narrow, Wide, Words};
use crate::error::Result;
use crate::object::{KEY, NEXT};
use crate::registry::Table;
use crate::{Address, Caller, Error, Ipc, Key, Store};

pub const KEY_COUNT: Wide = Wide(5);
pub const BUCKETS: Narrow = Narrow::low(6);
pub const BUCKET_COUNT: Narrow = Narrow::high(6);
/// Not 0 while cells may still have to move to the newest buckets.
const IS_SPLITTING: Wide = Wide(7);

/// Buckets for each key. A bucket is 4 bytes, and each cell passed in a chain is a cache miss.
const SPREAD: u64 = 4;
/// Buckets are added so many at a time.
const BATCH: u32 = 64;

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    #[inline]
    pub(crate) fn find_key(&self, table: Table, key: Key) -> Option<Address> {
        if key == Key::PRIVATE || self.store.get(table.0, KEY_COUNT) == 0 {
            return None;
        }
        let (record, field) = self.place_of(table, key.0 as u32);
        self.store.link(record, field)
    }

    /// Splits buckets until there are enough for one more key, committing as it goes.
    #[inline]
    pub(crate) fn make_room_for_key(&mut self, table: Table) -> Result<()> {
        let count = self.store.get(table.0, BUCKET_COUNT);
        match (self.store.get(table.0, KEY_COUNT) + 1) * SPREAD > count.into()
            && count + BATCH <= radix::CAPACITY
        {
            true => self.add_buckets(table, count),
            false => Ok(()),
        }
    }

    fn add_buckets(&mut self, table: Table, count: u32) -> Result<()> {
        // No node is shorter than a batch.
        for number in [count, count + BATCH - 1] {
            radix::make(&mut self.store, (table.0, BUCKETS), number).ok_or(Error::OutOfMemory)?;
        }
        self.store.set(table.0, BUCKET_COUNT, count + BATCH);
        if count > 0 {
            self.store.set(table.0, IS_SPLITTING, 1);
            self.split(table);
        }
        self.store.commit();
        Ok(())
    }

    #[inline]
    pub(crate) fn finish_split(&mut self, table: Table) {
        if self.store.get(table.0, IS_SPLITTING) != 0 {
            self.split(table);
        }
    }

    pub(crate) fn insert_key(&mut self, table: Table, cell: Address, key: Key) {
        self.store.set(cell, KEY, key.0 as u32);
        if key != Key::PRIVATE {
            self.chain(
                self.bucket(table, self.bucket_of(table, key.0 as u32)),
                cell,
            );
            self.store.add(table.0, KEY_COUNT, 1);
        }
    }

    /// Makes the object private, if it is not.
    pub(crate) fn remove_key(&mut self, table: Table, cell: Address) {
        let key = self.store.get(cell, KEY);
        if key != 0 {
            let (record, field) = self.place_of(table, key);
            self.store.set(record, field, self.store.get(cell, NEXT));
            self.store.set(cell, KEY, 0);
            self.store.add(table.0, KEY_COUNT, -1);
        }
    }

    /// Moves cells to the newest batch of buckets, from those that they were split from.
    fn split(&mut self, table: Table) {
        let first = self.store.get(table.0, BUCKET_COUNT) - BATCH;
        let sources = first - (1 << first.ilog2());
        // With no branch to mispredict, the cache misses of all the chains' first cells overlap.
        let (mut occupied, mut keys) = (0u64, 0);
        for offset in 0..BATCH {
            let (record, field) = self.bucket(table, sources + offset);
            let cell = self.store.get(record, field);
            occupied |= u64::from(cell != 0) << offset;
            keys ^= self.store.get(cell, KEY);
        }
        core::hint::black_box(keys);
        while occupied != 0 {
            let offset = occupied.trailing_zeros();
            occupied &= occupied - 1;
            let mut place = self.bucket(table, sources + offset);
            while let Some(cell) = self.store.link(place.0, place.1) {
                if self.bucket_of(table, self.store.get(cell, KEY)) == first + offset {
                    self.store.set(place.0, place.1, self.store.get(cell, NEXT));
                    self.chain(self.bucket(table, first + offset), cell);
                    self.store.commit();
                } else {
                    place = (cell, NEXT);
                }
            }
        }
        self.store.set(table.0, IS_SPLITTING, 0);
        self.store.commit();
    }

    fn chain(&mut self, (record, field): Place, cell: Address) {
        self.store.set(cell, NEXT, self.store.get(record, field));
        self.store.set(record, field, cell);
    }

    /// The link to the cell with this key, or else the end of its chain.
    #[inline]
    fn place_of(&self, table: Table, key: u32) -> Place {
        let mut place = self.bucket(table, self.bucket_of(table, key));
        while let Some(cell) = self
            .store
            .link(place.0, place.1)
            .filter(|&cell| self.store.get(cell, KEY) != key)
        {
            place = (cell, NEXT);
        }
        place
    }

    #[inline]
    fn bucket(&self, table: Table, number: u32) -> Place {
        radix::place(&self.store, (table.0, BUCKETS), number)
    }

    #[inline]
    fn bucket_of(&self, table: Table, key: u32) -> u32 {
        let [first, second] = self.store.seed();
        let mut hasher = SipHasher13::new_with_keys(first, second);
        hasher.write_u32(key);
        let count = self.store.get(table.0, BUCKET_COUNT);
        let span = count.next_power_of_two();
        let number = hasher.finish() as u32 & (span - 1);
        if number < count {
            number
        } else {
            number - span / 2
        }
    }
}
