//! The layout of a slab.
//!
//! ```text
//! | header | bitmaps | colour | red zone, object, red zone | next stride | ... | slack |
//!                             '---------- stride ----------'
//! ```
//!
//! A slab is aligned to its size, so masking an object's address gives its header. The *stride* is
//! the distance from one object to the next. Only debug mode has *red zones*, guard bytes that
//! reveal an overrun. The *colour* is padding that differs from slab to slab, so that the objects
//! of different slabs fall in different sets of the hardware cache. The colour comes out of the
//! *slack*, the bytes left over at the end.
//!
//! If the stride is a multiple of two cache lines, even the objects of one slab fall in only a few
//! sets. Such a slab is usually *staggered* instead of coloured (`Geometry::new` has the
//! conditions): it skips one cache line after each *run*, a fixed number of consecutive objects.
//! The skipped lines add up to less than a stride.

use core::alloc::Layout;

use crate::slab::Header;

pub const CACHE_LINE: usize = 64;
const MAX_OBJECT_BYTES: usize = 256 << 20;
/// `Geometry::new` doubles a slab's size until little of it is wasted. From this size on, it
/// doubles the size only if no object fits.
const LARGE_SLAB_BYTES: usize = 512 << 10;
const RED_ZONE_BYTES: usize = 16;

/// Whether objects have red zones, which is so exactly in debug mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RedZones {
    Without,
    With,
}

/// The sizes and offsets that all slabs of one kind of object share.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub slab_bytes: usize,
    /// How many objects a slab holds, or 0 if they are too large for any slab.
    pub objects: usize,
    /// The bytes from one object to the next, with alignment and red zones.
    pub stride: usize,
    /// The size of the red zone before an object, or 0.
    pub left_red_zone: usize,
    /// The length of one bitmap, in words. A slab has a bitmap of its free objects and, in debug
    /// mode, a second of its objects in use.
    pub words: usize,
    pub red_zones: RedZones,
    /// Where the first stride starts, before colouring.
    start: usize,
    /// A colour is a multiple of this many bytes.
    colour_step: usize,
    /// How many different colours fit in the slack. It is 1 for a staggered slab.
    colours: usize,
    /// A staggered slab skips a cache line after every `1 << run_order` objects. In any other slab,
    /// one run covers all the objects.
    run_order: u32,
    /// 2^32 divided by the stride, rounded up, so that `strides_in` can multiply instead of
    /// dividing.
    reciprocal: u64,
}

impl Geometry {
    /// Picks the smallest slab, from `min_slab_bytes` up, that wastes at most an eighth of its
    /// bytes or that holds `max_objects`, the most objects that the caller will ever need. From
    /// `LARGE_SLAB_BYTES` up, any slab that holds an object will do.
    pub const fn new(
        object: Layout,
        min_slab_bytes: usize,
        max_objects: usize,
        red_zones: RedZones,
    ) -> Self {
        if object.size() > MAX_OBJECT_BYTES || object.align() > MAX_OBJECT_BYTES {
            return Self {
                objects: 0,
                ..Self::new(Layout::new::<u8>(), min_slab_bytes, 1, red_zones)
            };
        }
        let align = object.align();
        let (left_red_zone, right_red_zone, bitmaps) = match red_zones {
            RedZones::Without => (0, 0, 1),
            RedZones::With => (max(RED_ZONE_BYTES, align), RED_ZONE_BYTES, 2),
        };
        let stride =
            (left_red_zone + max(object.size(), 1) + right_red_zone).next_multiple_of(align);
        let colour_step = max(align, CACHE_LINE);
        let max_objects = max(max_objects, 1);

        let mut slab_bytes = min_slab_bytes;
        loop {
            let words = min(slab_bytes / stride, max_objects).div_ceil(usize::BITS as usize);
            let header = size_of::<Header>() + bitmaps * words * size_of::<usize>();
            let start = header.next_multiple_of(colour_step);
            let room = slab_bytes.saturating_sub(start);
            let objects = min(room / stride, max_objects);
            let is_low_waste = slab_bytes - objects * stride <= slab_bytes / 8;
            if is_low_waste
                || objects == max_objects
                || (objects > 0 && slab_bytes >= LARGE_SLAB_BYTES)
            {
                let colours = (room - objects * stride) / colour_step + 1;
                // Staggering puts the slack's `colours - 1` spare cache lines between runs, so
                // there are up to `colours` runs, and each needs an object. `strides_in` is exact
                // only if the skipped lines add up to less than a stride, and the slab is not too
                // large.
                let is_staggered = stride.is_multiple_of(2 * colour_step)
                    && colour_step == CACHE_LINE
                    && colours <= min(objects, stride / CACHE_LINE)
                    && slab_bytes <= LARGE_SLAB_BYTES;
                let run = if is_staggered {
                    objects.div_ceil(colours)
                } else {
                    objects
                };
                return Self {
                    slab_bytes,
                    objects,
                    stride,
                    left_red_zone,
                    words,
                    red_zones,
                    start,
                    colour_step,
                    colours: if is_staggered { 1 } else { colours },
                    run_order: run.next_power_of_two().ilog2(),
                    reciprocal: (1u64 << 32).div_ceil(stride as u64),
                };
            }
            slab_bytes *= 2;
        }
    }

    pub fn slab_layout(&self) -> Layout {
        Layout::from_size_align(self.slab_bytes, self.slab_bytes)
            .expect("a slab's size is a power of two")
    }

    /// The offset of the first object in the slab at `address`.
    pub fn first_object(&self, address: usize) -> usize {
        let colour = address / self.slab_bytes % self.colours;
        self.start + colour * self.colour_step + self.left_red_zone
    }

    /// The distance in bytes from the slab's first object to the object at `index`.
    #[inline]
    pub fn offset_of(&self, index: usize) -> usize {
        index * self.stride + (index >> self.run_order) * CACHE_LINE
    }

    /// The inverse of `offset_of`: the index of the object that is `bytes` after the slab's first.
    /// The multiplication is exact for any multiple of the stride below 2^32, and no slab is that
    /// large. In a staggered slab the skipped lines and the rounding error together stay below one
    /// stride, so they do not change the result.
    #[inline]
    pub fn strides_in(&self, bytes: usize) -> usize {
        ((bytes as u64 * self.reciprocal) >> 32) as usize
    }
}

/// `Ord::min` and `Ord::max` cannot be called in a `const fn`.
pub const fn min(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}

pub const fn max(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}
