//! Links: the records that connect an object to the tasks that use it.
//!
//! A link is a *waiter* (a blocked call) or an *entry*. On a set, an entry is an *undo entry*: one
//! account's undo adjustments. On a segment, it is an *attach entry*: one account's count of
//! attachments. Each link is on its object's list and in its object's search tree. If it belongs to
//! an account, it is on that account's list too.

use crate::data::{FieldAccess, List, Tree, U32Field, U64Field};
use crate::error::Result;
use crate::{Account, Address, Caller, Error, Id, Ipc, Level, Store, object};

// Fields of every link.
/// Its pointers in the account's list. The account's lock guards this word, and the object's lock
/// guards the link's other words.
const ACCOUNT_NODE: u32 = 1;
/// Its children in the object's tree.
const CHILDREN: u32 = 2;
/// Its pointers in the object's list.
const OBJECT_NODE: u32 = 3;
/// Its key in the object's tree. An entry uses the id of its account. A waiter uses its serial
/// number plus `FIRST_WAITER_ID`.
pub const ID: U64Field = U64Field(4);
/// The header of its object. It never changes, so the account's lock is enough to read it.
pub const HEADER: U32Field = U32Field::low(5);
/// The header of its account, or 0.
pub const ACCOUNT_HEADER: U32Field = U32Field::high(5);
/// Where the fields of an entry or of a waiter begin.
pub const BODY: u32 = 6;

/// It is above every account's id, so a link's `ID` tells a waiter from an entry.
pub const FIRST_WAITER_ID: u64 = 1 << 32;

/// An object's links, oldest first.
pub fn list_of(header: Address) -> List {
    List::new(header, object::LINKS, OBJECT_NODE)
}

/// An account's links, on all objects.
pub fn account_list(account_header: Address) -> List {
    List::new(account_header, object::LINKS, ACCOUNT_NODE)
}

/// An object's links, by `ID`.
#[inline]
pub fn tree_of(header: Address) -> Tree {
    Tree {
        root: (header, object::LINK_TREE),
        key: ID,
        children: CHILDREN,
    }
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    pub(crate) fn is_waiter(&self, link: Address) -> bool {
        self.store.get(link, ID) >= FIRST_WAITER_ID
    }

    /// Adds a zeroed link of `words` words, or fails before it has written anything.
    pub(crate) fn add_link(
        &mut self,
        header: Address,
        id: u64,
        account: Option<Account>,
        words: u32,
    ) -> Result<Address> {
        let account_header = account
            .map(|account| self.lock_open_account(account))
            .transpose()?;
        let link = self.alloc_block(header, words)?;
        self.store.clear(link, words);
        self.store.set(link, ID, id);
        self.store.set(link, HEADER, header);
        tree_of(header).insert(&mut self.store, link);
        list_of(header).push_back(&mut self.store, link);
        if let Some(account_header) = account_header {
            self.store.set(link, ACCOUNT_HEADER, account_header);
            account_list(account_header).push_back(&mut self.store, link);
        }
        Ok(link)
    }

    pub(crate) fn remove_link(&mut self, header: Address, link: Address) {
        if let Some(account_header) = self.store.pointer(link, ACCOUNT_HEADER) {
            self.store
                .lock(Level::Account, account_header + object::LOCK);
            account_list(account_header).remove(&mut self.store, link);
        }
        tree_of(header).remove(&mut self.store, link);
        list_of(header).remove(&mut self.store, link);
        self.free_block(header, link);
    }

    /// The account's entry on the object, as `lookup_undo`.
    #[inline(always)]
    pub(crate) fn find_entry(&self, header: Address, Account(Id(id)): Account) -> Option<Address> {
        tree_of(header).find(&self.store, (id as u32).into())
    }

    /// Like `find_entry`, but adds a missing entry, with a body of `words` words.
    #[inline]
    pub(crate) fn find_or_add_entry(
        &mut self,
        header: Address,
        account: Account,
        words: u32,
    ) -> Result<Address> {
        let id = u32::try_from(account.0.0).map_err(|_| Error::Invalid)?;
        self.find_entry(header, account).map_or_else(
            || self.add_link(header, id.into(), Some(account), BODY + words),
            Ok,
        )
    }

    /// Visits an object's entries, skipping its waiters.
    pub(crate) fn for_each_entry(
        &mut self,
        header: Address,
        mut visit: impl FnMut(&mut Self, Address),
    ) {
        self.for_each(list_of(header), |ipc, link| {
            if !ipc.is_waiter(link) {
                visit(ipc, link);
            }
        });
    }
}
