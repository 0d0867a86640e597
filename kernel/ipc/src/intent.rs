//! Intents. An *intent* is a note, in an object's header, of work that is too long for one
//! transaction. A header has room for one.
//!
//! The work is first recorded in the object's header, and then done in steps. Each step either is
//! safe to repeat or records that it is done, so if the caller is killed, whoever locks the object
//! next runs the intent again.

use crate::data::FieldAccess;
use crate::object::{INTENT, INTENT_ARGUMENT};
use crate::{Address, Caller, Error, Ipc, Kind, Store, link};

/// Unfinished work on an object. The discriminant is stored in `INTENT`, where 0 means none. Below,
/// "the argument" is `INTENT_ARGUMENT` and "the data" is `INTENT_DATA`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// Free an object that has been taken out of the registry.
    Remove = 1,
    /// Complete every blocked `semop` on the set that can now proceed.
    CompletePending,
    /// Apply a list of operations. The argument is the record that holds them, and the data counts
    /// those already applied.
    Apply,
    /// For `SETVAL`, clear every undo adjustment of one semaphore. The argument is the semaphore's
    /// number.
    ClearAdjustments,
    /// For `SETALL`, set every semaphore. The argument is a block of values, and the data is the
    /// PID for `sempid`.
    SetAll,
    /// Apply an undo entry and remove it. The argument is the entry, and the data is the PID for
    /// `sempid`.
    Undo,
    /// Hand the queue's newest message to a blocked receiver.
    PipelinedSend,
    /// Wake the blocked senders whose messages now fit.
    WakeSenders,
    /// After `IPC_SET`, make the queue's waiters repeat their calls.
    RetryWaiters,
}

impl Intent {
    const ALL: [Self; 9] = {
        use Intent::*;
        [
            Remove,
            CompletePending,
            Apply,
            ClearAdjustments,
            SetAll,
            Undo,
            PipelinedSend,
            WakeSenders,
            RetryWaiters,
        ]
    };
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Records the work that must follow, and ends the current step.
    pub(crate) fn set_intent(&mut self, header: Address, intent: Intent, argument: u32) {
        self.store.set_pair(header, INTENT, intent as u32, argument);
        self.end_step(header);
    }

    /// Ends a step, and commits if the transaction has no room for another.
    pub(crate) fn end_step(&mut self, header: Address) {
        if !self.store.has_room() {
            self.commit_step(header);
        }
    }

    /// Commits in the middle of an intent. If this task is killed after the commit, another must
    /// finish the work. So this first wakes the waiters that are asleep and not polling (see
    /// `poll.rs`): they will lock the object again, and find the intent.
    pub(crate) fn commit_step(&mut self, header: Address) {
        self.wake_to_resume_polling(header, u64::MAX);
        self.store.commit();
    }

    /// Marks the work as finished, and commits.
    pub(crate) fn clear_intent(&mut self, header: Address) {
        self.store.set(header, INTENT, 0);
        self.store.commit();
    }

    /// Runs the object's intent to its end. Each arm finishes by setting the next intent, or by
    /// clearing it.
    #[inline(never)]
    pub(crate) fn run_intent(&mut self, header: Address) {
        while let Some(&intent) =
            Intent::ALL.get((self.store.get(header, INTENT) as usize).wrapping_sub(1))
        {
            let argument = self.store.get(header, INTENT_ARGUMENT);
            match intent {
                Intent::Remove => self.free_object(header),
                Intent::CompletePending => self.complete_pending(header, None),
                Intent::Apply => self.apply_in_steps(header, argument),
                Intent::ClearAdjustments => self.clear_adjustments(header, argument),
                Intent::SetAll => self.copy_values(header, argument),
                Intent::Undo => self.undo(header, argument),
                Intent::PipelinedSend => self.pipelined_send(header),
                Intent::WakeSenders => self.wake_senders(header),
                Intent::RetryWaiters => self.retry_waiters(header),
            }
        }
    }

    /// Fails the waiters with `EIDRM` and frees the object, as `freeary`, `freeque` and
    /// `shm_destroy`. The header remains, and so does each waiter until its result is collected.
    fn free_object(&mut self, header: Address) {
        self.for_each(link::list_of(header), |ipc, link| {
            if !ipc.is_waiter(link) {
                ipc.remove_link(header, link);
            } else if ipc.is_pending(link) {
                ipc.complete_waiter(header, link, Err(Error::Removed));
            }
            ipc.store.commit();
        });
        match self.kind_of(header) {
            Kind::Set => self.free_semaphores(header),
            Kind::Queue => self.free_messages(header),
            Kind::Segment => self.caller.release(self.id_of(header)),
        }
        self.free_spares(header);
        self.clear_intent(header);
    }
}
