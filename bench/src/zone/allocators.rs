//! A common interface to the allocators that are measured.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::{NonNull, null_mut};

use throng_heap::{Heap, Linux, Options, Zone};

pub const OBJECT_BYTES: usize = 512;

/// Blocks are aligned to 8. A fixed-size allocator ignores `size`, which is then `OBJECT_BYTES`.
pub trait Allocator {
    fn alloc(size: usize) -> *mut u8;

    /// # Safety
    /// The block came from `alloc` with this size, and is not used again.
    unsafe fn free(block: *mut u8, size: usize);

    /// Returns cached free memory to the kernel. Only [`OurHeap`] implements it.
    fn reclaim() {}
}

/// The `malloc` that the process has loaded.
pub struct Malloc;

impl Allocator for Malloc {
    #[inline(always)]
    fn alloc(size: usize) -> *mut u8 {
        // SAFETY: any size is allowed.
        unsafe { libc::malloc(size).cast() }
    }

    #[inline(always)]
    unsafe fn free(block: *mut u8, _: usize) {
        // SAFETY: it came from `malloc`.
        unsafe { libc::free(block.cast()) }
    }
}

/// A zone of objects of [`OBJECT_BYTES`].
pub struct OurZone;

static ZONE: Zone = Zone::new(
    Linux,
    Layout::new::<[u64; OBJECT_BYTES / 8]>(),
    Options::named("bench"),
);

impl Allocator for OurZone {
    #[inline(always)]
    fn alloc(_: usize) -> *mut u8 {
        ZONE.alloc().map_or(null_mut(), NonNull::as_ptr)
    }

    #[inline(always)]
    unsafe fn free(block: *mut u8, _: usize) {
        // SAFETY: it came from the zone.
        unsafe { ZONE.free(NonNull::new_unchecked(block)) }
    }
}

/// throng's general-purpose allocator, with its calls inlined.
pub struct OurHeap;

static HEAP: Heap = Heap::new();

impl Allocator for OurHeap {
    #[inline(always)]
    fn alloc(size: usize) -> *mut u8 {
        // SAFETY: the workloads' sizes are small, and not 0.
        unsafe { HEAP.alloc(Layout::from_size_align_unchecked(size, 8)) }
    }

    #[inline(always)]
    unsafe fn free(block: *mut u8, size: usize) {
        // SAFETY: it came from the heap, with this layout.
        unsafe { HEAP.dealloc(block, Layout::from_size_align_unchecked(size, 8)) }
    }

    fn reclaim() {
        HEAP.reclaim();
    }
}

/// The same heap, called through function pointers so that nothing is inlined, as in
/// a program built without link-time optimization.
pub struct IndirectHeap;

impl Allocator for IndirectHeap {
    #[inline(always)]
    fn alloc(size: usize) -> *mut u8 {
        static ALLOC: unsafe fn(&Heap, Layout) -> *mut u8 = Heap::alloc;
        // SAFETY: as for `OurHeap`.
        unsafe { opaque(&ALLOC)(&HEAP, Layout::from_size_align_unchecked(size, 8)) }
    }

    #[inline(always)]
    unsafe fn free(block: *mut u8, size: usize) {
        static DEALLOC: unsafe fn(&Heap, *mut u8, Layout) = Heap::dealloc;
        // SAFETY: as for `OurHeap`.
        unsafe { opaque(&DEALLOC)(&HEAP, block, Layout::from_size_align_unchecked(size, 8)) }
    }
}

/// Reads `value` in a way that the compiler cannot optimize out.
#[inline(always)]
fn opaque<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { std::ptr::read_volatile(value) }
}

#[cfg(feature = "google-tcmalloc")]
pub mod google {
    use libtcmalloc_sys as _;

    unsafe extern "C" {
        safe fn TCMallocInternalNew(size: usize) -> *mut u8;
        fn TCMallocInternalDeleteSized(block: *mut u8, size: usize);
        safe fn MallocExtension_Internal_GetPerCpuCachesActive() -> bool;
    }

    /// Google's TCMalloc, through its fastest calls: `new` and sized `delete`.
    pub struct Google;

    impl Google {
        pub fn is_per_cpu() -> bool {
            MallocExtension_Internal_GetPerCpuCachesActive()
        }
    }

    impl super::Allocator for Google {
        #[inline(always)]
        fn alloc(size: usize) -> *mut u8 {
            TCMallocInternalNew(size)
        }

        #[inline(always)]
        unsafe fn free(block: *mut u8, size: usize) {
            // SAFETY: the block came from `TCMallocInternalNew`, with this size.
            unsafe { TCMallocInternalDeleteSized(block, size) }
        }
    }
}
