//! Looking up accounts with the C library, which asks the sources in nsswitch.conf(5).

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;

use super::{AccountKind, Database};

/// The C library's accounts. Only this constant refers to its look-up functions, so an executable that
/// does not use the constant is linked without them.
pub const NSS: Database = Database { name_of, id_of };

fn name_of(kind: AccountKind, id: u32) -> Option<Vec<u8>> {
    // SAFETY: `getpwuid_r` and `getgrgid_r` accept any ID. The name in the entry is a
    // NUL-terminated string in `look_up`'s buffer, which is alive while the closure copies it.
    unsafe {
        let copy = |name| CStr::from_ptr(name).to_bytes().to_vec();
        match kind {
            AccountKind::User => look_up(libc::getpwuid_r, id, |user| copy(user.pw_name)),
            AccountKind::Group => look_up(libc::getgrgid_r, id, |group| copy(group.gr_name)),
        }
    }
}

fn id_of(kind: AccountKind, name: &[u8]) -> Option<u32> {
    let name = CString::new(name).ok()?;
    // SAFETY: `getpwnam_r` and `getgrnam_r` need a NUL-terminated name, and `name` is one that
    // outlives the call.
    unsafe {
        match kind {
            AccountKind::User => look_up(libc::getpwnam_r, name.as_ptr(), |user| user.pw_uid),
            AccountKind::Group => look_up(libc::getgrnam_r, name.as_ptr(), |group| group.gr_gid),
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
