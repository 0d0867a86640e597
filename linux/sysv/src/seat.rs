//! One member's part of the `seats` file.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::futex::{self, Timespec};
use throng_ipc::{Address, MOST_WRITES};

use crate::mapping::futex_in;

pub const SEATS: u32 = 1 << 16;
pub const WORDS: usize = 1024;

const JOURNAL_LENGTH: usize = 0;
/// For each level, the lock that it last went for.
const LOCKS: usize = 1;
/// Others read these, so they have a cache line of their own.
const IS_VACATED: usize = 8;
const PID: usize = 9;
const BELL: usize = 10;
/// Pairs of an address and its old value.
const JOURNAL: usize = 16;
const _: () = assert!(JOURNAL + 2 * MOST_WRITES <= WORDS);

const QUIET: u32 = 0;
const RUNG: u32 = 1;
const ASLEEP: u32 = 2;
const SPINS: u32 = 200;

/// A place where a test can stop the caller, as a kill would.
#[inline(always)]
pub fn may_die() {
    #[cfg(test)]
    crate::crashes::burn_fuse();
}

/// Sleeps while the futex has this value, for so long at most. The limit makes a signal end it even under `SA_RESTART`.
pub fn sleep(futex: &AtomicU32, value: u32, time: Duration) -> Result<(), Errno> {
    let time = Timespec {
        tv_sec: time.as_secs() as i64,
        tv_nsec: time.subsec_nanos().into(),
    };
    futex::wait(futex, futex::Flags::empty(), value, Some(&time))
}

pub fn wake_one(futex: &AtomicU32) {
    let _ = futex::wake(futex, futex::Flags::empty(), 1);
}

/// Its journal and locks are written only by the holder of its token.
#[derive(Clone, Copy)]
pub struct Seat<'n>(pub &'n [AtomicU64; WORDS]);

impl Seat<'_> {
    /// Adds the entry that follows `length` others.
    #[inline(always)]
    pub fn record(self, length: usize, at: Address, old: u64) {
        assert!(length < MOST_WRITES, "a transaction is too long");
        self.0[JOURNAL + 2 * length].store(at.into(), Relaxed);
        self.0[JOURNAL + 2 * length + 1].store(old, Relaxed);
        self.0[JOURNAL_LENGTH].store(length as u64 + 1, Release);
        may_die();
    }

    #[inline(always)]
    pub fn clear_journal(self) {
        self.0[JOURNAL_LENGTH].store(0, Release);
        may_die();
    }

    /// The newest first.
    pub fn journal(self) -> impl Iterator<Item = (Address, u64)> {
        let length = (self.0[JOURNAL_LENGTH].load(Acquire) as usize).min(MOST_WRITES);
        let entries = self.0[JOURNAL..].as_chunks().0[..length].iter().rev();
        entries.map(|[at, old]: &[AtomicU64; 2]| (at.load(Relaxed) as Address, old.load(Relaxed)))
    }

    #[inline(always)]
    pub fn note_lock(self, level: usize, at: Address) {
        self.0[LOCKS + level].store(at.into(), Release);
    }

    /// Those that it may hold.
    pub fn locks(self) -> impl Iterator<Item = Address> {
        self.0[LOCKS..LOCKS + 4]
            .iter()
            .rev()
            .map(|at| at.load(Acquire) as Address)
            .filter(|&at| at != 0)
    }

    /// Its member is gone, whoever may hold its token just now.
    pub fn is_vacated(self) -> bool {
        self.0[IS_VACATED].load(SeqCst) != 0
    }

    pub fn vacate(self) {
        self.0[IS_VACATED].store(1, SeqCst);
    }

    pub fn occupy(self, pid: u32) {
        self.0[PID].store(pid.into(), Relaxed);
        self.0[IS_VACATED].store(0, SeqCst);
    }

    pub fn pid(self) -> u32 {
        self.0[PID].load(Relaxed) as u32
    }

    pub fn ring(self) {
        let bell = futex_in(&self.0[BELL]);
        if bell.swap(RUNG, SeqCst) == ASLEEP {
            wake_one(bell);
        }
    }

    /// Waits for the bell, and silences it. It may have been rung long ago.
    pub fn listen(self, time: Duration) -> Result<(), Errno> {
        let bell = futex_in(&self.0[BELL]);
        for _ in (0..SPINS).take_while(|_| bell.load(Relaxed) == QUIET) {
            std::hint::spin_loop();
        }
        let slept = bell
            .compare_exchange(QUIET, ASLEEP, SeqCst, SeqCst)
            .map_or(Ok(()), |_| sleep(bell, ASLEEP, time));
        bell.swap(QUIET, SeqCst);
        slept
    }
}
