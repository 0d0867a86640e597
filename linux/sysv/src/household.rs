//! What the threads of one process share, when each is a member.
//!
//! | Account | Key | Ends |
//! |---|---|---|
//! | A member's waits | Its seat, plus 1 | With the seat's token |
//! | A household's attachments | Its founder's seat, plus 65,537 | With that token, so at `exec` too |
//! | A household's undo entries | Below 0, from its PID | With the process |
//!
//! A member with no household keeps all three in the first.

use throng_ipc::{Account, Error, Holder, Key};

use crate::identity::Identity;
use crate::seat::SEATS;
use crate::{Attachments, Member, Namespace, OpenError};

/// No PID is larger.
const PID_BITS: u32 = 22;

/// The accounts that a process's members share.
#[derive(Clone, Copy, Debug)]
pub struct Household {
    attachments: Option<Account>,
    undo: Option<Account>,
}

pub fn waits_key(seat: u32) -> Key {
    Key(seat as i32 + 1)
}

pub fn attachments_key(seat: u32) -> Key {
    waits_key(SEATS + seat)
}

/// Whose an account is.
pub enum Owner {
    Seat(u32),
    /// With its founder's seat.
    Process(Identity, u32),
}

impl Owner {
    pub fn of(holder: Holder) -> Option<Self> {
        let [place, voucher] = holder.label;
        match holder.key {
            Key(key @ 1..) => Some(Self::Seat((key as u32 - 1) % SEATS)),
            _ if voucher == 0 => None,
            _ => {
                let identity = Identity {
                    pid: voucher as u32 % (1 << PID_BITS),
                    pid_namespace: (place >> 32) as u32,
                    alive_at_ms: voucher >> PID_BITS,
                };
                Some(Self::Process(identity, place as u32 % SEATS))
            }
        }
    }
}

/// What the founder's seat shows for as long as it is this process's.
pub fn voucher(identity: Identity) -> u64 {
    identity.alive_at_ms << PID_BITS | u64::from(identity.pid)
}

/// A seat taken for the child of a `fork`, so that its attachments count from the moment that it exists.
/// The parent drops it afterwards, and the child [founds](Namespace::found) its household on it.
pub struct Heir<'n>(Member<'n>);

impl Heir<'_> {
    /// For a child that will not use it after all.
    pub fn renounce(mut self) {
        self.0.process.pid = std::process::id();
    }
}

#[doc(hidden)]
impl Namespace {
    /// Makes this process's first member, which must never be dropped. It takes up the undo entries from
    /// before an `exec`. No thread may fork meanwhile.
    pub fn found<'n>(
        &'n self,
        heir: Option<Heir<'n>>,
        attachments: &Attachments,
    ) -> Result<Member<'n>, OpenError> {
        let Heir(mut member) = heir.map_or_else(|| self.prepare_heir(attachments), Ok)?;
        member.settle_in()?;
        member.process.undo_account = Some(
            member
                .open_undo_account()
                .map_err(|error| self.cannot_join(error))?,
        );
        Ok(member)
    }

    /// Makes a member for another thread. No thread may fork meanwhile.
    pub fn join_household(&self, household: Household) -> Result<Member<'_>, OpenError> {
        let mut member = self.seat_member()?;
        member.settle_in()?;
        (
            member.process.attachments_account,
            member.process.undo_account,
        ) = (household.attachments, household.undo);
        Ok(member)
    }

    pub fn prepare_heir(&self, attachments: &Attachments) -> Result<Heir<'_>, OpenError> {
        let mut member = self.seat_member()?;
        let key = attachments_key(member.process.seat);
        member.process.attachments_account = Some(
            member
                .ipc()
                .open_account(key)
                .map_err(|error| self.cannot_join(error))?,
        );
        attachments.count_for(&mut member);
        Ok(Heir(member))
    }
}

#[doc(hidden)]
impl Member<'_> {
    pub fn household(&self) -> Household {
        Household {
            attachments: self.process.attachments_account,
            undo: self.process.undo_account,
        }
    }

    /// Settles the household's affairs ahead of its exit, so that no one has to notice it.
    pub fn dissolve_household(&mut self) {
        let Household { attachments, undo } = self.household();
        for account in [undo, attachments].into_iter().flatten() {
            let _ = self.ipc().close_account(account);
        }
    }

    fn open_undo_account(&mut self) -> Result<Account, Error> {
        let (own, seat) = (Identity::own(self.process.pid), self.process.seat);
        let mut key = Key(!((own.pid_namespace % 511) << PID_BITS | own.pid) as i32);
        let mut adopted = None;
        if let Some(holder) = self.holder_of(key) {
            match Owner::of(holder) {
                Some(Owner::Process(earlier, _)) if !self.bury_if_dead(holder) => {
                    match earlier.is_in(own.pid_namespace) {
                        true => adopted = Some(holder.account),
                        false => key = Key::PRIVATE,
                    }
                }
                _ => {}
            }
        }
        self.process.namespace.seat(seat).vouch(key, voucher(own));
        let label = [
            u64::from(own.pid_namespace) << 32 | u64::from(seat),
            voucher(own),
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
