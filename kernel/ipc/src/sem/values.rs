//! Reading and setting values outright, and undoing a closed account's operations.

use super::serve::{Aim, set_queue};
use super::{DEBT, MOST_VALUE, OPERATED, PID};
use crate::data::Words;
use crate::error::{Result, ensure};
use crate::intent::Intent;
use crate::{Address, Caller, Error, Id, Ipc, Kind, Store, object, tie};

/// One semaphore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SemState {
    /// `GETVAL`.
    pub value: u16,
    /// `GETPID`: who last operated on it or set it.
    pub pid: u32,
    /// `GETNCNT`: the waits that it stopped by being too low.
    pub ncnt: u32,
    /// `GETZCNT`: those that it stopped by not being zero.
    pub zcnt: u32,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `GETVAL` and `GETPID`, in constant time.
    pub fn sem_value(&mut self, id: Id, number: i32) -> Result<(u16, u32)> {
        self.on(Kind::Set, id, |ipc, set| {
            ipc.read_semaphore(set, number)
                .map(|state| (state.value, state.pid))
        })
    }

    /// Those, with `GETNCNT` and `GETZCNT`. It costs time for each waiter that may concern it.
    pub fn sem_state(&mut self, id: Id, number: i32) -> Result<SemState> {
        self.on(Kind::Set, id, |ipc, set| {
            let (mut state, number) = (ipc.read_semaphore(set, number)?, number as u32);
            let queues = [Aim::Alter, Aim::Watch]
                .map(|aim| [ipc.own_queue(set, number, aim), set_queue(set, aim)]);
            for wait in queues
                .as_flattened()
                .iter()
                .flat_map(|queue| queue.iter(&ipc.store))
            {
                let op = ipc.stopping_op(wait);
                if u32::from(op.sem_num) == number {
                    *(if op.sem_op == 0 {
                        &mut state.zcnt
                    } else {
                        &mut state.ncnt
                    }) += 1;
                }
            }
            Ok(state)
        })
    }

    /// `GETALL`. It fills as much of `values` as it can, and returns the size of the set.
    pub fn sem_values(&mut self, id: Id, values: &mut [u16]) -> Result<usize> {
        self.on(Kind::Set, id, |ipc, set| {
            ipc.check_access(set, object::READ)?;
            (0..ipc.set_size(set))
                .zip(values)
                .for_each(|(number, value)| *value = ipc.value(set, number) as u16);
            Ok(ipc.set_size(set) as usize)
        })
    }

    /// The size of a set that the caller may alter: how many values to fetch for `SETALL`.
    pub fn sem_size_to_set(&mut self, id: Id) -> Result<usize> {
        self.on(Kind::Set, id, |ipc, set| {
            ipc.check_access(set, object::WRITE)
                .map(|()| ipc.set_size(set) as usize)
        })
    }

    /// `SETVAL`. It costs time for each account that has operated on the set with `SEM_UNDO`, and if there
    /// are waiters, for each of them and each semaphore.
    pub fn sem_set_value(&mut self, id: Id, number: i32, value: i32) -> Result<()> {
        ensure(id.0 >= 0, Error::Invalid)?;
        ensure((0..=MOST_VALUE).contains(&value), Error::OutOfRange)?;
        self.on(Kind::Set, id, |ipc, set| {
            let number = ipc.check_number(set, number)?;
            ipc.check_access(set, object::WRITE)?;
            ipc.put_value(set, number, value, ipc.caller.pid());
            ipc.stamp(set, object::CHANGED);
            ipc.intend(set, Intent::Forget, number);
            ipc.carry_out(set);
            Ok(())
        })
    }

    /// `SETALL`, at the cost of a `SETVAL` for each semaphore. Too few values are invalid.
    pub fn sem_set_values(&mut self, id: Id, values: &[u16]) -> Result<()> {
        self.on(Kind::Set, id, |ipc, set| {
            ipc.check_access(set, object::WRITE)?;
            let values = values
                .get(..ipc.set_size(set) as usize)
                .ok_or(Error::Invalid)?;
            ensure(
                values.iter().all(|&value| i32::from(value) <= MOST_VALUE),
                Error::OutOfRange,
            )?;
            let block = ipc.take_block(set, 1 + values.len().div_ceil(4) as u32)?;
            let pack = |four: &[u16]| {
                four.iter()
                    .rfold(0, |word, &value| word << 16 | u64::from(value))
            };
            ipc.store.fill(block + 1, values.chunks(4).map(pack));
            ipc.stamp(set, object::CHANGED);
            ipc.store
                .set(set, object::INTENT_DETAIL, ipc.caller.pid().into());
            ipc.intend(set, Intent::SetAll, block);
            ipc.carry_out(set);
            Ok(())
        })
    }

    pub(crate) fn forget_adjustments(&mut self, set: Address, number: u32) {
        self.for_each_stake(set, |ipc, stake| {
            if ipc.adjustment(stake, number) != 0 {
                ipc.set_adjustment(set, stake, number, 0);
                ipc.step(set);
            }
        });
        self.intend(set, Intent::Serve, 0);
    }

    pub(crate) fn copy_values(&mut self, set: Address, block: Address) {
        let (size, pid) = (
            self.set_size(set),
            self.store.get(set, object::INTENT_DETAIL) as u32,
        );
        for number in 0..size {
            self.put_value(set, number, self.store.short(block + 1, number).into(), pid);
            self.store.set_pair(self.semaphore(set, number), DEBT, 0, 0);
            self.step(set);
        }
        self.for_each_stake(set, |ipc, stake| {
            for at in (0..size.div_ceil(4)).map(|word| stake + tie::BODY + word) {
                if ipc.store.load(at) != 0 {
                    ipc.store.store(at, 0);
                    ipc.step(set);
                }
            }
        });
        self.give_block(set, block);
        self.intend(set, Intent::Serve, 0);
    }

    pub(crate) fn begin_undo(&mut self, set: Address, stake: Address) {
        self.store
            .set(set, object::INTENT_DETAIL, self.caller.pid().into());
        self.stamp(set, OPERATED);
        self.intend(set, Intent::Undo, stake);
        self.carry_out(set);
    }

    /// As on Linux, an adjustment that would leave the range goes as far as it can.
    pub(crate) fn undo(&mut self, set: Address, stake: Address) {
        let pid = self.store.get(set, object::INTENT_DETAIL) as u32;
        for number in 0..self.set_size(set) {
            let adjustment = i32::from(self.adjustment(stake, number));
            if adjustment != 0 {
                self.put_value(
                    set,
                    number,
                    (self.value(set, number) + adjustment).clamp(0, MOST_VALUE),
                    pid,
                );
                self.set_adjustment(set, stake, number, 0);
                self.step(set);
            }
        }
        self.untie(set, stake);
        self.intend(set, Intent::Serve, 0);
    }

    /// With no waiter counted.
    fn read_semaphore(&self, set: Address, number: i32) -> Result<SemState> {
        self.check_access(set, object::READ)?;
        let number = self.check_number(set, number)?;
        Ok(SemState {
            value: self.value(set, number) as u16,
            pid: self.store.get(self.semaphore(set, number), PID),
            ncnt: 0,
            zcnt: 0,
        })
    }

    fn check_number(&self, set: Address, number: i32) -> Result<u32> {
        u32::try_from(number)
            .ok()
            .filter(|&number| number < self.set_size(set))
            .ok_or(Error::Invalid)
    }
}
