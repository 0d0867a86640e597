//! Linear hashing: a table indexed by a key's low bits, which doubles one place at a time.
//!
//! Each new place takes half the keys of one old place, and no other key moves.

/// The place of `key` in a table of `len` places, which is not 0.
#[inline]
pub(crate) fn home(key: u32, len: u32) -> u32 {
    let mask = len.next_power_of_two() - 1;
    if key & mask < len {
        key & mask
    } else {
        key & mask >> 1
    }
}

/// The place that gives keys to `new`, which is not 0.
pub(crate) fn donor(new: u32) -> u32 {
    new - (1 << new.ilog2())
}

/// How far apart the keys of `place` are.
#[inline]
pub(crate) fn stride(place: u32, len: u32) -> u32 {
    let round = len.next_power_of_two();
    if place | (round / 2) < len {
        round
    } else {
        round / 2
    }
}
