//! Settling the affairs of the dead: their undo entries, waits and attachments.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use smallvec::SmallVec;
use throng_ipc::{Account, Bond, Holder, Id, Ipc, Key, Kind, SemOp};

use crate::household::{Owner, attachments_key, voucher, waits_key};
use crate::store::recover;
use crate::token::Token;
use crate::{Member, Process, SharedStore};

/// A waiter does not look for the dead if one like it has just done so.
const FRESH_LOOK: Duration = Duration::from_millis(20);

impl<'n> Member<'n> {
    /// The rules, once no dead member has a bond with this object. That takes three system calls for each
    /// other member that has one.
    pub fn settled(&mut self, kind: Kind, id: Id) -> Ipc<'_, SharedStore<'_>, Process<'n>> {
        self.settle(kind, id, |_| true);
        self.ipc()
    }

    /// Settles the affairs of every dead member, and frees their seats. Returns how many there were.
    pub fn bury_the_dead(&mut self) -> usize {
        let namespace = self.process.namespace;
        let dead = |seat| Some((seat, Token::take(&namespace.directory, seat).ok()??));
        let bury = |(seat, token)| {
            recover(namespace, seat, &token);
            self.bury_seat(seat);
            namespace.mark_free(seat);
        };
        let count = namespace
            .seats_marked(true, 0)
            .filter_map(dead)
            .map(bury)
            .count();
        // Those who lost their seats to `exec`, and have died since.
        let mut last = None;
        while let Some(account) = self.ipc().next_account(last) {
            if let Some(holder) = self
                .ipc()
                .holder(account)
                .ok()
                .filter(|holder| holder.key.0 <= 0)
            {
                self.bury_if_dead(holder);
            }
            last = Some(account);
        }
        count
    }

    /// Buries the dead among those with a bond that matters.
    #[doc(hidden)]
    pub fn settle(&mut self, kind: Kind, id: Id, matters: impl Fn(Bond) -> bool) {
        for holder in self.suspects(kind, id, matters) {
            self.bury_if_dead(holder);
        }
    }

    /// The process whose account it is.
    #[doc(hidden)]
    pub fn pid_of(&self, holder: Holder) -> Option<u32> {
        Owner::of(holder).map(|owner| match owner {
            Owner::Seat(seat) => self.process.namespace.seat(seat).pid(),
            Owner::Process(identity, _) => identity.pid,
        })
    }

    /// Settles those with an adjustment that concerns these operations.
    pub(crate) fn settle_for(&mut self, id: Id, ops: &[SemOp]) {
        self.settle(Kind::Set, id, |bond| matches!(bond, Bond::Undo { number, .. } if ops.iter().any(|op| op.sem_num == number)))
    }

    /// The same, for one of what may be thousands of waiters.
    pub(crate) fn take_turn_to_settle(&mut self, id: Id, ops: &[SemOp]) {
        let mix = |hash: u64, number: u64| {
            (hash ^ number)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(32)
        };
        let subject = ops
            .iter()
            .fold(mix(0, id.0 as u64), |hash, op| mix(hash, op.sem_num.into()))
            as u32;
        let now = clock_gettime(ClockId::Monotonic);
        let now_ms = (now.tv_sec * 1_000 + now.tv_nsec / 1_000_000) as u32;
        let record = self.process.namespace.last_look(subject);
        let last = record.load(Relaxed);
        let is_fresh = (last >> 32) as u32 == subject
            && u128::from(now_ms.wrapping_sub(last as u32)) < FRESH_LOOK.as_millis();
        let this = u64::from(subject) << 32 | u64::from(now_ms);
        if !is_fresh
            && record
                .compare_exchange(last, this, Relaxed, Relaxed)
                .is_ok()
        {
            self.settle_for(id, ops);
        }
    }

    /// Enough for an attach or a detach: a removed segment goes if all who held it are dead. It stops
    /// after a few of the living, so that a crowd does not pay for each of its members.
    pub(crate) fn settle_segment(&mut self, id: Id) {
        let suspects = self.suspects(Kind::Segment, id, |_| true);
        suspects
            .into_iter()
            .filter(|&holder| !self.bury_if_dead(holder))
            .nth(2);
    }

    /// The caller holds the seat's token.
    pub(crate) fn bury_seat(&mut self, number: u32) {
        let seat = self.process.namespace.seat(number);
        for key in [waits_key(number), attachments_key(number)] {
            if let Some(account) = self.ipc().find_account(key) {
                self.bury(account, seat.pid());
            }
        }
        if let Some(holder) = self.holder_of(seat.undo_key()) {
            self.bury_if_dead(holder);
        }
    }

    pub(crate) fn holder_of(&mut self, key: Key) -> Option<Holder> {
        let account = self.ipc().find_account(key)?;
        self.ipc().holder(account).ok()
    }

    /// If the seat has a new member by now, that one has closed the account, and its id is stale.
    pub(crate) fn bury_if_dead(&mut self, holder: Holder) -> bool {
        let namespace = self.process.namespace;
        let dead_pid = match Owner::of(holder) {
            Some(Owner::Seat(seat)) if namespace.is_gone(seat) => namespace.seat(seat).pid(),
            Some(Owner::Process(identity, seat)) => {
                let is_seated =
                    !namespace.is_gone(seat) && namespace.seat(seat).voucher() == voucher(identity);
                // After an `exec` it may just have taken another seat.
                if is_seated
                    || identity.is_seen_alive()
                    || self
                        .ipc()
                        .holder(holder.account)
                        .is_ok_and(|now| now != holder)
                {
                    return false;
                }
                identity.pid
            }
            _ => return false,
        };
        self.bury(holder.account, dead_pid);
        true
    }

    fn suspects(
        &mut self,
        kind: Kind,
        id: Id,
        matters: impl Fn(Bond) -> bool,
    ) -> SmallVec<[Holder; 16]> {
        let own = [
            self.process.account,
            self.process.undo_account,
            self.process.attachments_account,
        ];
        let mut suspects = SmallVec::new();
        let _ = self.ipc().bonds(kind, id, |bond, holder| {
            let is_new = |holder: &Holder| {
                !own.contains(&Some(holder.account)) && suspects.last() != Some(holder)
            };
            if let Some(holder) = holder.filter(is_new).filter(|_| matters(bond)) {
                suspects.push(holder);
            }
        });
        suspects
    }

    /// Closes the account in its owner's name. Another member may be doing the same.
    fn bury(&mut self, account: Account, dead_pid: u32) {
        let own_pid = std::mem::replace(&mut self.process.pid, dead_pid);
        let _ = self.ipc().close_account(account);
        self.process.pid = own_pid;
    }
}
