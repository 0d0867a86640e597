//! What can go wrong.

use core::fmt;

/// Why an allocation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The page source had no room.
    OutOfMemory,
    /// As many objects are in use as the zone's limit allows, or cached on a CPU that refused a visit.
    Limit,
    /// The zone's objects are larger than 256 MiB, or more aligned than that.
    TooLarge,
}

impl Error {
    /// Linux's number for it, which is positive.
    pub const fn errno(self) -> i32 {
        match self {
            Self::OutOfMemory | Self::Limit => 12, // ENOMEM
            Self::TooLarge => 22,                  // EINVAL
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfMemory => "out of memory",
            Self::Limit => "the zone is at its limit",
            Self::TooLarge => "the size or alignment is over a zone's 256 MiB",
        })
    }
}

impl core::error::Error for Error {}
