//! The per-CPU layer for a host that can keep a CPU to itself for a moment.

use core::marker::PhantomData;
use core::ptr::NonNull;

use super::magazine::Handle;
use super::{Magazine, PerCpu, Rack, Racks};

/// The host's CPU guard: masked interrupts, disabled preemption, or a lock for each CPU.
///
/// The work done under it is a few loads and stores, and takes no lock. It may be entered with a
/// zone's lock held.
///
/// # Safety
/// No two pieces of work for one CPU number overlap, and each happens before the next. No method
/// unwinds, since a global allocator must not.
pub unsafe trait CpuGuard {
    /// One more than the highest CPU number. A CPU beyond that works, but without a cache.
    fn count() -> usize;

    /// Runs `work` under the guard, with the number of the current CPU.
    fn pinned<R>(work: impl FnOnce(usize) -> R) -> R;

    /// Runs `work` under the guard of `cpu`, by a cross-call or by taking its lock, and waits for it.
    ///
    /// Where the caller cannot wait, return `false` without running it. That CPU then keeps its
    /// cache: `reclaim` finds less, and an allocation may fail though objects are free there.
    fn visit(cpu: usize, work: &(dyn Fn() + Sync)) -> bool;
}

/// The per-CPU layer over a [`CpuGuard`].
pub struct Guarded<G>(PhantomData<G>);

// SAFETY: each operation touches one rack, wholly under the guard of its CPU.
unsafe impl<G: CpuGuard> PerCpu for Guarded<G> {
    fn count() -> usize {
        G::count()
    }

    #[inline]
    fn pop(racks: &Racks) -> Option<NonNull<u8>> {
        G::pinned(|cpu| {
            let rack = racks.get(cpu)?;
            rack.loaded().pop().or_else(|| {
                let object = rack.loaded().previous().pop()?;
                // SAFETY: we hold the guard, and the blank has nothing to pop.
                unsafe { swap(rack) };
                Some(object)
            })
        })
    }

    #[inline]
    unsafe fn push(racks: &Racks, object: NonNull<u8>) -> bool {
        G::pinned(|cpu| {
            let Some(rack) = racks.get(cpu) else {
                return false;
            };
            if rack.loaded().push(object) {
                return true;
            }
            let is_pushed = rack.loaded().previous().push(object);
            if is_pushed {
                // SAFETY: we hold the guard, and the blank has no room.
                unsafe { swap(rack) };
            }
            is_pushed
        })
    }

    unsafe fn exchange(racks: &Racks, magazine: NonNull<Magazine>) -> NonNull<Magazine> {
        G::pinned(|cpu| {
            let Some(rack) = racks.get(cpu) else {
                return magazine;
            };
            Handle(magazine).set_previous(rack.loaded());
            // SAFETY: we hold the guard, and the magazine is the caller's.
            Handle(unsafe { rack.replace(magazine) }).previous().0
        })
    }

    fn drain(racks: &Racks, cpu: usize) -> bool {
        racks.get(cpu).is_some_and(|rack| {
            // SAFETY: under that CPU's guard, nothing else uses the rack or its magazines.
            G::visit(cpu, &|| unsafe {
                rack.park(rack.replace(Magazine::blank()))
            })
        })
    }
}

/// # Safety
/// The guard of the rack's CPU is held, and its previous magazine is not the blank.
#[inline]
unsafe fn swap(rack: &Rack) {
    let previous = rack.loaded().previous();
    previous.set_previous(rack.loaded());
    // SAFETY: the rack and both its magazines are ours.
    unsafe { rack.replace(previous.0) };
}
