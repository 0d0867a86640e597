//! The per-CPU layer, for those who bring their own. Most hosts need only [`Guarded`](crate::Guarded).
//!
//! ```text
//! Racks --> Rack (CPU 0) --loaded--> Magazine --previous--> Magazine
//!           Rack (CPU 1) --loaded--> blank
//! ```
//!
//! Every operation takes effect in one store: to a magazine's state, or to a rack's loaded pointer.
//! Whatever it writes before that is harmless if it starts again, so it can be a restartable sequence.

pub(crate) mod guarded;
pub(crate) mod magazine;
mod rack;

use core::ptr::NonNull;

pub use magazine::Magazine;
pub use rack::{Rack, Racks};

/// What a caller wants of a magazine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    /// An object to allocate.
    Round,
    /// Room for an object being freed.
    Room,
}

/// Operations on the rack of whichever CPU the caller is on. Any of them may refuse, as when that CPU
/// has no rack: the zone then works under its lock.
///
/// # Safety
/// Each does just what it says, or nothing. Those on one rack are atomic with respect to each other,
/// and each happens before the next.
pub unsafe trait PerCpu {
    /// How many racks a zone should have.
    fn count() -> usize;

    /// Takes the top round of the loaded magazine.
    fn pop(racks: &Racks) -> Option<NonNull<u8>>;

    /// Puts `object` on top of the loaded magazine, and says whether it did.
    ///
    /// # Safety
    /// `object` is a free object of the racks' zone.
    unsafe fn push(racks: &Racks, object: NonNull<u8>) -> bool;

    /// Swaps the two magazines if the previous one has what is wanted, and says whether it did.
    fn swap(racks: &Racks, want: Want) -> bool;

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
