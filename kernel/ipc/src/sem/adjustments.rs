//! `SEM_UNDO` adjustments (`semadj`), and whether applying them could change another call's result.
//!
//! An undo entry has one adjustment for each semaphore of its set. Each semaphore also keeps two
//! sums over all entries: that of the negative adjustments, and that of the positive ones. The sums
//! bound how far the exits of tasks can move the semaphore's value, with no need to visit the
//! entries.

use super::pending::{QueueKind, global_queue};
use super::semop::{Ops, SemOp};
use super::{MAX_VALUE, NEGATIVE_SUM, POSITIVE_SUM};
use crate::data::FieldAccess;
use crate::{Address, Caller, Ipc, Store, link, object};

/// What an adjustment contributes to the negative sum and to the positive sum, as magnitudes.
#[inline(always)]
fn split_by_sign(adjustment: i16) -> [u32; 2] {
    [-i32::from(adjustment), adjustment.into()].map(|part| part.max(0) as u32)
}

/// The bit of `WAKE_MASK` for adjustments of this sign on this semaphore. Semaphores 32 apart share
/// a bit.
#[inline(always)]
pub(super) fn wake_bit(number: u32, adjustment: i16) -> u64 {
    1 << (number % 32 + if adjustment < 0 { 32 } else { 0 })
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    #[inline(always)]
    pub(super) fn adjustment(&self, undo_entry: Address, number: u32) -> i16 {
        self.store.get_u16(undo_entry + link::BODY, number) as i16
    }

    /// Sets an adjustment, updates the semaphore's sums, and wakes all the set's waiters if any of
    /// them must now poll for the death of this account's task.
    #[inline(always)]
    pub(super) fn set_adjustment(
        &mut self,
        set: Address,
        undo_entry: Address,
        number: u32,
        adjustment: i16,
    ) {
        let [negative, positive] = self.sums_without(set, Some(undo_entry), number);
        let [own_negative, own_positive] = split_by_sign(adjustment);
        self.store.set_pair(
            self.semaphore(set, number),
            NEGATIVE_SUM,
            negative.wrapping_add(own_negative),
            positive.wrapping_add(own_positive),
        );
        self.store
            .set_u16(undo_entry + link::BODY, number, adjustment as u16);
        if adjustment != 0 {
            self.wake_to_resume_polling(set, wake_bit(number, adjustment));
        }
    }

    /// The entry's nonzero adjustments, as pairs of (semaphore number, adjustment). Four
    /// adjustments share a word, so words of 0 are skipped whole.
    pub(crate) fn adjustments(
        &self,
        set: Address,
        undo_entry: Address,
    ) -> impl Iterator<Item = (u32, i16)> {
        let words = (0..self.nsems(set).div_ceil(4))
            .filter(move |word| self.store.load(undo_entry + link::BODY + word) != 0);
        words
            .flat_map(|word| 4 * word..4 * word + 4)
            .map(move |number| (number, self.adjustment(undo_entry, number)))
            .filter(|&(_, adjustment)| adjustment != 0)
    }

    /// Whether it matters if other accounts' adjustments are applied before these operations or
    /// after them.
    ///
    /// If the operations cannot proceed, any such adjustment on their semaphores matters. If they
    /// can (`is_ready`), `undo_order_matters` decides.
    #[inline(always)]
    pub(super) fn depends_on_undo(
        &self,
        set: Address,
        ops: &[SemOp],
        undo_entry: Option<Address>,
        is_ready: bool,
    ) -> bool {
        for &op in ops {
            if self.sums_without(set, undo_entry, op.sem_num.into()) != [0, 0]
                && self.op_depends_on_undo(set, ops, op, undo_entry, is_ready)
            {
                return true;
            }
        }
        false
    }

    /// `depends_on_undo` for one operation. A call without `SEM_UNDO` has no `undo_entry`, but its
    /// task may still have an entry on the set. That entry is looked up here and left out, since
    /// the calling task is alive.
    fn op_depends_on_undo(
        &self,
        set: Address,
        ops: &[SemOp],
        op: SemOp,
        undo_entry: Option<Address>,
        is_ready: bool,
    ) -> bool {
        match self.sums_without(
            set,
            undo_entry.or_else(|| self.own_undo_entry(set)),
            op.sem_num.into(),
        ) {
            [0, 0] => false,
            sums => !is_ready || self.undo_order_matters(set, ops, op, sums),
        }
    }

    /// For `ops` that can proceed: whether applying other accounts' adjustments to `op`'s semaphore
    /// first could give another result than applying them afterwards. Those adjustments subtract at
    /// most `negative` and add at most `positive`. The order matters in four cases:
    ///
    /// - `op` waits for zero, and any adjustment could make the value nonzero.
    /// - Subtracting could take the value below 0 at some point during `ops`.
    /// - Adding could take the value above `MAX_VALUE` at some point during `ops`.
    /// - `ops` may unblock a waiter that would stay blocked if the adjustments came first: one that
    ///   waits for zero, when `ops` reach 0, or one that decrements, when an adjustment would
    ///   subtract.
    fn undo_order_matters(
        &self,
        set: Address,
        ops: &[SemOp],
        op: SemOp,
        [negative, positive]: [u32; 2],
    ) -> bool {
        let (number, start) = (op.sem_num.into(), self.value(set, op.sem_num.into()));
        let same = ops.iter().filter(|other| other.sem_num == op.sem_num);
        // The least and greatest values that the semaphore has during `ops`.
        let (_, low, high) = same.fold((start, start, start), |(value, low, high), op| {
            let value = value + i32::from(op.sem_op);
            (value, low.min(value), high.max(value))
        });
        let could_unblock = || {
            let queues = [QueueKind::Alter, QueueKind::Zero].map(|kind| {
                [
                    self.semaphore_queue(set, number, kind),
                    global_queue(set, kind),
                ]
            });
            queues
                .as_flattened()
                .iter()
                .flat_map(|queue| queue.iter(&self.store))
                .any(|waiter| {
                    let wanted = self.blocking_op(waiter);
                    wanted.sem_num == op.sem_num
                        && match wanted.sem_op {
                            0 => low == 0,
                            change => negative > 0 && high + i32::from(change) >= 0,
                        }
                })
        };
        op.sem_op == 0
            || (low as u32) < negative
            || ((MAX_VALUE - high) as u32) < positive
            || (self.store.get(set, object::WAITING) > 0
                && (negative > 0 || low == 0)
                && could_unblock())
    }

    /// The bits of `WAKE_MASK` for the adjustments that could unblock this waiter when applied, and
    /// whether another account already has such an adjustment. The caller must be the waiter's own
    /// task, since the account that is left out is the caller's.
    pub(crate) fn wake_mask(&self, set: Address, waiter: Address) -> (u64, bool) {
        let (ops, own) = (Ops::Stored(waiter), self.own_undo_entry(set));
        (0..self.op_count(ops))
            .map(|index| self.op(ops, index))
            .fold((0, false), |(bits, is_disputed), op| {
                let number = op.sem_num.into();
                let [negative, positive] = self.sums_without(set, own, number);
                match op.sem_op {
                    // An increment never blocks.
                    1.. => (bits, is_disputed),
                    // Only a negative adjustment can end a wait for zero.
                    0 => (bits | wake_bit(number, -1), is_disputed || negative != 0),
                    // Only a positive adjustment can unblock a decrement.
                    ..0 => (bits | wake_bit(number, 1), is_disputed || positive != 0),
                }
            })
    }

    /// Whether any account has an adjustment that matches these bits of `WAKE_MASK`.
    pub(super) fn has_adjustments(&self, set: Address, wake_mask: u64) -> bool {
        (0..self.nsems(set)).any(|number| {
            let mut sums = self
                .sums_without(set, None, number)
                .into_iter()
                .zip([-1, 1]);
            sums.any(|(sum, sign)| sum != 0 && wake_mask & wake_bit(number, sign) != 0)
        })
    }

    /// Whether each semaphore's two sums agree with the undo entries.
    pub(crate) fn are_adjustment_sums_correct(&self, set: Address) -> bool {
        (0..self.nsems(set)).all(|number| {
            let entries = link::list_of(set)
                .iter(&self.store)
                .filter(|&link| !self.is_waiter(link));
            let left = entries.fold(
                self.sums_without(set, None, number),
                |[negative, positive], undo_entry| {
                    let [own_negative, own_positive] =
                        split_by_sign(self.adjustment(undo_entry, number));
                    [
                        negative.wrapping_sub(own_negative),
                        positive.wrapping_sub(own_positive),
                    ]
                },
            );
            left == [0, 0]
        })
    }

    #[inline(always)]
    fn own_undo_entry(&self, set: Address) -> Option<Address> {
        self.find_entry(set, self.caller.undo_account()?)
    }

    /// A semaphore's negative and positive sums, leaving out this entry.
    #[inline(always)]
    fn sums_without(&self, set: Address, undo_entry: Option<Address>, number: u32) -> [u32; 2] {
        let [negative, positive] =
            split_by_sign(undo_entry.map_or(0, |undo_entry| self.adjustment(undo_entry, number)));
        let semaphore = self.semaphore(set, number);
        [
            self.store
                .get(semaphore, NEGATIVE_SUM)
                .wrapping_sub(negative),
            self.store
                .get(semaphore, POSITIVE_SUM)
                .wrapping_sub(positive),
        ]
    }
}
