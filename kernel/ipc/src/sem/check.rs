//! Decides whether a list of operations can proceed, without writing anything. This is the first
//! pass of Linux's `perform_atomic_semop`.

use super::MAX_VALUE;
use super::semop::{Ops, SemOp};
use crate::error::{Result, ensure};
use crate::flags::{IPC_NOWAIT, SEM_UNDO};
use crate::{Address, Caller, Error, Ipc, Store};

/// Whether a list of operations can be applied now.
pub enum Readiness {
    Ready,
    /// The operation with this index would have to wait.
    BlockedAt(u32),
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Whether all the operations could be applied in order.
    #[inline(always)]
    pub(super) fn check_ops(
        &self,
        set: Address,
        ops: Ops,
        undo_entry: Option<Address>,
    ) -> Result<Readiness> {
        let count = self.op_count(ops);
        if count == 1 {
            return self
                .check_op(set, self.op(ops, 0), undo_entry, (0, 0))
                .map(|is_ready| {
                    if is_ready {
                        Readiness::Ready
                    } else {
                        Readiness::BlockedAt(0)
                    }
                });
        }
        self.check_complex(set, ops, undo_entry)
    }

    /// The case of several operations, which may name a semaphore more than once. As
    /// `perform_atomic_semop_slow`.
    fn check_complex(
        &self,
        set: Address,
        ops: Ops,
        undo_entry: Option<Address>,
    ) -> Result<Readiness> {
        // A Bloom filter of the semaphores seen so far. Only an operation whose semaphore may have
        // been seen needs to add up the earlier operations on that semaphore.
        let mut seen = [0u64; 16];
        for index in 0..self.op_count(ops) {
            let op = self.op(ops, index);
            let (word, bit) = (
                &mut seen[usize::from(op.sem_num) / 64 % 16],
                1 << (op.sem_num % 64),
            );
            let earlier =
                (0..if *word & bit == 0 { 0 } else { index }).map(|earlier| self.op(ops, earlier));
            let so_far = earlier
                .filter(|earlier| earlier.sem_num == op.sem_num)
                .fold((0, 0), |(total, with_undo), earlier| {
                    let change = i32::from(earlier.sem_op);
                    (
                        total + change,
                        with_undo + if earlier.has(SEM_UNDO) { change } else { 0 },
                    )
                });
            *word |= bit;
            if !self.check_op(set, op, undo_entry, so_far)? {
                return Ok(Readiness::BlockedAt(index));
            }
        }
        Ok(Readiness::Ready)
    }

    /// Whether one operation can proceed. `total` is what the call's earlier operations add to this
    /// semaphore, and `with_undo` is the part of that which has `SEM_UNDO`.
    #[inline(always)]
    fn check_op(
        &self,
        set: Address,
        op: SemOp,
        undo_entry: Option<Address>,
        (total, with_undo): (i32, i32),
    ) -> Result<bool> {
        let (number, change) = (u32::from(op.sem_num), i32::from(op.sem_op));
        let value = self.value(set, number) + total;
        if value + change < 0 || (change == 0 && value != 0) {
            return ensure(!op.has(IPC_NOWAIT), Error::WouldBlock).map(|()| false);
        }
        ensure(value + change <= MAX_VALUE, Error::OutOfRange)?;
        if let Some(undo_entry) = undo_entry.filter(|_| op.has(SEM_UNDO)) {
            let adjustment = i32::from(self.adjustment(undo_entry, number)) - with_undo - change;
            ensure(i16::try_from(adjustment).is_ok(), Error::OutOfRange)?;
        }
        Ok(true)
    }
}
