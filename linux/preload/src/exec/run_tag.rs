//! The mark by which the processes of one run can be found, whatever they have executed.
//!
//! It is a random soft limit for `RLIMIT_LOCKS`, which Linux has not enforced since 2.4.25. A limit
//! is inherited across `fork` and `exec`, even by a static or setuid program that closes every
//! descriptor and clears its environment. And anyone can read it without touching the process's
//! memory, whose lock may be held for ever.

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The top two bits of every tag, which tell it from a limit that someone meant.
const HIGH_BITS: u64 = 0b01;

/// The tag of one run. The number is the limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RunTag(pub u64);

impl RunTag {
    /// Makes a tag from random bits.
    pub fn new(random: u64) -> Self {
        Self(HIGH_BITS << 62 | random >> 2)
    }

    /// The calling process's tag.
    pub fn current() -> Option<Self> {
        let limit = getrlimit(Resource::Locks).current?;
        (limit >> 62 == HIGH_BITS).then_some(Self(limit))
    }

    /// Tags the calling process and its later children. It fails if the hard limit is lower.
    pub fn apply(self) -> Result<(), Errno> {
        let limits = Rlimit {
            current: Some(self.0),
            ..getrlimit(Resource::Locks)
        };
        setrlimit(Resource::Locks, limits)
    }

    /// Tags the calling process again if it has reset its limits, as `su` does through PAM.
    pub(super) fn restore(self) {
        if Self::current().is_none() {
            let _ = self.apply();
        }
    }
}
