//! The errors of allocation.

use core::fmt;

/// Why an allocation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The page allocator had no memory, or a constructor failed for lack of it.
    OutOfMemory,
    /// The zone has reached its [limit](crate::Options::limit). Free objects count towards it if
    /// they are cached on a CPU that [could not be drained](crate::CpuGuard::visit).
    Limit,
    /// The zone's objects have a size or an alignment over 256 MiB.
    TooLarge,
}

impl Error {
    /// The Linux errno value, as a positive number.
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
