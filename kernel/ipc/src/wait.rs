//! Blocked calls. Each has a *waiter* record in the store, which sits in a wait queue until the
//! call has a result, and then holds the result until it is collected.

use crate::data::{FieldAccess, List, U32Field, U64Field};
use crate::error::{Result, ensure};
use crate::link::{self, BODY, FIRST_WAITER_ID};
use crate::{Address, Caller, Error, Id, Ipc, Kind, Store, object};

/// The state of a call that can block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a ticket must be collected or cancelled"]
#[non_exhaustive]
pub enum Outcome {
    /// The operations are applied, or the message is sent.
    Done,
    /// A message is in the buffer.
    Received {
        /// Its type.
        mtype: i64,
        /// How many bytes were copied.
        length: usize,
    },
    /// Sleep until [`Caller::wake`], and then [collect](Ipc::collect).
    Blocked(Ticket),
    /// Make the call again, because the message queue now has room or was changed by `IPC_SET`. If
    /// the new call fails with [`Error::Invalid`], report [`Error::Removed`], as Linux would.
    Retry,
    /// The call was cancelled, and had no effect. Return `EINTR`, or `EAGAIN` for a timeout.
    Cancelled,
}

/// Identifies a blocked call. It becomes invalid once [`Ipc::collect`] or [`Ipc::cancel`] has
/// returned anything but `Blocked` for it, or when the task's [account](Caller::account) is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    kind: Kind,
    id: Id,
    /// The waiter's `link::ID`.
    link_id: u64,
}

impl Ticket {
    /// The object that the call is blocked on.
    pub fn object(self) -> (Kind, Id) {
        (self.kind, self.id)
    }
}

// Fields of a waiter, after those that every link has.
/// Its pointers in its wait queue.
const QUEUE_NODE: u32 = BODY;
/// The record and field that hold the head of its wait queue, while it is *pending*: while its call
/// has no result.
const QUEUE_OWNER: U32Field = U32Field::low(BODY + 1);
const QUEUE_HEAD: U32Field = U32Field::high(BODY + 1);
/// Its task's [`Caller::token`].
pub const TOKEN: U64Field = U64Field(BODY + 2);
/// `PENDING`, `DONE`, `RETRY` or an errno.
const STATE: U32Field = U32Field::low(BODY + 3);
pub const PID: U32Field = U32Field::high(BODY + 3);
/// The message that was handed to a blocked receiver.
pub const MESSAGE: U32Field = U32Field::low(BODY + 4);
/// When a blocked `semop` last polled as a watcher: see `sem/watcher.rs`. It is 0 if the call has
/// never been a watcher or on standby.
pub const LAST_POLL: U32Field = U32Field::high(BODY + 4);
/// Where the fields of a `semop`, `msgsnd` or `msgrcv` begin.
pub const KIND_DATA: u32 = BODY + 5;

const PENDING: u32 = 0;
const DONE: u32 = 1_000;
const RETRY: u32 = 1_001;

/// The results of a blocked call that are not errors.
#[derive(Clone, Copy)]
pub enum Completion {
    Done,
    Retry,
}

/// The wait queue whose head is the field `head` of the record `owner`.
#[inline]
pub const fn wait_queue(owner: Address, head: U32Field) -> List {
    List::new(owner, head, QUEUE_NODE)
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Returns the result of a blocked call, or `Blocked` again if it has none yet. For `msgrcv`,
    /// `buffer` must be as long as the one that the call began with. It never allocates.
    pub fn collect(&mut self, ticket: Ticket, buffer: &mut [u8]) -> Result<Outcome> {
        self.take_result(ticket, buffer, Outcome::Blocked(ticket))
    }

    /// Cancels a blocked call, after a signal or a timeout. If the call has completed meanwhile,
    /// this returns its result instead, which the host must report.
    pub fn cancel(&mut self, ticket: Ticket, buffer: &mut [u8]) -> Result<Outcome> {
        self.take_result(ticket, buffer, Outcome::Cancelled)
    }

    /// Frees the waiter and returns its result. If it has none yet, this returns `if_pending`, and
    /// frees the waiter only if that is `Cancelled`.
    #[doc(hidden)]
    pub fn take_result(
        &mut self,
        ticket: Ticket,
        buffer: &mut (impl crate::Buffer + ?Sized),
        if_pending: Outcome,
    ) -> Result<Outcome> {
        self.transaction(|ipc| {
            let (header, waiter) = ipc.lock_waiter(ticket)?;
            let result = match ipc.store.get(waiter, STATE) {
                PENDING if if_pending != Outcome::Cancelled => return Ok(if_pending),
                PENDING => Ok(if_pending),
                DONE => (ipc.store.pointer(waiter, MESSAGE))
                    .map_or(Ok(Outcome::Done), |message| ipc.copy_out(message, buffer)),
                RETRY => {
                    ensure(ipc.has_id(header, ticket.id), Error::Removed).map(|()| Outcome::Retry)
                }
                errno => Err(Error::from_errno(errno)),
            };
            ipc.remove_waiter(header, waiter);
            result
        })
    }

    /// Locks the ticket's object, and returns its header and the waiter.
    pub(crate) fn lock_waiter(&mut self, ticket: Ticket) -> Result<(Address, Address)> {
        let header = self
            .header_at(ticket.kind.into(), ticket.id.index())
            .ok_or(Error::Invalid)?;
        self.lock_object(header);
        let waiter = link::tree_of(header).find(&self.store, ticket.link_id);
        Ok((header, waiter.ok_or(Error::Invalid)?))
    }

    /// Adds a waiter with `kind_words` zeroed words at `KIND_DATA` to the back of a wait queue, or
    /// fails before it has written anything. Returns the waiter, and the `Blocked` outcome for its
    /// call.
    pub(crate) fn add_waiter(
        &mut self,
        header: Address,
        queue: List,
        kind_words: u32,
    ) -> Result<(Address, Outcome)> {
        let serial = self.store.get(header, object::LAST_SERIAL) + 1;
        let link_id = FIRST_WAITER_ID + serial;
        let waiter = self.add_link(
            header,
            link_id,
            self.caller.account(),
            KIND_DATA + kind_words,
        )?;
        self.store.set(header, object::LAST_SERIAL, serial);
        self.store.add(header, object::WAITING, 1);
        self.store.set(waiter, TOKEN, self.caller.token());
        self.store.set(waiter, PID, self.caller.pid());
        self.enqueue_waiter(queue, waiter, List::push_back);
        Ok((
            waiter,
            Outcome::Blocked(Ticket {
                kind: self.kind_of(header),
                id: self.id_of(header),
                link_id,
            }),
        ))
    }

    /// Adds a waiter that is in no wait queue to `queue`, at the end that `push` chooses.
    pub(crate) fn enqueue_waiter(
        &mut self,
        queue: List,
        waiter: Address,
        push: fn(List, &mut S, Address),
    ) {
        self.store.set(waiter, QUEUE_OWNER, queue.owner);
        self.store.set(waiter, QUEUE_HEAD, queue.head.0);
        push(queue, &mut self.store, waiter);
    }

    pub(crate) fn wait_queue_of(&self, waiter: Address) -> List {
        wait_queue(
            self.store.get(waiter, QUEUE_OWNER),
            U32Field(self.store.get(waiter, QUEUE_HEAD)),
        )
    }

    pub(crate) fn is_pending(&self, waiter: Address) -> bool {
        self.store.get(waiter, STATE) == PENDING
    }

    /// If the waiter's task has died or is stopped, fails its call, so that it consumes no
    /// semaphore or message. Returns whether it did. This is one step of an intent.
    pub(crate) fn interrupt_if_dead_or_stopped(
        &mut self,
        header: Address,
        waiter: Address,
    ) -> bool {
        let is_gone = self.caller.is_gone(self.store.get(waiter, TOKEN));
        if is_gone {
            self.complete_waiter(header, waiter, Err(Error::Interrupted));
            self.end_step(header);
        }
        is_gone
    }

    /// Gives a waiter its result and wakes its task. The wake-up comes before the commit, so
    /// killing the calling task can cause a spurious wake-up but cannot lose one.
    pub(crate) fn complete_waiter(
        &mut self,
        header: Address,
        waiter: Address,
        result: Result<Completion>,
    ) {
        self.dequeue_waiter(header, waiter);
        let state = match result {
            Ok(Completion::Done) => DONE,
            Ok(Completion::Retry) => RETRY,
            Err(error) => error.errno() as u32,
        };
        self.store.set(waiter, STATE, state);
        self.caller.wake(self.store.get(waiter, TOKEN));
        if self.kind_of(header) == Kind::Set {
            self.hand_over_watch(header, waiter);
        }
    }

    /// Frees a waiter, pending or complete, with any message that it was handed.
    pub(crate) fn remove_waiter(&mut self, header: Address, waiter: Address) {
        let (was_pending, message) = (self.is_pending(waiter), self.store.pointer(waiter, MESSAGE));
        if was_pending {
            self.dequeue_waiter(header, waiter);
        }
        self.remove_link(header, waiter);
        if let Some(message) = message {
            self.free_block(header, message);
        }
        if self.kind_of(header) == Kind::Set {
            self.hand_over_watch(header, waiter);
            if was_pending {
                self.requeue_waiters(header);
            }
        }
    }

    fn dequeue_waiter(&mut self, header: Address, waiter: Address) {
        self.wait_queue_of(waiter).remove(&mut self.store, waiter);
        self.store.add(header, object::WAITING, -1);
        if self.kind_of(header) == Kind::Set {
            self.count_complex(header, waiter, -1);
        }
    }
}
