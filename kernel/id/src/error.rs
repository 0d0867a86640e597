//! Errors, and their errno values.

use alloc::collections::TryReserveError;
use core::fmt;

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// Every number that can be allocated is in use.
    Full,
    /// A memory allocation failed.
    OutOfMemory,
    /// The number passed to [`Bitmap::claim`](crate::Bitmap::claim) is in use.
    InUse,
    /// The number to free is not in use.
    NotInUse,
    /// A number, floor or limit is outside what is allowed.
    OutOfRange,
}

impl Error {
    /// Returns the Linux errno value, as a positive number.
    pub const fn errno(self) -> i32 {
        match self {
            Self::Full => 11,                        // EAGAIN
            Self::OutOfMemory => 12,                 // ENOMEM
            Self::InUse => 17,                       // EEXIST
            Self::NotInUse | Self::OutOfRange => 22, // EINVAL
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "every number is in use",
            Self::OutOfMemory => "out of memory",
            Self::InUse => "the number is in use",
            Self::NotInUse => "the number is not in use",
            Self::OutOfRange => "the number is out of range",
        })
    }
}

impl core::error::Error for Error {}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::OutOfMemory
    }
}
