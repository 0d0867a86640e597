//! The hash table from keys to objects, guarded by the lock of the registry table that it belongs
//! to. Its chains run through the objects' headers.
//!
//! It uses linear hashing. The low bits of a hash choose a bucket, with one bit fewer if that
//! bucket does not exist yet. So the hash table grows by splitting a few buckets at a time, and no
//! call ever rebuilds it.
//!
//! Visiting a header costs a cache miss. So a bucket holds a copy of its first header's key, and a
//! bit that says whether more may follow. Most searches for a new key, and most splits, then visit
//! no header.

use core::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::data::{FieldAccess, U32Field, U64Field, radix};
use crate::error::Result;
use crate::object::{KEY, NEXT};
use crate::registry::Table;
use crate::{Address, Caller, Error, Ipc, Key, Store};

/// How many objects have a key other than `IPC_PRIVATE`. This and the next three are fields of a
/// [`Table`].
pub const KEY_COUNT: U64Field = U64Field(5);
/// The root of a radix array. The array's elements are 32 bits and a bucket is 64, so bucket n is
/// elements 2n and 2n + 1.
pub const BUCKETS: U32Field = U32Field::low(6);
const BUCKET_COUNT: U32Field = U32Field::high(6);
/// Not 0 while headers may still have to move to the newest buckets.
const IS_SPLITTING: U64Field = U64Field(7);

/// Buckets are added to keep at least this many for each key, so that most chains are short.
const BUCKETS_PER_KEY: u64 = 3;
/// How many buckets are added at a time.
const BATCH: u32 = 64;

/// The bucket for a hash, among `count`.
#[inline]
fn bucket_number(hash: u32, count: u32) -> u32 {
    let span = count.next_power_of_two();
    let number = hash & (span - 1);
    if number < count {
        number
    } else {
        number - span / 2
    }
}

/// The contents of a bucket: the first key in the high half, and the first header's address in the
/// low half. Headers are aligned, so bit 0 is free to say that more headers may follow in the
/// chain.
#[derive(Clone, Copy)]
struct Head(u64);

impl Head {
    #[inline]
    fn new(header: Address, key: u32, may_have_more: bool) -> Self {
        Self(u64::from(key) << 32 | u64::from(header) | u64::from(may_have_more))
    }

    #[inline]
    fn header(self) -> Option<Address> {
        Some(self.0 as Address & !1).filter(|&header| header != 0)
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

/// A key and its hash, which is computed once for a call, and before any lock is taken.
#[derive(Clone, Copy)]
pub struct HashedKey {
    pub key: Key,
    hash: u32,
}

/// What a search that took no lock saw. The table may have been changing, so it can be wrong.
#[derive(PartialEq, Eq)]
pub struct Sighting {
    /// The header of the object that seems to have the key.
    pub header: Option<Address>,
    bucket_count: u32,
    /// A checksum of the ids of the objects that the search passed.
    passed: u64,
}

/// A search without a lock gives up after this many headers, since it could be following a cycle.
const MAX_LOCKLESS_CHAIN: usize = 16;

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    #[inline]
    pub(crate) fn hashed(&self, key: Key) -> HashedKey {
        let hash = match key {
            Key::PRIVATE => 0,
            _ => self.hash(key.0 as u32),
        };
        HashedKey { key, hash }
    }

    /// Searches for a key without the table's lock. Returns `None` if it met a change in progress.
    ///
    /// Every address that it follows is valid even so, since a node of the array of buckets or a
    /// header is committed before it is linked in, and is never freed.
    #[inline(always)]
    pub(crate) fn sight_key(
        &self,
        table: Table,
        HashedKey { key, hash }: HashedKey,
    ) -> Option<Sighting> {
        let mut seen = Sighting {
            header: None,
            bucket_count: self.store.get(table.0, BUCKET_COUNT),
            passed: 0,
        };
        let head = match seen.bucket_count {
            0 => Head(0),
            count => self.head(self.bucket(table, bucket_number(hash, count))),
        };
        if head.key() == key.0 as u32 {
            seen.header = Some(head.header()?);
            return Some(seen);
        }
        if head.may_have_more() {
            for (position, header) in head.header().into_iter().chain(self.rest(head)).enumerate() {
                if position == MAX_LOCKLESS_CHAIN || !self.is_live(header) {
                    return None;
                }
                seen.passed = seen
                    .passed
                    .rotate_left(32)
                    .wrapping_add(self.id_of(header).0 as u64);
                if self.store.get(header, KEY) == key.0 as u32 {
                    seen.header = Some(header);
                    return Some(seen);
                }
            }
        }
        // A split may have moved the key to another bucket.
        let is_settled = self.store.get(table.0, IS_SPLITTING) == 0
            && self.store.get(table.0, BUCKET_COUNT) == seen.bucket_count;
        is_settled.then_some(seen)
    }

    /// As `ipc_findkey`.
    #[inline]
    pub(crate) fn find_key(
        &self,
        table: Table,
        HashedKey { key, hash }: HashedKey,
    ) -> Option<Address> {
        if key == Key::PRIVATE || self.store.get(table.0, KEY_COUNT) == 0 {
            return None;
        }
        let head = self.head(self.bucket_for(table, hash));
        match head.key() == key.0 as u32 {
            true => head.header(),
            false => self
                .rest(head)
                .find(|&header| self.store.get(header, KEY) == key.0 as u32),
        }
    }

    /// Splits buckets if there are too few for one more key, committing as it goes.
    #[inline]
    pub(crate) fn make_room_for_key(&mut self, table: Table) -> Result<()> {
        let count = self.store.get(table.0, BUCKET_COUNT);
        let is_crowded = (self.store.get(table.0, KEY_COUNT) + 1) * BUCKETS_PER_KEY > count.into();
        match is_crowded && 2 * (count + BATCH) <= radix::CAPACITY {
            true => self.add_buckets(table, count),
            false => Ok(()),
        }
    }

    /// Finishes a split that a killed caller began.
    #[inline]
    pub(crate) fn finish_split(&mut self, table: Table) {
        if self.store.get(table.0, IS_SPLITTING) != 0 {
            self.split(table);
        }
    }

    #[inline]
    pub(crate) fn insert_key(
        &mut self,
        table: Table,
        header: Address,
        HashedKey { key, hash }: HashedKey,
    ) {
        self.store.set(header, KEY, key.0 as u32);
        if key != Key::PRIVATE {
            self.chain(self.bucket_for(table, hash), header, key.0 as u32);
            self.store.add(table.0, KEY_COUNT, 1);
        }
    }

    /// Changes the object's key to `IPC_PRIVATE`, as `ipc_set_key_private`.
    pub(crate) fn remove_key(&mut self, table: Table, header: Address) {
        let key = self.store.get(header, KEY);
        if key != 0 {
            self.unchain(self.bucket_for(table, self.hash(key)), header);
            self.store.set(header, KEY, 0);
            self.store.add(table.0, KEY_COUNT, -1);
        }
    }

    /// How many headers the chains hold.
    pub(crate) fn count_chained(&self, table: Table) -> u64 {
        let heads = (0..self.store.get(table.0, BUCKET_COUNT))
            .map(|number| self.head(self.bucket(table, number)));
        heads
            .map(|head| head.header().into_iter().chain(self.rest(head)).count() as u64)
            .sum()
    }

    fn add_buckets(&mut self, table: Table, count: u32) -> Result<()> {
        // A batch spans at most two leaves of the array, so allocating the leaves of its first and
        // last buckets allocates all that it needs.
        for number in [count, count + BATCH - 1] {
            radix::locate_or_allocate(&mut self.store, (table.0, BUCKETS), 2 * number)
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

    /// Moves headers to the newest batch of buckets, from the buckets that those are split from.
    fn split(&mut self, table: Table) {
        let first = self.store.get(table.0, BUCKET_COUNT) - BATCH;
        // New bucket n is split from bucket `n - half`. `half` is a power of two, and a key moves
        // if its hash has that bit set. `half` is the same for the whole batch, since `first` is a
        // multiple of `BATCH`, itself a power of two.
        let half = 1 << first.ilog2();
        // Most buckets are empty, and a branch on each would often be mispredicted. So build a
        // bitmap of the occupied ones first.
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
            // A chain of one moves without a visit to its header. The target can be occupied only
            // if a killed caller had begun this split.
            if !head.may_have_more() && self.head(target).header().is_none() {
                self.store.store(target, head.0);
                self.store.store(source, 0);
                self.store.commit();
                continue;
            }
            let mut next = head.header();
            while let Some(header) = next {
                next = self.store.pointer(header, NEXT);
                let key = self.store.get(header, KEY);
                if self.hash(key) & half != 0 {
                    self.unchain(source, header);
                    self.chain(target, header, key);
                    self.store.commit();
                }
            }
        }
        self.store.set(table.0, IS_SPLITTING, 0);
        self.store.commit();
    }

    /// Adds a header to the front of a bucket's chain.
    #[inline]
    fn chain(&mut self, bucket: Address, header: Address, key: u32) {
        let old = self.head(bucket).header();
        self.store.set(header, NEXT, old.unwrap_or(0));
        self.store
            .store(bucket, Head::new(header, key, old.is_some()).0);
    }

    /// Removes a header from a bucket's chain.
    fn unchain(&mut self, bucket: Address, header: Address) {
        let (head, next) = (self.head(bucket), self.store.pointer(header, NEXT));
        if head.header() == Some(header) {
            let new = |next| {
                Head::new(
                    next,
                    self.store.get(next, KEY),
                    self.store.pointer(next, NEXT).is_some(),
                )
                .0
            };
            return self.store.store(bucket, next.map_or(0, new));
        }
        let before = head
            .header()
            .into_iter()
            .chain(self.rest(head))
            .find(|&other| self.store.get(other, NEXT) == header);
        self.store
            .set(before.expect("it is in the chain"), NEXT, next.unwrap_or(0));
    }

    #[inline]
    fn head(&self, bucket: Address) -> Head {
        Head(self.store.load(bucket))
    }

    /// The headers of a chain, after the first.
    #[inline]
    fn rest(&self, head: Head) -> impl Iterator<Item = Address> {
        let mut last = head.header().filter(|_| head.may_have_more());
        core::iter::from_fn(move || {
            last = self.store.pointer(last?, NEXT);
            last
        })
    }

    /// The address of the bucket with this number.
    #[inline]
    fn bucket(&self, table: Table, number: u32) -> Address {
        let (node, U32Field(half_words)) =
            radix::locate(&self.store, (table.0, BUCKETS), 2 * number);
        node + half_words / 2
    }

    #[inline]
    fn bucket_for(&self, table: Table, hash: u32) -> Address {
        let count = self.store.get(table.0, BUCKET_COUNT);
        self.bucket(table, bucket_number(hash, count))
    }

    #[inline]
    fn hash(&self, key: u32) -> u32 {
        let [first, second] = self.store.seed();
        let mut hasher = SipHasher13::new_with_keys(first, second);
        hasher.write_u32(key);
        hasher.finish() as u32
    }
}
