//! Accounts: opening, sharing and closing them.
//!
//! An account has a header, as an object does, in a registry table of its own. Its lock is at
//! [`Level::Account`].

use crate::data::{FieldAccess, U64Field};
use crate::error::{Result, ensure};
use crate::registry::Table;
use crate::{Account, Address, Caller, Error, Ipc, Key, Kind, Level, Store, link, object};

/// How many tasks share the account. At 0 the account is being closed, and accepts no new link.
const REFCOUNT: U64Field = U64Field(object::KIND_WORDS.start);

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// Opens an account with a reference count of 1, as `get_undo_list`.
    ///
    /// With a key other than [`Key::PRIVATE`], other tasks can [find](Self::find_account) the
    /// account, and so close it after its owner has died. These keys are separate from those of
    /// objects, and user programs never see them. A key that another account has gives
    /// [`Error::Exists`].
    pub fn open_account(&mut self, key: Key) -> Result<Account> {
        self.open_labelled_account(key, [0; 2])
    }

    /// Like [`open_account`](Self::open_account), and sets the account's
    /// [label](Self::label_account) in the same transaction. The label is two words that the host
    /// may use as it likes.
    pub fn open_labelled_account(&mut self, key: Key, label: [u64; 2]) -> Result<Account> {
        let hashed = self.hashed(key);
        self.transaction(|ipc| {
            ipc.lock_table(Table::ACCOUNTS);
            ensure(
                ipc.find_key(Table::ACCOUNTS, hashed).is_none(),
                Error::Exists,
            )?;
            let header = ipc.reserve_slot(Table::ACCOUNTS, key)?;
            ipc.store.lock(Level::Account, header + object::LOCK);
            ipc.store.set(header, REFCOUNT, 1);
            ipc.put_label(header, label);
            Ok(Account(ipc.add_id(Table::ACCOUNTS, header, hashed, 0)))
        })
    }

    /// The account that has this key.
    pub fn find_account(&mut self, key: Key) -> Option<Account> {
        let key = self.hashed(key);
        self.transaction(|ipc| {
            ipc.lock_table(Table::ACCOUNTS);
            ipc.find_key(Table::ACCOUNTS, key)
                .map(|header| Account(ipc.id_of(header)))
        })
    }

    /// Adds a reference, for `clone` with `CLONE_SYSVSEM`. As `copy_semundo`.
    pub fn share_account(&mut self, account: Account) -> Result<()> {
        self.transaction(|ipc| {
            ipc.lock_open_account(account)
                .map(|header| ipc.store.add(header, REFCOUNT, 1))
        })
    }

    /// Drops a reference, as `exit_sem`.
    ///
    /// Dropping the last one applies the account's undo adjustments, with the caller's PID as
    /// `sempid`, and removes its waiters and attachments. The cost is linear in the number of those
    /// records, and nothing is allocated. If a killed caller had begun closing the account, this
    /// finishes the job.
    pub fn close_account(&mut self, account: Account) -> Result<()> {
        let (account_header, refcount) = self.transaction(|ipc| {
            let header = ipc.lock_account(account)?;
            let refcount = ipc.store.get(header, REFCOUNT).saturating_sub(1);
            ipc.store.set(header, REFCOUNT, refcount);
            Ok((header, refcount))
        })?;
        if refcount > 0 {
            return Ok(());
        }
        // The lock order is object, then account. So find the first link's object, lock that, and
        // check that the link is still there.
        while let Some((header, _)) = self.transaction(|ipc| ipc.first_link(account)) {
            self.transaction(|ipc| {
                // Dropping a segment's last attachment may destroy it, which needs the table's
                // lock.
                if ipc.kind_of(header) == Kind::Segment {
                    ipc.lock_table(Kind::Segment.into());
                }
                ipc.lock_object(header);
                if let Some((_, link)) = ipc
                    .first_link(account)
                    .filter(|&(still, _)| still == header)
                {
                    // This releases the account's lock, which `first_link` took. The object's lock
                    // keeps the link in place.
                    ipc.store.commit();
                    ipc.release_link(header, link);
                }
            });
        }
        self.transaction(|ipc| {
            ipc.lock_table(Table::ACCOUNTS);
            if ipc.lock_account(account).is_ok() {
                ipc.remove_id(Table::ACCOUNTS, account_header);
            }
        });
        Ok(())
    }

    /// Like `lock_account`, but fails if the account is being closed.
    pub(crate) fn lock_open_account(&mut self, account: Account) -> Result<Address> {
        let header = self.lock_account(account)?;
        ensure(self.store.get(header, REFCOUNT) > 0, Error::Invalid).map(|()| header)
    }

    pub(crate) fn lock_account(&mut self, Account(id): Account) -> Result<Address> {
        let header = self
            .header_at(Table::ACCOUNTS, id.index())
            .ok_or(Error::Invalid)?;
        self.store.lock(Level::Account, header + object::LOCK);
        ensure(self.has_id(header, id), Error::Invalid).map(|()| header)
    }

    /// The header of the object that the account's first link is on, and that link.
    fn first_link(&mut self, account: Account) -> Option<(Address, Address)> {
        let link = link::account_list(self.lock_account(account).ok()?).first(&self.store)?;
        Some((self.store.get(link, link::HEADER), link))
    }

    /// Removes a link of a closing account, and reverses its effect on the object.
    fn release_link(&mut self, header: Address, link: Address) {
        match self.kind_of(header) {
            _ if self.is_waiter(link) => self.remove_waiter(header, link),
            Kind::Segment => self.drop_attachments(header, link),
            // A queue's links are all waiters, so only a set gets here.
            Kind::Set | Kind::Queue => self.apply_undo_entry(header, link),
        }
    }
}
