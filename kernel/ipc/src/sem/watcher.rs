//! Lets two of a set's waiters poll for dead tasks on behalf of all (see `poll.rs`).
//!
//! Those are the *watchers*. They are of different processes, so that one is left if the other is
//! killed or stopped. The other waiters that a death could unblock are on *standby*: they record
//! which adjustments matter to them, and sleep. When a watcher stops waiting, the newest waiter on
//! standby is woken to take over. It is the one that is likely to wait longest.
//!
//! A watcher records the time of each poll. If that time is too old, the other watcher chooses a
//! successor, or a waiter on standby that happens to wake takes over.
//!
//! A host that shares the store need not keep these fields up to date. They then look like those of
//! a watcher that was killed.

use super::adjustments::wake_bit;
use super::{WATCHED, WATCHERS};
use crate::data::FieldAccess;
use crate::object::WAITING;
use crate::wait::LAST_POLL;
use crate::{Address, Caller, Ipc, Kind, Link, Store, Ticket, link, wait};

/// What a blocked call must do until it next calls [`Ipc::watch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// Sleep until woken, as when [`Ipc::can_block`] is true.
    Sleep,
    /// Close the accounts of the dead tasks that have these adjustments, and ask again after a short
    /// sleep.
    Poll(Watched),
    /// Other waiters poll. Ask again when woken, and now and then in case they have died.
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
    /// Like [`can_block`](Self::can_block), but lets only two of a set's waiters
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
            let role = ipc.role_of(set, waiter);
            let (own, is_disputed) = ipc.wake_mask(set, waiter);
            if role.is_none() && !is_disputed {
                ipc.add_to_wake_mask(set, own);
                return Watch::Sleep;
            }
            let (watched, waiters) = (
                ipc.store.get(set, WATCHED) | own,
                ipc.store.get(set, WAITING),
            );
            ipc.store.set(set, WATCHED, watched);
            // The time is never 0, which `LAST_POLL` keeps for another meaning.
            let now = now | 1;
            ipc.store.set(waiter, LAST_POLL, now);
            let was_stale = WATCHERS.map(|field| {
                let last_poll = ipc
                    .store
                    .pointer(set, field)
                    .map(|one| ipc.store.get(one, LAST_POLL));
                // Another caller may have read the clock later, and so be a little ahead.
                let is_stale = last_poll
                    .is_some_and(|time| (now.wrapping_sub(time) as i32).unsigned_abs() >= timeout);
                if is_stale {
                    ipc.store.set(set, field, 0);
                }
                is_stale
            });
            let is_open = |&role: &usize| {
                ipc.store.get(set, WATCHERS[role]) == 0 && ipc.can_watch(set, role, waiter)
            };
            let Some(role) = role.or_else(|| (0..2).find(is_open)) else {
                return Watch::Standby { waiters };
            };
            if !is_disputed && (waiters == 1 || !ipc.has_adjustments(set, watched)) {
                // The next such adjustment wakes every waiter, including those on standby.
                ipc.add_to_wake_mask(set, watched);
                ipc.store.set(set, WATCHERS[role], 0);
                ipc.store.set(set, WATCHED, 0);
                return Watch::Sleep;
            }
            ipc.store.set(set, WATCHERS[role], waiter);
            if was_stale[1 - role] {
                ipc.choose_watcher(set, 1 - role, now);
            }
            Watch::Poll(Watched(watched))
        })
    }

    /// If this waiter, which is no longer pending, was a watcher, wakes another to take over.
    #[inline]
    pub(crate) fn hand_over_watch(&mut self, set: Address, waiter: Address) {
        if let Some(role) = self.role_of(set, waiter) {
            self.choose_watcher(set, role, self.store.get(waiter, LAST_POLL));
        }
    }

    /// The waiter's index in `WATCHERS`, if it is one.
    #[inline]
    fn role_of(&self, set: Address, waiter: Address) -> Option<usize> {
        (0..2).find(|&role| self.store.get(set, WATCHERS[role]) == waiter)
    }

    /// Whether the waiter is of another process than the watcher in the other role.
    fn can_watch(&self, set: Address, role: usize, waiter: Address) -> bool {
        let other = self.store.pointer(set, WATCHERS[1 - role]);
        other.is_none_or(|other| {
            self.store.get(other, wait::PID) != self.store.get(waiter, wait::PID)
        })
    }

    /// Gives the role to a waiter on standby, if there is one, as if it had polled at `last_poll`.
    #[cold]
    fn choose_watcher(&mut self, set: Address, role: usize, last_poll: u32) {
        let can_take_over = |&link: &Address| {
            self.is_waiter(link)
                && self.is_pending(link)
                && self.store.get(link, LAST_POLL) != 0
                && self.can_watch(set, role, link)
                && !self.caller.is_gone(self.store.get(link, wait::TOKEN))
        };
        let next = link::list_of(set)
            .iter_backwards(&self.store)
            .find(can_take_over);
        self.store.set(set, WATCHERS[role], next.unwrap_or(0));
        if let Some(next) = next {
            self.store.set(next, LAST_POLL, last_poll);
            self.caller.wake(self.store.get(next, wait::TOKEN));
        }
    }
}
