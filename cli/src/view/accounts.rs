//! The names of users and groups, from the C library or from a snapshot.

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

/// One host's users, or its groups.
#[derive(Clone, Copy, Debug)]
pub struct Accounts<'a> {
    kind: AccountKind,
    /// The names that a snapshot has. Without them the C library is asked, as procps asks it.
    saved: Option<&'a BTreeMap<u32, Vec<u8>>>,
}

impl<'a> Accounts<'a> {
    /// This host's.
    pub fn local(kind: AccountKind) -> Self {
        Self { kind, saved: None }
    }

    /// A snapshot's.
    pub fn saved(kind: AccountKind, names: &'a BTreeMap<u32, Vec<u8>>) -> Self {
        Self {
            kind,
            saved: Some(names),
        }
    }

    pub fn noun(self) -> &'static str {
        match self.kind {
            AccountKind::User => "user",
            AccountKind::Group => "group",
        }
    }

    pub fn name_of(self, id: u32) -> Option<Vec<u8>> {
        if let Some(names) = self.saved {
            return names.get(&id).cloned();
        }
        // SAFETY: any number is a valid key, and an entry's name is a C string.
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

    /// The ID that an option's argument means, which is a decimal number or a name.
    pub fn find(self, word: &[u8]) -> Result<u32, String> {
        let number = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
        number.map_or_else(|| self.find_name(word), Ok)
    }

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
        // SAFETY: the key is a C string that outlives the call.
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

type Lookup<K, T> = unsafe extern "C" fn(K, *mut T, *mut c_char, usize, *mut *mut T) -> c_int;

/// Runs `getpwuid_r` or a function like it, and passes the entry to `read` while its strings are valid.
///
/// # Safety
/// `key` must be valid for `function`.
unsafe fn look_up<K: Copy, T, R>(
    function: Lookup<K, T>,
    key: K,
    read: impl Fn(&T) -> R,
) -> Option<R> {
    let mut buffer = vec![0; 1024];
    loop {
        let (mut entry, mut found) = (MaybeUninit::uninit(), ptr::null_mut());
        // SAFETY: the buffer is as long as is claimed; `found` becomes null or the filled `entry`.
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

/// How many sessions `utmp` records. Call it from one thread only.
pub fn logins() -> usize {
    // SAFETY: no other thread reads `utmp`, and each entry is looked at before the next call.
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
