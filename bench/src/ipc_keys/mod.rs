//! Guillaume Knispel's experiment of 2017: `semget` creates a semaphore set for each of N keys, and the
//! same calls then look the keys up. A third case, *churn*, removes random sets and creates new ones.

mod registries;

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use throng_testkit::Namespace;

use self::registries::{Heap, Kernel, Registry, Scan, Shared};
use crate::harness::by_size::{self, Sampler};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, OURS, Report, SHARED_STORE, TIME, Target};
use crate::harness::rounds::Budget;

const SIZES: [usize; 13] = [
    1, 2, 4, 10, 16, 32, 64, 100, 1_000, 10_000, 31_900, 100_000, 1_000_000,
];
/// The largest size for the peers. Linux's default limit on semaphore sets is 32,000, and at this size
/// the linear scan already takes seconds.
const MAX_PEER_SIZE: usize = 31_900;
const FIRST_KEY: i32 = 0x42_4242;
/// Small sizes are repeated until they make this many calls.
const MIN_CALLS: usize = 4_000;

const SLOWEST: &str = "slowest call";
const CASES: [&str; 3] = ["create", "lookup", "churn"];

pub fn run(options: &Options) -> Result<Report> {
    let is_wanted = |size: &usize| !options.quick || *size <= 1_000 || *size == MAX_PEER_SIZE;
    let sizes = options.select(SIZES.into_iter().filter(is_wanted).collect())?;
    let _namespace = Namespace::enter()
        .context("cannot create a private namespace (run as root, or allow user namespaces)")?;
    // SAFETY: it takes no pointer.
    let is_private = unsafe { libc::unshare(libc::CLONE_NEWIPC) } == 0;
    ensure!(is_private, "cannot create a private IPC namespace");

    let mut samplers = Vec::new();
    for size in sizes {
        samplers.extend([
            sampler::<Heap>(OURS, size),
            sampler::<Shared>(SHARED_STORE, size),
        ]);
        if size <= MAX_PEER_SIZE {
            samplers.extend([
                sampler::<Kernel>("kernel", size),
                sampler::<Scan>("linear scan", size),
            ]);
        }
    }
    let budget = Budget {
        rounds: if options.quick { 3 } else { 7 },
        time: Duration::ZERO,
    };
    // One sample measures all three cases, so they are passed as six quantities: each case's mean in
    // ns, and then each case's slowest call in us. The loop below moves the names back to `case`.
    let quantities =
        std::array::from_fn::<_, 6, _>(|index| (CASES[index % 3], ["ns", "us"][index / 3]));
    let mut comparisons =
        by_size::compare("keys", quantities, samplers, budget, &Progress::new(1))?;
    for comparison in &mut comparisons {
        let quantity = if comparison.unit == "ns" {
            TIME
        } else {
            SLOWEST
        };
        comparison.case = std::mem::replace(&mut comparison.quantity, quantity.into());
    }
    comparisons.extend(lookup_growth(&comparisons));

    let about = [
        "throng is the heap store; times are of one call; ratios are to the better of the kernel and the scan",
        "create: semget(0x424242 + i, 1, IPC_CREAT | 0600) for SIZE new keys",
        "lookup: the same calls again",
        "churn: among SIZE keys, remove a random one and create another",
    ];
    Ok(Report {
        about: about.map(Into::into).into(),
        comparisons,
        ..Report::default()
    })
}

/// The time of a look-up among 31,900 keys divided by that among 100, for each of throng's two subjects.
fn lookup_growth(comparisons: &[Comparison]) -> Vec<Comparison> {
    let factor = |subject: &str| {
        let [few, many] = [100, MAX_PEER_SIZE].map(|size| {
            let found = comparisons.iter().find(|found| {
                (&*found.case, &*found.quantity, found.size) == ("lookup", TIME, size)
            });
            found?
                .subjects()
                .find(|(name, _)| *name == subject)
                .map(|(_, measurement)| measurement.value.median)
        });
        Some(many? / few?)
    };
    let compare = |(subject, case)| {
        let growth = Comparison::of_ours(
            case,
            MAX_PEER_SIZE,
            ("time over that at 100", "x"),
            [factor(subject)?],
        );
        Some(growth.with_target(Some(Target::AtMost(3.0))))
    };
    [
        (OURS, "lookup"),
        (SHARED_STORE, "lookup in the shared store"),
    ]
    .into_iter()
    .filter_map(compare)
    .collect()
}

/// A sampler of each case's mean time, and then of each case's slowest call. The slowest calls come
/// from a second pass, because reading the clock after every call would distort the means.
fn sampler<R: Registry>(subject: &'static str, size: usize) -> Sampler<6> {
    let sample = move || {
        let (means, slowest) = (pass::<R, false>(size)?, pass::<R, true>(size)?);
        Ok(std::array::from_fn(|index| {
            Some(if index < 3 {
                means[index]
            } else {
                slowest[index - 3] / 1e3
            })
        }))
    };
    Sampler {
        subject,
        size,
        sample: Box::new(sample),
    }
}

/// Times calls. With `EACH_CALL` it reads the clock after every call, and reports the slowest.
/// Otherwise it reports the mean.
#[derive(Default)]
struct Stopwatch<const EACH_CALL: bool> {
    total: Duration,
    slowest: Duration,
    calls: usize,
}

impl<const EACH_CALL: bool> Stopwatch<EACH_CALL> {
    fn time(&mut self, calls: usize, mut call: impl FnMut(usize) -> Result<()>) -> Result<()> {
        let start = Instant::now();
        let mut last = start;
        for index in 0..calls {
            call(index)?;
            if EACH_CALL {
                let now = Instant::now();
                self.slowest = self.slowest.max(now - std::mem::replace(&mut last, now));
            }
        }
        self.total += start.elapsed();
        self.calls += calls;
        Ok(())
    }

    fn nanoseconds(&self) -> f64 {
        1e9 * if EACH_CALL {
            self.slowest.as_secs_f64()
        } else {
            self.total.as_secs_f64() / self.calls as f64
        }
    }
}

/// Runs the three cases, starting with no keys, and returns the nanoseconds for each.
fn pass<R: Registry, const EACH_CALL: bool>(size: usize) -> Result<[f64; 3]> {
    R::with(|registry| {
        let [mut create, mut lookup, mut churn] =
            [(); 3].map(|()| Stopwatch::<EACH_CALL>::default());
        let (mut ids, repeats) = (vec![0; size], MIN_CALLS.div_ceil(size));
        for repeat in 0..repeats {
            if repeat > 0 {
                ids.iter().try_for_each(|&id| registry.remove(id))?;
            }
            create.time(size, |index| {
                registry
                    .get(FIRST_KEY + index as i32)
                    .map(|id| ids[index] = id)
            })?;
        }

        let mut index = 0;
        lookup.time(size * repeats, |_| {
            ensure!(
                registry.get(black_box(FIRST_KEY + index as i32))? == ids[index],
                "a key found another id"
            );
            index = if index + 1 == size { 0 } else { index + 1 };
            Ok(())
        })?;

        let (mut random, mut victim) = (fastrand::Rng::with_seed(1), 0);
        churn.time(MIN_CALLS, |turn| {
            if turn % 2 == 0 {
                victim = random.usize(..size);
                return registry.remove(ids[victim]);
            }
            registry
                .get(FIRST_KEY + (size + turn) as i32)
                .map(|id| ids[victim] = id)
        })?;
        registry.clear(&ids)?;
        Ok([create, lookup, churn].map(|stopwatch| stopwatch.nanoseconds()))
    })
}
