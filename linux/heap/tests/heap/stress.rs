//! Many more threads than CPUs, under signals, migration, drains and `fork`.

use std::alloc::Layout;
use std::os::unix::thread::JoinHandleExt;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use throng_heap::{Error, Lifecycle, Linux, Options, Zone};
use throng_testkit::{allowed_cpus, pin_to_cpu};

use crate::{HEAP, on_both_paths};

const FREE: u64 = 0;
const IN_MAILBOX: u64 = 1;

/// Stores in each object's first word who owns it: `FREE`, `IN_MAILBOX`, or a thread's number.
struct OwnerTags;

static CONSTRUCTED: AtomicIsize = AtomicIsize::new(0);

impl Lifecycle for OwnerTags {
    unsafe fn construct(&self, object: NonNull<u8>) -> Result<(), Error> {
        // SAFETY: it is large enough, and aligned.
        unsafe { object.cast().write(AtomicU64::new(FREE)) };
        CONSTRUCTED.fetch_add(1, Relaxed);
        Ok(())
    }

    unsafe fn destroy(&self, object: NonNull<u8>) {
        change_owner(object, FREE, u64::MAX);
        CONSTRUCTED.fetch_sub(1, Relaxed);
    }
}

/// Sets the object's owner to `to`, and asserts that it was `from`.
fn change_owner(object: NonNull<u8>, from: u64, to: u64) {
    // SAFETY: it is a constructed object.
    let found = unsafe { object.cast::<AtomicU64>().as_ref() }.swap(to, Relaxed);
    assert_eq!(found, from, "{object:?} has two holders");
}

const THREADS: usize = 32;
const MAX_HELD: usize = 40;
const MAILBOX_COUNT: usize = 16;

const fn tagged_zone(size: usize, options: Options) -> Zone<OwnerTags> {
    match Layout::from_size_align(size, 8) {
        Ok(layout) => Zone::with_lifecycle(Linux, layout, options, OwnerTags),
        Err(_) => unreachable!(),
    }
}

/// One zone with large magazines, one with magazines of a few rounds, and one with a limit that the
/// threads can just reach.
static ZONES: [Zone<OwnerTags>; 3] = [
    tagged_zone(64, Options::named("small")),
    tagged_zone(16_000, Options::named("large").keep_empty_slabs(2)),
    tagged_zone(
        4_000,
        Options::named("limited").limit(THREADS * MAX_HELD + MAILBOX_COUNT),
    ),
];
/// For each zone, the slots through which threads pass objects to each other.
static MAILBOXES: [[AtomicPtr<u8>; MAILBOX_COUNT]; 3] =
    [const { [const { AtomicPtr::new(null_mut()) }; _] }; _];
static STOP: AtomicBool = AtomicBool::new(false);

/// Allocates, frees, and swaps objects with other threads. `name` is the thread's number. Returns
/// how many allocations it made in each zone.
fn churn(name: u64) -> [u64; 3] {
    let mut random = fastrand::Rng::with_seed(name);
    let mut allocations = [0; 3];
    while !STOP.load(Relaxed) {
        let index = random.usize(..ZONES.len());
        let zone = &ZONES[index];
        let mut held = [None; MAX_HELD];
        let held = &mut held[..random.usize(1..=MAX_HELD)];
        for slot in held.iter_mut() {
            *slot = Some(zone.alloc().unwrap()).inspect(|&object| change_owner(object, FREE, name));
        }
        allocations[index] += held.len() as u64;

        let sent = held[0]
            .inspect(|&object| change_owner(object, name, IN_MAILBOX))
            .unwrap();
        let received = MAILBOXES[index][random.usize(..MAILBOX_COUNT)].swap(sent.as_ptr(), AcqRel);
        held[0] = NonNull::new(received).inspect(|&object| change_owner(object, IN_MAILBOX, name));
        for &object in held.iter().flatten() {
            change_owner(object, name, FREE);
            // SAFETY: it is this zone's, and ours. So is `errno`.
            unsafe {
                *libc::__errno_location() = libc::EDOM;
                zone.free(object);
                assert_eq!(*libc::__errno_location(), libc::EDOM);
            }
        }
    }
    allocations
}

/// Repeatedly moves a random thread to a random CPU, and signals every thread.
fn interrupt<T>(threads: &[JoinHandle<T>], time: Duration) {
    /// Yields, so that another thread uses the CPU's cache while this one is stopped at an
    /// arbitrary instruction.
    extern "C" fn yield_cpu(_: libc::c_int) {
        thread::yield_now();
    }
    // SAFETY: the handler makes only a system call.
    unsafe { libc::signal(libc::SIGUSR1, yield_cpu as *const () as libc::sighandler_t) };
    let cpus = allowed_cpus();
    let mut random = fastrand::Rng::with_seed(0);
    let start = Instant::now();
    while start.elapsed() < time {
        let victim = threads[random.usize(..threads.len())].as_pthread_t();
        // SAFETY: the threads are not joined yet, and a zeroed set is an empty one.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(cpus[random.usize(..cpus.len())], &mut set);
            libc::pthread_setaffinity_np(victim, size_of_val(&set), &set);
            for thread in threads {
                libc::pthread_kill(thread.as_pthread_t(), libc::SIGUSR1);
            }
        }
        thread::sleep(Duration::from_micros(20));
    }
}

/// Starts `THREADS` threads that run `churn`, and two that keep reclaiming the zones.
fn start_churn() -> Vec<JoinHandle<[u64; 3]>> {
    // A panic under a lock would otherwise hang the other threads.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::abort()
    }));
    let drain = || {
        while !STOP.load(Relaxed) {
            for zone in &ZONES {
                zone.reclaim();
                zone.stats();
                thread::sleep(Duration::from_micros(200));
            }
        }
        [0; 3]
    };
    let churners = (0..THREADS as u64).map(|index| thread::spawn(move || churn(2 + index)));
    churners
        .chain([thread::spawn(drain), thread::spawn(drain)])
        .collect()
}

/// Stops the threads, and checks that the statistics are exact and that no object was lost.
fn end_churn(threads: Vec<JoinHandle<[u64; 3]>>) {
    STOP.store(true, Relaxed);
    let counts: Vec<_> = threads
        .into_iter()
        .map(|thread| thread.join().unwrap())
        .collect();
    for (index, zone) in ZONES.iter().enumerate() {
        for object in MAILBOXES[index]
            .iter()
            .filter_map(|mailbox| NonNull::new(mailbox.load(Relaxed)))
        {
            change_owner(object, IN_MAILBOX, FREE);
            // SAFETY: it is this zone's, and no one else wants it.
            unsafe { zone.free(object) };
        }
        let allocations: u64 = counts.iter().map(|counts| counts[index]).sum();
        let stats = zone.stats();
        assert!(allocations > 0);
        assert_eq!(
            (stats.allocations, stats.frees, stats.in_use),
            (allocations, allocations, 0)
        );
        zone.reclaim();
        assert_eq!(zone.stats().slabs, 0);
    }
    assert_eq!(CONSTRUCTED.load(Relaxed), 0);
}

#[test]
fn no_object_is_handed_out_twice_or_lost() {
    on_both_paths(|| {
        let seconds = std::env::var("STRESS_SECONDS").map_or(4, |text| text.parse().unwrap());
        let threads = start_churn();
        interrupt(&threads, Duration::from_secs(seconds));
        end_churn(threads);
    });
}

#[test]
fn a_child_of_a_busy_process_finds_every_zone_consistent() {
    on_both_paths(|| {
        extern "C" fn allocate() {
            drop(std::hint::black_box(vec![0u8; 100_000]));
        }
        // SAFETY: the handlers are plain functions.
        unsafe { libc::pthread_atfork(Some(allocate), Some(allocate), Some(allocate)) };
        let threads = start_churn();
        for _ in 0..25 {
            // SAFETY: the child uses only what is under test, and ends with `_exit`.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(60);
                    for zone in &ZONES[..2] {
                        let objects: Vec<_> = (0..300).map(|_| zone.alloc().unwrap()).collect();
                        objects
                            .iter()
                            .for_each(|&object| change_owner(object, FREE, IN_MAILBOX));
                        zone.reclaim();
                        assert_eq!(zone.stats().cached, 0);
                    }
                    HEAP.reclaim();
                    libc::_exit(0);
                }
                let mut status = -1;
                libc::waitpid(child, &mut status, 0);
                assert_eq!(status, 0);
            }
        }
        end_churn(threads);
    });
}

#[test]
fn a_cpu_in_full_use_is_drained_again_and_again() {
    on_both_paths(|| {
        // Its magazines hold one round, so that most calls swap.
        let zone = tagged_zone(40_000, Options::named("busy"));
        let (cpus, mut allocations) = (allowed_cpus(), 0);
        let _pinned = [(); 2].map(|()| zone.alloc().unwrap());
        thread::scope(|scope| {
            let drainer = scope.spawn(|| {
                pin_to_cpu(cpus[cpus.len() - 1]);
                let start = Instant::now();
                while start.elapsed() < Duration::from_secs(2) {
                    zone.reclaim();
                }
            });
            pin_to_cpu(cpus[0]);
            while !drainer.is_finished() {
                let objects = [(); 2].map(|()| zone.alloc().unwrap());
                objects
                    .iter()
                    .for_each(|&object| change_owner(object, FREE, IN_MAILBOX));
                objects
                    .iter()
                    .for_each(|&object| change_owner(object, IN_MAILBOX, FREE));
                // SAFETY: they are this zone's, and ours.
                objects
                    .into_iter()
                    .for_each(|object| unsafe { zone.free(object) });
                allocations += 2;
            }
        });
        let stats = zone.stats();
        assert_eq!((stats.frees, stats.in_use), (allocations, 2));
    });
}

#[test]
fn an_object_freed_on_one_cpu_is_found_from_another() {
    on_both_paths(|| {
        let zone = tagged_zone(64, Options::named("one").limit(64));
        for cpu in allowed_cpus().into_iter().cycle().take(8) {
            pin_to_cpu(cpu);
            let objects: Vec<_> = (0..64).map(|_| zone.alloc().unwrap()).collect();
            // SAFETY: they are this zone's, and ours.
            objects
                .into_iter()
                .for_each(|object| unsafe { zone.free(object) });
            assert!(zone.stats().cached > 0);
        }
    });
}
