//! The registry: a table for each kind of object, like Linux's `ipc_ids`, and a fourth for
//! accounts.
//!
//! A table is an array of *slots*, each of which points to a header. An id holds the index of its
//! slot.

use crate::data::{FieldAccess, U32Field, U64Field, radix};
use crate::error::{Result, ensure};
use crate::flags::{IPC_CREAT, IPC_EXCL};
use crate::ids::HIGH_SEQUENCE;
use crate::intent::Intent;
use crate::keys::HashedKey;
use crate::limits::{self, MAX_OBJECTS};
use crate::{Address, Caller, Error, Id, Ipc, Key, Kind, Level, Store, object};

/// A table, given by the address of its 16 words among the store's first
/// [`ROOT_WORDS`](crate::ROOT_WORDS).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Table(pub Address);

// Fields of a table.
const LOCK: u32 = 1;
/// How many objects it holds.
pub const IN_USE: U64Field = U64Field(2);
/// The sum of its objects' `UNITS`.
pub const TOTAL: U64Field = U64Field(3);
/// The head of the list of free headers. They are reused in FIFO order, so that an id is repeated
/// as late as possible.
pub const FIRST_FREE: U32Field = U32Field::low(4);
const LAST_FREE: U32Field = U32Field::high(4);
// Words 5 to 7 belong to the hash table in `keys.rs`.
/// How many slots there are, free or in use. This and `SLOTS` are read without the lock, and are on
/// a cache line that seldom changes. A new header is committed before this count is raised, so a
/// lockless reader never finds a header that a rollback then frees.
pub const SLOT_COUNT: U64Field = U64Field(8);
/// The root of the radix array of slots.
pub const SLOTS: U32Field = U32Field::low(9);

impl Table {
    pub const ACCOUNTS: Self = Self(48);

    pub fn kind(self) -> Kind {
        Kind::ALL[self.0 as usize / 16]
    }
}

impl From<Kind> for Table {
    #[inline]
    fn from(kind: Kind) -> Self {
        Self(kind as Address * 16)
    }
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Locks a table, and finishes any split of its hash buckets that a killed caller left.
    #[inline]
    pub(crate) fn lock_table(&mut self, table: Table) {
        self.store.lock(Level::Registry, table.0 + LOCK);
        self.finish_split(table);
    }

    /// The header in a slot, whether or not it holds an object. It needs no lock.
    #[inline(always)]
    pub(crate) fn header_at(&self, table: Table, index: u32) -> Option<Address> {
        (u64::from(index) < self.store.get(table.0, SLOT_COUNT)).then(|| {
            let (node, slot) = radix::locate(&self.store, (table.0, SLOTS), index);
            self.store.get(node, slot)
        })
    }

    /// The common part of `semget`, `msgget` and `shmget`, as `ipcget`.
    ///
    /// `size` is the size of a new object, and the least that an existing one may have. `check_new`
    /// checks a new object against the limits, and returns its `UNITS`. `initialize` sets the new
    /// object's `KIND_WORDS`, or fails before it has written anything.
    #[inline]
    pub(crate) fn get_object(
        &mut self,
        (kind, key, flags): (Kind, Key, i32),
        size: u64,
        check_new: impl FnOnce(&Self) -> Result<u64>,
        initialize: impl FnOnce(&mut Self, Address) -> Result<()>,
    ) -> Result<Id> {
        let (table, hashed) = (Table::from(kind), self.hashed(key));
        if S::HAS_LOCKLESS_LOOKUP
            && key != Key::PRIVATE
            && let Some(result) = self.get_without_lock(table, hashed, size, flags)
        {
            return result;
        }
        self.transaction(|ipc| {
            ipc.lock_table(table);
            if let Some(header) = ipc.find_key(table, hashed) {
                return ipc.get_existing(header, size, flags);
            }
            ensure(key == Key::PRIVATE || flags & IPC_CREAT != 0, Error::NoKey)?;
            let units = check_new(ipc)?;
            let max = [limits::SEMMNI, limits::MSGMNI, limits::SHMMNI][kind as usize];
            ensure(
                ipc.store.get(table.0, IN_USE) < ipc.limit(max),
                Error::Limit,
            )?;

            let header = ipc.reserve_slot(table, key)?;
            ipc.lock_object(header);
            ipc.clear_kind_words(header);
            initialize(ipc, header)?;
            let (uid, gid) = (ipc.caller.uid(), ipc.caller.gid());
            ipc.store.set_pair(header, object::UID, uid, gid);
            ipc.store.set_pair(header, object::CREATOR_UID, uid, gid);
            ipc.store.set(header, object::SIZE, size);
            ipc.store.set(header, object::UNITS, units);
            ipc.store.add(table.0, TOTAL, units as i64);
            ipc.set_time(header, object::CTIME);
            Ok(ipc.add_id(table, header, hashed, flags as u32 & 0o777))
        })
    }

    /// The result of a `*get` call whose key is that of this object, as `ipc_check_perms`.
    #[inline(always)]
    fn get_existing(&self, header: Address, size: u64, flags: i32) -> Result<Id> {
        ensure(
            flags & IPC_CREAT == 0 || flags & IPC_EXCL == 0,
            Error::Exists,
        )?;
        ensure(size <= self.store.get(header, object::SIZE), Error::Invalid)?;
        // As in `ipcperms`, a permission that `flags` asks for in any class is required.
        // `check_access` looks only at the low three bits.
        self.check_access(header, (flags >> 6 | flags >> 3 | flags) as u32)?;
        Ok(self.id_of(header))
    }

    /// The result of a `*get` call that creates nothing, if it can be had without a lock.
    ///
    /// It reads the result, and the id that it is for, twice. In between, it checks that the lock of the object
    /// that it found is free, or the table's, since whoever adds, removes or changes an object holds
    /// both. If the readings agree, they show the committed state at the time of that check.
    #[inline(always)]
    fn get_without_lock(
        &self,
        table: Table,
        key: HashedKey,
        size: u64,
        flags: i32,
    ) -> Option<Result<Id>> {
        let seen = self.sight_key(table, key)?;
        let is_table_unlocked = || self.store.is_unlocked(table.0 + LOCK);
        let Some(header) = seen.header else {
            let is_missing = flags & IPC_CREAT == 0
                && is_table_unlocked()
                && self.sight_key(table, key)? == seen;
            return is_missing.then_some(Err(Error::NoKey));
        };
        let (id, result) = (self.id_of(header), self.get_existing(header, size, flags));
        let is_committed = (is_table_unlocked() || self.store.is_unlocked(header + object::LOCK))
            && self.is_live(header)
            && self.store.get(header, object::KEY) == key.key.0 as u32
            && self.get_existing(header, size, flags) == result
            && self.id_of(header) == id;
        is_committed.then_some(result)
    }

    /// Returns the free header that the next object will use, after making room for its key. The
    /// header stays first on the free list until `add_id` takes it, so a failure in between has
    /// nothing to undo. This method leaves no write uncommitted.
    pub(crate) fn reserve_slot(&mut self, table: Table, key: Key) -> Result<Address> {
        if key != Key::PRIVATE {
            self.make_room_for_key(table)?;
        }
        if let Some(header) = self.store.pointer(table.0, FIRST_FREE) {
            return Ok(header);
        }
        let index = self.store.get(table.0, SLOT_COUNT);
        ensure(index < MAX_OBJECTS, Error::Limit)?;
        let header = self
            .make_header(table, index as u32)
            .ok_or(Error::OutOfMemory)?;
        self.store.set(table.0, SLOT_COUNT, index + 1);
        self.push_free(table, header);
        self.store.commit();
        Ok(header)
    }

    /// Gives the header from `reserve_slot` an id and a key, as `ipc_addid`. The table and the
    /// header must be locked.
    pub(crate) fn add_id(
        &mut self,
        table: Table,
        header: Address,
        key: HashedKey,
        mode: u32,
    ) -> Id {
        self.store
            .set(table.0, FIRST_FREE, self.store.get(header, object::NEXT));
        let sequence = self.store.get(header, object::SEQUENCE);
        let high = if S::HAS_HIGH_IDS { HIGH_SEQUENCE } else { 0 };
        let id = Id::new(
            self.store.get(header, object::INDEX),
            sequence as u32 | high,
        );
        self.store.set(header, object::SEQUENCE, sequence + 1);
        self.store.set(header, object::ID, id.0 as u32);
        self.store.set(header, object::MODE, mode | object::LIVE);
        self.store.add(table.0, IN_USE, 1);
        self.insert_key(table, header, key);
        id
    }

    /// Takes an object out of its table and puts its header on the free list, as `ipc_rmid`.
    pub(crate) fn remove_id(&mut self, table: Table, header: Address) {
        self.remove_key(table, header);
        self.store.set(header, object::MODE, 0);
        self.store.add(table.0, IN_USE, -1);
        self.store.add(
            table.0,
            TOTAL,
            (self.store.get(header, object::UNITS) as i64).wrapping_neg(),
        );
        self.push_free(table, header);
    }

    /// Removes and frees an object. The table and the object must be locked. The table's lock is
    /// released before the freeing, which may take long.
    pub(crate) fn destroy(&mut self, header: Address) {
        self.remove_id(self.kind_of(header).into(), header);
        self.set_intent(header, Intent::Remove, 0);
        self.commit_step(header);
        self.store.unlock(Level::Registry);
        self.run_intent(header);
    }

    fn clear_kind_words(&mut self, header: Address) {
        for at in object::KIND_WORDS.map(|word| header + word) {
            if self.store.load(at) != 0 {
                self.store.store(at, 0);
            }
        }
    }

    /// Allocates the header of a new slot, unless a killed caller already did.
    fn make_header(&mut self, table: Table, index: u32) -> Option<Address> {
        let (node, slot) = radix::locate_or_allocate(&mut self.store, (table.0, SLOTS), index)?;
        if self.store.pointer(node, slot).is_none() {
            let header = self.store.allocate(object::WORDS)?;
            self.store.clear(header, object::WORDS);
            self.store.set(header, object::TABLE, table.0);
            self.store.set(header, object::INDEX, index);
            self.store.set(node, slot, header);
            self.store.commit();
        }
        self.store
            .pointer(node, slot)
            .filter(|header| self.store.make_lock(header + object::LOCK))
    }

    fn push_free(&mut self, table: Table, header: Address) {
        self.store.set(header, object::NEXT, 0);
        match self.store.pointer(table.0, FIRST_FREE) {
            Some(_) => self
                .store
                .set(self.store.get(table.0, LAST_FREE), object::NEXT, header),
            None => self.store.set(table.0, FIRST_FREE, header),
        }
        self.store.set(table.0, LAST_FREE, header);
    }
}
