//! The names of users and groups, from the C library or from a snapshot file. An *account* is a
//! user or a group.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;

use super::text::quote;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccountKind {
    User,
    Group,
}

/// Maps between the IDs and names of one host's users, or of its groups.
#[derive(Clone, Copy, Debug)]
pub struct Accounts<'a> {
    kind: AccountKind,
    /// The names that a snapshot file holds. If `None`, look-ups go to the C library, as in procps.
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
        // SAFETY: `getpwuid_r` and `getgrgid_r` accept any ID. The name in the entry is a
        // NUL-terminated string in `look_up`'s buffer, which is alive while the closure copies it.
        unsafe {
            let copy = |name| CStr::from_ptr(name).to_bytes().to_vec();
            match self.kind {
                AccountKind::User => look_up(libc::getpwuid_r, id, |user| copy(user.pw_name)),
                AccountKind::Group => look_up(libc::getgrgid_r, id, |group| copy(group.gr_name)),
            }
        }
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
        let name = CString::new(name).ok()?;
        // SAFETY: `getpwnam_r` and `getgrnam_r` need a NUL-terminated name, and `name` is one that
        // outlives the call.
        unsafe {
            match self.kind {
                AccountKind::User => look_up(libc::getpwnam_r, name.as_ptr(), |user| user.pw_uid),
                AccountKind::Group => {
                    look_up(libc::getgrnam_r, name.as_ptr(), |group| group.gr_gid)
                }
            }
        }
    }
}

/// The signature that `getpwuid_r`, `getpwnam_r`, `getgrgid_r` and `getgrnam_r` share.
type Lookup<K, T> = unsafe extern "C" fn(K, *mut T, *mut c_char, usize, *mut *mut T) -> c_int;

/// Calls `function` with a growing buffer until the entry fits, and passes the entry to `read`
/// while its strings are valid.
///
/// # Safety
/// `function` must be one of the four functions that [`Lookup`] names. If it takes a name, `key`
/// must point to a NUL-terminated string.
unsafe fn look_up<K: Copy, T, R>(
    function: Lookup<K, T>,
    key: K,
    read: impl Fn(&T) -> R,
) -> Option<R> {
    let mut buffer = vec![0; 1024];
    loop {
        let (mut entry, mut found) = (MaybeUninit::uninit(), ptr::null_mut());
        // SAFETY: the caller guarantees `key`. `entry` and `found` are writable, and the length is
        // the buffer's. The function leaves `found` null, or points it at `entry` after filling it.
        unsafe {
            let error = function(
                key,
                entry.as_mut_ptr(),
                buffer.as_mut_ptr(),
                buffer.len(),
                &mut found,
            );
            if error != libc::ERANGE || buffer.len() > 1 << 26 {
                return found.as_ref().map(read);
            }
        }
        buffer.resize(buffer.len() * 4, 0);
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
