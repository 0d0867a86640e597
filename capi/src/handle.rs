//! Allocates the opaque handles that C callers hold. When memory runs out, the caller gets
//! `ENOMEM`, where `Box::new` would abort.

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

/// Moves `value` to the heap. Returns NULL with `ENOMEM` on failure.
pub fn create<T>(value: T) -> *mut T {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the size is not 0, and the memory is written only if the allocation succeeded.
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
/// `handle` is null, or came from [`create`] and is not used again.
pub unsafe fn destroy<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: the handle came from the global allocator, with the layout that a box has.
        drop(unsafe { Box::from_raw(handle) });
    }
}
