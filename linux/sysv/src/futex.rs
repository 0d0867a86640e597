//! The *wake futex* in each slot, on which the slot's member sleeps while its call is blocked.
//!
//! The *waker* is the member whose call wakes the sleeper. It sets the `WOKEN` bit before it
//! commits its transaction. It makes the `FUTEX_WAKE` call either then, or after it has unlocked
//! the object, depending on the sleeper's [`SleepMode`].

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Timespec};

/// The bit that ends a sleep. The preload library's C code sets it too, for a signal or a thread's
/// cancellation.
const WOKEN: u32 = 1;

/// How a member is sleeping. Each value is a bit, which is set in the wake futex during the sleep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SleepMode {
    /// With a short timeout, `POLL_INTERVAL` in `waiting.rs`. The `FUTEX_WAKE` can be deferred
    /// until the object is unlocked, because if the waker dies first, the sleeper still wakes soon.
    Polling = 2,
    /// With no timeout but that of `semtimedop`. The `FUTEX_WAKE` must be made at once: if the
    /// waker committed and died before making it, the sleeper might never wake.
    UntilWoken = 4,
}

/// `FUTEX_WAIT` for at most `time`. There is always a timeout, because a futex wait without one is
/// restarted under `SA_RESTART`, and System V calls never are.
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

/// A slot's wake futex. Only the slot's own member clears it, never a waker. So if a waker dies
/// before its `FUTEX_WAKE`, the next waker still sees the [`SleepMode`] bit, and makes that call.
#[derive(Clone, Copy)]
pub struct WakeFutex<'n>(pub &'n AtomicU32);

impl WakeFutex<'_> {
    /// Sets `WOKEN`. If the member is asleep, returns how, and the caller must call [`wake_one`].
    pub fn set_woken(self) -> Option<SleepMode> {
        let state = self.0.fetch_or(WOKEN, SeqCst);
        [SleepMode::Polling, SleepMode::UntilWoken]
            .into_iter()
            .find(|&sleep| state & sleep as u32 != 0)
    }

    /// Whether a `SleepMode` bit is set: the member has begun a sleep, and has not yet cleared the
    /// futex. Unlike `has_sleeper`, this stays true if the member is killed or stopped in its
    /// sleep.
    pub fn is_waited_on(self) -> bool {
        self.0.load(Relaxed) & !WOKEN != 0
    }

    /// Whether the kernel has a task queued on the futex, which proves that the member is neither
    /// dead nor stopped. Requeueing from this futex to itself counts the sleepers without waking
    /// them.
    pub fn has_sleeper(self) -> bool {
        let state = self.0.load(Relaxed);
        state & !WOKEN != 0
            && futex::cmp_requeue(self.0, Flags::empty(), 0, 1, self.0, state) == Ok(1)
    }

    /// Sleeps until `WOKEN` is set or the time is up, and then clears the futex. The bit may be
    /// left from an earlier wake-up, so the caller must check its condition again.
    pub fn wait(self, mode: SleepMode, time: Duration) -> Result<(), Errno> {
        let slept = self
            .0
            .compare_exchange(0, mode as u32, SeqCst, SeqCst)
            .map_or(Ok(()), |_| sleep(self.0, mode as u32, time));
        self.0.swap(0, SeqCst);
        slept
    }
}
