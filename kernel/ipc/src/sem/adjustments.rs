//! Undo adjustments, and what they could do to others. One below zero is a *debt*, and one above a *credit*.

use super::operate::{Ops, SemOp};
use super::serve::{Aim, set_queue};
use super::{CREDIT, DEBT, MOST_VALUE};
use crate::data::Words;
use crate::{Address, Caller, Ipc, Store, object, tie};

#[inline(always)]
fn debt_and_credit(adjustment: i16) -> [u32; 2] {
    [-i32::from(adjustment), adjustment.into()].map(|part| part.max(0) as u32)
}

/// The bit of `DOZERS` for a semaphore's debts, or for its credits.
#[inline(always)]
fn concern(number: u32, adjustment: i16) -> u64 {
    1 << (number % 32 + if adjustment < 0 { 32 } else { 0 })
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    #[inline(always)]
    pub(super) fn adjustment(&self, stake: Address, number: u32) -> i16 {
        self.store.short(stake + tie::BODY, number) as i16
    }

    #[inline(always)]
    pub(super) fn set_adjustment(
        &mut self,
        set: Address,
        stake: Address,
        number: u32,
        adjustment: i16,
    ) {
        let [debt, credit] = self.sums_without(set, Some(stake), number);
        let [own_debt, own_credit] = debt_and_credit(adjustment);
        self.store.set_pair(
            self.semaphore(set, number),
            DEBT,
            debt.wrapping_add(own_debt),
            credit.wrapping_add(own_credit),
        );
        self.store
            .set_short(stake + tie::BODY, number, adjustment as u16);
        if adjustment != 0 {
            self.rouse(set, concern(number, adjustment));
        }
    }

    /// Each that is not 0, with its semaphore.
    pub(crate) fn adjustments(
        &self,
        set: Address,
        stake: Address,
    ) -> impl Iterator<Item = (u32, i16)> {
        let words = (0..self.set_size(set).div_ceil(4))
            .filter(move |word| self.store.load(stake + tie::BODY + word) != 0);
        words
            .flat_map(|word| 4 * word..4 * word + 4)
            .map(move |number| (number, self.adjustment(stake, number)))
            .filter(|&(_, adjustment)| adjustment != 0)
    }

    /// Whether it matters if others' adjustments are applied before these operations or after. Where they
    /// can go, it does not if no value comes within reach of a bound and no waiter is affected.
    #[inline(always)]
    pub(super) fn is_disputed(
        &self,
        set: Address,
        ops: &[SemOp],
        stake: Option<Address>,
        can_go: bool,
    ) -> bool {
        for &op in ops {
            if self.sums_without(set, stake, op.sem_num.into()) != [0, 0]
                && self.is_op_disputed(set, ops, op, stake, can_go)
            {
                return true;
            }
        }
        false
    }

    fn is_op_disputed(
        &self,
        set: Address,
        ops: &[SemOp],
        op: SemOp,
        stake: Option<Address>,
        can_go: bool,
    ) -> bool {
        match self.sums_without(
            set,
            stake.or_else(|| self.own_stake(set)),
            op.sem_num.into(),
        ) {
            [0, 0] => false,
            sums => !can_go || self.is_within_reach(set, ops, op, sums),
        }
    }

    fn is_within_reach(
        &self,
        set: Address,
        ops: &[SemOp],
        op: SemOp,
        [debt, credit]: [u32; 2],
    ) -> bool {
        let (number, start) = (op.sem_num.into(), self.value(set, op.sem_num.into()));
        let same = ops.iter().filter(|other| other.sem_num == op.sem_num);
        let (_, low, high) = same.fold((start, start, start), |(value, low, high), op| {
            let value = value + i32::from(op.sem_op);
            (value, low.min(value), high.max(value))
        });
        let could_serve = || {
            let own = [Aim::Alter, Aim::Watch]
                .map(|aim| [self.own_queue(set, number, aim), set_queue(set, aim)]);
            own.as_flattened()
                .iter()
                .flat_map(|queue| queue.iter(&self.store))
                .any(|wait| {
                    let wanted = self.stopping_op(wait);
                    wanted.sem_num == op.sem_num
                        && match wanted.sem_op {
                            0 => low == 0,
                            change => debt > 0 && high + i32::from(change) >= 0,
                        }
                })
        };
        op.sem_op == 0
            || (low as u32) < debt
            || ((MOST_VALUE - high) as u32) < credit
            || (self.store.get(set, object::WAITING) > 0 && (debt > 0 || low == 0) && could_serve())
    }

    /// The bits of `DOZERS` for what could help a wait, or `None` if another account has such an adjustment.
    pub(crate) fn concerns(&self, set: Address, wait: Address) -> Option<u64> {
        let (ops, own) = (Ops::Kept(wait), self.own_stake(set));
        (0..self.op_count(ops))
            .map(|index| self.op(ops, index))
            .try_fold(0, |bits, op| {
                let number = op.sem_num.into();
                match (op.sem_op, self.sums_without(set, own, number)) {
                    (1.., _) => Some(bits),
                    (0, [0, _]) => Some(bits | concern(number, -1)),
                    (..0, [_, 0]) => Some(bits | concern(number, 1)),
                    _ => None,
                }
            })
    }

    pub(crate) fn are_adjustments_summed(&self, set: Address) -> bool {
        (0..self.set_size(set)).all(|number| {
            let stakes = tie::ring_of(set)
                .iter(&self.store)
                .filter(|&tie| !self.is_wait(tie));
            let left = stakes.fold(
                self.sums_without(set, None, number),
                |[debt, credit], stake| {
                    let [own_debt, own_credit] = debt_and_credit(self.adjustment(stake, number));
                    [debt.wrapping_sub(own_debt), credit.wrapping_sub(own_credit)]
                },
            );
            left == [0, 0]
        })
    }

    #[inline(always)]
    fn own_stake(&self, set: Address) -> Option<Address> {
        self.find_stake(set, self.caller.undo_account()?)
    }

    /// A semaphore's debt and credit, less those of this stake.
    #[inline(always)]
    fn sums_without(&self, set: Address, stake: Option<Address>, number: u32) -> [u32; 2] {
        let [debt, credit] =
            debt_and_credit(stake.map_or(0, |stake| self.adjustment(stake, number)));
        let semaphore = self.semaphore(set, number);
        [
            self.store.get(semaphore, DEBT).wrapping_sub(debt),
            self.store.get(semaphore, CREDIT).wrapping_sub(credit),
        ]
    }
}
