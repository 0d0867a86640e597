//! A temporary IPC namespace for one `throng run`, which is removed once no process uses it.
//!
//! Two things show that it is in use. The run's processes have its [`RunTag`]. And every process
//! that has loaded the preload library holds a shared `flock` on a file in the namespace's
//! directory, the *users file* ([`USERS_FILE`]), as does the run's [helper](super::helper). Its
//! "users" are those processes, not accounts. The file holds the tag, and the name of the run's PID
//! namespace.
//!
//! If descendants outlive the program, the helper removes the namespace after the last of them. If
//! the helper has been killed, a later run does, with [`remove_stale`].
//!
//! Nothing here waits for a lock, since its holder could be stopped.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use throng_preload::{RunTag, USERS_FILE};
use throng_sysv::Namespace;

use super::members::{self, Members};
use crate::launch::temp_dir::{NAMESPACE_PREFIX, TempDir};
use crate::view::Failure;

/// How long an unlocked namespace is kept if its run's processes cannot be searched for. One of them
/// may be in `exec`, or may not have loaded the library.
const UNTAGGED_LIFETIME: Duration = Duration::from_secs(24 * 3_600);

/// A namespace that this run created. Dropping it does not remove it.
pub struct PrivateNamespace {
    directory: PathBuf,
    /// The open [`USERS_FILE`], on which this process too holds a shared lock.
    users_file: File,
}

impl PrivateNamespace {
    /// Creates a namespace in `temp_dir`. Its directory is world-writable, so that the program can
    /// switch to another user. Only its random name keeps other users out.
    pub fn create(temp_dir: &TempDir, tag: Option<RunTag>) -> Result<Self, Failure> {
        let make = || -> io::Result<Self> {
            // This lock keeps the first release from removing the new directory before its users
            // file is locked. Later ones leave it alone until it has a tag.
            let creation_lock = File::open(&temp_dir.0)?;
            let _ = creation_lock.try_lock_shared();
            let directory = temp_dir.random_path(NAMESPACE_PREFIX)?;
            fs::create_dir(&directory)?;
            fs::set_permissions(&directory, Permissions::from_mode(0o777))?;
            let mut users_file = File::create_new(directory.join(USERS_FILE))?;
            users_file.set_permissions(Permissions::from_mode(0o644))?;
            users_file.try_lock_shared()?;
            if let Some(RunTag(tag)) = tag {
                let line = format!("{tag} {}", members::pid_namespace().display());
                users_file.write_all(line.as_bytes())?;
            }
            Ok(Self {
                directory,
                users_file,
            })
        };
        let namespace = make().map_err(|error| {
            format!(
                "cannot make a namespace in {}: {error}",
                temp_dir.0.display()
            )
        })?;
        // Joining shows whether the kernel has what the command will need.
        match Namespace::open(&namespace.directory).and_then(|opened| opened.join().map(drop)) {
            Ok(()) => Ok(namespace),
            Err(error) => {
                namespace.remove_if_unlocked();
                Err(error.into())
            }
        }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn descriptor(&self) -> RawFd {
        self.users_file.as_raw_fd()
    }

    /// Whether no process with the library loaded uses the namespace. If so, none can start to.
    pub fn lock_out_users(&self) -> bool {
        // A failed conversion drops the shared lock.
        let locked = self.users_file.try_lock();
        locked
            .inspect_err(|_| _ = self.users_file.try_lock_shared())
            .is_ok()
    }

    /// Removes the namespace and returns true, unless a process with the library loaded uses it. The
    /// caller must know that the run's own processes have all ended.
    pub fn remove_if_unlocked(&self) -> bool {
        let is_unused = self.lock_out_users();
        if is_unused {
            let _ = fs::remove_dir_all(&self.directory);
        }
        is_unused
    }
}

/// Removes the namespaces that earlier runs left behind, if no process uses them any more.
pub fn remove_stale(temp_dir: &TempDir) {
    for directory in temp_dir.namespaces() {
        let is_old = || {
            let age = || directory.metadata().ok()?.modified().ok()?.elapsed().ok();
            age().is_some_and(|age| age > UNTAGGED_LIFETIME)
        };
        // The lock is tested first because a search is slower, and is not held during one because
        // it would keep a member from loading the library.
        let is_over = |tag| {
            try_lock_exclusive(&directory).is_ok()
                && (Members::new(tag, None).any_alive()).map_or_else(is_old, |any| !any)
        };
        let tag = tag_of(&directory).filter(|(_, place)| *place == members::pid_namespace());
        if tag.map_or_else(is_old, |(tag, _)| is_over(tag))
            && let Ok(_lock) = try_lock_exclusive(&directory)
        {
            let _ = fs::remove_dir_all(&directory);
        }
    }
}

/// Whether one of this user's private namespaces has no tag, as those of the first release.
pub fn any_untagged() -> bool {
    let all = TempDir::for_namespaces().map_or(Vec::new(), |temp_dir| temp_dir.namespaces());
    all.iter().any(|directory| tag_of(directory).is_none())
}

/// The tag of a namespace's run, and the PID namespace in which that started.
fn tag_of(directory: &Path) -> Option<(RunTag, PathBuf)> {
    let line = fs::read_to_string(directory.join(USERS_FILE)).ok()?;
    let (tag, place) = line.split_once(' ')?;
    Some((RunTag(tag.parse().ok()?), place.into()))
}

/// Takes the exclusive lock on a namespace's users file, and fails if any process has it locked.
/// Returns the locked file, or `None` if the file is missing, as when a run was killed before
/// creating it.
fn try_lock_exclusive(directory: &Path) -> io::Result<Option<File>> {
    match File::open(directory.join(USERS_FILE)) {
        Ok(file) => Ok(file.try_lock().map(|()| Some(file))?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
