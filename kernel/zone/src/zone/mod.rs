//! The untyped zone: its fast paths, and its slow paths through the depot.

mod debug_mode;
mod pages;

use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use lock_api::Mutex;

use crate::cpu::{CpuCaches, Magazine, PerCpu};
use crate::depot::{Depot, Shortage};
use crate::geometry::{Geometry, RedZones};
use crate::{Error, Host, Lifecycle, Options, Stats};

/// A cache of objects of one size and alignment.
///
/// Dropping a zone releases all its memory, except slabs that still have an object in use. Those
/// slabs are leaked.
// The fast path reads only `cpu_caches`. The field order keeps that field off the cache line of the
// depot, which other CPUs write, and off the start of a line, to avoid 4K aliasing (see
// `Magazine`).
#[repr(C, align(64))]
pub struct Zone<H: Host, L: Lifecycle = ()> {
    layout: Layout,
    cpu_caches: CpuCaches,
    options: Options,
    geometry: Geometry,
    host: H,
    lifecycle: L,
    /// How many slabs have ever been added, so that `add_slab` can tell that another thread has
    /// just added one. It is written under the lock, and read without the lock as a hint.
    slabs_added: AtomicUsize,
    depot: Mutex<H::Lock, Depot>,
}

impl<H: Host> Zone<H> {
    /// A zone of uninitialised objects. It takes no memory until its first allocation.
    pub const fn new(host: H, layout: Layout, options: Options) -> Self {
        Self::with_lifecycle(host, layout, options, ())
    }
}

impl<H: Host, L: Lifecycle> Zone<H, L> {
    /// A zone whose objects are constructed by `lifecycle`, and stay constructed while they are
    /// free.
    pub const fn with_lifecycle(host: H, layout: Layout, options: Options, lifecycle: L) -> Self {
        const { assert!(H::PAGE_BYTES.is_power_of_two() && H::SLAB_BYTES.is_power_of_two()) };
        const { assert!(H::PAGE_BYTES <= H::SLAB_BYTES && H::SLAB_BYTES <= 1 << 30) };
        let min_slab_bytes = if L::CONSTRUCTS {
            H::PAGE_BYTES
        } else {
            H::SLAB_BYTES
        };
        let red_zones = if options.report.is_some() {
            RedZones::With
        } else {
            RedZones::Without
        };
        let geometry = Geometry::new(layout, min_slab_bytes, options.limit, red_zones);
        Self {
            cpu_caches: CpuCaches::empty(),
            layout,
            options,
            geometry,
            host,
            lifecycle,
            slabs_added: AtomicUsize::new(0),
            depot: Mutex::new(Depot::new(geometry, options.limit, H::PAGE_BYTES)),
        }
    }

    /// Allocates an object, as `kmem_cache_alloc`: the one that was last freed on this CPU, if it
    /// is still cached.
    ///
    /// It takes constant time, unless it must make a slab or drain the CPUs. It drains every CPU's
    /// cache when it reaches the zone's limit, and before it fails.
    #[inline]
    pub fn alloc(&self) -> Result<NonNull<u8>, Error> {
        match self.pop() {
            Some(object) => Ok(object),
            None => {
                let mut error = Error::OutOfMemory;
                let object = self.alloc_after_miss(self.layout.size(), &mut error);
                object.ok_or(error).inspect_err(|_| self.count_failure())
            }
        }
    }

    /// Frees an object, as `kmem_cache_free`. It works on any CPU, and never allocates. It takes
    /// constant time, unless [`Options::keep_empty_slabs`] makes it release slabs.
    ///
    /// # Safety
    /// `object` came from this zone and is not used again. In debug mode, `object` may be any
    /// pointer except an object that someone else is using.
    #[inline]
    pub unsafe fn free(&self, object: NonNull<u8>) {
        // SAFETY: the caller does not use the object again.
        unsafe {
            if !self.push(object) {
                self.free_after_miss(object, self.layout.size());
            }
        }
    }

    /// Empties every CPU's cache and the depot, and releases the empty slabs, as
    /// `kmem_cache_shrink`. Returns the bytes released.
    ///
    /// It takes time in proportion to the number of CPUs and of slabs released. In debug mode it
    /// also checks every free object.
    pub fn reclaim(&self) -> usize {
        let bytes = self.shrink();
        self.host.trim();
        bytes
    }

    /// The statistics, in time proportional to the number of CPUs. It drains no cache.
    pub fn stats(&self) -> Stats {
        let mut stats = self.depot.lock().stats(&self.cpu_caches);
        stats.bytes += self
            .cpu_cache_pages()
            .map_or(0, |(_, layout)| layout.size());
        stats
    }

    /// The name in its options.
    pub fn name(&self) -> &str {
        self.options.name
    }

    /// The size and alignment of its objects.
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// The zone's CPU caches. This is for the C library (`libthrong`, the crate `throng-capi`),
    /// which has one fast path for zones with and without a constructor.
    ///
    /// # Safety
    /// The result is passed only to `H::PerCpu`. Any other [`PerCpu`] would race with `H::PerCpu`,
    /// and could hand out an object twice. So safe code cannot make this call:
    ///
    /// ```compile_fail,E0133
    /// fn expose<H: throng_zone::Host>(zone: &throng_zone::Zone<H>) {
    ///     zone.cpu_caches();
    /// }
    /// ```
    ///
    /// The same code compiles in an `unsafe` block:
    ///
    /// ```
    /// fn expose<H: throng_zone::Host>(zone: &throng_zone::Zone<H>) {
    ///     unsafe { zone.cpu_caches() };
    /// }
    /// ```
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn cpu_caches(&self) -> &CpuCaches {
        &self.cpu_caches
    }

    /// The inlined fast path of allocation.
    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<NonNull<u8>> {
        H::PerCpu::pop_inline(&self.cpu_caches)
    }

    /// The inlined fast path of freeing. Returns whether it freed the object.
    ///
    /// # Safety
    /// As for `free`.
    #[inline(always)]
    pub(crate) unsafe fn push(&self, object: NonNull<u8>) -> bool {
        // SAFETY: the object is this zone's, or else this is debug mode and there is no CPU cache.
        unsafe { H::PerCpu::push_inline(&self.cpu_caches, object) }
    }

    /// The rest of an allocation, after the inlined fast path has failed. It tries `PerCpu::pop`,
    /// which can also use the previous magazine, and then the depot. `requested_bytes` is the size
    /// that the caller asked for: in debug mode, the red zone starts there.
    ///
    /// The error is an out parameter because a `Result` would be returned through memory, not in a
    /// register, and the inlined fast path would then need a second branch.
    ///
    /// Only the inlined fast path has missed so far. The CPU's previous magazine may still serve
    /// the call, so this tries the full `pop` before the depot.
    #[cold]
    #[inline(never)]
    pub(crate) fn alloc_after_miss(
        &self,
        requested_bytes: usize,
        error: &mut Error,
    ) -> Option<NonNull<u8>> {
        H::PerCpu::pop(&self.cpu_caches).or_else(|| self.alloc_from_depot(requested_bytes, error))
    }

    /// The rest of a free, after the inlined fast path has failed. The CPU's previous magazine may
    /// still have room, so this tries the full `push` before the depot.
    ///
    /// # Safety
    /// As for `free`. `requested_bytes` is the size that the allocation asked for.
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn free_after_miss(&self, object: NonNull<u8>, requested_bytes: usize) {
        // SAFETY: the caller does not use the object again, and either the CPU's cache or the depot
        // gets it, never both.
        unsafe {
            if !H::PerCpu::push(&self.cpu_caches, object) {
                self.free_to_depot(object, requested_bytes);
            }
        }
    }

    #[inline(never)]
    fn alloc_from_depot(&self, requested_bytes: usize, error: &mut Error) -> Option<NonNull<u8>> {
        let outcome = match self.options.report {
            None => self.alloc_with_retries(),
            Some(report) => self.alloc_debug(requested_bytes, report),
        };
        outcome.map_err(|cause| *error = cause).ok()
    }

    /// # Safety
    /// As for `free_after_miss`.
    #[inline(never)]
    unsafe fn free_to_depot(&self, object: NonNull<u8>, requested_bytes: usize) {
        if let Some(report) = self.options.report {
            // SAFETY: the caller does not use the object again.
            return unsafe { self.free_debug(object, requested_bytes, report) };
        }
        let mut depot = self.depot.lock();
        // SAFETY: as above.
        unsafe { depot.free::<H::PerCpu>(object, &self.cpu_caches) };
        if depot.objects.empty_count() > self.options.empty_slabs {
            drop(depot);
            self.release_slabs(self.options.empty_slabs);
        }
    }

    /// Allocates from the depot. After a [`Shortage`], it releases the lock, adds a slab or drains
    /// the CPUs, and tries again.
    fn alloc_with_retries(&self) -> Result<NonNull<u8>, Error> {
        loop {
            let mut depot = self.depot.lock();
            let outcome = depot.alloc::<H::PerCpu>(&self.cpu_caches);
            let has_metadata = !depot.needs_magazines() && !self.cpu_caches.all().is_empty();
            let slabs_added = self.slabs_added.load(Relaxed);
            drop(depot);
            let supplied = match outcome {
                Ok(object) => {
                    // The metadata (CPU caches and magazines) is allocated only after the object.
                    // The page allocator may reclaim zones, so allocating metadata first could
                    // release the slab that was just added, before any of its objects was in use.
                    if !has_metadata {
                        self.alloc_metadata();
                    }
                    return Ok(object);
                }
                Err(Shortage::Limit) => return Err(Error::Limit),
                Err(Shortage::Drain) => self.drain().then_some(()).ok_or(Error::Limit),
                Err(Shortage::Slab) => self.add_slab(slabs_added),
            };
            if let Err(error) = supplied {
                return self.alloc_after_drain().ok_or(error);
            }
        }
    }

    /// The last try before an allocation fails: drains every CPU, and takes any free object. The
    /// depot gives no magazine to a CPU meanwhile. Otherwise free objects could go back to a CPU
    /// that was already drained.
    #[cold]
    fn alloc_after_drain(&self) -> Option<NonNull<u8>> {
        self.depot.lock().draining_allocs += 1;
        self.drain();
        let mut depot = self.depot.lock();
        let object = depot.alloc::<H::PerCpu>(&self.cpu_caches).ok();
        depot.draining_allocs -= 1;
        object
    }

    #[cold]
    pub(crate) fn count_failure(&self) {
        self.depot.lock().failures += 1;
    }

    /// Moves every CPU's magazines to the depot. Returns `false` if some CPU could not be drained.
    fn drain(&self) -> bool {
        let mut is_complete = true;
        for (cpu, cache) in self.cpu_caches.all().iter().enumerate() {
            is_complete &= cache.drain_with(|| H::PerCpu::drain(&self.cpu_caches, cpu));
        }
        self.depot.lock().collect(&self.cpu_caches);
        is_complete
    }

    /// `reclaim` without the call to [`Host::trim`], which the heap makes once for all its zones.
    pub(crate) fn shrink(&self) -> usize {
        if let Some(report) = self.options.report {
            self.check_free_objects(report);
        }
        self.drain();
        self.depot.lock().clear();
        self.release_slabs(0) + self.release_magazines()
    }
}

impl<H: Host, L: Lifecycle> Drop for Zone<H, L> {
    fn drop(&mut self) {
        for cache in self.cpu_caches.all() {
            // SAFETY: `&mut self` shows that no CPU is using the caches.
            unsafe { cache.push_drained(cache.replace(Magazine::sentinel())) };
        }
        self.depot.get_mut().collect(&self.cpu_caches);
        if let Some(report) = self.options.report {
            self.check_free_objects(report);
        }
        self.depot.get_mut().clear();
        self.release_slabs(0);
        self.release_metadata();
    }
}

impl<H: Host, L: Lifecycle> fmt::Debug for Zone<H, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut zone = f.debug_struct("Zone");
        zone.field("name", &self.name())
            .field("layout", &self.layout)
            .finish_non_exhaustive()
    }
}
