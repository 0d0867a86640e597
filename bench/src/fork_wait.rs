//! David Schultz's experiment of 2004, rerun on `throng-task`'s in-memory process table. It times a
//! *cycle*, which is a fork, an exit and a wait, while the parent has many other children. The subjects
//! are the PID allocation [`strategies`].

use std::hint::black_box;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use throng_task::*;
use throng_testkit::CountingAllocator;

use crate::harness::by_size::{self, Sampler};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{self, Comparison, Report, TIME};
use crate::harness::rounds::{self, Budget};
use crate::strategies::{self, Lookup, Visitor};

const SIZES: [usize; 5] = [100, 1_000, 10_000, 100_000, 1_000_000];
/// With more children than this, a [`Lookup::Searching`] strategy takes milliseconds for each fork.
const MAX_SEARCHING_SIZE: usize = 100_000;
/// One sample of the mean time runs cycles for at least this long.
const MIN_SAMPLE_TIME: Duration = Duration::from_millis(30);
/// How many cycles are timed individually for one sample of the 99.9th percentile: for an indexed
/// strategy, and for a searching strategy. At [`MAX_SEARCHING_SIZE`] a searching strategy is too slow
/// for the percentile to be measured.
const TAIL_CYCLES: [usize; 2] = [50_000, 2_000];

/// A host that stores no data of its own in the table, and allocates PIDs with the strategy `S`.
struct MinimalHost<S>(PhantomData<S>);

impl<S: Strategy> Host for MinimalHost<S> {
    type Ids = S;
    type Thread = ();
    type Process = CpuClock;
    type Group = ();
    type Session = ();
    type Namespace = ();

    fn clock(process: &CpuClock) -> &CpuClock {
        process
    }
}

/// A task table, and the parent that forks in it.
struct Workload<S: Strategy> {
    table: Table<MinimalHost<S>>,
    parent: ThreadHandle,
}

impl<S: Strategy> Workload<S> {
    fn childless(ids: S) -> Result<Self, Error> {
        let mut table = Table::new(ids, (), (), ())?;
        let new = table.reserve_parentless(Uid(0))?;
        let parent = table.commit_process(new, (), CpuClock::new())?;
        Ok(Self { table, parent })
    }

    /// Creates a parent with `size` children on random PIDs. The range of PIDs is twice `size`, and at
    /// least 32,768. Each PID is reserved in turn, and then either given to a child or released.
    fn new(new_ids: fn(Bounds) -> S, size: usize) -> Result<Self> {
        let limit = (2 * size).max(Bounds::PIDS.limit() as usize);
        let mut workload =
            Self::childless(new_ids(Bounds::new(Bounds::PIDS.floor(), limit as u32)?))?;
        let (mut random, mut wanted) = (fastrand::Rng::with_seed(1), size);
        for pids_left in (1..limit - 1).rev() {
            let new = workload
                .table
                .reserve_process(workload.parent, Fork::new())?;
            if random.usize(..pids_left) < wanted {
                workload
                    .table
                    .commit_process(new, (), CpuClock::new())
                    .map_err(Error::from)?;
                wanted -= 1;
            } else {
                workload.table.abort_process(new);
            }
        }
        Ok(workload)
    }

    /// Makes every call to the table that a kernel would make for `fork`, `_exit` and `wait`.
    #[inline(never)]
    fn cycle(&mut self) -> Result<()> {
        let (table, notify) = (&mut self.table, |event: Event<'_, _>| _ = black_box(event));
        let new = table.reserve_process(self.parent, Fork::new())?;
        let pid = new.pid_for_creator();
        let child = table
            .commit_process(new, (), CpuClock::new())
            .map_err(Error::from)?;
        table.finish_exit(child, Exit::Code(0), notify)?;
        while table.release_next(notify).is_some() {}
        match table.wait(self.parent, Target::Any, WaitOptions::EXITED, notify)? {
            Waited::Found(report) if report.pid == pid => Ok(()),
            other => bail!("waiting for {pid} gave {other:?}"),
        }
    }

    fn mean_ns(&mut self) -> Result<f64> {
        rounds::mean_ns(MIN_SAMPLE_TIME, |cycles| {
            (0..cycles).try_for_each(|_| self.cycle())
        })
    }

    /// The 99.9th percentile of the time of a cycle, which includes one reading of the clock.
    fn tail_ns(&mut self, cycles: usize) -> Result<f64> {
        let (mut times, mut last) = (vec![Duration::MAX; cycles], Instant::now());
        for time in &mut times {
            self.cycle()?;
            let now = Instant::now();
            (*time, last) = (now - last, now);
        }
        Ok(times
            .select_nth_unstable(cycles - cycles / 1000)
            .1
            .as_secs_f64()
            * 1e9)
    }
}

/// The cycle with the default strategy, for [`crate::kernel`] to time beside a peer.
pub fn cycle_with_bitmap(size: usize) -> Result<impl FnMut() -> Result<()> + Send> {
    let mut workload = Workload::new(Bitmap::new, size)?;
    Ok(move || workload.cycle())
}

/// Collects a sampler for each strategy that it visits, at the current `size`.
struct Samplers {
    size: usize,
    samplers: Vec<Result<Sampler<2>>>,
}

impl Visitor for Samplers {
    fn visit<S: Strategy + 'static>(
        &mut self,
        subject: &'static str,
        lookup: Lookup,
        new: fn(Bounds) -> S,
    ) {
        let (size, is_indexed) = (self.size, lookup == Lookup::Indexed);
        let (has_tail, cycles) = (
            is_indexed || size < MAX_SEARCHING_SIZE,
            TAIL_CYCLES[usize::from(!is_indexed)],
        );
        if is_indexed || size <= MAX_SEARCHING_SIZE {
            self.samplers
                .push(Workload::new(new, size).map(|mut workload| {
                    let sample = move || {
                        Ok([
                            Some(workload.mean_ns()?),
                            has_tail.then(|| workload.tail_ns(cycles)).transpose()?,
                        ])
                    };
                    Sampler {
                        subject,
                        size,
                        sample: Box::new(sample),
                    }
                }));
        }
    }
}

/// Adds a million tasks with `add`, and reports the bytes allocated for each. That includes the task's
/// share of the PID allocator and of the table's indexes.
fn memory(
    case: &str,
    add: impl Fn(&mut Table<MinimalHost<Bitmap>>, ThreadHandle) -> Result<ThreadHandle, Error>,
) -> Result<Comparison> {
    const TASKS: usize = 1_000_000;
    let Workload { mut table, parent } = Workload::childless(Bitmap::new(Bounds::MAX_PIDS))?;
    let (added, usage) = CountingAllocator::measure(|| {
        (0..TASKS).try_for_each(|_| add(&mut table, parent).map(drop))
    });
    added?;
    Ok(Comparison::of_ours(
        case,
        TASKS,
        ("memory", "bytes"),
        [usage.net() as f64 / TASKS as f64],
    ))
}

pub fn run(options: &Options) -> Result<Report> {
    let names = options.select(SIZES.map(|size| format!("cycle, {size}")).into())?;
    let progress = Progress::new(1);
    let mut collected = Samplers {
        size: 0,
        samplers: Vec::new(),
    };
    for size in SIZES
        .into_iter()
        .filter(|size| names.contains(&format!("cycle, {size}")))
    {
        progress.show(&format!("starting {size} children"));
        collected.size = size;
        strategies::for_each(&mut collected);
    }
    let samplers = collected.samplers.into_iter().collect::<Result<_>>()?;
    let budget = Budget {
        rounds: if options.quick { 11 } else { 41 },
        time: Duration::ZERO,
    };
    let mut comparisons = by_size::compare(
        "cycle",
        [(TIME, "ns"), ("p99.9", "ns")],
        samplers,
        budget,
        &progress,
    )?;
    comparisons.extend(by_size::growth(&comparisons, 2.0));

    let thread = memory("thread", |table, creator| {
        let new = table.reserve_thread(creator, None)?;
        Ok(table.commit_thread(new, ())?)
    })?;
    comparisons.push(thread.with_target(Some(report::Target::AtMost(256.0))));
    comparisons.push(memory("process", |table, creator| {
        let new = table.reserve_process(creator, Fork::new())?;
        Ok(table.commit_process(new, (), CpuClock::new())?)
    })?);
    let about = vec![
        "cycle: fork, exit and wait for any child, beside SIZE sleeping children on random PIDs"
            .into(),
        format!(
            "The range is 2 x SIZE, and 32,768 at least. Strategies that search stop at {MAX_SEARCHING_SIZE}"
        ),
    ];
    Ok(Report {
        about,
        comparisons,
        left_out: Vec::new(),
    })
}
