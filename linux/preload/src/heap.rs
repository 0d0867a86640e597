//! A heap with no lock. The few blocks that most processes need come from a static arena, and the rest are
//! each a mapping.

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

// SAFETY: each byte is given out once.
unsafe impl Sync for Arena {}

static ARENA: Arena = Arena(UnsafeCell::new([0; ARENA_BYTES]));
static USED: AtomicUsize = AtomicUsize::new(0);

pub struct Heap;

// SAFETY: blocks are disjoint, and aligned to 64 bytes. More is refused.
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
