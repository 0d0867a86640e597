//! Ties: an object's stakes and waits. Each is in the object's ring and tree, and in its account's ring.

use crate::data::{Narrow, Ring, Tree, Wide, Words};
use crate::error::Result;
use crate::{Account, Address, Caller, Error, Id, Ipc, Level, Store, object};

/// The only word that the account's lock guards.
const ACCOUNT_LINKS: u32 = 1;
const CHILDREN: u32 = 2;
const OBJECT_LINKS: u32 = 3;
/// A stake's is its account's id. A wait's is its serial number, above `WAIT_KEYS`.
pub const KEY: Wide = Wide(4);
pub const CELL: Narrow = Narrow::low(5);
pub const ACCOUNT_CELL: Narrow = Narrow::high(5);
/// The first word of what a stake or a wait has of its own.
pub const BODY: u32 = 6;

pub const WAIT_KEYS: u64 = 1 << 32;

pub fn ring_of(cell: Address) -> Ring {
    Ring::new(cell, object::TIES, OBJECT_LINKS)
}

pub fn account_ring(account_cell: Address) -> Ring {
    Ring::new(account_cell, object::TIES, ACCOUNT_LINKS)
}

#[inline]
pub fn tree_of(cell: Address) -> Tree {
    Tree {
        root: (cell, object::TIE_TREE),
        key: KEY,
        children: CHILDREN,
    }
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    pub(crate) fn is_wait(&self, tie: Address) -> bool {
        self.store.get(tie, KEY) >= WAIT_KEYS
    }

    /// Makes a tie of zeros, or fails before it has written anything.
    pub(crate) fn tie(
        &mut self,
        cell: Address,
        key: u64,
        account: Option<Account>,
        words: u32,
    ) -> Result<Address> {
        let account_cell = account
            .map(|account| self.lock_open_account(account))
            .transpose()?;
        let tie = self.take_block(cell, words)?;
        self.store.clear(tie, words);
        self.store.set(tie, KEY, key);
        self.store.set(tie, CELL, cell);
        tree_of(cell).insert(&mut self.store, tie);
        ring_of(cell).push_back(&mut self.store, tie);
        if let Some(account_cell) = account_cell {
            self.store.set(tie, ACCOUNT_CELL, account_cell);
            account_ring(account_cell).push_back(&mut self.store, tie);
        }
        Ok(tie)
    }

    pub(crate) fn untie(&mut self, cell: Address, tie: Address) {
        if let Some(account_cell) = self.store.link(tie, ACCOUNT_CELL) {
            self.store.lock(Level::Account, account_cell + object::LOCK);
            account_ring(account_cell).remove(&mut self.store, tie);
        }
        tree_of(cell).remove(&mut self.store, tie);
        ring_of(cell).remove(&mut self.store, tie);
        self.give_block(cell, tie);
    }

    #[inline(always)]
    pub(crate) fn find_stake(&self, cell: Address, Account(Id(id)): Account) -> Option<Address> {
        tree_of(cell).find(&self.store, (id as u32).into())
    }

    /// The account's stake in the object, made if need be with a body of `words`.
    #[inline]
    pub(crate) fn stake(&mut self, cell: Address, account: Account, words: u32) -> Result<Address> {
        let key = u32::try_from(account.0.0).map_err(|_| Error::Invalid)?;
        self.find_stake(cell, account).map_or_else(
            || self.tie(cell, key.into(), Some(account), BODY + words),
            Ok,
        )
    }

    /// Visits an object's stakes.
    pub(crate) fn for_each_stake(
        &mut self,
        cell: Address,
        mut visit: impl FnMut(&mut Self, Address),
    ) {
        self.for_each(ring_of(cell), |ipc, tie| {
            if !ipc.is_wait(tie) {
                visit(ipc, tie);
            }
        });
    }
}
