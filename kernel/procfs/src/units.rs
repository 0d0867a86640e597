//! The small value types of a [`Task`](crate::Task)'s members.

use core::fmt;

/// A process ID: the ID of a thread group, and of its leader. Zero means no process, or a process
/// outside the reader's PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub u32);

/// A thread ID. The TID of a process's leader equals the PID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub u32);

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A time in the clock ticks of `/proc`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticks(pub u64);

impl Ticks {
    /// `USER_HZ`, which is part of Linux's ABI and does not follow the kernel's own tick rate.
    pub const PER_SECOND: u64 = 100;
}

/// A scheduling state, as the letter that `/proc` shows. Kernels add letters over time, so any
/// letter is accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct State(pub u8);

impl State {
    /// On a CPU, or waiting for one.
    pub const RUNNING: Self = Self(b'R');
    /// In interruptible sleep.
    pub const SLEEPING: Self = Self(b'S');
    /// In uninterruptible sleep.
    pub const UNINTERRUPTIBLE: Self = Self(b'D');
    /// Stopped by a signal.
    pub const STOPPED: Self = Self(b'T');
    /// Stopped by its tracer.
    pub const TRACED: Self = Self(b't');
    /// Being reaped.
    pub const DEAD: Self = Self(b'X');
    /// Exited, and not yet reaped.
    pub const ZOMBIE: Self = Self(b'Z');
    /// A kernel thread that `kthread_park` has paused, as when its CPU is offline.
    pub const PARKED: Self = Self(b'P');
    /// A kernel thread with nothing to do.
    pub const IDLE: Self = Self(b'I');
}

/// A device number, in the 32-bit encoding of `/proc` and `stat(2)` (Linux's `new_encode_dev`).
/// Zero means no device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device(pub u32);

impl Device {
    /// Joins a 12-bit major and a 20-bit minor number.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self((minor & 0xff) | ((major & 0xfff) << 8) | ((minor & 0xf_ff00) << 12))
    }

    /// The driver's number.
    pub const fn major(self) -> u32 {
        (self.0 >> 8) & 0xfff
    }

    /// The device's number within its driver.
    pub const fn minor(self) -> u32 {
        (self.0 & 0xff) | ((self.0 >> 12) & 0xf_ff00)
    }
}
