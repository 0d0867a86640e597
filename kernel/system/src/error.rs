//! Errors, and their errno values.

use core::fmt;

use crate::{ipc, procfs, task};

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The thread was interrupted or killed before the call completed, and the call did nothing.
    Interrupted,
    /// A memory allocation failed.
    OutOfMemory,
    /// An error from the task table.
    Task(task::Error),
    /// An error from System V IPC.
    Ipc(ipc::Error),
    /// An error from `/proc`.
    Proc(procfs::Error),
    /// The errno that the host returned from the `map` closure of [`shmat`](crate::Kernel::shmat)
    /// or the `unmap` closure of [`munmap`](crate::Kernel::munmap).
    Host(i32),
}

impl Error {
    /// Returns the Linux errno value, as a positive number.
    pub const fn errno(self) -> i32 {
        match self {
            Self::Interrupted => 4,
            Self::OutOfMemory => 12,
            Self::Task(error) => error.errno(),
            Self::Ipc(error) => error.errno(),
            Self::Proc(error) => error.errno(),
            Self::Host(errno) => errno,
        }
    }
}

impl From<task::Error> for Error {
    fn from(error: task::Error) -> Self {
        match error {
            task::Error::OutOfMemory => Self::OutOfMemory,
            // The caller or its process is exiting, or another of its threads is in `execve`.
            task::Error::Dying => Self::Interrupted,
            error => Self::Task(error),
        }
    }
}

impl From<ipc::Error> for Error {
    fn from(error: ipc::Error) -> Self {
        match error {
            ipc::Error::OutOfMemory => Self::OutOfMemory,
            ipc::Error::Interrupted => Self::Interrupted,
            error => Self::Ipc(error),
        }
    }
}

impl From<procfs::Error> for Error {
    fn from(error: procfs::Error) -> Self {
        Self::Proc(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interrupted => f.write_str("interrupted"),
            Self::OutOfMemory => f.write_str("out of memory"),
            Self::Task(error) => error.fmt(f),
            Self::Ipc(error) => error.fmt(f),
            Self::Proc(error) => error.fmt(f),
            Self::Host(errno) => write!(f, "the host failed with errno {errno}"),
        }
    }
}

impl core::error::Error for Error {}

pub(crate) type Result<T> = core::result::Result<T, Error>;

pub(crate) const INVALID: Error = Error::Task(task::Error::Invalid);
pub(crate) const NOT_FOUND: Error = Error::Task(task::Error::NotFound);
pub(crate) const NOT_PERMITTED: Error = Error::Task(task::Error::NotPermitted);

pub(crate) fn ensure(condition: bool, error: Error) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}

/// Allocates an `Arc`. It is `triomphe`'s, because `alloc`'s cannot report running out of memory.
pub(crate) fn try_arc<T>(value: T) -> Result<triomphe::Arc<T>> {
    triomphe::Arc::try_new(value).map_err(|_| Error::OutOfMemory)
}
