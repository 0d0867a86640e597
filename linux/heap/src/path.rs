//! The choice between restartable sequences and per-CPU locks, and the dispatch on it.

#[cfg(all(
    target_arch = "x86_64",
    target_pointer_width = "64",
    target_env = "gnu"
))]
pub use dispatch::Dispatch;

/// This crate does not use restartable sequences on this target, so it always uses locks.
#[cfg(not(all(
    target_arch = "x86_64",
    target_pointer_width = "64",
    target_env = "gnu"
)))]
pub type Dispatch = throng_zone::Guarded<crate::cpus::Locked>;

/// How a process gets exclusive use of the current CPU's cache: which of two implementations of the
/// fast path it runs. It is unrelated to `std::path::Path`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Path {
    /// Restartable sequences: no lock and no atomic instruction. They need x86-64, glibc 2.35 or
    /// later and Linux 5.10 or later, and the system calls `rseq` and `membarrier` must be allowed.
    Rseq,
    /// A lock for each CPU. `GLIBC_TUNABLES=glibc.pthread.rseq=0` forces it.
    Locked,
}

impl Path {
    /// The implementation that this process uses. It never changes.
    pub fn current() -> Self {
        #[cfg(all(
            target_arch = "x86_64",
            target_pointer_width = "64",
            target_env = "gnu"
        ))]
        if crate::rseq::Area::get().is_some() {
            return Self::Rseq;
        }
        Self::Locked
    }
}

#[cfg(all(
    target_arch = "x86_64",
    target_pointer_width = "64",
    target_env = "gnu"
))]
mod dispatch {
    use std::ptr::NonNull;

    use throng_zone::Guarded;
    use throng_zone::cpu::{CpuCaches, Magazine, PerCpu};

    use crate::cpus;
    use crate::rseq::{Area, Want};

    type Locked = Guarded<cpus::Locked>;

    /// Forwards each operation to the [`Path`](super::Path) that was chosen for the process.
    pub struct Dispatch;

    // SAFETY: each path is sound by itself, and they are never mixed: neither is used before the
    // choice is made, and the choice is final.
    unsafe impl PerCpu for Dispatch {
        fn count() -> usize {
            cpus::count()
        }

        #[inline(always)]
        fn pop_inline(caches: &CpuCaches) -> Option<NonNull<u8>> {
            Area::get_if_chosen()?.pop(caches)
        }

        #[inline(always)]
        unsafe fn push_inline(caches: &CpuCaches, object: NonNull<u8>) -> bool {
            // SAFETY: this function's caller guarantees what the callee requires.
            Area::get_if_chosen().is_some_and(|area| unsafe { area.push(caches, object) })
        }

        #[inline]
        fn pop(caches: &CpuCaches) -> Option<NonNull<u8>> {
            match Area::get_if_chosen() {
                Some(area) => area
                    .pop(caches)
                    .or_else(|| area.swap(caches, Want::Round).then(|| area.pop(caches))?),
                None => pop_locked(caches),
            }
        }

        #[inline]
        unsafe fn push(caches: &CpuCaches, object: NonNull<u8>) -> bool {
            // SAFETY: this function's caller guarantees what the callee requires.
            unsafe {
                match Area::get_if_chosen() {
                    Some(area) => {
                        area.push(caches, object)
                            || (area.swap(caches, Want::Room) && area.push(caches, object))
                    }
                    None => push_locked(caches, object),
                }
            }
        }

        #[inline]
        unsafe fn exchange(caches: &CpuCaches, magazine: NonNull<Magazine>) -> NonNull<Magazine> {
            // SAFETY: this function's caller guarantees what the callee requires.
            unsafe {
                match Area::get() {
                    Some(area) => area.exchange(caches, magazine),
                    None => Locked::exchange(caches, magazine),
                }
            }
        }

        fn drain(caches: &CpuCaches, cpu: usize) -> bool {
            match Area::get() {
                Some(area) => area.drain(caches, cpu),
                None => Locked::drain(caches, cpu),
            }
        }
    }

    /// Pops under the CPU's lock. The caller saw no rseq area, but that may only mean that the path
    /// had not been chosen yet. If the choice turns out to be restartable sequences, this function
    /// returns `None`, as for an empty cache, and the zone goes to its depot.
    #[inline(never)]
    fn pop_locked(caches: &CpuCaches) -> Option<NonNull<u8>> {
        Area::get().map_or_else(|| Locked::pop(caches), |_| None)
    }

    /// Pushes under the CPU's lock, or fails as `pop_locked` does.
    ///
    /// # Safety
    /// As for `PerCpu::push`.
    #[inline(never)]
    unsafe fn push_locked(caches: &CpuCaches, object: NonNull<u8>) -> bool {
        // SAFETY: this function's caller guarantees what `push` requires.
        Area::get().is_none() && unsafe { Locked::push(caches, object) }
    }
}
