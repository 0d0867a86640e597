//! A temporary IPC namespace for one `throng run`, which is removed once no process uses it.
//!
//! Every process that has loaded the preload library holds a shared `flock` on a file in the
//! namespace's directory, the *users file* ([`USERS_FILE`]). Its "users" are those processes, not
//! accounts. If descendants outlive the program, the namespace stays, and a later run removes it
//! with [`remove_stale`].

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use throng_preload::USERS_FILE;
use throng_sysv::Namespace;

use super::environ;
use crate::launch::temp_dir::{NAMESPACE_PREFIX, TempDir};
use crate::view::Failure;

/// A namespace that this run created. Only [`release`](Self::release) removes it; dropping it does
/// not.
pub struct PrivateNamespace {
    directory: PathBuf,
    /// The open [`USERS_FILE`], on which this process too holds a shared lock.
    users_file: File,
}

impl PrivateNamespace {
    /// Creates a namespace in `temp_dir`. Its directory is world-writable, so that the program can
    /// switch to another user. Only its random name keeps other users out.
    pub fn create(temp_dir: &TempDir) -> Result<Self, Failure> {
        let make = || -> io::Result<Self> {
            // This lock keeps `remove_stale` from seeing the new directory before its users file is
            // locked.
            let creation_lock = File::open(&temp_dir.0)?;
            creation_lock.lock_shared()?;
            let directory = temp_dir.random_path(NAMESPACE_PREFIX)?;
            fs::create_dir(&directory)?;
            fs::set_permissions(&directory, Permissions::from_mode(0o777))?;
            let users_file = File::create_new(directory.join(USERS_FILE))?;
            users_file.set_permissions(Permissions::from_mode(0o644))?;
            users_file.lock_shared()?;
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
        match Namespace::open(&namespace.directory) {
            Ok(_) => Ok(namespace),
            Err(error) => {
                namespace.release(Some(false));
                Err(error.into())
            }
        }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Drops this process's lock, and removes the namespace unless it is still in use.
    /// `has_descendants` says whether any of the program's descendants is alive, or is `None` if
    /// that is unknown.
    pub fn release(self, has_descendants: Option<bool>) {
        drop(self.users_file);
        match has_descendants {
            Some(true) => {}
            Some(false) => remove_if_unlocked(&self.directory),
            None => remove_unused(vec![self.directory]),
        }
    }
}

/// Removes the namespaces that earlier runs left behind, if no process uses them any more.
pub fn remove_stale(temp_dir: &TempDir) {
    if let Ok(creation_lock) = File::open(&temp_dir.0)
        && creation_lock.lock().is_ok()
    {
        let all = temp_dir.namespaces();
        drop(creation_lock);
        remove_unused(all);
    }
}

/// Removes the namespaces that no process has locked or names in its environment. The lock alone is
/// not enough: a process holds none during `exec`, or if it has not loaded the library.
fn remove_unused(mut directories: Vec<PathBuf>) {
    directories.retain(|directory| try_lock_exclusive(directory).is_ok());
    environ::retain_unreferenced(&mut directories);
    directories
        .iter()
        .for_each(|directory| remove_if_unlocked(directory));
}

fn remove_if_unlocked(directory: &Path) {
    if let Ok(_lock) = try_lock_exclusive(directory) {
        let _ = fs::remove_dir_all(directory);
    }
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
