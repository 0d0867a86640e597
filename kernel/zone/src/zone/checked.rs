//! Allocating and freeing in debug mode, where there are no racks and so every call is a miss.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::Zone;
use crate::debug::{self, Fault, FaultKind};
use crate::depot::Lack;
use crate::slab::Slab;
use crate::{Error, Host, Lifecycle};

type Report = fn(&Fault);

impl<H: Host, L: Lifecycle> Zone<H, L> {
    pub(super) fn alloc_checked(&self, used: usize, report: Report) -> Result<NonNull<u8>, Error> {
        let geometry = &self.geometry;
        let object = loop {
            let growths = self.growths.load(Relaxed);
            let outcome = self.depot.lock().withdraw_one();
            match outcome {
                Ok(object) => break object,
                Err(Lack::Slab) => self.add_slab(growths)?,
                Err(Lack::Drain | Lack::Limit) => return Err(Error::Limit),
            }
        };
        // SAFETY: the object has just left the zone's slabs, and is ours with its fences.
        unsafe {
            let damage = debug::repair_free(object, geometry);
            if let Some(offset) = damage {
                report(&self.fault(FaultKind::WriteAfterFree, object, offset));
            }
            debug::paint_in_use(object, used, geometry);
            let made = self.lifecycle.construct(object);
            let mut depot = self.depot.lock();
            if made.is_err() {
                debug::paint_free(object, geometry);
                depot.objects.put(object);
                depot.allocations -= 1;
                return made.map(|()| object);
            }
            let slab = Slab::of(object, geometry);
            let index = slab.index_of(object.addr().get(), geometry);
            slab.replace_held(index.expect("it is an object"), true, geometry);
        }
        Ok(object)
    }

    /// # Safety
    /// If `pointer` is an object in use, the caller gives it up.
    pub(super) unsafe fn free_checked(&self, pointer: NonNull<u8>, used: usize, report: Report) {
        let object = match self.claim(pointer.addr().get()) {
            Ok(object) => object,
            Err(kind) => return report(&self.fault(kind, pointer, 0)),
        };
        // SAFETY: it is an object of this zone, which was in use and is now ours.
        let damage = unsafe {
            let damage = debug::broken_fence(object, used, &self.geometry);
            self.lifecycle.destroy(object);
            debug::paint_free(object, &self.geometry);
            let mut depot = self.depot.lock();
            depot.objects.put(object);
            depot.trips += 1;
            damage
        };
        if let Some(offset) = damage {
            report(&self.fault(FaultKind::Overrun, object, offset));
        }
    }

    pub(super) fn check_free_objects(&self, report: Report) {
        while let Some((object, offset)) = self.repair_first_damage() {
            report(&self.fault(FaultKind::WriteAfterFree, object, offset));
        }
    }

    /// Marks the object at `address` as no longer held, without touching memory that is not ours.
    fn claim(&self, address: usize) -> Result<NonNull<u8>, FaultKind> {
        let geometry = &self.geometry;
        let mut depot = self.depot.lock();
        let slab = depot.index.find(address & !(geometry.slab_bytes - 1));
        let slab = slab.ok_or(FaultKind::ForeignPointer)?;
        let index = slab
            .index_of(address, geometry)
            .ok_or(FaultKind::ForeignPointer)?;
        match slab.replace_held(index, false, geometry) {
            true => Ok(slab.object(index, geometry)),
            false => Err(FaultKind::DoubleFree),
        }
    }

    fn repair_first_damage(&self) -> Option<(NonNull<u8>, isize)> {
        let geometry = &self.geometry;
        let depot = self.depot.lock();
        depot.objects.unfilled().find_map(|slab| {
            let mut free = (0..geometry.objects).filter(|&index| slab.is_free(index, geometry));
            free.find_map(|index| {
                let object = slab.object(index, geometry);
                // SAFETY: a free object belongs to the holder of the lock.
                Some((object, unsafe { debug::repair_free(object, geometry) }?))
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
