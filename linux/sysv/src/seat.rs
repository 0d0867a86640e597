//! One member's part of the `seats` file.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use throng_ipc::{Address, Key, MOST_WRITES};

use crate::bell::Bell;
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
/// If its member founded a household: the key of its undo account, and whose that is.
const UNDO_KEY: usize = 11;
const VOUCHER: usize = 12;
/// Pairs of an address and its old value.
const JOURNAL: usize = 16;
const _: () = assert!(JOURNAL + 2 * MOST_WRITES <= WORDS);

/// A place where a test can stop the caller, as a kill would.
#[inline(always)]
pub fn may_die() {
    #[cfg(test)]
    crate::crashes::burn_fuse();
}

/// Its journal and locks are written only by the holder of its token.
#[derive(Clone, Copy)]
pub struct Seat<'n>(pub &'n [AtomicU64; WORDS]);

impl<'n> Seat<'n> {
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
        self.set_pid(pid);
        self.vouch(Key::PRIVATE, 0);
        self.bell().0.store(0, SeqCst);
        self.0[IS_VACATED].store(0, SeqCst);
    }

    pub fn set_pid(self, pid: u32) {
        self.0[PID].store(pid.into(), Relaxed);
    }

    pub fn pid(self) -> u32 {
        self.0[PID].load(Relaxed) as u32
    }

    pub fn vouch(self, undo_key: Key, voucher: u64) {
        self.0[UNDO_KEY].store(undo_key.0 as u64, Relaxed);
        self.0[VOUCHER].store(voucher, SeqCst);
    }

    pub fn undo_key(self) -> Key {
        Key(self.0[UNDO_KEY].load(Relaxed) as i32)
    }

    pub fn voucher(self) -> u64 {
        self.0[VOUCHER].load(SeqCst)
    }

    pub fn bell(self) -> Bell<'n> {
        Bell(futex_in(&self.0[BELL]))
    }
}
