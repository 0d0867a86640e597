//! A wide counter that never takes a lock. A library's 64-bit atomic does take one where the CPU has none,
//! and an interrupt handler that then charged time would wait for ever for the code that it interrupted.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(not(target_has_atomic = "64"))]
pub use Split as Counter;
#[cfg(target_has_atomic = "64")]
pub use Whole as Counter;
#[cfg(test)]
use loom::sync::atomic::AtomicU32;
#[cfg(not(test))]
use portable_atomic::AtomicU32;

#[cfg(target_has_atomic = "64")]
#[derive(Debug, Default)]
pub struct Whole(core::sync::atomic::AtomicU64);

#[cfg(target_has_atomic = "64")]
impl Whole {
    pub const fn new() -> Self {
        Self(core::sync::atomic::AtomicU64::new(0))
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    #[inline]
    pub fn read(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// 63 bits in two words, which overlap in bit 31. A carry is added to `high` after `low` has changed, and
/// until then the two disagree in that bit, so a reader adds the carry itself and never waits.
///
/// That is right unless 2^31 more is added while one carry is under way.
#[derive(Debug, Default)]
#[cfg_attr(target_has_atomic = "64", allow(dead_code))]
pub struct Split {
    low: AtomicU32,
    high: AtomicU32,
}

#[cfg_attr(target_has_atomic = "64", allow(dead_code))]
impl Split {
    #[cfg(not(test))]
    pub const fn new() -> Self {
        Self {
            low: AtomicU32::new(0),
            high: AtomicU32::new(0),
        }
    }

    pub fn add(&self, amount: u64) {
        if amount >> 32 != 0 {
            self.high.fetch_add((amount >> 32 << 1) as u32, Release);
        }
        let mut rest = amount as u32;
        while rest > 0 {
            let part = rest.min(1 << 30);
            let old = self.low.fetch_add(part, Relaxed);
            if (old ^ old.wrapping_add(part)) >> 31 == 1 {
                self.high.fetch_add(1, Release);
            }
            rest -= part;
        }
    }

    pub fn read(&self) -> u64 {
        loop {
            let (high, low) = (self.high.load(Acquire), self.low.load(Acquire));
            if self.high.load(Relaxed) == high {
                let carried = high.wrapping_add((high ^ low >> 31) & 1);
                return u64::from(carried) << 31 | u64::from(low & !(1 << 31));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_split_counter_adds_up_and_a_reader_sees_no_half_of_a_carry() {
        for start in [(1 << 31) - 1, (1 << 32) - 1, (7 << 40) - 1] {
            loom::model(move || {
                let counter = Arc::new(Split::default());
                counter.add(start);
                let writers = [1, 2].map(|amount| {
                    let counter = counter.clone();
                    loom::thread::spawn(move || counter.add(amount))
                });
                let seen = counter.read();
                assert!((start..=start + 3).contains(&seen), "{seen:#x}");
                writers.into_iter().for_each(|it| it.join().unwrap());
                assert_eq!(counter.read(), start + 3);
            });
        }
    }
}
