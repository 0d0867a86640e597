//! Where a snapshot goes. A file appears whole or not at all, and only its owner can read it.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::NamedTempFile;
use throng_archive::Compression;

use crate::launch::signals::{self, Signals};
use crate::view::locale::Locale;
use crate::view::{Failure, output};

pub enum Destination {
    Output,
    /// A pipe, a device or an open descriptor, which cannot be replaced.
    Stream(PathBuf),
    File(PathBuf),
    /// A file whose name the user has yet to learn.
    NewFile(PathBuf),
}

fn cannot_write(path: &Path, cause: impl std::fmt::Display) -> Failure {
    format!("cannot write {path:?}: {cause}").into()
}

impl Destination {
    /// Fails now if it can tell that writing would.
    pub fn choose(path: Option<&Path>, locale: Locale) -> Result<Self, Failure> {
        let destination = match path {
            None if io::stdout().is_terminal() => Self::NewFile(new_name(locale)),
            None => Self::Output,
            Some(path)
                if ["-", "/dev/stdout", "/dev/fd/1"]
                    .map(Path::new)
                    .contains(&path) =>
            {
                Self::Output
            }
            Some(path) => Self::at(path).map_err(|error| cannot_write(path, error))?,
        };
        if let Self::File(path) | Self::NewFile(path) = &destination {
            rustix::fs::access(directory_of(path), rustix::fs::Access::WRITE_OK)
                .map_err(|errno| cannot_write(path, io::Error::from(errno)))?;
        }
        Ok(destination)
    }

    fn at(path: &Path) -> io::Result<Self> {
        let found = match File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(path)
        {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
                return Ok(Self::File(path.into()));
            }
            found => found?,
        };
        let kind = found.metadata()?.file_type();
        if kind.is_dir() {
            Err(io::Error::from_raw_os_error(libc::EISDIR))
        } else if !kind.is_file()
            || ["/dev/stderr", "/dev/fd", "/proc"]
                .iter()
                .any(|open| path.starts_with(open))
        {
            Ok(Self::Stream(path.into()))
        } else if path.is_symlink() {
            // The kernel has followed it, by its rules for links in directories such as `/tmp`.
            fs::read_link(format!("/proc/self/fd/{}", found.as_raw_fd())).map(Self::File)
        } else {
            Ok(Self::File(path.into()))
        }
    }

    pub fn fill(
        self,
        write: impl FnOnce(BorrowedFd<'_>, Compression) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let (Self::Stream(path) | Self::File(path) | Self::NewFile(path)) = &self else {
            return write(io::stdout().as_fd(), Compression::None).map_err(output::write_failure);
        };
        let compression = if path.extension().is_some_and(|ending| ending == "gz") {
            Compression::Gzip
        } else {
            Compression::None
        };
        let failed = |error: io::Error| cannot_write(path, error);
        let write = |file: &File| {
            write(file.as_fd(), compression).map_err(|error| match error.kind() {
                ErrorKind::BrokenPipe => Failure::ClosedPipe,
                _ => failed(error),
            })
        };
        if let Self::Stream(_) = self {
            return write(&File::options().append(true).open(path).map_err(failed)?);
        }

        // No signal but `SIGKILL` leaves a draft behind.
        signals::set_ignored(libc::SIGXFSZ, true);
        let signals = Signals::hold();
        let result = draft(path).map_err(failed).and_then(|draft| {
            write(draft.as_file())?;
            draft.as_file().sync_data().map_err(failed)?;
            let kept = if let Self::NewFile(_) = self {
                draft.persist_noclobber(path)
            } else {
                draft.persist(path)
            };
            kept.map(drop).map_err(|error| failed(error.error))
        });
        signals.restore();
        if let (Self::NewFile(_), Ok(())) = (&self, &result) {
            output::warn(format_args!("saved {path:?}"));
        }
        result
    }
}

fn directory_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| *parent != Path::new(""))
        .unwrap_or(Path::new("."))
}

fn draft(path: &Path) -> io::Result<NamedTempFile> {
    let create = |name: &Path| {
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(name)
    };
    let draft = tempfile::Builder::new()
        .prefix(".throng-")
        .make_in(directory_of(path), create)?;
    // Whatever the umask took away. Some file systems keep no modes.
    let _ = draft
        .as_file()
        .set_permissions(Permissions::from_mode(0o600));
    Ok(draft)
}

/// One that is free, such as `throng-20260102-150405.jsonl`.
fn new_name(locale: Locale) -> PathBuf {
    let now = SystemTime::now()
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let mut stem = Vec::new();
    locale
        .local_time(now.as_secs() as i64)
        .inspect(|time| locale.format_time(time, c"%Y%m%d-%H%M%S", &mut stem));
    let stem = String::from_utf8_lossy(&stem);
    let name = |copy| match copy {
        1 => PathBuf::from(format!("throng-{stem}.jsonl")),
        _ => PathBuf::from(format!("throng-{stem}-{copy}.jsonl")),
    };
    (1..)
        .map(name)
        .find(|path| path.symlink_metadata().is_err())
        .expect("a directory is finite")
}
