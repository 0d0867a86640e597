//! A futex lock that is free when its word is zero, so that `MADV_WIPEONFORK` releases it in a
//! child.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::thread::futex::{self, Flags};

const HELD: u32 = 1;
/// Held, and another thread may be asleep on the lock.
const CONTENDED: u32 = 2;

#[repr(transparent)]
pub struct Lock(AtomicU32);

impl Lock {
    pub fn acquire(&self) {
        if self.0.compare_exchange(0, HELD, Acquire, Relaxed).is_err() {
            while self.0.swap(CONTENDED, Acquire) != 0 {
                let _ = futex::wait(&self.0, Flags::PRIVATE, CONTENDED, None);
            }
        }
    }

    pub fn release(&self) {
        if self.0.swap(0, Release) == CONTENDED {
            let _ = futex::wake(&self.0, Flags::PRIVATE, 1);
        }
    }

    pub fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        self.acquire();
        let result = work();
        self.release();
        result
    }
}
