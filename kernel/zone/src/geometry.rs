//! How a slab is cut up.
//!
//! ```text
//! | header | bitmaps | colour | fence object fence | fence object fence | ... | slack |
//!                             '------ stride ------'
//! ```
//!
//! A slab is aligned to its size, so an object's address gives its header. The colour differs from
//! slab to slab, so that their objects fall in different cache sets. Only debug mode has fences.
//!
//! Where the stride is a multiple of two cache lines, even one slab's objects crowd into a few sets. The
//! slack then goes between runs of objects instead, a line at a time. It adds up to less than a stride.

use core::alloc::Layout;

use crate::slab::Header;

pub const CACHE_LINE: usize = 64;
const MOST_OBJECT_BYTES: usize = 256 << 20;
/// A slab this large is doubled only to make room for a first object.
const AMPLE_SLAB_BYTES: usize = 512 << 10;
const FENCE_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fences {
    Without,
    With,
}

#[derive(Clone, Copy)]
pub struct Geometry {
    pub slab_bytes: usize,
    /// In a slab. 0 if they are too large for any.
    pub objects: usize,
    pub stride: usize,
    /// The bytes of a stride that come before the object.
    pub lead: usize,
    /// In one bitmap.
    pub words: usize,
    pub fences: Fences,
    /// Where the first stride starts, before colouring.
    start: usize,
    colour_step: usize,
    colours: usize,
    /// A line is skipped after each 2^this objects.
    run_order: u32,
    /// 2^32 over the stride, rounded up.
    reciprocal: u64,
}

impl Geometry {
    /// The least slab that wastes at most an eighth, or that holds `most_objects`.
    pub const fn new(
        object: Layout,
        least_slab: usize,
        most_objects: usize,
        fences: Fences,
    ) -> Self {
        if object.size() > MOST_OBJECT_BYTES || object.align() > MOST_OBJECT_BYTES {
            return Self {
                objects: 0,
                ..Self::new(Layout::new::<u8>(), least_slab, 1, fences)
            };
        }
        let align = object.align();
        let (lead, tail, bitmaps) = match fences {
            Fences::Without => (0, 0, 1),
            Fences::With => (max(FENCE_BYTES, align), FENCE_BYTES, 2),
        };
        let stride = (lead + max(object.size(), 1) + tail).next_multiple_of(align);
        let colour_step = max(align, CACHE_LINE);
        let most_objects = max(most_objects, 1);

        let mut slab_bytes = least_slab;
        loop {
            let words = min(slab_bytes / stride, most_objects).div_ceil(usize::BITS as usize);
            let header = size_of::<Header>() + bitmaps * words * size_of::<usize>();
            let start = header.next_multiple_of(colour_step);
            let room = slab_bytes.saturating_sub(start);
            let objects = min(room / stride, most_objects);
            let is_thrifty = slab_bytes - objects * stride <= slab_bytes / 8;
            if is_thrifty
                || objects == most_objects
                || (objects > 0 && slab_bytes >= AMPLE_SLAB_BYTES)
            {
                let colours = (room - objects * stride) / colour_step + 1;
                let is_staggered = stride.is_multiple_of(2 * colour_step)
                    && colour_step == CACHE_LINE
                    && colours <= min(objects, stride / CACHE_LINE)
                    && slab_bytes <= AMPLE_SLAB_BYTES;
                let run = if is_staggered {
                    objects.div_ceil(colours)
                } else {
                    objects
                };
                return Self {
                    slab_bytes,
                    objects,
                    stride,
                    lead,
                    words,
                    fences,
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
        self.start + colour * self.colour_step + self.lead
    }

    /// How far an object is from the first.
    #[inline]
    pub fn offset_of(&self, index: usize) -> usize {
        index * self.stride + (index >> self.run_order) * CACHE_LINE
    }

    /// Undoes `offset_of`. The rounding is harmless for a multiple of the stride below 2^32, which no slab
    /// reaches, and in a staggered slab it is less than a line.
    #[inline]
    pub fn strides_in(&self, bytes: usize) -> usize {
        ((bytes as u64 * self.reciprocal) >> 32) as usize
    }
}

pub const fn min(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}

pub const fn max(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}
