//! `semop`: applying a list of operations, or making it wait.

use super::check::Readiness;
use super::{COMPLEX_COUNT, OTIME};
use crate::data::{FieldAccess, U32Field};
use crate::error::{Result, ensure};
use crate::flags::SEM_UNDO;
use crate::intent::Intent;
use crate::wait::{self, Completion};
use crate::{
    Account, Address, Attempt, Caller, Error, Id, Ipc, Kind, Outcome, Store, limits, object,
};

/// `struct sembuf`, with its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct SemOp {
    /// The semaphore's number within the set, from 0.
    pub sem_num: u16,
    /// What to add to its value. 0 waits for the value to be zero.
    pub sem_op: i16,
    /// `IPC_NOWAIT` and `SEM_UNDO`.
    pub sem_flg: i16,
}

impl SemOp {
    /// Makes an operation. `flags` is truncated to the 16 bits of `sem_flg`.
    pub const fn new(sem_num: u16, sem_op: i16, flags: i32) -> Self {
        Self {
            sem_num,
            sem_op,
            sem_flg: flags as i16,
        }
    }

    #[inline]
    pub(super) fn has(self, flag: i32) -> bool {
        i32::from(self.sem_flg) & flag != 0
    }

    fn to_word(self) -> u64 {
        u64::from(self.sem_num)
            | u64::from(self.sem_op as u16) << 16
            | u64::from(self.sem_flg as u16) << 32
    }

    fn from_word(word: u64) -> Self {
        Self {
            sem_num: word as u16,
            sem_op: (word >> 16) as i16,
            sem_flg: (word >> 32) as i16,
        }
    }
}

// Fields of a blocked `semop`.
const OP_COUNT: U32Field = U32Field::low(wait::KIND_DATA);
/// The index of the operation that blocked it when it was last tried.
const BLOCKING_OP: U32Field = U32Field::high(wait::KIND_DATA);
/// Its undo account's id plus one, or 0.
const UNDO_ACCOUNT: U32Field = U32Field::low(wait::KIND_DATA + 1);
/// Where its operations begin, one in each word.
const OPS: u32 = wait::KIND_DATA + 2;

/// How many operations can be applied in one step, within
/// [`MAX_STEP_WRITES`](crate::MAX_STEP_WRITES).
const OPS_PER_STEP: u32 = 32;

/// Where a call's operations are: in the caller's slice, or in a record in the store.
#[derive(Clone, Copy)]
pub enum Ops<'a> {
    Slice(&'a [SemOp]),
    Stored(Address),
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `semop`, as `do_semtimedop`. For a timeout, [cancel](Self::cancel) the ticket when the time
    /// is up.
    ///
    /// Its cost is linear in the number of operations, and of waiters on the semaphores that it
    /// changes. While any call of several operations is blocked on the set, all the set's waiters
    /// count.
    #[inline]
    pub fn semop(&mut self, id: Id, ops: &[SemOp]) -> Result<Outcome> {
        self.with_set(id, ops, |ipc, set, undo| {
            match ipc.check_ops(set, Ops::Slice(ops), undo.unzip().1)? {
                Readiness::Ready => ipc.apply_and_wake(set, ops, undo).map(|()| Outcome::Done),
                Readiness::BlockedAt(index) => ipc.block(set, ops, undo.unzip().0, index),
            }
        })
    }

    /// `semop` for a host that is not told when a task dies, so that a dead task's account may
    /// still be open.
    ///
    /// It never blocks: operations that would have to wait give [`Attempt::MustWait`]. Otherwise,
    /// if applying another account's undo adjustments first could change the result, it applies
    /// nothing and returns [`Attempt::InDoubt`].
    #[inline(always)]
    pub fn try_semop(&mut self, id: Id, ops: &[SemOp]) -> Result<Attempt> {
        self.with_set(
            id,
            ops,
            #[inline(always)]
            |ipc, set, undo| {
                let readiness = ipc.check_ops(set, Ops::Slice(ops), undo.unzip().1);
                let depends_on_undo = ipc.depends_on_undo(
                    set,
                    ops,
                    undo.unzip().1,
                    matches!(readiness, Ok(Readiness::Ready)),
                );
                match readiness {
                    Ok(Readiness::BlockedAt(_)) => Ok(Attempt::MustWait {
                        is_disputed: depends_on_undo,
                        waiters: ipc.store.get(set, object::WAITING),
                    }),
                    _ if depends_on_undo => Ok(Attempt::InDoubt),
                    readiness => readiness
                        .and_then(|_| ipc.apply_and_wake(set, ops, undo))
                        .map(|()| Attempt::Done),
                }
            },
        )
    }

    /// Checks the arguments and permissions, and runs `work` on the locked set. If any operation
    /// has `SEM_UNDO`, `work` also gets the caller's account and its undo entry, found or made as
    /// by `find_alloc_undo`.
    #[inline(always)]
    fn with_set<T>(
        &mut self,
        id: Id,
        ops: &[SemOp],
        work: impl FnOnce(&mut Self, Address, Option<(Account, Address)>) -> Result<T>,
    ) -> Result<T> {
        ensure(
            ops.len() as u64 <= self.limit(limits::SEMOPM),
            Error::TooBig,
        )?;
        ensure(!ops.is_empty(), Error::Invalid)?;
        let alters = ops.iter().any(|op| op.sem_op != 0);
        let account = match ops.iter().any(|op| op.has(SEM_UNDO)) {
            true => Some(self.caller.undo_account().ok_or(Error::Invalid)?),
            false => None,
        };
        self.with_object(
            Kind::Set,
            id,
            #[inline(always)]
            |ipc, set| {
                let size = ipc.nsems(set);
                let undo = match account {
                    Some(account) => Some((
                        account,
                        match ipc.find_entry(set, account) {
                            Some(undo_entry) => undo_entry,
                            None => ipc.add_undo_entry(set, account)?,
                        },
                    )),
                    None => None,
                };
                ensure(
                    ops.iter().all(|op| u32::from(op.sem_num) < size),
                    Error::NoSemaphore,
                )?;
                ipc.check_access(set, if alters { object::WRITE } else { object::READ })?;
                work(ipc, set, undo)
            },
        )
    }

    #[cold]
    fn add_undo_entry(&mut self, set: Address, account: Account) -> Result<Address> {
        self.find_or_add_entry(set, account, self.nsems(set).div_ceil(4))
            .inspect(|_| self.store.commit())
    }

    /// Applies operations that `check_ops` found ready, and completes the waiters that they
    /// unblock.
    #[inline(always)]
    fn apply_and_wake(
        &mut self,
        set: Address,
        ops: &[SemOp],
        undo: Option<(Account, Address)>,
    ) -> Result<()> {
        let (account, undo_entry) = undo.unzip();
        if ops.len() > OPS_PER_STEP as usize {
            self.apply_long(set, ops, account)?;
        } else {
            self.apply(
                set,
                Ops::Slice(ops),
                0..ops.len() as u32,
                undo_entry,
                self.caller.pid(),
            );
            self.set_time(set, OTIME);
        }
        if self.store.get(set, object::WAITING) > 0 && ops.iter().any(|op| op.sem_op != 0) {
            self.set_intent(set, Intent::CompletePending, 0);
            self.complete_pending(set, Some(Ops::Slice(ops)));
        } else if ops.len() > OPS_PER_STEP as usize {
            // `apply_long` left an intent set.
            self.clear_intent(set);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn op_count(&self, ops: Ops) -> u32 {
        match ops {
            Ops::Slice(ops) => ops.len() as u32,
            Ops::Stored(waiter) => self.store.get(waiter, OP_COUNT),
        }
    }

    #[inline(always)]
    pub(super) fn op(&self, ops: Ops, index: u32) -> SemOp {
        match ops {
            Ops::Slice(ops) => ops[index as usize],
            Ops::Stored(waiter) => SemOp::from_word(self.store.load(waiter + OPS + index)),
        }
    }

    /// The operation that could not proceed when the waiter was last tried.
    pub(crate) fn blocking_op(&self, waiter: Address) -> SemOp {
        self.op(Ops::Stored(waiter), self.store.get(waiter, BLOCKING_OP))
    }

    /// Adds `change` to `COMPLEX_COUNT` if this waiter has several operations.
    pub(crate) fn count_complex(&mut self, set: Address, waiter: Address, change: i64) {
        if self.store.get(waiter, OP_COUNT) > 1 {
            self.store.add(set, COMPLEX_COUNT, change);
        }
    }

    /// Tries a blocked call again, as one step. Returns its result, or `None` if it stays blocked.
    pub(super) fn try_complete(&mut self, set: Address, waiter: Address) -> Option<Result<()>> {
        let readiness = self
            .undo_entry_of(set, waiter)
            .and_then(|undo_entry| self.check_ops(set, Ops::Stored(waiter), undo_entry));
        match readiness {
            Ok(Readiness::BlockedAt(index)) => {
                if index != self.store.get(waiter, BLOCKING_OP) {
                    self.store.set(waiter, BLOCKING_OP, index);
                    self.end_step(set);
                }
                None
            }
            Ok(Readiness::Ready) if self.interrupt_if_dead_or_stopped(set, waiter) => {
                Some(Err(Error::Interrupted))
            }
            Ok(Readiness::Ready) => {
                self.store.set(set, object::INTENT_DATA, 0);
                self.apply_in_steps(set, waiter);
                Some(Ok(()))
            }
            Err(error) => {
                self.complete_waiter(set, waiter, Err(error));
                self.end_step(set);
                Some(Err(error))
            }
        }
    }

    /// Applies the remaining operations in `record`, which is a waiter or the copy that
    /// `apply_long` made. `INTENT_DATA` counts those already applied. It leaves the intent
    /// `CompletePending` set.
    pub(crate) fn apply_in_steps(&mut self, set: Address, record: Address) {
        let (count, pid) = (
            self.store.get(record, OP_COUNT),
            self.store.get(record, wait::PID),
        );
        // This cannot fail. The entry existed when the operations were checked, and whoever locks
        // the set to remove it finishes this work first.
        let undo_entry = self.undo_entry_of(set, record).unwrap_or(None);
        let mut done = self.store.get(set, object::INTENT_DATA) as u32;
        while count - done > OPS_PER_STEP {
            self.apply(
                set,
                Ops::Stored(record),
                done..done + OPS_PER_STEP,
                undo_entry,
                pid,
            );
            done += OPS_PER_STEP;
            self.store.set(set, object::INTENT_DATA, done.into());
            self.set_intent(set, Intent::Apply, record);
        }
        self.apply(set, Ops::Stored(record), done..count, undo_entry, pid);
        self.set_time(set, OTIME);
        // The copy from `apply_long` is not a link, but is laid out like a waiter with a `link::ID`
        // of 0. So `is_waiter` is false for it.
        match self.is_waiter(record) {
            true => self.complete_waiter(set, record, Ok(Completion::Done)),
            false => self.free_block(set, record),
        }
        self.set_intent(set, Intent::CompletePending, 0);
    }

    /// Changes the values and the undo adjustments. This is the second pass of
    /// `perform_atomic_semop`.
    #[inline(always)]
    fn apply(
        &mut self,
        set: Address,
        ops: Ops,
        range: core::ops::Range<u32>,
        undo_entry: Option<Address>,
        pid: u32,
    ) {
        for index in range {
            let op = self.op(ops, index);
            let number = u32::from(op.sem_num);
            self.put_value(
                set,
                number,
                self.value(set, number) + i32::from(op.sem_op),
                pid,
            );
            if let Some(undo_entry) = undo_entry.filter(|_| op.has(SEM_UNDO)) {
                self.set_adjustment(
                    set,
                    undo_entry,
                    number,
                    self.adjustment(undo_entry, number) - op.sem_op,
                );
            }
        }
    }

    /// Applies more operations than fit in one step. It first copies them into the store, so that
    /// another caller can finish if this one is killed.
    #[cold]
    fn apply_long(&mut self, set: Address, ops: &[SemOp], account: Option<Account>) -> Result<()> {
        let record = self.alloc_block(set, OPS + ops.len() as u32)?;
        self.store.clear(record, OPS);
        self.store.set(record, wait::PID, self.caller.pid());
        self.store_ops(record, ops, account);
        self.store.set(set, object::INTENT_DATA, 0);
        self.apply_in_steps(set, record);
        Ok(())
    }

    /// Queues the call as a waiter. `index` is the operation that cannot proceed.
    #[cold]
    fn block(
        &mut self,
        set: Address,
        ops: &[SemOp],
        account: Option<Account>,
        index: u32,
    ) -> Result<Outcome> {
        let queue = self.queue_for(set, ops);
        let (waiter, blocked) =
            self.add_waiter(set, queue, OPS - wait::KIND_DATA + ops.len() as u32)?;
        self.store_ops(waiter, ops, account);
        self.store.set(waiter, BLOCKING_OP, index);
        self.count_complex(set, waiter, 1);
        if ops.len() > 1 && self.store.get(set, COMPLEX_COUNT) == 1 {
            self.requeue_waiters(set);
        }
        Ok(blocked)
    }

    fn store_ops(&mut self, record: Address, ops: &[SemOp], account: Option<Account>) {
        self.store.set(record, OP_COUNT, ops.len() as u32);
        self.store.set(
            record,
            UNDO_ACCOUNT,
            account.map_or(0, |Account(Id(id))| id as u32 + 1),
        );
        self.store
            .fill(record + OPS, ops.iter().map(|op| op.to_word()));
    }

    /// The undo entry that the record's operations use, if any. It fails if their account has been
    /// closed meanwhile.
    fn undo_entry_of(&self, set: Address, record: Address) -> Result<Option<Address>> {
        let account = self
            .store
            .get(record, UNDO_ACCOUNT)
            .checked_sub(1)
            .map(|id| Account(Id(id as i32)));
        account
            .map(|account| self.find_entry(set, account).ok_or(Error::Interrupted))
            .transpose()
    }
}
