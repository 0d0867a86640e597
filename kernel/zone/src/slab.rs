//! One slab: a header, a bitmap of its free objects, and the objects.
//!
//! A set bit marks a free object. A free list that was linked through the objects, as in SLUB,
//! would overwrite objects that have been constructed.

use core::mem::offset_of;
use core::ptr::NonNull;
use core::slice;

use crate::geometry::{Geometry, RedZones};
use crate::list::{Linked, Links};

const BITS: usize = usize::BITS as usize;

/// The start of a slab. The bitmaps follow it in memory.
#[repr(C)]
pub struct Header {
    /// Its place in the list of partial slabs or of empty slabs.
    links: Links<Header>,
    /// In debug mode, its children in the zone's `SlabTree`.
    pub children: [Option<Slab>; 2],
    /// The offset of the first object.
    first: u32,
    /// How many of its objects are free.
    free: u32,
    /// The index of the bitmap word at which a search starts. No earlier word has a free object.
    cursor: u32,
}

// SAFETY: that is the field's offset, and the field is private to this module, which only
// initialises it.
unsafe impl Linked for Header {
    const LINKS: usize = offset_of!(Header, links);
}

/// A pointer to a valid slab. The zone's lock guards its header and bitmaps. Before the slab is
/// added to a zone and after it is removed, they belong to the holder of this pointer. Each method
/// must be passed the geometry that the slab was made with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slab(pub NonNull<Header>);

impl Slab {
    /// Makes a slab with every object free.
    ///
    /// # Safety
    /// `block` has the geometry's slab layout, and the slab takes ownership of it.
    pub unsafe fn new(block: NonNull<u8>, geometry: &Geometry) -> Self {
        let slab = Self(block.cast());
        let header = Header {
            links: Links::NONE,
            children: [None; 2],
            first: geometry.first_object(block.addr().get()) as u32,
            free: geometry.objects as u32,
            cursor: 0,
        };
        // SAFETY: the geometry leaves room for the header and its bitmaps.
        unsafe {
            slab.0.write(header);
            for word in 0..geometry.words {
                let objects = geometry.objects.saturating_sub(word * BITS).min(BITS);
                let bits = usize::MAX.unbounded_shr((BITS - objects) as u32);
                slab.bitmap().add(word).write(bits);
            }
            if geometry.red_zones == RedZones::With {
                slab.bitmap()
                    .add(geometry.words)
                    .write_bytes(0, geometry.words);
            }
        }
        slab
    }

    /// The slab that contains `object`, as Linux's `virt_to_slab`.
    ///
    /// # Safety
    /// `object` is in a slab of this geometry.
    #[inline]
    pub unsafe fn of(object: NonNull<u8>, geometry: &Geometry) -> Self {
        // SAFETY: a slab is aligned to its size.
        Self(unsafe { object.sub(object.addr().get() & (geometry.slab_bytes - 1)) }.cast())
    }

    pub fn address(self) -> usize {
        self.0.addr().get()
    }

    #[inline]
    pub fn free_count(self) -> usize {
        // SAFETY: the slab is valid.
        unsafe { self.0.as_ref().free as usize }
    }

    /// The object at `index`, which must be less than the geometry's count.
    #[inline]
    pub fn object(self, index: usize, geometry: &Geometry) -> NonNull<u8> {
        debug_assert!(index < geometry.objects);
        // SAFETY: every object lies within the slab.
        unsafe {
            self.0
                .cast::<u8>()
                .add(self.0.as_ref().first as usize + geometry.offset_of(index))
        }
    }

    /// The index of the object that starts at `address`, if one does.
    pub fn index_of(self, address: usize, geometry: &Geometry) -> Option<usize> {
        let offset = address.checked_sub(self.object(0, geometry).addr().get())?;
        let index = offset / geometry.stride;
        (index < geometry.objects && offset == geometry.offset_of(index)).then_some(index)
    }

    /// Allocates up to `max` objects. Passes each to `give`, lowest address first, and returns how
    /// many.
    #[inline]
    pub fn take(
        mut self,
        max: usize,
        geometry: &Geometry,
        mut give: impl FnMut(NonNull<u8>),
    ) -> usize {
        let count = max.min(self.free_count());
        // SAFETY: the header and bitmap are ours. `count` bits are set at or after the cursor, so
        // the scan stays within the bitmap.
        unsafe {
            let mut cursor = self.0.as_ref().cursor as usize;
            let mut bits = self.bitmap().add(cursor).read();
            for _ in 0..count {
                while bits == 0 {
                    self.bitmap().add(cursor).write(0);
                    cursor += 1;
                    bits = self.bitmap().add(cursor).read();
                }
                give(self.object(cursor * BITS + bits.trailing_zeros() as usize, geometry));
                bits &= bits - 1;
            }
            self.bitmap().add(cursor).write(bits);
            let header = self.0.as_mut();
            header.cursor = cursor as u32;
            header.free -= count as u32;
        }
        count
    }

    /// Marks `object` as free.
    ///
    /// # Safety
    /// `object` was taken from this slab.
    #[inline]
    pub unsafe fn put(mut self, object: NonNull<u8>, geometry: &Geometry) {
        let index =
            geometry.strides_in(object.addr().get() - self.object(0, geometry).addr().get());
        // SAFETY: the header and bitmap are ours, and the index is an object's.
        unsafe {
            *self.bitmap().add(index / BITS).as_mut() |= 1 << (index % BITS);
            let header = self.0.as_mut();
            header.cursor = header.cursor.min((index / BITS) as u32);
            header.free += 1;
        }
    }

    pub fn is_free(self, index: usize, geometry: &Geometry) -> bool {
        // SAFETY: the bitmap is ours, and has `geometry.words` words.
        let bitmap = unsafe { slice::from_raw_parts(self.bitmap().as_ptr(), geometry.words) };
        bitmap[index / BITS] >> (index % BITS) & 1 == 1
    }

    /// In debug mode, a second bitmap marks the objects in use. An object whose constructor or
    /// destructor is running is neither free nor in use. This method sets or clears an object's
    /// bit, and returns its old value.
    pub fn replace_in_use(self, index: usize, is_in_use: bool, geometry: &Geometry) -> bool {
        assert!(geometry.red_zones == RedZones::With && index < geometry.objects);
        // SAFETY: the second bitmap exists, is ours, and covers the index.
        let word = unsafe { self.bitmap().add(geometry.words + index / BITS).as_mut() };
        let bit = 1 << (index % BITS);
        let was_in_use = *word & bit != 0;
        *word = if is_in_use { *word | bit } else { *word & !bit };
        was_in_use
    }

    #[inline]
    fn bitmap(self) -> NonNull<usize> {
        // SAFETY: the bitmap follows the header, within the slab.
        unsafe { self.0.add(1).cast() }
    }
}
