//! What each process lock keeps from the pool, so that forks under different locks share no cache line.
//!
//! Records and a user's charges are taken in advance, and count against the limits while they wait here. A
//! fork that meets a limit therefore takes all locks, empties every cache, and tries again.
//!
//! PIDs are taken one at a time, in Linux's order, until two CPUs meet at the pool's lock. For a while
//! after that they are taken and freed a leaf of the map at a time, so each family's ascend, but those of
//! different families are not in the order of their forks.

use lock_api::{Mutex, MutexGuard, RawMutex};
use throng_id::Bitmap;

use super::{PoolState, SharedTable, Slot};
use crate::Error;
use crate::records::{NamespaceRecord, ProcessRecord, Records, ThreadRecord, Upid, UserRecord};
use crate::store::{Field, FreeList, LEAF_WIDTH, Node, Ptr, Published};
use crate::supply::{Cached, Pool, Request, Supply};

/// A cache has at most twice this many records of each sort, and this many charges.
const BATCH: u32 = if cfg!(test) { 1 } else { 32 };
/// PIDs are cached for the namespaces at this many levels, from the root down.
const LEVELS: usize = 3;
/// How many batches of PIDs are given out after two CPUs have met.
const BATCHES: u32 = 256;

#[derive(Default)]
pub struct Cache {
    /// By [`Cached::SORT`].
    records: [FreeList; 3],
    /// Charges to one user that no thread has.
    user: Ptr<UserRecord>,
    charges: Field<u32>,
    /// A change that is yet to be made to the count of one namespace's threads.
    counted: Ptr<NamespaceRecord>,
    change: Field<u32>,
    /// How many tasks have been committed, as a low and a high word.
    forks: [Published<u32>; 2],
    /// For each level, the PIDs for new threads, those for new processes, and those that have been freed.
    pids: [[Pids; 3]; LEVELS],
}

/// Some PIDs of one leaf, which are allocated but which nothing uses.
#[derive(Default)]
struct Pids {
    namespace: Ptr<NamespaceRecord>,
    leaf: Ptr<Node>,
    /// The leaf's first number, and a bit for each from there.
    base: Field<u32>,
    set: Field<u32>,
}

impl Pids {
    const FREED: usize = 2;

    #[inline(always)]
    fn begin(&self, namespace: &NamespaceRecord, leaf: &Node, number: u32, set: u32) {
        self.namespace.point_at(namespace);
        self.leaf.point_at(leaf);
        self.base.set(number - number % LEAF_WIDTH);
        self.set.set(set);
    }

    #[inline(always)]
    fn pop(&self) -> Option<u32> {
        let set = Some(self.set.get()).filter(|&set| set != 0)?;
        self.set.set(set & (set - 1));
        Some(self.base.get() + set.trailing_zeros())
    }
}

impl Cache {
    pub fn free_threads(&self) -> u32 {
        self.records[ThreadRecord::SORT].len.get()
    }

    #[inline(always)]
    pub fn count_fork(&self) {
        if self.forks[0].add(1) == 0 {
            self.forks[1].add(1);
        }
    }

    pub fn forks(&self) -> u64 {
        let high = self.forks[1].get();
        u64::from(high) << 32 | u64::from(self.forks[0].get())
    }
}

/// A cache, and the pool behind it.
pub struct CachedSupply<'t, R: RawMutex, D> {
    shared: &'t SharedTable<R, D>,
    records: &'t Records,
    pub cache: &'t Cache,
    /// With all locks held, the cache is not used.
    is_direct: bool,
    pool: Option<MutexGuard<'t, R, PoolState>>,
}

impl<'t, R: RawMutex, D> CachedSupply<'t, R, D> {
    #[inline(always)]
    pub fn new(shared: &'t SharedTable<R, D>, home: u32, is_direct: bool) -> Self {
        Self {
            shared,
            records: &shared.table.records,
            cache: &shared.shards[home as usize].cache,
            is_direct,
            pool: None,
        }
    }

    #[inline(always)]
    pub(super) fn pool_state(&mut self) -> &mut PoolState {
        #[cold]
        fn wait<'t, R: RawMutex, D>(shared: &'t SharedTable<R, D>) -> MutexGuard<'t, R, PoolState> {
            let mut pool = shared.pool.0.lock();
            if core::mem::replace(&mut pool.batches_left, BATCHES) == 0 {
                shared.settings.0.is_batching.set(true);
            }
            pool
        }
        let shared = self.shared;
        (self.pool).get_or_insert_with(|| shared.pool.0.try_lock().unwrap_or_else(|| wait(shared)))
    }

    #[inline(always)]
    fn pool(&mut self) -> Pool<'t, '_, Bitmap, ()> {
        let (records, task_limit) = (self.records, self.shared.task_limit() as usize);
        Pool {
            records,
            ids: &mut self.pool_state().ids,
            claim: Bitmap::claim,
            task_limit,
        }
    }

    /// Returns what every cache holds, and goes back to giving out PIDs in order. It needs all locks.
    pub fn empty_caches(&mut self) {
        self.pool_state().batches_left = 0;
        self.shared.settings.0.is_batching.set(false);
        for cache in self.shared.shards.iter().map(|shard| &shard.cache) {
            self.return_records::<ThreadRecord>(cache, 0);
            self.return_records::<ProcessRecord>(cache, 0);
            self.return_records::<Upid>(cache, 0);
            self.return_charges(cache);
            self.apply_change(cache);
            (cache.pids.as_flattened().iter()).for_each(|pids| self.return_pids(pids));
        }
    }

    /// Takes a record from the pool, and some more for the cache.
    #[cold]
    fn refill<T: Cached>(&mut self) -> Result<&'t T, Error> {
        self.lock_pool();
        let (arena, slots) = (T::arena(self.records), &self.shared.slots);
        arena.reserve(1)?;
        while T::SORT == ThreadRecord::SORT && slots.len() < arena.capacity() {
            slots.grow(|_| Slot(Mutex::new(None)))?;
        }
        let record = self.pool().take()?;
        let count = if self.is_direct { 1 } else { BATCH };
        let list = &self.cache.records[T::SORT];
        (1..count.min(arena.free_len() + 1))
            .map_while(|_| self.pool().take::<T>().ok())
            .for_each(|it| list.push(it));
        Ok(record)
    }

    #[cold]
    fn return_records<T: Cached>(&mut self, cache: &Cache, kept: u32) {
        self.lock_pool();
        let (arena, list) = (T::arena(self.records), &cache.records[T::SORT]);
        while list.len.get() > kept {
            list.pop(arena).inspect(|&record| arena.give(record));
        }
    }

    fn return_charges(&mut self, cache: &Cache) {
        if let charges @ 1.. = cache.charges.replace(0) {
            let user = cache.user.at(self.records);
            self.pool().uncharge_many(user, charges);
        }
    }

    fn apply_change(&mut self, cache: &Cache) {
        if let change @ 1.. = cache.change.replace(0) {
            let namespace = cache.counted.at(self.records);
            self.pool().count_threads(namespace, change as i32);
        }
    }

    #[inline(never)]
    fn return_pids(&mut self, pids: &Pids) {
        if pids.set.get() != 0 {
            let (namespace, leaf) = (
                pids.namespace.at(self.records),
                pids.leaf.at(&self.records.nodes),
            );
            let mut pool = self.pool();
            core::iter::from_fn(|| pids.pop())
                .for_each(|number| pool.give_number(namespace, leaf, number));
        }
    }

    /// The cached PIDs of one sort for the namespace's level, if there can be any.
    #[inline(always)]
    fn pids(&self, namespace: &NamespaceRecord, sort: usize) -> Option<&'t Pids> {
        let level = self.cache.pids.get(namespace.level.get() as usize);
        Some(&level.filter(|_| !self.is_direct)?[sort])
    }

    #[inline(always)]
    fn is_batching(&self) -> bool {
        self.shared.settings.0.is_batching.get()
    }

    /// Allocates the free PIDs that follow `number` in its leaf.
    #[cold]
    fn take_batch(
        &mut self,
        pids: &Pids,
        namespace: &'t NamespaceRecord,
        request: Request,
        (mut number, leaf): (u32, &'t Node),
    ) {
        let state = self.pool_state();
        state.batches_left -= 1;
        if state.batches_left == 0 {
            return self.shared.settings.0.is_batching.set(false);
        }
        let (mut pool, mut set) = (self.pool(), 0);
        while number % LEAF_WIDTH < LEAF_WIDTH - 1
            && let Ok((next, its_leaf)) = pool.take_number(namespace, request)
        {
            if !core::ptr::eq(its_leaf, leaf) {
                pool.give_number(namespace, its_leaf, next);
                break;
            }
            (number, set) = (next, set | 1 << (next % LEAF_WIDTH));
        }
        pids.begin(namespace, leaf, number, set);
    }

    #[cold]
    fn charge_from_pool(&mut self, user: &'t UserRecord, limit: Option<u64>) -> Result<(), Error> {
        self.pool().charge(user, limit)?;
        let room = limit.unwrap_or(u64::MAX) - u64::from(user.threads.get());
        // Near a limit, spare charges would only make other forks take all locks.
        if !self.is_direct && room / 256 > u64::from(BATCH) {
            self.return_charges(self.cache);
            user.threads.add(BATCH as i32 / 2);
            self.cache.user.point_at(user);
            self.cache.charges.set(BATCH / 2);
        }
        Ok(())
    }
}

impl<'t, R: RawMutex, D> Supply<'t> for CachedSupply<'t, R, D> {
    #[inline(always)]
    fn take<T: Cached>(&mut self) -> Result<&'t T, Error> {
        let arena = T::arena(self.records);
        if T::SORT == ThreadRecord::SORT && arena.taken() > self.shared.task_limit() {
            return Err(Error::TaskLimit);
        }
        self.cache.records[T::SORT]
            .pop(arena)
            .map_or_else(|| self.refill(), Ok)
    }

    #[inline(always)]
    fn give<T: Cached>(&mut self, record: &'t T) {
        let list = &self.cache.records[T::SORT];
        list.push(record);
        if list.len.get() >= 2 * BATCH {
            self.return_records::<T>(self.cache, BATCH);
        }
    }

    #[inline(always)]
    fn take_number(
        &mut self,
        namespace: &'t NamespaceRecord,
        request: Request,
    ) -> Result<(u32, &'t Node), Error> {
        let pids = self.pids(namespace, request.is_process.into());
        if let Some(pids) = pids.filter(|pids| pids.set.get() != 0) {
            if pids.namespace.is(namespace)
                && self.is_batching()
                && let Some(number) = pids.pop()
            {
                return Ok((number, pids.leaf.at(&self.records.nodes)));
            }
            self.return_pids(pids);
        }
        let taken = self.pool().take_number(namespace, request)?;
        if let Some(pids) = pids.filter(|_| self.is_batching()) {
            self.take_batch(pids, namespace, request, taken);
        }
        Ok(taken)
    }

    #[inline(always)]
    fn give_number(&mut self, namespace: &'t NamespaceRecord, leaf: &'t Node, number: u32) {
        if let Some(freed) = self.pids(namespace, Pids::FREED) {
            let (set, bit, is_batching) = (
                freed.set.get(),
                1 << (number % LEAF_WIDTH),
                self.is_batching(),
            );
            if set != 0 {
                if is_batching && freed.leaf.is(leaf) {
                    return freed.set.set(set | bit);
                }
                self.return_pids(freed);
            }
            if is_batching {
                return freed.begin(namespace, leaf, number, bit);
            }
        }
        self.pool().give_number(namespace, leaf, number);
    }

    #[inline(always)]
    fn charge(&mut self, user: &'t UserRecord, limit: Option<u64>) -> Result<(), Error> {
        if !self.cache.user.is(user) || self.cache.charges.get() == 0 {
            return self.charge_from_pool(user, limit);
        }
        if limit.is_some_and(|limit| u64::from(user.threads.get()) > limit) {
            return Err(Error::UserLimit);
        }
        self.cache.charges.add(-1);
        Ok(())
    }

    #[inline(always)]
    fn uncharge(&mut self, user: &'t UserRecord) {
        if !self.cache.user.is(user) || self.cache.charges.get() == BATCH {
            self.return_charges(self.cache);
            self.cache.user.point_at(user);
        }
        self.cache.charges.add(1);
    }

    #[inline(always)]
    fn count_threads(&mut self, namespace: &'t NamespaceRecord, change: i32) {
        if self.is_direct {
            return self.pool().count_threads(namespace, change);
        }
        if !self.cache.counted.is(namespace) {
            self.apply_change(self.cache);
            self.cache.counted.point_at(namespace);
        }
        self.cache.change.add(change);
    }

    #[inline(always)]
    fn lock_pool(&mut self) {
        self.pool_state();
    }
}
