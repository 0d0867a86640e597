//! A slot: one member's 8 KiB of the `seats` file.
//!
//! These words describe a slot. Several can apply at once.
//!
//! | Word | Meaning |
//! |---|---|
//! | *claimed* | Someone holds the OFD lock on its `CLAIM` byte: its member, or one that is joining in it or cleaning it up. See `liveness.rs` |
//! | *taken* | Its bit in `header::TAKEN` is set. Joining sets the bit, and a death leaves it set |
//! | *free* | That bit is clear. Dropping the member clears it, and so does `reap_dead` |
//! | *vacated* | `IS_VACATED` is set. Recovery sets it, and every join begins with a recovery. Dropping the member does not set it |
//! | *occupied* | A new member has reset it, and cleared `IS_VACATED` |
//! | *gone* | It is vacated, or no one holds its liveness lock. So its member has died or left |

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use throng_ipc::{Address, Key, MAX_WRITES};

use crate::futex::WakeFutex;
use crate::mapping::futex_in;

/// The maximum number of slots, and so of members.
pub const SLOTS: u32 = 1 << 16;
/// The size of a slot, in 64-bit words.
pub const WORDS: usize = 1024;

// Offsets of a slot's words.
const JOURNAL_LENGTH: usize = 0;
/// Four words, one for each [`Level`](throng_ipc::Level) in the locking order: `Registry` (a table
/// of keys and ids), `Object` (one object), `Account` (one account) and `Space` (the store's
/// allocator). A member holds at most one lock of each level. Each word is the store address of the
/// lock of that level that the member last tried to take. It is written before the attempt, and is
/// not cleared on unlocking.
const LOCKS: usize = 1;
/// Nonzero from the start of the slot's recovery until a new member occupies it. Other members read
/// this word and the next four, so those five start a new cache line, away from the words that the
/// member writes in every transaction.
const IS_VACATED: usize = 8;
const PID: usize = 9;
const WAKE_FUTEX: usize = 10;
/// If the member is the leader (the first member to join) of a [thread group](crate::thread_group):
/// the key of the account that holds the group's undo entries. Otherwise 0.
const UNDO_KEY: usize = 11;
/// For a leader, its process's [`owner_cookie`](crate::thread_group::owner_cookie). Otherwise 0.
const OWNER_COOKIE: usize = 12;
/// The journal of the open transaction: pairs of an address and the value that it had before the
/// write.
const JOURNAL: usize = 16;
const _: () = assert!(JOURNAL + 2 * MAX_WRITES <= WORDS);

/// A point at which the crash tests can stop the caller, as a kill would.
#[inline(always)]
pub fn failpoint() {
    #[cfg(test)]
    crate::crash_tests::count_write();
}

/// A view of one slot. Its journal and its lock addresses have one writer at a time: the slot's
/// member, or whoever has claimed the slot to recover it.
#[derive(Clone, Copy)]
pub struct Slot<'n>(pub &'n [AtomicU64; WORDS]);

impl<'n> Slot<'n> {
    /// Appends an address and its old value to the journal, which has `length` entries.
    #[inline(always)]
    pub fn record(self, length: usize, at: Address, old: u64) {
        assert!(length < MAX_WRITES, "a transaction is too long");
        self.0[JOURNAL + 2 * length].store(at.into(), Relaxed);
        self.0[JOURNAL + 2 * length + 1].store(old, Relaxed);
        self.0[JOURNAL_LENGTH].store(length as u64 + 1, Release);
        failpoint();
    }

    #[inline(always)]
    pub fn clear_journal(self) {
        self.0[JOURNAL_LENGTH].store(0, Release);
        failpoint();
    }

    /// The journal's entries, newest first.
    pub fn journal(self) -> impl Iterator<Item = (Address, u64)> {
        let length = (self.0[JOURNAL_LENGTH].load(Acquire) as usize).min(MAX_WRITES);
        let entries = self.0[JOURNAL..].as_chunks().0[..length].iter().rev();
        entries.map(|[at, old]: &[AtomicU64; 2]| (at.load(Relaxed) as Address, old.load(Relaxed)))
    }

    /// Records that the member is about to take the lock at `at`, so that recovery can find that
    /// lock.
    #[inline(always)]
    pub fn note_lock(self, level: usize, at: Address) {
        self.0[LOCKS + level].store(at.into(), Release);
    }

    /// The addresses of the locks that the member may hold, in the reverse of the locking order.
    pub fn locks(self) -> impl Iterator<Item = Address> {
        self.0[LOCKS..LOCKS + 4]
            .iter()
            .rev()
            .map(|at| at.load(Acquire) as Address)
            .filter(|&at| at != 0)
    }

    /// Whether the slot's recovery has begun, and no new member has occupied it since. If the
    /// slot's liveness lock is held while this is true, that lock belongs to a new member that is
    /// still joining.
    pub fn is_vacated(self) -> bool {
        self.0[IS_VACATED].load(SeqCst) != 0
    }

    pub fn vacate(self) {
        self.0[IS_VACATED].store(1, SeqCst);
    }

    /// Resets the slot for a new member, and clears the vacated mark.
    pub fn occupy(self, pid: u32) {
        self.set_pid(pid);
        self.set_undo_owner(Key::PRIVATE, 0);
        self.wake_futex().0.store(0, SeqCst);
        self.0[IS_VACATED].store(0, SeqCst);
    }

    pub fn set_pid(self, pid: u32) {
        self.0[PID].store(pid.into(), Relaxed);
    }

    pub fn pid(self) -> u32 {
        self.0[PID].load(Relaxed) as u32
    }

    /// Sets `UNDO_KEY` and `OWNER_COOKIE`. `Key::PRIVATE` is 0, and means that there is no key.
    pub fn set_undo_owner(self, undo_key: Key, owner_cookie: u64) {
        self.0[UNDO_KEY].store(undo_key.0 as u64, Relaxed);
        self.0[OWNER_COOKIE].store(owner_cookie, SeqCst);
    }

    pub fn undo_key(self) -> Key {
        Key(self.0[UNDO_KEY].load(Relaxed) as i32)
    }

    pub fn owner_cookie(self) -> u64 {
        self.0[OWNER_COOKIE].load(SeqCst)
    }

    pub fn wake_futex(self) -> WakeFutex<'n> {
        // SAFETY: this word of a slot is used only through this function.
        WakeFutex(unsafe { futex_in(&self.0[WAKE_FUTEX]) })
    }
}
