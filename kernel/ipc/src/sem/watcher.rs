//! Lets one of a set's waiters poll for dead tasks on behalf of all (see `poll.rs`).
//!
//! That waiter is the *watcher*. The others that a death could unblock are on *standby*: they
//! record which adjustments matter to them, and sleep. When the watcher stops waiting, the newest
//! waiter on standby is woken to take over. It is the one that is likely to wait longest.
//!
//! The watcher's own task may be killed or stopped. So it records the time of each poll, and any
//! waiter that finds that time too old takes over.
//!
//! A host that shares the store need not keep these fields up to date. They then look like those of
//! a watcher that was killed.

use super::adjustments::wake_bit;
use super::{LAST_POLL, WATCHED, WATCHER};
use crate::data::FieldAccess;
use crate::object::WAITING;
use crate::wait::IS_ON_STANDBY;
use crate::{Address, Caller, Ipc, Kind, Link, Store, Ticket, link, wait};

/// What a blocked call must do until it next calls [`Ipc::watch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// Sleep until woken, as when [`Ipc::can_block`] is true.
    Sleep,
    /// Close the accounts of the dead tasks that have these adjustments, and ask again after a short
    /// sleep.
    Poll(Watched),
    /// Another waiter polls. Ask again when woken, and now and then in case that waiter has died.
    Standby {
        /// How many calls wait on the set.
        waiters: u64,
    },
}

/// The undo adjustments that could unblock a waiter, in the form of `WAKE_MASK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watched(u64);

impl Watched {
    /// Whether the link is such an adjustment.
    pub fn includes(self, link: Link) -> bool {
        matches!(link, Link::Undo { number, adjustment } if self.0 & wake_bit(number.into(), adjustment) != 0)
    }
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Like [`can_block`](Self::can_block), but lets only one of a set's waiters
    /// poll. A watcher that has not called this for `timeout` is replaced. `now` is from a monotonic
    /// clock with the same unit, and may wrap around.
    #[doc(hidden)]
    pub fn watch(&mut self, ticket: Ticket, now: u32, timeout: u32) -> Watch {
        if ticket.object().0 != Kind::Set {
            return match self.can_block(ticket) {
                true => Watch::Sleep,
                false => Watch::Poll(Watched(0)),
            };
        }
        self.transaction(|ipc| {
            let Some((set, waiter)) = ipc.lock_pending_waiter(ticket) else {
                return Watch::Poll(Watched(0));
            };
            let watcher = ipc.store.pointer(set, WATCHER);
            let (own, is_disputed) = ipc.wake_mask(set, waiter);
            if watcher != Some(waiter) && !is_disputed {
                ipc.add_to_wake_mask(set, own);
                return Watch::Sleep;
            }
            let (watched, waiters) = (
                ipc.store.get(set, WATCHED) | own,
                ipc.store.get(set, WAITING),
            );
            ipc.store.set(set, WATCHED, watched);
            let is_recent = now.wrapping_sub(ipc.store.get(set, LAST_POLL)) < timeout;
            if watcher.is_some_and(|watcher| watcher != waiter) && is_recent {
                ipc.store.set(waiter, IS_ON_STANDBY, 1);
                return Watch::Standby { waiters };
            }
            if !is_disputed && (waiters == 1 || !ipc.has_adjustments(set, watched)) {
                // The next such adjustment wakes every waiter, including those on standby.
                ipc.add_to_wake_mask(set, watched);
                ipc.store.set(set, WATCHER, 0);
                ipc.store.set(set, WATCHED, 0);
                return Watch::Sleep;
            }
            ipc.store.set_pair(set, WATCHER, waiter, now);
            Watch::Poll(Watched(watched))
        })
    }

    /// If this waiter, which is no longer pending, was the watcher, wakes another to take over.
    #[inline]
    pub(crate) fn hand_over_watch(&mut self, set: Address, waiter: Address) {
        if self.store.get(set, WATCHER) == waiter {
            self.choose_watcher(set);
        }
    }

    #[cold]
    fn choose_watcher(&mut self, set: Address) {
        let can_take_over = |&link: &Address| {
            self.is_waiter(link)
                && self.is_pending(link)
                && self.store.get(link, IS_ON_STANDBY) != 0
                && !self.caller.is_gone(self.store.get(link, wait::TOKEN))
        };
        let next = link::list_of(set)
            .iter_backwards(&self.store)
            .find(can_take_over);
        match next {
            Some(next) => {
                self.store.set(set, WATCHER, next);
                self.caller.wake(self.store.get(next, wait::TOKEN));
            }
            None => self.store.set(set, WATCHER, 0),
        }
    }
}
