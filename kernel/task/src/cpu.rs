//! CPU time, which is charged without the table's lock.

use core::ops::Add;
use core::sync::atomic::Ordering::Relaxed;

use portable_atomic::AtomicU64;

/// A length of CPU time, in whatever unit the host charges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticks(pub u64);

/// Time spent in user mode and in the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CpuTime {
    /// `utime`.
    pub user: Ticks,
    /// `stime`.
    pub system: Ticks,
}

impl Add for CpuTime {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            user: Ticks(self.user.0.wrapping_add(other.user.0)),
            system: Ticks(self.system.0.wrapping_add(other.system.0)),
        }
    }
}

/// The time of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CpuTotals {
    /// That of all its threads, living and dead: `utime` and `stime`.
    pub own: CpuTime,
    /// That of the children it has reaped, and of theirs: `cutime` and `cstime`.
    pub children: CpuTime,
}

/// The counters that all of a process's threads charge, from any CPU.
///
/// The host keeps one in each process's data, and shows it through [`Host::clock`]. Since it
/// belongs to no thread, it loses nothing when one exits or takes over by `exec`. Every call takes
/// constant time.
///
/// [`Host::clock`]: crate::Host::clock
#[derive(Debug, Default)]
pub struct CpuClock {
    user: AtomicU64,
    system: AtomicU64,
}

impl CpuClock {
    /// One that reads zero.
    pub const fn new() -> Self {
        Self {
            user: AtomicU64::new(0),
            system: AtomicU64::new(0),
        }
    }

    /// Adds time spent in user mode.
    #[inline]
    pub fn charge_user(&self, ticks: Ticks) {
        self.user.fetch_add(ticks.0, Relaxed);
    }

    /// Adds time spent in the kernel.
    #[inline]
    pub fn charge_system(&self, ticks: Ticks) {
        self.system.fetch_add(ticks.0, Relaxed);
    }

    /// The sums so far.
    #[inline]
    pub fn read(&self) -> CpuTime {
        CpuTime {
            user: Ticks(self.user.load(Relaxed)),
            system: Ticks(self.system.load(Relaxed)),
        }
    }
}
