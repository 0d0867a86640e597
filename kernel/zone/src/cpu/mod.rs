//! The per-CPU layer, for a host that implements [`PerCpu`] itself. Most hosts can use
//! [`Guarded`](crate::Guarded) and skip this module.
//!
//! ```text
//! CpuCaches --> CpuCache (CPU 0) --loaded--> Magazine --previous--> Magazine
//!               CpuCache (CPU 1) --loaded--> sentinel
//! ```
//!
//! The [sentinel](Magazine::sentinel) stands in for a missing magazine.
//!
//! Each step (a pop, a push, a swap of the two magazines, or an exchange) takes effect in a single
//! store, either to a [`Magazine`]'s state word (which holds its number of rounds) or to a cache's
//! pointer to its loaded magazine. A `pop` or `push` that must swap is two steps. Whatever a step
//! writes before its store is harmless if the step starts over. So each step can be written as a
//! restartable sequence (Linux's `rseq`).

mod cache;
pub(crate) mod guarded;
pub(crate) mod magazine;

use core::ptr::NonNull;

pub use cache::{CpuCache, CpuCaches};
pub use magazine::Magazine;

/// The old name of [`CpuCache`].
#[deprecated(note = "renamed to `CpuCache`")]
pub type Rack = CpuCache;
/// The old name of [`CpuCaches`].
#[deprecated(note = "renamed to `CpuCaches`")]
pub type Racks = CpuCaches;

/// Operations on the cache of the CPU that the caller is running on. Any of them may fail, for
/// example because that CPU has no cache. The zone then takes its lock, and uses the depot or the
/// slabs.
///
/// # Safety
/// Each operation does exactly what its documentation says, or nothing. Operations on one CPU's
/// cache are atomic with respect to each other, and each happens before the next. None unwinds.
///
/// These operations must be the only use of the [`CpuCaches`] that the zone passes in. An
/// implementation must not let other code have that reference, since safe code could pass it to a
/// second implementation, which would race with the first.
pub unsafe trait PerCpu {
    /// How many CPU caches a zone should have: one more than the highest CPU number.
    fn count() -> usize;

    /// Takes the top round of the loaded magazine. If that magazine is empty and the previous one
    /// is not, swaps the two first.
    fn pop(caches: &CpuCaches) -> Option<NonNull<u8>>;

    /// Puts `object` on top of the loaded magazine, and says whether it did. If that magazine is
    /// full and the previous one is not, swaps the two first.
    ///
    /// # Safety
    /// `object` is a free object of the zone that owns `caches`.
    unsafe fn push(caches: &CpuCaches, object: NonNull<u8>) -> bool;

    /// The part of `pop` that is worth inlining into every caller. If it fails, the zone calls
    /// `pop`.
    #[inline(always)]
    fn pop_inline(caches: &CpuCaches) -> Option<NonNull<u8>> {
        Self::pop(caches)
    }

    /// The part of `push` that is worth inlining into every caller. If it fails, the zone calls
    /// `push`.
    ///
    /// # Safety
    /// As for `push`.
    #[inline(always)]
    unsafe fn push_inline(caches: &CpuCaches, object: NonNull<u8>) -> bool {
        // SAFETY: this function's caller guarantees what the callee requires.
        unsafe { Self::push(caches, object) }
    }

    /// Makes `magazine` the loaded one. The old loaded magazine becomes the previous one, and the
    /// old previous magazine, which may be the sentinel, is returned. On failure, `magazine` itself
    /// is returned.
    ///
    /// # Safety
    /// The caller owns `magazine` and holds the lock of the zone that it and `caches` belong to.
    unsafe fn exchange(caches: &CpuCaches, magazine: NonNull<Magazine>) -> NonNull<Magazine>;

    /// Empties the cache of `cpu`, from any CPU: replaces its loaded magazine with the
    /// [sentinel](Magazine::sentinel), and passes the replaced magazine to
    /// [`CpuCache::push_drained`]. Returns whether it did. The zone's lock is not held.
    fn drain(caches: &CpuCaches, cpu: usize) -> bool;
}
