//! The slab layer: the lists of slabs that share one geometry.

use core::ptr::NonNull;

use crate::geometry::Geometry;
use crate::list::List;
use crate::slab::{Header, Slab};

/// A slab is in `empty` if all its objects are free, and in `partial` if some are. A slab with no
/// free object is in no list.
pub struct SlabLists {
    pub geometry: Geometry,
    partial: List<Header>,
    empty: List<Header>,
    /// How many slabs there are, including those in no list.
    count: usize,
    /// Objects that are out of their slabs, whether in use or in a magazine.
    taken: usize,
}

impl SlabLists {
    pub const fn new(geometry: Geometry) -> Self {
        Self {
            geometry,
            partial: List::new(),
            empty: List::new(),
            count: 0,
            taken: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn empty_count(&self) -> usize {
        self.empty.len()
    }

    pub fn bytes(&self) -> usize {
        self.count * self.geometry.slab_bytes
    }

    pub fn taken(&self) -> usize {
        self.taken
    }

    /// How many objects are free in the slabs.
    pub fn free_count(&self) -> usize {
        self.count * self.geometry.objects - self.taken
    }

    /// The slabs that have a free object.
    pub fn with_free_objects(&self) -> impl Iterator<Item = Slab> {
        self.partial.iter().chain(self.empty.iter()).map(Slab)
    }

    /// # Safety
    /// `slab` is new, and of this geometry.
    pub unsafe fn add(&mut self, slab: Slab) {
        // SAFETY: the slab is valid, and in no list.
        unsafe { self.empty.push_front(slab.0) };
        self.count += 1;
    }

    /// Removes the slab that has been empty longest, if more than `keep` are empty.
    pub fn remove_empty(&mut self, keep: usize) -> Option<Slab> {
        if self.empty.len() <= keep {
            return None;
        }
        self.count -= 1;
        self.empty.pop_back().map(Slab)
    }

    /// Allocates up to `max` objects, and passes each to `give`. Partial slabs go first, so that
    /// empty ones stay empty.
    #[inline]
    pub fn take(&mut self, mut max: usize, mut give: impl FnMut(NonNull<u8>)) {
        while max > 0 {
            let Some(slab) = self.partial.pop_front().or_else(|| self.empty.pop_front()) else {
                return;
            };
            let taken = Slab(slab).take(max, &self.geometry, &mut give);
            self.taken += taken;
            max -= taken;
            if Slab(slab).free_count() > 0 {
                // SAFETY: the slab has just left a list.
                unsafe { self.partial.push_front(slab) };
            }
        }
    }

    pub fn take_one(&mut self) -> Option<NonNull<u8>> {
        let mut object = None;
        self.take(1, |taken| object = Some(taken));
        object
    }

    /// Returns `object` to its slab.
    ///
    /// # Safety
    /// `object` was taken from one of these slabs.
    #[inline]
    pub unsafe fn put(&mut self, object: NonNull<u8>) {
        // SAFETY: the object is in one of our slabs, whose free count says which list it is in.
        unsafe {
            let slab = Slab::of(object, &self.geometry);
            slab.put(object, &self.geometry);
            if slab.free_count() == 1 {
                self.partial.push_front(slab.0);
            }
            if slab.free_count() == self.geometry.objects {
                self.partial.remove(slab.0);
                self.empty.push_front(slab.0);
            }
        }
        self.taken -= 1;
    }
}
