//! Support for a host that is not told when a task dies, and so must poll for deaths. A kernel
//! needs none of this.
//!
//! A blocked `semop` may be waiting for a semaphore that a dead task took with `SEM_UNDO`. It
//! proceeds only once someone notices the death and closes that task's account. These methods let
//! the host poll only while that could happen.
//!
//! A waiter that *polls* wakes at intervals to look for dead tasks. One that has *stopped polling*
//! sleeps until [`Caller::wake`].

use crate::data::FieldAccess;
use crate::object::WAKE_MASK;
use crate::{Address, Caller, Id, Ipc, Kind, SemOp, Store, Ticket, link, msg, wait};

/// The result of [`Ipc::try_semop`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Attempt {
    /// The operations are applied.
    Done,
    /// The operations would have to wait, and nothing was applied.
    #[non_exhaustive]
    MustWait {
        /// Whether another account has an undo adjustment on one of the semaphores in the call, so
        /// that the death of that account's task might unblock the call.
        is_disputed: bool,
        /// How many calls wait on the set already.
        waiters: u64,
    },
    /// Nothing was applied, because the result depends on whether another task is alive. Close the
    /// accounts of dead tasks, and call [`Ipc::semop`].
    InDoubt,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Asks whether a waiting task may stop polling for dead tasks, and sleep until it is woken. It
    /// may if its call has no result yet, and no task's death could complete the call. A kernel,
    /// which is told of deaths, never polls and does not need this.
    ///
    /// This is not a pure query: a result of true is recorded in the object. The task is then woken
    /// as soon as a death could matter again, even though its call has no result yet.
    pub fn can_block(&mut self, ticket: Ticket) -> bool {
        self.transaction(|ipc| {
            let (header, waiter) = ipc.lock_pending_waiter(ticket)?;
            let (wake_mask, is_disputed) = match ticket.object() {
                (Kind::Set, _) => ipc.wake_mask(header, waiter),
                // A message queue has no undo adjustments. Any bit will do, since `commit_step`
                // tests them all.
                _ => (1, false),
            };
            (!is_disputed).then(|| ipc.add_to_wake_mask(header, wake_mask))
        })
        .is_some()
    }

    /// Like `lock_waiter`, but only for a call that has no result yet.
    pub(crate) fn lock_pending_waiter(&mut self, ticket: Ticket) -> Option<(Address, Address)> {
        let locked = self.lock_waiter(ticket).ok();
        locked.filter(|&(_, waiter)| self.is_pending(waiter))
    }

    pub(crate) fn add_to_wake_mask(&mut self, header: Address, bits: u64) {
        let old = self.store.get(header, WAKE_MASK);
        self.store.set(header, WAKE_MASK, old | bits);
    }

    /// A number that is likely to change when the semaphores in `ops` do, or when a queue's length
    /// does. It takes no lock, so a caller can spin on it.
    #[inline]
    pub fn change_hint(&self, kind: Kind, id: Id, ops: &[SemOp]) -> u64 {
        self.header_at(kind.into(), id.index())
            .map_or(0, |header| match kind {
                Kind::Set => ops.iter().fold(0, |sum: u64, op| {
                    sum.rotate_left(7) ^ self.semaphore_change_hint(header, op.sem_num.into())
                }),
                _ => self.store.get(header, msg::QNUM),
            })
    }

    /// Wakes all the object's pending waiters if its `WAKE_MASK` has any of these bits, which means
    /// that one of them has stopped polling and must start again.
    #[inline(always)]
    pub(crate) fn wake_to_resume_polling(&mut self, header: Address, wake_mask: u64) {
        if self.store.get(header, WAKE_MASK) & wake_mask != 0 {
            self.wake_all(header);
        }
    }

    #[cold]
    fn wake_all(&mut self, header: Address) {
        self.store.set(header, WAKE_MASK, 0);
        for link in link::list_of(header).iter(&self.store) {
            if self.is_waiter(link) && self.is_pending(link) {
                self.caller.wake(self.store.get(link, wait::TOKEN));
            }
        }
    }
}
