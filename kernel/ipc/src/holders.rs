//! Who holds what: how a host finds whose death could change an object, and what it can show its users.

use crate::data::{Wide, Words};
use crate::error::Result;
use crate::registry::Table;
use crate::{Account, Address, Caller, Id, Ipc, Key, Kind, SemOp, Store, object, shm, tie, wait};

const LABEL: [Wide; 2] = [
    Wide(object::OWN_WORDS.start + 1),
    Wide(object::OWN_WORDS.start + 2),
];

/// An account, and what the host knows it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The account.
    pub account: Account,
    /// The key that it was opened with.
    pub key: Key,
    /// Its last [label](Ipc::label_account), or zeros.
    pub label: [u64; 2],
}

/// One thing that binds a task to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bond {
    /// An undo adjustment that is not 0.
    #[non_exhaustive]
    Undo {
        /// Which semaphore.
        number: u16,
        /// What closing the account adds to it.
        adjustment: i16,
    },
    /// An undo entry whose adjustments are all 0. Closing the account still sets the time.
    Even,
    /// So many attachments of a segment.
    Attached(u64),
    /// A `semop` that waits.
    #[non_exhaustive]
    Operating {
        /// Who called.
        pid: u32,
        /// The operation that stopped it.
        op: SemOp,
    },
    /// A `msgsnd` that waits.
    #[non_exhaustive]
    Sending {
        /// Who called.
        pid: u32,
        /// The bytes of its message.
        length: u64,
    },
    /// A `msgrcv` that waits.
    #[non_exhaustive]
    Receiving {
        /// Who called.
        pid: u32,
        /// The type that it asked for.
        wanted: i64,
        /// Whether with `MSG_EXCEPT`.
        is_except: bool,
    },
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Keeps two words with an account, such as who its owner is.
    pub fn label_account(&mut self, account: Account, label: [u64; 2]) -> Result<()> {
        self.alone(|ipc| {
            ipc.lock_open_account(account)
                .map(|cell| ipc.put_label(cell, label))
        })
    }

    /// An account's key and label.
    pub fn holder(&mut self, account: Account) -> Result<Holder> {
        self.alone(|ipc| ipc.lock_account(account).map(|cell| ipc.holder_at(cell)))
    }

    /// The first account, or the one after this. It costs time for each vacant slot between.
    pub fn next_account(&mut self, after: Option<Account>) -> Option<Account> {
        self.alone(|ipc| {
            ipc.lock_registry(Table::ACCOUNTS);
            let mut cells = (after.map_or(0, |Account(id)| id.index() + 1)..)
                .map_while(|index| ipc.cell_at(Table::ACCOUNTS, index));
            cells
                .find(|&cell| ipc.is_live(cell))
                .map(|cell| Account(ipc.id_of(cell)))
        })
    }

    /// Visits an object's bonds, the oldest first, each with its account if it is in one. It checks no
    /// permission. `visit` runs under the object's lock, and must not call back.
    pub fn bonds(
        &mut self,
        kind: Kind,
        id: Id,
        mut visit: impl FnMut(Bond, Option<Holder>),
    ) -> Result<()> {
        self.on(kind, id, |ipc, cell| {
            for tie in tie::ring_of(cell).iter(&ipc.store) {
                // An account is not closed while it has a tie.
                let mut show = |bond| {
                    visit(
                        bond,
                        ipc.store
                            .link(tie, tie::ACCOUNT_CELL)
                            .map(|account| ipc.holder_at(account)),
                    )
                };
                match (kind, ipc.is_wait(tie)) {
                    (_, true) if !ipc.is_pending(tie) => {}
                    (Kind::Set, true) => show(Bond::Operating {
                        pid: ipc.store.get(tie, wait::PID),
                        op: ipc.stopping_op(tie),
                    }),
                    (Kind::Set, false) if ipc.adjustments(cell, tie).next().is_none() => {
                        show(Bond::Even)
                    }
                    (Kind::Set, false) => {
                        ipc.adjustments(cell, tie).for_each(|(number, adjustment)| {
                            show(Bond::Undo {
                                number: number as u16,
                                adjustment,
                            })
                        })
                    }
                    (Kind::Queue, _) => show(ipc.describe_queue_wait(tie)),
                    (Kind::Segment, _) => show(Bond::Attached(ipc.store.get(tie, shm::SHARE))),
                }
            }
            Ok(())
        })
    }

    pub(crate) fn put_label(&mut self, account_cell: Address, label: [u64; 2]) {
        LABEL
            .into_iter()
            .zip(label)
            .for_each(|(field, word)| self.store.set(account_cell, field, word));
    }

    fn holder_at(&self, cell: Address) -> Holder {
        Holder {
            account: Account(self.id_of(cell)),
            key: Key(self.store.get(cell, object::KEY) as i32),
            label: LABEL.map(|field| self.store.get(cell, field)),
        }
    }
}
