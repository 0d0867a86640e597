//! Names from release 0.1.0 that have since changed.

use crate::{
    Account, AccountInfo, Caller, Corruption, Error, Id, Ipc, Kind, Limits, Link, MAX_STEP_WRITES,
    MAX_WRITES, SemOp, Store, Ticket,
};

// The enums are re-exported, because `use Pick::*` does not work through a type alias.
#[deprecated(note = "renamed to `Link`")]
pub use crate::Link as Bond;
#[deprecated(note = "renamed to `StatTarget`")]
pub use crate::StatTarget as Pick;

/// The former name of [`AccountInfo`].
#[deprecated(note = "renamed to `AccountInfo`")]
pub type Holder = AccountInfo;

/// The former name of [`Corruption`].
#[deprecated(note = "renamed to `Corruption`")]
pub type Damage = Corruption;

/// The former name of [`MAX_WRITES`].
#[deprecated(note = "renamed to `MAX_WRITES`")]
pub const MOST_WRITES: usize = MAX_WRITES;

/// The former name of [`MAX_STEP_WRITES`].
#[deprecated(note = "renamed to `MAX_STEP_WRITES`")]
pub const MOST_STEP_WRITES: usize = MAX_STEP_WRITES;

impl Limits {
    /// The former name of [`MAX`](Self::MAX).
    #[deprecated(note = "renamed to `MAX`")]
    pub const MOST: Self = Self::MAX;
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// The former name of [`account_info`](Self::account_info).
    #[deprecated(note = "renamed to `account_info`")]
    pub fn holder(&mut self, account: Account) -> Result<AccountInfo, Error> {
        self.account_info(account)
    }

    /// The former name of [`for_each_link`](Self::for_each_link).
    #[deprecated(note = "renamed to `for_each_link`")]
    pub fn bonds(
        &mut self,
        kind: Kind,
        id: Id,
        visit: impl FnMut(Link, Option<AccountInfo>),
    ) -> Result<(), Error> {
        self.for_each_link(kind, id, visit)
    }

    /// The former name of [`can_block`](Self::can_block).
    #[deprecated(note = "renamed to `can_block`")]
    pub fn doze(&mut self, ticket: Ticket) -> bool {
        self.can_block(ticket)
    }

    /// The former name of [`change_hint`](Self::change_hint).
    #[deprecated(note = "renamed to `change_hint`")]
    #[inline]
    pub fn glance(&self, kind: Kind, id: Id, ops: &[SemOp]) -> u64 {
        self.change_hint(kind, id, ops)
    }
}
