//! Waiting, for a host that is not told of deaths and must look for them. A kernel needs none of this.

use crate::data::Words;
use crate::object::DOZERS;
use crate::{Address, Caller, Id, Ipc, Kind, SemOp, Store, Ticket, msg, tie, wait};

/// What came of [`Ipc::try_semop`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Attempt {
    /// The operations are applied.
    Done,
    /// They would have to wait.
    #[non_exhaustive]
    MustWait {
        /// Whether another account has an adjustment on one of their semaphores.
        is_disputed: bool,
        /// How many calls wait on the set already.
        waiters: u64,
    },
    /// The result depends on who is alive. Close the accounts of the dead, and call [`Ipc::semop`].
    InDoubt,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Whether no death can bring a pending wait its result, so that its caller need not look for one. If
    /// so, it is woken as soon as that stops being true, perhaps with no result.
    pub fn doze(&mut self, ticket: Ticket) -> bool {
        self.alone(|ipc| {
            let (cell, wait) = ipc
                .lock_wait(ticket)
                .ok()
                .filter(|&(_, wait)| ipc.is_pending(wait))?;
            let concerns = match ticket.object() {
                (Kind::Set, _) => ipc.concerns(cell, wait)?,
                _ => 1,
            };
            ipc.store
                .set(cell, DOZERS, ipc.store.get(cell, DOZERS) | concerns);
            Some(())
        })
        .is_some()
    }

    /// A number that is likely to change when these semaphores of a set do, or the length of a queue.
    /// It takes no lock, so a caller can spin on it.
    #[inline]
    pub fn glance(&self, kind: Kind, id: Id, ops: &[SemOp]) -> u64 {
        self.cell_at(kind.into(), id.index())
            .map_or(0, |cell| match kind {
                Kind::Set => ops.iter().fold(0, |sum: u64, op| {
                    sum.rotate_left(7) ^ self.glance_at_semaphore(cell, op.sem_num.into())
                }),
                _ => self.store.get(cell, msg::COUNT),
            })
    }

    /// Wakes every waiter, if one may be dozing with any of these concerns.
    #[inline(always)]
    pub(crate) fn rouse(&mut self, cell: Address, concerns: u64) {
        if self.store.get(cell, DOZERS) & concerns != 0 {
            self.rouse_all(cell);
        }
    }

    #[cold]
    fn rouse_all(&mut self, cell: Address) {
        self.store.set(cell, DOZERS, 0);
        for tie in tie::ring_of(cell).iter(&self.store) {
            if self.is_wait(tie) && self.is_pending(tie) {
                self.caller.wake(self.store.get(tie, wait::TOKEN));
            }
        }
    }
}
