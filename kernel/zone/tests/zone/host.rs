//! A mock host. Each test chooses the current CPU, and can make the page allocator fail.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::thread;

use throng_zone::lock_api::{GuardNoSend, RawMutex};
use throng_zone::{CpuGuard, Guarded, Host, Lifecycle, Options, Zone};

pub const CPUS: usize = 3;
/// The default options: no limit, and no debug mode.
pub const PLAIN: Options = Options::named("test");

/// A size for a test: `usual`, or `small` under Miri, where each call to a zone takes milliseconds.
pub const fn scaled(usual: usize, small: usize) -> usize {
    if cfg!(miri) { small } else { usual }
}

thread_local! {
    /// The CPU that this thread pretends to run on.
    pub static CPU: Cell<usize> = const { Cell::new(0) };
    /// Makes `CpuGuard::visit` fail, so that this thread can drain no CPU.
    pub static FAIL_REMOTE_CALLS: Cell<bool> = const { Cell::new(false) };
    /// How often this thread has tried to take a zone's lock.
    pub static LOCK_ATTEMPTS: Cell<usize> = const { Cell::new(0) };
    /// Called at the start of each page allocation.
    pub static BEFORE_PAGES: Cell<fn()> = const { Cell::new(|| {}) };
    /// How many zone locks and CPU guards this thread holds.
    static LOCKS_HELD: Cell<usize> = const { Cell::new(0) };
}

pub fn assert_unlocked() {
    assert_eq!(LOCKS_HELD.get(), 0, "called out under a lock");
}

/// A zone's lock that keeps `LOCK_ATTEMPTS` and `LOCKS_HELD` up to date.
pub struct Lock(spin::Mutex<()>);

// SAFETY: it wraps a real lock, and only adds counting.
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
        LOCKS_HELD.set(LOCKS_HELD.get() + usize::from(is_taken));
        LOCK_ATTEMPTS.set(LOCK_ATTEMPTS.get() + 1);
        is_taken
    }

    unsafe fn unlock(&self) {
        LOCKS_HELD.set(LOCKS_HELD.get() - 1);
        // SAFETY: the caller holds it.
        unsafe { RawMutex::unlock(&self.0) }
    }
}

/// A host whose page allocator records every block. Dropping it asserts that every block has been
/// freed.
#[derive(Default)]
pub struct MockHost(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    blocks: BTreeMap<usize, Layout>,
    requests: usize,
    should_fail: Option<Box<dyn Fn(usize, usize) -> bool + Send>>,
}

impl MockHost {
    pub fn zone(&self, size: usize, options: Options) -> Zone<&Self> {
        Zone::new(self, Layout::from_size_align(size, 8).unwrap(), options)
    }

    /// Fails each page allocation for which `rule` is true. `rule` gets the request's number, from
    /// 0, and the total bytes that would be allocated if it succeeded.
    pub fn fail_when(&self, rule: impl Fn(usize, usize) -> bool + Send + 'static) {
        self.0.lock().unwrap().should_fail = Some(Box::new(rule));
    }

    /// How many page allocations have been attempted.
    pub fn requests(&self) -> usize {
        self.0.lock().unwrap().requests
    }

    /// The total size of the blocks that are allocated now.
    pub fn bytes(&self) -> usize {
        self.0
            .lock()
            .unwrap()
            .blocks
            .values()
            .map(Layout::size)
            .sum()
    }

    /// Whether the range lies within one allocated block.
    pub fn owns(&self, start: usize, length: usize) -> bool {
        let pages = self.0.lock().unwrap();
        let block = pages.blocks.range(..=start).next_back();
        block.is_some_and(|(block, layout)| start + length <= block + layout.size())
    }
}

impl Drop for MockHost {
    fn drop(&mut self) {
        assert!(thread::panicking() || self.bytes() == 0, "pages leaked");
    }
}

/// A lock for each CPU. The extra lock is for a CPU beyond `count()`, as after hotplug.
static GUARDS: [Mutex<()>; CPUS + 1] = [const { Mutex::new(()) }; _];

fn guarded<R>(cpu: usize, work: impl FnOnce() -> R) -> R {
    let _guard = GUARDS[cpu].lock();
    LOCKS_HELD.set(LOCKS_HELD.get() + 1);
    let result = work();
    LOCKS_HELD.set(LOCKS_HELD.get() - 1);
    result
}

// SAFETY: work for a CPU is done under its lock.
unsafe impl CpuGuard for MockHost {
    fn count() -> usize {
        CPUS
    }

    fn pinned<R>(work: impl FnOnce(usize) -> R) -> R {
        guarded(CPU.get(), || work(CPU.get()))
    }

    fn visit(cpu: usize, work: &(dyn Fn() + Sync)) -> bool {
        assert_unlocked();
        if !FAIL_REMOTE_CALLS.get() {
            guarded(cpu, work);
        }
        !FAIL_REMOTE_CALLS.get()
    }
}

// SAFETY: the blocks are the system allocator's.
unsafe impl Host for &MockHost {
    type Lock = Lock;
    type PerCpu = Guarded<MockHost>;

    fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        assert_unlocked();
        BEFORE_PAGES.get()();
        assert!(layout.size().is_multiple_of(4096) && layout.size() > 0 && layout.align() >= 4096);
        let mut pages = self.0.lock().unwrap();
        pages.requests += 1;
        let bytes = || pages.blocks.values().map(Layout::size).sum::<usize>() + layout.size();
        if pages
            .should_fail
            .as_ref()
            .is_some_and(|rule| rule(pages.requests - 1, bytes()))
        {
            return None;
        }
        // SAFETY: the size is not 0.
        let block = NonNull::new(unsafe { alloc::alloc(layout) })?;
        // SAFETY: the block is ours. The fill exposes code that relies on new pages being zeros.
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
        // SAFETY: the block came from the system allocator, with that layout.
        unsafe { alloc::dealloc(block.as_ptr(), layout) }
    }
}

pub fn alloc_many<L: Lifecycle>(zone: &Zone<&MockHost, L>, count: usize) -> Vec<NonNull<u8>> {
    (0..count).map(|_| zone.alloc().unwrap()).collect()
}

/// The objects must be the zone's, and in use.
pub fn free_all<L: Lifecycle>(
    zone: &Zone<&MockHost, L>,
    objects: impl IntoIterator<Item = NonNull<u8>>,
) {
    for object in objects {
        // SAFETY: as above.
        unsafe { zone.free(object) };
    }
}
