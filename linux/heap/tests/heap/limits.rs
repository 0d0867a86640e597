//! System calls that fail, and a program that misuses the heap.

use std::alloc::{GlobalAlloc, Layout};
use std::os::unix::process::{CommandExt, ExitStatusExt};

use rustix::process::{Resource, Rlimit, setrlimit};
use throng_heap::{Error, Heap, Linux, Options, Path, TypedZone};
use throng_testkit::{Rerun, SeccompAction, forbid};

use crate::{HEAP, on_both_paths};

#[test]
fn running_out_of_address_space_is_an_error_and_loses_nothing() {
    on_both_paths(|| {
        let zone = TypedZone::new(Linux, Options::named("page"));
        let mut held = Vec::with_capacity(100_000);
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        let pages: usize = statm.split(' ').next().unwrap().parse().unwrap();
        let bytes = Some((pages * rustix::param::page_size() + (64 << 20)) as u64);
        setrlimit(
            Resource::As,
            Rlimit {
                current: bytes,
                maximum: None,
            },
        )
        .unwrap();

        let counts = [1u8, 2].map(|pattern| {
            held.extend(std::iter::from_fn(|| zone.alloc([pattern; 2_000]).ok()));
            assert_eq!(
                zone.alloc([0; 2_000]).unwrap_err().error,
                Error::OutOfMemory
            );
            assert!(Vec::<u8>::new().try_reserve(32 << 20).is_err());
            assert!(held.iter().all(|object| **object == [pattern; 2_000]));
            let count = held.len();
            held.clear();
            zone.reclaim();
            assert!(Vec::<u8>::new().try_reserve(32 << 20).is_ok());
            count
        });
        assert!(counts.iter().all(|&count| count > 20_000), "{counts:?}");
    });
}

#[test]
fn memory_that_cannot_be_purged_is_not_taken_for_zeros() {
    on_both_paths(|| {
        forbid(&[libc::SYS_madvise], SeccompAction::Errno(libc::EINVAL)).unwrap();
        drop([(); 8].map(|()| std::hint::black_box(vec![1u8; 1 << 20])));
        HEAP.reclaim();
        let blocks = [(); 8].map(|()| std::hint::black_box(vec![0u8; 1 << 20]));
        assert!(blocks.iter().all(|block| !block.contains(&1)));
    });
}

#[test]
fn a_process_denied_rseq_or_membarrier_takes_the_locked_path() {
    let Some(rerun) = Rerun::of(|| {
        assert_eq!(Path::current(), Path::Locked);
        let zone = TypedZone::new(Linux, Options::named("word"));
        (0..100).for_each(|number| drop(zone.alloc(number)));
        assert!(zone.reclaim() > 0 && zone.stats().slabs == 0);
    }) else {
        return;
    };
    for call in [libc::SYS_rseq, libc::SYS_membarrier] {
        let mut command = rerun.command(&[]);
        // SAFETY: `forbid` makes only system calls.
        Rerun::pass(unsafe {
            command.pre_exec(move || forbid(&[call], SeccompAction::Errno(libc::ENOSYS)))
        });
    }
}

#[test]
fn denying_membarrier_later_only_keeps_caches_from_being_drained() {
    on_both_paths(|| {
        let zone = TypedZone::new(Linux, Options::named("word"));
        let cycle = || {
            drop(
                (0..1_000)
                    .map(|number| zone.alloc(number).unwrap())
                    .collect::<Vec<_>>(),
            )
        };
        cycle();
        forbid(&[libc::SYS_membarrier], SeccompAction::Errno(libc::EPERM)).unwrap();
        zone.reclaim();
        assert_eq!(zone.stats().cached > 0, Path::current() == Path::Rseq);
        cycle();
        let stats = zone.stats();
        assert!(stats.frees == 2_000 && stats.depot_trips < 200, "{stats:?}");
    });
}

#[test]
fn the_debug_heap_says_what_was_done_and_aborts() {
    let Some(rerun) = Rerun::of(|| {
        static DEBUG_HEAP: Heap = Heap::debug();
        setrlimit(
            Resource::Core,
            Rlimit {
                current: Some(0),
                maximum: Some(0),
            },
        )
        .unwrap();
        let layout = Layout::new::<[u8; 40]>();
        // SAFETY: debug mode catches the second free.
        unsafe {
            let block = DEBUG_HEAP.alloc(layout);
            DEBUG_HEAP.dealloc(block, layout);
            DEBUG_HEAP.dealloc(block, layout);
        }
    }) else {
        return;
    };
    let output = rerun.command(&[]).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        errors.starts_with("throng-heap: zone heap (48 bytes): double free of 0x"),
        "{errors}"
    );
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
}
