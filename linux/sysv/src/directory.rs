//! A namespace's files. They are opened by name each time, so no descriptor is kept for a program to close.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Resource, getrlimit};

pub const STATE: &str = "state";
pub const DRAFT: &str = "state.new";

pub struct Directory {
    pub root: PathBuf,
    /// Ends the name of every file but the state. So a namespace made in the place of another shares no
    /// file with it, and the members of neither can take those of the other for dead.
    pub tag: u64,
}

impl Directory {
    pub fn path(&self, name: &str) -> PathBuf {
        match name {
            STATE | DRAFT => self.root.join(name),
            _ => self.root.join(format!("{name}.{:016x}", self.tag)),
        }
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NOFOLLOW)
            .open(self.path(name))
    }

    /// Opens the file, or makes it for whoever may write to the directory.
    pub fn open_or_make(&self, name: &str) -> io::Result<File> {
        loop {
            let writers = fs::metadata(&self.root)?.permissions().mode() & 0o222;
            let mode = writers | writers << 1 | 0o600;
            match File::options()
                .read(true)
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(self.path(name))
            {
                Ok(file) => {
                    return file
                        .set_permissions(Permissions::from_mode(mode))
                        .map(|()| file);
                }
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                Err(_) => match self.open(name) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    opened => return opened,
                },
            }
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
