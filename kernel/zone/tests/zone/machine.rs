//! A host whose current CPU is the test's choice, and whose page source can fail.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::thread;

use throng_zone::lock_api::{GuardNoSend, RawMutex};
use throng_zone::{CpuGuard, Guarded, Host, Lifecycle, Options, Zone};

pub const CPUS: usize = 3;
pub const PLAIN: Options = Options::named("test");

thread_local! {
    pub static CPU: Cell<usize> = const { Cell::new(0) };
    pub static REFUSES_VISITS: Cell<bool> = const { Cell::new(false) };
    pub static LOCKINGS: Cell<usize> = const { Cell::new(0) };
    /// What the page source does before it answers.
    pub static BEFORE_PAGES: Cell<fn()> = const { Cell::new(|| {}) };
    /// Locks and guards held.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

pub fn assert_unlocked() {
    assert_eq!(DEPTH.get(), 0, "called out under a lock");
}

pub struct Lock(spin::Mutex<()>);

// SAFETY: it only counts around a real one.
unsafe impl RawMutex for Lock {
    const INIT: Self = Self(RawMutex::INIT);
    type GuardMarker = GuardNoSend;

    fn lock(&self) {
        assert_unlocked();
        while !self.try_lock() {
            thread::yield_now();
        }
    }

    fn try_lock(&self) -> bool {
        let is_taken = RawMutex::try_lock(&self.0);
        DEPTH.set(DEPTH.get() + usize::from(is_taken));
        LOCKINGS.set(LOCKINGS.get() + 1);
        is_taken
    }

    unsafe fn unlock(&self) {
        DEPTH.set(DEPTH.get() - 1);
        // SAFETY: the caller holds it.
        unsafe { RawMutex::unlock(&self.0) }
    }
}

/// When it is dropped, every block must be back.
#[derive(Default)]
pub struct Machine(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    blocks: BTreeMap<usize, Layout>,
    requests: usize,
    refused: Option<Box<dyn Fn(usize, usize) -> bool + Send>>,
}

impl Machine {
    pub fn zone(&self, size: usize, options: Options) -> Zone<&Self> {
        Zone::new(self, Layout::from_size_align(size, 8).unwrap(), options)
    }

    /// `rule` gets the number of the request, and the bytes that would then be out.
    pub fn refuse(&self, rule: impl Fn(usize, usize) -> bool + Send + 'static) {
        self.0.lock().unwrap().refused = Some(Box::new(rule));
    }

    pub fn requests(&self) -> usize {
        self.0.lock().unwrap().requests
    }

    pub fn bytes(&self) -> usize {
        self.0
            .lock()
            .unwrap()
            .blocks
            .values()
            .map(Layout::size)
            .sum()
    }

    pub fn owns(&self, start: usize, length: usize) -> bool {
        let pages = self.0.lock().unwrap();
        let block = pages.blocks.range(..=start).next_back();
        block.is_some_and(|(block, layout)| start + length <= block + layout.size())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        assert!(thread::panicking() || self.bytes() == 0, "pages leaked");
    }
}

/// One more than there are CPUs, for a CPU that comes late.
static GUARDS: [Mutex<()>; CPUS + 1] = [const { Mutex::new(()) }; _];

fn guarded<R>(cpu: usize, work: impl FnOnce() -> R) -> R {
    let _guard = GUARDS[cpu].lock();
    DEPTH.set(DEPTH.get() + 1);
    let result = work();
    DEPTH.set(DEPTH.get() - 1);
    result
}

// SAFETY: work for a CPU is done under its lock.
unsafe impl CpuGuard for Machine {
    fn count() -> usize {
        CPUS
    }

    fn pinned<R>(work: impl FnOnce(usize) -> R) -> R {
        guarded(CPU.get(), || work(CPU.get()))
    }

    fn visit(cpu: usize, work: &(dyn Fn() + Sync)) -> bool {
        assert_unlocked();
        if !REFUSES_VISITS.get() {
            guarded(cpu, work);
        }
        !REFUSES_VISITS.get()
    }
}

// SAFETY: the blocks are the system allocator's.
unsafe impl Host for &Machine {
    type Lock = Lock;
    type PerCpu = Guarded<Machine>;

    fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        assert_unlocked();
        BEFORE_PAGES.get()();
        assert!(layout.size().is_multiple_of(4096) && layout.size() > 0 && layout.align() >= 4096);
        let mut pages = self.0.lock().unwrap();
        pages.requests += 1;
        let bytes = || pages.blocks.values().map(Layout::size).sum::<usize>() + layout.size();
        if pages
            .refused
            .as_ref()
            .is_some_and(|rule| rule(pages.requests - 1, bytes()))
        {
            return None;
        }
        // SAFETY: the size is not 0.
        let block = NonNull::new(unsafe { alloc::alloc(layout) })?;
        // SAFETY: it is ours. Nothing may rely on new pages being zeros.
        unsafe { block.write_bytes(0x55, layout.size()) };
        pages.blocks.insert(block.addr().get(), layout);
        Some(block)
    }

    unsafe fn free_pages(&self, block: NonNull<u8>, layout: Layout) {
        assert_unlocked();
        assert_eq!(
            self.0.lock().unwrap().blocks.remove(&block.addr().get()),
            Some(layout)
        );
        // SAFETY: it came from there, with that layout.
        unsafe { alloc::dealloc(block.as_ptr(), layout) }
    }
}

pub fn alloc_many<L: Lifecycle>(zone: &Zone<&Machine, L>, count: usize) -> Vec<NonNull<u8>> {
    (0..count).map(|_| zone.alloc().unwrap()).collect()
}

/// The objects must be the zone's, and in use.
pub fn free_all<L: Lifecycle>(
    zone: &Zone<&Machine, L>,
    objects: impl IntoIterator<Item = NonNull<u8>>,
) {
    for object in objects {
        // SAFETY: as above.
        unsafe { zone.free(object) };
    }
}
