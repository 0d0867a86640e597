//! The per-CPU layer for a host that can briefly get exclusive use of a CPU's data.

use core::marker::PhantomData;
use core::ptr::NonNull;

use super::magazine::MagazinePtr;
use super::{CpuCache, CpuCaches, Magazine, PerCpu};

/// How the host gets exclusive use of a CPU's data: by masking interrupts (as `local_irq_save`), by
/// disabling preemption, or with a lock for each CPU.
///
/// The work done under this guard is a few loads and stores, and takes no lock. The guard may be
/// entered with a zone's lock held.
///
/// # Safety
/// Two `work` closures for the same CPU number never overlap, and each happens before the next, in
/// the sense of the memory model. No method unwinds, since a global allocator must not.
pub unsafe trait CpuGuard {
    /// One more than the highest CPU number, as `nr_cpu_ids`. A CPU with a higher number can still
    /// allocate and free, but has no cache.
    fn count() -> usize;

    /// Runs `work` under the guard, with the number of the current CPU, like code between `get_cpu`
    /// and `put_cpu`.
    fn pinned<R>(work: impl FnOnce(usize) -> R) -> R;

    /// Runs `work` under the guard of `cpu`, and waits for it to finish. This is how a zone drains
    /// that CPU. Either send the CPU an interrupt, as `smp_call_function_single` does, or take its
    /// lock.
    ///
    /// If the caller cannot wait, return `false` without running `work`. That CPU then keeps its
    /// cache, so `reclaim` releases less, and an allocation may fail although that cache holds free
    /// objects.
    fn visit(cpu: usize, work: &(dyn Fn() + Sync)) -> bool;
}

/// Implements [`PerCpu`] by running each operation under the [`CpuGuard`] `G`.
pub struct Guarded<G>(PhantomData<G>);

// SAFETY: each operation touches one CPU's cache, and only under that CPU's guard.
unsafe impl<G: CpuGuard> PerCpu for Guarded<G> {
    fn count() -> usize {
        G::count()
    }

    #[inline]
    fn pop(caches: &CpuCaches) -> Option<NonNull<u8>> {
        G::pinned(|cpu| {
            let cache = caches.get(cpu)?;
            cache.loaded().pop().or_else(|| {
                let object = cache.loaded().previous().pop()?;
                // SAFETY: we hold the guard. The pop succeeded, so the previous magazine is not the
                // sentinel.
                unsafe { swap(cache) };
                Some(object)
            })
        })
    }

    #[inline]
    unsafe fn push(caches: &CpuCaches, object: NonNull<u8>) -> bool {
        G::pinned(|cpu| {
            let Some(cache) = caches.get(cpu) else {
                return false;
            };
            if cache.loaded().push(object) {
                return true;
            }
            let is_pushed = cache.loaded().previous().push(object);
            if is_pushed {
                // SAFETY: we hold the guard. The push succeeded, so the previous magazine is not
                // the sentinel.
                unsafe { swap(cache) };
            }
            is_pushed
        })
    }

    unsafe fn exchange(caches: &CpuCaches, magazine: NonNull<Magazine>) -> NonNull<Magazine> {
        G::pinned(|cpu| {
            let Some(cache) = caches.get(cpu) else {
                return magazine;
            };
            MagazinePtr(magazine).set_previous(cache.loaded());
            // SAFETY: we hold the guard, and the magazine is the caller's.
            MagazinePtr(unsafe { cache.replace(magazine) }).previous().0
        })
    }

    fn drain(caches: &CpuCaches, cpu: usize) -> bool {
        caches.get(cpu).is_some_and(|cache| {
            // SAFETY: under that CPU's guard, nothing else uses the cache or its magazines.
            G::visit(cpu, &|| unsafe {
                cache.push_drained(cache.replace(Magazine::sentinel()))
            })
        })
    }
}

/// Swaps the loaded and the previous magazine.
///
/// # Safety
/// The guard of the cache's CPU is held, and the previous magazine is not the sentinel.
#[inline]
unsafe fn swap(cache: &CpuCache) {
    let previous = cache.loaded().previous();
    previous.set_previous(cache.loaded());
    // SAFETY: under the guard, nothing else uses the cache or its magazines.
    unsafe { cache.replace(previous.0) };
}
