//! How a waiting member sleeps and is woken.
//!
//! A waker rings before it commits. One who *naps* wakes by itself before long, so the system call that wakes
//! it can wait until the object is unlocked. One who *dozes* does not, and is woken at once.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Timespec};

/// The preload library's signal handler sets this bit too.
const RUNG: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sleep {
    Nap = 2,
    Doze = 4,
}

/// Sleeps while the futex has this value, for so long at most. The limit makes a signal end it even under `SA_RESTART`.
pub fn sleep(futex: &AtomicU32, value: u32, time: Duration) -> Result<(), Errno> {
    let time = Timespec {
        tv_sec: time.as_secs().min(1 << 30) as i64,
        tv_nsec: time.subsec_nanos().into(),
    };
    futex::wait(futex, Flags::empty(), value, Some(&time))
}

pub fn wake_one(futex: &AtomicU32) {
    let _ = futex::wake(futex, Flags::empty(), 1);
}

/// Only the listener clears it, so a waker that dies before its system call does not silence the next.
#[derive(Clone, Copy)]
pub struct Bell<'n>(pub &'n AtomicU32);

impl Bell<'_> {
    /// Says how its member sleeps, if it must still be woken.
    pub fn ring(self) -> Option<Sleep> {
        let state = self.0.fetch_or(RUNG, SeqCst);
        [Sleep::Nap, Sleep::Doze]
            .into_iter()
            .find(|&sleep| state & sleep as u32 != 0)
    }

    /// Whether its member has gone to sleep on it, and not yet run again.
    pub fn is_listened_to(self) -> bool {
        self.0.load(Relaxed) & !RUNG != 0
    }

    /// Whether the kernel has a task asleep on it, which proves that task alive. Moving the futex's
    /// sleepers to where they are counts them.
    pub fn has_sleeper(self) -> bool {
        let state = self.0.load(Relaxed);
        state & !RUNG != 0
            && futex::cmp_requeue(self.0, Flags::empty(), 0, 1, self.0, state) == Ok(1)
    }

    /// Waits for it, and silences it. It may have been rung long ago.
    pub fn listen(self, how: Sleep, time: Duration) -> Result<(), Errno> {
        let slept = self
            .0
            .compare_exchange(0, how as u32, SeqCst, SeqCst)
            .map_or(Ok(()), |_| sleep(self.0, how as u32, time));
        self.0.swap(0, SeqCst);
        slept
    }
}
