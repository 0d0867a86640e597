//! Work too long for one transaction. It is recorded in the cell, and done in steps that can be repeated.

use crate::data::Words;
use crate::object::{INTENT, INTENT_SUBJECT};
use crate::{Address, Caller, Error, Ipc, Kind, Store, tie};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// Take apart an object that has left the registry.
    Remove = 1,
    /// Serve whichever of a set's waiters can go on.
    Serve,
    /// Apply the operations of the wait that is the subject. The detail counts those done.
    Apply,
    /// Clear every adjustment of the semaphore that is the subject.
    Forget,
    /// Set every semaphore from the block that is the subject. The detail is the PID.
    SetAll,
    /// Apply and drop the stake that is the subject. The detail is the PID.
    Undo,
    /// Offer a queue's last message to its receivers.
    Offer,
    /// Wake the senders that now fit.
    Admit,
    /// Have every waiter on a queue try again.
    Recall,
}

impl Intent {
    const ALL: [Self; 9] = {
        use Intent::*;
        [
            Remove, Serve, Apply, Forget, SetAll, Undo, Offer, Admit, Recall,
        ]
    };
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Ends a step, and records what must follow it.
    pub(crate) fn intend(&mut self, cell: Address, intent: Intent, subject: u32) {
        self.store.set_pair(cell, INTENT, intent as u32, subject);
        self.step(cell);
    }

    /// Ends a step of the intent. If that takes a commit, a kill would leave work to be finished, and
    /// so the waiters must be awake.
    pub(crate) fn step(&mut self, cell: Address) {
        if !self.store.has_room() {
            self.commit_step(cell);
        }
    }

    pub(crate) fn commit_step(&mut self, cell: Address) {
        self.rouse(cell, u64::MAX);
        self.store.commit();
    }

    /// Commits the last step.
    pub(crate) fn fulfil(&mut self, cell: Address) {
        self.store.set(cell, INTENT, 0);
        self.store.commit();
    }

    /// Each arm ends by recording the next intent, or none.
    #[inline(never)]
    pub(crate) fn carry_out(&mut self, cell: Address) {
        while let Some(&intent) =
            Intent::ALL.get((self.store.get(cell, INTENT) as usize).wrapping_sub(1))
        {
            let subject = self.store.get(cell, INTENT_SUBJECT);
            match intent {
                Intent::Remove => self.dismantle(cell),
                Intent::Serve => self.serve(cell, None),
                Intent::Apply => self.apply_in_steps(cell, subject),
                Intent::Forget => self.forget_adjustments(cell, subject),
                Intent::SetAll => self.copy_values(cell, subject),
                Intent::Undo => self.undo(cell, subject),
                Intent::Offer => self.offer(cell),
                Intent::Admit => self.admit_senders(cell),
                Intent::Recall => self.recall_waiters(cell),
            }
        }
    }

    fn dismantle(&mut self, cell: Address) {
        self.for_each(tie::ring_of(cell), |ipc, tie| {
            if !ipc.is_wait(tie) {
                ipc.untie(cell, tie);
            } else if ipc.is_pending(tie) {
                ipc.conclude(cell, tie, Err(Error::Removed));
            }
            ipc.store.commit();
        });
        match self.kind_of(cell) {
            Kind::Set => self.free_semaphores(cell),
            Kind::Queue => self.free_messages(cell),
            Kind::Segment => self.caller.release(self.id_of(cell)),
        }
        self.free_spares(cell);
        self.fulfil(cell);
    }
}
