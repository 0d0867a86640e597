//! The shared store: journalled words, and locks that outlive their holders.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use rustix::io::Errno;
use throng_ipc::{Address, Level, MOST_STEP_WRITES, MOST_WRITES, Store};

use crate::Namespace;
use crate::bell;
use crate::mapping::futex_in;
use crate::namespace::Words;
use crate::seat::{Seat, may_die};
use crate::token::Token;

/// A lock is 0, or its holder's seat plus one, with this bit if anyone may be asleep on it.
const CONTENDED: u32 = 1 << 31;
const SPINS: u32 = if cfg!(test) { 1 } else { 100 };
/// How long to sleep on a lock before asking whether its holder lives. It doubles each time, or a crowd's
/// asking would starve a holder that has long work.
const PATIENCE: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 5 });

const MOST_PATIENCE: Duration = Duration::from_secs(1);

/// One member's way into a namespace's words.
pub struct SharedStore<'m> {
    namespace: &'m Namespace,
    words: &'m Words,
    seat: Seat<'m>,
    holder: u32,
    journal_length: usize,
    held: [Address; 4],
}

impl<'m> SharedStore<'m> {
    /// The caller holds the seat's token, and makes no other store of it meanwhile.
    #[inline]
    pub(crate) fn new(namespace: &'m Namespace, number: u32) -> Self {
        let (words, seat) = (namespace.words(), namespace.seat(number));
        Self {
            namespace,
            words,
            seat,
            holder: number + 1,
            journal_length: 0,
            held: [0; 4],
        }
    }

    #[inline(always)]
    fn word(&self, at: Address) -> &'m AtomicU64 {
        &self.words[at as usize]
    }

    #[cold]
    fn wait_for(&self, lock: &AtomicU32) {
        for _ in 0..SPINS {
            std::hint::spin_loop();
            if lock.load(Relaxed) == 0
                && lock
                    .compare_exchange(0, self.holder, Acquire, Relaxed)
                    .is_ok()
            {
                return;
            }
        }
        let mut patience = PATIENCE;
        // Signals may cut every sleep short, so each fruitless one leads to a check.
        while let Err(seen) = lock.compare_exchange(0, self.holder | CONTENDED, Acquire, Relaxed) {
            let marked = seen | CONTENDED;
            if lock
                .compare_exchange(seen, marked, Relaxed, Relaxed)
                .is_err()
            {
                continue;
            }
            let number = (seen & !CONTENDED) - 1;
            let slept = if patience.is_zero() {
                Err(Errno::TIMEDOUT)
            } else {
                bell::sleep(lock, marked, patience)
            };
            if slept == Err(Errno::TIMEDOUT) {
                patience = MOST_PATIENCE.min(2 * patience);
            }
            if slept.is_err()
                && lock.load(Relaxed) == marked
                && let Ok(Some(token)) = Token::take(&self.namespace.directory, number)
            {
                recover(self.namespace, number, &token);
            }
        }
    }
}

/// Undoes whatever the seat's last member left unfinished, and releases its locks.
pub fn recover(namespace: &Namespace, number: u32, _: &Token) {
    namespace.seat(number).vacate();
    roll_back(namespace, number);
}

/// The caller has the seat's token, or is its member.
pub fn roll_back(namespace: &Namespace, number: u32) {
    let (seat, words) = (namespace.seat(number), namespace.words());
    for (at, old) in seat.journal() {
        words[at as usize].store(old, Release);
        may_die();
    }
    seat.clear_journal();
    for lock in seat.locks().map(|at| futex_in(&words[at as usize])) {
        if lock.load(Relaxed) & !CONTENDED == number + 1 {
            release(lock);
            may_die();
        }
    }
}

#[inline(always)]
fn release(lock: &AtomicU32) {
    if lock.swap(0, Release) & CONTENDED != 0 {
        bell::wake_one(lock);
    }
}

impl Store for SharedStore<'_> {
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
        self.seat
            .record(self.journal_length, at, word.load(Relaxed));
        self.journal_length += 1;
        word.store(value, Release);
        may_die();
    }

    #[inline]
    fn fill(&mut self, from: Address, values: impl Iterator<Item = u64>) {
        values
            .zip(from..)
            .for_each(|(value, at)| self.word(at).store(value, Release));
        may_die();
    }

    fn grow(&mut self, end: Address) -> bool {
        self.namespace.grow(end).is_ok()
    }

    #[inline(always)]
    fn lock(&mut self, level: Level, at: Address) {
        if self.held[level as usize] != 0 {
            return;
        }
        self.held[level as usize] = at;
        self.seat.note_lock(level as usize, at);
        let lock = futex_in(self.word(at));
        if lock
            .compare_exchange(0, self.holder, AcqRel, Relaxed)
            .is_err()
        {
            self.wait_for(lock);
        }
        #[cfg(test)]
        crate::crashes::note_locking(level);
    }

    #[inline(always)]
    fn unlock(&mut self, level: Level) {
        debug_assert_eq!(self.journal_length, 0);
        let at = std::mem::take(&mut self.held[level as usize]);
        if at != 0 {
            release(futex_in(self.word(at)));
        }
    }

    #[inline]
    fn has_room(&self) -> bool {
        #[cfg(test)]
        if crate::crashes::commits_every_step() {
            return false;
        }
        self.journal_length + MOST_STEP_WRITES <= MOST_WRITES
    }

    #[inline(always)]
    fn commit(&mut self) {
        if std::mem::take(&mut self.journal_length) > 0 {
            self.seat.clear_journal();
        }
        self.unlock(Level::Space);
        self.unlock(Level::Account);
    }
}
