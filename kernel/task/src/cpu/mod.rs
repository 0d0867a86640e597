//! CPU time, which is charged without the table's lock.

mod counter;

use core::ops::Add;

use counter::Counter;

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

/// The CPU time of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CpuTotals {
    /// The time of all its threads, including those that have exited: `utime` and `stime`.
    pub own: CpuTime,
    /// The time of the children it has reaped, and of those they reaped: `cutime` and `cstime`.
    pub children: CpuTime,
}

/// The counters that all of a process's threads charge, from any CPU.
///
/// The host keeps one in each process's data, and exposes it through [`Host::clock`]. It belongs to
/// the process and not to a thread, so no time is lost when a thread exits or replaces the leader
/// in an `exec`. Every call takes constant time and no lock, so an interrupt handler can charge it. On a
/// target without 64-bit atomics it wraps around at 2^63.
///
/// [`Host::clock`]: crate::Host::clock
#[derive(Debug, Default)]
pub struct CpuClock {
    user: Counter,
    system: Counter,
}

impl CpuClock {
    /// Creates a clock that reads zero.
    pub const fn new() -> Self {
        Self {
            user: Counter::new(),
            system: Counter::new(),
        }
    }

    /// Adds time spent in user mode.
    #[inline]
    pub fn charge_user(&self, ticks: Ticks) {
        self.user.add(ticks.0);
    }

    /// Adds time spent in the kernel.
    #[inline]
    pub fn charge_system(&self, ticks: Ticks) {
        self.system.add(ticks.0);
    }

    /// Returns the time charged so far.
    #[inline]
    pub fn read(&self) -> CpuTime {
        CpuTime {
            user: Ticks(self.user.read()),
            system: Ticks(self.system.read()),
        }
    }
}
