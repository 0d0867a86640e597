//! Every lock in the crate. They are static, so that the `fork` handler can take them all without a
//! list of zones.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use lock_api::{GuardNoSend, RawMutex};

/// How many locks there are for zones. Zones beyond that number share them.
const ZONE_LOCK_COUNT: usize = 96;
/// How many locks there are for CPUs. CPUs beyond that number share them.
const CPU_LOCK_COUNT: usize = 128;

static ZONE_LOCKS: [Lock; ZONE_LOCK_COUNT] = [Lock::INIT; ZONE_LOCK_COUNT];
static CPU_LOCKS: [Lock; CPU_LOCK_COUNT] = [Lock::INIT; CPU_LOCK_COUNT];
static PAGE_LOCK: Lock = Lock::INIT;

/// The standard mutex, which is a futex and never allocates. Its guard can be stored beside it, for
/// callers that lock and unlock in separate functions.
#[repr(align(64))]
pub struct Lock {
    mutex: Mutex<()>,
    guard: UnsafeCell<Option<MutexGuard<'static, ()>>>,
}

// SAFETY: the guard is touched only by the thread that holds the mutex.
unsafe impl Sync for Lock {}

impl Lock {
    #[expect(
        clippy::declare_interior_mutable_const,
        reason = "it initialises statics"
    )]
    const INIT: Self = Self {
        mutex: Mutex::new(()),
        guard: UnsafeCell::new(None),
    };

    /// Holds the lock until the result is dropped. The poisoning of a `Mutex` by a panic is
    /// ignored, since a panic cannot leave the guarded data inconsistent.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, ()> {
        self.mutex
            .try_lock()
            .ok()
            .unwrap_or_else(|| self.lock_contended())
    }

    /// Blocks, and preserves `errno`. A program may free memory between a failed call and reading
    /// its `errno`.
    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, ()> {
        // SAFETY: the pointer is to this thread's `errno`.
        unsafe {
            let errno = libc::__errno_location();
            let saved = *errno;
            let guard = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
            *errno = saved;
            guard
        }
    }

    /// Keeps the mutex locked until `unlock`.
    #[inline]
    fn store_guard(&'static self, guard: MutexGuard<'static, ()>) {
        // SAFETY: the guard shows that we hold the mutex. The cell is empty, so nothing leaks.
        unsafe { self.guard.get().write(Some(guard)) }
    }

    /// # Safety
    /// This thread took the lock, and passed the guard to `store_guard`.
    #[inline]
    unsafe fn unlock(&self) {
        // SAFETY: we hold the mutex until the guard is dropped, by when the cell is no longer in
        // use.
        drop(unsafe { (*self.guard.get()).take() });
    }
}

/// The lock of `cpu`. Without restartable sequences, it guards the caches of `cpu` in all zones.
/// With them, it only serialises *drains* of that CPU, in which any thread empties the CPU's cache,
/// as for `reclaim`.
#[inline]
pub fn cpu_lock(cpu: usize) -> &'static Lock {
    &CPU_LOCKS[cpu % CPU_LOCK_COUNT]
}

/// The page allocator's lock.
pub fn page_lock() -> &'static Lock {
    &PAGE_LOCK
}

/// A zone's lock: an index into `ZONE_LOCKS`, assigned round-robin on first use. Two zones that
/// share a lock cannot deadlock, since a zone never calls the page allocator, a constructor or
/// another zone while it holds its lock.
pub struct ZoneLock(AtomicU8);

impl ZoneLock {
    const UNASSIGNED: u8 = u8::MAX;

    #[inline]
    fn assigned(&self) -> &'static Lock {
        ZONE_LOCKS
            .get(usize::from(self.0.load(Relaxed)))
            .unwrap_or_else(|| self.assign())
    }

    #[cold]
    fn assign(&self) -> &'static Lock {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let candidate = (NEXT.fetch_add(1, Relaxed) % ZONE_LOCK_COUNT) as u8;
        let existing = self
            .0
            .compare_exchange(Self::UNASSIGNED, candidate, Relaxed, Relaxed)
            .err();
        &ZONE_LOCKS[usize::from(existing.unwrap_or(candidate))]
    }
}

// SAFETY: once assigned, the index always names the same mutex.
unsafe impl RawMutex for ZoneLock {
    const INIT: Self = Self(AtomicU8::new(Self::UNASSIGNED));
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        let lock = self.assigned();
        lock.store_guard(lock.lock());
    }

    fn try_lock(&self) -> bool {
        let lock = self.assigned();
        lock.store_guard(match lock.mutex.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return false,
        });
        true
    }

    #[inline]
    unsafe fn unlock(&self) {
        // SAFETY: the caller holds the lock.
        unsafe { self.assigned().unlock() }
    }
}

/// Registers handlers that take every lock before a `fork`, and release them in parent and child.
/// Call it once.
pub fn register_fork_handlers() {
    fn all() -> impl Iterator<Item = &'static Lock> {
        ZONE_LOCKS.iter().chain(&CPU_LOCKS).chain([&PAGE_LOCK])
    }
    extern "C" fn lock_all() {
        all().for_each(|lock| lock.store_guard(lock.lock()));
    }
    unsafe extern "C" fn unlock_all() {
        // SAFETY: `lock_all` ran on this thread or, in the child, on the thread that forked.
        all().for_each(|lock| unsafe { lock.unlock() });
    }
    // SAFETY: the C library forgets the handlers if this code is unloaded.
    let error = unsafe { libc::pthread_atfork(Some(lock_all), Some(unlock_all), Some(unlock_all)) };
    assert_eq!(error, 0, "no memory to register fork handlers");
}
