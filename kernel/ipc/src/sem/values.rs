//! The `semctl` commands that read and set values, and applying the undo entry of a closed account.

use super::pending::{QueueKind, global_queue};
use super::{MAX_VALUE, NEGATIVE_SUM, OTIME, PID};
use crate::data::FieldAccess;
use crate::error::{Result, ensure};
use crate::intent::Intent;
use crate::{Address, Caller, Error, Id, Ipc, Kind, Store, link, object};

/// What `semctl` can read about one semaphore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SemState {
    /// `GETVAL`.
    pub value: u16,
    /// `GETPID`: the process that last operated on it or set it.
    pub pid: u32,
    /// `GETNCNT`: how many calls are waiting for it to increase.
    pub ncnt: u32,
    /// `GETZCNT`: how many calls are waiting for it to become zero.
    pub zcnt: u32,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `GETVAL` and `GETPID`, in constant time.
    pub fn sem_value(&mut self, id: Id, number: i32) -> Result<(u16, u32)> {
        self.with_object(Kind::Set, id, |ipc, set| {
            ipc.read_semaphore(set, number)
                .map(|state| (state.value, state.pid))
        })
    }

    /// `GETVAL`, `GETPID`, `GETNCNT` and `GETZCNT` together. As `count_semcnt`, its cost is linear
    /// in the number of waiters in this semaphore's queues and in the set's global queues.
    pub fn sem_state(&mut self, id: Id, number: i32) -> Result<SemState> {
        self.with_object(Kind::Set, id, |ipc, set| {
            let (mut state, number) = (ipc.read_semaphore(set, number)?, number as u32);
            let queues = [QueueKind::Alter, QueueKind::Zero].map(|kind| {
                [
                    ipc.semaphore_queue(set, number, kind),
                    global_queue(set, kind),
                ]
            });
            for waiter in queues
                .as_flattened()
                .iter()
                .flat_map(|queue| queue.iter(&ipc.store))
            {
                let op = ipc.blocking_op(waiter);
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

    /// `GETALL`. It fills as much of `values` as it can, and returns the number of semaphores in
    /// the set.
    pub fn sem_values(&mut self, id: Id, values: &mut [u16]) -> Result<usize> {
        self.with_object(Kind::Set, id, |ipc, set| {
            ipc.check_access(set, object::READ)?;
            (0..ipc.nsems(set))
                .zip(values)
                .for_each(|(number, value)| *value = ipc.value(set, number) as u16);
            Ok(ipc.nsems(set) as usize)
        })
    }

    /// The number of semaphores, which is how many values the host must copy from user memory for
    /// `SETALL`. It checks write permission, where [`sem_stat`](Self::sem_stat) would need read
    /// permission.
    pub fn sem_size_to_set(&mut self, id: Id) -> Result<usize> {
        self.with_object(Kind::Set, id, |ipc, set| {
            ipc.check_access(set, object::WRITE)
                .map(|()| ipc.nsems(set) as usize)
        })
    }

    /// `SETVAL`, as `semctl_setval`. Its cost is linear in the number of undo entries on the set.
    /// If there are waiters, it is also linear in their number and in the number of semaphores.
    pub fn sem_set_value(&mut self, id: Id, number: i32, value: i32) -> Result<()> {
        ensure(id.0 >= 0, Error::Invalid)?;
        ensure((0..=MAX_VALUE).contains(&value), Error::OutOfRange)?;
        self.with_object(Kind::Set, id, |ipc, set| {
            let number = ipc.check_number(set, number)?;
            ipc.check_access(set, object::WRITE)?;
            ipc.put_value(set, number, value, ipc.caller.pid());
            ipc.set_time(set, object::CTIME);
            ipc.set_intent(set, Intent::ClearAdjustments, number);
            ipc.run_intent(set);
            Ok(())
        })
    }

    /// `SETALL`, as in `semctl_main`. It costs as much as a `SETVAL` for each semaphore. Fewer
    /// values than semaphores give `EINVAL`.
    pub fn sem_set_values(&mut self, id: Id, values: &[u16]) -> Result<()> {
        self.with_object(Kind::Set, id, |ipc, set| {
            ipc.check_access(set, object::WRITE)?;
            let values = values
                .get(..ipc.nsems(set) as usize)
                .ok_or(Error::Invalid)?;
            ensure(
                values.iter().all(|&value| i32::from(value) <= MAX_VALUE),
                Error::OutOfRange,
            )?;
            let block = ipc.alloc_block(set, 1 + values.len().div_ceil(4) as u32)?;
            let pack = |four: &[u16]| {
                four.iter()
                    .rfold(0, |word, &value| word << 16 | u64::from(value))
            };
            ipc.store.fill(block + 1, values.chunks(4).map(pack));
            ipc.set_time(set, object::CTIME);
            ipc.store
                .set(set, object::INTENT_DATA, ipc.caller.pid().into());
            ipc.set_intent(set, Intent::SetAll, block);
            ipc.run_intent(set);
            Ok(())
        })
    }

    /// Runs the intent `ClearAdjustments`: zeroes every account's adjustment of one semaphore.
    pub(crate) fn clear_adjustments(&mut self, set: Address, number: u32) {
        self.for_each_entry(set, |ipc, undo_entry| {
            if ipc.adjustment(undo_entry, number) != 0 {
                ipc.set_adjustment(set, undo_entry, number, 0);
                ipc.end_step(set);
            }
        });
        self.set_intent(set, Intent::CompletePending, 0);
    }

    /// Runs the intent `SetAll`: sets every value from `block`, and clears every adjustment.
    pub(crate) fn copy_values(&mut self, set: Address, block: Address) {
        let (size, pid) = (
            self.nsems(set),
            self.store.get(set, object::INTENT_DATA) as u32,
        );
        for number in 0..size {
            self.put_value(
                set,
                number,
                self.store.get_u16(block + 1, number).into(),
                pid,
            );
            self.store
                .set_pair(self.semaphore(set, number), NEGATIVE_SUM, 0, 0);
            self.end_step(set);
        }
        self.for_each_entry(set, |ipc, undo_entry| {
            for at in (0..size.div_ceil(4)).map(|word| undo_entry + link::BODY + word) {
                if ipc.store.load(at) != 0 {
                    ipc.store.store(at, 0);
                    ipc.end_step(set);
                }
            }
        });
        self.free_block(set, block);
        self.set_intent(set, Intent::CompletePending, 0);
    }

    /// Applies and removes the undo entry of a closing account, and completes the waiters that this
    /// unblocks.
    pub(crate) fn apply_undo_entry(&mut self, set: Address, undo_entry: Address) {
        self.store
            .set(set, object::INTENT_DATA, self.caller.pid().into());
        self.set_time(set, OTIME);
        self.set_intent(set, Intent::Undo, undo_entry);
        self.run_intent(set);
    }

    /// Runs the intent `Undo`: applies an undo entry and removes it, as the loop in `exit_sem`. A
    /// value that would leave its range is clamped.
    pub(crate) fn undo(&mut self, set: Address, undo_entry: Address) {
        let pid = self.store.get(set, object::INTENT_DATA) as u32;
        for number in 0..self.nsems(set) {
            let adjustment = i32::from(self.adjustment(undo_entry, number));
            if adjustment != 0 {
                self.put_value(
                    set,
                    number,
                    (self.value(set, number) + adjustment).clamp(0, MAX_VALUE),
                    pid,
                );
                self.set_adjustment(set, undo_entry, number, 0);
                self.end_step(set);
            }
        }
        self.remove_link(set, undo_entry);
        self.set_intent(set, Intent::CompletePending, 0);
    }

    /// The value and the PID. The two counts are left at 0.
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
            .filter(|&number| number < self.nsems(set))
            .ok_or(Error::Invalid)
    }
}
