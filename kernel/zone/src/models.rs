//! loom's models of the depot, and of racks guarded by a lock for each CPU.
//!
//! Each object is a loom cell, so two users of one object, or a hand-over with no ordering, fail.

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
    static ref DEPOT: Mutex<()> = Mutex::new(());
    static ref CPUS: [Mutex<()>; 2] = [Mutex::new(()), Mutex::new(())];
}

loom::thread_local! {
    static CPU: Cell<usize> = Cell::new(0);
    static HELD: Cell<Option<MutexGuard<'static, ()>>> = Cell::new(None);
}

struct DepotLock;

// SAFETY: it is one mutex, which serves the one zone of a model.
unsafe impl lock_api::RawMutex for DepotLock {
    const INIT: Self = Self;
    type GuardMarker = lock_api::GuardNoSend;

    fn lock(&self) {
        let guard = DEPOT.lock().unwrap();
        HELD.with(|held| held.set(Some(guard)));
    }

    fn try_lock(&self) -> bool {
        false
    }

    unsafe fn unlock(&self) {
        drop(HELD.with(Cell::take));
    }
}

/// Counts the blocks that it has out, and grants only so many more.
struct Machine {
    blocks: AtomicIsize,
    ration: AtomicUsize,
}

// SAFETY: work for a CPU is done under its lock.
unsafe impl CpuGuard for Machine {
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
unsafe impl Host for Arc<Machine> {
    type Lock = DepotLock;
    type PerCpu = Guarded<Machine>;

    fn alloc_pages(&self, layout: Layout) -> Option<NonNull<u8>> {
        self.ration
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
            .ok()?;
        self.blocks.fetch_add(1, Relaxed);
        // SAFETY: the size is not 0.
        NonNull::new(unsafe { std::alloc::alloc(layout) })
    }

    unsafe fn free_pages(&self, block: NonNull<u8>, layout: Layout) {
        self.blocks.fetch_sub(1, Relaxed);
        // SAFETY: it came from there.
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

fn mark(object: NonNull<u8>, is_in_use: bool) -> bool {
    // SAFETY: it is a constructed object, and loom checks the access.
    unsafe {
        object
            .cast::<UnsafeCell<bool>>()
            .as_ref()
            .with_mut(|flag| flag.replace(is_in_use))
    }
}

struct Model {
    zone: Zone<Arc<Machine>, Flags>,
    machine: Arc<Machine>,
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

    /// Holds `count` objects at once.
    fn cycle(&self, count: usize) {
        let objects: Vec<_> = (0..count).map(|_| self.alloc()).collect();
        objects.into_iter().for_each(|object| self.free(object));
    }
}

/// A CPU number, and what a thread does there.
type Actor = (usize, fn(&Model));

/// Magazines hold one round, so that a few calls reach the depot.
fn check(options: Options, prepare: fn(&Model), actors: &'static [Actor]) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(if actors.len() > 2 { 2 } else { 3 });
    builder.max_branches = 10_000;
    builder.check(move || {
        let machine = Arc::new(Machine {
            blocks: 0.into(),
            ration: usize::MAX.into(),
        });
        let layout = Layout::from_size_align(40 << 10, 8).unwrap();
        let zone = Zone::with_lifecycle(machine.clone(), layout, options, Flags);
        let model = Arc::new(Model {
            zone,
            machine: machine.clone(),
            allocations: 0.into(),
        });
        // What loom makes at first use must be made before the threads start.
        let _ = (&*CPUS, Magazine::blank(), model.zone.stats());
        prepare(&model);

        let start = |&(cpu, act): &Actor| {
            let model = model.clone();
            thread::spawn(move || {
                CPU.with(|current| current.set(cpu));
                act(&model);
            })
        };
        let threads: Vec<_> = actors.iter().map(start).collect();
        threads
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
        assert_eq!(machine.blocks.load(Relaxed), 0);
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
fn two_threads_share_one_rack() {
    check(
        PLAIN,
        |model| model.cycle(2),
        &[(0, |model| model.cycle(3)), (0, |model| model.cycle(2))],
    );
}

#[test]
fn a_thread_moves_between_cpus() {
    fn wander(model: &Model) {
        let objects = [model.alloc(), model.alloc()];
        CPU.with(|cpu| cpu.set(1));
        objects.into_iter().for_each(|object| model.free(object));
    }
    check(
        PLAIN,
        |model| model.cycle(2),
        &[(0, wander), (1, |model| model.cycle(2))],
    );
}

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
    const ACTORS: [Actor; 3] = [
        (1, |model| model.cycle(1)),
        (1, |model| model.cycle(1)),
        (0, |model| _ = model.zone.reclaim()),
    ];
    fn cache_both(model: &Model) {
        model.cycle(2);
        assert_eq!(model.zone.stats().cached, 2);
    }
    check(PLAIN.limit(2), cache_both, &ACTORS);
}

#[test]
fn another_cpus_cache_serves_when_pages_run_out() {
    fn exhaust(model: &Model) {
        model.cycle(1);
        model.cycle(model.zone.stats().objects_per_slab);
        model.machine.ration.store(0, Relaxed);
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
