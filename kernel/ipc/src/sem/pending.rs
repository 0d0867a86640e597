//! The queues of blocked `semop` calls, and completing those calls in the order that Linux does.
//!
//! The set and each of its semaphores have two queues: one for calls that alter a value, and one
//! for calls that only wait for zero. As in Linux, the set's two are the *global* queues. A call of
//! one operation waits in its semaphore's queue. A *complex* call, of several operations, waits in
//! a global queue. While any complex call is blocked, the queues are *merged*: every call that
//! alters a value waits in the global queue, so that those calls keep one order.

use super::semop::{Ops, SemOp};
use super::{COMPLEX_COUNT, GLOBAL_QUEUES, QUEUES};
use crate::data::{FieldAccess, List, U32Field};
use crate::intent::Intent;
use crate::{Address, Caller, Ipc, Store, object, wait};

#[derive(Clone, Copy)]
pub enum QueueKind {
    /// Calls that change a value: Linux's `pending_alter`.
    Alter,
    /// Calls that only wait for zero: Linux's `pending_const`.
    Zero,
}

pub fn global_queue(set: Address, kind: QueueKind) -> List {
    wait::wait_queue(set, U32Field::low(GLOBAL_QUEUES).plus(kind as u32))
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    pub(super) fn semaphore_queue(&self, set: Address, number: u32, kind: QueueKind) -> List {
        wait::wait_queue(
            self.semaphore(set, number),
            U32Field::low(QUEUES).plus(kind as u32),
        )
    }

    /// The queue in which a call with these operations waits.
    pub(super) fn queue_for(&self, set: Address, ops: &[SemOp]) -> List {
        match (ops, ops.iter().any(|op| op.sem_op != 0)) {
            ([op], false) => self.semaphore_queue(set, op.sem_num.into(), QueueKind::Zero),
            ([op], true) if self.store.get(set, COMPLEX_COUNT) == 0 => {
                self.semaphore_queue(set, op.sem_num.into(), QueueKind::Alter)
            }
            (_, false) => global_queue(set, QueueKind::Zero),
            (_, true) => global_queue(set, QueueKind::Alter),
        }
    }

    /// Completes the waiters that the operations in `cause` have unblocked, as `do_smart_update`.
    /// With no `cause`, any semaphore may have changed.
    pub(crate) fn complete_pending(&mut self, set: Address, cause: Option<Ops>) {
        if self.store.get(set, object::WAITING) > 0 {
            if cause.is_none() {
                // A killed caller may have left the queues half merged.
                self.merge_or_unmerge_queues(set);
            }
            self.complete_zero_waiters(set, cause);
            if global_queue(set, QueueKind::Alter)
                .first(&self.store)
                .is_some()
            {
                self.update_global_queue(set);
            } else {
                self.for_each_touched(set, cause, |ipc, number, change| {
                    if change > 0 {
                        ipc.update_semaphore_queue(set, number);
                    }
                });
            }
            self.unmerge_queues(set);
        }
        self.clear_intent(set);
    }

    /// Merges or unmerges the queues, after a complex call has blocked or has stopped waiting.
    pub(crate) fn requeue_waiters(&mut self, set: Address) {
        if self.store.get(set, COMPLEX_COUNT) > 0
            || global_queue(set, QueueKind::Alter)
                .first(&self.store)
                .is_some()
        {
            // If this task is killed halfway, `complete_pending` finishes moving the waiters.
            self.set_intent(set, Intent::CompletePending, 0);
            self.merge_or_unmerge_queues(set);
            self.clear_intent(set);
        }
    }

    fn merge_or_unmerge_queues(&mut self, set: Address) {
        self.merge_queues(set);
        self.unmerge_queues(set);
    }

    /// If a complex call is blocked, moves each semaphore's altering waiters to the front of the
    /// global queue. As Linux's `merge_queues`.
    fn merge_queues(&mut self, set: Address) {
        if self.store.get(set, COMPLEX_COUNT) == 0 {
            return;
        }
        for number in 0..self.nsems(set) {
            let queue = self.semaphore_queue(set, number, QueueKind::Alter);
            while let Some(waiter) = queue.last(&self.store) {
                queue.remove(&mut self.store, waiter);
                self.enqueue_waiter(
                    global_queue(set, QueueKind::Alter),
                    waiter,
                    List::push_front,
                );
                self.end_step(set);
            }
        }
    }

    /// If no complex call is blocked, moves the altering waiters back to their semaphores. As
    /// Linux's `unmerge_queues`.
    fn unmerge_queues(&mut self, set: Address) {
        let queue = global_queue(set, QueueKind::Alter);
        while let Some(waiter) = queue
            .first(&self.store)
            .filter(|_| self.store.get(set, COMPLEX_COUNT) == 0)
        {
            queue.remove(&mut self.store, waiter);
            let home = self.semaphore_queue(
                set,
                self.op(Ops::Stored(waiter), 0).sem_num.into(),
                QueueKind::Alter,
            );
            self.enqueue_waiter(home, waiter, List::push_back);
            self.end_step(set);
        }
    }

    /// Visits each semaphore that `cause` operates on, with its number and the operation's
    /// `sem_op`. With no `cause`, it visits every semaphore as if it had been raised.
    fn for_each_touched(
        &mut self,
        set: Address,
        cause: Option<Ops>,
        mut visit: impl FnMut(&mut Self, u32, i16),
    ) {
        for index in 0..cause.map_or(self.nsems(set), |ops| self.op_count(ops)) {
            match cause.map(|ops| self.op(ops, index)) {
                Some(op) => visit(self, op.sem_num.into(), op.sem_op),
                None => visit(self, index, 1),
            }
        }
    }

    /// Completes the calls that only wait for zero, as `do_smart_wakeup_zero`. It runs before any
    /// altering waiter is tried, since such a waiter could make the value nonzero again.
    fn complete_zero_waiters(&mut self, set: Address, cause: Option<Ops>) {
        let mut is_any_zero = false;
        self.for_each_touched(set, cause, |ipc, number, _| {
            if ipc.value(set, number) == 0 {
                is_any_zero = true;
                ipc.for_each(
                    ipc.semaphore_queue(set, number, QueueKind::Zero),
                    |ipc, waiter| _ = ipc.try_complete(set, waiter),
                );
            }
        });
        if is_any_zero {
            self.for_each(global_queue(set, QueueKind::Zero), |ipc, waiter| {
                _ = ipc.try_complete(set, waiter)
            });
        }
    }

    /// As `update_queue` for one semaphore. These waiters all subtract, since an increment never
    /// blocks. So completing one cannot unblock an earlier one, and none can proceed once the value
    /// is 0.
    fn update_semaphore_queue(&mut self, set: Address, number: u32) {
        let queue = self.semaphore_queue(set, number, QueueKind::Alter);
        let mut next = queue.first(&self.store);
        while let Some(waiter) = next.filter(|_| self.value(set, number) > 0) {
            next = queue.after(&self.store, waiter);
            if let Some(Ok(())) = self.try_complete(set, waiter) {
                self.complete_zero_waiters(set, Some(Ops::Stored(waiter)));
            }
        }
    }

    /// As `update_queue` for the whole set. Completing one waiter may unblock an earlier one, so
    /// the scan then starts again.
    fn update_global_queue(&mut self, set: Address) {
        let queue = global_queue(set, QueueKind::Alter);
        let mut next = queue.first(&self.store);
        while let Some(waiter) = next {
            next = queue.after(&self.store, waiter);
            if let Some(Ok(())) = self.try_complete(set, waiter) {
                self.complete_zero_waiters(set, Some(Ops::Stored(waiter)));
                next = queue.first(&self.store);
            }
        }
    }
}
