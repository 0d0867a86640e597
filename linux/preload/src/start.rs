//! Initialization when the library is loaded, whether or not the program goes on to make a System V
//! call.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::OnceLock;

use rustix::fs::{FlockOperation, Mode, OFlags, flock};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{self, MapFlags, ProtFlags};
use throng_sysv::Descriptor;

pub const NAMESPACE_VARIABLE: &CStr = c"THRONG_NAMESPACE";

/// A key from `pthread_key_create`, made in `c/process.c`. Its destructor calls
/// `throng_thread_exit` when a thread exits.
pub static THREAD_KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

/// The namespace's directory, or `None` if the variable is unset or is not an absolute path. It is
/// read once at start-up, since a program may clear its environment.
pub fn directory() -> Option<&'static Path> {
    static DIRECTORY: OnceLock<Option<PathBuf>> = OnceLock::new();
    let read = || {
        // SAFETY: `getenv` returns null or a C string. This runs before `main`, so no thread is
        // changing the environment.
        let value = unsafe {
            libc::getenv(NAMESPACE_VARIABLE.as_ptr())
                .as_ref()
                .map(|first| CStr::from_ptr(first))
        }?;
        Some(PathBuf::from(OsStr::from_bytes(value.to_bytes()))).filter(|path| path.is_absolute())
    };
    DIRECTORY.get_or_init(read).as_deref()
}

/// Called by the library's constructor, in `c/process.c`.
#[unsafe(no_mangle)]
extern "C" fn throng_start(thread_key: libc::pthread_key_t) {
    let _ = THREAD_KEY.set(thread_key);
    if let Some(directory) = directory() {
        let _ = lock_users_file(&directory.join(crate::USERS_FILE));
    }
}

/// Takes a shared `flock` on the [users file](crate::USERS_FILE). A mapping of the file keeps the
/// lock held without a descriptor, in children too, until `exec` or death.
fn lock_users_file(path: &Path) -> Result<(), Errno> {
    let file = Descriptor::open(path, OFlags::RDONLY, Mode::empty())?;
    retry_on_intr(|| flock(&file, FlockOperation::LockShared))?;
    // SAFETY: the kernel picks an unused address.
    unsafe {
        mm::mmap(
            null_mut(),
            1,
            ProtFlags::empty(),
            MapFlags::SHARED,
            &file,
            0,
        )
    }
    .map(drop)
}
