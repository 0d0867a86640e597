//! `semop`: applying a list of operations, or making it wait.

use super::judge::Verdict;
use super::{COMPOUND_WAITS, OPERATED};
use crate::data::{Narrow, Words};
use crate::error::{Result, ensure};
use crate::flags::SEM_UNDO;
use crate::intent::Intent;
use crate::wait::{self, Ending};
use crate::{
    Account, Address, Attempt, Caller, Error, Id, Ipc, Kind, Outcome, Store, limits, object,
};

/// `struct sembuf`, with its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct SemOp {
    /// Which semaphore.
    pub sem_num: u16,
    /// What to add. 0 waits for zero.
    pub sem_op: i16,
    /// `IPC_NOWAIT` and `SEM_UNDO`.
    pub sem_flg: i16,
}

impl SemOp {
    /// The three fields, in order.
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

// A wait's own words.
const OP_COUNT: Narrow = Narrow::low(wait::OWN);
/// Which operation last stopped it.
const STOPPED_AT: Narrow = Narrow::high(wait::OWN);
/// Its undo account's id plus one, or 0.
const UNDO_ACCOUNT: Narrow = Narrow::low(wait::OWN + 1);
const OPS: u32 = wait::OWN + 2;

/// So many operations are applied in one transaction.
const STEP: u32 = 32;

/// A call's operations: its caller's, or a wait's.
#[derive(Clone, Copy)]
pub enum Ops<'a> {
    Given(&'a [SemOp]),
    Kept(Address),
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `semop`. For `semtimedop`, [cancel](Self::cancel) the ticket when the time is up.
    ///
    /// It costs time for each operation, and for each waiter on the semaphores that it changes. While a call
    /// of several operations waits, that is every waiter on the set.
    #[inline]
    pub fn semop(&mut self, id: Id, ops: &[SemOp]) -> Result<Outcome> {
        self.on_set(id, ops, |ipc, set, undo| {
            match ipc.judge(set, Ops::Given(ops), undo.unzip().1)? {
                Verdict::Go => ipc.operate(set, ops, undo).map(|()| Outcome::Done),
                Verdict::Stop(index) => ipc.block(set, ops, undo.unzip().0, index),
            }
        })
    }

    /// `semop` for a host that learns of deaths late. It never waits, and gives no result that closing
    /// another's account first could have changed.
    #[inline(always)]
    pub fn try_semop(&mut self, id: Id, ops: &[SemOp]) -> Result<Attempt> {
        self.on_set(
            id,
            ops,
            #[inline(always)]
            |ipc, set, undo| {
                let verdict = ipc.judge(set, Ops::Given(ops), undo.unzip().1);
                let is_disputed =
                    ipc.is_disputed(set, ops, undo.unzip().1, matches!(verdict, Ok(Verdict::Go)));
                match verdict {
                    Ok(Verdict::Stop(_)) => Ok(Attempt::MustWait {
                        is_disputed,
                        waiters: ipc.store.get(set, object::WAITING),
                    }),
                    _ if is_disputed => Ok(Attempt::InDoubt),
                    verdict => verdict
                        .and_then(|_| ipc.operate(set, ops, undo))
                        .map(|()| Attempt::Done),
                }
            },
        )
    }

    /// Checks the call, and runs `work` with the undo account and its stake, if they are needed.
    #[inline(always)]
    fn on_set<T>(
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
        self.on(
            Kind::Set,
            id,
            #[inline(always)]
            |ipc, set| {
                let size = ipc.set_size(set);
                let undo = match account {
                    Some(account) => Some((
                        account,
                        match ipc.find_stake(set, account) {
                            Some(stake) => stake,
                            None => ipc.make_stake(set, account)?,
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
    fn make_stake(&mut self, set: Address, account: Account) -> Result<Address> {
        self.stake(set, account, self.set_size(set).div_ceil(4))
            .inspect(|_| self.store.commit())
    }

    /// Applies operations that can go, and serves those whom that helps.
    #[inline(always)]
    fn operate(
        &mut self,
        set: Address,
        ops: &[SemOp],
        undo: Option<(Account, Address)>,
    ) -> Result<()> {
        let (account, stake) = undo.unzip();
        if ops.len() > STEP as usize {
            self.apply_long(set, ops, account)?;
        } else {
            self.apply(
                set,
                Ops::Given(ops),
                0..ops.len() as u32,
                stake,
                self.caller.pid(),
            );
            self.stamp(set, OPERATED);
        }
        if self.store.get(set, object::WAITING) > 0 && ops.iter().any(|op| op.sem_op != 0) {
            self.intend(set, Intent::Serve, 0);
            self.serve(set, Some(Ops::Given(ops)));
        } else if ops.len() > STEP as usize {
            self.fulfil(set);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn op_count(&self, ops: Ops) -> u32 {
        match ops {
            Ops::Given(ops) => ops.len() as u32,
            Ops::Kept(wait) => self.store.get(wait, OP_COUNT),
        }
    }

    #[inline(always)]
    pub(super) fn op(&self, ops: Ops, index: u32) -> SemOp {
        match ops {
            Ops::Given(ops) => ops[index as usize],
            Ops::Kept(wait) => SemOp::from_word(self.store.load(wait + OPS + index)),
        }
    }

    pub(crate) fn stopping_op(&self, wait: Address) -> SemOp {
        self.op(Ops::Kept(wait), self.store.get(wait, STOPPED_AT))
    }

    pub(crate) fn count_compound(&mut self, set: Address, wait: Address, change: i64) {
        if self.store.get(wait, OP_COUNT) > 1 {
            self.store.add(set, COMPOUND_WAITS, change);
        }
    }

    /// Tries a pending wait, as one step. Returns its result if it now has one.
    pub(super) fn try_wait(&mut self, set: Address, wait: Address) -> Option<Result<()>> {
        let verdict = self
            .stake_of(set, wait)
            .and_then(|stake| self.judge(set, Ops::Kept(wait), stake));
        match verdict {
            Ok(Verdict::Stop(index)) => {
                if index != self.store.get(wait, STOPPED_AT) {
                    self.store.set(wait, STOPPED_AT, index);
                    self.step(set);
                }
                None
            }
            Ok(Verdict::Go) if self.pass_over_if_gone(set, wait) => Some(Err(Error::Interrupted)),
            Ok(Verdict::Go) => {
                self.store.set(set, object::INTENT_DETAIL, 0);
                self.apply_in_steps(set, wait);
                Some(Ok(()))
            }
            Err(error) => {
                self.conclude(set, wait, Err(error));
                self.step(set);
                Some(Err(error))
            }
        }
    }

    /// Applies the rest of the operations in `record`, which is a wait or a copy of a long call's.
    pub(crate) fn apply_in_steps(&mut self, set: Address, record: Address) {
        let (count, pid) = (
            self.store.get(record, OP_COUNT),
            self.store.get(record, wait::PID),
        );
        let stake = self.stake_of(set, record).unwrap_or(None);
        let mut done = self.store.get(set, object::INTENT_DETAIL) as u32;
        while count - done > STEP {
            self.apply(set, Ops::Kept(record), done..done + STEP, stake, pid);
            done += STEP;
            self.store.set(set, object::INTENT_DETAIL, done.into());
            self.intend(set, Intent::Apply, record);
        }
        self.apply(set, Ops::Kept(record), done..count, stake, pid);
        self.stamp(set, OPERATED);
        match self.is_wait(record) {
            true => self.conclude(set, record, Ok(Ending::Done)),
            false => self.give_block(set, record),
        }
        self.intend(set, Intent::Serve, 0);
    }

    #[inline(always)]
    fn apply(
        &mut self,
        set: Address,
        ops: Ops,
        range: core::ops::Range<u32>,
        stake: Option<Address>,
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
            if let Some(stake) = stake.filter(|_| op.has(SEM_UNDO)) {
                self.set_adjustment(
                    set,
                    stake,
                    number,
                    self.adjustment(stake, number) - op.sem_op,
                );
            }
        }
    }

    /// Copies the operations into the store, so that anyone can finish them.
    #[cold]
    fn apply_long(&mut self, set: Address, ops: &[SemOp], account: Option<Account>) -> Result<()> {
        let record = self.take_block(set, OPS + ops.len() as u32)?;
        self.store.clear(record, OPS);
        self.store.set(record, wait::PID, self.caller.pid());
        self.keep(record, ops, account);
        self.store.set(set, object::INTENT_DETAIL, 0);
        self.apply_in_steps(set, record);
        Ok(())
    }

    #[cold]
    fn block(
        &mut self,
        set: Address,
        ops: &[SemOp],
        account: Option<Account>,
        index: u32,
    ) -> Result<Outcome> {
        let queue = self.queue_for(set, ops);
        let (wait, blocked) = self.begin_wait(set, queue, OPS - wait::OWN + ops.len() as u32)?;
        self.keep(wait, ops, account);
        self.store.set(wait, STOPPED_AT, index);
        self.count_compound(set, wait, 1);
        if ops.len() > 1 && self.store.get(set, COMPOUND_WAITS) == 1 {
            self.regroup(set);
        }
        Ok(blocked)
    }

    fn keep(&mut self, record: Address, ops: &[SemOp], account: Option<Account>) {
        self.store.set(record, OP_COUNT, ops.len() as u32);
        self.store.set(
            record,
            UNDO_ACCOUNT,
            account.map_or(0, |Account(Id(id))| id as u32 + 1),
        );
        self.store
            .fill(record + OPS, ops.iter().map(|op| op.to_word()));
    }

    /// It fails if the wait has outlived its undo account.
    fn stake_of(&self, set: Address, record: Address) -> Result<Option<Address>> {
        let account = self
            .store
            .get(record, UNDO_ACCOUNT)
            .checked_sub(1)
            .map(|id| Account(Id(id as i32)));
        account
            .map(|account| self.find_stake(set, account).ok_or(Error::Interrupted))
            .transpose()
    }
}
