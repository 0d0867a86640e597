//! Errors, and their errno values.

use core::fmt;

/// Why a call failed. A failed call changes nothing, with two exceptions: a failed fork can make a
/// namespace skip a PID, and a failed commit aborts its reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A memory allocation failed.
    OutOfMemory,
    /// A namespace has no free PID.
    OutOfNumbers,
    /// The limit on tasks (`threads-max`) has been reached.
    TaskLimit,
    /// The user's limit on tasks (`RLIMIT_NPROC`) has been reached.
    UserLimit,
    /// Nothing has that PID, the handle is stale, or the calling thread has exited.
    NotFound,
    /// There is no such child or tracee to wait for.
    NoChild,
    /// The rules of process groups, sessions or tracing forbid the call.
    NotPermitted,
    /// The child has called `exec`, so its parent can no longer change its process group.
    HasExeced,
    /// The arguments are invalid, or the call is not valid in the current state.
    Invalid,
    /// Namespaces would nest more than 32 deep.
    TooDeep,
    /// The namespace's init has exited.
    NamespaceEnded,
    /// The thread or its process is exiting, or an exec is in progress in the process.
    Dying,
    /// Another step must finish first: the creation of a namespace's init, or the exits that an
    /// exec waits for.
    NotYet,
    /// A PID that the caller chose is in use.
    InUse,
}

impl Error {
    /// Returns the Linux errno value, as a positive number.
    pub const fn errno(self) -> i32 {
        match self {
            Self::NotPermitted => 1,                        // EPERM
            Self::NotFound => 3,                            // ESRCH
            Self::Dying => 4,                               // EINTR
            Self::NoChild => 10,                            // ECHILD
            Self::OutOfMemory | Self::NamespaceEnded => 12, // ENOMEM, as pid_namespaces(7) has it
            Self::HasExeced => 13,                          // EACCES
            Self::InUse => 17,                              // EEXIST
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
            Self::InUse => "that PID is in use",
            Self::NotYet => "an earlier step has not finished",
        })
    }
}

impl core::error::Error for Error {}

/// The error of a call that took ownership of host data, together with that data.
#[non_exhaustive]
pub struct Refused<D> {
    /// Why the call failed.
    pub error: Error,
    /// The data that was passed in. Drop it after releasing the table's lock.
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
