//! The heap's size classes: the fixed sizes that it rounds small blocks up to.
//!
//! The sizes are 8, each multiple of 16 up to 128, and then four for each power of two (160, 192,
//! 224, 256, 320 and so on). So above 128 bytes, at most a fifth of a block is wasted. A class is
//! aligned to the largest power of two that divides its size, up to a cache line.
//!
//! Layouts that need more alignment than that use a second set of classes: the powers of two, each
//! aligned to its size. They are kept apart because such alignment leaves no room for slab
//! colouring (see `geometry.rs`), which the ordinary classes should not lose.

use core::alloc::Layout;

use crate::geometry::{CACHE_LINE, min};

/// The size of the largest class.
const MAX_SIZE: usize = 32 << 10;
/// The number of *ordinary* classes, those aligned to a cache line or less. The second set, the
/// *over-aligned* classes, is numbered after them.
const ORDINARY_COUNT: usize = class_of_size(MAX_SIZE) + 1;
/// The size, and alignment, of the smallest over-aligned class.
const MIN_OVER_ALIGNED: usize = 2 * CACHE_LINE;
/// The number of classes in both sets.
pub const COUNT: usize = ORDINARY_COUNT + (MAX_SIZE / MIN_OVER_ALIGNED).ilog2() as usize + 1;

/// The ordinary class of each size, indexed by `(size - 1) / 8`. Computing the class would take a
/// branch on the size. Real programs mix sizes, so that branch would often be mispredicted.
const TABLE: &[u8; MAX_SIZE / 8] = &{
    let mut table = [0; MAX_SIZE / 8];
    let mut step = 0;
    while step < table.len() {
        table[step] = class_of_size((step + 1) * 8) as u8;
        step += 1;
    }
    table
};

/// `core::hint::cold_path`, which Rust 1.88 lacks.
#[cold]
#[inline]
fn cold_path() {}

/// The class that serves `layout`, or `None` if the layout is too large. A class is an index below
/// `COUNT`.
#[inline(always)]
pub fn class_of(layout: Layout) -> Option<usize> {
    // The offset of the last byte, once the size is rounded up to the alignment. A size of 0 wraps
    // around, and so is treated as too large.
    let last = layout.size().wrapping_sub(1) | (layout.align() - 1);
    if last >= MAX_SIZE {
        cold_path();
        None
    } else if layout.align() <= CACHE_LINE {
        Some(usize::from(TABLE[last / 8]))
    } else {
        cold_path();
        Some(ORDINARY_COUNT + ((last | 1).ilog2() + 1 - MIN_OVER_ALIGNED.ilog2()) as usize)
    }
}

/// The smallest ordinary class that holds `size` bytes.
const fn class_of_size(size: usize) -> usize {
    match size {
        ..=8 => 0,
        9..=128 => size.div_ceil(16),
        _ => {
            // Class 9 is the first above 128 (2^7) bytes. The top bit of `size - 1` picks a group
            // of four classes, and the next two bits pick one of the four.
            let doubling = (size - 1).ilog2() as usize;
            9 + 4 * (doubling - 7) + ((size - 1) >> (doubling - 2)) % 4
        }
    }
}

/// The size and alignment of a class's blocks.
pub const fn layout_of(class: usize) -> Layout {
    let size = match class {
        0 => 8,
        1..=8 => 16 * class,
        // Each group of four is 5, 6, 7 and 8 times a power of two, starting with 32.
        9..ORDINARY_COUNT => (5 + (class - 9) % 4) << (5 + (class - 9) / 4),
        _ => MIN_OVER_ALIGNED << (class - ORDINARY_COUNT),
    };
    let align = if class < ORDINARY_COUNT {
        min(1 << size.trailing_zeros(), CACHE_LINE)
    } else {
        size
    };
    match Layout::from_size_align(size, align) {
        Ok(layout) => layout,
        Err(_) => panic!("a class is small, and its alignment a power of two"),
    }
}
