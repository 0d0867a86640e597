//! A magazine: a fixed-size stack of pointers to free objects.

use core::alloc::Layout;
use core::mem::offset_of;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use crate::geometry::CACHE_LINE;
use crate::list::{Linked, Links};
use crate::sync::{AtomicPtr, AtomicUsize};

/// A stack of pointers to free objects, its *rounds*. This is the header: the array of rounds
/// follows it in memory.
///
/// One word, the *state*, holds the number of rounds in its low byte, and counts pops in the other
/// bytes. So a single store both performs a pop and counts an allocation for the statistics. This
/// layout may change in any release: the `#[doc(hidden)]` constants that describe it are only for
/// the assembly code of `throng-heap`.
// There is one writer at a time. The fields are atomic so that `stats` can read them from any CPU.
//
// The fields that the fast path reads come last, to avoid 4K aliasing: objects tend to start at the
// beginning of a cache line, and an x86 load waits for an earlier store to the same offset in
// another page.
#[repr(C)]
pub struct Magazine {
    /// Its place in the depot's list.
    links: Links<Magazine>,
    /// While this magazine is loaded, the CPU's other magazine.
    pub(crate) previous: AtomicPtr<Magazine>,
    /// While this magazine is on a CPU cache's drained list, the next entry of that list.
    pub(crate) next_drained: AtomicPtr<Magazine>,
    /// How many rounds fit. Only the sentinel has a capacity of 0.
    capacity: usize,
    state: AtomicUsize,
}

// SAFETY: that is the field's offset, and the field is private to this module, which only
// initialises it.
unsafe impl Linked for Magazine {
    const LINKS: usize = offset_of!(Magazine, links);
}

// SAFETY: the links are touched only under the zone's lock. The rest is atomic or constant.
unsafe impl Sync for Magazine {}

#[cfg(not(test))]
static SENTINEL: Magazine = Magazine {
    state: AtomicUsize::new(0),
    capacity: 0,
    previous: AtomicPtr::new((&raw const SENTINEL).cast_mut()),
    next_drained: AtomicPtr::new(core::ptr::null_mut()),
    links: Links::NONE,
};

#[cfg(test)]
loom::lazy_static! {
    static ref SENTINEL: std::boxed::Box<Magazine> = {
        let sentinel = std::boxed::Box::new(Magazine::new(0, core::ptr::null_mut()));
        sentinel.previous.store((&raw const *sentinel).cast_mut(), Relaxed);
        sentinel
    };
}

impl Magazine {
    /// The offset of the state, a `usize`. A push adds 1 to it.
    #[doc(hidden)]
    pub const STATE: usize = offset_of!(Self, state);
    /// What a pop adds to the state: 256 for one more pop, minus 1 for one round fewer.
    #[doc(hidden)]
    pub const POP: usize = (1 << u8::BITS) - 1;
    /// The offset of the capacity, a `usize` below 256.
    #[doc(hidden)]
    pub const CAPACITY: usize = offset_of!(Self, capacity);
    /// The offset of the pointer from a loaded magazine to the previous one. In a magazine that is
    /// not loaded, the pointer is stale.
    #[doc(hidden)]
    pub const PREVIOUS: usize = offset_of!(Self, previous);
    /// The offset of the first round, a pointer.
    #[doc(hidden)]
    pub const ROUNDS: usize = size_of::<Self>();

    /// The placeholder that a CPU cache points to when it has no magazine, which saves the fast
    /// path a null check. Its capacity is 0, so both pop and push fail on it. It is its own
    /// previous magazine, and must never be written.
    #[inline]
    pub fn sentinel() -> NonNull<Self> {
        let sentinel: &Self = &SENTINEL;
        NonNull::from(sentinel)
    }

    /// The old name of [`sentinel`](Self::sentinel).
    #[deprecated(note = "renamed to `sentinel`")]
    #[inline]
    pub fn blank() -> NonNull<Self> {
        Self::sentinel()
    }

    /// The memory for the header and `capacity` rounds.
    pub(crate) const fn layout(capacity: usize) -> Layout {
        match Layout::from_size_align(Self::ROUNDS + capacity * size_of::<usize>(), CACHE_LINE) {
            Ok(layout) => layout,
            Err(_) => panic!("a magazine is small"),
        }
    }

    fn new(capacity: usize, previous: *mut Self) -> Self {
        Self {
            state: AtomicUsize::new(0),
            capacity,
            previous: AtomicPtr::new(previous),
            next_drained: AtomicPtr::new(core::ptr::null_mut()),
            links: Links::NONE,
        }
    }
}

/// A pointer to a valid magazine. Only the magazine's current owner, the depot or one CPU, may
/// change the magazine.
#[derive(Clone, Copy)]
pub(crate) struct MagazinePtr(pub NonNull<Magazine>);

impl MagazinePtr {
    /// Creates an empty magazine in `memory`.
    ///
    /// # Safety
    /// `memory` has `Magazine::layout(capacity)`, and the magazine takes ownership of it.
    pub unsafe fn new(memory: NonNull<u8>, capacity: usize) -> Self {
        let magazine = memory.cast();
        // SAFETY: the layout has room for it.
        unsafe { magazine.write(Magazine::new(capacity, Magazine::sentinel().as_ptr())) };
        Self(magazine)
    }

    #[inline]
    fn state(&self) -> &AtomicUsize {
        // SAFETY: the magazine is valid.
        unsafe { &(*self.0.as_ptr()).state }
    }

    #[inline]
    pub fn capacity(self) -> usize {
        // SAFETY: the magazine is valid.
        unsafe { (*self.0.as_ptr()).capacity }
    }

    /// How many rounds the magazine holds.
    #[inline]
    pub fn rounds(self) -> usize {
        usize::from(self.state().load(Relaxed) as u8)
    }

    /// How many rounds have been popped since the last `reset`.
    pub fn pops(self) -> u64 {
        (self.state().load(Relaxed) >> u8::BITS) as u64
    }

    /// Sets the number of rounds, and zeroes the count of pops.
    #[inline]
    pub fn reset(self, rounds: usize) {
        self.state().store(rounds, Relaxed);
    }

    #[inline]
    pub fn previous(self) -> Self {
        // SAFETY: the magazine is valid, and the pointer is never null.
        Self(unsafe { NonNull::new_unchecked((*self.0.as_ptr()).previous.load(Relaxed)) })
    }

    pub fn set_previous(self, previous: Self) {
        // SAFETY: the magazine is valid.
        unsafe {
            (*self.0.as_ptr())
                .previous
                .store(previous.0.as_ptr(), Relaxed)
        }
    }

    /// Where the round at `index` is kept. The index must be within the capacity.
    #[inline]
    pub fn slot(self, index: usize) -> *mut NonNull<u8> {
        self.0
            .as_ptr()
            .wrapping_add(1)
            .cast::<NonNull<u8>>()
            .wrapping_add(index)
    }

    /// Takes the top round. Fails if the magazine is empty, or if the count of pops would overflow,
    /// which can happen on a 32-bit machine. The caller then goes to the depot, which takes the
    /// magazine back, adds the count to its own total, and zeroes it.
    #[inline]
    pub fn pop(self) -> Option<NonNull<u8>> {
        let state = self.state().load(Relaxed);
        let top = usize::from(state as u8).checked_sub(1)?;
        self.state()
            .store(state.checked_add(Magazine::POP)?, Relaxed);
        // SAFETY: each slot below the number of rounds holds a round.
        Some(unsafe { self.slot(top).read() })
    }

    /// Adds a round. Returns `false` if the magazine is full.
    #[inline]
    pub fn push(self, object: NonNull<u8>) -> bool {
        let state = self.state().load(Relaxed);
        let rounds = usize::from(state as u8);
        if rounds == self.capacity() {
            return false;
        }
        // SAFETY: the slot is within the capacity.
        unsafe { self.slot(rounds).write(object) };
        self.state().store(state + 1, Relaxed);
        true
    }
}
