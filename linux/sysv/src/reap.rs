//! Reaping: finding members that have died, and closing their accounts. That applies their
//! `SEM_UNDO` entries, and removes their blocked calls and attachments.

use smallvec::SmallVec;
use throng_ipc::flags::SHM_DEST;
use throng_ipc::{Account, AccountInfo, Id, Ipc, Key, Kind, Link, SemOp, StatTarget};

use crate::liveness::SlotClaim;
use crate::store::recover;
use crate::thread_group::{Owner, attachments_key, member_key, owner_cookie};
use crate::{Member, Process, SharedStore};

impl<'n> Member<'n> {
    /// Like [`ipc`](Self::ipc), but first cleans up after each dead member that had an undo entry,
    /// a blocked call or an attachment on this object. Use it to read the object's values or
    /// counts.
    ///
    /// It makes three system calls (`openat`, `fcntl` and `close`) for every other living member
    /// that has such an entry, call or attachment.
    pub fn ipc_after_reaping(
        &mut self,
        kind: Kind,
        id: Id,
    ) -> Ipc<'_, SharedStore<'_>, Process<'n>> {
        self.reap_linked(kind, id, |_| true);
        self.ipc()
    }

    /// Cleans up after every dead member of the namespace, and frees their slots. Returns the
    /// number of slots freed.
    pub fn reap_dead(&mut self) -> usize {
        let namespace = self.process.namespace;
        // Claiming fails for every living member's slot, including this member's own, since each
        // claim uses a new open file description.
        let dead = |slot| {
            Some((
                slot,
                SlotClaim::try_claim(&namespace.directory, slot).ok()??,
            ))
        };
        let reap = |(slot, claim)| {
            recover(namespace, slot, &claim);
            self.reap_slot(slot);
            namespace.mark_free(slot);
        };
        let count = namespace.taken_slots(0).filter_map(dead).map(reap).count();
        // After `exec`, a process with a thread group (see `thread_group.rs`) has lost its slots,
        // but keeps its undo account. To find such processes that have died since, check every
        // account whose key is not positive.
        let mut last = None;
        while let Some(account) = self.ipc().next_account(last) {
            if let Some(info) = self
                .ipc()
                .account_info(account)
                .ok()
                .filter(|info| info.key.0 <= 0)
            {
                self.reap_if_dead(info);
            }
            last = Some(account);
        }
        count
    }

    /// Frees each segment that has been removed with `IPC_RMID`, if all who have it attached have
    /// died. Its cost is linear in the number of segments.
    #[doc(hidden)]
    pub fn reap_removed_segments(&mut self) {
        for index in 0..=self.ipc().usage(Kind::Segment).highest_index {
            if let Ok(segment) = self.ipc().shm_stat(StatTarget::AnyIndex(index))
                && segment.perm.mode & SHM_DEST != 0
            {
                self.reap_attachers(segment.perm.id);
            }
        }
    }

    /// Reaps each dead member that has a [`Link`] (an undo entry, a blocked call or an attachment)
    /// to this object, if `matters(link)` is true.
    #[doc(hidden)]
    pub fn reap_linked(&mut self, kind: Kind, id: Id, matters: impl Fn(Link) -> bool) {
        for info in self.candidates(kind, id, matters) {
            self.reap_if_dead(info);
        }
    }

    /// The PID of the process that owns the account.
    #[doc(hidden)]
    pub fn pid_of(&self, info: AccountInfo) -> Option<u32> {
        Owner::of(info, self.process.namespace).map(|owner| match owner {
            Owner::Slot(slot) => self.process.namespace.slot(slot).pid(),
            Owner::Process(identity, _) => identity.pid,
        })
    }

    /// Reaps each dead member that has an undo adjustment on a semaphore in `ops`.
    pub(crate) fn reap_for_ops(&mut self, id: Id, ops: &[SemOp]) {
        self.reap_linked(Kind::Set, id, |link| matches!(link, Link::Undo { number, .. } if ops.iter().any(|op| op.sem_num == number)))
    }

    /// Reaps dead members that have the segment attached, before an attach or a detach.
    ///
    /// Those calls need only know whether any attacher is alive, since a segment that is marked for
    /// removal is destroyed with its last attachment. So this stops early, and its system calls do
    /// not grow with the number of living attachers. It stops at the third living one. Correctness
    /// does not depend on that number: any from one up would do.
    pub(crate) fn reap_attachers(&mut self, id: Id) {
        let candidates = self.candidates(Kind::Segment, id, |_| true);
        candidates
            .into_iter()
            .filter(|&info| !self.reap_if_dead(info))
            .nth(2);
    }

    /// Closes the accounts of a slot's most recent member. Its process's undo account is closed
    /// only if that process has died. The caller has claimed the slot, or is its member.
    pub(crate) fn reap_slot(&mut self, number: u32) {
        let slot = self.process.namespace.slot(number);
        for key in [member_key(number), attachments_key(number)] {
            if let Some(account) = self.ipc().find_account(key) {
                self.close_account_of(account, slot.pid());
            }
        }
        if let Some(info) = self.account_with_key(slot.undo_key()) {
            self.reap_if_dead(info);
        }
    }

    pub(crate) fn account_with_key(&mut self, key: Key) -> Option<AccountInfo> {
        let account = self.ipc().find_account(key)?;
        self.ipc().account_info(account).ok()
    }

    /// Closes the account if its owner is found to be dead, and returns true in that case.
    ///
    /// A member's slot may have been reused since `info` was read. The new member closes the old
    /// one's accounts as it joins, so it does not matter whether the owner then seems dead or
    /// alive. Closing the account a second time does nothing, because its id is no longer valid.
    pub(crate) fn reap_if_dead(&mut self, info: AccountInfo) -> bool {
        let namespace = self.process.namespace;
        let dead_pid = match Owner::of(info, namespace) {
            Some(Owner::Slot(slot)) if namespace.is_gone(slot) => namespace.slot(slot).pid(),
            Some(Owner::Process(identity, slot)) => {
                let is_in_slot = !namespace.is_gone(slot)
                    && namespace.slot(slot).owner_cookie() == owner_cookie(identity);
                // A process that no longer holds its slot may have called `exec` rather than died,
                // so it is looked up by PID. It may also have just joined again in another slot. It
                // has then rewritten the account's label (see `Owner`), so `info` is out of date.
                if is_in_slot
                    || identity.is_visibly_alive()
                    || self
                        .ipc()
                        .account_info(info.account)
                        .is_ok_and(|now| now != info)
                {
                    return false;
                }
                identity.pid
            }
            _ => return false,
        };
        self.close_account_of(info.account, dead_pid);
        true
    }

    /// The accounts, other than this member's and its thread group's, that have a link to this
    /// object, counting only those for which `matters(link)` is true.
    fn candidates(
        &mut self,
        kind: Kind,
        id: Id,
        matters: impl Fn(Link) -> bool,
    ) -> SmallVec<[AccountInfo; 16]> {
        let own = [
            self.process.account,
            self.process.undo_account,
            self.process.attachments_account,
        ];
        let mut candidates = SmallVec::new();
        let _ = self.ipc().for_each_link(kind, id, |link, info| {
            let is_new = |info: &AccountInfo| {
                !own.contains(&Some(info.account)) && candidates.last() != Some(info)
            };
            if let Some(info) = info.filter(is_new).filter(|_| matters(link)) {
                candidates.push(info);
            }
        });
        candidates
    }

    /// Closes a dead process's account with the dead PID as the caller's, so that `sempid` and
    /// `shm_lpid` show that PID, as on Linux. Another member may be closing the same account.
    fn close_account_of(&mut self, account: Account, dead_pid: u32) {
        let own_pid = std::mem::replace(&mut self.process.pid, dead_pid);
        let _ = self.ipc().close_account(account);
        self.process.pid = own_pid;
    }
}
