//! Poisoning and red zones, as in Linux's SLUB, though with other byte values.
//!
//! An object's *cell* is the `Geometry::stride` bytes that hold the object, the red zone (guard
//! bytes) on each side of it, and any alignment padding. While the object is free, the whole cell
//! is `POISON_FREE`. Allocation fills the object with `POISON_INUSE`, and the rest with
//! `RED_ACTIVE`.

use core::ptr::NonNull;
use core::slice;

use crate::geometry::Geometry;
use crate::slab::Slab;

// A word filled with any of these is neither a small number nor a valid address.
const POISON_FREE: u8 = 0xdf;
const POISON_INUSE: u8 = 0xa1;
const RED_ACTIVE: u8 = 0xfe;

/// Poisons every object of a new slab, before it is added to a zone.
pub fn poison_slab(slab: Slab, geometry: &Geometry) {
    for index in 0..geometry.objects {
        // SAFETY: the slab is the caller's.
        unsafe { poison_free(slab.object(index, geometry), geometry) };
    }
}

/// Fills the object's whole cell with `POISON_FREE`.
///
/// # Safety
/// `object` is in a slab of this geometry, and the caller owns its cell.
pub unsafe fn poison_free(object: NonNull<u8>, geometry: &Geometry) {
    // SAFETY: the range is the object's cell.
    unsafe {
        object
            .sub(geometry.left_red_zone)
            .write_bytes(POISON_FREE, geometry.stride)
    }
}

/// Fills the object's first `requested_bytes` bytes with `POISON_INUSE`, and the rest of its cell
/// with `RED_ACTIVE`.
///
/// # Safety
/// As for `poison_free`, and `requested_bytes` is at most the object's size.
pub unsafe fn poison_in_use(object: NonNull<u8>, requested_bytes: usize, geometry: &Geometry) {
    // SAFETY: both ranges are within the object's cell.
    unsafe {
        object
            .sub(geometry.left_red_zone)
            .write_bytes(RED_ACTIVE, geometry.stride);
        object.write_bytes(POISON_INUSE, requested_bytes);
    }
}

/// Checks a free object's cell. If a byte was overwritten, poisons the cell again and returns
/// the offset of the first such byte from the object.
///
/// # Safety
/// As for `poison_free`.
pub unsafe fn check_poison(object: NonNull<u8>, geometry: &Geometry) -> Option<isize> {
    // SAFETY: the range is the object's cell, which poisoning initialised.
    unsafe {
        let offset = first_mismatch(
            object,
            -(geometry.left_red_zone as isize),
            geometry.stride,
            POISON_FREE,
        )?;
        poison_free(object, geometry);
        Some(offset)
    }
}

/// Returns the offset of the first overwritten byte in the red zones of an object in use. The red
/// zone after the object is checked first.
///
/// # Safety
/// As for `poison_in_use`, which was called with the same arguments.
pub unsafe fn check_red_zones(
    object: NonNull<u8>,
    requested_bytes: usize,
    geometry: &Geometry,
) -> Option<isize> {
    // SAFETY: both red zones are within the cell, and were initialised.
    unsafe {
        first_mismatch(
            object,
            requested_bytes as isize,
            geometry.stride - geometry.left_red_zone - requested_bytes,
            RED_ACTIVE,
        )
        .or_else(|| {
            first_mismatch(
                object,
                -(geometry.left_red_zone as isize),
                geometry.left_red_zone,
                RED_ACTIVE,
            )
        })
    }
}

/// The offset from `object` of the first byte in the range that is not `pattern`.
///
/// # Safety
/// The `length` bytes from `object + start` are initialised, and the caller owns them.
unsafe fn first_mismatch(
    object: NonNull<u8>,
    start: isize,
    length: usize,
    pattern: u8,
) -> Option<isize> {
    // SAFETY: the caller guarantees that the range is initialised and not shared.
    let bytes = unsafe { slice::from_raw_parts(object.offset(start).as_ptr(), length) };
    // This pass has no early exit, so the compiler vectorises it. It usually finds nothing.
    if bytes.iter().fold(0, |other, byte| other | (byte ^ pattern)) == 0 {
        return None;
    }
    Some(start + bytes.iter().position(|&byte| byte != pattern)? as isize)
}
