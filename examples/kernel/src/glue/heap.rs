//! The kernel's heap and object caches, which are `throng-zone`'s.

use alloc::format;
use core::alloc::Layout;
use core::ptr::NonNull;

use spin::Mutex;
use throng_kernel::procfs::Slab;
use throng_kernel::slab_of;
use throng_kernel::zone::{CpuGuard, Guarded, Heap, Host, Options, Owned, Stats, TypedZone};

use crate::arch::boot::{DIRECT_MAP, virtual_address};
use crate::arch::cpu;
use crate::fs::file::Socket;
use crate::memory::{PAGE, frame};
use crate::process::Private;

#[global_allocator]
static HEAP: Heap<Pages> = Heap::new(Pages);
pub static THREADS: TypedZone<Private, Pages> =
    TypedZone::new(Pages, Options::named("thread").keep_empty_slabs(16));
pub static SOCKETS: TypedZone<Socket, Pages> =
    TypedZone::new(Pages, Options::named("socket").keep_empty_slabs(16));

/// An object from one of the typed zones.
pub type Object<T> = Owned<'static, T, Pages>;

#[derive(Clone, Copy)]
pub struct Pages;

#[repr(align(64))]
struct CacheLock(Mutex<()>);

/// A CPU takes its own, which only a CPU that drains it contends for.
static CACHE_LOCKS: [CacheLock; cpu::MAX] = [const { CacheLock(Mutex::new(())) }; _];

// SAFETY: all work on a CPU's cache is done under its lock. Interrupt handlers never allocate.
unsafe impl CpuGuard for Pages {
    fn count() -> usize {
        cpu::count()
    }

    fn pinned<R>(work: impl FnOnce(usize) -> R) -> R {
        let _lock = CACHE_LOCKS[cpu::number()].0.lock();
        work(cpu::number())
    }

    fn visit(cpu: usize, work: &(dyn Fn() + Sync)) -> bool {
        let _lock = CACHE_LOCKS[cpu].0.lock();
        work();
        true
    }
}

// SAFETY: the page allocator gives each block to one owner, with the size and alignment asked for.
unsafe impl Host for Pages {
    type Lock = Mutex<()>;
    type PerCpu = Guarded<Self>;

    fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        NonNull::new(virtual_address(frame::allocate(
            layout.size() as u64 / PAGE,
            layout.align() as u64,
        )?))
    }

    unsafe fn free_pages(&self, block: NonNull<u8>, layout: Layout) {
        frame::free(
            block.addr().get() as u64 - DIRECT_MAP,
            layout.size() as u64 / PAGE,
        );
    }
}

/// The name, object size and statistics of each zone. The size classes of the heap have no name.
pub fn zones() -> impl Iterator<Item = (Option<&'static str>, usize, Stats)> {
    let typed = [
        (Some("thread"), size_of::<Private>(), THREADS.stats()),
        (Some("socket"), size_of::<Socket>(), SOCKETS.stats()),
    ];
    (typed.into_iter()).chain(
        HEAP.stats()
            .map(|(layout, stats)| (None, layout.size(), stats)),
    )
}

pub fn slabs(visit: &mut dyn FnMut(&Slab<'_>)) {
    for (name, bytes, stats) in zones() {
        visit(&slab_of(
            name.unwrap_or(&format!("kmalloc-{bytes}")),
            bytes,
            stats,
        ));
    }
}

/// Gives every cached object back to its slab, and every empty slab to the page allocator.
pub fn reclaim() {
    _ = (THREADS.reclaim(), SOCKETS.reclaim(), HEAP.reclaim());
}
