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
    /// glibc's flag for that, from 2.32 on. The lock would cost several times what the bitmap does.
    is_alone: Option<&'static AtomicU8>,
}

/// Returns what `call` does, or a negative errno value.
///
/// # Safety
/// `ids` is null or alive.
#[inline(always)]
unsafe fn with(ids: *const Ids, call: impl FnOnce(&mut Bitmap) -> Result<u32, Error>) -> i32 {
    // SAFETY: the caller vouches for it.
    let Some(ids) = (unsafe { ids.as_ref() }) else {
        return -libc::EINVAL;
    };
    let is_alone = ids.is_alone.is_some_and(|flag| flag.load(Relaxed) != 0);
    let _guard = (!is_alone).then(|| ids.lock.lock().unwrap_or_else(PoisonError::into_inner));
    // SAFETY: either this thread holds the lock, or there is no other and it starts none.
    call(unsafe { &mut *ids.bitmap.get() }).map_or_else(|error| -error.errno(), u32::cast_signed)
}

/// Makes an allocator of the IDs from 1 to `limit - 1`. They are given in rising order and then wrap
/// to `floor`, so those below it are given once. The highest `limit` is 4194304.
///
/// Returns NULL with EINVAL unless `limit` is over 1 and over `floor`, or with ENOMEM.
#[unsafe(no_mangle)]
pub extern "C" fn throng_ids_create(floor: u32, limit: u32) -> *mut Ids {
    match Bounds::new(floor, limit) {
        Ok(bounds) => handle::create(Ids {
            bitmap: Bitmap::new(bounds).into(),
            lock: Mutex::new(()),
            // SAFETY: the symbol, if there is one, is a `char` that lasts as long as the C library.
            is_alone: unsafe {
                libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr())
                    .cast::<AtomicU8>()
                    .as_ref()
            },
        }),
        Err(error) => handle::fail(error.errno()),
    }
}

/// Returns the next free ID, in constant time, or -EAGAIN if none may be given, or -ENOMEM.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_ids_alloc(ids: *mut Ids) -> i32 {
    // SAFETY: the caller passes a handle.
    unsafe { with(ids, Bitmap::alloc) }
}

/// Takes this very ID, even one below the floor. Returns 0, -EEXIST if it is in use, -EINVAL if it
/// is out of range, or -ENOMEM.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_ids_claim(ids: *mut Ids, id: u32) -> c_int {
    // SAFETY: the caller passes a handle.
    unsafe { with(ids, |bitmap| bitmap.claim(id).map(|()| 0)) }
}

/// Returns 0, or -EINVAL if the ID is not in use. It needs no memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_ids_free(ids: *mut Ids, id: u32) -> c_int {
    // SAFETY: the caller passes a handle.
    unsafe { with(ids, |bitmap| bitmap.free(id).map(|()| 0)) }
}

/// Returns how many IDs are in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_ids_count(ids: *const Ids) -> i32 {
    // SAFETY: the caller passes a handle.
    unsafe { with(ids, |bitmap| Ok(bitmap.len() as u32)) }
}

/// Frees the allocator. No other call on it may overlap this one, or follow it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn throng_ids_destroy(ids: *mut Ids) {
    // SAFETY: the caller gives the handle up.
    unsafe { handle::destroy(ids) }
}
