//! The workloads of the allocators. Every block's address goes through memory that the compiler
//! must write and read, so that no pair of calls is optimised away.

use std::hint::{black_box, spin_loop};
use std::ptr::null_mut;
use std::sync::Barrier;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::thread;
use std::time::Instant;

use throng_testkit::{allowed_cpus, growth_in_crowd, pin_to_cpu, resident_bytes};

use super::allocators::{Allocator, OBJECT_BYTES};

/// The number of pairs in the warm-up, and in the timed run. A *pair* is one allocation and one free.
const PAIRS: [usize; 2] = [100_000, 1_000_000];
const MIB: f64 = (1 << 20) as f64;

/// Runs `work` on each of `threads` CPUs, with the thread's index and a number of pairs. Returns the
/// slowest thread's nanoseconds for a pair.
fn time(threads: usize, work: impl Fn(usize, usize) + Sync) -> f64 {
    let (start, cpus) = (Barrier::new(threads), allowed_cpus());
    let run = |index: usize| {
        pin_to_cpu(cpus[index]);
        let [_, timed] = PAIRS.map(|pairs| {
            start.wait();
            let start = Instant::now();
            work(index, pairs);
            start.elapsed().as_secs_f64() * 1e9 / pairs as f64
        });
        timed
    };
    // Index 0 runs on the main thread. With one thread no other is started, so a malloc can keep its
    // single-threaded fast paths.
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads)
            .map(|index| scope.spawn(move || run(index)))
            .collect();
        let first = run(0);
        others
            .into_iter()
            .map(|other| other.join().expect("it finishes"))
            .fold(first, f64::max)
    })
}

/// Allocates a block, and writes its first `WRITTEN` bytes. Its first word is `stamp`.
#[inline(always)]
fn alloc_and_write<A: Allocator, const WRITTEN: usize>(size: usize, stamp: usize) -> *mut u8 {
    let block = A::alloc(size);
    assert!(!block.is_null(), "out of memory");
    // SAFETY: the block is ours, aligned, and at least `WRITTEN` bytes long.
    unsafe {
        if WRITTEN > 8 {
            block.write_bytes(stamp as u8, WRITTEN);
        }
        block.cast::<usize>().write_volatile(stamp);
    }
    block
}

/// Allocates an object for each slot, and then frees them all.
#[inline(always)]
fn cycle<A: Allocator, const WRITTEN: usize>(held: &mut [*mut u8]) {
    // SAFETY: the slots are references, and each block is freed once.
    unsafe {
        for (index, slot) in held.iter_mut().enumerate() {
            (&raw mut *slot).write_volatile(alloc_and_write::<A, WRITTEN>(OBJECT_BYTES, index));
        }
        for slot in held {
            A::free((&raw const *slot).read_volatile(), OBJECT_BYTES);
        }
    }
}

/// The nanoseconds for a pair, while each of `threads` threads allocates `size` objects and then frees
/// them, over and over.
pub fn batch<A: Allocator, const WRITTEN: usize>(size: usize, threads: usize) -> f64 {
    time(threads, |_, pairs| {
        // On the stack, so that two threads share no cache line.
        let held = &mut [null_mut(); 1_000][..size];
        for _ in 0..pairs / size {
            cycle::<A, WRITTEN>(held);
        }
    })
}

/// The nanoseconds for a pair, while one thread allocates objects and another frees them. They pass
/// through a ring buffer, `size` at a time.
pub fn producer_consumer<A: Allocator>(size: usize) -> f64 {
    const SLOTS: usize = 4_096;
    #[repr(align(128))]
    struct Count(AtomicUsize);
    static RING: [AtomicPtr<u8>; SLOTS] = [const { AtomicPtr::new(null_mut()) }; _];
    /// How many objects the producer and the consumer have each handled.
    static COUNTS: [Count; 2] = [const { Count(AtomicUsize::new(0)) }; _];

    time(2, |side, pairs| {
        // Side 0 is the producer, which may be a whole ring ahead of the consumer. The consumer may not
        // be ahead at all. `seen` is the other side's count when it was last read.
        let (own, other) = (&COUNTS[side].0, &COUNTS[1 - side].0);
        let (start, lead) = (own.load(Relaxed), [SLOTS, 0][side]);
        let mut seen = 0;
        for first in (start..start + pairs).step_by(size) {
            while first + size > seen + lead {
                spin_loop();
                seen = other.load(Acquire);
            }
            for number in first..first + size {
                let slot = &RING[number % SLOTS];
                if side == 0 {
                    slot.store(alloc_and_write::<A, 8>(OBJECT_BYTES, number), Relaxed);
                    continue;
                }
                let block = slot.load(Relaxed);
                // SAFETY: the producer wrote it, and does not use it again.
                unsafe {
                    assert!(
                        block.cast::<usize>().read() == number,
                        "an object was allocated twice"
                    );
                    A::free(block, OBJECT_BYTES);
                }
            }
            own.store(first + size, Release);
        }
    })
}

/// The nanoseconds to free a random one of `live` blocks, and allocate another of a random size.
pub fn mixed<A: Allocator>(live: usize) -> f64 {
    let mut random = fastrand::Rng::with_seed(1);
    // A step is a block to replace and its new size. Sizes of 8 to 16 bytes are as likely as 16 to
    // 32, and so on up to 2,048.
    let mut step = || {
        let min_size = 8 << random.u32(..8);
        (
            random.u32(..live as u32),
            random.u32(min_size..=2 * min_size),
        )
    };
    let steps: Vec<_> = (0..PAIRS[1]).map(|_| step()).collect();
    let block = |_| {
        let size = step().1 as usize;
        (
            AtomicPtr::new(alloc_and_write::<A, 8>(size, 0)),
            AtomicUsize::new(size),
        )
    };
    let blocks: Vec<_> = (0..live).map(block).collect();
    time(1, |_, pairs| {
        for &(victim, new_size) in &steps[steps.len() - pairs..] {
            let (block, size) = &blocks[victim as usize];
            // SAFETY: it is live, and is replaced at once.
            unsafe { A::free(block.load(Relaxed), size.load(Relaxed)) };
            block.store(alloc_and_write::<A, 8>(new_size as usize, 0), Relaxed);
            size.store(new_size as usize, Relaxed);
        }
    })
}

/// The MiB that stay resident after each of `threads` live threads has allocated and freed 64 objects.
pub fn crowd<A: Allocator>(threads: usize) -> f64 {
    growth_in_crowd(threads, || cycle::<A, OBJECT_BYTES>(&mut [null_mut(); 64])) as f64 / MIB
}

/// The MiB that stay resident after `mib` MiB of objects are allocated, freed and reclaimed.
pub fn burst<A: Allocator>(mib: usize) -> f64 {
    let mut held = black_box(vec![std::ptr::dangling_mut(); (mib << 20) / OBJECT_BYTES]);
    let start = resident_bytes();
    cycle::<A, OBJECT_BYTES>(&mut held);
    A::reclaim();
    resident_bytes().saturating_sub(start) as f64 / MIB
}
