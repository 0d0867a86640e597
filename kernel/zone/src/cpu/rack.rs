//! A rack: one CPU's two magazines in one zone.

use core::mem::offset_of;
use core::ptr::{NonNull, null_mut};
use core::slice;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{self, AtomicBool};

use super::magazine::{Handle, Magazine};
use crate::sync::{AtomicPtr, AtomicUsize, ConstAtomicUsize};

/// One CPU's cache in one zone. It points to the loaded magazine, which points to the previous one.
#[repr(C, align(64))]
pub struct Rack {
    stop: AtomicBool,
    /// Drained magazines wait here, where any holder of the depot's lock can find them. Were the
    /// drainer to carry them, a zone could seem to be at its limit while it slept.
    parked: AtomicPtr<Magazine>,
    /// Drains under way. Each leaves the rack blank a moment before its magazines are parked.
    drains: AtomicUsize,
    /// Off the start of the cache line, like a magazine's state.
    loaded: AtomicPtr<Magazine>,
}

impl Rack {
    /// The offset of the pointer to the loaded magazine, which is never null.
    #[doc(hidden)]
    pub const LOADED: usize = offset_of!(Self, loaded);
    /// The offset of the [`stop`](Self::stop) flag.
    #[doc(hidden)]
    pub const STOP: usize = offset_of!(Self, stop);

    /// A flag for the [`PerCpu`](super::PerCpu)'s own use, which starts clear.
    pub fn stop(&self) -> &AtomicBool {
        &self.stop
    }

    /// Makes `magazine` the loaded one, and returns the one that was.
    ///
    /// # Safety
    /// Nothing else changes which magazine is loaded meanwhile. `magazine` is blank, or the caller's.
    #[inline]
    pub unsafe fn replace(&self, magazine: NonNull<Magazine>) -> NonNull<Magazine> {
        let old = self.loaded();
        self.loaded.store(magazine.as_ptr(), Release);
        old.0
    }

    /// Leaves a magazine and its previous one for the depot to collect.
    ///
    /// # Safety
    /// `magazine` was loaded here, and no CPU can still be using either.
    pub unsafe fn park(&self, magazine: NonNull<Magazine>) {
        if Handle(magazine).capacity() == 0 {
            return;
        }
        let _ = self.parked.fetch_update(Release, Relaxed, |next| {
            // SAFETY: the magazine is valid, and the caller's.
            unsafe { (*magazine.as_ptr()).next_parked.store(next, Relaxed) };
            Some(magazine.as_ptr())
        });
    }

    #[inline]
    pub(crate) fn loaded(&self) -> Handle {
        // SAFETY: it is never null.
        Handle(unsafe { NonNull::new_unchecked(self.loaded.load(Acquire)) })
    }

    /// Calls `drain`, unless there is surely nothing to park or to wait for. Visiting a CPU is dear.
    pub(crate) fn drain_with(&self, drain: impl FnOnce() -> bool) -> bool {
        if self.loaded.load(Acquire) == Magazine::blank().as_ptr() && self.drains.load(Acquire) == 0
        {
            return true;
        }
        self.drains.fetch_add(1, Relaxed);
        let is_drained = drain();
        self.drains.fetch_sub(1, Release);
        is_drained
    }

    /// Hands over every parked magazine, the older of each pair first.
    pub(crate) fn collect(&self, mut take: impl FnMut(Handle)) {
        if self.parked.load(Relaxed).is_null() {
            return;
        }
        let mut next = self.parked.swap(null_mut(), Acquire);
        while let Some(magazine) = NonNull::new(next).map(Handle) {
            // SAFETY: a parked magazine is valid.
            next = unsafe { (*next).next_parked.load(Relaxed) };
            take(magazine.previous());
            take(magazine);
        }
    }
}

/// A zone's racks, one for each CPU. There are none before its first allocation, or in debug mode.
#[repr(C)]
pub struct Racks {
    count: ConstAtomicUsize,
    first: atomic::AtomicPtr<Rack>,
}

impl Racks {
    /// The offset of the number of racks, a `usize`. Read it first, with acquire ordering.
    #[doc(hidden)]
    pub const COUNT: usize = offset_of!(Self, count);
    /// The offset of the pointer to the array of racks.
    #[doc(hidden)]
    pub const FIRST: usize = offset_of!(Self, first);

    /// The rack of `cpu`.
    #[inline]
    pub fn get(&self, cpu: usize) -> Option<&Rack> {
        // SAFETY: the array was set before the count, and lasts as long as the zone.
        (cpu < self.count.load(Acquire)).then(|| unsafe { &*self.first.load(Relaxed).add(cpu) })
    }

    pub(crate) const fn none() -> Self {
        Self {
            count: ConstAtomicUsize::new(0),
            first: atomic::AtomicPtr::new(null_mut()),
        }
    }

    pub(crate) fn all(&self) -> &[Rack] {
        match self.count.load(Acquire) {
            0 => &[],
            // SAFETY: as in `get`.
            count => unsafe { slice::from_raw_parts(self.first.load(Relaxed), count) },
        }
    }

    pub(crate) fn first(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.first.load(Relaxed).cast())
    }

    /// # Safety
    /// There are none yet, and the depot's lock is held. `memory` fits `count` racks, and is given up.
    pub(crate) unsafe fn open(&self, memory: NonNull<u8>, count: usize) {
        let first = memory.cast::<Rack>();
        for cpu in 0..count {
            let rack = Rack {
                loaded: AtomicPtr::new(Magazine::blank().as_ptr()),
                stop: AtomicBool::new(false),
                parked: AtomicPtr::new(null_mut()),
                drains: AtomicUsize::new(0),
            };
            // SAFETY: the memory has room for `count`.
            unsafe { first.add(cpu).write(rack) };
        }
        self.first.store(first.as_ptr(), Relaxed);
        self.count.store(count, Release);
    }
}
