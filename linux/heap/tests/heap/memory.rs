//! How much memory stays resident.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

use throng_testkit::{CrowdLock, Namespace, Need, Rerun, growth_in_crowd, require, resident_bytes};

use crate::{HEAP, on_both_paths, on_both_paths_by};

const MIB: usize = 1 << 20;

/// The page faults of making a value and dropping it.
fn faults_in<T>(make: impl FnOnce() -> T) -> i64 {
    // SAFETY: zeros are a valid `rusage`, which the call fills.
    let faults = || unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_minflt
    };
    let before = faults();
    drop(black_box(make()));
    faults() - before
}

#[test]
fn ten_thousand_threads_leave_at_most_4_mib() {
    let work = || drop(black_box([(); 64].map(|()| Box::new([1u8; 512]))));
    require!(Need::Root);
    on_both_paths_by(
        || {
            let kept = growth_in_crowd(10_000, work);
            assert!(kept <= 4 * MIB, "{kept}");
        },
        |command| {
            let _lock = CrowdLock::acquire().unwrap();
            Namespace::run(|_| Rerun::pass(command));
        },
    );
}

#[test]
fn a_burst_of_1_gib_is_given_back() {
    on_both_paths(|| {
        let start = resident_bytes();
        let mut objects: Vec<_> = (0..2 * MIB).map(|_| Box::new([1u8; 512])).collect();
        assert!(resident_bytes() - start >= 1 << 30);
        fastrand::Rng::with_seed(1).shuffle(&mut objects);
        drop(objects);
        HEAP.reclaim();
        let kept = resident_bytes().saturating_sub(start);
        assert!(kept <= 4 * MIB, "{kept}");
    });
}

#[test]
fn a_burst_is_released_without_reclaim_and_a_cycle_stops_faulting() {
    on_both_paths(|| {
        let faults_in_burst = || {
            faults_in(|| {
                (0..40_000)
                    .map(|_| Box::new([1u8; 512]))
                    .collect::<Vec<_>>()
            })
        };
        let start = resident_bytes();
        let first = faults_in_burst();
        assert!(resident_bytes().saturating_sub(start) <= 4 * MIB);
        let last = (0..4).map(|_| faults_in_burst()).min().unwrap();
        assert!(last * 10 < first, "{last} after {first}");

        // The burst's dirty pages must not fill the dirty limit for good, or blocks of another size
        // would keep faulting.
        (0..3).for_each(|_| {
            drop(black_box(
                (0..200_000)
                    .map(|_| Box::new([1u8; 512]))
                    .collect::<Vec<_>>(),
            ))
        });
        assert_eq!((0..4).map(|_| faults_in(|| vec![1u8; MIB])).min(), Some(0));
    });
}

#[test]
fn large_blocks_are_aligned_zeroed_and_resized_whole() {
    let sizes = [
        33_000,
        65_536,
        70_000,
        MIB,
        4 * MIB,
        4 * MIB + 1,
        40 * MIB,
        9 * MIB,
        100,
        50_000,
    ];
    for align in [8, 4_096, 65_536, 8 * MIB] {
        let layout = |size| Layout::from_size_align(size, align).unwrap();
        for pair in sizes.windows(2) {
            let kept = pair[0].min(pair[1]);
            // SAFETY: the layouts match, and only initialised bytes are read.
            unsafe {
                let block = HEAP.alloc_zeroed(layout(pair[0]));
                assert!(std::slice::from_raw_parts(block, pair[0]) == vec![0; pair[0]]);
                block.write_bytes(7, pair[0]);
                let moved = HEAP.realloc(block, layout(pair[0]), pair[1]);
                assert!(block.addr().is_multiple_of(align) && moved.addr().is_multiple_of(align));
                assert!(std::slice::from_raw_parts(moved, kept) == vec![7; kept]);
                moved.write_bytes(9, pair[1]);
                HEAP.dealloc(moved, layout(pair[1]));
            }
        }
    }
}
