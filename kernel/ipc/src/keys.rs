//! The key index: linear hashing, with chains through the cells. The registry's lock guards it.
//!
//! With n buckets, a hash picks one by its low bits, using one bit fewer if that one does not exist yet. So
//! the table grows by splitting a few buckets, and no call ever rebuilds it.
//!
//! Each cell that is visited is a cache miss. So a bucket repeats its first cell's key, and says whether more
//! follow. Most searches for a new key, and most splits, then visit none.

use core::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::data::{Narrow, Wide, Words, radix};
use crate::error::Result;
use crate::object::{KEY, NEXT};
use crate::registry::Table;
use crate::{Address, Caller, Error, Ipc, Key, Store};

pub const KEY_COUNT: Wide = Wide(5);
/// A bucket is two elements of this array, which share a word.
pub const BUCKETS: Narrow = Narrow::low(6);
const BUCKET_COUNT: Narrow = Narrow::high(6);
/// Not 0 while cells may still have to move to the newest buckets.
const IS_SPLITTING: Wide = Wide(7);

/// Buckets for each key.
const SPREAD: u64 = 3;
/// Buckets are added so many at a time.
const BATCH: u32 = 64;

/// The word of a bucket. Cells are aligned, which leaves the lowest bit to say that there may be more.
#[derive(Clone, Copy)]
struct Head(u64);

impl Head {
    #[inline]
    fn new(cell: Address, key: u32, may_have_more: bool) -> Self {
        Self(u64::from(key) << 32 | u64::from(cell) | u64::from(may_have_more))
    }

    #[inline]
    fn cell(self) -> Option<Address> {
        Some(self.0 as Address & !1).filter(|&cell| cell != 0)
    }

    #[inline]
    fn key(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    fn may_have_more(self) -> bool {
        self.0 & 1 != 0
    }
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    #[inline]
    pub(crate) fn find_key(&self, table: Table, key: Key) -> Option<Address> {
        if key == Key::PRIVATE || self.store.get(table.0, KEY_COUNT) == 0 {
            return None;
        }
        let head = self.head(self.bucket_for(table, key.0 as u32));
        match head.key() == key.0 as u32 {
            true => head.cell(),
            false => self
                .rest(head)
                .find(|&cell| self.store.get(cell, KEY) == key.0 as u32),
        }
    }

    /// Splits buckets if there are too few for one more key, committing as it goes.
    #[inline]
    pub(crate) fn make_room_for_key(&mut self, table: Table) -> Result<()> {
        let count = self.store.get(table.0, BUCKET_COUNT);
        let is_crowded = (self.store.get(table.0, KEY_COUNT) + 1) * SPREAD > count.into();
        match is_crowded && 2 * (count + BATCH) <= radix::CAPACITY {
            true => self.add_buckets(table, count),
            false => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn finish_split(&mut self, table: Table) {
        if self.store.get(table.0, IS_SPLITTING) != 0 {
            self.split(table);
        }
    }

    #[inline]
    pub(crate) fn insert_key(&mut self, table: Table, cell: Address, key: Key) {
        self.store.set(cell, KEY, key.0 as u32);
        if key != Key::PRIVATE {
            self.chain(self.bucket_for(table, key.0 as u32), cell, key.0 as u32);
            self.store.add(table.0, KEY_COUNT, 1);
        }
    }

    /// Makes the object private, if it is not.
    pub(crate) fn remove_key(&mut self, table: Table, cell: Address) {
        let key = self.store.get(cell, KEY);
        if key != 0 {
            self.unchain(self.bucket_for(table, key), cell);
            self.store.set(cell, KEY, 0);
            self.store.add(table.0, KEY_COUNT, -1);
        }
    }

    /// How many cells the chains hold.
    pub(crate) fn count_chained(&self, table: Table) -> u64 {
        let heads = (0..self.store.get(table.0, BUCKET_COUNT))
            .map(|number| self.head(self.bucket(table, number)));
        heads
            .map(|head| head.cell().into_iter().chain(self.rest(head)).count() as u64)
            .sum()
    }

    fn add_buckets(&mut self, table: Table, count: u32) -> Result<()> {
        // No node is shorter than a batch.
        for number in [count, count + BATCH - 1] {
            radix::make(&mut self.store, (table.0, BUCKETS), 2 * number)
                .ok_or(Error::OutOfMemory)?;
        }
        self.store.set(table.0, BUCKET_COUNT, count + BATCH);
        if count > 0 {
            self.store.set(table.0, IS_SPLITTING, 1);
            self.split(table);
        }
        self.store.commit();
        Ok(())
    }

    /// Moves cells to the newest batch of buckets, from those that they were split from.
    fn split(&mut self, table: Table) {
        let first = self.store.get(table.0, BUCKET_COUNT) - BATCH;
        let half = 1 << first.ilog2();
        // Most are empty, and a branch on each would often be mispredicted.
        let is_occupied = |offset| self.store.load(self.bucket(table, first - half + offset)) != 0;
        let mut occupied = (0..BATCH).fold(0, |bits, offset| {
            bits | u64::from(is_occupied(offset)) << offset
        });
        while occupied != 0 {
            let number = first + occupied.trailing_zeros();
            occupied &= occupied - 1;
            let source = self.bucket(table, number - half);
            let head = self.head(source);
            if !head.may_have_more() && self.hash(head.key()) & half == 0 {
                continue;
            }
            let target = self.bucket(table, number);
            if !head.may_have_more() && self.head(target).cell().is_none() {
                self.store.store(target, head.0);
                self.store.store(source, 0);
                self.store.commit();
                continue;
            }
            let mut next = head.cell();
            while let Some(cell) = next {
                next = self.store.link(cell, NEXT);
                let key = self.store.get(cell, KEY);
                if self.hash(key) & half != 0 {
                    self.unchain(source, cell);
                    self.chain(target, cell, key);
                    self.store.commit();
                }
            }
        }
        self.store.set(table.0, IS_SPLITTING, 0);
        self.store.commit();
    }

    #[inline]
    fn chain(&mut self, bucket: Address, cell: Address, key: u32) {
        let old = self.head(bucket).cell();
        self.store.set(cell, NEXT, old.unwrap_or(0));
        self.store
            .store(bucket, Head::new(cell, key, old.is_some()).0);
    }

    fn unchain(&mut self, bucket: Address, cell: Address) {
        let (head, next) = (self.head(bucket), self.store.link(cell, NEXT));
        if head.cell() == Some(cell) {
            let new = |next| {
                Head::new(
                    next,
                    self.store.get(next, KEY),
                    self.store.link(next, NEXT).is_some(),
                )
                .0
            };
            return self.store.store(bucket, next.map_or(0, new));
        }
        let before = head
            .cell()
            .into_iter()
            .chain(self.rest(head))
            .find(|&other| self.store.get(other, NEXT) == cell);
        self.store
            .set(before.expect("it is in the chain"), NEXT, next.unwrap_or(0));
    }

    #[inline]
    fn head(&self, bucket: Address) -> Head {
        Head(self.store.load(bucket))
    }

    /// The cells after the first.
    #[inline]
    fn rest(&self, head: Head) -> impl Iterator<Item = Address> {
        let mut last = head.cell().filter(|_| head.may_have_more());
        core::iter::from_fn(move || {
            last = self.store.link(last?, NEXT);
            last
        })
    }

    #[inline]
    fn bucket(&self, table: Table, number: u32) -> Address {
        let (node, Narrow(half_words)) = radix::place(&self.store, (table.0, BUCKETS), 2 * number);
        node + half_words / 2
    }

    #[inline]
    fn bucket_for(&self, table: Table, key: u32) -> Address {
        let count = self.store.get(table.0, BUCKET_COUNT);
        let span = count.next_power_of_two();
        let number = self.hash(key) & (span - 1);
        self.bucket(
            table,
            if number < count {
                number
            } else {
                number - span / 2
            },
        )
    }

    #[inline]
    fn hash(&self, key: u32) -> u32 {
        let [first, second] = self.store.seed();
        let mut hasher = SipHasher13::new_with_keys(first, second);
        hasher.write_u32(key);
        hasher.finish() as u32
    }
}
