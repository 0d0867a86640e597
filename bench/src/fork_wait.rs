//! David Schultz's experiment of 2004 on the task table: fork, exit and reap, among many sleeping
//! children of the same parent.

use std::hint::black_box;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use throng_task::*;
use throng_testkit::CountingAllocator;

use crate::harness::field::{self, Entrant};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{self, Comparison, Report, TIME};
use crate::harness::rounds::Effort;
use crate::strategies::{self, Manner, Visitor};

const SIZES: [usize; 5] = [100, 1_000, 10_000, 100_000, 1_000_000];
/// Past this, a strategy that searches takes milliseconds for each fork.
const MOST_SEARCHED: usize = 100_000;
/// The least that one sample of the mean lasts.
const SPELL: Duration = Duration::from_millis(30);
/// Cycles timed one by one for each sample of the tail: by a strategy that remembers, and by one
/// that searches, which gives none at its largest size.
const SINGLES: [usize; 2] = [50_000, 2_000];

struct Bare<S>(PhantomData<S>);

impl<S: Strategy> Host for Bare<S> {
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

struct Family<S: Strategy> {
    table: Table<Bare<S>>,
    parent: ThreadHandle,
}

impl<S: Strategy> Family<S> {
    fn childless(ids: S) -> Result<Self, Error> {
        let mut table = Table::new(ids, (), (), ())?;
        let new = table.reserve_parentless(Uid(0))?;
        let parent = table.commit_process(new, (), CpuClock::new())?;
        Ok(Self { table, parent })
    }

    /// Goes once through a range of twice `size`, and keeps children on a random `size` of its numbers.
    fn new(new_ids: fn(Bounds) -> S, size: usize) -> Result<Self> {
        let limit = (2 * size).max(Bounds::PIDS.limit() as usize);
        let mut family =
            Self::childless(new_ids(Bounds::new(Bounds::PIDS.floor(), limit as u32)?))?;
        let (mut random, mut wanted) = (fastrand::Rng::with_seed(1), size);
        for left in (1..limit - 1).rev() {
            let new = family.table.reserve_process(family.parent, Fork::new())?;
            if random.usize(..left) < wanted {
                family
                    .table
                    .commit_process(new, (), CpuClock::new())
                    .map_err(Error::from)?;
                wanted -= 1;
            } else {
                family.table.abort_process(new);
            }
        }
        Ok(family)
    }

    /// Every call that a kernel makes for `fork`, `_exit` and `wait`.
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
        let (start, mut cycles) = (Instant::now(), 0);
        while start.elapsed() < SPELL {
            let batch = (cycles / 4 + 1).min(4096);
            (0..batch).try_for_each(|_| self.cycle())?;
            cycles += batch;
        }
        Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(cycles))
    }

    /// It includes one reading of the clock.
    fn tail_ns(&mut self, singles: usize) -> Result<f64> {
        let (mut times, mut last) = (vec![Duration::MAX; singles], Instant::now());
        for time in &mut times {
            self.cycle()?;
            let now = Instant::now();
            (*time, last) = (now - last, now);
        }
        Ok(times
            .select_nth_unstable(singles - singles / 1000)
            .1
            .as_secs_f64()
            * 1e9)
    }
}

struct Crowds {
    size: usize,
    entrants: Vec<Result<Entrant<2>>>,
}

impl Visitor for Crowds {
    fn visit<S: Strategy + 'static>(
        &mut self,
        subject: &'static str,
        manner: Manner,
        new: fn(Bounds) -> S,
    ) {
        let (size, is_quick) = (self.size, manner == Manner::Remembers);
        let (has_tail, singles) = (
            is_quick || size < MOST_SEARCHED,
            SINGLES[usize::from(!is_quick)],
        );
        if is_quick || size <= MOST_SEARCHED {
            self.entrants.push(Family::new(new, size).map(|mut family| {
                let sample = move || {
                    Ok([
                        Some(family.mean_ns()?),
                        has_tail.then(|| family.tail_ns(singles)).transpose()?,
                    ])
                };
                Entrant {
                    subject,
                    size,
                    sample: Box::new(sample),
                }
            }));
        }
    }
}

/// The heap that each of a million tasks takes, with its number and its share of every index.
fn memory(
    case: &str,
    add: impl Fn(&mut Table<Bare<Bitmap>>, ThreadHandle) -> Result<ThreadHandle, Error>,
) -> Result<Comparison> {
    const TASKS: usize = 1_000_000;
    let Family { mut table, parent } = Family::childless(Bitmap::new(Bounds::MAX_PIDS))?;
    let (added, usage) = CountingAllocator::measure(|| {
        (0..TASKS).try_for_each(|_| add(&mut table, parent).map(drop))
    });
    added?;
    Ok(Comparison::alone(
        case,
        TASKS,
        ("memory", "bytes"),
        [usage.net() as f64 / TASKS as f64],
    ))
}

pub fn run(options: &Options) -> Result<Report> {
    let names = options.select(SIZES.map(|size| format!("cycle, {size}")).into())?;
    let progress = Progress::new(1);
    let mut crowds = Crowds {
        size: 0,
        entrants: Vec::new(),
    };
    for size in SIZES
        .into_iter()
        .filter(|size| names.contains(&format!("cycle, {size}")))
    {
        progress.show(&format!("starting {size} children"));
        crowds.size = size;
        strategies::for_each(&mut crowds);
    }
    let entrants = crowds.entrants.into_iter().collect::<Result<_>>()?;
    let effort = Effort {
        rounds: if options.quick { 11 } else { 41 },
        time: Duration::ZERO,
    };
    let mut comparisons = field::compare(
        "cycle",
        [(TIME, "ns"), ("p99.9", "ns")],
        entrants,
        effort,
        &progress,
    )?;
    comparisons.extend(field::growth(&comparisons, 2.0));

    let thread = memory("thread", |table, creator| {
        let new = table.reserve_thread(creator, None)?;
        Ok(table.commit_thread(new, ())?)
    })?;
    comparisons.push(Comparison {
        target: Some(report::Target::AtMost(256.0)),
        ..thread
    });
    comparisons.push(memory("process", |table, creator| {
        let new = table.reserve_process(creator, Fork::new())?;
        Ok(table.commit_process(new, (), CpuClock::new())?)
    })?);
    let about = vec![
        "cycle: fork, exit and wait for any child, beside SIZE sleeping children on random PIDs"
            .into(),
        format!(
            "The range is 2 x SIZE, and 32,768 at least. Strategies that search stop at {MOST_SEARCHED}"
        ),
    ];
    Ok(Report {
        about,
        comparisons,
        left_out: Vec::new(),
    })
}
