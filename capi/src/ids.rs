//! A bitmap of IDs, behind a lock.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use throng_id::{Bitmap, Bounds, Error};

use crate::handle;

/// An allocator of IDs.
pub struct Ids {
    /// Guarded by `lock`, once the process has a second thread.
    bitmap: UnsafeCell<Bitmap>,
    lock: Mutex<()>,
    /// glibc's `__libc_single_threaded`, from 2.32 on. While it is set the lock is skipped, since
    /// locking would cost several times as much as the bitmap operation.
    single_threaded: Option<&'static AtomicU8>,
}

/// Runs `call` with exclusive use of the bitmap. Returns its result, or a negative errno value.
///
/// # Safety
/// `ids` is null, or came from `throng_ids_create` and has not been destroyed.
#[inline(always)]
unsafe fn with(ids: *const Ids, call: impl FnOnce(&mut Bitmap) -> Result<u32, Error>) -> i32 {
    // SAFETY: the caller guarantees that it is null or valid.
    let Some(ids) = (unsafe { ids.as_ref() }) else {
        return -libc::EINVAL;
    };
    let single_threaded = ids
        .single_threaded
        .is_some_and(|flag| flag.load(Relaxed) != 0);
    let _guard =
        (!single_threaded).then(|| ids.lock.lock().unwrap_or_else(PoisonError::into_inner));
    // SAFETY: either this thread holds the lock, or it is the only thread and `call` starts no
    // other.
    call(unsafe { &mut *ids.bitmap.get() }).map_or_else(|error| -error.errno(), u32::cast_signed)
}

/// Creates an allocator of the IDs from 1 to `limit - 1`. As with Linux's PIDs, they are allocated
/// in rising order, and after the last the search wraps around to `floor`. So `throng_ids_alloc`
/// returns an ID below `floor` at most once. `limit` can be at most 4194304.
///
/// On failure it returns NULL and sets errno: to EINVAL if `limit` is too large or is not greater
/// than both 1 and `floor`, or to ENOMEM.
#[unsafe(no_mangle)]
pub extern "C" fn throng_ids_create(floor: u32, limit: u32) -> *mut Ids {
    match Bounds::new(floor, limit) {
        Ok(bounds) => handle::create(Ids {
            bitmap: Bitmap::new(bounds).into(),
            lock: Mutex::new(()),
            // SAFETY: the symbol, if there is one, is a `char` that lasts as long as the C library.
            single_threaded: unsafe {
                libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr())
                    .cast::<AtomicU8>()
                    .as_ref()
            },
        }),
        Err(error) => handle::fail(error.errno()),
    }
}

/// Allocates and returns the next free ID, in constant time. Returns -EAGAIN if none is left, or
/// -ENOMEM.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_ids_alloc(ids: *mut Ids) -> i32 {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { with(ids, Bitmap::alloc) }
}

/// Allocates this particular ID, which may be below the floor. Returns 0, -EEXIST if it is in use,
/// -EINVAL if it is out of range, or -ENOMEM.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_ids_claim(ids: *mut Ids, id: u32) -> c_int {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { with(ids, |bitmap| bitmap.claim(id).map(|()| 0)) }
}

/// Frees an ID. Returns 0, or -EINVAL if the ID is not in use. It never allocates memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_ids_free(ids: *mut Ids, id: u32) -> c_int {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { with(ids, |bitmap| bitmap.free(id).map(|()| 0)) }
}

/// Returns how many IDs are in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_ids_count(ids: *const Ids) -> i32 {
    // SAFETY: the caller passes NULL or a live handle.
    unsafe { with(ids, |bitmap| Ok(bitmap.len() as u32)) }
}

/// Frees the allocator. No other call on it may overlap this one, or follow it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_ids_destroy(ids: *mut Ids) {
    // SAFETY: the caller passes a handle, and does not use it again.
    unsafe { handle::destroy(ids) }
}
