//! A word of the store that serves as a lock.
//!
//! The lock's value is in the word's first four bytes, which are a futex. The other four are zero.
//! This module still accesses all eight at once, because any word of the store may be read as 64
//! bits without a lock, and Rust does not allow atomic accesses of different sizes to race.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Relaxed, Release};
use std::time::Duration;

use rustix::io::Errno;

use crate::futex;
use crate::mapping::futex_in;

/// The left shift that puts a 32-bit value in the first four bytes of a word.
const SHIFT: u32 = if cfg!(target_endian = "big") { 32 } else { 0 };

#[derive(Clone, Copy)]
pub struct LockWord<'n>(pub &'n AtomicU64);

impl LockWord<'_> {
    #[inline(always)]
    pub fn load(self) -> u32 {
        (self.0.load(Relaxed) >> SHIFT) as u32
    }

    /// On failure, returns the value that it found.
    #[inline(always)]
    pub fn compare_exchange(self, old: u32, new: u32, success: Ordering) -> Result<(), u32> {
        let (old, new) = (u64::from(old) << SHIFT, u64::from(new) << SHIFT);
        match self.0.compare_exchange(old, new, success, Relaxed) {
            Ok(_) => Ok(()),
            Err(found) => Err((found >> SHIFT) as u32),
        }
    }

    /// Sets the lock's value to 0, and returns the old value.
    #[inline(always)]
    pub fn clear(self) -> u32 {
        (self.0.swap(0, Release) >> SHIFT) as u32
    }

    /// Sleeps while the lock has this value, for at most `time`.
    pub fn sleep(self, value: u32, time: Duration) -> Result<(), Errno> {
        // SAFETY: `futex::sleep` only passes the address to the kernel.
        futex::sleep(unsafe { futex_in(self.0) }, value, time)
    }

    pub fn wake_one(self) {
        // SAFETY: `futex::wake_one` only passes the address to the kernel.
        futex::wake_one(unsafe { futex_in(self.0) });
    }
}
