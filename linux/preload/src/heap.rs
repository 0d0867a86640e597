//! A lock-free allocator, which is safe to use from a signal handler or from inside `malloc`.
//!
//! The few blocks that most processes need come from a static arena, and are never reused. Each
//! further block is a mapping of its own.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{self, MapFlags, ProtFlags};

const ARENA_BYTES: usize = 8_192;
const ALIGNMENT: usize = 64;

#[repr(align(64))]
struct Arena(UnsafeCell<[u8; ARENA_BYTES]>);

// SAFETY: the arena is reached only through `alloc`, which hands out each byte at most once by an
// atomic update of `USED`.
unsafe impl Sync for Arena {}

static ARENA: Arena = Arena(UnsafeCell::new([0; ARENA_BYTES]));
/// How many bytes of the arena have been handed out.
static USED: AtomicUsize = AtomicUsize::new(0);

pub struct Heap;

// SAFETY: blocks do not overlap, and are aligned to 64 bytes. A request for a larger alignment
// fails.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() > ALIGNMENT {
            return null_mut();
        }
        let take = |used: usize| {
            Some(used + layout.size().next_multiple_of(ALIGNMENT)).filter(|&end| end <= ARENA_BYTES)
        };
        if let Ok(offset) = USED.fetch_update(Relaxed, Relaxed, take) {
            return ARENA.0.get().cast::<u8>().wrapping_add(offset);
        }
        // SAFETY: the kernel picks an unused address.
        unsafe {
            mm::mmap_anonymous(
                null_mut(),
                layout.size(),
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )
        }
        .map_or(null_mut(), |start| start.cast())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if block.addr().wrapping_sub(ARENA.0.get().addr()) >= ARENA_BYTES {
            // SAFETY: it is a mapping from `alloc`, which is not used again.
            let _ = unsafe { mm::munmap(block.cast(), layout.size()) };
        }
    }
}
