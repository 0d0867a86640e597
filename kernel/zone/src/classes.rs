//! The heap's size classes.
//!
//! They are 8, each multiple of 16 to 128, and then four to each doubling, so above 128 bytes at most
//! a fifth of a block is wasted. Each is aligned as far as its size allows, up to a cache line.
//! Stricter alignments have classes of their own, the powers of two, which cannot be coloured.

use core::alloc::Layout;
use core::hint::cold_path;

use crate::geometry::{CACHE_LINE, min};

const LARGEST: usize = 32 << 10;
const ORDINARY: usize = class_of_size(LARGEST) + 1;
const LEAST_ALIGNED: usize = 2 * CACHE_LINE;
pub const COUNT: usize = ORDINARY + (LARGEST / LEAST_ALIGNED).ilog2() as usize + 1;

/// The class of each size, in steps of 8. Working it out would take a branch that real sizes defeat.
const TABLE: &[u8; LARGEST / 8] = &{
    let mut table = [0; LARGEST / 8];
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
    // A size of 0 wraps, and so counts as too large.
    let last = layout.size().wrapping_sub(1) | (layout.align() - 1);
    if last >= LARGEST {
        cold_path();
        None
    } else if layout.align() <= CACHE_LINE {
        Some(usize::from(TABLE[last / 8]))
    } else {
        cold_path();
        Some(ORDINARY + ((last | 1).ilog2() + 1 - LEAST_ALIGNED.ilog2()) as usize)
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
        9..ORDINARY => (5 + (class - 9) % 4) << (5 + (class - 9) / 4),
        _ => LEAST_ALIGNED << (class - ORDINARY),
    };
    let align = if class < ORDINARY {
        min(1 << size.trailing_zeros(), CACHE_LINE)
    } else {
        size
    };
    match Layout::from_size_align(size, align) {
        Ok(layout) => layout,
        Err(_) => panic!("a class is small, and its alignment a power of two"),
    }
}
