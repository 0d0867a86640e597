//! The per-user directory, such as `/dev/shm/throng-1000`, in which `throng run` keeps two things:
//! its private IPC namespaces, each a subdirectory that lasts for one run, and the shared library
//! that it puts in `LD_PRELOAD`. (An IPC namespace here is a directory of shared files that hold
//! System V objects, not a kernel namespace.)
//!
//! The parent directory is chosen separately for the namespaces and for the library, because
//! namespaces prefer a large file system and the library needs one without `noexec`. So a user can
//! have two such directories.
//!
//! The directory has mode 0711. A program that switches to another user can therefore still open
//! the paths that it was given, but other users cannot list the directory to learn the namespaces'
//! random names.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, FileType, StatVfs, StatVfsMountFlags, access, statvfs};
use rustix::process::geteuid;
use rustix::rand::{GetRandomFlags, getrandom};

/// The environment variable that chooses the parent directory.
const TMPDIR_VARIABLE: &str = "THRONG_TMPDIR";
/// The start of the name of a private namespace's directory.
pub const NAMESPACE_PREFIX: &str = "ipc-";
/// Namespaces go on a file system of at least this size if there is one. A container's `/dev/shm`
/// often has only 64 MiB, which a single shared memory segment can outgrow.
const PREFERRED_FILE_SYSTEM_BYTES: u64 = 1 << 30;

/// The path of a per-user directory whose owner and mode have been checked. Dropping it removes
/// nothing.
pub struct TempDir(pub PathBuf);

/// The writable directories that could hold the per-user directory, in order of preference. If
/// `THRONG_TMPDIR` is set, it is the only candidate.
fn parents() -> Vec<(PathBuf, StatVfs)> {
    let given = |name| crate::view::arguments::env_var(name).map(PathBuf::from);
    let usual = || {
        [
            Some("/dev/shm".into()),
            Some("/tmp".into()),
            given("TMPDIR"),
            Some("/var/tmp".into()),
        ]
    };
    let usable = |path: PathBuf| {
        access(&path, Access::WRITE_OK | Access::EXEC_OK).ok()?;
        Some((
            path.canonicalize().ok().filter(|path| path.is_dir())?,
            statvfs(&path).ok()?,
        ))
    };
    given(TMPDIR_VARIABLE)
        .map_or_else(
            || usual().into_iter().flatten().collect(),
            |only| vec![only],
        )
        .into_iter()
        .filter_map(usable)
        .collect()
}

/// The error message for when no parent directory will do. `need` is appended to the message, to
/// name any requirement besides being writable.
fn no_parent_error(need: &str) -> String {
    match crate::view::arguments::env_var(TMPDIR_VARIABLE) {
        Some(given) => format!(
            "{TMPDIR_VARIABLE}={} must be a directory that you can write to{need}",
            given.display()
        ),
        None => format!(
            "found no temporary directory that you can write to{need} (set {TMPDIR_VARIABLE} to one)"
        ),
    }
}

impl TempDir {
    /// Opens or creates the per-user directory in which private namespaces are kept.
    pub fn for_namespaces() -> Result<Self, String> {
        let parents = parents();
        let large_enough = parents.iter().find(|(_, file_system)| {
            file_system.f_blocks.saturating_mul(file_system.f_frsize) >= PREFERRED_FILE_SYSTEM_BYTES
        });
        Self::create_in(
            &large_enough
                .or(parents.first())
                .ok_or_else(|| no_parent_error(""))?
                .0,
        )
    }

    /// Opens or creates the per-user directory in which the preload library is kept.
    pub fn for_library() -> Result<Self, String> {
        // The dynamic loader splits `LD_PRELOAD` at spaces and colons, and expands `$` in it.
        let can_preload = |(path, file_system): &(PathBuf, StatVfs)| {
            let mut bytes = path.as_os_str().as_bytes().iter();
            !file_system.f_flag.contains(StatVfsMountFlags::NOEXEC)
                && !bytes.any(|byte| b" :$".contains(byte))
        };
        let (parent, _) = parents().into_iter().find(can_preload).ok_or_else(|| {
            no_parent_error(", not mounted noexec, with no space, colon or $ in its path")
        })?;
        Self::create_in(&parent)
    }

    /// Opens or creates `throng-UID` in `parent`. It rejects an existing directory that another
    /// user could tamper with.
    pub fn create_in(parent: &Path) -> Result<Self, String> {
        let uid = geteuid().as_raw();
        let path = parent.join(format!("throng-{uid}"));
        let failed = |error| format!("cannot use {}: {error}", path.display());
        match DirBuilder::new().mode(0o711).create(&path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(failed(error));
            }
            _ => {}
        }
        // rustix makes the system call directly. Under fakeroot, libc's `lstat` would report root
        // as the owner.
        let stat = rustix::fs::lstat(&path).map_err(|errno| failed(errno.into()))?;
        let problem = match () {
            () if !FileType::from_raw_mode(stat.st_mode).is_dir() => "is not a directory".into(),
            () if stat.st_uid != uid => format!("belongs to user {}", stat.st_uid),
            () if stat.st_mode & 0o022 != 0 => "can be written by others".into(),
            () if stat.st_mode & 0o777 == 0o711 => return Ok(Self(path)),
            () => {
                return fs::set_permissions(&path, Permissions::from_mode(0o711))
                    .map_err(failed)
                    .map(|()| Self(path));
            }
        };
        Err(format!(
            "refusing {}, which {problem} (remove it, or set {TMPDIR_VARIABLE} to another directory)",
            path.display()
        ))
    }

    /// The directories of the private namespaces that exist here.
    pub fn namespaces(&self) -> Vec<PathBuf> {
        self.entries(NAMESPACE_PREFIX)
    }

    /// The paths in this directory whose names start with `prefix`.
    pub fn entries(&self, prefix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().as_bytes().starts_with(prefix.as_bytes()))
            .map(|entry| entry.path())
            .collect()
    }

    /// A path in this directory whose name is `prefix` and 128 random bits. It creates nothing.
    pub fn random_path(&self, prefix: &str) -> io::Result<PathBuf> {
        Ok(self.0.join(format!("{prefix}{:032x}", random()?)))
    }
}

/// 128 random bits.
pub fn random() -> io::Result<u128> {
    let mut bytes = [0; 16];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(u128::from_ne_bytes(bytes))
}
