//! The heap's size classes.
//!
//! The sizes are 8, each multiple of 16 up to 128, and then four for each power of two (160, 192,
//! 224, 256, 320 and so on). So above 128 bytes, at most a fifth of a block is wasted. A class is
//! aligned to the largest power of two that divides its size, up to a cache line.
//!
//! Layouts that need more alignment than that use a second set of classes: the powers of two, each
//! aligned to its size. They are kept apart because such alignment defeats slab colouring.

use core::alloc::Layout;
use core::hint::cold_path;

use crate::geometry::{CACHE_LINE, min};

const MAX_SIZE: usize = 32 << 10;
/// How many classes are aligned to a cache line or less. The over-aligned ones are numbered after
/// them.
const ORDINARY_COUNT: usize = class_of_size(MAX_SIZE) + 1;
const MIN_OVER_ALIGNED: usize = 2 * CACHE_LINE;
pub const COUNT: usize = ORDINARY_COUNT + (MAX_SIZE / MIN_OVER_ALIGNED).ilog2() as usize + 1;

/// The class of each size, in steps of 8 bytes. Computing it would take a branch on the size, which
/// real programs make unpredictable.
const TABLE: &[u8; MAX_SIZE / 8] = &{
    let mut table = [0; MAX_SIZE / 8];
    let mut step = 0;
    while step < table.len() {
        table[step] = class_of_size((step + 1) * 8) as u8;
        step += 1;
    }
    table
};

/// The class that serves `layout`, which is less than `COUNT`, or `None` if it is too large.
#[inline(always)]
pub fn class_of(layout: Layout) -> Option<usize> {
    // The offset of the last byte, once the size is rounded up to the alignment. A size of 0 wraps
    // around, and so counts as too large.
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

const fn class_of_size(size: usize) -> usize {
    match size {
        ..=8 => 0,
        9..=128 => size.div_ceil(16),
        _ => {
            let doubling = (size - 1).ilog2() as usize;
            9 + 4 * (doubling - 7) + ((size - 1) >> (doubling - 2)) % 4
        }
    }
}

pub const fn layout_of(class: usize) -> Layout {
    let size = match class {
        0 => 8,
        1..=8 => 16 * class,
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
