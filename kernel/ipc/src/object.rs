//! A cell: what every object has, how it is locked, and who may use it.

use crate::data::{Narrow, Ring, Wide, Words};
use crate::error::{Result, ensure};
use crate::registry::Table;
use crate::store::space;
use crate::{Address, Caller, Error, Id, Ipc, Kind, Level, Privilege, Store};

pub const WORDS: u32 = 32;
pub const LOCK: u32 = 1;

// Written under the registry's lock.
pub const KEY: Narrow = Narrow::low(2);
/// The next cell in its bucket, or in the queue of vacant ones.
pub const NEXT: Narrow = Narrow::high(2);

// Written under both locks, so either serves to read them.
pub const ID: Narrow = Narrow::low(3);
pub const MODE: Narrow = Narrow::high(3);
pub const UID: Narrow = Narrow::low(4);
pub const GID: Narrow = Narrow::high(4);
pub const CREATOR_UID: Narrow = Narrow::low(5);
pub const CREATOR_GID: Narrow = Narrow::high(5);
/// A set's semaphores, or a segment's bytes.
pub const SIZE: Wide = Wide(6);
/// What it counts toward its table's total: semaphores, or pages.
pub const WEIGHT: Wide = Wide(28);
pub const TABLE: Narrow = Narrow::low(29);
pub const INDEX: Narrow = Narrow::high(29);
pub const USES: Wide = Wide(30);

// Under its own lock.
pub const INTENT: Narrow = Narrow::low(7);
pub const INTENT_SUBJECT: Narrow = Narrow::high(7);
pub const INTENT_DETAIL: Wide = Wide(27);
/// The words that each kind uses in its own way. They are zeros in a new object.
pub const OWN_WORDS: core::ops::Range<u32> = 8..17;
/// How many waits have no result yet.
pub const WAITING: Wide = Wide(17);
/// Ties outlast the object while they have results to be collected, so these three pass to the next.
pub const TIE_TREE: Narrow = Narrow::low(18);
pub const TIES: Narrow = Narrow::high(18);
pub const LAST_SERIAL: Wide = Wide(19);
/// Not 0 if a waiter may be dozing. In a set, it has a bit for each kind of adjustment that one cares about.
pub const DOZERS: Wide = Wide(31);
pub const CHANGED: Wide = Wide(20);
const SPARE_WORDS: Wide = Wide(21);
/// A stack for each order that is kept.
const SPARES: Narrow = Narrow::low(22);
const SPARE_ORDERS: core::ops::Range<u32> = space::LEAST_ORDER..space::LEAST_ORDER + 10;
const NEXT_SPARE: Wide = Wide(space::LINK);
/// 64 KiB.
const MOST_SPARE_WORDS: u64 = 8_192;

/// In the mode.
pub const LIVE: u32 = 1 << 16;

pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const EXECUTE: u32 = 1;

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Runs `work`, commits, and releases whatever it locked.
    #[inline(always)]
    pub(crate) fn alone<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let result = work(self);
        self.store.commit();
        self.store.unlock(Level::Object);
        self.store.unlock(Level::Registry);
        result
    }

    /// Runs `work` on a living object, under its lock.
    #[inline(always)]
    pub(crate) fn on<T>(
        &mut self,
        kind: Kind,
        id: Id,
        work: impl FnOnce(&mut Self, Address) -> Result<T>,
    ) -> Result<T> {
        self.alone(
            #[inline(always)]
            |ipc| {
                let cell = ipc.cell_at(kind.into(), id.index()).ok_or(Error::Invalid)?;
                ipc.lock_object(cell);
                ensure(ipc.holds(cell, id), Error::Invalid)?;
                work(ipc, cell)
            },
        )
    }

    /// The same, under the registry's lock too.
    pub(crate) fn on_registered<T>(
        &mut self,
        kind: Kind,
        id: Id,
        work: impl FnOnce(&mut Self, Address) -> Result<T>,
    ) -> Result<T> {
        self.lock_registry(kind.into());
        self.on(kind, id, work)
    }

    #[inline(always)]
    pub(crate) fn lock_object(&mut self, cell: Address) {
        self.store.lock(Level::Object, cell + LOCK);
        if self.store.get(cell, INTENT) != 0 {
            self.carry_out(cell);
        }
    }

    #[inline]
    pub(crate) fn is_live(&self, cell: Address) -> bool {
        self.store.get(cell, MODE) & LIVE != 0
    }

    #[inline]
    pub(crate) fn id_of(&self, cell: Address) -> Id {
        Id(self.store.get(cell, ID) as i32)
    }

    #[inline(always)]
    pub(crate) fn holds(&self, cell: Address, id: Id) -> bool {
        self.is_live(cell) && self.id_of(cell) == id
    }

    pub(crate) fn kind_of(&self, cell: Address) -> Kind {
        Table(self.store.get(cell, TABLE)).kind()
    }

    #[inline(always)]
    fn is_owner(&self, cell: Address) -> bool {
        let uid = self.caller.uid();
        uid == self.store.get(cell, UID) || uid == self.store.get(cell, CREATOR_UID)
    }

    /// Only the first class that the caller is in counts: owner, group or other.
    #[inline(always)]
    pub(crate) fn check_access(&self, cell: Address, wanted: u32) -> Result<()> {
        match self.is_owner(cell) && wanted & !(self.store.get(cell, MODE) >> 6) & 7 == 0 {
            true => Ok(()),
            false => self.check_access_by_class(cell, wanted),
        }
    }

    fn check_access_by_class(&self, cell: Address, wanted: u32) -> Result<()> {
        let is_member = |field| {
            let gid = self.store.get(cell, field);
            gid == self.caller.gid() || self.caller.in_group(gid)
        };
        let shift = match self.is_owner(cell) {
            true => 6,
            false if is_member(CREATOR_GID) || is_member(GID) => 3,
            false => 0,
        };
        let granted = self.store.get(cell, MODE) >> shift;
        ensure(
            wanted & !granted & 7 == 0 || self.caller.may(Privilege::Access),
            Error::Denied,
        )
    }

    pub(crate) fn check_owner(&self, cell: Address, privilege: Privilege) -> Result<()> {
        ensure(
            self.is_owner(cell) || self.caller.may(privilege),
            Error::NotPermitted,
        )
    }

    /// Sets a time to now. It seldom changes, and a journal need not hear of it then.
    #[inline(always)]
    pub(crate) fn stamp(&mut self, cell: Address, field: Wide) {
        let now = self.caller.now() as u64;
        if self.store.get(cell, field) != now {
            self.store.set(cell, field, now);
        }
    }

    /// Visits the members of a ring in order. `visit` may remove the one that it is given.
    pub(crate) fn for_each(&mut self, ring: Ring, mut visit: impl FnMut(&mut Self, Address)) {
        let mut next = ring.first(&self.store);
        while let Some(member) = next {
            next = ring.after(&self.store, member);
            visit(self, member);
        }
    }

    /// Allocates from the object's own spares if it can, so that a steady load takes no shared lock.
    #[inline]
    pub(crate) fn take_block(&mut self, cell: Address, words: u32) -> Result<Address> {
        self.take_spare(cell, space::order_for(words))
            .or_else(|| self.store.allocate(words))
            .ok_or(Error::OutOfMemory)
    }

    #[inline]
    pub(crate) fn give_block(&mut self, cell: Address, block: Address) {
        let order = space::order_of(&self.store, block);
        if self.store.get(cell, SPARE_WORDS) + (1 << order) > MOST_SPARE_WORDS
            && SPARE_ORDERS.contains(&order)
        {
            // Or sizes that are no longer wanted would keep this one out for good.
            let mut others = SPARE_ORDERS.rev().filter(|&other| other != order);
            if let Some(stale) = others.find_map(|other| self.take_spare(cell, other)) {
                self.store.free(stale);
            }
        }
        let words = self.store.get(cell, SPARE_WORDS) + (1 << order);
        if !SPARE_ORDERS.contains(&order) || words > MOST_SPARE_WORDS || !self.is_live(cell) {
            return self.store.free(block);
        }
        let stack = SPARES.plus(order - SPARE_ORDERS.start);
        self.store
            .set(block, NEXT_SPARE, self.store.get(cell, stack).into());
        self.store.set(cell, stack, block);
        self.store.set(cell, SPARE_WORDS, words);
    }

    pub(crate) fn free_spares(&mut self, cell: Address) {
        for order in SPARE_ORDERS {
            while let Some(block) = self.take_spare(cell, order) {
                self.store.free(block);
                self.store.commit();
            }
        }
    }

    pub(crate) fn spares(&self, cell: Address) -> impl Iterator<Item = Address> {
        let next = |&block: &Address| self.store.link(block, Narrow::low(NEXT_SPARE.0));
        let stack =
            move |index| core::iter::successors(self.store.link(cell, SPARES.plus(index)), next);
        (0..SPARE_ORDERS.len() as u32).flat_map(stack)
    }

    #[inline]
    fn take_spare(&mut self, cell: Address, order: u32) -> Option<Address> {
        let stack = SPARE_ORDERS
            .contains(&order)
            .then(|| SPARES.plus(order - SPARE_ORDERS.start))?;
        let block = self.store.link(cell, stack)?;
        self.store
            .set(cell, stack, self.store.get(block, NEXT_SPARE) as Address);
        self.store.add(cell, SPARE_WORDS, -(1 << order));
        // Filling will overwrite the link, which an undo must bring back.
        self.store.set(block, NEXT_SPARE, 0);
        Some(block)
    }
}
