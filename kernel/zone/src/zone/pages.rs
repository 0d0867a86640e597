//! A zone's dealings with the page source, all outside its lock.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::Zone;
use crate::cpu::{PerCpu, Rack};
use crate::geometry::{Fences, Geometry};
use crate::host::in_pages;
use crate::slab::Slab;
use crate::{Error, Host, Lifecycle, debug};

impl<H: Host, L: Lifecycle> Zone<H, L> {
    /// Makes a slab of objects, and gives it to the depot, which had none free after `growths` slabs.
    ///
    /// A whole crowd can find the depot empty before any of them has filled it. So whoever finds that
    /// another got there first makes no slab, or gives it back.
    pub(super) fn add_slab(&self, growths: usize) -> Result<(), Error> {
        let geometry = &self.geometry;
        if self.growths.load(Relaxed) != growths {
            return Ok(());
        }
        if geometry.objects == 0 {
            return Err(Error::TooLarge);
        }
        let slab = self.new_slab(geometry).ok_or(Error::OutOfMemory)?;
        if geometry.fences == Fences::With {
            debug::paint_slab(slab, geometry);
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
            // SAFETY: it never entered the zone.
            unsafe { self.destroy_slab(slab, self.constructed_per_slab()) };
            return Ok(());
        }
        self.growths
            .store(self.growths.load(Relaxed).wrapping_add(1), Relaxed);
        // SAFETY: it is new, and of the zone's geometry.
        unsafe { depot.objects.add(slab) };
        if geometry.fences == Fences::With {
            depot.index.insert(slab);
        }
        Ok(())
    }

    /// Gets racks, and more magazines. The zone works without either, so failure is no error.
    pub(super) fn equip(&self) {
        if self.racks.all().is_empty() && self.open_racks().is_none() {
            return;
        }
        loop {
            let depot = self.depot.lock();
            if !depot.wants_shells() {
                return;
            }
            let geometry = depot.shells.geometry;
            drop(depot);
            let Some(slab) = self.new_slab(&geometry) else {
                return;
            };
            let mut depot = self.depot.lock();
            // SAFETY: it is new, and of the shells' geometry. Unused, it goes back as it came.
            unsafe {
                if !depot.wants_shells() {
                    drop(depot);
                    return self.host.free_pages(slab.0.cast(), geometry.slab_layout());
                }
                depot.shells.add(slab);
            }
        }
    }

    /// Gives back the empty slabs beyond `keep`, and returns their bytes.
    pub(super) fn release_slabs(&self, keep: usize) -> usize {
        let mut bytes = 0;
        loop {
            let mut depot = self.depot.lock();
            let Some(slab) = depot.objects.remove_empty(keep) else {
                return bytes;
            };
            if self.geometry.fences == Fences::With {
                depot.index.remove(slab);
            }
            drop(depot);
            // SAFETY: it has left the zone, with every object free.
            unsafe { self.destroy_slab(slab, self.constructed_per_slab()) };
            bytes += self.geometry.slab_bytes;
        }
    }

    /// Gives back unused magazines, but for a few while there are objects yet to be freed.
    pub(super) fn release_shells(&self) -> usize {
        let keep = usize::from(self.depot.lock().objects.out() > 0);
        self.release_shells_beyond(keep)
    }

    /// Gives back the magazines and racks, which must all be unused.
    pub(super) fn release_equipment(&mut self) {
        self.release_shells_beyond(0);
        if let Some((memory, layout)) = self.rack_pages() {
            // SAFETY: that is how they were allocated, and the zone is being dropped.
            unsafe { self.host.free_pages(memory, layout) };
        }
    }

    pub(super) fn rack_pages(&self) -> Option<(NonNull<u8>, Layout)> {
        let count = Some(self.racks.all().len()).filter(|&count| count > 0)?;
        let first = self.racks.first()?;
        // SAFETY: the racks start within their block's first page.
        let memory = unsafe { first.sub(first.addr().get() % H::PAGE_BYTES) };
        Some((memory, Self::rack_layout(count)?))
    }

    /// The spare half page is for colouring. Were the racks of all zones at the start of a page, a
    /// CPU's would all compete for one cache set.
    fn rack_layout(count: usize) -> Option<Layout> {
        let bytes = count
            .checked_mul(size_of::<Rack>())?
            .checked_add(H::PAGE_BYTES / 2)?;
        in_pages::<H>(Layout::from_size_align(bytes, align_of::<Rack>()).ok()?)
    }

    fn release_shells_beyond(&self, keep: usize) -> usize {
        let mut bytes = 0;
        loop {
            let mut depot = self.depot.lock();
            let Some(slab) = depot.shells.remove_empty(keep) else {
                return bytes;
            };
            let layout = depot.shells.geometry.slab_layout();
            drop(depot);
            // SAFETY: that is how it was allocated, and it holds no magazine.
            unsafe { self.host.free_pages(slab.0.cast(), layout) };
            bytes += layout.size();
        }
    }

    fn open_racks(&self) -> Option<()> {
        let count = H::PerCpu::count().max(1);
        let layout = Self::rack_layout(count)?;
        let memory = self.host.alloc_pages(layout)?;
        let colours =
            (layout.size() / size_of::<Rack>() - count).min(H::PAGE_BYTES / size_of::<Rack>());
        let colour = memory.addr().get() / H::PAGE_BYTES % colours.max(1);
        let depot = self.depot.lock();
        // SAFETY: the memory is new and fits, and the lock is held. Unused, it goes back as it came.
        unsafe {
            if self.racks.all().is_empty() {
                self.racks
                    .open(memory.add(colour * size_of::<Rack>()), count);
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
        assert!(is_aligned, "the page source ignored a slab's alignment");
        // SAFETY: the block is new, and has that layout.
        Some(unsafe { Slab::new(block, geometry) })
    }

    /// In debug mode an object is constructed only while it is in use.
    fn constructed_per_slab(&self) -> usize {
        match self.geometry.fences {
            Fences::Without if L::CONSTRUCTS => self.geometry.objects,
            _ => 0,
        }
    }

    /// # Safety
    /// The slab is the caller's alone, and just its first `constructed` objects are constructed.
    unsafe fn destroy_slab(&self, slab: Slab, constructed: usize) {
        // SAFETY: as the caller says.
        unsafe {
            for index in 0..constructed {
                self.lifecycle.destroy(slab.object(index, &self.geometry));
            }
            self.host
                .free_pages(slab.0.cast(), self.geometry.slab_layout());
        }
    }
}
