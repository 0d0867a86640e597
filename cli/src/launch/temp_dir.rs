//! Where a user's private namespaces and the unpacked library are kept.
//!
//! The directory has mode 0711. So a program that becomes another user can still reach what it knows the name
//! of, and no one else can learn a name.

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

const VARIABLE: &str = "THRONG_TMPDIR";
/// How the name of a private namespace starts.
pub const NAMESPACE_PREFIX: &str = "ipc-";
const LIBRARY_PREFIX: &str = "libthrong-preload-";
/// A container's `/dev/shm` has 64 MiB, which one segment can outgrow.
const ROOMY_BYTES: u64 = 1 << 30;

pub struct TempDir(pub PathBuf);

/// Those that can be written to, the best first.
fn parents() -> Vec<(PathBuf, StatVfs)> {
    let given = |name| crate::view::arguments::variable(name).map(PathBuf::from);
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
    given(VARIABLE)
        .map_or_else(
            || usual().into_iter().flatten().collect(),
            |only| vec![only],
        )
        .into_iter()
        .filter_map(usable)
        .collect()
}

fn no_place(need: &str) -> String {
    match crate::view::arguments::variable(VARIABLE) {
        Some(given) => format!(
            "{VARIABLE}={} must be a directory that you can write to{need}",
            given.display()
        ),
        None => format!(
            "found no temporary directory that you can write to{need} (set {VARIABLE} to one)"
        ),
    }
}

impl TempDir {
    pub fn for_namespaces() -> Result<Self, String> {
        let parents = parents();
        let roomy = parents
            .iter()
            .find(|(_, system)| system.f_blocks.saturating_mul(system.f_frsize) >= ROOMY_BYTES);
        Self::under(&roomy.or(parents.first()).ok_or_else(|| no_place(""))?.0)
    }

    fn under(parent: &Path) -> Result<Self, String> {
        let uid = geteuid().as_raw();
        let path = parent.join(format!("throng-{uid}"));
        let failed = |error| format!("cannot use {}: {error}", path.display());
        match DirBuilder::new().mode(0o711).create(&path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(failed(error));
            }
            _ => {}
        }
        // A raw call, as fakeroot would say that it is root's.
        let found = rustix::fs::lstat(&path).map_err(|errno| failed(errno.into()))?;
        let flaw = match () {
            () if !FileType::from_raw_mode(found.st_mode).is_dir() => "is not a directory".into(),
            () if found.st_uid != uid => format!("belongs to user {}", found.st_uid),
            () if found.st_mode & 0o022 != 0 => "can be written by others".into(),
            () if found.st_mode & 0o777 == 0o711 => return Ok(Self(path)),
            () => {
                return fs::set_permissions(&path, Permissions::from_mode(0o711))
                    .map_err(failed)
                    .map(|()| Self(path));
            }
        };
        Err(format!(
            "refusing {}, which {flaw} (remove it, or set {VARIABLE} to another directory)",
            path.display()
        ))
    }

    /// The directories of the private namespaces in it.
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

    /// A path in it that no one can guess.
    pub fn secret(&self, prefix: &str) -> io::Result<PathBuf> {
        let mut bytes = [0; 16];
        rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
        Ok(self
            .0
            .join(format!("{prefix}{:032x}", u128::from_ne_bytes(bytes))))
    }
}

pub fn is_library(path: &[u8]) -> bool {
    path.rsplit(|&byte| byte == b'/')
        .next()
        .is_some_and(|name| name.starts_with(LIBRARY_PREFIX.as_bytes()))
}

/// Its name has a hash of its contents, so releases do not disturb each other's programs.
pub fn unpack_library() -> Result<PathBuf, String> {
    let can_preload = |(path, system): &(PathBuf, StatVfs)| {
        !system.f_flag.contains(StatVfsMountFlags::NOEXEC)
            && !path
                .as_os_str()
                .as_bytes()
                .iter()
                .any(|byte| b" :$".contains(byte))
    };
    let (parent, _) = parents()
        .into_iter()
        .find(can_preload)
        .ok_or_else(|| no_place(", not mounted noexec, with no space, colon or $ in its path"))?;
    let home = TempDir::under(&parent)?;
    let mut hasher = DefaultHasher::new();
    hasher.write(LIBRARY);
    let path = home
        .0
        .join(format!("{LIBRARY_PREFIX}{:016x}.so", hasher.finish()));
    if !fs::read(&path).is_ok_and(|found| found == LIBRARY) {
        let write = |draft: PathBuf| {
            let written = File::create_new(&draft).and_then(|mut file| {
                file.write_all(LIBRARY)?;
                file.set_permissions(Permissions::from_mode(0o555))?;
                fs::rename(&draft, &path)
            });
            written.inspect_err(|_| _ = fs::remove_file(&draft))
        };
        home.secret("draft-")
            .and_then(write)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(path)
}
