//! What the C library knows of the user's language, time zone and accounts. procps asks it too,
//! so the answers agree on any host.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;

use crate::text::quote;

unsafe extern "C" {
    safe fn iswprint(character: c_uint) -> c_int;
    safe fn wcwidth(character: libc::wchar_t) -> c_int;
    fn tzset();
}

/// How text is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Utf8,
    /// Any other, of which only ASCII is trusted.
    Ascii,
}

/// Adopts the environment's locale and time zone. Call it before starting any thread.
pub fn adopt() -> Charset {
    // SAFETY: no other thread is using the locale, and the name that `nl_langinfo` returns is a
    // string that lasts until the locale next changes.
    let is_utf8 = unsafe {
        libc::setlocale(libc::LC_ALL, c"".as_ptr());
        tzset();
        CStr::from_ptr(libc::nl_langinfo(libc::CODESET)) == c"UTF-8"
    };
    if is_utf8 {
        Charset::Utf8
    } else {
        Charset::Ascii
    }
}

/// The terminal cells that a character takes, or `None` if it is not fit to print.
pub fn cells(character: char) -> Option<usize> {
    let width = usize::try_from(wcwidth(character as libc::wchar_t)).ok();
    width.filter(|_| iswprint(character.into()) != 0)
}

pub fn collate(left: &CStr, right: &CStr) -> Ordering {
    // SAFETY: both are strings, and the locale no longer changes.
    unsafe { libc::strcoll(left.as_ptr(), right.as_ptr()) }.cmp(&0)
}

/// A Unix time on the local calendar.
pub fn local_time(seconds: i64) -> Option<libc::tm> {
    let mut time = MaybeUninit::uninit();
    // SAFETY: both pointers are valid, and `time` is filled when the result is not null.
    unsafe {
        libc::localtime_r(&(seconds as _), time.as_mut_ptr())
            .as_ref()
            .copied()
    }
}

/// Appends `time` as `strftime` formats it.
pub fn format_time(time: &libc::tm, format: &CStr, out: &mut Vec<u8>) {
    let mut buffer = [0u8; 64];
    // SAFETY: the buffer is as long as is claimed, and `time` came from `localtime_r`.
    let len = unsafe {
        libc::strftime(
            buffer.as_mut_ptr().cast(),
            buffer.len(),
            format.as_ptr(),
            time,
        )
    };
    out.extend_from_slice(&buffer[..len]);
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

/// A list of accounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Accounts {
    Users,
    Groups,
}

/// The accounts of another host.
#[derive(Clone, Debug)]
pub struct Names {
    pub users: BTreeMap<u32, Vec<u8>>,
    pub groups: BTreeMap<u32, Vec<u8>>,
}

static ADOPTED_NAMES: OnceLock<&Names> = OnceLock::new();

/// From now on these are the only accounts.
pub fn adopt_names(names: &'static Names) {
    ADOPTED_NAMES.get_or_init(|| names);
}

type Lookup<K, T> = unsafe extern "C" fn(K, *mut T, *mut c_char, usize, *mut *mut T) -> c_int;

/// Runs `getpwuid_r` or one of its kin, and passes the entry to `read` while its strings last.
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

impl Accounts {
    fn adopted(self) -> Option<&'static BTreeMap<u32, Vec<u8>>> {
        ADOPTED_NAMES.get().map(|names| {
            if self == Self::Users {
                &names.users
            } else {
                &names.groups
            }
        })
    }

    pub fn name_of(self, id: u32) -> Option<Vec<u8>> {
        if let Some(names) = self.adopted() {
            return names.get(&id).cloned();
        }
        // SAFETY: any number is a valid key, and an entry's name is a string.
        unsafe {
            let copy = |name| CStr::from_ptr(name).to_bytes().to_vec();
            match self {
                Self::Users => look_up(libc::getpwuid_r, id, |user| copy(user.pw_name)),
                Self::Groups => look_up(libc::getgrgid_r, id, |group| copy(group.gr_name)),
            }
        }
    }

    /// The name, or the number of an account that has none.
    pub fn label_of(self, id: u32) -> Vec<u8> {
        self.name_of(id)
            .unwrap_or_else(|| id.to_string().into_bytes())
    }

    /// The account that a user means by a decimal number or a name.
    pub fn find(self, word: &[u8]) -> Result<u32, String> {
        let number = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
        number.map_or_else(|| self.find_name(word), Ok)
    }

    pub fn noun(self) -> &'static str {
        if self == Self::Users { "user" } else { "group" }
    }

    pub fn find_name(self, name: &[u8]) -> Result<u32, String> {
        self.id_of(name).ok_or_else(|| match self.adopted() {
            Some(_) => format!(
                "the snapshot has no task of the {} {}, and so lacks its number",
                self.noun(),
                quote(name)
            ),
            None => format!("unknown {} {}", self.noun(), quote(name)),
        })
    }

    fn id_of(self, name: &[u8]) -> Option<u32> {
        if let Some(names) = self.adopted() {
            return names
                .iter()
                .find(|entry| entry.1 == name)
                .map(|entry| *entry.0);
        }
        let name = CString::new(name).ok()?;
        // SAFETY: the key is a string that outlives the call.
        unsafe {
            match self {
                Self::Users => look_up(libc::getpwnam_r, name.as_ptr(), |user| user.pw_uid),
                Self::Groups => look_up(libc::getgrnam_r, name.as_ptr(), |group| group.gr_gid),
            }
        }
    }
}
