//! The files of a namespace. They are opened by name for each use, so no descriptor stays open for
//! the program to close by accident.
//!
//! All calls here are raw system calls. The C library's functions may be cancellation points, or
//! may be wrapped by a library such as fakeroot's, whose wrappers themselves make System V calls.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, FallocateFlags, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::path::DecInt;
use rustix::process::{Resource, getrlimit};
use smallvec::SmallVec;
use throng_ipc::Id;

/// A file in the directory. The table in the crate's documentation says what each holds.
#[derive(Clone, Copy)]
pub enum Name {
    State,
    /// `throng-state.new`: `State` while it is being initialized.
    NewState,
    /// `seats.TAG`.
    Slots,
    /// `token-N.TAG`: the lock file with this number.
    Liveness(u32),
    Segment(Id),
    /// `draft-SLOT.TAG`: a segment's file while the member in this slot is creating it and setting
    /// its mode.
    NewSegment(u32),
}

/// An open file, which is closed with a raw system call.
pub struct Descriptor(RawFd);

impl Descriptor {
    /// Opens a file with `O_CLOEXEC` and `O_NOFOLLOW`.
    pub fn open(path: &Path, flags: OFlags, mode: Mode) -> Result<Self> {
        let opened: OwnedFd = retry_on_intr(|| {
            fs::openat(CWD, path, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, mode)
        })?;
        Ok(Self(opened.into_raw_fd()))
    }

    pub(crate) fn length(&self) -> Result<u64> {
        fs::fstat(self).map(|status| status.st_size as u64)
    }

    pub(crate) fn set_length(&self, length: u64) -> Result<()> {
        check_length(length)?;
        retry_on_intr(|| fs::ftruncate(self, length))
    }

    /// `fallocate`: reserves blocks for a range of the file, so that using it through a mapping
    /// cannot raise `SIGBUS`.
    pub(crate) fn allocate(&self, start: u64, length: u64) -> Result<()> {
        check_length(start.saturating_add(length))?;
        retry_on_intr(|| fs::fallocate(self, FallocateFlags::empty(), start, length))
    }
}

/// Fails with `EFBIG` if a file may not have this length under `RLIMIT_FSIZE`. Leaving the check to
/// the kernel would raise `SIGXFSZ`.
fn check_length(length: u64) -> Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if length > limit => Err(Errno::FBIG),
        _ => Ok(()),
    }
}

impl From<OwnedFd> for Descriptor {
    fn from(file: OwnedFd) -> Self {
        Self(file.into_raw_fd())
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open until `self` is dropped.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: `self` owns the descriptor, which is not used again.
        unsafe { rustix::io::close(self.0) };
    }
}

/// A namespace's directory, and the naming of the files in it.
pub struct Directory {
    pub root: PathBuf,
    /// `TAG` in the files' names: the checksum of the namespace's random seed. If a new namespace
    /// replaces an old one in the same directory, the two share no lock file. Otherwise a member of
    /// the old namespace could look in the new lock files, and conclude that its peers were dead.
    pub tag: u64,
}

impl Directory {
    pub fn path(&self, name: Name) -> PathBuf {
        self.with_path(name, Path::to_path_buf)
    }

    pub fn open(&self, name: Name) -> Result<Descriptor> {
        self.with_path(name, |path| {
            Descriptor::open(path, OFlags::RDWR, Mode::empty())
        })
    }

    /// Opens the file, or creates it with read and write permission for whoever may write to the
    /// directory.
    pub fn open_or_create(&self, name: Name) -> Result<Descriptor> {
        loop {
            let writers = fs::stat(&self.root)?.st_mode & 0o222;
            // Shifting each write bit left by one gives the matching read bit.
            let mode = Mode::from_raw_mode(writers | writers << 1 | 0o600);
            let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
            match self.with_path(name, |path| Descriptor::open(path, flags, mode)) {
                Ok(file) => return fs::fchmod(&file, mode).map(|()| file),
                Err(Errno::EXIST) => match self.open(name) {
                    Err(Errno::NOENT) => {}
                    opened => return opened,
                },
                Err(errno) => return Err(errno),
            }
        }
    }

    /// Like `open_or_create`, but creates the file as `temporary` and renames it, so that no one
    /// can find it before `fchmod` has added the bits that the umask removed.
    ///
    /// The rename fails if another member created the file first, or if the file system lacks
    /// `RENAME_NOREPLACE`. This then falls back to `open_or_create`.
    pub fn open_or_create_by_rename(&self, name: Name, temporary: Name) -> Result<Descriptor> {
        match self.open(name) {
            Err(Errno::NOENT) => {}
            opened => return opened,
        }
        let published = self.open_or_create(temporary).and_then(|file| {
            self.rename(temporary, name, RenameFlags::NOREPLACE)
                .map(|()| file)
        });
        published.or_else(|_| {
            let _ = self.remove(temporary);
            self.open_or_create(name)
        })
    }

    pub fn rename(&self, old: Name, new: Name, flags: RenameFlags) -> Result<()> {
        self.with_path(old, |old| {
            self.with_path(new, |new| match flags.is_empty() {
                true => fs::rename(old, new),
                false => fs::renameat_with(CWD, old, CWD, new, flags),
            })
        })
    }

    pub fn remove(&self, name: Name) -> Result<()> {
        self.with_path(name, |path| fs::unlink(path))
    }

    /// Calls `work` with the file's path, which is built on the stack if it fits in 256 bytes.
    pub fn with_path<T>(&self, name: Name, work: impl FnOnce(&Path) -> T) -> T {
        let (stem, number) = match name {
            Name::State => ("/state", None),
            Name::NewState => ("/throng-state.new", None),
            Name::Slots => ("/seats", None),
            Name::Liveness(number) => ("/token-", Some(number.into())),
            Name::Segment(Id(id)) => ("/segment-", Some(i64::from(id))),
            Name::NewSegment(slot) => ("/draft-", Some(slot.into())),
        };
        // `write!` would cost a new process several page faults, in code that it needs nowhere else.
        let mut path = SmallVec::<[u8; 256]>::from_slice(self.root.as_os_str().as_bytes());
        path.extend_from_slice(stem.as_bytes());
        if let Some(number) = number {
            path.extend_from_slice(DecInt::new::<i64>(number).as_bytes());
        }
        if !matches!(name, Name::State | Name::NewState) {
            let digit = |place: u32| b"0123456789abcdef"[(self.tag >> (4 * place)) as usize % 16];
            path.push(b'.');
            path.extend((0..16).rev().map(digit));
        }
        work(Path::new(OsStr::from_bytes(&path)))
    }
}
