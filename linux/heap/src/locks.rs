//! Every lock in the crate. They are static, so that `fork` can take them all with no list of zones.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use lock_api::{GuardNoSend, RawMutex};

const DEPOT_COUNT: usize = 96;
const CPU_COUNT: usize = 128;

static DEPOTS: [Lock; DEPOT_COUNT] = [Lock::INIT; DEPOT_COUNT];
static CPUS: [Lock; CPU_COUNT] = [Lock::INIT; CPU_COUNT];
static PAGES: Lock = Lock::INIT;

/// The standard mutex, a futex that never allocates, with its guard kept beside it.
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

    /// Holds it until the result is dropped. A poisoned lock guards nothing that a panic can break.
    #[inline]
    pub fn hold(&self) -> MutexGuard<'_, ()> {
        self.mutex.try_lock().ok().unwrap_or_else(|| self.wait())
    }

    /// A free between a failed call and the reading of its `errno` must not change that.
    #[cold]
    fn wait(&self) -> MutexGuard<'_, ()> {
        // SAFETY: the pointer is to this thread's `errno`.
        unsafe {
            let errno = libc::__errno_location();
            let saved = *errno;
            let guard = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
            *errno = saved;
            guard
        }
    }

    #[inline]
    fn keep(&'static self, guard: MutexGuard<'static, ()>) {
        // SAFETY: the guard shows that we hold the mutex. The cell is empty, so nothing leaks.
        unsafe { self.guard.get().write(Some(guard)) }
    }

    /// # Safety
    /// This thread holds it through `keep`.
    #[inline]
    unsafe fn release(&self) {
        // SAFETY: the guard leaves the cell before it unlocks.
        drop(unsafe { (*self.guard.get()).take() });
    }
}

/// On the locked path, it guards the racks of `cpu`. On the other, it keeps their drains apart.
#[inline]
pub fn of_cpu(cpu: usize) -> &'static Lock {
    &CPUS[cpu % CPU_COUNT]
}

pub fn of_pages() -> &'static Lock {
    &PAGES
}

/// A zone's lock: one of a table, dealt in turn at first use. Zones that come to share one cannot
/// deadlock, since none holds its lock while it calls out.
pub struct DepotLock(AtomicU8);

impl DepotLock {
    const UNDEALT: u8 = u8::MAX;

    #[inline]
    fn dealt(&self) -> &'static Lock {
        DEPOTS
            .get(usize::from(self.0.load(Relaxed)))
            .unwrap_or_else(|| self.deal())
    }

    #[cold]
    fn deal(&self) -> &'static Lock {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let offer = (NEXT.fetch_add(1, Relaxed) % DEPOT_COUNT) as u8;
        let rival = self
            .0
            .compare_exchange(Self::UNDEALT, offer, Relaxed, Relaxed)
            .err();
        &DEPOTS[usize::from(rival.unwrap_or(offer))]
    }
}

// SAFETY: once dealt it always names the same mutex.
unsafe impl RawMutex for DepotLock {
    const INIT: Self = Self(AtomicU8::new(Self::UNDEALT));
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        let lock = self.dealt();
        lock.keep(lock.hold());
    }

    fn try_lock(&self) -> bool {
        let lock = self.dealt();
        lock.keep(match lock.mutex.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return false,
        });
        true
    }

    #[inline]
    unsafe fn unlock(&self) {
        // SAFETY: the caller holds it.
        unsafe { self.dealt().release() }
    }
}

/// Has each `fork` take every lock first, and release them in parent and child. Call it once.
pub fn hold_across_fork() {
    fn all() -> impl Iterator<Item = &'static Lock> {
        DEPOTS.iter().chain(&CPUS).chain([&PAGES])
    }
    extern "C" fn take() {
        all().for_each(|lock| lock.keep(lock.hold()));
    }
    unsafe extern "C" fn release() {
        // SAFETY: `take` ran on this thread, or on the one that it is a copy of.
        all().for_each(|lock| unsafe { lock.release() });
    }
    // SAFETY: the C library forgets the handlers if this code is unloaded.
    let error = unsafe { libc::pthread_atfork(Some(take), Some(release), Some(release)) };
    assert_eq!(error, 0, "no memory to register fork handlers");
}
