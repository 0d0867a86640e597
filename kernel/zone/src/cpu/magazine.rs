//! A magazine: a stack of free objects, its rounds.

use core::alloc::Layout;
use core::mem::offset_of;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use crate::geometry::CACHE_LINE;
use crate::list::{Linked, Links};
use crate::sync::{AtomicPtr, AtomicUsize};

/// A stack of free objects, its *rounds*, which follow it in memory.
///
/// One word, the *state*, holds the number of rounds in its low byte and the number of pops above
/// that. So one store commits a pop together with its statistic. That layout may change:
/// its offsets are hidden, and only for the assembly of `throng-heap`.
// Fields are atomic so that statistics can read them from any CPU. There is one writer at a time.
// What a hit reads is kept off the start of the cache line. Objects start there, and a load waits for
// any earlier store to the same offset in another page.
#[repr(C)]
pub struct Magazine {
    links: Links<Magazine>,
    /// While this is loaded, the rack's other magazine.
    pub(crate) previous: AtomicPtr<Magazine>,
    /// While this is parked, the one parked before it.
    pub(crate) next_parked: AtomicPtr<Magazine>,
    capacity: usize,
    state: AtomicUsize,
}

// SAFETY: that is the field's offset, and it is private to this module, which only initialises it.
unsafe impl Linked for Magazine {
    const LINKS: usize = offset_of!(Magazine, links);
}

// SAFETY: the links are touched only under the depot's lock. The rest is atomic or constant.
unsafe impl Sync for Magazine {}

#[cfg(not(test))]
static BLANK: Magazine = Magazine {
    state: AtomicUsize::new(0),
    capacity: 0,
    previous: AtomicPtr::new((&raw const BLANK).cast_mut()),
    next_parked: AtomicPtr::new(core::ptr::null_mut()),
    links: Links::NONE,
};

#[cfg(test)]
loom::lazy_static! {
    static ref BLANK: std::boxed::Box<Magazine> = {
        let blank = std::boxed::Box::new(Magazine::new(0, core::ptr::null_mut()));
        blank.previous.store((&raw const *blank).cast_mut(), Relaxed);
        blank
    };
}

impl Magazine {
    /// The offset of the state, a `usize`. A push adds 1 to it.
    #[doc(hidden)]
    pub const STATE: usize = offset_of!(Self, state);
    /// What a pop adds to the state.
    #[doc(hidden)]
    pub const POP: usize = (1 << u8::BITS) - 1;
    /// The offset of the capacity, a `usize` below 256.
    #[doc(hidden)]
    pub const CAPACITY: usize = offset_of!(Self, capacity);
    /// The offset of the pointer from a loaded magazine to the previous one. Only in a loaded
    /// magazine does it mean anything.
    #[doc(hidden)]
    pub const PREVIOUS: usize = offset_of!(Self, previous);
    /// The offset of the first round, a pointer.
    #[doc(hidden)]
    pub const ROUNDS: usize = size_of::<Self>();

    /// What a rack has in place of a magazine. It is both empty and full, is its own previous, and
    /// must never be written.
    #[inline]
    pub fn blank() -> NonNull<Self> {
        let blank: &Self = &BLANK;
        NonNull::from(blank)
    }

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
            next_parked: AtomicPtr::new(core::ptr::null_mut()),
            links: Links::NONE,
        }
    }
}

/// A valid magazine. Only one holder at a time may change it: the depot, or a rack's CPU.
#[derive(Clone, Copy)]
pub(crate) struct Handle(pub NonNull<Magazine>);

impl Handle {
    /// # Safety
    /// `memory` has `Magazine::layout(capacity)`, and is given up to the magazine.
    pub unsafe fn new(memory: NonNull<u8>, capacity: usize) -> Self {
        let magazine = memory.cast();
        // SAFETY: the layout has room for it.
        unsafe { magazine.write(Magazine::new(capacity, Magazine::blank().as_ptr())) };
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

    #[inline]
    pub fn rounds(self) -> usize {
        usize::from(self.state().load(Relaxed) as u8)
    }

    pub fn pops(self) -> u64 {
        (self.state().load(Relaxed) >> u8::BITS) as u64
    }

    /// Sets the number of rounds, and clears that of pops.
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

    /// Also fails when the count of pops is full, which happens in 32 bits. The depot clears it.
    #[inline]
    pub fn pop(self) -> Option<NonNull<u8>> {
        let state = self.state().load(Relaxed);
        let top = usize::from(state as u8).checked_sub(1)?;
        self.state()
            .store(state.checked_add(Magazine::POP)?, Relaxed);
        // SAFETY: each slot below the count holds a round.
        Some(unsafe { self.slot(top).read() })
    }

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
