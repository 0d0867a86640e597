//! Hubertus Franke's experiment of 2002, with every strategy. Among a fixed number of tasks, it deletes
//! a *batch* of random tasks and allocates as many PIDs, ten times over. Only the allocations are
//! timed.

use std::time::{Duration, Instant};

use anyhow::Result;
use throng_id::{Bounds, InUse, Strategy};

use crate::harness::by_size::{self, Sampler};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, TIME};
use crate::harness::rounds::Budget;
use crate::strategies::{self, Lookup, Visitor};

/// Pairs of a number of tasks and a batch size. They are Franke's, with two more near where the
/// strategies `Retry` and `Sweep` take the same time.
pub const ROWS: [(usize, usize); 11] = [
    (100, 50),
    (2_000, 1_000),
    (10_000, 1_000),
    (15_000, 1_000),
    (20_000, 1_000),
    (23_000, 1_000),
    (26_000, 1_000),
    (30_000, 1_000),
    (32_000, 50),
    (32_700, 50),
    (32_767, 1),
];
const BATCHES: usize = 10;

/// Whether a row is run under `--quick`.
pub fn is_quick((tasks, _): (usize, usize)) -> bool {
    tasks <= 10_000 || tasks == 32_000
}

/// Each task has a PID, a TGID, a process group and a session, and a search examines all four. Here
/// the four are equal.
struct Tasks(Vec<[u32; 4]>);

impl InUse for Tasks {
    fn numbers(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flatten().copied()
    }

    /// Searches from the end, because a task is moved there before its number is released.
    fn contains(&self, number: u32) -> bool {
        self.0.iter().rev().any(|task| task.contains(&number))
    }

    fn count(&self) -> usize {
        self.0.len()
    }
}

struct Experiment<S> {
    ids: S,
    tasks: Tasks,
    random: fastrand::Rng,
}

impl<S: Strategy> Experiment<S> {
    /// Starts like a host with a long uptime: the tasks have random numbers, in random order.
    fn new(ids: S, size: usize) -> Result<Self> {
        let mut experiment = Self {
            ids,
            tasks: Tasks(Vec::new()),
            random: fastrand::Rng::with_seed(1),
        };
        let all = Bounds::PIDS.limit() as usize - 1;
        experiment.allocate(all)?;
        experiment.random.shuffle(&mut experiment.tasks.0);
        experiment.delete(all - size, 0)?;
        Ok(experiment)
    }

    fn allocate(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let number = self.ids.allocate(&self.tasks)?;
            self.tasks.0.push([number; 4]);
        }
        Ok(())
    }

    /// Deletes `count` random tasks whose numbers are at least `min_pid`.
    fn delete(&mut self, count: usize, min_pid: u32) -> Result<()> {
        let left = self.tasks.0.len() - count;
        // Loop while more than `left` tasks remain.
        while let [.., _] = self.tasks.0[left..] {
            let (victim, last) = (
                self.random.usize(..self.tasks.0.len()),
                self.tasks.0.len() - 1,
            );
            if self.tasks.0[victim][0] >= min_pid {
                self.tasks.0.swap(victim, last);
                self.ids.release(self.tasks.0[last][0], &self.tasks)?;
                self.tasks.0.pop();
            }
        }
        Ok(())
    }

    /// Returns the mean nanoseconds for an allocation, and how many searches for free numbers the
    /// strategy made in all.
    fn run(mut self, batch: usize) -> Result<[Option<f64>; 2]> {
        let (mut spent, before) = (Duration::ZERO, self.ids.searches());
        for _ in 0..BATCHES {
            // A number below the floor would never be allocated again.
            self.delete(batch, Bounds::PIDS.floor())?;
            let start = Instant::now();
            self.allocate(batch)?;
            spent += start.elapsed();
        }
        let each = spent.as_secs_f64() * 1e9 / (BATCHES * batch) as f64;
        Ok([Some(each), Some((self.ids.searches() - before) as f64)])
    }
}

/// Collects a sampler for each strategy, for one of [`ROWS`].
struct Row {
    size: usize,
    batch: usize,
    samplers: Vec<Sampler<2>>,
}

impl Visitor for Row {
    fn visit<S: Strategy + 'static>(
        &mut self,
        subject: &'static str,
        _: Lookup,
        new: fn(Bounds) -> S,
    ) {
        let (size, batch) = (self.size, self.batch);
        let sample = Box::new(move || Experiment::new(new(Bounds::PIDS), size)?.run(batch));
        self.samplers.push(Sampler {
            subject,
            size,
            sample,
        });
    }
}

pub fn measure(
    size: usize,
    batch: usize,
    options: &Options,
    progress: &Progress,
) -> Result<Vec<Comparison>> {
    let mut row = Row {
        size,
        batch,
        samplers: Vec::new(),
    };
    strategies::for_each(&mut row);
    let budget = Budget {
        rounds: if options.quick { 2 } else { 3 },
        time: Duration::ZERO,
    };
    let quantities = [(TIME, "ns"), ("searches", "count")];
    by_size::compare(
        &format!("replace {batch}"),
        quantities,
        row.samplers,
        budget,
        progress,
    )
}
