//! A call that waits: its ticket, its place in a queue, and its result.

use crate::data::{Narrow, Ring, Wide, Words};
use crate::error::{Result, ensure};
use crate::tie::{self, BODY, WAIT_KEYS};
use crate::{Address, Caller, Error, Id, Ipc, Kind, Store, object};

/// How far a call that can wait has got.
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
    /// Make the call again: the queue has room, or has been changed. If it then fails with
    /// [`Error::Invalid`], Linux would say [`Error::Removed`].
    Retry,
    /// The wait is cancelled, and did nothing. Return `EINTR`, or `EAGAIN` for a timeout.
    Cancelled,
}

/// A wait. Once it has given any outcome but `Blocked`, or its account has closed, it is invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    kind: Kind,
    id: Id,
    key: u64,
}

impl Ticket {
    /// What it waits on.
    pub fn object(self) -> (Kind, Id) {
        (self.kind, self.id)
    }
}

const QUEUE_LINKS: u32 = BODY;
/// The queue that it is in while it is pending.
const QUEUE_OWNER: Narrow = Narrow::low(BODY + 1);
const QUEUE_HEAD: Narrow = Narrow::high(BODY + 1);
pub const TOKEN: Wide = Wide(BODY + 2);
/// `PENDING`, `DONE`, `RETRY` or an errno.
const STATE: Narrow = Narrow::low(BODY + 3);
pub const PID: Narrow = Narrow::high(BODY + 3);
/// The message that it was given.
pub const MESSAGE: Narrow = Narrow::low(BODY + 4);
/// The first word that each kind uses in its own way.
pub const OWN: u32 = BODY + 5;

const PENDING: u32 = 0;
const DONE: u32 = 1_000;
const RETRY: u32 = 1_001;

/// How a wait can end well.
#[derive(Clone, Copy)]
pub enum Ending {
    Done,
    Retry,
}

#[inline]
pub const fn queue(owner: Address, head: Narrow) -> Ring {
    Ring::new(owner, head, QUEUE_LINKS)
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// The result of a wait, or `Blocked` again if it has none. A receive needs a buffer as long as the one
    /// that it began with. It never allocates.
    pub fn collect(&mut self, ticket: Ticket, buffer: &mut [u8]) -> Result<Outcome> {
        self.redeem(ticket, buffer, Outcome::Blocked(ticket))
    }

    /// Ends a wait, after a signal or a timeout. If a result came first, this returns it, and it stands.
    pub fn cancel(&mut self, ticket: Ticket, buffer: &mut [u8]) -> Result<Outcome> {
        self.redeem(ticket, buffer, Outcome::Cancelled)
    }

    fn redeem(
        &mut self,
        ticket: Ticket,
        buffer: &mut [u8],
        if_pending: Outcome,
    ) -> Result<Outcome> {
        self.alone(|ipc| {
            let (cell, wait) = ipc.lock_wait(ticket)?;
            let result = match ipc.store.get(wait, STATE) {
                PENDING if if_pending != Outcome::Cancelled => return Ok(if_pending),
                PENDING => Ok(if_pending),
                DONE => Ok(ipc
                    .store
                    .link(wait, MESSAGE)
                    .map_or(Outcome::Done, |message| ipc.copy_out(message, buffer))),
                RETRY => {
                    ensure(ipc.holds(cell, ticket.id), Error::Removed).map(|()| Outcome::Retry)
                }
                errno => Err(Error::from_errno(errno)),
            };
            ipc.drop_wait(cell, wait);
            result
        })
    }

    /// Returns its object's cell too.
    pub(crate) fn lock_wait(&mut self, ticket: Ticket) -> Result<(Address, Address)> {
        let cell = self
            .cell_at(ticket.kind.into(), ticket.id.index())
            .ok_or(Error::Invalid)?;
        self.lock_object(cell);
        let wait = tie::tree_of(cell).find(&self.store, ticket.key);
        Ok((cell, wait.ok_or(Error::Invalid)?))
    }

    /// Makes a pending wait with `own_words` of zeros, or fails before it has written anything.
    pub(crate) fn begin_wait(
        &mut self,
        cell: Address,
        queue: Ring,
        own_words: u32,
    ) -> Result<(Address, Outcome)> {
        let serial = self.store.get(cell, object::LAST_SERIAL) + 1;
        let key = WAIT_KEYS + serial;
        let wait = self.tie(cell, key, self.caller.account(), OWN + own_words)?;
        self.store.set(cell, object::LAST_SERIAL, serial);
        self.store.add(cell, object::WAITING, 1);
        self.store.set(wait, TOKEN, self.caller.token());
        self.store.set(wait, PID, self.caller.pid());
        self.join(queue, wait, Ring::push_back);
        Ok((
            wait,
            Outcome::Blocked(Ticket {
                kind: self.kind_of(cell),
                id: self.id_of(cell),
                key,
            }),
        ))
    }

    /// Puts a wait that is in no queue at one end of this one.
    pub(crate) fn join(&mut self, queue: Ring, wait: Address, push: fn(Ring, &mut S, Address)) {
        self.store.set(wait, QUEUE_OWNER, queue.owner);
        self.store.set(wait, QUEUE_HEAD, queue.head.0);
        push(queue, &mut self.store, wait);
    }

    pub(crate) fn queue_of(&self, wait: Address) -> Ring {
        queue(
            self.store.get(wait, QUEUE_OWNER),
            Narrow(self.store.get(wait, QUEUE_HEAD)),
        )
    }

    pub(crate) fn is_pending(&self, wait: Address) -> bool {
        self.store.get(wait, STATE) == PENDING
    }

    /// If its task has died, ends the wait so that nothing is spent on it, as one step.
    pub(crate) fn pass_over_if_gone(&mut self, cell: Address, wait: Address) -> bool {
        let is_gone = self.caller.is_gone(self.store.get(wait, TOKEN));
        if is_gone {
            self.conclude(cell, wait, Err(Error::Interrupted));
            self.step(cell);
        }
        is_gone
    }

    /// Gives a pending wait its result. The wake-up comes before the commit, so a kill can cause a needless
    /// one but cannot lose one.
    pub(crate) fn conclude(&mut self, cell: Address, wait: Address, result: Result<Ending>) {
        self.leave(cell, wait);
        let state = match result {
            Ok(Ending::Done) => DONE,
            Ok(Ending::Retry) => RETRY,
            Err(error) => error.errno() as u32,
        };
        self.store.set(wait, STATE, state);
        self.caller.wake(self.store.get(wait, TOKEN));
    }

    pub(crate) fn drop_wait(&mut self, cell: Address, wait: Address) {
        let (was_pending, message) = (self.is_pending(wait), self.store.link(wait, MESSAGE));
        if was_pending {
            self.leave(cell, wait);
        }
        self.untie(cell, wait);
        if let Some(message) = message {
            self.give_block(cell, message);
        }
        if was_pending && self.kind_of(cell) == Kind::Set {
            self.regroup(cell);
        }
    }

    fn leave(&mut self, cell: Address, wait: Address) {
        self.queue_of(wait).remove(&mut self.store, wait);
        self.store.add(cell, object::WAITING, -1);
        if self.kind_of(cell) == Kind::Set {
            self.count_compound(cell, wait, -1);
        }
    }
}
