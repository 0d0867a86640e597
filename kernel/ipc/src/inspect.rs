//! Lists who uses an object: its waiters, undo entries and attachments, and the accounts that they
//! belong to.
//!
//! A host uses this for tools like `ipcs`, and to find the tasks whose death would change an
//! object.

use crate::data::{FieldAccess, U64Field};
use crate::error::Result;
use crate::registry::Table;
use crate::{Account, Address, Caller, Id, Ipc, Key, Kind, SemOp, Store, link, object, shm, wait};

/// Fields of an account's header, after its `REFCOUNT`.
const LABEL: [U64Field; 2] = [
    U64Field(object::KIND_WORDS.start + 1),
    U64Field(object::KIND_WORDS.start + 2),
];

/// An account, with the key and label by which the host knows its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccountInfo {
    /// The account.
    pub account: Account,
    /// The key that it was opened with.
    pub key: Key,
    /// The two words that the host last stored with [`Ipc::label_account`], or zeros.
    pub label: [u64; 2],
}

/// One way in which a task is using an object. [`Ipc::for_each_link`] makes these from the object's
/// links, but not one for one: an undo entry gives one for each nonzero adjustment, and a waiter
/// that already has its result gives none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Link {
    /// An undo adjustment that is not 0.
    #[non_exhaustive]
    Undo {
        /// Which semaphore.
        number: u16,
        /// What closing the account adds to the semaphore's value.
        adjustment: i16,
    },
    /// An undo entry whose adjustments are all 0, because its operations have evened out. Closing
    /// its account changes no value, but still sets `sem_otime`.
    Even,
    /// The account has this many attachments to the segment.
    Attached(u64),
    /// A blocked `semop`.
    #[non_exhaustive]
    Operating {
        /// The caller's PID.
        pid: u32,
        /// The operation that cannot proceed.
        op: SemOp,
    },
    /// A blocked `msgsnd`.
    #[non_exhaustive]
    Sending {
        /// The caller's PID.
        pid: u32,
        /// The length of its message in bytes.
        length: u64,
    },
    /// A blocked `msgrcv`.
    #[non_exhaustive]
    Receiving {
        /// The caller's PID.
        pid: u32,
        /// Its `msgtyp` argument.
        wanted: i64,
        /// Whether it passed `MSG_EXCEPT`.
        is_except: bool,
    },
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Sets an account's *label*: two words that the host may use as it likes, for example to
    /// identify the account's owner.
    pub fn label_account(&mut self, account: Account, label: [u64; 2]) -> Result<()> {
        self.transaction(|ipc| {
            ipc.lock_open_account(account)
                .map(|header| ipc.put_label(header, label))
        })
    }

    /// An account's key and label.
    pub fn account_info(&mut self, account: Account) -> Result<AccountInfo> {
        self.transaction(|ipc| {
            ipc.lock_account(account)
                .map(|header| ipc.account_info_at(header))
        })
    }

    /// Iterates over accounts: returns the first, or the one after `after`. Its cost is linear in
    /// the number of free slots that it skips.
    pub fn next_account(&mut self, after: Option<Account>) -> Option<Account> {
        self.transaction(|ipc| {
            ipc.lock_table(Table::ACCOUNTS);
            let mut headers = (after.map_or(0, |Account(id)| id.index() + 1)..)
                .map_while(|index| ipc.header_at(Table::ACCOUNTS, index));
            headers
                .find(|&header| ipc.is_live(header))
                .map(|header| Account(ipc.id_of(header)))
        })
    }

    /// Visits an object's waiters, undo adjustments and attachments, oldest first, each with its
    /// account if it has one.
    ///
    /// It checks no permission. `visit` runs under the object's lock, and must not call back into
    /// the namespace.
    pub fn for_each_link(
        &mut self,
        kind: Kind,
        id: Id,
        mut visit: impl FnMut(Link, Option<AccountInfo>),
    ) -> Result<()> {
        self.with_object(kind, id, |ipc, header| {
            for link in link::list_of(header).iter(&ipc.store) {
                // An account is not freed while it has a link, so it can be read without its lock.
                let mut show = |described| {
                    visit(
                        described,
                        ipc.store
                            .pointer(link, link::ACCOUNT_HEADER)
                            .map(|account| ipc.account_info_at(account)),
                    )
                };
                match (kind, ipc.is_waiter(link)) {
                    (_, true) if !ipc.is_pending(link) => {}
                    (Kind::Set, true) => show(Link::Operating {
                        pid: ipc.store.get(link, wait::PID),
                        op: ipc.blocking_op(link),
                    }),
                    (Kind::Set, false) if ipc.adjustments(header, link).next().is_none() => {
                        show(Link::Even)
                    }
                    (Kind::Set, false) => {
                        ipc.adjustments(header, link)
                            .for_each(|(number, adjustment)| {
                                show(Link::Undo {
                                    number: number as u16,
                                    adjustment,
                                })
                            })
                    }
                    (Kind::Queue, _) => show(ipc.describe_queue_waiter(link)),
                    (Kind::Segment, _) => {
                        show(Link::Attached(ipc.store.get(link, shm::ATTACH_COUNT)))
                    }
                }
            }
            Ok(())
        })
    }

    pub(crate) fn put_label(&mut self, account_header: Address, label: [u64; 2]) {
        LABEL
            .into_iter()
            .zip(label)
            .for_each(|(field, word)| self.store.set(account_header, field, word));
    }

    fn account_info_at(&self, header: Address) -> AccountInfo {
        AccountInfo {
            account: Account(self.id_of(header)),
            key: Key(self.store.get(header, object::KEY) as i32),
            label: LABEL.map(|field| self.store.get(header, field)),
        }
    }
}
