//! Patterns in and around objects. A free object's whole stride is `FREE`. One in use starts as
//! `FRESH`, and the rest of its stride is `FENCE`.

use core::ptr::NonNull;
use core::slice;

use crate::geometry::Geometry;
use crate::slab::Slab;

// Repeated, none of them is a small number or a valid address.
const FREE: u8 = 0xdf;
const FRESH: u8 = 0xa1;
const FENCE: u8 = 0xfe;

/// For a slab that is in no zone yet.
pub fn paint_slab(slab: Slab, geometry: &Geometry) {
    for index in 0..geometry.objects {
        // SAFETY: the slab is the caller's.
        unsafe { paint_free(slab.object(index, geometry), geometry) };
    }
}

/// # Safety
/// Here and below, `object` is in a slab of this geometry, and its stride is the caller's.
pub unsafe fn paint_free(object: NonNull<u8>, geometry: &Geometry) {
    // SAFETY: that is its stride.
    unsafe { object.sub(geometry.lead).write_bytes(FREE, geometry.stride) }
}

/// # Safety
/// As for `paint_free`, and `used` is within the object.
pub unsafe fn paint_in_use(object: NonNull<u8>, used: usize, geometry: &Geometry) {
    // SAFETY: both are within its stride.
    unsafe {
        object
            .sub(geometry.lead)
            .write_bytes(FENCE, geometry.stride);
        object.write_bytes(FRESH, used);
    }
}

/// The offset of the first damage to a free object, which is then painted again.
///
/// # Safety
/// As for `paint_free`.
pub unsafe fn repair_free(object: NonNull<u8>, geometry: &Geometry) -> Option<isize> {
    // SAFETY: that is its stride, which was painted.
    unsafe {
        let offset = first_other(object, -(geometry.lead as isize), geometry.stride, FREE)?;
        paint_free(object, geometry);
        Some(offset)
    }
}

/// The offset of the first damage to the fences of an object in use.
///
/// # Safety
/// As for `paint_in_use`, which it was given.
pub unsafe fn broken_fence(object: NonNull<u8>, used: usize, geometry: &Geometry) -> Option<isize> {
    // SAFETY: both fences are within its stride, and were painted.
    unsafe {
        first_other(
            object,
            used as isize,
            geometry.stride - geometry.lead - used,
            FENCE,
        )
        .or_else(|| first_other(object, -(geometry.lead as isize), geometry.lead, FENCE))
    }
}

/// # Safety
/// The `length` bytes from `object + start` are initialised, and the caller's.
unsafe fn first_other(
    object: NonNull<u8>,
    start: isize,
    length: usize,
    pattern: u8,
) -> Option<isize> {
    // SAFETY: as the caller says.
    let bytes = unsafe { slice::from_raw_parts(object.offset(start).as_ptr(), length) };
    // Without an early exit, the usual case is vectorised.
    if bytes.iter().fold(0, |other, byte| other | (byte ^ pattern)) == 0 {
        return None;
    }
    Some(start + bytes.iter().position(|&byte| byte != pattern)? as isize)
}
