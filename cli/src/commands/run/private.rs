//! A namespace for one run, which goes when nothing uses it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use throng_preload::USERS_FILE;
use throng_sysv::Namespace;

use super::users;
use crate::launch::temp_dir::{NAMESPACE_PREFIX, TempDir};
use crate::view::Failure;

pub struct Private {
    directory: PathBuf,
    /// Locked, as by every user.
    users: File,
}

impl Private {
    /// Any user may write to it. Its name is what keeps others out.
    pub fn create(home: &TempDir) -> Result<Self, Failure> {
        let make = || -> io::Result<Self> {
            // A sweep must not find it before it has a user.
            let no_sweep = File::open(&home.0)?;
            no_sweep.lock_shared()?;
            let directory = home.secret(NAMESPACE_PREFIX)?;
            fs::create_dir(&directory)?;
            fs::set_permissions(&directory, Permissions::from_mode(0o777))?;
            let users = File::create_new(directory.join(USERS_FILE))?;
            users.set_permissions(Permissions::from_mode(0o644))?;
            users.lock_shared()?;
            Ok(Self { directory, users })
        };
        let private = make()
            .map_err(|error| format!("cannot make a namespace in {}: {error}", home.0.display()))?;
        match Namespace::open(&private.directory) {
            Ok(_) => Ok(private),
            Err(error) => {
                private.finish(Some(false));
                Err(error.into())
            }
        }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Removes it if it can. `has_descendants` is `None` where that is not known.
    pub fn finish(self, has_descendants: Option<bool>) {
        drop(self.users);
        match has_descendants {
            Some(true) => {}
            Some(false) => remove_if_unlocked(&self.directory),
            None => remove_unused(vec![self.directory]),
        }
    }
}

/// Removes those of earlier runs that nothing uses any more.
pub fn sweep(home: &TempDir) {
    if let Ok(no_creation) = File::open(&home.0)
        && no_creation.lock().is_ok()
    {
        let all = home.namespaces();
        drop(no_creation);
        remove_unused(all);
    }
}

/// A process holds no lock while it is in `exec`, or if it lacks the library. Its environment tells then.
fn remove_unused(mut directories: Vec<PathBuf>) {
    directories.retain(|directory| lock_out_users(directory).is_ok());
    users::retain_unnamed(&mut directories);
    directories
        .iter()
        .for_each(|directory| remove_if_unlocked(directory));
}

fn remove_if_unlocked(directory: &Path) {
    if let Ok(_lock) = lock_out_users(directory) {
        let _ = fs::remove_dir_all(directory);
    }
}

/// A run that was killed may have left no such file.
fn lock_out_users(directory: &Path) -> io::Result<Option<File>> {
    match File::open(directory.join(USERS_FILE)) {
        Ok(file) => Ok(file.try_lock().map(|()| Some(file))?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
