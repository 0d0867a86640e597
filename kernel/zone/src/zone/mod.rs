//! The raw zone: its hits, and its trips to the depot.

mod checked;
mod pages;

use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use lock_api::Mutex;

use crate::cpu::{Magazine, PerCpu, Racks};
use crate::depot::{Depot, Lack};
use crate::geometry::{Fences, Geometry};
use crate::{Error, Host, Lifecycle, Options, Stats};

/// A cache of objects of one size and alignment.
///
/// Dropping it gives back all its memory, but for slabs with an object still in use, which leak.
// What a hit reads is on a cache line that no depot shares, and off its start, like a magazine's state.
#[repr(C, align(64))]
pub struct Zone<H: Host, L: Lifecycle = ()> {
    layout: Layout,
    racks: Racks,
    options: Options,
    geometry: Geometry,
    host: H,
    lifecycle: L,
    /// How many slabs have been added. It is written under the lock, and read without it as a hint.
    growths: AtomicUsize,
    depot: Mutex<H::Lock, Depot>,
}

impl<H: Host> Zone<H> {
    /// A zone of uninitialised objects. It takes no memory until its first allocation.
    pub const fn new(host: H, layout: Layout, options: Options) -> Self {
        Self::with_lifecycle(host, layout, options, ())
    }
}

impl<H: Host, L: Lifecycle> Zone<H, L> {
    /// A zone whose objects are cached as `lifecycle` constructs them.
    pub const fn with_lifecycle(host: H, layout: Layout, options: Options, lifecycle: L) -> Self {
        const { assert!(H::PAGE_BYTES.is_power_of_two() && H::SLAB_BYTES.is_power_of_two()) };
        const { assert!(H::PAGE_BYTES <= H::SLAB_BYTES && H::SLAB_BYTES <= 1 << 30) };
        let least_slab = if L::CONSTRUCTS {
            H::PAGE_BYTES
        } else {
            H::SLAB_BYTES
        };
        let fences = if options.report.is_some() {
            Fences::With
        } else {
            Fences::Without
        };
        let geometry = Geometry::new(layout, least_slab, options.limit, fences);
        Self {
            racks: Racks::none(),
            layout,
            options,
            geometry,
            host,
            lifecycle,
            growths: AtomicUsize::new(0),
            depot: Mutex::new(Depot::new(geometry, options.limit, H::PAGE_BYTES)),
        }
    }

    /// Allocates the object that was last freed on this CPU, or failing that another.
    ///
    /// It takes constant time, unless it must make a slab. Before it fails, it drains every CPU.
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

    /// Frees an object, on any CPU, in constant time. It never asks for memory.
    ///
    /// # Safety
    /// `object` came from this zone and is not used again. In debug mode, any pointer may be passed
    /// that is not an object in use by someone else.
    #[inline]
    pub unsafe fn free(&self, object: NonNull<u8>) {
        // SAFETY: the caller gives the object up.
        unsafe {
            if !self.push(object) {
                self.free_after_miss(object, self.layout.size());
            }
        }
    }

    /// Empties every CPU's cache and the depot, and gives the empty slabs back. Returns their bytes.
    ///
    /// It takes time in proportion to the CPUs and those slabs. In debug mode it also checks every
    /// free object.
    pub fn reclaim(&self) -> usize {
        let bytes = self.shrink();
        self.host.trim();
        bytes
    }

    /// The counts, in time proportional to the CPUs. It disturbs no cache.
    pub fn stats(&self) -> Stats {
        let mut stats = self.depot.lock().stats(&self.racks);
        stats.bytes += self.rack_pages().map_or(0, |(_, layout)| layout.size());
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

    /// For `throng-capi`, which serves hits on two kinds of zone with one piece of code.
    #[doc(hidden)]
    #[inline(always)]
    pub fn racks(&self) -> &Racks {
        &self.racks
    }

    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<NonNull<u8>> {
        H::PerCpu::pop_inline(&self.racks)
    }

    /// # Safety
    /// As for `free`.
    #[inline(always)]
    pub(crate) unsafe fn push(&self, object: NonNull<u8>) -> bool {
        // SAFETY: the object is this zone's, or else this is debug mode and there is no rack.
        unsafe { H::PerCpu::push_inline(&self.racks, object) }
    }

    /// In debug mode, the fence starts after `used` bytes of the object. A `Result` would come back
    /// through memory, and cost every hit a second test.
    #[cold]
    #[inline(never)]
    pub(crate) fn alloc_after_miss(&self, used: usize, error: &mut Error) -> Option<NonNull<u8>> {
        H::PerCpu::pop(&self.racks).or_else(|| self.alloc_from_depot(used, error))
    }

    /// # Safety
    /// As for `free`. `used` is what it was at allocation.
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn free_after_miss(&self, object: NonNull<u8>, used: usize) {
        // SAFETY: the caller gives the object up, and it goes to one place.
        unsafe {
            if !H::PerCpu::push(&self.racks, object) {
                self.free_to_depot(object, used);
            }
        }
    }

    #[inline(never)]
    fn alloc_from_depot(&self, used: usize, error: &mut Error) -> Option<NonNull<u8>> {
        let outcome = match self.options.report {
            None => self.withdraw(),
            Some(report) => self.alloc_checked(used, report),
        };
        outcome.map_err(|cause| *error = cause).ok()
    }

    /// # Safety
    /// As for `free_after_miss`.
    #[inline(never)]
    unsafe fn free_to_depot(&self, object: NonNull<u8>, used: usize) {
        if let Some(report) = self.options.report {
            // SAFETY: the caller gives the object up.
            return unsafe { self.free_checked(object, used, report) };
        }
        let mut depot = self.depot.lock();
        // SAFETY: as above.
        unsafe { depot.deposit::<H::PerCpu>(object, &self.racks) };
        if depot.objects.empty_count() > self.options.empty_slabs {
            drop(depot);
            self.release_slabs(self.options.empty_slabs);
        }
    }

    /// Goes to the depot, and fetches whatever it lacks, until there is an object or no hope of one.
    fn withdraw(&self) -> Result<NonNull<u8>, Error> {
        loop {
            let mut depot = self.depot.lock();
            let outcome = depot.withdraw::<H::PerCpu>(&self.racks);
            let is_equipped = !depot.wants_shells() && !self.racks.all().is_empty();
            let growths = self.growths.load(Relaxed);
            drop(depot);
            let remedy = match outcome {
                Ok(object) => {
                    // Only now, as a page source that reclaims would take back a slab not yet in use.
                    if !is_equipped {
                        self.equip();
                    }
                    return Ok(object);
                }
                Err(Lack::Limit) => return Err(Error::Limit),
                Err(Lack::Drain) => self.drain().then_some(()).ok_or(Error::Limit),
                Err(Lack::Slab) => self.add_slab(growths),
            };
            if let Err(error) = remedy {
                return self.scavenge().ok_or(error);
            }
        }
    }

    /// The last resort: any free object, from any CPU. Nothing is lent meanwhile, or a magazine could
    /// go back to a CPU that had been visited.
    #[cold]
    fn scavenge(&self) -> Option<NonNull<u8>> {
        self.depot.lock().scavengers += 1;
        self.drain();
        let mut depot = self.depot.lock();
        let object = depot.withdraw::<H::PerCpu>(&self.racks).ok();
        depot.scavengers -= 1;
        object
    }

    #[cold]
    pub(crate) fn count_failure(&self) {
        self.depot.lock().failures += 1;
    }

    /// Brings every CPU's magazines back to the depot, and says whether all came.
    fn drain(&self) -> bool {
        let mut is_complete = true;
        for (cpu, rack) in self.racks.all().iter().enumerate() {
            is_complete &= rack.drain_with(|| H::PerCpu::drain(&self.racks, cpu));
        }
        self.depot.lock().collect(&self.racks);
        is_complete
    }

    /// `reclaim`, without troubling the page source's own cache.
    pub(crate) fn shrink(&self) -> usize {
        if let Some(report) = self.options.report {
            self.check_free_objects(report);
        }
        self.drain();
        self.depot.lock().clear();
        self.release_slabs(0) + self.release_shells()
    }
}

impl<H: Host, L: Lifecycle> Drop for Zone<H, L> {
    fn drop(&mut self) {
        for rack in self.racks.all() {
            // SAFETY: no one else has the zone.
            unsafe { rack.park(rack.replace(Magazine::blank())) };
        }
        self.depot.get_mut().collect(&self.racks);
        if let Some(report) = self.options.report {
            self.check_free_objects(report);
        }
        self.depot.get_mut().clear();
        self.release_slabs(0);
        self.release_equipment();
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
