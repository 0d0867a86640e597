//! Semaphore sets: how they are laid out, made and described.

mod adjustments;
mod judge;
mod operate;
mod serve;
mod values;

use crate::data::{Narrow, Wide, Words};
use crate::error::{Result, ensure};
use crate::registry::{self, Table};
use crate::store::space;
use crate::{
    Address, Caller, Error, Id, Ipc, Key, Kind, Ownership, Permissions, Pick, Store, limits, object,
};

pub use operate::SemOp;
pub use values::SemState;

const MOST_VALUE: i32 = 32_767;

const OWN: u32 = object::OWN_WORDS.start;
/// The word before the first: a block's header, or `IN_CELL`.
const SEMAPHORES: Narrow = Narrow::low(OWN);
const OPERATED: Wide = Wide(OWN + 1);
/// How many pending waits have more than one operation.
const COMPOUND_WAITS: Wide = Wide(OWN + 2);
/// The word of a set's two queues.
const SET_QUEUES: u32 = OWN + 3;
/// Most sets have one semaphore, which follows this word and needs no block.
const IN_CELL: u32 = OWN + 3;
const _: () = assert!(IN_CELL + SEMAPHORE_WORDS < object::OWN_WORDS.end);

// A semaphore.
const SEMAPHORE_WORDS: u32 = 3;
const VALUE: Narrow = Narrow::low(0);
const PID: Narrow = Narrow::high(0);
/// The word of its two queues.
const QUEUES: u32 = 1;
/// What undoing everything would take from it, and add to it. Both wrap, beyond 131,072 accounts.
const DEBT: Narrow = Narrow::low(2);
const CREDIT: Narrow = Narrow::high(2);

/// `struct semid_ds`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetStat {
    /// Whose it is.
    pub perm: Permissions,
    /// When it was last operated on, or 0.
    pub otime: i64,
    /// How many semaphores it has.
    pub nsems: u32,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `semget`. Creating costs time in proportion to `nsems`.
    pub fn semget(&mut self, key: Key, nsems: i32, flags: i32) -> Result<Id> {
        let size = u64::try_from(nsems)
            .ok()
            .filter(|&size| size <= self.limit(limits::SEMMSL))
            .ok_or(Error::Invalid)?;
        let weigh = |ipc: &Self| {
            ensure(size > 0, Error::Invalid)?;
            let total = ipc.store.get(Table::from(Kind::Set).0, registry::TOTAL);
            ensure(total + size <= ipc.limit(limits::SEMMNS), Error::Limit)?;
            Ok(size)
        };
        self.get_object((Kind::Set, key, flags), size, weigh, |ipc, cell| {
            if size == 1 {
                ipc.store.set(cell, SEMAPHORES, cell + IN_CELL);
                return Ok(());
            }
            let words = 1 + SEMAPHORE_WORDS * size as u32;
            let block = ipc.store.allocate(words).ok_or(Error::OutOfMemory)?;
            ipc.store.clear(block, words);
            ipc.store.set(cell, SEMAPHORES, block);
            Ok(())
        })
    }

    /// `IPC_STAT`, `SEM_STAT` and `SEM_STAT_ANY`.
    pub fn sem_stat(&mut self, pick: Pick) -> Result<SetStat> {
        self.stat(Kind::Set, pick, |ipc, set, perm| SetStat {
            perm,
            otime: ipc.store.get(set, OPERATED) as i64,
            nsems: ipc.set_size(set),
        })
    }

    /// `IPC_SET`.
    pub fn sem_set(&mut self, id: Id, ownership: Ownership) -> Result<()> {
        self.set_ownership(Kind::Set, id, ownership)
    }

    pub(crate) fn block_of_semaphores(&self, set: Address) -> Option<Address> {
        self.store
            .link(set, SEMAPHORES)
            .filter(|&start| start != set + IN_CELL)
    }

    pub(crate) fn free_semaphores(&mut self, set: Address) {
        if let Some(block) = self.block_of_semaphores(set) {
            self.store.set(set, SEMAPHORES, 0);
            self.store.free(block);
            self.store.commit();
        }
    }

    /// A word that changes with the semaphore's value. It takes no lock, so the set may be going.
    #[inline]
    pub(crate) fn glance_at_semaphore(&self, set: Address, number: u32) -> u64 {
        let (block, offset) = (
            self.store.get(set, SEMAPHORES),
            1 + SEMAPHORE_WORDS * number,
        );
        match block != 0 && block.saturating_add(offset) < space::end(&self.store) {
            true => self.store.load(block + offset),
            false => 0,
        }
    }

    #[inline]
    fn set_size(&self, set: Address) -> u32 {
        self.store.get(set, object::SIZE) as u32
    }

    #[inline]
    fn semaphore(&self, set: Address, number: u32) -> Address {
        self.store.get(set, SEMAPHORES) + 1 + SEMAPHORE_WORDS * number
    }

    #[inline]
    fn value(&self, set: Address, number: u32) -> i32 {
        self.store.get(self.semaphore(set, number), VALUE) as i32
    }

    #[inline]
    fn put_value(&mut self, set: Address, number: u32, value: i32, pid: u32) {
        self.store
            .set_pair(self.semaphore(set, number), VALUE, value as u32, pid);
    }
}
