//! An object's header, which is Linux's `kern_ipc_perm`: its layout, its locking, the permission
//! checks, and its cache of spare blocks.

use crate::data::{FieldAccess, List, U32Field, U64Field};
use crate::error::{Result, ensure};
use crate::registry::Table;
use crate::store::allocator;
use crate::{Address, Caller, Error, Id, Ipc, Kind, Level, Privilege, Store};

/// The size of a header, in words.
pub const WORDS: u32 = 32;
/// The offset of the word that identifies the header's lock.
pub const LOCK: u32 = 1;

// Written under the table's lock.
pub const KEY: U32Field = U32Field::low(2);
/// The next header in its hash chain, or in the list of free headers.
pub const NEXT: U32Field = U32Field::high(2);

// Written under both the table's lock and the object's, so either is enough to read them.
pub const ID: U32Field = U32Field::low(3);
pub const MODE: U32Field = U32Field::high(3);
pub const UID: U32Field = U32Field::low(4);
pub const GID: U32Field = U32Field::high(4);
pub const CREATOR_UID: U32Field = U32Field::low(5);
pub const CREATOR_GID: U32Field = U32Field::high(5);
/// The number of semaphores in a set, or of bytes in a segment. It is 0 for a queue.
pub const SIZE: U64Field = U64Field(6);
/// What the object adds to its table's `TOTAL`: semaphores for `semmns`, or pages for `shmall`.
pub const UNITS: U64Field = U64Field(28);
/// The address of the [`Table`] that the header belongs to. This and `INDEX` are set when the
/// header is made and never change, so reading them needs no lock.
pub const TABLE: U32Field = U32Field::low(29);
/// The index of its slot in that table.
pub const INDEX: U32Field = U32Field::high(29);
/// How many objects have used this header.
pub const SEQUENCE: U64Field = U64Field(30);

// Guarded by the object's lock.
/// This and the next two hold unfinished work: see `intent.rs`.
pub const INTENT: U32Field = U32Field::low(7);
pub const INTENT_ARGUMENT: U32Field = U32Field::high(7);
pub const INTENT_DATA: U64Field = U64Field(27);
/// The words whose meaning depends on the kind of object. They are zero in a new object.
pub const KIND_WORDS: core::ops::Range<u32> = 8..17;
/// How many waiters have no result yet.
pub const WAITING: U64Field = U64Field(17);
/// The root of the search tree of links. A waiter stays until its result is collected, even if the
/// object is removed, so this and the next two fields are not reset when the header is reused.
pub const LINK_TREE: U32Field = U32Field::low(18);
/// The head of the list of links, oldest first.
pub const LINKS: U32Field = U32Field::high(18);
/// The serial number of the newest waiter. Waiters are numbered from 1.
pub const LAST_SERIAL: U64Field = U64Field(19);
/// Not 0 if a waiter may be asleep and no longer polling for dead tasks (see `poll.rs`). In a set,
/// each bit names a semaphore and a sign, and a new undo adjustment that matches wakes the waiters.
pub const WAKE_MASK: U64Field = U64Field(31);
pub const CTIME: U64Field = U64Field(20);
/// The total size of the spare blocks: freed blocks that the object keeps for its next allocations.
const SPARE_WORDS: U64Field = U64Field(21);
/// An array of stacks of spare blocks, one for each order in `SPARE_ORDERS`.
const SPARES: U32Field = U32Field::low(22);
/// The sizes of block that are kept as spares. A block of order n has 2^n words.
const SPARE_ORDERS: core::ops::Range<u32> = allocator::MIN_ORDER..allocator::MIN_ORDER + 10;
/// A field of a spare block: the next block in its stack.
const NEXT_SPARE: U64Field = U64Field(allocator::LIST_NODE);
/// The most that one object keeps in spare blocks: 64 KiB.
const MAX_SPARE_WORDS: u64 = 8_192;

/// A bit of `MODE`: the header holds an object.
pub const LIVE: u32 = 1 << 16;

// The permission bits of one class (owner, group or other), for `check_access`.
pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const EXECUTE: u32 = 1;

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Runs `work`, which may itself commit several times. Then commits, and releases every lock
    /// that this caller holds, including any that it took before this call.
    #[inline(always)]
    pub(crate) fn transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let result = work(self);
        self.store.commit();
        self.store.unlock(Level::Object);
        self.store.unlock(Level::Registry);
        result
    }

    /// Locks the object with this id and runs `work` on its header, as a transaction. A stale id
    /// gives `EINVAL`.
    #[inline(always)]
    pub(crate) fn with_object<T>(
        &mut self,
        kind: Kind,
        id: Id,
        work: impl FnOnce(&mut Self, Address) -> Result<T>,
    ) -> Result<T> {
        self.transaction(
            #[inline(always)]
            |ipc| {
                let header = ipc
                    .header_at(kind.into(), id.index())
                    .ok_or(Error::Invalid)?;
                ipc.lock_object(header);
                ensure(ipc.has_id(header, id), Error::Invalid)?;
                work(ipc, header)
            },
        )
    }

    /// Like `with_object`, holding the table's lock too.
    pub(crate) fn with_table_and_object<T>(
        &mut self,
        kind: Kind,
        id: Id,
        work: impl FnOnce(&mut Self, Address) -> Result<T>,
    ) -> Result<T> {
        self.lock_table(kind.into());
        self.with_object(kind, id, work)
    }

    /// Locks a header, and finishes any intent that a killed caller left in it.
    #[inline(always)]
    pub(crate) fn lock_object(&mut self, header: Address) {
        self.store.lock(Level::Object, header + LOCK);
        if self.store.get(header, INTENT) != 0 {
            self.run_intent(header);
        }
    }

    #[inline]
    pub(crate) fn is_live(&self, header: Address) -> bool {
        self.store.get(header, MODE) & LIVE != 0
    }

    #[inline]
    pub(crate) fn id_of(&self, header: Address) -> Id {
        Id(self.store.get(header, ID) as i32)
    }

    #[inline(always)]
    pub(crate) fn has_id(&self, header: Address, id: Id) -> bool {
        self.is_live(header) && self.id_of(header) == id
    }

    pub(crate) fn kind_of(&self, header: Address) -> Kind {
        Table(self.store.get(header, TABLE)).kind()
    }

    #[inline(always)]
    fn is_owner(&self, header: Address) -> bool {
        let uid = self.caller.uid();
        uid == self.store.get(header, UID) || uid == self.store.get(header, CREATOR_UID)
    }

    /// Checks the mode bits, as `ipcperms`. Only the first class that the caller is in counts:
    /// owner, group or other.
    #[inline(always)]
    pub(crate) fn check_access(&self, header: Address, wanted: u32) -> Result<()> {
        // The common case, an owner who has the permission, is inlined.
        match self.is_owner(header) && wanted & !(self.store.get(header, MODE) >> 6) & 7 == 0 {
            true => Ok(()),
            false => self.check_access_by_class(header, wanted),
        }
    }

    fn check_access_by_class(&self, header: Address, wanted: u32) -> Result<()> {
        let is_member = |field| {
            let gid = self.store.get(header, field);
            gid == self.caller.fsgid() || self.caller.in_group(gid)
        };
        let shift = match self.is_owner(header) {
            true => 6,
            false if is_member(CREATOR_GID) || is_member(GID) => 3,
            false => 0,
        };
        let granted = self.store.get(header, MODE) >> shift;
        ensure(
            wanted & !granted & 7 == 0 || self.caller.may(Privilege::Access),
            Error::Denied,
        )
    }

    /// Allows the owner, the creator and a caller with `privilege`, as `ipcctl_obtain_check`.
    pub(crate) fn check_owner(&self, header: Address, privilege: Privilege) -> Result<()> {
        ensure(
            self.is_owner(header) || self.caller.may(privilege),
            Error::NotPermitted,
        )
    }

    /// Sets a time field to now. Times are in whole seconds, so the value is usually unchanged. The
    /// write is then skipped, which keeps it out of the [`Store`]'s journal.
    #[inline(always)]
    pub(crate) fn set_time(&mut self, header: Address, field: U64Field) {
        let now = self.caller.now() as u64;
        if self.store.get(header, field) != now {
            self.store.set(header, field, now);
        }
    }

    /// Visits the elements of a list in order. `visit` may remove the element that it is given.
    pub(crate) fn for_each(&mut self, list: List, mut visit: impl FnMut(&mut Self, Address)) {
        let mut next = list.first(&self.store);
        while let Some(member) = next {
            next = list.after(&self.store, member);
            visit(self, member);
        }
    }

    /// Allocates a block, from the object's spares if it can, so that a steady load does not take
    /// the allocator's lock.
    #[inline]
    pub(crate) fn alloc_block(&mut self, header: Address, words: u32) -> Result<Address> {
        self.take_spare(header, allocator::order_for(words))
            .or_else(|| self.store.allocate(words))
            .ok_or(Error::OutOfMemory)
    }

    /// Keeps a block as a spare, or returns it to the allocator if it is too large, the cache is
    /// full or the object has been removed.
    #[inline]
    pub(crate) fn free_block(&mut self, header: Address, block: Address) {
        let order = allocator::order_of(&self.store, block);
        if self.store.get(header, SPARE_WORDS) + (1 << order) > MAX_SPARE_WORDS
            && SPARE_ORDERS.contains(&order)
        {
            // Evict a block of another size. Otherwise sizes that are no longer used could fill the
            // cache for ever.
            let mut others = SPARE_ORDERS.rev().filter(|&other| other != order);
            if let Some(stale) = others.find_map(|other| self.take_spare(header, other)) {
                self.store.free(stale);
            }
        }
        let words = self.store.get(header, SPARE_WORDS) + (1 << order);
        if !SPARE_ORDERS.contains(&order) || words > MAX_SPARE_WORDS || !self.is_live(header) {
            return self.store.free(block);
        }
        let stack = SPARES.plus(order - SPARE_ORDERS.start);
        self.store
            .set(block, NEXT_SPARE, self.store.get(header, stack).into());
        self.store.set(header, stack, block);
        self.store.set(header, SPARE_WORDS, words);
    }

    pub(crate) fn free_spares(&mut self, header: Address) {
        for order in SPARE_ORDERS {
            while let Some(block) = self.take_spare(header, order) {
                self.store.free(block);
                self.store.commit();
            }
        }
    }

    pub(crate) fn spares(&self, header: Address) -> impl Iterator<Item = Address> {
        let next = |&block: &Address| self.store.pointer(block, U32Field::low(NEXT_SPARE.0));
        let stack = move |index| {
            core::iter::successors(self.store.pointer(header, SPARES.plus(index)), next)
        };
        (0..SPARE_ORDERS.len() as u32).flat_map(stack)
    }

    #[inline]
    fn take_spare(&mut self, header: Address, order: u32) -> Option<Address> {
        let stack = SPARE_ORDERS
            .contains(&order)
            .then(|| SPARES.plus(order - SPARE_ORDERS.start))?;
        let block = self.store.pointer(header, stack)?;
        self.store
            .set(header, stack, self.store.get(block, NEXT_SPARE) as Address);
        self.store.add(header, SPARE_WORDS, -(1 << order));
        // `Store::fill` will overwrite this word without journalling it. Writing it here journals
        // the old value, so that a rollback restores the stack.
        self.store.set(block, NEXT_SPARE, 0);
        Some(block)
    }
}
