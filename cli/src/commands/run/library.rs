//! The file that the embedded preload library is written to, so that the loader can open it.
//!
//! Its name includes a hash of the contents, so one release never replaces a library that another
//! release's programs are using. A run keeps the file open, and its processes have it mapped. A copy
//! that no one has open or mapped is removed by the next run of another release.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use throng_preload::{LIBRARY, LIBRARY_PREFIX, is_library, preload_entries};

use super::private_namespace;
use crate::launch::temp_dir::TempDir;

/// The start of the name of a copy that is still being written.
const DRAFT_PREFIX: &str = "draft-";
/// `F_SETSIG`, which `libc` lacks for glibc.
const F_SETSIG: libc::c_int = 10;
/// An old copy must be unused at this many checks, this far apart. The first release does not keep
/// its copy open, and its processes do not have it mapped during `exec`.
const CHECKS: u32 = 5;
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// On overlayfs a mapping does not count as an open file, so a copy must also have gone unread for
/// this long.
const OVERLAY_IDLE_TIME: Duration = Duration::from_secs(7 * 24 * 3_600);

/// This release's copy of the library, which no other run removes while this is open.
pub struct Library {
    path: PathBuf,
    file: File,
}

impl Library {
    /// Writes the library to its file, unless that exists already, and removes unused old copies.
    pub fn extract() -> Result<Self, String> {
        let temp_dir = TempDir::for_library()?;
        let library = Self::extract_in(&temp_dir)?;
        library.remove_old_copies(&temp_dir);
        Ok(library)
    }

    fn extract_in(temp_dir: &TempDir) -> Result<Self, String> {
        let mut hasher = DefaultHasher::new();
        hasher.write(LIBRARY);
        let name = format!("{LIBRARY_PREFIX}{:016x}.so", hasher.finish());
        let path = temp_dir.0.join(name);
        let is_intact = |mut file: &File| {
            let mut existing = Vec::new();
            file.read_to_end(&mut existing).is_ok() && existing == LIBRARY
        };
        let file = match File::open(&path).ok().filter(|file| is_intact(file)) {
            Some(file) => file,
            None => write(temp_dir, &path)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?,
        };
        Ok(Self { path, file })
    }

    /// Writes the file again if it has been deleted, and its directory too.
    pub fn restore(&mut self) {
        if !self.path.exists()
            && let Some(parent) = self.path.ancestors().nth(2)
            && let Ok(restored) = TempDir::create_in(parent).and_then(|dir| Self::extract_in(&dir))
        {
            *self = restored;
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// The program's `LD_PRELOAD`, with this library if `is_wanted`. Existing entries stay in front,
    /// because a sanitizer's runtime must come first. That of an enclosing `throng run` is dropped.
    pub fn preload_list(&self, is_wanted: bool) -> OsString {
        let old = env::var_os("LD_PRELOAD").unwrap_or_default();
        let kept = preload_entries(old.as_bytes()).filter(|entry| !is_library(entry));
        let own = is_wanted.then(|| self.path.as_os_str().as_bytes());
        OsString::from_vec(kept.chain(own).collect::<Vec<_>>().join(&b':'))
    }

    fn remove_old_copies(&self, temp_dir: &TempDir) {
        let mut old = temp_dir.entries(LIBRARY_PREFIX);
        old.retain(|path| *path != self.path);
        // A private run of the first release may need its copy although none of its processes has
        // loaded it, and does not say which copy that is.
        if !old.is_empty() && private_namespace::any_untagged() {
            old.clear();
        }
        old.extend(temp_dir.entries(DRAFT_PREFIX));
        for _ in 1..CHECKS {
            old.retain(|path| lease_if_unused(path).is_some());
            if old.is_empty() {
                return;
            }
            std::thread::sleep(CHECK_INTERVAL);
        }
        for path in old {
            if let Some(_lease) = lease_if_unused(&path) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// Writes the library to `path`, and opens it. Renaming a complete file into place keeps a
/// concurrent run from loading half a library.
fn write(temp_dir: &TempDir, path: &Path) -> io::Result<File> {
    let draft = temp_dir.random_path(DRAFT_PREFIX)?;
    let written = File::create_new(&draft).and_then(|mut file| {
        file.write_all(LIBRARY)?;
        file.set_permissions(Permissions::from_mode(0o555))?;
        fs::rename(&draft, path)?;
        File::open(path)
    });
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}

/// Takes a write lease on a file, which Linux grants only if no one else has it open or mapped.
fn lease_if_unused(path: &Path) -> Option<File> {
    use rustix::fs::{Mode, OFlags, fstatfs, open};
    let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(open(path, flags, Mode::empty()).ok()?);
    if fstatfs(&file).ok()?.f_type == libc::OVERLAYFS_SUPER_MAGIC {
        let idle_time = file.metadata().ok()?.accessed().ok()?.elapsed().ok()?;
        (idle_time > OVERLAY_IDLE_TIME).then_some(())?;
    }
    // If someone opens the file meanwhile, the holder gets a signal. `SIGIO` would kill it.
    // SAFETY: these commands take only integers.
    let is_leased = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) == 0
    };
    is_leased.then_some(file)
}
