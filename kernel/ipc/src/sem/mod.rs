//! Semaphore sets, as Linux's `ipc/sem.c`. This file has their layout, `semget`, `IPC_STAT` and
//! `IPC_SET`.

mod adjustments;
mod check;
mod pending;
mod semop;
mod values;
mod watcher;

use crate::data::{FieldAccess, U32Field, U64Field};
use crate::error::{Result, ensure};
use crate::registry::{self, Table};
use crate::store::allocator;
use crate::{
    Address, Caller, Error, Id, Ipc, Key, Kind, Ownership, Permissions, StatTarget, Store, limits,
    object,
};

pub use semop::SemOp;
pub use values::SemState;
pub use watcher::{Watch, Watched};

/// The greatest value of a semaphore: `SEMVMX`.
const MAX_VALUE: i32 = 32_767;

// Fields of a set's header.
const KIND_DATA: u32 = object::KIND_WORDS.start;
/// The address of the word before the first semaphore: the start of a block, or `INLINE_SEMAPHORE`
/// in this header.
const SEMAPHORES: U32Field = U32Field::low(KIND_DATA);
/// `sem_otime`.
const OTIME: U64Field = U64Field(KIND_DATA + 1);
/// How many blocked calls have more than one operation. Linux calls those *complex*.
const COMPLEX_COUNT: U64Field = U64Field(KIND_DATA + 2);
/// The word that holds the heads of the set's two global wait queues (see `pending.rs`).
const GLOBAL_QUEUES: u32 = KIND_DATA + 3;
/// Most sets have one semaphore. It is stored in the header, after this word, and needs no block.
const INLINE_SEMAPHORE: u32 = KIND_DATA + 3;
/// The two waiters that poll for dead tasks, or 0: see `watcher.rs`.
const WATCHERS: [U32Field; 2] = {
    let word = INLINE_SEMAPHORE + SEMAPHORE_WORDS + 1;
    [U32Field::low(word), U32Field::high(word)]
};
/// The adjustments whose tasks the watchers check, in the form of `WAKE_MASK`.
const WATCHED: U64Field = U64Field(INLINE_SEMAPHORE + SEMAPHORE_WORDS + 2);
const _: () = assert!(WATCHED.0 < object::KIND_WORDS.end);

// Fields of a semaphore.
const SEMAPHORE_WORDS: u32 = 3;
const VALUE: U32Field = U32Field::low(0);
const PID: U32Field = U32Field::high(0);
/// The word that holds the heads of the semaphore's two wait queues.
const QUEUES: u32 = 1;
/// The sum of the magnitudes of the semaphore's negative undo adjustments, and the sum of its
/// positive ones. With 131,072 accounts or more a sum can wrap, and `try_semop` and `can_block` may
/// then miss an adjustment.
const NEGATIVE_SUM: U32Field = U32Field::low(2);
const POSITIVE_SUM: U32Field = U32Field::high(2);

/// `struct semid_ds`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetStat {
    /// Its owner, mode, key and id.
    pub perm: Permissions,
    /// When it was last operated on, or 0.
    pub otime: i64,
    /// How many semaphores it has.
    pub nsems: u32,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `semget`, as `ksys_semget` and `newary`. Creating a set takes time in proportion to `nsems`.
    pub fn semget(&mut self, key: Key, nsems: i32, flags: i32) -> Result<Id> {
        let size = u64::try_from(nsems)
            .ok()
            .filter(|&size| size <= self.limit(limits::SEMMSL))
            .ok_or(Error::Invalid)?;
        let check_new = |ipc: &Self| {
            ensure(size > 0, Error::Invalid)?;
            let total = ipc.store.get(Table::from(Kind::Set).0, registry::TOTAL);
            ensure(total + size <= ipc.limit(limits::SEMMNS), Error::Limit)?;
            Ok(size)
        };
        self.get_object((Kind::Set, key, flags), size, check_new, |ipc, header| {
            if size == 1 {
                ipc.store.set(header, SEMAPHORES, header + INLINE_SEMAPHORE);
                return Ok(());
            }
            let words = 1 + SEMAPHORE_WORDS * size as u32;
            let block = ipc.store.allocate(words).ok_or(Error::OutOfMemory)?;
            ipc.store.clear(block, words);
            ipc.store.set(header, SEMAPHORES, block);
            Ok(())
        })
    }

    /// `IPC_STAT`, `SEM_STAT` and `SEM_STAT_ANY`, as `semctl_stat`.
    pub fn sem_stat(&mut self, target: StatTarget) -> Result<SetStat> {
        self.stat(Kind::Set, target, |ipc, set, perm| SetStat {
            perm,
            otime: ipc.store.get(set, OTIME) as i64,
            nsems: ipc.nsems(set),
        })
    }

    /// `IPC_SET`, as `semctl_down`.
    pub fn sem_set(&mut self, id: Id, ownership: Ownership) -> Result<()> {
        self.set_ownership(Kind::Set, id, ownership)
    }

    /// The block that holds the set's semaphores, unless they are in the header.
    pub(crate) fn block_of_semaphores(&self, set: Address) -> Option<Address> {
        self.store
            .pointer(set, SEMAPHORES)
            .filter(|&start| start != set + INLINE_SEMAPHORE)
    }

    pub(crate) fn free_semaphores(&mut self, set: Address) {
        if let Some(block) = self.block_of_semaphores(set) {
            self.store.set(set, SEMAPHORES, 0);
            self.store.free(block);
            self.store.commit();
        }
    }

    /// Reads the word with the semaphore's value and PID, without a lock. The set may be removed
    /// meanwhile, so the address is checked against the store's end.
    #[inline]
    pub(crate) fn semaphore_change_hint(&self, set: Address, number: u32) -> u64 {
        let (block, offset) = (
            self.store.get(set, SEMAPHORES),
            1 + SEMAPHORE_WORDS * number,
        );
        match block != 0 && block.saturating_add(offset) < allocator::end(&self.store) {
            true => self.store.load(block + offset),
            false => 0,
        }
    }

    #[inline]
    fn nsems(&self, set: Address) -> u32 {
        self.store.get(set, object::SIZE) as u32
    }

    /// The address of a semaphore's record.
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
