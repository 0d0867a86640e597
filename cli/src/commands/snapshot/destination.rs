//! Where a snapshot is written. A regular file is written under a temporary name and then renamed,
//! so it is never seen incomplete. It has mode 0600, because command lines can hold secrets.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use throng_archive::Compression;

use crate::launch::signals::{self, SavedSignals};
use crate::view::locale::Locale;
use crate::view::temp_file::{TempFile, directory_of};
use crate::view::{Failure, output};

/// Where to write, and so how to open it.
pub enum Destination {
    Stdout,
    /// A pipe, a device or a path such as `/dev/fd/3`. It cannot be replaced by a rename, so it is
    /// appended to.
    Stream(PathBuf),
    /// A regular file that the user named. It is replaced if it exists.
    File(PathBuf),
    /// A file whose name throng chose. It never replaces an existing file, and its name is printed
    /// afterwards.
    AutoNamed(PathBuf),
}

fn cannot_write(path: &Path, cause: impl std::fmt::Display) -> Failure {
    format!("cannot write {path:?}: {cause}").into()
}

impl Destination {
    /// Chooses the destination for the `--output` option `path`. It checks that a file's directory
    /// is writable, so as to fail before the scan and not after it.
    pub fn choose(path: Option<&Path>, locale: Locale) -> Result<Self, Failure> {
        let destination = match path {
            None if io::stdout().is_terminal() => Self::AutoNamed(unused_name(locale)),
            None => Self::Stdout,
            Some(path)
                if ["-", "/dev/stdout", "/dev/fd/1"]
                    .map(Path::new)
                    .contains(&path) =>
            {
                Self::Stdout
            }
            Some(path) => Self::for_path(path).map_err(|error| cannot_write(path, error))?,
        };
        if let Self::File(path) | Self::AutoNamed(path) = &destination {
            rustix::fs::access(directory_of(path), rustix::fs::Access::WRITE_OK)
                .map_err(|errno| cannot_write(path, io::Error::from(errno)))?;
        }
        Ok(destination)
    }

    /// Classifies a path that the user gave by what is there now.
    fn for_path(path: &Path) -> io::Result<Self> {
        let opened = match File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(path)
        {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
                return Ok(Self::File(path.into()));
            }
            opened => opened?,
        };
        let kind = opened.metadata()?.file_type();
        if kind.is_dir() {
            Err(io::Error::from_raw_os_error(libc::EISDIR))
        } else if !kind.is_file()
            || ["/dev/stderr", "/dev/fd", "/proc"]
                .iter()
                .any(|prefix| path.starts_with(prefix))
        {
            Ok(Self::Stream(path.into()))
        } else if path.is_symlink() {
            // Replace the link's target, not the link.
            link_target(path, &opened).map(Self::File)
        } else {
            Ok(Self::File(path.into()))
        }
    }

    /// Opens the destination and calls `write` with its descriptor. The compression is gzip if the
    /// name ends in `.gz`.
    pub fn write(
        self,
        write: impl FnOnce(BorrowedFd<'_>, Compression) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let (Self::Stream(path) | Self::File(path) | Self::AutoNamed(path)) = &self else {
            return write(io::stdout().as_fd(), Compression::None).map_err(output::write_failure);
        };
        let compression = if path.extension().is_some_and(|extension| extension == "gz") {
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

        // Block signals until the temporary file is renamed or removed, so that only `SIGKILL` can
        // leave it behind. With `SIGXFSZ` ignored, exceeding `RLIMIT_FSIZE` is an ordinary write
        // error.
        signals::set_ignored(libc::SIGXFSZ, true);
        let saved_signals = SavedSignals::block_all();
        let result = TempFile::beside(path).map_err(failed).and_then(|temp| {
            write(&temp.file)?;
            temp.file.sync_data().map_err(failed)?;
            let renamed = if let Self::AutoNamed(_) = self {
                temp.rename_without_replacing(path)
            } else {
                temp.rename(path)
            };
            renamed.map_err(failed)
        });
        saved_signals.restore();
        if let (Self::AutoNamed(_), Ok(())) = (&self, &result) {
            output::warn(format_args!("saved {path:?}"));
        }
        result
    }
}

/// The path that the symbolic link `path` leads to, which stays relative if the links are.
///
/// `opened` is the file that the kernel opened through the link. Requiring the same file keeps
/// this from bypassing `fs.protected_symlinks`.
fn link_target(path: &Path, opened: &File) -> io::Result<PathBuf> {
    /// Linux's `MAXSYMLINKS`.
    const MAX_LINKS: usize = 40;
    let (expected, mut path) = (opened.metadata()?, path.to_owned());
    for _ in 0..MAX_LINKS {
        path = directory_of(&path).join(fs::read_link(&path)?);
        let found = path.symlink_metadata()?;
        if (found.dev(), found.ino()) == (expected.dev(), expected.ino()) {
            return Ok(path);
        } else if !found.is_symlink() {
            break;
        }
    }
    Err(io::Error::other(
        "the symbolic link does not lead to the file that it opens",
    ))
}

/// A name that is not taken in the working directory, such as `throng-20260102-150405.jsonl`.
fn unused_name(locale: Locale) -> PathBuf {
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
