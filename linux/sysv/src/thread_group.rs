//! The accounts that the threads of one process share, when each thread is a member. The preload
//! library uses this.
//!
//! The first member of a process to join is its *leader*. That need not be the main thread, which
//! is Linux's thread group leader. Each account has a key, by which other members find it in order
//! to reap it. The three kinds of account end, and so may be reaped, at different times:
//!
//! | Account | Key | Ends |
//! |---|---|---|
//! | A member's own, for its blocked calls | Its slot number, plus 1 | When its liveness lock is released |
//! | The process's attachments | The leader's slot number, plus 65,537 | When the leader's liveness lock is released, so at `exec` too |
//! | The process's undo entries | Negative, made from its PID and PID namespace; or 0, for no key, if another process has that key | When the process dies. It survives `exec` |
//!
//! A member from [`Namespace::join`] has no thread group, and keeps its attachments and undo
//! entries in its own account too.

use throng_ipc::{Account, AccountInfo, Error, Key};

use crate::identity::Identity;
use crate::slot::SLOTS;
use crate::{Attachments, Member, Namespace, OpenError};

/// Every PID is below `PID_MAX_LIMIT`, which is 2^22.
const PID_BITS: u32 = 22;

/// The accounts that a process's members share.
#[derive(Clone, Copy, Debug)]
pub struct ThreadGroup {
    attachments: Option<Account>,
    undo: Option<Account>,
}

/// The key of the own account of the member in this slot.
pub fn member_key(slot: u32) -> Key {
    Key(slot as i32 + 1)
}

/// The key of the attachments account of the process whose leader is in this slot.
pub fn attachments_key(slot: u32) -> Key {
    member_key(SLOTS + slot)
}

/// The owner of an account, decoded from the account's key and from its label, which is two words
/// that `throng-ipc` stores with it.
pub enum Owner {
    /// The member in this slot.
    Slot(u32),
    /// For an undo account: a process, and the slot that its leader had when the label was last
    /// written.
    Process(Identity, u32),
}

impl Owner {
    /// The account's owner, if it has a valid one. It may not, since through `Member::ipc` a
    /// program can open an account with any key and label. An account that names a slot past the
    /// end of the `seats` file has no owner, as reading that slot would raise `SIGBUS`.
    pub fn of(info: AccountInfo, namespace: &Namespace) -> Option<Self> {
        Self::decode(info)
            .filter(|&(Self::Slot(slot) | Self::Process(_, slot))| namespace.has_slot(slot))
    }

    /// A positive key gives a slot. Any other key is an undo account's, and the label gives the
    /// owner. The label's first word has the PID namespace in its high half and the leader's slot
    /// in its low half. Its second word is the [`owner_cookie`].
    fn decode(info: AccountInfo) -> Option<Self> {
        let [namespace_and_slot, owner_cookie] = info.label;
        match info.key {
            Key(key @ 1..) => Some(Self::Slot((key as u32 - 1) % SLOTS)),
            _ if owner_cookie == 0 => None,
            _ => {
                let identity = Identity {
                    pid: owner_cookie as u32 % (1 << PID_BITS),
                    pid_namespace: (namespace_and_slot >> 32) as u32,
                    alive_at_ms: owner_cookie >> PID_BITS,
                };
                Some(Self::Process(identity, namespace_and_slot as u32 % SLOTS))
            }
        }
    }
}

/// A word that identifies one process, made of its PID in the low 22 bits, and above them a time at
/// which it was alive. The word is stored both in the undo account's label and in the leader's
/// slot, so a match shows that the slot still belongs to that process.
pub fn owner_cookie(identity: Identity) -> u64 {
    identity.alive_at_ms << PID_BITS | u64::from(identity.pid)
}

/// A slot that a parent reserves before `fork`, so that the child counts in `shm_nattch` from the
/// moment it exists. The child inherits the mapping that holds the slot's liveness lock, so the
/// slot stays taken when the parent drops its copy after the fork. The child passes its own copy to
/// [`Namespace::join_as_leader`].
pub struct ChildSlot<'n>(Member<'n>);

impl ChildSlot<'_> {
    /// Gives up the slot in a child that will not use it. Dropping is not enough, as a member's
    /// `drop` does nothing in a process other than the one that made it. So this first sets the
    /// member's PID to the child's, and the drop then unmaps the liveness lock.
    pub fn release_in_child(mut self) {
        self.0.process.pid = std::process::id();
    }
}

#[doc(hidden)]
impl Namespace {
    /// Joins as this process's leader, its first member. Never drop the leader: that would close
    /// the attachments account of the whole process. The leader takes over the undo entries that
    /// the process had before an `exec`. No thread may fork during this call.
    ///
    /// It uses `child_slot` if the parent reserved one. Otherwise it takes a new slot, and adds
    /// `attachments`, the mappings that this process already has, to the segments' attach counts.
    pub fn join_as_leader<'n>(
        &'n self,
        child_slot: Option<ChildSlot<'n>>,
        attachments: &mut Attachments,
    ) -> Result<Member<'n>, OpenError> {
        attachments.forget_uninherited();
        let ChildSlot(mut member) =
            child_slot.map_or_else(|| self.reserve_child_slot(attachments), Ok)?;
        member.bind_to_process()?;
        member.process.undo_account = Some(
            member
                .open_undo_account()
                .map_err(|error| self.cannot_join(error))?,
        );
        Ok(member)
    }

    /// Makes a member for another thread of the process. No thread may fork during this call.
    pub fn join_thread_group(&self, thread_group: ThreadGroup) -> Result<Member<'_>, OpenError> {
        let mut member = self.new_member()?;
        member.bind_to_process()?;
        (
            member.process.attachments_account,
            member.process.undo_account,
        ) = (thread_group.attachments, thread_group.undo);
        Ok(member)
    }

    /// Takes a slot, opens its attachments account, and records each of `attachments` there, which
    /// raises the segments' `shm_nattch`. The slot is for a future leader: that of a child about to
    /// be forked, or this process's own when `join_as_leader` is given no slot.
    pub fn reserve_child_slot(
        &self,
        attachments: &Attachments,
    ) -> Result<ChildSlot<'_>, OpenError> {
        let mut member = self.new_member()?;
        let key = attachments_key(member.process.slot);
        member.process.attachments_account = Some(
            member
                .ipc()
                .open_account(key)
                .map_err(|error| self.cannot_join(error))?,
        );
        attachments.count_for(&mut member);
        Ok(ChildSlot(member))
    }
}

#[doc(hidden)]
impl Member<'_> {
    /// The accounts that this member shares with its process's other members, to pass to
    /// `Namespace::join_thread_group`.
    pub fn thread_group(&self) -> ThreadGroup {
        ThreadGroup {
            attachments: self.process.attachments_account,
            undo: self.process.undo_account,
        }
    }

    /// Applies the process's undo entries and drops its attachments just before it exits, so that
    /// no one has to detect its death.
    pub fn close_group_accounts(&mut self) {
        let ThreadGroup { attachments, undo } = self.thread_group();
        for account in [undo, attachments].into_iter().flatten() {
            let _ = self.ipc().close_account(account);
        }
    }

    /// Opens this process's undo account, or adopts the one that it had before an `exec`. If a
    /// living process of another PID namespace already has the same key, the new account gets
    /// `Key::PRIVATE`, and so cannot be found again after an `exec`.
    fn open_undo_account(&mut self) -> Result<Account, Error> {
        let (own, slot) = (Identity::own(self.process.pid), self.process.slot);
        // The complement makes the key negative. It is made of the PID and a nine-bit hash of the
        // PID namespace.
        let mut key = Key(!((own.pid_namespace % 511) << PID_BITS | own.pid) as i32);
        let mut adopted = None;
        if let Some(info) = self.account_with_key(key) {
            match Owner::of(info, self.process.namespace) {
                Some(Owner::Process(earlier, _)) if !self.reap_if_dead(info) => {
                    // The account's owner is alive, and since the keys match, it has the same PID
                    // as this process. If it is in the same PID namespace too, then it is this
                    // process, which opened the account before an `exec`.
                    match earlier.is_in(own.pid_namespace) {
                        true => adopted = Some(info.account),
                        false => key = Key::PRIVATE,
                    }
                }
                _ => {}
            }
        }
        self.process
            .namespace
            .slot(slot)
            .set_undo_owner(key, owner_cookie(own));
        let label = [
            u64::from(own.pid_namespace) << 32 | u64::from(slot),
            owner_cookie(own),
        ];
        if let Some(account) =
            adopted.filter(|&account| self.ipc().label_account(account, label).is_ok())
        {
            return Ok(account);
        }
        match self.ipc().open_labelled_account(key, label) {
            Err(Error::Exists) => self.ipc().open_labelled_account(Key::PRIVATE, label),
            opened => opened,
        }
    }
}
