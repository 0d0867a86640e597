//! Tests under loom, a model checker that tries each interleaving of threads. They cover the depot,
//! and CPU caches that are guarded by a lock for each CPU.
//!
//! Each object is a loom `UnsafeCell`. So a test fails if two threads use one object at once, or if
//! one passes it to another without the memory ordering that such a transfer needs. One run of a
//! test's threads under loom is a *model*.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicIsize, AtomicUsize};
use std::sync::Arc;
use std::vec::Vec;

use loom::cell::UnsafeCell;
use loom::sync::{Mutex, MutexGuard};
use loom::thread;

use crate::cpu::Magazine;
use crate::{CpuGuard, Error, Guarded, Host, Lifecycle, Options, Zone};

loom::lazy_static! {
    static ref ZONE_LOCK: Mutex<()> = Mutex::new(());
    static ref CPUS: [Mutex<()>; 2] = [Mutex::new(()), Mutex::new(())];
}

loom::thread_local! {
    static CPU: Cell<usize> = Cell::new(0);
    static HELD: Cell<Option<MutexGuard<'static, ()>>> = Cell::new(None);
}

/// The zone's lock, as a loom mutex. `HELD` keeps the `MutexGuard` between `lock` and `unlock`.
struct ZoneLock;

// SAFETY: it is one mutex, which serves the one zone of a model.
unsafe impl lock_api::RawMutex for ZoneLock {
    const INIT: Self = Self;
    type GuardMarker = lock_api::GuardNoSend;

    fn lock(&self) {
        let guard = ZONE_LOCK.lock().unwrap();
        HELD.with(|held| held.set(Some(guard)));
    }

    fn try_lock(&self) -> bool {
        false
    }

    unsafe fn unlock(&self) {
        drop(HELD.with(Cell::take));
    }
}

/// A host that counts its allocated blocks, and fails once `allocations_left` is 0.
struct MockHost {
    blocks: AtomicIsize,
    allocations_left: AtomicUsize,
}

// SAFETY: work for a CPU is done under its lock.
unsafe impl CpuGuard for MockHost {
    fn count() -> usize {
        2
    }

    fn pinned<R>(work: impl FnOnce(usize) -> R) -> R {
        let cpu = CPU.with(Cell::get);
        let _guard = CPUS[cpu].lock().unwrap();
        work(cpu)
    }

    fn visit(cpu: usize, work: &(dyn Fn() + Sync)) -> bool {
        let _guard = CPUS[cpu].lock().unwrap();
        work();
        true
    }
}

// SAFETY: the blocks are the system allocator's.
unsafe impl Host for Arc<MockHost> {
    type Lock = ZoneLock;
    type PerCpu = Guarded<MockHost>;

    fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        self.allocations_left
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
            .ok()?;
        self.blocks.fetch_add(1, Relaxed);
        // SAFETY: the size is not 0.
        NonNull::new(unsafe { std::alloc::alloc(layout) })
    }

    unsafe fn free_pages(&self, block: NonNull<u8>, layout: Layout) {
        self.blocks.fetch_sub(1, Relaxed);
        // SAFETY: the block came from the system allocator, with this layout.
        unsafe { std::alloc::dealloc(block.as_ptr(), layout) }
    }
}

/// Makes each object a flag that says whether it is in use.
struct Flags;

impl Lifecycle for Flags {
    unsafe fn construct(&self, object: NonNull<u8>) -> Result<(), Error> {
        // SAFETY: the objects are large enough.
        unsafe { object.cast().write(UnsafeCell::new(false)) };
        Ok(())
    }

    unsafe fn destroy(&self, object: NonNull<u8>) {
        assert!(!mark(object, false), "destroyed while in use");
    }
}

/// Sets the object's flag, and returns the old value.
fn mark(object: NonNull<u8>, is_in_use: bool) -> bool {
    // SAFETY: it is a constructed object, and loom checks the access.
    unsafe {
        object
            .cast::<UnsafeCell<bool>>()
            .as_ref()
            .with_mut(|flag| flag.replace(is_in_use))
    }
}

/// What the threads of a test share.
struct Model {
    zone: Zone<Arc<MockHost>, Flags>,
    host: Arc<MockHost>,
    /// The test's own count, to compare with the zone's statistics.
    allocations: AtomicUsize,
}

impl Model {
    fn alloc(&self) -> NonNull<u8> {
        let object = self.zone.alloc().unwrap();
        assert!(!mark(object, true), "handed out twice");
        self.allocations.fetch_add(1, Relaxed);
        object
    }

    fn free(&self, object: NonNull<u8>) {
        assert!(mark(object, false));
        // SAFETY: it is this zone's, and in use.
        unsafe { self.zone.free(object) }
    }

    /// Allocates `count` objects, and then frees them all.
    fn cycle(&self, count: usize) {
        let objects: Vec<_> = (0..count).map(|_| self.alloc()).collect();
        objects.into_iter().for_each(|object| self.free(object));
    }
}

/// A CPU number, and what a thread does there.
type ThreadSpec = (usize, fn(&Model));

/// Runs `prepare`, and then each interleaving of `threads`. The objects are so large that a
/// magazine holds one, so it takes only a few calls to reach the depot.
fn check(options: Options, prepare: fn(&Model), threads: &'static [ThreadSpec]) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(if threads.len() > 2 { 2 } else { 3 });
    builder.max_branches = 10_000;
    builder.check(move || {
        let host = Arc::new(MockHost {
            blocks: 0.into(),
            allocations_left: usize::MAX.into(),
        });
        let layout = Layout::from_size_align(40 << 10, 8).unwrap();
        let zone = Zone::with_lifecycle(host.clone(), layout, options, Flags);
        let model = Arc::new(Model {
            zone,
            host: host.clone(),
            allocations: 0.into(),
        });
        // The loom objects that are created on first use must exist before the threads start.
        let _ = (&*CPUS, Magazine::sentinel(), model.zone.stats());
        prepare(&model);

        let start = |&(cpu, body): &ThreadSpec| {
            let model = model.clone();
            thread::spawn(move || {
                CPU.with(|current| current.set(cpu));
                body(&model);
            })
        };
        let handles: Vec<_> = threads.iter().map(start).collect();
        handles
            .into_iter()
            .for_each(|thread| thread.join().unwrap());

        let stats = model.zone.stats();
        let allocations = model.allocations.load(Relaxed) as u64;
        assert_eq!(
            (stats.allocations, stats.frees, stats.in_use),
            (allocations, allocations, 0)
        );
        model.zone.reclaim();
        assert_eq!(model.zone.stats().slabs, 0);
        drop(model);
        assert_eq!(host.blocks.load(Relaxed), 0);
    });
}

const PLAIN: Options = Options::named("model");

#[test]
fn two_cpus_make_the_first_allocations_at_once() {
    check(
        PLAIN,
        |_| {},
        &[(0, |model| model.cycle(2)), (1, |model| model.cycle(1))],
    );
}

#[test]
fn two_cpus_trade_magazines_through_the_depot() {
    check(
        PLAIN,
        |model| model.cycle(4),
        &[(0, |model| model.cycle(3)), (1, |model| model.cycle(3))],
    );
}

#[test]
fn two_threads_share_one_cpu_cache() {
    check(
        PLAIN,
        |model| model.cycle(2),
        &[(0, |model| model.cycle(3)), (0, |model| model.cycle(2))],
    );
}

#[test]
fn a_thread_moves_between_cpus() {
    fn migrate(model: &Model) {
        let objects = [model.alloc(), model.alloc()];
        CPU.with(|cpu| cpu.set(1));
        objects.into_iter().for_each(|object| model.free(object));
    }
    check(
        PLAIN,
        |model| model.cycle(2),
        &[(0, migrate), (1, |model| model.cycle(2))],
    );
}

/// One thread reclaims and reads the statistics while another allocates and frees.
#[test]
fn reclaim_and_statistics_run_beside_a_user() {
    fn inspect(model: &Model) {
        model.zone.reclaim();
        assert!(model.zone.stats().slabs <= 2);
    }
    check(
        PLAIN,
        |model| model.cycle(2),
        &[(0, |model| model.cycle(3)), (1, inspect)],
    );
}

/// One thread's free releases an empty slab while another thread allocates and frees.
#[test]
fn a_free_gives_back_slabs_beside_a_user() {
    let options = PLAIN.keep_empty_slabs(0).limit(2);
    check(
        options,
        |model| model.cycle(2),
        &[(0, |model| model.cycle(1)), (1, |model| model.cycle(1))],
    );
}

#[test]
fn nothing_fails_below_the_limit_while_a_third_thread_drains() {
    const THREADS: [ThreadSpec; 3] = [
        (1, |model| model.cycle(1)),
        (1, |model| model.cycle(1)),
        (0, |model| _ = model.zone.reclaim()),
    ];
    fn cache_both(model: &Model) {
        model.cycle(2);
        assert_eq!(model.zone.stats().cached, 2);
    }
    check(PLAIN.limit(2), cache_both, &THREADS);
}

#[test]
fn another_cpus_cache_serves_when_pages_run_out() {
    fn exhaust(model: &Model) {
        model.cycle(1);
        model.cycle(model.zone.stats().objects_per_slab);
        model.host.allocations_left.store(0, Relaxed);
    }
    fn take_all_but_one(model: &Model) {
        model.cycle(model.zone.stats().objects_per_slab - 1);
    }
    check(
        PLAIN,
        exhaust,
        &[(1, take_all_but_one), (0, |model| model.cycle(1))],
    );
}
