//! Which way this process reaches its CPU's cache.

#[cfg(all(
    target_arch = "x86_64",
    target_pointer_width = "64",
    target_env = "gnu"
))]
pub use either::Chosen;

/// Only the locked path exists here.
#[cfg(not(all(
    target_arch = "x86_64",
    target_pointer_width = "64",
    target_env = "gnu"
)))]
pub type Chosen = throng_zone::Guarded<crate::cpus::Locked>;

/// A way to the current CPU's cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Path {
    /// Restartable sequences: no lock and no atomic instruction. They need x86-64, glibc 2.35 and
    /// Linux 5.10, and that neither `rseq` nor `membarrier` is refused.
    Rseq,
    /// A lock for each CPU. `GLIBC_TUNABLES=glibc.pthread.rseq=0` forces it.
    Locked,
}

impl Path {
    /// The one that this process takes. It never changes.
    pub fn current() -> Self {
        #[cfg(all(
            target_arch = "x86_64",
            target_pointer_width = "64",
            target_env = "gnu"
        ))]
        if crate::rseq::Area::settle().is_some() {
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
mod either {
    use std::ptr::NonNull;

    use throng_zone::Guarded;
    use throng_zone::cpu::{Magazine, PerCpu, Racks};

    use crate::cpus;
    use crate::rseq::{Area, Want};

    type Locked = Guarded<cpus::Locked>;

    /// The path that was chosen for the process.
    pub struct Chosen;

    // SAFETY: each path is sound alone, and none is taken before the choice is settled for good.
    unsafe impl PerCpu for Chosen {
        fn count() -> usize {
            cpus::count()
        }

        #[inline(always)]
        fn pop_inline(racks: &Racks) -> Option<NonNull<u8>> {
            Area::known()?.pop(racks)
        }

        #[inline(always)]
        unsafe fn push_inline(racks: &Racks, object: NonNull<u8>) -> bool {
            // SAFETY: the caller's conditions are the same.
            Area::known().is_some_and(|area| unsafe { area.push(racks, object) })
        }

        #[inline]
        fn pop(racks: &Racks) -> Option<NonNull<u8>> {
            match Area::known() {
                Some(area) => area
                    .pop(racks)
                    .or_else(|| area.swap(racks, Want::Round).then(|| area.pop(racks))?),
                None => pop_locked(racks),
            }
        }

        #[inline]
        unsafe fn push(racks: &Racks, object: NonNull<u8>) -> bool {
            // SAFETY: the caller's conditions are the same.
            unsafe {
                match Area::known() {
                    Some(area) => {
                        area.push(racks, object)
                            || (area.swap(racks, Want::Room) && area.push(racks, object))
                    }
                    None => push_locked(racks, object),
                }
            }
        }

        #[inline]
        unsafe fn exchange(racks: &Racks, magazine: NonNull<Magazine>) -> NonNull<Magazine> {
            // SAFETY: the caller's conditions are the same.
            unsafe {
                match Area::settle() {
                    Some(area) => area.exchange(racks, magazine),
                    None => Locked::exchange(racks, magazine),
                }
            }
        }

        fn drain(racks: &Racks, cpu: usize) -> bool {
            match Area::settle() {
                Some(area) => area.drain(racks, cpu),
                None => Locked::drain(racks, cpu),
            }
        }
    }

    #[inline(never)]
    fn pop_locked(racks: &Racks) -> Option<NonNull<u8>> {
        Area::settle().map_or_else(|| Locked::pop(racks), |_| None)
    }

    #[inline(never)]
    unsafe fn push_locked(racks: &Racks, object: NonNull<u8>) -> bool {
        // SAFETY: the conditions are those of `push`.
        Area::settle().is_none() && unsafe { Locked::push(racks, object) }
    }
}
