//! A namespace's files. They are opened by name each time, so no descriptor is kept for a program to close.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Resource, getrlimit};

pub struct Directory(pub PathBuf);

impl Directory {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NOFOLLOW)
            .open(self.path(name))
    }

    /// Opens the file, or makes it for everyone. It is the directory's mode that keeps others out.
    pub fn open_or_make(&self, name: &str) -> io::Result<File> {
        match File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .open(self.path(name))
        {
            Ok(file) => file
                .set_permissions(Permissions::from_mode(0o666))
                .map(|()| file),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => self.open(name),
            Err(error) => Err(error),
        }
    }
}

/// Gives a range of the file real blocks, so that using it through a mapping cannot raise `SIGBUS`.
pub fn back(file: &File, start: u64, length: u64) -> io::Result<()> {
    // Going past the limit would raise `SIGXFSZ`.
    if getrlimit(Resource::Fsize)
        .current
        .is_some_and(|limit| start.saturating_add(length) > limit)
    {
        return Err(Errno::FBIG.into());
    }
    Ok(retry_on_intr(|| {
        fallocate(file, FallocateFlags::empty(), start, length)
    })?)
}
