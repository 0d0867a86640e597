//! Judging a list of operations, without writing anything.

use super::MOST_VALUE;
use super::operate::{Ops, SemOp};
use crate::error::{Result, ensure};
use crate::flags::{IPC_NOWAIT, SEM_UNDO};
use crate::{Address, Caller, Error, Ipc, Store};

pub enum Verdict {
    Go,
    /// At the operation with this index.
    Stop(u32),
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Whether all the operations could be applied in order.
    #[inline(always)]
    pub(super) fn judge(&self, set: Address, ops: Ops, stake: Option<Address>) -> Result<Verdict> {
        let count = self.op_count(ops);
        if count == 1 {
            return self
                .judge_one(set, self.op(ops, 0), stake, (0, 0))
                .map(|goes| if goes { Verdict::Go } else { Verdict::Stop(0) });
        }
        self.judge_many(set, ops, stake)
    }

    fn judge_many(&self, set: Address, ops: Ops, stake: Option<Address>) -> Result<Verdict> {
        // Only an operation whose semaphore may have been met needs to look back.
        let mut met = [0u64; 16];
        for index in 0..self.op_count(ops) {
            let op = self.op(ops, index);
            let (word, bit) = (
                &mut met[usize::from(op.sem_num) / 64 % 16],
                1 << (op.sem_num % 64),
            );
            let earlier =
                (0..if *word & bit == 0 { 0 } else { index }).map(|earlier| self.op(ops, earlier));
            let so_far = earlier
                .filter(|earlier| earlier.sem_num == op.sem_num)
                .fold((0, 0), |(all, undone), earlier| {
                    let change = i32::from(earlier.sem_op);
                    (
                        all + change,
                        undone + if earlier.has(SEM_UNDO) { change } else { 0 },
                    )
                });
            *word |= bit;
            if !self.judge_one(set, op, stake, so_far)? {
                return Ok(Verdict::Stop(index));
            }
        }
        Ok(Verdict::Go)
    }

    /// The pair is what earlier operations add to this semaphore: all, and those to be undone.
    #[inline(always)]
    fn judge_one(
        &self,
        set: Address,
        op: SemOp,
        stake: Option<Address>,
        (all, undone): (i32, i32),
    ) -> Result<bool> {
        let (number, change) = (u32::from(op.sem_num), i32::from(op.sem_op));
        let value = self.value(set, number) + all;
        if value + change < 0 || (change == 0 && value != 0) {
            return ensure(!op.has(IPC_NOWAIT), Error::WouldBlock).map(|()| false);
        }
        ensure(value + change <= MOST_VALUE, Error::OutOfRange)?;
        if let Some(stake) = stake.filter(|_| op.has(SEM_UNDO)) {
            let adjustment = i32::from(self.adjustment(stake, number)) - undone - change;
            ensure(i16::try_from(adjustment).is_ok(), Error::OutOfRange)?;
        }
        Ok(true)
    }
}
