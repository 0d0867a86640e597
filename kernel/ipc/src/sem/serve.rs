//! Who is served next, in the order that Linux serves them.
//!
//! Waits that would alter the set queue apart from those that only watch for zero. A wait of one operation
//! queues at its semaphore, and a compound one at the set. While any compound wait is pending, all that alter
//! queue at the set, so that they are served in one order.

use super::operate::{Ops, SemOp};
use super::{COMPOUND_WAITS, QUEUES, SET_QUEUES};
use crate::data::{Narrow, Ring, Words};
use crate::intent::Intent;
use crate::{Address, Caller, Ipc, Store, object, wait};

#[derive(Clone, Copy)]
pub enum Aim {
    Alter,
    Watch,
}

pub fn set_queue(set: Address, aim: Aim) -> Ring {
    wait::queue(set, Narrow::low(SET_QUEUES).plus(aim as u32))
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    pub(super) fn own_queue(&self, set: Address, number: u32, aim: Aim) -> Ring {
        wait::queue(
            self.semaphore(set, number),
            Narrow::low(QUEUES).plus(aim as u32),
        )
    }

    pub(super) fn queue_for(&self, set: Address, ops: &[SemOp]) -> Ring {
        match (ops, ops.iter().any(|op| op.sem_op != 0)) {
            ([op], false) => self.own_queue(set, op.sem_num.into(), Aim::Watch),
            ([op], true) if self.store.get(set, COMPOUND_WAITS) == 0 => {
                self.own_queue(set, op.sem_num.into(), Aim::Alter)
            }
            (_, false) => set_queue(set, Aim::Watch),
            (_, true) => set_queue(set, Aim::Alter),
        }
    }

    /// Serves the waiters after the operations in `cause`, or after any change at all.
    pub(crate) fn serve(&mut self, set: Address, cause: Option<Ops>) {
        if self.store.get(set, object::WAITING) > 0 {
            if cause.is_none() {
                // A killed caller may have left the queues half regrouped.
                self.move_waits(set);
            }
            self.serve_watchers(set, cause);
            if set_queue(set, Aim::Alter).first(&self.store).is_some() {
                self.serve_at_set(set);
            } else {
                self.for_each_touched(set, cause, |ipc, number, change| {
                    if change > 0 {
                        ipc.serve_at_semaphore(set, number);
                    }
                });
            }
            self.scatter(set);
        }
        self.fulfil(set);
    }

    /// Moves waits as the coming or going of compound ones requires.
    pub(crate) fn regroup(&mut self, set: Address) {
        if self.store.get(set, COMPOUND_WAITS) > 0
            || set_queue(set, Aim::Alter).first(&self.store).is_some()
        {
            self.intend(set, Intent::Serve, 0);
            self.move_waits(set);
            self.fulfil(set);
        }
    }

    fn move_waits(&mut self, set: Address) {
        self.gather(set);
        self.scatter(set);
    }

    /// Each semaphore's waits go ahead of those gathered so far.
    fn gather(&mut self, set: Address) {
        if self.store.get(set, COMPOUND_WAITS) == 0 {
            return;
        }
        for number in 0..self.set_size(set) {
            let queue = self.own_queue(set, number, Aim::Alter);
            while let Some(wait) = queue.last(&self.store) {
                queue.remove(&mut self.store, wait);
                self.join(set_queue(set, Aim::Alter), wait, Ring::push_front);
                self.step(set);
            }
        }
    }

    fn scatter(&mut self, set: Address) {
        let queue = set_queue(set, Aim::Alter);
        while let Some(wait) = queue
            .first(&self.store)
            .filter(|_| self.store.get(set, COMPOUND_WAITS) == 0)
        {
            queue.remove(&mut self.store, wait);
            let home = self.own_queue(set, self.op(Ops::Kept(wait), 0).sem_num.into(), Aim::Alter);
            self.join(home, wait, Ring::push_back);
            self.step(set);
        }
    }

    /// Visits each semaphore of `cause` with what was added to it, or else every one as if it had risen.
    fn for_each_touched(
        &mut self,
        set: Address,
        cause: Option<Ops>,
        mut visit: impl FnMut(&mut Self, u32, i16),
    ) {
        for index in 0..cause.map_or(self.set_size(set), |ops| self.op_count(ops)) {
            match cause.map(|ops| self.op(ops, index)) {
                Some(op) => visit(self, op.sem_num.into(), op.sem_op),
                None => visit(self, index, 1),
            }
        }
    }

    /// They go first, so that none misses a zero that the next waiter would end.
    fn serve_watchers(&mut self, set: Address, cause: Option<Ops>) {
        let mut is_any_zero = false;
        self.for_each_touched(set, cause, |ipc, number, _| {
            if ipc.value(set, number) == 0 {
                is_any_zero = true;
                ipc.for_each(ipc.own_queue(set, number, Aim::Watch), |ipc, wait| {
                    _ = ipc.try_wait(set, wait)
                });
            }
        });
        if is_any_zero {
            self.for_each(set_queue(set, Aim::Watch), |ipc, wait| {
                _ = ipc.try_wait(set, wait)
            });
        }
    }

    /// These waits all subtract, so none can help an earlier one, and none can go on at zero.
    fn serve_at_semaphore(&mut self, set: Address, number: u32) {
        let queue = self.own_queue(set, number, Aim::Alter);
        let mut next = queue.first(&self.store);
        while let Some(wait) = next.filter(|_| self.value(set, number) > 0) {
            next = queue.after(&self.store, wait);
            if let Some(Ok(())) = self.try_wait(set, wait) {
                self.serve_watchers(set, Some(Ops::Kept(wait)));
            }
        }
    }

    /// Any success may help an earlier wait, so the search starts again.
    fn serve_at_set(&mut self, set: Address) {
        let queue = set_queue(set, Aim::Alter);
        let mut next = queue.first(&self.store);
        while let Some(wait) = next {
            next = queue.after(&self.store, wait);
            if let Some(Ok(())) = self.try_wait(set, wait) {
                self.serve_watchers(set, Some(Ops::Kept(wait)));
                next = queue.first(&self.store);
            }
        }
    }
}
