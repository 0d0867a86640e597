//! Random calls, checked against a simple set of the objects in use.

use std::alloc::Layout;
use std::collections::BTreeSet;
use std::ptr::NonNull;
use std::slice;

use proptest::prelude::*;
use throng_testkit::seeded;
use throng_zone::{Error, Zone};

use crate::host::*;

#[derive(Clone, Debug)]
enum Call {
    Alloc(usize),
    /// How many objects to free, and the step by which they are picked from those in use.
    Free(usize, usize),
    /// Migrate to this CPU.
    Move(usize),
    Reclaim,
    /// Fail every nth page allocation.
    FailPages(usize),
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    let count = || prop_oneof![1..5usize, 1..scaled(400, 40)];
    let call = prop_oneof![
        6 => count().prop_map(Call::Alloc),
        6 => (count(), 0..9usize).prop_map(|(count, step)| Call::Free(count, step)),
        3 => (0..=CPUS).prop_map(Call::Move),
        1 => Just(Call::Reclaim),
        1 => prop_oneof![1..4usize, Just(usize::MAX)].prop_map(Call::FailPages),
    ];
    prop::collection::vec(call, 1..40)
}

fn layouts() -> impl Strategy<Value = Layout> {
    let size = prop_oneof![0..20usize, 0..700usize, 0..9_000usize];
    let order = prop_oneof![3 => 0..7u32, 1 => 0..14u32];
    (size, order).prop_map(|(size, order)| Layout::from_size_align(size, 1 << order).unwrap())
}

proptest! {
    #![proptest_config(seeded!(scaled(400, 3) as u32))]

    #[test]
    fn objects_are_distinct_and_untouched_and_the_counts_are_exact(
        layout in layouts(),
        limit in prop_oneof![Just(usize::MAX), 0..600usize],
        empty_slabs in prop_oneof![Just(usize::MAX), 0..3usize],
        is_debug in prop::bool::weighted(0.2),
        calls in calls(),
    ) {
        let host = MockHost::default();
        let options = PLAIN.limit(limit).keep_empty_slabs(empty_slabs);
        let options = if is_debug { options.debug(|fault| panic!("{fault}")) } else { options };
        let zone = Zone::new(&host, layout, options);
        let pattern = |object: NonNull<u8>| (object.addr().get() % 251) as u8;
        let (mut held, mut starts) = (Vec::new(), BTreeSet::<usize>::new());
        let (mut allocations, mut failures) = (0, 0);

        for call in calls.into_iter().chain([Call::Free(usize::MAX, 1)]) {
            match call {
                Call::Alloc(count) => for _ in 0..count {
                    match zone.alloc() {
                        Ok(object) => {
                            let (start, size) = (object.addr().get(), layout.size().max(1));
                            assert!(start.is_multiple_of(layout.align()) && host.owns(start, size));
                            assert_eq!(starts.range(start + 1 - size..start + size).next(), None);
                            assert!(held.len() < limit);
                            // SAFETY: it is ours.
                            unsafe { object.write_bytes(pattern(object), layout.size()) };
                            starts.insert(start);
                            held.push(object);
                            allocations += 1;
                        }
                        Err(error) => {
                            let stats = zone.stats();
                            match error {
                                Error::Limit => assert_eq!(held.len(), limit),
                                _ => assert_eq!(held.len(), stats.slabs * stats.objects_per_slab),
                            }
                            failures += 1;
                        }
                    }
                },
                Call::Free(count, step) => {
                    let requests = host.requests();
                    for turn in 0..count.min(held.len()) {
                        let object = held.swap_remove(turn * step % held.len());
                        // SAFETY: it is ours, and was filled.
                        let bytes = unsafe { slice::from_raw_parts(object.as_ptr(), layout.size()) };
                        assert!(bytes == vec![pattern(object); layout.size()]);
                        starts.remove(&object.addr().get());
                        free_all(&zone, [object]);
                    }
                    assert_eq!(host.requests(), requests, "a free asked for pages");
                }
                Call::Move(cpu) => CPU.set(cpu),
                Call::Reclaim => {
                    zone.reclaim();
                    let stats = zone.stats();
                    let slabs: BTreeSet<_> = starts.iter().map(|start| start / stats.slab_bytes).collect();
                    assert_eq!((stats.cached, stats.slabs), (0, slabs.len()));
                }
                Call::FailPages(period) => host.fail_when(move |request, _| request % period == period - 1),
            }
            let stats = zone.stats();
            assert_eq!(
                (stats.allocations, stats.frees, stats.in_use, stats.failures, stats.bytes),
                (allocations, allocations - held.len() as u64, held.len(), failures, host.bytes())
            );
        }
    }
}
