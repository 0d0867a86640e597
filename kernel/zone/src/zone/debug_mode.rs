//! Allocating and freeing in debug mode. The zone then has no CPU caches, so every call comes here.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::Zone;
use crate::debug::{self, Fault, FaultKind};
use crate::depot::Shortage;
use crate::slab::Slab;
use crate::{Error, Host, Lifecycle};

type Report = fn(&Fault);

impl<H: Host, L: Lifecycle> Zone<H, L> {
    /// Allocates an object, and checks its poison. `requested_bytes` is the size that the caller
    /// asked for, and the red zone starts there.
    pub(super) fn alloc_debug(
        &self,
        requested_bytes: usize,
        report: Report,
    ) -> Result<NonNull<u8>, Error> {
        let geometry = &self.geometry;
        let object = loop {
            let slabs_added = self.slabs_added.load(Relaxed);
            let outcome = self.depot.lock().alloc_from_slabs();
            match outcome {
                Ok(object) => break object,
                Err(Shortage::Slab) => self.add_slab(slabs_added)?,
                Err(Shortage::Drain | Shortage::Limit) => return Err(Error::Limit),
            }
        };
        // SAFETY: the object has just left the zone's slabs, so we own it and its red zones.
        unsafe {
            let damage = debug::check_poison(object, geometry);
            if let Some(offset) = damage {
                report(&self.fault(FaultKind::WriteAfterFree, object, offset));
            }
            debug::poison_in_use(object, requested_bytes, geometry);
            let made = self.lifecycle.construct(object);
            let mut depot = self.depot.lock();
            if made.is_err() {
                debug::poison_free(object, geometry);
                depot.objects.put(object);
                depot.allocations -= 1;
                return made.map(|()| object);
            }
            let slab = Slab::of(object, geometry);
            let index = slab.index_of(object.addr().get(), geometry);
            slab.replace_in_use(index.expect("it is an object"), true, geometry);
        }
        Ok(object)
    }

    /// Checks `pointer` and its red zones, and frees it if it is an object in use.
    /// `requested_bytes` is the value that was passed to `alloc_debug`.
    ///
    /// # Safety
    /// If `pointer` is an object in use, the caller does not use it again.
    pub(super) unsafe fn free_debug(
        &self,
        pointer: NonNull<u8>,
        requested_bytes: usize,
        report: Report,
    ) {
        let object = match self.mark_freed(pointer.addr().get()) {
            Ok(object) => object,
            Err(kind) => return report(&self.fault(kind, pointer, 0)),
        };
        // SAFETY: `object` is an object of this zone, which was in use and is now ours.
        let damage = unsafe {
            let damage = debug::check_red_zones(object, requested_bytes, &self.geometry);
            self.lifecycle.destroy(object);
            debug::poison_free(object, &self.geometry);
            let mut depot = self.depot.lock();
            depot.objects.put(object);
            depot.depot_trips += 1;
            damage
        };
        if let Some(offset) = damage {
            report(&self.fault(FaultKind::Overrun, object, offset));
        }
    }

    /// Reports each free object that was written to.
    pub(super) fn check_free_objects(&self, report: Report) {
        while let Some((object, offset)) = self.repair_first_damage() {
            report(&self.fault(FaultKind::WriteAfterFree, object, offset));
        }
    }

    /// Marks the object at `address` as no longer in use. The address is looked up among the zone's
    /// slabs, so a foreign pointer is never dereferenced.
    fn mark_freed(&self, address: usize) -> Result<NonNull<u8>, FaultKind> {
        let geometry = &self.geometry;
        let mut depot = self.depot.lock();
        let slab = depot.slab_tree.find(address & !(geometry.slab_bytes - 1));
        let slab = slab.ok_or(FaultKind::ForeignPointer)?;
        let index = slab
            .index_of(address, geometry)
            .ok_or(FaultKind::ForeignPointer)?;
        match slab.replace_in_use(index, false, geometry) {
            true => Ok(slab.object(index, geometry)),
            false => Err(FaultKind::DoubleFree),
        }
    }

    /// Finds a free object that was written to, and poisons it again. Returns it with the offset of
    /// the write, so that the caller can report it after the lock is released.
    fn repair_first_damage(&self) -> Option<(NonNull<u8>, isize)> {
        let geometry = &self.geometry;
        let depot = self.depot.lock();
        depot.objects.with_free_objects().find_map(|slab| {
            let mut free = (0..geometry.objects).filter(|&index| slab.is_free(index, geometry));
            free.find_map(|index| {
                let object = slab.object(index, geometry);
                // SAFETY: a free object belongs to the holder of the lock.
                Some((object, unsafe { debug::check_poison(object, geometry) }?))
            })
        })
    }

    fn fault(&self, kind: FaultKind, object: NonNull<u8>, offset: isize) -> Fault<'_> {
        Fault {
            kind,
            zone: self.name(),
            object_bytes: self.layout.size(),
            address: object.addr().get(),
            offset,
        }
    }
}
