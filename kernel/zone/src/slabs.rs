//! The slab layer: all the slabs of one geometry.

use core::ptr::NonNull;

use crate::geometry::Geometry;
use crate::list::List;
use crate::slab::{Header, Slab};

/// A slab is in `empty` if all its objects are free, in `partial` if some are, and else in no list.
pub struct Slabs {
    pub geometry: Geometry,
    partial: List<Header>,
    empty: List<Header>,
    count: usize,
    /// Objects taken and not put back.
    out: usize,
}

impl Slabs {
    pub const fn new(geometry: Geometry) -> Self {
        Self {
            geometry,
            partial: List::new(),
            empty: List::new(),
            count: 0,
            out: 0,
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

    pub fn out(&self) -> usize {
        self.out
    }

    pub fn free(&self) -> usize {
        self.count * self.geometry.objects - self.out
    }

    /// Those that have a free object.
    pub fn unfilled(&self) -> impl Iterator<Item = Slab> {
        self.partial.iter().chain(self.empty.iter()).map(Slab)
    }

    /// # Safety
    /// `slab` is new, and of this geometry.
    pub unsafe fn add(&mut self, slab: Slab) {
        // SAFETY: it is valid, and in no list.
        unsafe { self.empty.push_front(slab.0) };
        self.count += 1;
    }

    /// Hands over the slab that has been empty longest, if more than `keep` are.
    pub fn remove_empty(&mut self, keep: usize) -> Option<Slab> {
        if self.empty.len() <= keep {
            return None;
        }
        self.count -= 1;
        self.empty.pop_back().map(Slab)
    }

    /// Takes up to `most` objects. Slabs in use go first, so that empty ones stay empty.
    #[inline]
    pub fn take(&mut self, mut most: usize, mut give: impl FnMut(NonNull<u8>)) {
        while most > 0 {
            let Some(slab) = self.partial.pop_front().or_else(|| self.empty.pop_front()) else {
                return;
            };
            let taken = Slab(slab).take(most, &self.geometry, &mut give);
            self.out += taken;
            most -= taken;
            if Slab(slab).free_count() > 0 {
                // SAFETY: it has just left a list.
                unsafe { self.partial.push_front(slab) };
            }
        }
    }

    pub fn take_one(&mut self) -> Option<NonNull<u8>> {
        let mut object = None;
        self.take(1, |taken| object = Some(taken));
        object
    }

    /// # Safety
    /// `object` was taken from here.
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
        self.out -= 1;
    }
}
