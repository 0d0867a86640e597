//! Allocates the opaque handles that C callers hold. Unlike `Box::new`, it returns `ENOMEM` instead
//! of aborting.

use std::alloc::{Layout, alloc};
use std::ffi::c_int;
use std::ptr::null_mut;

/// Sets `errno`, and returns `NULL`.
#[cold]
pub fn fail<T>(errno: c_int) -> *mut T {
    // SAFETY: the pointer is to the calling thread's `errno`.
    unsafe { *libc::__errno_location() = errno };
    null_mut()
}

pub fn create<T>(value: T) -> *mut T {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the size is not 0, and the memory is written only if there is some.
    unsafe {
        let handle = alloc(Layout::new::<T>()).cast::<T>();
        if handle.is_null() {
            return fail(libc::ENOMEM);
        }
        handle.write(value);
        handle
    }
}

/// # Safety
/// It is null, or came from [`create`] and is not used again.
pub unsafe fn destroy<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: the global allocator gave it, with the layout that a box has.
        drop(unsafe { Box::from_raw(handle) });
    }
}
