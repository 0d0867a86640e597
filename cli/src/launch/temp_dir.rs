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

use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, FileType, StatVfs, StatVfsMountFlags, access, statvfs};
use rustix::process::geteuid;
use rustix::rand::{GetRandomFlags, getrandom};
use throng_preload::LIBRARY;

/// The environment variable that chooses the parent directory.
const TMPDIR_VARIABLE: &str = "THRONG_TMPDIR";
/// The start of the name of a private namespace's directory.
pub const NAMESPACE_PREFIX: &str = "ipc-";
/// The start of the preload library's file name.
const LIBRARY_PREFIX: &str = "libthrong-preload-";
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

    /// Opens or creates `throng-UID` in `parent`. It rejects an existing directory that another
    /// user could tamper with.
    fn create_in(parent: &Path) -> Result<Self, String> {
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
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries
            .filter(|entry| {
                entry
                    .file_name()
                    .as_bytes()
                    .starts_with(NAMESPACE_PREFIX.as_bytes())
            })
            .map(|entry| entry.path())
            .collect()
    }

    /// A path in this directory whose name is `prefix` and 128 random bits. It creates nothing.
    pub fn random_path(&self, prefix: &str) -> io::Result<PathBuf> {
        let mut bytes = [0; 16];
        rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
        Ok(self
            .0
            .join(format!("{prefix}{:032x}", u128::from_ne_bytes(bytes))))
    }
}

/// Whether `path` names a preload library that [`extract_library`] wrote, in any release.
pub fn is_library(path: &[u8]) -> bool {
    path.rsplit(|&byte| byte == b'/')
        .next()
        .is_some_and(|name| name.starts_with(LIBRARY_PREFIX.as_bytes()))
}

/// Writes the preload library that is embedded in this binary to a file, unless that file exists
/// already, and returns its path.
///
/// The name includes a hash of the contents, so one release never replaces a library that another
/// release's programs are using.
pub fn extract_library() -> Result<PathBuf, String> {
    // The dynamic loader splits `LD_PRELOAD` at spaces and colons, and expands `$` in it.
    let can_preload = |(path, file_system): &(PathBuf, StatVfs)| {
        !file_system.f_flag.contains(StatVfsMountFlags::NOEXEC)
            && !path
                .as_os_str()
                .as_bytes()
                .iter()
                .any(|byte| b" :$".contains(byte))
    };
    let (parent, _) = parents().into_iter().find(can_preload).ok_or_else(|| {
        no_parent_error(", not mounted noexec, with no space, colon or $ in its path")
    })?;
    let temp_dir = TempDir::create_in(&parent)?;
    let mut hasher = DefaultHasher::new();
    hasher.write(LIBRARY);
    let path = temp_dir
        .0
        .join(format!("{LIBRARY_PREFIX}{:016x}.so", hasher.finish()));
    if !fs::read(&path).is_ok_and(|existing| existing == LIBRARY) {
        // Renaming a complete file into place keeps a concurrent run from loading half a library.
        let write = |temp_path: PathBuf| {
            let written = File::create_new(&temp_path).and_then(|mut file| {
                file.write_all(LIBRARY)?;
                file.set_permissions(Permissions::from_mode(0o555))?;
                fs::rename(&temp_path, &path)
            });
            written.inspect_err(|_| _ = fs::remove_file(&temp_path))
        };
        temp_dir
            .random_path("draft-")
            .and_then(write)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(path)
}
