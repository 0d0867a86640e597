//! Typed zones and pools, and when their values are constructed and dropped.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::thread;

use throng_zone::{Error, Owned, Pool, TypedZone};

use crate::host::*;

#[test]
fn a_handle_drops_its_value_once_however_it_ends() {
    let host = MockHost::default();
    let zone = TypedZone::new(&host, PLAIN.limit(3));
    let value = Rc::new(());
    let [dropped, moved, raw] = [(); 3].map(|()| zone.alloc(value.clone()).unwrap());
    let failure = zone.alloc(value.clone()).unwrap_err();
    assert_eq!(
        (failure.error, Rc::strong_count(&failure.value)),
        (Error::Limit, 5)
    );

    drop((failure, dropped));
    let (moved, raw) = (Owned::into_inner(moved), Owned::into_raw(raw));
    assert_eq!((Rc::strong_count(&value), zone.stats().in_use), (3, 1));
    // SAFETY: it came from `into_raw`.
    drop((moved, unsafe { Owned::from_raw(raw, &zone) }));
    assert_eq!((Rc::strong_count(&value), zone.stats().in_use), (1, 0));
}

#[test]
fn an_object_is_freed_though_its_value_panics() {
    struct PanicsOnDrop;
    impl Drop for PanicsOnDrop {
        fn drop(&mut self) {
            panic!("dropped");
        }
    }
    let host = MockHost::default();
    let zone = TypedZone::new(&host, PLAIN);
    assert!(catch_unwind(AssertUnwindSafe(|| drop(zone.alloc(PanicsOnDrop)))).is_err());
    assert_eq!(zone.stats().frees, 1);
}

#[test]
fn handles_link_to_each_other_and_cross_threads() {
    #[repr(align(256))]
    struct Node<'z>(u32, Option<Owned<'z, Node<'z>, &'z MockHost>>);
    let host = &*Box::leak(Box::<MockHost>::default());
    let zone = &*Box::leak(Box::new(TypedZone::new(host, PLAIN)));
    let list = (0..50).fold(None, |next, number| zone.alloc(Node(number, next)).ok());
    let sum = thread::spawn(move || {
        CPU.set(1);
        std::iter::successors(list.as_ref(), |node| node.1.as_ref())
            .map(|node| node.0)
            .sum::<u32>()
    });
    assert_eq!((sum.join().unwrap(), zone.stats().frees), (1_225, 50));
}

thread_local! {
    /// How many `Buffer`s exist.
    static ALIVE: Cell<usize> = const { Cell::new(0) };
    /// How many more calls of `make` succeed.
    static CONSTRUCTIONS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
}

#[derive(Debug)]
struct Buffer([u8; 300]);

fn make() -> Result<Buffer, Error> {
    assert_unlocked();
    CONSTRUCTIONS_LEFT.set(
        CONSTRUCTIONS_LEFT
            .get()
            .checked_sub(1)
            .ok_or(Error::OutOfMemory)?,
    );
    ALIVE.set(ALIVE.get() + 1);
    Ok(Buffer([7; 300]))
}

impl Drop for Buffer {
    fn drop(&mut self) {
        assert_unlocked();
        ALIVE.set(ALIVE.get() - 1);
    }
}

#[test]
fn a_pool_keeps_its_values_as_they_were_left_until_reclaim() {
    let host = MockHost::default();
    let pool = Pool::new(&host, PLAIN, make);
    let count = scaled(2_000, 50);
    let mut leases: Vec<_> = (0..count).map(|_| pool.alloc().unwrap()).collect();
    assert!(leases.iter().all(|lease| lease.0 == [7; 300]));
    leases.iter_mut().for_each(|lease| lease.0.fill(9));
    let alive = ALIVE.get();
    assert_eq!(alive, pool.stats().slabs * pool.stats().objects_per_slab);

    drop(leases);
    CONSTRUCTIONS_LEFT.set(0);
    let leases: Vec<_> = (0..alive).map(|_| pool.alloc().unwrap()).collect();
    assert_eq!(
        leases.iter().filter(|lease| lease.0 == [9; 300]).count(),
        count
    );
    drop(leases);
    assert_eq!(ALIVE.get(), alive);
    pool.reclaim();
    assert_eq!(ALIVE.get(), 0);
}

#[test]
fn a_failing_constructor_undoes_its_slab() {
    let host = MockHost::default();
    for (options, constructions) in [(PLAIN, 5), (PLAIN.debug(|fault| panic!("{fault}")), 0)] {
        let pool = Pool::new(&host, options, make);
        CONSTRUCTIONS_LEFT.set(constructions);
        assert_eq!(pool.alloc().unwrap_err(), Error::OutOfMemory);
        let stats = pool.stats();
        assert_eq!(
            (ALIVE.get(), stats.allocations, stats.in_use, stats.failures),
            (0, 0, 0, 1)
        );
        CONSTRUCTIONS_LEFT.set(usize::MAX);
        assert_eq!(pool.alloc().unwrap().0[0], 7);
        drop(pool);
        assert_eq!(ALIVE.get(), 0);
    }
}

#[test]
fn a_small_limit_bounds_what_is_constructed() {
    let host = MockHost::default();
    let pool = Pool::new(&host, PLAIN.limit(2), make);
    let _lease = pool.alloc().unwrap();
    assert_eq!(ALIVE.get(), 2);
}
