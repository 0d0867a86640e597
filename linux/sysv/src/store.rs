//! The store in shared memory: writes are journalled (except by `fill`), and a dead member's locks
//! can be recovered.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use rustix::io::Errno;
use throng_ipc::{Address, Level, MAX_STEP_WRITES, MAX_WRITES, Store};

use crate::Namespace;
use crate::liveness::SlotClaim;
use crate::lock_word::LockWord;
use crate::slot::{Slot, failpoint};

/// A lock word is 0 when free, and otherwise its owner's slot number plus one. This bit is added if
/// anyone may be asleep on it.
const CONTENDED: u32 = 1 << 31;
/// How many times to retry a held lock before sleeping on it.
const SPINS: u32 = if cfg!(test) { 1 } else { 100 };
/// How long to sleep on a lock before checking whether its owner is alive. It doubles after each
/// timeout. Otherwise the checks of many waiters would take CPU time from a living owner that holds
/// the lock for long.
const FIRST_LOCK_TIMEOUT: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 5 });

/// The timeout for a lock stops doubling at this.
const MAX_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// One member's [`Store`] on a namespace's shared memory.
///
/// `IS_WHOLE` is for this crate's own use. It means that every address is mapped, which saves a
/// test in each access, and a quarter of a call's time.
pub struct SharedStore<'m, const IS_WHOLE: bool = false> {
    namespace: &'m Namespace,
    words: &'m [AtomicU64],
    slot: Slot<'m>,
    /// What this member writes in a lock word: its slot number plus one.
    owner: u32,
    /// A local copy of the slot's count of journal entries.
    journal_length: usize,
    /// For each [`Level`], the address of the lock that is held, or 0.
    held: [Address; 4],
}

impl<'m> SharedStore<'m> {
    /// The caller has claimed the slot, and makes no other `SharedStore` for that slot while this
    /// one is in use.
    #[inline]
    pub(crate) fn new(namespace: &'m Namespace, number: u32) -> Self {
        Self::from_parts(namespace, namespace.words(), namespace.slot(number), number)
    }
}

impl<'m> SharedStore<'m, true> {
    /// Like `new`, but gives `None` unless the namespace is mapped at its largest size.
    #[inline(always)]
    pub(crate) fn whole(namespace: &'m Namespace, number: u32) -> Option<Self> {
        let (words, slot) = namespace.all_words_and_slot(number)?;
        Some(Self::from_parts(namespace, words, slot, number))
    }
}

impl<'m, const IS_WHOLE: bool> SharedStore<'m, IS_WHOLE> {
    #[inline(always)]
    fn from_parts(
        namespace: &'m Namespace,
        words: &'m [AtomicU64],
        slot: Slot<'m>,
        number: u32,
    ) -> Self {
        Self {
            namespace,
            words,
            slot,
            owner: number + 1,
            journal_length: 0,
            held: [0; 4],
        }
    }

    #[inline(always)]
    fn word(&self, at: Address) -> &'m AtomicU64 {
        if IS_WHOLE {
            // SAFETY: only `whole` makes such a store, with a word for every address.
            return unsafe { self.words.get_unchecked(at as usize) };
        }
        match self.words.get(at as usize) {
            Some(word) => word,
            None => self.namespace.word(at),
        }
    }

    /// Takes a lock that was found held: spins, and then sleeps. If the owner turns out to be dead,
    /// recovers the owner's slot, which releases the lock.
    #[cold]
    fn lock_contended(&self, lock: LockWord) {
        for _ in 0..SPINS {
            std::hint::spin_loop();
            if lock.load() == 0 && lock.compare_exchange(0, self.owner, Acquire).is_ok() {
                return;
            }
        }
        let mut timeout = FIRST_LOCK_TIMEOUT;
        // Take the lock as `CONTENDED`, since others may still be asleep on it. Check the owner
        // after an interrupted sleep too, as signals could cut every sleep short.
        while let Err(seen) = lock.compare_exchange(0, self.owner | CONTENDED, Acquire) {
            let marked = seen | CONTENDED;
            if lock.compare_exchange(seen, marked, Relaxed).is_err() {
                continue;
            }
            let number = (seen & !CONTENDED) - 1;
            let slept = if timeout.is_zero() {
                Err(Errno::TIMEDOUT)
            } else {
                lock.sleep(marked, timeout)
            };
            if slept == Err(Errno::TIMEDOUT) {
                timeout = MAX_LOCK_TIMEOUT.min(2 * timeout);
            }
            if slept.is_err()
                && lock.load() == marked
                && let Ok(Some(claim)) = SlotClaim::try_claim(&self.namespace.directory, number)
            {
                recover(self.namespace, number, &claim);
            }
        }
    }
}

/// Marks a dead member's slot as vacated, and [rolls it back](roll_back). The unused `SlotClaim`
/// argument proves that the caller has claimed the slot.
pub fn recover(namespace: &Namespace, number: u32, _: &SlotClaim) {
    namespace.slot(number).vacate();
    roll_back(namespace, number);
}

/// Undoes the slot's uncommitted writes, and releases its locks. The caller has claimed the slot,
/// or is its member. A caller that is killed partway does no harm: the journal is emptied before
/// any lock is released, so no one else has written those words if the rollback is repeated.
pub fn roll_back(namespace: &Namespace, number: u32) {
    let slot = namespace.slot(number);
    for (at, old) in slot.journal() {
        namespace.word(at).store(old, Release);
        failpoint();
    }
    slot.clear_journal();
    // The slot lists the locks that its member last tried to take. The lock word says whether the
    // member holds each one.
    for lock in slot.locks().map(|at| LockWord(namespace.word(at))) {
        if lock.load() & !CONTENDED == number + 1 {
            release(lock);
            failpoint();
        }
    }
}

#[inline(always)]
fn release(lock: LockWord) {
    if lock.clear() & CONTENDED != 0 {
        lock.wake_one();
    }
}

impl<const IS_WHOLE: bool> Store for SharedStore<'_, IS_WHOLE> {
    const HAS_HIGH_IDS: bool = true;
    const HAS_LOCKLESS_LOOKUP: bool = true;

    #[inline]
    fn seed(&self) -> [u64; 2] {
        self.namespace.seed
    }

    #[inline(always)]
    fn load(&self, at: Address) -> u64 {
        self.word(at).load(Acquire)
    }

    #[inline(always)]
    fn store(&mut self, at: Address, value: u64) {
        let word = self.word(at);
        self.slot
            .record(self.journal_length, at, word.load(Relaxed));
        self.journal_length += 1;
        word.store(value, Release);
        failpoint();
    }

    /// Skips the journal. The words are in a block that this transaction allocated, and a rollback
    /// frees that block, so their old values do not matter.
    #[inline]
    fn fill(&mut self, from: Address, values: impl Iterator<Item = u64>) {
        values
            .zip(from..)
            .for_each(|(value, at)| self.word(at).store(value, Release));
        failpoint();
    }

    fn grow(&mut self, end: Address) -> bool {
        self.namespace.grow(end).is_ok()
    }

    #[inline(always)]
    fn lock(&mut self, level: Level, at: Address) {
        // A caller holds at most one lock of each level, so a held one is the lock at `at`.
        if self.held[level as usize] != 0 {
            return;
        }
        self.held[level as usize] = at;
        self.slot.note_lock(level as usize, at);
        let lock = LockWord(self.word(at));
        if lock.compare_exchange(0, self.owner, AcqRel).is_err() {
            self.lock_contended(lock);
        }
        #[cfg(test)]
        crate::crash_tests::note_locking(level);
    }

    #[inline]
    fn is_unlocked(&self, at: Address) -> bool {
        self.load(at) == 0
    }

    #[inline(always)]
    fn unlock(&mut self, level: Level) {
        debug_assert_eq!(self.journal_length, 0);
        let at = std::mem::take(&mut self.held[level as usize]);
        if at != 0 {
            release(LockWord(self.word(at)));
        }
    }

    #[inline]
    fn has_room(&self) -> bool {
        #[cfg(test)]
        if crate::crash_tests::commits_every_step() {
            return false;
        }
        self.journal_length + MAX_STEP_WRITES <= MAX_WRITES
    }

    #[inline(always)]
    fn commit(&mut self) {
        if std::mem::take(&mut self.journal_length) > 0 {
            self.slot.clear_journal();
        }
        // The allocator's lock and an account's lock are held only until the transaction ends.
        self.unlock(Level::Space);
        self.unlock(Level::Account);
    }
}
