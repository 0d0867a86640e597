//! Accounts. Each is a cell of a table of its own, and is locked at its own level.

use crate::data::{Wide, Words};
use crate::error::{Result, ensure};
use crate::registry::Table;
use crate::{Account, Address, Caller, Error, Ipc, Key, Kind, Level, Store, object, tie};

/// At 0 the account is closing, and takes no new tie.
const SHARERS: Wide = Wide(object::OWN_WORDS.start);

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Opens an account with one sharer. A key other than [`Key::PRIVATE`] lets others find it if its
    /// owner dies. Accounts have keys of their own, which guests never see.
    pub fn open_account(&mut self, key: Key) -> Result<Account> {
        self.open_labelled_account(key, [0; 2])
    }

    /// The same, with a [label](Self::label_account) from the start.
    pub fn open_labelled_account(&mut self, key: Key, label: [u64; 2]) -> Result<Account> {
        self.alone(|ipc| {
            ipc.lock_registry(Table::ACCOUNTS);
            ensure(ipc.find_key(Table::ACCOUNTS, key).is_none(), Error::Exists)?;
            let cell = ipc.vacancy(Table::ACCOUNTS, key)?;
            ipc.store.lock(Level::Account, cell + object::LOCK);
            ipc.store.set(cell, SHARERS, 1);
            ipc.put_label(cell, label);
            Ok(Account(ipc.occupy(Table::ACCOUNTS, cell, key, 0)))
        })
    }

    /// The account that has this key.
    pub fn find_account(&mut self, key: Key) -> Option<Account> {
        self.alone(|ipc| {
            ipc.lock_registry(Table::ACCOUNTS);
            ipc.find_key(Table::ACCOUNTS, key)
                .map(|cell| Account(ipc.id_of(cell)))
        })
    }

    /// Adds a sharer, as `CLONE_SYSVSEM` does.
    pub fn share_account(&mut self, account: Account) -> Result<()> {
        self.alone(|ipc| {
            ipc.lock_open_account(account)
                .map(|cell| ipc.store.add(cell, SHARERS, 1))
        })
    }

    /// Drops a sharer. After the last, it applies the adjustments in the caller's name, and drops the waits
    /// and attachments. That costs as much as they do, and never allocates. If a killed caller began it,
    /// this finishes it.
    pub fn close_account(&mut self, account: Account) -> Result<()> {
        let (account_cell, sharers) = self.alone(|ipc| {
            let cell = ipc.lock_account(account)?;
            let sharers = ipc.store.get(cell, SHARERS).saturating_sub(1);
            ipc.store.set(cell, SHARERS, sharers);
            Ok((cell, sharers))
        })?;
        if sharers > 0 {
            return Ok(());
        }
        // An object is locked before an account, so the first tie is looked at twice.
        while let Some((cell, _)) = self.alone(|ipc| ipc.first_tie(account)) {
            self.alone(|ipc| {
                if ipc.kind_of(cell) == Kind::Segment {
                    ipc.lock_registry(Kind::Segment.into());
                }
                ipc.lock_object(cell);
                if let Some((_, tie)) = ipc.first_tie(account).filter(|&(still, _)| still == cell) {
                    ipc.store.commit();
                    ipc.end_tie(cell, tie);
                }
            });
        }
        self.alone(|ipc| {
            ipc.lock_registry(Table::ACCOUNTS);
            if ipc.lock_account(account).is_ok() {
                ipc.vacate(Table::ACCOUNTS, account_cell);
            }
        });
        Ok(())
    }

    pub(crate) fn lock_open_account(&mut self, account: Account) -> Result<Address> {
        let cell = self.lock_account(account)?;
        ensure(self.store.get(cell, SHARERS) > 0, Error::Invalid).map(|()| cell)
    }

    pub(crate) fn lock_account(&mut self, Account(id): Account) -> Result<Address> {
        let cell = self
            .cell_at(Table::ACCOUNTS, id.index())
            .ok_or(Error::Invalid)?;
        self.store.lock(Level::Account, cell + object::LOCK);
        ensure(self.holds(cell, id), Error::Invalid).map(|()| cell)
    }

    /// With the cell of its object.
    fn first_tie(&mut self, account: Account) -> Option<(Address, Address)> {
        let tie = tie::account_ring(self.lock_account(account).ok()?).first(&self.store)?;
        Some((self.store.get(tie, tie::CELL), tie))
    }

    fn end_tie(&mut self, cell: Address, tie: Address) {
        match self.kind_of(cell) {
            _ if self.is_wait(tie) => self.drop_wait(cell, tie),
            Kind::Segment => self.drop_attachments(cell, tie),
            Kind::Set | Kind::Queue => self.begin_undo(cell, tie),
        }
    }
}
