//! What can go wrong.

use core::fmt;

/// Why a call failed. It has changed nothing, though a failed creation can use up a turn of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The heap had no room.
    OutOfMemory,
    /// A namespace has no free number.
    OutOfNumbers,
    /// The table has as many tasks as it may.
    TaskLimit,
    /// The user has.
    UserLimit,
    /// The number names nothing, the handle is stale, or the thread that acts has exited.
    NotFound,
    /// There is no such child or tracee to wait for.
    NoChild,
    /// The rules of groups, sessions or tracing forbid it.
    NotPermitted,
    /// The child has called `exec`, so its parent can no longer move it.
    HasExeced,
    /// The arguments make no sense, or not now.
    Invalid,
    /// Namespaces would nest more than 32 deep.
    TooDeep,
    /// The namespace's init has exited.
    NamespaceEnded,
    /// The thread is to be killed, by an exit or an exec of its process.
    Dying,
    /// Another step must finish first: the creation of a namespace's init, or the exits that an
    /// exec waits for.
    NotYet,
}

impl Error {
    /// Linux's number for it, which is positive.
    pub const fn errno(self) -> i32 {
        match self {
            Self::NotPermitted => 1,                        // EPERM
            Self::NotFound => 3,                            // ESRCH
            Self::Dying => 4,                               // EINTR
            Self::NoChild => 10,                            // ECHILD
            Self::OutOfMemory | Self::NamespaceEnded => 12, // ENOMEM, as pid_namespaces(7) has it
            Self::HasExeced => 13,                          // EACCES
            Self::Invalid => 22,                            // EINVAL
            Self::TooDeep => 28,                            // ENOSPC
            Self::OutOfNumbers | Self::TaskLimit | Self::UserLimit | Self::NotYet => 11, // EAGAIN
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfMemory => "out of memory",
            Self::OutOfNumbers => "every PID is in use",
            Self::TaskLimit => "the limit on tasks is reached",
            Self::UserLimit => "the user's limit on tasks is reached",
            Self::NotFound => "no such task, group, session or namespace",
            Self::NoChild => "no such child",
            Self::NotPermitted => "not permitted",
            Self::HasExeced => "the child has called exec",
            Self::Invalid => "invalid argument",
            Self::TooDeep => "PID namespaces are nested too deeply",
            Self::NamespaceEnded => "the PID namespace's init has exited",
            Self::Dying => "the thread is being killed",
            Self::NotYet => "an earlier step has not finished",
        })
    }
}

impl core::error::Error for Error {}

/// A call that failed, with the data that it was offered.
#[non_exhaustive]
pub struct Refused<D> {
    /// Why.
    pub error: Error,
    /// To be dropped outside the table's lock.
    pub data: D,
}

impl<D> fmt::Debug for Refused<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused")
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

/// Drops the data.
impl<D> From<Refused<D>> for Error {
    fn from(refused: Refused<D>) -> Self {
        refused.error
    }
}
