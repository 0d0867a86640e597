//! The file that the library was loaded from, which each new program must load again.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;

use rustix::fs::{Access, access, stat};
use rustix::io::Errno;
use rustix::thread::{Timespec, nanosleep};

/// The start of the library's file name, in every release.
pub const PREFIX: &str = "libthrong-preload-";

/// How many times to look for a deleted library, and the pause in between: five seconds in all.
/// `throng run`'s helper process writes it again within half a second.
const RETRIES: u32 = 500;
const PAUSE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};

/// Whether `path` names the library of any release.
pub fn is_library(path: &[u8]) -> bool {
    path.rsplit(|&byte| byte == b'/')
        .next()
        .is_some_and(|name| name.starts_with(PREFIX.as_bytes()))
}

/// The paths in a value of `LD_PRELOAD`.
pub fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    list.split(|byte| b" :".contains(byte))
        .filter(|entry| !entry.is_empty())
}

pub(super) enum Presence {
    Present,
    Deleted,
    /// This process has changed its root, its mounts or its user, and so cannot open the file.
    OutOfReach,
}

/// A file's device and inode numbers.
type Identity = Result<(u64, u64), Errno>;

fn identity(path: &CStr) -> Identity {
    stat(path).map(|status| (status.st_dev, status.st_ino))
}

pub struct Library {
    pub path: &'static CStr,
    /// The directory that holds the library's directory, such as `/dev/shm`.
    place: CString,
    /// What `/` and `place` were when the process started.
    identities: [Identity; 2],
}

impl Library {
    pub fn of_this_process() -> Self {
        let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: `dladdr` only compares the address, and `info` is valid whether or not it is filled
        // in. The name belongs to the loader, which never unloads a preloaded library.
        let path = unsafe {
            libc::dladdr(Self::of_this_process as *const _, info.as_mut_ptr());
            let name = info.assume_init().dli_fname.as_ref();
            name.map_or(c"", |name| CStr::from_ptr(name))
        };
        let place = path.to_bytes().rsplitn(3, |&byte| byte == b'/').nth(2);
        let place = CString::new(place.unwrap_or_default()).unwrap_or_default();
        Self {
            path,
            identities: [c"/", &place].map(identity),
            place,
        }
    }

    /// Whether a program that starts now can load the library. If the file has been deleted, this
    /// first waits for it to be restored.
    pub(super) fn wait_until_present(&self) -> Presence {
        for _ in 0..RETRIES {
            match access(self.path, Access::READ_OK) {
                Ok(()) => return Presence::Present,
                Err(Errno::NOENT) if self.has_same_view() => _ = nanosleep(&PAUSE),
                Err(_) => return Presence::OutOfReach,
            }
        }
        Presence::Deleted
    }

    /// Whether the library's path still leads where it did, unless to something deleted.
    fn has_same_view(&self) -> bool {
        let [root, place] = self.identities;
        identity(c"/") == root && [place, Err(Errno::NOENT)].contains(&identity(&self.place))
    }
}
