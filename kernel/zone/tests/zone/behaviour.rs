//! What the documentation promises of an untyped `Zone`.

use std::alloc::Layout;
use std::collections::HashSet;
use std::sync::LazyLock;
use std::thread;

use throng_zone::{Error, Zone};

use crate::host::*;

#[test]
fn an_unused_zone_takes_nothing() {
    let host = MockHost::default();
    let zone = host.zone(512, PLAIN);
    assert_eq!(
        (zone.reclaim(), zone.stats().bytes, host.requests()),
        (0, 0, 0)
    );
}

#[test]
fn objects_come_back_last_in_first_out_through_both_magazines_and_the_depot() {
    let host = MockHost::default();
    let zone = host.zone(512, PLAIN);
    let mut held = alloc_many(&zone, 600);
    for batch in [1, 10, 121, 122, 123, 244, 245, 600] {
        let freed = held.split_off(600 - batch);
        free_all(&zone, freed.iter().copied());
        let again = alloc_many(&zone, batch);
        assert!(again.iter().eq(freed.iter().rev()), "batch of {batch}");
        held.extend(again);
    }
    free_all(&zone, held);
}

#[test]
#[cfg_attr(miri, ignore = "too many calls for Miri")]
fn alternating_across_a_magazine_boundary_takes_no_lock() {
    let host = MockHost::default();
    let zone = host.zone(512, PLAIN);
    let mut held = Vec::new();
    for _ in 0..200 {
        held.extend(alloc_many(&zone, 1));
        free_all(&zone, alloc_many(&zone, 3));
        free_all(&zone, alloc_many(&zone, 3));
        let before = LOCK_ATTEMPTS.get();
        (0..10).for_each(|_| free_all(&zone, alloc_many(&zone, 3)));
        assert_eq!(LOCK_ATTEMPTS.get(), before);
    }
    free_all(&zone, held);
}

#[test]
#[cfg_attr(miri, ignore = "too many calls for Miri")]
fn a_cpu_that_only_frees_fills_both_its_magazines_and_feeds_one_that_only_allocates() {
    let host = MockHost::default();
    let zone = host.zone(512, PLAIN);
    let [(warm_trips, warm_bytes), (trips, bytes)] = [(); 2].map(|()| {
        for _ in 0..50 {
            CPU.set(0);
            let objects = alloc_many(&zone, 122);
            CPU.set(1);
            free_all(&zone, objects);
        }
        (zone.stats().depot_trips, zone.stats().bytes)
    });
    assert_eq!((trips - warm_trips, bytes), (2 * 50, warm_bytes));
    let objects = alloc_many(&zone, 123);
    assert_eq!(zone.stats().depot_trips, trips);
    free_all(&zone, objects);
}

#[test]
#[cfg_attr(miri, ignore = "too many calls for Miri")]
fn a_burst_leaves_little_cached_and_a_repeated_one_is_kept() {
    let host = MockHost::default();
    let zone = host.zone(512, PLAIN);
    let cached_after_burst = || {
        free_all(&zone, alloc_many(&zone, 2_000));
        zone.stats().cached
    };
    assert!(cached_after_burst() <= 6 * 122);
    cached_after_burst();
    assert!(cached_after_burst() >= 2_000);
    zone.reclaim();
    assert!(cached_after_burst() <= 6 * 122);
}

#[test]
fn reclaim_gives_back_just_the_empty_slabs_of_every_cpu() {
    let host = MockHost::default();
    let zone = host.zone(200, PLAIN);
    let mut objects = alloc_many(&zone, 900);
    let kept = objects.pop();
    for (cpu, share) in objects.chunks(300).enumerate() {
        CPU.set(cpu);
        free_all(&zone, share.iter().copied());
    }
    let before = host.bytes();
    assert_eq!(zone.reclaim(), before - host.bytes());
    let stats = zone.stats();
    assert_eq!((stats.slabs, stats.cached, stats.in_use), (1, 0, 1));
    free_all(&zone, kept);
}

#[test]
#[cfg_attr(miri, ignore = "too many calls for Miri")]
fn frees_release_slabs_only_with_keep_empty_slabs() {
    let host = MockHost::default();
    let slabs_left = |options| {
        let zone = host.zone(512, options);
        free_all(&zone, alloc_many(&zone, 7_000));
        zone.stats().slabs
    };
    assert!(slabs_left(PLAIN) >= 1_000);
    assert!(slabs_left(PLAIN.keep_empty_slabs(1)) < 130);
}

#[test]
fn the_limit_counts_objects_in_use_wherever_the_free_ones_are_cached() {
    let host = MockHost::default();
    for limit in [0, 1, 2, 7, scaled(100, 16), scaled(1_000, 24)] {
        let zone = host.zone(64, PLAIN.limit(limit));
        for round in 0..2 * CPUS {
            CPU.set(round % CPUS);
            let objects = alloc_many(&zone, limit);
            assert_eq!(zone.alloc(), Err(Error::Limit));
            free_all(&zone, objects);
        }
        assert_eq!(zone.stats().failures, 2 * CPUS as u64);
    }
}

#[test]
fn a_zone_caches_again_once_it_is_well_below_its_limit() {
    let host = MockHost::default();
    let zone = host.zone(64, PLAIN.limit(1_000));
    let objects = alloc_many(&zone, 1_000);
    assert_eq!(zone.alloc(), Err(Error::Limit));
    free_all(&zone, objects);
    let before = LOCK_ATTEMPTS.get();
    free_all(&zone, alloc_many(&zone, 50));
    assert_eq!(LOCK_ATTEMPTS.get(), before);
}

#[test]
fn threads_that_together_stay_within_the_limit_never_fail() {
    let host = MockHost::default();
    let zone = host.zone(64, PLAIN.limit(6 * 8));
    thread::scope(|scope| {
        for index in 0..6 {
            let zone = &zone;
            scope.spawn(move || {
                for round in 0..scaled(3_000, 20) {
                    CPU.set((index + round / 7) % CPUS);
                    free_all(zone, alloc_many(zone, 8 - round % 3));
                }
            });
        }
    });
    assert_eq!(zone.stats().in_use, 0);
}

#[test]
fn a_cpu_that_cannot_be_drained_keeps_its_cache_and_loses_nothing() {
    let host = MockHost::default();
    let zone = host.zone(64, PLAIN.limit(16));
    free_all(&zone, alloc_many(&zone, 16));
    FAIL_REMOTE_CALLS.set(true);
    CPU.set(1);
    zone.reclaim();
    let mut objects: Vec<_> = std::iter::from_fn(|| zone.alloc().ok()).collect();
    assert!(objects.len() < 16);
    FAIL_REMOTE_CALLS.set(false);
    objects.extend(alloc_many(&zone, 16 - objects.len()));
    free_all(&zone, objects);
    FAIL_REMOTE_CALLS.set(true);
}

#[test]
fn a_cpu_beyond_the_count_works_without_a_cache() {
    let host = MockHost::default();
    let zone = host.zone(64, PLAIN);
    CPU.set(CPUS);
    let count = scaled(500, 20);
    for _ in 0..3 {
        let objects = alloc_many(&zone, count);
        assert_eq!(objects.iter().collect::<HashSet<_>>().len(), count);
        free_all(&zone, objects);
    }
    assert_eq!(
        (zone.stats().frees, zone.stats().in_use),
        (3 * count as u64, 0)
    );
}

#[test]
fn each_request_for_pages_can_fail_with_nothing_lost() {
    let run = |rule: Box<dyn Fn(usize, usize) -> bool + Send>| {
        let host = MockHost::default();
        host.fail_when(rule);
        let zone = host.zone(1_000, PLAIN);
        let count = scaled(300, 10);
        let attempts: Vec<_> = (0..count).map(|_| zone.alloc()).collect();
        assert!(
            attempts
                .iter()
                .all(|got| matches!(got, Ok(_) | Err(Error::OutOfMemory)))
        );
        let objects: HashSet<_> = attempts.iter().flatten().copied().collect();
        let stats = zone.stats();
        assert_eq!(
            (stats.in_use, stats.failures as usize),
            (objects.len(), count - objects.len())
        );
        assert_eq!(stats.bytes, host.bytes());
        CPU.set((CPU.get() + 1) % CPUS);
        free_all(&zone, objects);
        host.requests()
    };
    for failing in 0..run(Box::new(|_, _| false)) {
        run(Box::new(move |request, _| request == failing));
        run(Box::new(move |request, _| request >= failing));
    }
}

#[test]
fn with_no_pages_left_every_free_object_can_still_be_had() {
    let host = MockHost::default();
    let zone = host.zone(512, PLAIN);
    free_all(&zone, alloc_many(&zone, 200));
    host.fail_when(|_, _| true);
    CPU.set(1);
    let objects = alloc_many(&zone, zone.stats().slabs * zone.stats().objects_per_slab);
    assert_eq!(zone.alloc(), Err(Error::OutOfMemory));
    free_all(&zone, objects);
}

#[test]
fn a_page_allocator_that_reclaims_does_not_take_back_the_slab_just_made() {
    static HOST: LazyLock<MockHost> = LazyLock::new(MockHost::default);
    static ZONE: LazyLock<Zone<&MockHost>> = LazyLock::new(|| HOST.zone(64, PLAIN));
    HOST.fail_when(|request, bytes| bytes > 4_096 || request > 100);
    BEFORE_PAGES.set(|| _ = ZONE.reclaim());
    free_all(&ZONE, alloc_many(&ZONE, 10));
    assert_eq!(ZONE.stats().failures, 0);
}

#[test]
fn slabs_waste_at_most_an_eighth_and_are_coloured() {
    let host = MockHost::default();
    for size in (8..33_000).step_by(scaled(8, 4_000)) {
        let stats = host.zone(size, PLAIN).stats();
        assert!(
            stats.objects_per_slab * size * 8 >= stats.slab_bytes * 7,
            "{size}: {stats:?}"
        );
    }
    let zone = host.zone(512, PLAIN);
    let objects = alloc_many(&zone, 700);
    let colours: HashSet<_> = objects
        .iter()
        .map(|object| object.addr().get() % 512)
        .collect();
    assert!(colours.len() >= 4, "{colours:?}");
    free_all(&zone, objects);
}

#[test]
fn each_error_has_its_message() {
    assert_eq!(Error::OutOfMemory.to_string(), "out of memory");
    assert_eq!(Error::Limit.to_string(), "the zone is at its limit");
    assert_eq!(
        Error::TooLarge.to_string(),
        "the size or alignment is over a zone's 256 MiB"
    );
}

#[test]
fn absurd_layouts_are_errors() {
    let host = MockHost::default();
    for (size, align) in [((256 << 20) + 1, 1), (isize::MAX as usize, 1), (8, 1 << 29)] {
        let zone = Zone::new(&host, Layout::from_size_align(size, align).unwrap(), PLAIN);
        assert_eq!(zone.alloc(), Err(Error::TooLarge));
    }
    host.fail_when(|_, _| true);
    let largest = Layout::from_size_align(256 << 20, 256 << 20).unwrap();
    for options in [PLAIN, PLAIN.debug(|_| {})] {
        assert_eq!(
            Zone::new(&host, largest, options).alloc(),
            Err(Error::OutOfMemory)
        );
    }
}

#[test]
fn dropping_a_zone_leaves_objects_in_use_valid() {
    let host = Box::leak(Box::<MockHost>::default());
    let zone = host.zone(512, PLAIN);
    let mut objects = alloc_many(&zone, 100);
    let kept = objects.pop().unwrap();
    free_all(&zone, objects);
    let slab_bytes = zone.stats().slab_bytes;
    drop(zone);
    assert!(host.owns(kept.addr().get(), 512));
    assert_eq!(host.bytes(), slab_bytes);
}
