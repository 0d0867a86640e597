//! The case *churn*, which frees a random PID and allocates one, over and over. It compares our default
//! allocator, `Bitmap`, with `bitmap-allocator`, a crate that Rust kernels use.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bitmap_allocator::{BitAlloc, BitAlloc64K};
use throng_id::{Bitmap, Bounds};

use crate::harness::by_size::{self, Sampler};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, OURS, TIME, Target};
use crate::harness::rounds::Budget;

const SIZES: [usize; 7] = [100, 1_000, 10_000, 26_000, 32_000, 32_400, 32_767];
const FLOOR: usize = Bounds::PIDS.floor() as usize;
const LIMIT: usize = Bounds::PIDS.limit() as usize;
/// How many times a sample frees a PID and allocates one: enough for PIDs to wrap around several times.
const PAIRS: usize = 200_000;

/// An allocator that returns the next free number after the last one it returned, and wraps around.
trait CyclicAllocator: 'static {
    fn alloc_id(&mut self) -> Option<u32>;
    fn free_id(&mut self, number: u32) -> bool;
}

impl CyclicAllocator for Bitmap {
    #[inline(always)]
    fn alloc_id(&mut self) -> Option<u32> {
        self.alloc().ok()
    }

    #[inline(always)]
    fn free_id(&mut self, number: u32) -> bool {
        self.free(number).is_ok()
    }
}

/// The smallest bitmap of `bitmap-allocator` that covers the range. On its own it would return the
/// lowest free number, so a cursor is added to make it cyclic.
struct Peer {
    free: Box<BitAlloc64K>,
    cursor: usize,
}

impl Peer {
    fn new() -> Self {
        let mut free = Box::<BitAlloc64K>::default();
        free.insert(1..LIMIT);
        Self { free, cursor: 1 }
    }
}

impl CyclicAllocator for Peer {
    #[inline(always)]
    fn alloc_id(&mut self) -> Option<u32> {
        let number = self
            .free
            .next(self.cursor)
            .or_else(|| self.free.next(FLOOR))?;
        self.free.remove(number..number + 1);
        self.cursor = number + 1;
        Some(number as u32)
    }

    #[inline(always)]
    fn free_id(&mut self, number: u32) -> bool {
        self.free.dealloc(number as usize)
    }
}

struct Churn<A> {
    ids: A,
    /// The allocated numbers at or above the floor.
    live: Vec<u32>,
    random: fastrand::Rng,
}

impl<A: CyclicAllocator> Churn<A> {
    /// Starts with `size` random numbers allocated. Numbers below the floor are among them only if
    /// `size` is too large for the rest of the range.
    fn new(mut ids: A, size: usize) -> Result<Self> {
        let all: Option<Vec<_>> = (1..LIMIT).map(|_| ids.alloc_id()).collect();
        let mut live = all.context("the range is short")?;
        let mut random = fastrand::Rng::with_seed(1);
        live.reverse();
        random.shuffle(&mut live[..LIMIT - FLOOR]);
        ensure!(
            live.drain(size..).all(|number| ids.free_id(number)),
            "a free failed"
        );
        live.truncate(LIMIT - FLOOR);

        let mut churn = Self { ids, live, random };
        // Warm up.
        churn.sample()?;
        Ok(churn)
    }

    /// Nanoseconds for one free and one allocation.
    fn sample(&mut self) -> Result<f64> {
        let victims: Vec<_> = (0..PAIRS)
            .map(|_| self.random.u16(..self.live.len() as u16))
            .collect();
        let start = Instant::now();
        for victim in victims {
            let number = &mut self.live[usize::from(victim)];
            ensure!(self.ids.free_id(*number), "a free failed");
            *number = self.ids.alloc_id().context("an allocation failed")?;
        }
        Ok(start.elapsed().as_secs_f64() * 1e9 / PAIRS as f64)
    }

    fn sampler(mut self, subject: &'static str, size: usize) -> Sampler<1> {
        Sampler {
            subject,
            size,
            sample: Box::new(move || Ok([Some(self.sample()?)])),
        }
    }
}

pub fn measure(options: &Options, progress: &Progress) -> Result<Vec<Comparison>> {
    let mut samplers = Vec::new();
    for size in SIZES {
        let (ours, peer) = (
            Churn::new(Bitmap::new(Bounds::PIDS), size)?,
            Churn::new(Peer::new(), size)?,
        );
        ensure!(ours.live == peer.live, "the two gave different numbers");
        samplers.extend([
            ours.sampler(OURS, size),
            peer.sampler("bitmap-allocator", size),
        ]);
    }
    let budget = Budget {
        rounds: if options.quick { 15 } else { 60 },
        time: Duration::ZERO,
    };
    let mut comparisons = by_size::compare("churn", [(TIME, "ns")], samplers, budget, progress)?;
    comparisons
        .iter_mut()
        .for_each(|comparison| comparison.target = Some(Target::Ratio(3.0)));
    comparisons.extend(by_size::growth(&comparisons, 3.0));
    Ok(comparisons)
}
