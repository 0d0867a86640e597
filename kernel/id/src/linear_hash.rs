//! Linear hashing: a table indexed by a key's low bits, which grows one bucket at a time.
//!
//! Each new bucket takes half the keys of one old bucket, and no other key moves.

/// The bucket for `key` in a table of `len` buckets. `len` must not be 0.
#[inline]
pub(crate) fn bucket_of(key: u32, len: u32) -> u32 {
    let mask = len.next_power_of_two() - 1;
    if key & mask < len {
        key & mask
    } else {
        key & mask >> 1
    }
}

/// The bucket that is split to create bucket `new`. `new` must not be 0.
pub(crate) fn split_source(new: u32) -> u32 {
    new - (1 << new.ilog2())
}

/// The difference between consecutive keys that map to `bucket`. It is `len` rounded up to a power
/// of two, or half of that for a bucket that is still to be split before `len` reaches that power.
#[inline]
pub(crate) fn stride(bucket: u32, len: u32) -> u32 {
    let size = len.next_power_of_two();
    if bucket | (size / 2) < len {
        size
    } else {
        size / 2
    }
}
