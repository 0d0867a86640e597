//! A zone's calls to the page allocator. None is made with the zone's lock held.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::Zone;
use crate::cpu::{CpuCache, PerCpu};
use crate::geometry::{Geometry, RedZones};
use crate::host::in_pages;
use crate::slab::Slab;
use crate::{Error, Host, Lifecycle, debug};

impl<H: Host, L: Lifecycle> Zone<H, L> {
    /// Makes a slab of objects, and adds it to the depot. `slabs_added` is the value that
    /// `self.slabs_added` had when the caller found no free object.
    ///
    /// Many threads can run out of objects at once, and one new slab may do for all. So this
    /// returns `Ok` without making a slab if `self.slabs_added` has changed. If the zone has an
    /// empty slab by the time that the new one is ready, the new one is released again.
    pub(super) fn add_slab(&self, slabs_added: usize) -> Result<(), Error> {
        let geometry = &self.geometry;
        if self.slabs_added.load(Relaxed) != slabs_added {
            return Ok(());
        }
        if geometry.objects == 0 {
            return Err(Error::TooLarge);
        }
        let slab = self.new_slab(geometry).ok_or(Error::OutOfMemory)?;
        if geometry.red_zones == RedZones::With {
            debug::poison_slab(slab, geometry);
        }
        for index in 0..self.constructed_per_slab() {
            // SAFETY: the slab is ours alone, and the objects before `index` are constructed.
            unsafe {
                let made = self.lifecycle.construct(slab.object(index, geometry));
                made.inspect_err(|_| self.destroy_slab(slab, index))?;
            }
        }
        let mut depot = self.depot.lock();
        if depot.objects.empty_count() > 0 {
            drop(depot);
            // SAFETY: the slab was never added to the zone.
            unsafe { self.destroy_slab(slab, self.constructed_per_slab()) };
            return Ok(());
        }
        self.slabs_added
            .store(self.slabs_added.load(Relaxed).wrapping_add(1), Relaxed);
        // SAFETY: the slab is new, and of the zone's geometry.
        unsafe { depot.objects.add(slab) };
        if geometry.red_zones == RedZones::With {
            depot.slab_tree.insert(slab);
        }
        Ok(())
    }

    /// Allocates the zone's *metadata*: the CPU caches, and memory for more magazines. The zone
    /// works without either, only more slowly, so a failure is ignored.
    pub(super) fn alloc_metadata(&self) {
        if self.cpu_caches.all().is_empty() && self.alloc_cpu_caches().is_none() {
            return;
        }
        loop {
            let depot = self.depot.lock();
            if !depot.needs_magazines() {
                return;
            }
            let geometry = depot.magazine_slabs.geometry;
            drop(depot);
            let Some(slab) = self.new_slab(&geometry) else {
                return;
            };
            let mut depot = self.depot.lock();
            // SAFETY: the slab is new, and has the geometry of the magazine slabs. If it is not
            // needed, it is freed with the layout that it was allocated with.
            unsafe {
                if !depot.needs_magazines() {
                    drop(depot);
                    return self.host.free_pages(slab.0.cast(), geometry.slab_layout());
                }
                depot.magazine_slabs.add(slab);
            }
        }
    }

    /// Releases all but `keep` of the empty slabs, and returns the bytes released.
    pub(super) fn release_slabs(&self, keep: usize) -> usize {
        let mut bytes = 0;
        loop {
            let mut depot = self.depot.lock();
            let Some(slab) = depot.objects.remove_empty(keep) else {
                return bytes;
            };
            if self.geometry.red_zones == RedZones::With {
                depot.slab_tree.remove(slab);
            }
            drop(depot);
            // SAFETY: the slab has left the zone, with every object free.
            unsafe { self.destroy_slab(slab, self.constructed_per_slab()) };
            bytes += self.geometry.slab_bytes;
        }
    }

    /// Releases the empty slabs of magazines. One slab is kept while objects are in use, since a
    /// free must not allocate pages to get a magazine. Returns the bytes released.
    pub(super) fn release_magazines(&self) -> usize {
        let keep = usize::from(self.depot.lock().objects.taken() > 0);
        self.release_magazine_slabs(keep)
    }

    /// Releases the memory of the magazines and CPU caches, which must all be unused.
    pub(super) fn release_metadata(&mut self) {
        self.release_magazine_slabs(0);
        if let Some((memory, layout)) = self.cpu_cache_pages() {
            // SAFETY: the block was allocated with this layout, and the zone is being dropped.
            unsafe { self.host.free_pages(memory, layout) };
        }
    }

    /// The block that holds the CPU caches, and its layout.
    pub(super) fn cpu_cache_pages(&self) -> Option<(NonNull<u8>, Layout)> {
        let count = Some(self.cpu_caches.all().len()).filter(|&count| count > 0)?;
        let first = self.cpu_caches.first()?;
        // SAFETY: the array starts within the first page of its block.
        let memory = unsafe { first.sub(first.addr().get() % H::PAGE_BYTES) };
        Some((memory, Self::cpu_cache_layout(count)?))
    }

    /// The layout of the block for `count` CPU caches. An extra half page lets each zone start its
    /// array at a different offset. If all arrays started at a page boundary, a CPU's entries in
    /// all zones would compete for one set of the hardware cache.
    fn cpu_cache_layout(count: usize) -> Option<Layout> {
        let bytes = count
            .checked_mul(size_of::<CpuCache>())?
            .checked_add(H::PAGE_BYTES / 2)?;
        in_pages::<H>(Layout::from_size_align(bytes, align_of::<CpuCache>()).ok()?)
    }

    fn release_magazine_slabs(&self, keep: usize) -> usize {
        let mut bytes = 0;
        loop {
            let mut depot = self.depot.lock();
            let Some(slab) = depot.magazine_slabs.remove_empty(keep) else {
                return bytes;
            };
            let layout = depot.magazine_slabs.geometry.slab_layout();
            drop(depot);
            // SAFETY: the slab was allocated with this layout, and holds no magazine.
            unsafe { self.host.free_pages(slab.0.cast(), layout) };
            bytes += layout.size();
        }
    }

    /// Allocates the array of CPU caches, at an offset (its colour) that depends on the block's
    /// address, for the reason given at `cpu_cache_layout`. Returns `None` if there is no memory.
    fn alloc_cpu_caches(&self) -> Option<()> {
        let count = H::PerCpu::count().max(1);
        let layout = Self::cpu_cache_layout(count)?;
        let memory = self.host.alloc_pages(layout)?;
        let colours = (layout.size() / size_of::<CpuCache>() - count)
            .min(H::PAGE_BYTES / size_of::<CpuCache>());
        let colour = memory.addr().get() / H::PAGE_BYTES % colours.max(1);
        let depot = self.depot.lock();
        // SAFETY: the memory is new and large enough, and the lock is held. If another thread was
        // first, the memory is freed with the layout that it was allocated with.
        unsafe {
            if self.cpu_caches.all().is_empty() {
                self.cpu_caches
                    .init(memory.add(colour * size_of::<CpuCache>()), count);
            } else {
                drop(depot);
                self.host.free_pages(memory, layout);
            }
        }
        Some(())
    }

    fn new_slab(&self, geometry: &Geometry) -> Option<Slab> {
        let block = self.host.alloc_pages(geometry.slab_layout())?;
        let is_aligned = block.addr().get().is_multiple_of(geometry.slab_bytes);
        assert!(is_aligned, "the page allocator ignored a slab's alignment");
        // SAFETY: the block is new, and has that layout.
        Some(unsafe { Slab::new(block, geometry) })
    }

    /// How many objects are constructed when a slab is made: all or none. In debug mode it is none,
    /// since an object is then constructed only while it is in use.
    fn constructed_per_slab(&self) -> usize {
        match self.geometry.red_zones {
            RedZones::Without if L::CONSTRUCTS => self.geometry.objects,
            _ => 0,
        }
    }

    /// Runs the destructors, and frees the slab's pages.
    ///
    /// # Safety
    /// The slab is the caller's alone, and just its first `constructed` objects are constructed.
    unsafe fn destroy_slab(&self, slab: Slab, constructed: usize) {
        // SAFETY: only constructed objects are destroyed, and the slab was allocated with this
        // layout.
        unsafe {
            for index in 0..constructed {
                self.lifecycle.destroy(slab.object(index, &self.geometry));
            }
            self.host
                .free_pages(slab.0.cast(), self.geometry.slab_layout());
        }
    }
}
