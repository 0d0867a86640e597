//! A file that is written under a temporary name, and then renamed.
//!
//! Relative paths stay relative here, which they do not in the `tempfile` crate. The working
//! directory may have no absolute path that leads back to it: under `nsenter --mount --wd` it is in
//! another mount namespace, and a mount may have covered it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};

/// Dropping it removes the file, unless it has been renamed.
pub struct TempFile {
    pub file: File,
    path: PathBuf,
}

/// The directory that `path` is in.
pub fn directory_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| *parent != Path::new(""))
        .unwrap_or(Path::new("."))
}

impl TempFile {
    /// Creates a file with mode 0600 and a random name, in the same directory as `path`.
    pub fn beside(path: &Path) -> io::Result<Self> {
        let mut bytes = [0; 8];
        rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
        let path = directory_of(path).join(format!(".throng-{:016x}", u64::from_ne_bytes(bytes)));
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)?;
        // Restore any bits that the umask cleared. This may fail, since some file systems have no
        // modes.
        let _ = file.set_permissions(Permissions::from_mode(0o600));
        Ok(Self { file, path })
    }

    /// Renames the file, replacing any that has the new name.
    pub fn rename(self, to: &Path) -> io::Result<()> {
        fs::rename(&self.path, to)
    }

    /// Renames the file, or fails with `EEXIST` if the new name is taken.
    pub fn rename_without_replacing(self, to: &Path) -> io::Result<()> {
        match renameat_with(CWD, &self.path, CWD, to, RenameFlags::NOREPLACE) {
            // Some file systems, such as NFS, lack the flag. Dropping removes the old name.
            Err(Errno::INVAL | Errno::NOSYS) => fs::hard_link(&self.path, to),
            result => Ok(result?),
        }
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
