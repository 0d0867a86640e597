//! One CPU's cache in a zone, and the zone's array of them.

use core::mem::offset_of;
use core::ptr::{NonNull, null_mut};
use core::slice;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{self, AtomicBool};

use super::magazine::{Magazine, MagazinePtr};
use crate::sync::{AtomicPtr, AtomicUsize, ConstAtomicUsize};

/// One CPU's cache in one zone. It points to the loaded magazine, which points to the previous one.
#[repr(C, align(64))]
pub struct CpuCache {
    /// See [`stop`](Self::stop).
    stop: AtomicBool,
    /// The *drained list*: a lock-free list of magazines that a drain has removed from this CPU,
    /// and that the depot has yet to collect. Any holder of the zone's lock can collect them. If
    /// the draining thread kept them to itself until it got the lock, their objects would be out of
    /// reach, and the zone could appear to be at its limit, for as long as that thread was
    /// preempted.
    drained: AtomicPtr<Magazine>,
    /// How many drains are in progress. During one, there is a moment when the magazines are
    /// neither loaded nor on the drained list.
    drains_in_progress: AtomicUsize,
    /// The loaded magazine, or `Magazine::sentinel` if there is none. This field comes last to
    /// avoid 4K aliasing: see `Magazine`.
    loaded: AtomicPtr<Magazine>,
}

impl CpuCache {
    /// The offset of the pointer to the loaded magazine, which is never null.
    #[doc(hidden)]
    pub const LOADED: usize = offset_of!(Self, loaded);
    /// The offset of the [`stop`](Self::stop) flag.
    #[doc(hidden)]
    pub const STOP: usize = offset_of!(Self, stop);

    /// A [`PerCpu`](super::PerCpu) implementation can set this flag during `drain`, so that `pop`,
    /// `push` and `exchange` on that CPU do not change which magazine is loaded. The flag starts as
    /// `false`, and the zone itself ignores it.
    pub fn stop(&self) -> &AtomicBool {
        &self.stop
    }

    /// Makes `magazine` the loaded one, and returns the magazine that it replaces.
    ///
    /// # Safety
    /// Nothing else changes which magazine is loaded during the call. `magazine` is the sentinel,
    /// or the caller owns it.
    #[inline]
    pub unsafe fn replace(&self, magazine: NonNull<Magazine>) -> NonNull<Magazine> {
        let old = self.loaded();
        self.loaded.store(magazine.as_ptr(), Release);
        old.0
    }

    /// Puts a magazine and its previous one on this cache's drained list, where they wait until a
    /// holder of the zone's lock moves them to the depot. The sentinel is ignored.
    ///
    /// # Safety
    /// `magazine` was loaded here, and no CPU can still be using it or its previous magazine.
    pub unsafe fn push_drained(&self, magazine: NonNull<Magazine>) {
        if MagazinePtr(magazine).capacity() == 0 {
            return;
        }
        let _ = self.drained.fetch_update(Release, Relaxed, |next| {
            // SAFETY: the magazine is valid, and the caller's.
            unsafe { (*magazine.as_ptr()).next_drained.store(next, Relaxed) };
            Some(magazine.as_ptr())
        });
    }

    /// The old name of [`push_drained`](Self::push_drained).
    ///
    /// # Safety
    /// As for `push_drained`.
    #[deprecated(note = "renamed to `push_drained`")]
    pub unsafe fn park(&self, magazine: NonNull<Magazine>) {
        // SAFETY: this function's caller guarantees what the callee requires.
        unsafe { self.push_drained(magazine) }
    }

    #[inline]
    pub(crate) fn loaded(&self) -> MagazinePtr {
        // SAFETY: the `loaded` pointer is never null.
        MagazinePtr(unsafe { NonNull::new_unchecked(self.loaded.load(Acquire)) })
    }

    /// Calls `drain` and returns its result. If the cache has no magazine, this returns `true`
    /// without the call, which saves the expense of interrupting a CPU.
    ///
    /// The exception is while another thread is draining this cache, since that thread may have
    /// unloaded the magazines and not yet put them on the drained list. Drains of one CPU exclude
    /// each other, so calling `drain` waits for that thread to finish.
    pub(crate) fn drain_with(&self, drain: impl FnOnce() -> bool) -> bool {
        if self.loaded.load(Acquire) == Magazine::sentinel().as_ptr()
            && self.drains_in_progress.load(Acquire) == 0
        {
            return true;
        }
        self.drains_in_progress.fetch_add(1, Relaxed);
        let is_drained = drain();
        self.drains_in_progress.fetch_sub(1, Release);
        is_drained
    }

    /// Empties the drained list, and passes each magazine to `take`. Of each pair, the one that was
    /// loaded comes second, so that the depot treats it as the newer.
    pub(crate) fn collect(&self, mut take: impl FnMut(MagazinePtr)) {
        if self.drained.load(Relaxed).is_null() {
            return;
        }
        let mut next = self.drained.swap(null_mut(), Acquire);
        while let Some(magazine) = NonNull::new(next).map(MagazinePtr) {
            // SAFETY: a magazine on the drained list is valid.
            next = unsafe { (*next).next_drained.load(Relaxed) };
            take(magazine.previous());
            take(magazine);
        }
    }
}

/// A zone's array of CPU caches, indexed by CPU number. It is empty until the zone's first
/// allocation, and always in debug mode.
#[repr(C)]
pub struct CpuCaches {
    count: ConstAtomicUsize,
    first: atomic::AtomicPtr<CpuCache>,
}

impl CpuCaches {
    /// The offset of the number of caches, a `usize`. Read it before the pointer, with acquire
    /// ordering.
    #[doc(hidden)]
    pub const COUNT: usize = offset_of!(Self, count);
    /// The offset of the pointer to the array.
    #[doc(hidden)]
    pub const FIRST: usize = offset_of!(Self, first);

    /// The cache of `cpu`, if it has one.
    #[inline]
    pub fn get(&self, cpu: usize) -> Option<&CpuCache> {
        // SAFETY: the array was set before the count, and lasts as long as the zone.
        (cpu < self.count.load(Acquire)).then(|| unsafe { &*self.first.load(Relaxed).add(cpu) })
    }

    pub(crate) const fn empty() -> Self {
        Self {
            count: ConstAtomicUsize::new(0),
            first: atomic::AtomicPtr::new(null_mut()),
        }
    }

    pub(crate) fn all(&self) -> &[CpuCache] {
        match self.count.load(Acquire) {
            0 => &[],
            // SAFETY: as in `get`.
            count => unsafe { slice::from_raw_parts(self.first.load(Relaxed), count) },
        }
    }

    /// The address of the array, once it is allocated.
    pub(crate) fn first(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.first.load(Relaxed).cast())
    }

    /// Builds the array in `memory`, and publishes it.
    ///
    /// # Safety
    /// The array is still empty, and the zone's lock is held. `memory` has room for `count` caches,
    /// and stays valid as long as the zone.
    pub(crate) unsafe fn init(&self, memory: NonNull<u8>, count: usize) {
        let first = memory.cast::<CpuCache>();
        for cpu in 0..count {
            let cache = CpuCache {
                loaded: AtomicPtr::new(Magazine::sentinel().as_ptr()),
                stop: AtomicBool::new(false),
                drained: AtomicPtr::new(null_mut()),
                drains_in_progress: AtomicUsize::new(0),
            };
            // SAFETY: the memory has room for `count`.
            unsafe { first.add(cpu).write(cache) };
        }
        self.first.store(first.as_ptr(), Relaxed);
        self.count.store(count, Release);
    }
}
