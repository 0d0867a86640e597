//! The names of users and groups, of this host or from a snapshot file. An *account* is a user or a
//! group.

mod files;
mod nss;

use std::collections::BTreeMap;

use super::linkage::Linkage;
use super::text::quote;

pub use nss::NSS;

/// A way to look up this host's accounts.
#[derive(Clone, Copy)]
pub struct Database {
    name_of: fn(AccountKind, u32) -> Option<Vec<u8>>,
    id_of: fn(AccountKind, &[u8]) -> Option<u32>,
}

fn local_database() -> Database {
    match Linkage::current() {
        Some(Linkage::Dynamic(nss)) => nss,
        Some(Linkage::Static) | None => files::FILES,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccountKind {
    User,
    Group,
}

/// Maps between the IDs and names of one host's users, or of its groups.
#[derive(Clone, Copy, Debug)]
pub struct Accounts<'a> {
    kind: AccountKind,
    /// The names that a snapshot file holds. If `None`, look-ups go to this host's [`Database`].
    saved: Option<&'a BTreeMap<u32, Vec<u8>>>,
}

impl<'a> Accounts<'a> {
    /// The accounts of this host.
    pub fn local(kind: AccountKind) -> Self {
        Self { kind, saved: None }
    }

    /// The accounts that a snapshot file holds.
    pub fn saved(kind: AccountKind, names: &'a BTreeMap<u32, Vec<u8>>) -> Self {
        Self {
            kind,
            saved: Some(names),
        }
    }

    /// `user` or `group`, for messages.
    pub fn noun(self) -> &'static str {
        match self.kind {
            AccountKind::User => "user",
            AccountKind::Group => "group",
        }
    }

    /// The name of the user or group with this ID, if it has one.
    pub fn name_of(self, id: u32) -> Option<Vec<u8>> {
        if let Some(names) = self.saved {
            return names.get(&id).cloned();
        }
        (local_database().name_of)(self.kind, id)
    }

    /// The name, or the ID in decimal if it has none.
    pub fn name_or_id(self, id: u32) -> Vec<u8> {
        self.name_of(id)
            .unwrap_or_else(|| id.to_string().into_bytes())
    }

    /// Converts an option's argument, which is a decimal ID or a name, to an ID.
    pub fn find(self, word: &[u8]) -> Result<u32, String> {
        let number = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
        number.map_or_else(|| self.find_name(word), Ok)
    }

    /// Converts a name to an ID. The error is a message for the user.
    pub fn find_name(self, name: &[u8]) -> Result<u32, String> {
        self.id_of(name).ok_or_else(|| match self.saved {
            Some(_) => format!(
                "the snapshot has no task of the {} {}, and so lacks its number",
                self.noun(),
                quote(name)
            ),
            None if Linkage::is_static() => format!(
                "unknown {} {} (this static build lacks NSS, and knows only the names in {}: give the number)",
                self.noun(),
                quote(name),
                files::path(self.kind)
            ),
            None => format!("unknown {} {}", self.noun(), quote(name)),
        })
    }

    fn id_of(self, name: &[u8]) -> Option<u32> {
        if let Some(names) = self.saved {
            return names
                .iter()
                .find(|entry| entry.1 == name)
                .map(|entry| *entry.0);
        }
        (local_database().id_of)(self.kind, name)
    }
}

/// Counts the login sessions in `utmp`. Call it from one thread only, because `getutxent` is not
/// thread-safe.
pub fn logins() -> usize {
    // SAFETY: only one thread calls this, and nothing else in the program reads `utmp`. `getutxent`
    // returns null or a pointer to a static entry, which is read before the next call overwrites
    // it.
    unsafe {
        libc::setutxent();
        let is_login =
            |entry: &libc::utmpx| entry.ut_type == libc::USER_PROCESS && entry.ut_user[0] != 0;
        let entries = std::iter::from_fn(|| libc::getutxent().as_ref().map(is_login));
        let count = entries.filter(|&is_login| is_login).count();
        libc::endutxent();
        count
    }
}
