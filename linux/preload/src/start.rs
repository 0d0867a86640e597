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

use crate::exec::library::Library;
use crate::exec::run_tag::RunTag;

pub const NAMESPACE_VARIABLE: &CStr = c"THRONG_NAMESPACE";
pub const QUIET_VARIABLE: &CStr = c"THRONG_QUIET";

/// A key from `pthread_key_create`, made in `c/process.c`. Its destructor calls
/// `throng_thread_exit` when a thread exits.
pub static THREAD_KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

/// What the process started with. It is read once, since a program may clear its environment.
pub struct Settings {
    directory: Option<PathBuf>,
    pub is_quiet: bool,
    pub library: Library,
    pub tag: Option<RunTag>,
}

pub fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    // SAFETY: `getenv` returns null or a C string. This runs before `main`, so no thread is changing
    // the environment.
    let variable = |name: &CStr| unsafe {
        let first = libc::getenv(name.as_ptr()).as_ref()?;
        Some(CStr::from_ptr(first).to_bytes())
    };
    SETTINGS.get_or_init(|| Settings {
        directory: variable(NAMESPACE_VARIABLE).map(|value| OsStr::from_bytes(value).into()),
        is_quiet: variable(QUIET_VARIABLE).is_some_and(crate::is_on),
        library: Library::of_this_process(),
        tag: RunTag::current(),
    })
}

/// The namespace's directory, or `None` if the variable is unset or is not an absolute path.
pub fn directory() -> Option<&'static Path> {
    let directory = settings().directory.as_deref();
    directory.filter(|path| path.is_absolute())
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
