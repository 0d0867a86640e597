//! The kernel's heap: `throng-zone`'s slab allocator, over the board's pages.

use core::alloc::Layout;
use core::ptr::NonNull;

use throng_kernel::zone::{CpuGuard, Guarded, Heap, Host};

use crate::board;

const PAGE: usize = 4_096;

/// The page allocator and the CPU interface that `throng-zone` needs.
#[derive(Clone, Copy)]
pub struct Pages;

// SAFETY: there is one CPU, and it takes no interrupt.
unsafe impl CpuGuard for Pages {
    fn count() -> usize {
        1
    }

    fn pinned<R>(work: impl FnOnce(usize) -> R) -> R {
        work(0)
    }

    fn visit(_: usize, work: &(dyn Fn() + Sync)) -> bool {
        work();
        true
    }
}

// SAFETY: each block is a mapping of its own, with at least the size and alignment asked for.
unsafe impl Host for Pages {
    type Lock = spin::Mutex<()>;
    type PerCpu = Guarded<Self>;

    const SLAB_BYTES: usize = 64 << 10;

    fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        board::map_pages(
            layout.size().next_multiple_of(PAGE),
            layout.align().max(PAGE),
        )
    }

    unsafe fn free_pages(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: `block` came from `alloc_pages`, with this layout.
        unsafe { board::unmap_pages(block.addr().get(), layout.size().next_multiple_of(PAGE)) }
    }
}

#[global_allocator]
pub static HEAP: Heap<Pages> = Heap::new(Pages);
