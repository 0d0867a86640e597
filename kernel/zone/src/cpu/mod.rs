//! The per-CPU layer, for those who bring their own. Most hosts need only [`Guarded`](crate::Guarded).
//!
//! ```text
//! Racks --> Rack (CPU 0) --loaded--> Magazine --previous--> Magazine
//!           Rack (CPU 1) --loaded--> blank
//! ```
//!
//! A pop, push, swap or exchange takes effect in one store: to a magazine's state, or to a rack's loaded pointer.
//! Whatever it writes before that is harmless if it starts again, so it can be a restartable sequence.

pub(crate) mod guarded;
pub(crate) mod magazine;
mod rack;

use core::ptr::NonNull;

pub use magazine::Magazine;
pub use rack::{Rack, Racks};

/// Operations on the rack of whichever CPU the caller is on. Any of them may refuse, as when that CPU
/// has no rack: the zone then works under its lock.
///
/// # Safety
/// Each does just what it says, or nothing. Those on one rack are atomic with respect to each other,
/// and each happens before the next. None unwinds.
pub unsafe trait PerCpu {
    /// How many racks a zone should have.
    fn count() -> usize;

    /// Takes the top round of the loaded magazine. If that is empty and the previous one is not, it
    /// swaps the two first.
    fn pop(racks: &Racks) -> Option<NonNull<u8>>;

    /// Puts `object` on top of the loaded magazine, and says whether it did. If that is full and the
    /// previous one is not, it swaps the two first.
    ///
    /// # Safety
    /// `object` is a free object of the racks' zone.
    unsafe fn push(racks: &Racks, object: NonNull<u8>) -> bool;

    /// The part of `pop` that is worth inlining into every caller. If it refuses, `pop` is tried.
    #[inline(always)]
    fn pop_inline(racks: &Racks) -> Option<NonNull<u8>> {
        Self::pop(racks)
    }

    /// The same for `push`.
    ///
    /// # Safety
    /// As for `push`.
    #[inline(always)]
    unsafe fn push_inline(racks: &Racks, object: NonNull<u8>) -> bool {
        // SAFETY: the conditions are the same.
        unsafe { Self::push(racks, object) }
    }

    /// Loads `magazine`. The loaded one becomes the previous, and the previous one is returned. To
    /// refuse, it returns `magazine` itself.
    ///
    /// # Safety
    /// `magazine` is the caller's, and of the racks' zone, whose lock is held.
    unsafe fn exchange(racks: &Racks, magazine: NonNull<Magazine>) -> NonNull<Magazine>;

    /// From any CPU, loads the blank in the rack of `cpu` and [parks](Rack::park) what was there. Says
    /// whether it did. The zone's lock is not held.
    fn drain(racks: &Racks, cpu: usize) -> bool;
}
