//! Zones inside a simulated kernel, whose CPUs are threads and whose pages come from the system
//! allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::NonNull;
use std::thread;

use spin::Mutex;
use throng_zone::{CpuGuard, Error, Guarded, Heap, Host, Options, Pool, TypedZone};

const CPUS: usize = 4;

#[derive(Clone, Copy)]
struct Kernel;

thread_local!(static THIS_CPU: Cell<usize> = const { Cell::new(0) });
static GUARDS: [Mutex<()>; CPUS] = [const { Mutex::new(()) }; CPUS];

// SAFETY: work for a CPU is done under its lock. A real kernel would mask interrupts in `pinned`,
// and send an inter-processor interrupt in `visit`.
unsafe impl CpuGuard for Kernel {
    fn count() -> usize {
        CPUS
    }

    fn pinned<R>(work: impl FnOnce(usize) -> R) -> R {
        let cpu = THIS_CPU.get();
        let _guard = GUARDS[cpu].lock();
        work(cpu)
    }

    fn visit(cpu: usize, work: &(dyn Fn() + Sync)) -> bool {
        let _guard = GUARDS[cpu].lock();
        work();
        true
    }
}

// SAFETY: the blocks are the system's, with the layout asked for.
unsafe impl Host for Kernel {
    type Lock = Mutex<()>;
    type PerCpu = Guarded<Self>;

    fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the size is at least a page, so not 0.
        NonNull::new(unsafe { System.alloc(layout) })
    }

    unsafe fn free_pages(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block.as_ptr(), layout) }
    }
}

#[global_allocator]
static HEAP: Heap<Kernel> = Heap::new(Kernel);

struct File {
    offset: u64,
}

static FILES: TypedZone<File, Kernel> = TypedZone::new(Kernel, Options::named("file").limit(1_000));

/// A pipe keeps its buffer from one user to the next.
static PIPES: Pool<Vec<u8>, Kernel> = Pool::new(Kernel, Options::named("pipe"), || {
    let mut buffer = Vec::new();
    buffer.try_reserve(4_096).map_err(|_| Error::OutOfMemory)?;
    Ok(buffer)
});

fn main() -> Result<(), Error> {
    let files: Vec<_> = (0..)
        .map_while(|offset| FILES.alloc(File { offset }).ok())
        .collect();
    println!(
        "opened {} files, the last at offset {}",
        files.len(),
        files[files.len() - 1].offset
    );

    let close_elsewhere = thread::spawn(move || {
        THIS_CPU.set(3);
        drop(files);
    });
    close_elsewhere.join().expect("it does not panic");
    println!("closed them on another CPU: {:#?}", FILES.stats());

    let mut pipe = PIPES.alloc()?;
    pipe.extend(b"hello");
    pipe.clear();
    drop(pipe);
    println!(
        "the next pipe has room for {} bytes already",
        PIPES.alloc()?.capacity()
    );

    println!(
        "reclaimed {} bytes",
        FILES.reclaim() + PIPES.reclaim() + HEAP.reclaim()
    );
    Ok(())
}
