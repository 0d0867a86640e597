//! The registry: a table of slots for each kind of object, and a fourth for accounts.

use crate::data::{Narrow, Wide, Words, radix};
use crate::error::{Result, ensure};
use crate::flags::{IPC_CREAT, IPC_EXCL};
use crate::intent::Intent;
use crate::limits::{self, MOST_OBJECTS};
use crate::{Address, Caller, Error, Id, Ipc, Key, Kind, Level, Store, object};

/// A table, by the address of its 16 words in the root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Table(pub Address);

const LOCK: u32 = 1;
pub const LIVING: Wide = Wide(2);
/// The sum of its objects' weights.
pub const TOTAL: Wide = Wide(3);
/// Vacant cells queue, so that an id comes back as late as it can.
pub const FIRST_VACANT: Narrow = Narrow::low(4);
const LAST_VACANT: Narrow = Narrow::high(4);
// Words 5 to 7 are the key index's.
/// These two are read without the lock, and are on a cache line that seldom changes. A cell is committed
/// before the count covers it, so no undo can take it from a reader.
pub const SLOT_COUNT: Wide = Wide(8);
pub const SLOTS: Narrow = Narrow::low(9);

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
    #[inline]
    pub(crate) fn lock_registry(&mut self, table: Table) {
        self.store.lock(Level::Registry, table.0 + LOCK);
        self.finish_split(table);
    }

    /// It needs no lock.
    #[inline(always)]
    pub(crate) fn cell_at(&self, table: Table, index: u32) -> Option<Address> {
        (u64::from(index) < self.store.get(table.0, SLOT_COUNT)).then(|| {
            let (node, entry) = radix::place(&self.store, (table.0, SLOTS), index);
            self.store.get(node, entry)
        })
    }

    /// What the three `get` calls share. `size` is a new object's, and the least that an existing one may
    /// have. `weigh` checks a new one, and returns its weight.
    /// `furnish` fills it in, or fails before it has written anything.
    #[inline]
    pub(crate) fn get_object(
        &mut self,
        (kind, key, flags): (Kind, Key, i32),
        size: u64,
        weigh: impl FnOnce(&Self) -> Result<u64>,
        furnish: impl FnOnce(&mut Self, Address) -> Result<()>,
    ) -> Result<Id> {
        let table = Table::from(kind);
        self.alone(|ipc| {
            ipc.lock_registry(table);
            if let Some(cell) = ipc.find_key(table, key) {
                ensure(
                    flags & IPC_CREAT == 0 || flags & IPC_EXCL == 0,
                    Error::Exists,
                )?;
                ensure(size <= ipc.store.get(cell, object::SIZE), Error::Invalid)?;
                ipc.check_access(cell, (flags >> 6 | flags >> 3 | flags) as u32)?;
                return Ok(ipc.id_of(cell));
            }
            ensure(key == Key::PRIVATE || flags & IPC_CREAT != 0, Error::NoKey)?;
            let weight = weigh(ipc)?;
            let most = [limits::SEMMNI, limits::MSGMNI, limits::SHMMNI][kind as usize];
            ensure(
                ipc.store.get(table.0, LIVING) < ipc.limit(most),
                Error::Limit,
            )?;

            let cell = ipc.vacancy(table, key)?;
            ipc.lock_object(cell);
            ipc.clear_own_words(cell);
            furnish(ipc, cell)?;
            let (uid, gid) = (ipc.caller.uid(), ipc.caller.gid());
            ipc.store.set_pair(cell, object::UID, uid, gid);
            ipc.store.set_pair(cell, object::CREATOR_UID, uid, gid);
            ipc.store.set(cell, object::SIZE, size);
            ipc.store.set(cell, object::WEIGHT, weight);
            ipc.store.add(table.0, TOTAL, weight as i64);
            ipc.stamp(cell, object::CHANGED);
            Ok(ipc.occupy(table, cell, key, flags as u32 & 0o777))
        })
    }

    /// The cell that the next object is to have, with room made for its key. The transaction is empty.
    pub(crate) fn vacancy(&mut self, table: Table, key: Key) -> Result<Address> {
        if key != Key::PRIVATE {
            self.make_room_for_key(table)?;
        }
        if let Some(cell) = self.store.link(table.0, FIRST_VACANT) {
            return Ok(cell);
        }
        let index = self.store.get(table.0, SLOT_COUNT);
        ensure(index < MOST_OBJECTS, Error::Limit)?;
        let cell = self
            .make_cell(table, index as u32)
            .ok_or(Error::OutOfMemory)?;
        self.store.set(table.0, SLOT_COUNT, index + 1);
        self.queue_vacant(table, cell);
        self.store.commit();
        Ok(cell)
    }

    /// Brings the cell from `vacancy` to life. Both its locks are held.
    pub(crate) fn occupy(&mut self, table: Table, cell: Address, key: Key, mode: u32) -> Id {
        self.store
            .set(table.0, FIRST_VACANT, self.store.get(cell, object::NEXT));
        let uses = self.store.get(cell, object::USES);
        let id = Id::new(self.store.get(cell, object::INDEX), uses as u32);
        self.store.set(cell, object::USES, uses + 1);
        self.store.set(cell, object::ID, id.0 as u32);
        self.store.set(cell, object::MODE, mode | object::LIVE);
        self.store.add(table.0, LIVING, 1);
        self.insert_key(table, cell, key);
        id
    }

    /// Undoes `occupy`.
    pub(crate) fn vacate(&mut self, table: Table, cell: Address) {
        self.remove_key(table, cell);
        self.store.set(cell, object::MODE, 0);
        self.store.add(table.0, LIVING, -1);
        self.store.add(
            table.0,
            TOTAL,
            (self.store.get(cell, object::WEIGHT) as i64).wrapping_neg(),
        );
        self.queue_vacant(table, cell);
    }

    /// Removes an object whose two locks are held. The registry's is released before the long part.
    pub(crate) fn destroy(&mut self, cell: Address) {
        self.vacate(self.kind_of(cell).into(), cell);
        self.intend(cell, Intent::Remove, 0);
        self.commit_step(cell);
        self.store.unlock(Level::Registry);
        self.carry_out(cell);
    }

    fn clear_own_words(&mut self, cell: Address) {
        for at in object::OWN_WORDS.map(|word| cell + word) {
            if self.store.load(at) != 0 {
                self.store.store(at, 0);
            }
        }
    }

    fn make_cell(&mut self, table: Table, index: u32) -> Option<Address> {
        let (node, entry) = radix::make(&mut self.store, (table.0, SLOTS), index)?;
        if self.store.link(node, entry).is_none() {
            let cell = self.store.allocate(object::WORDS)?;
            self.store.clear(cell, object::WORDS);
            self.store.set(cell, object::TABLE, table.0);
            self.store.set(cell, object::INDEX, index);
            self.store.set(node, entry, cell);
            self.store.commit();
        }
        self.store
            .link(node, entry)
            .filter(|cell| self.store.make_lock(cell + object::LOCK))
    }

    fn queue_vacant(&mut self, table: Table, cell: Address) {
        self.store.set(cell, object::NEXT, 0);
        match self.store.link(table.0, FIRST_VACANT) {
            Some(_) => self
                .store
                .set(self.store.get(table.0, LAST_VACANT), object::NEXT, cell),
            None => self.store.set(table.0, FIRST_VACANT, cell),
        }
        self.store.set(table.0, LAST_VACANT, cell);
    }
}
