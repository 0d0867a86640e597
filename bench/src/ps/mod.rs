//! `throng ps` against procps, as whole processes, on crowds of sleeping tasks.
//!
//! The benchmark becomes PID 1 of a private namespace, so `ps` lists only the crowd, the benchmark and
//! itself. Only one crowd exists at a time. An ordinary user owns it, and both that user and root list
//! it.

mod cases;
mod measure;

use std::time::Duration;

use anyhow::{Context, Result};
use throng_testkit::{Namespace, Shape};

use self::cases::{Case, Listing, MIXED_PROCESSES};
pub use self::cases::{NEVER_SLOWER, TARGET_SIZE};
use crate::harness::crowd;
use crate::harness::options::Options;
use crate::harness::procps::{Procps, Subjects};
use crate::harness::program::Runner;
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Report};
use crate::harness::rounds::Budget;
use crate::harness::user::runnable_cases;

/// The benchmark `ps`: the listings of every task.
pub fn run(options: &Options) -> Result<Report> {
    run_listings(options, |listing| listing != Listing::OnePid)
}

/// The benchmark `ps-pid`: the listing of one process.
pub fn run_one_pid(options: &Options) -> Result<Report> {
    run_listings(options, |listing| listing == Listing::OnePid)
}

/// Runs the cases whose command `is_wanted` accepts. It returns as PID 1 of a private namespace.
fn run_listings(options: &Options, is_wanted: fn(Listing) -> bool) -> Result<Report> {
    let mut report = Report::default();
    let mut cases = cases::all();
    cases.retain(|case| is_wanted(case.listing) && (!options.quick || case.in_quick_run()));
    let cases = runnable_cases(options.select(cases)?, |case| case.caller, &mut report)?;
    let procps = Procps::find("ps")?;
    let throng = options.throng()?;
    report.about = vec![
        format!(
            "{}: whole processes, output to a pipe",
            options.against(&procps.version)
        ),
        format!(
            "A crowd has SIZE tasks: in 1 process (threads), in {MIXED_PROCESSES} (mixed) \
             or one in each (processes)"
        ),
    ];

    let namespace = crowd::enter_namespace()?;
    let mut bench = Bench {
        subjects: Subjects::install(&namespace, &throng, &procps, options)?,
        namespace,
        options,
        runner: Runner::new()?,
        progress: Progress::new(cases.len()),
    };
    for on_one_crowd in cases.chunk_by(|a, b| a.layout == b.layout) {
        report.comparisons.extend(bench.measure(on_one_crowd)?);
    }
    Ok(report)
}

struct Bench<'a> {
    options: &'a Options,
    namespace: Namespace,
    subjects: Subjects,
    runner: Runner,
    progress: Progress,
}

impl Bench<'_> {
    /// Starts the crowd that `cases` share, measures them and ends it.
    fn measure(&mut self, cases: &[Case]) -> Result<Vec<Comparison>> {
        let layout = cases[0].layout;
        let shape = Shape {
            processes: layout.processes().try_into()?,
            threads: layout.threads_each().try_into()?,
        };
        let mut lock = crowd::lock(&self.progress)?;
        let crowd = crowd::start(&self.namespace, &mut lock, shape, &self.progress)?;
        let pid = crowd.pid().to_string();

        let mut comparisons = Vec::new();
        for (index, &case) in cases.iter().enumerate() {
            self.progress.show(&case.to_string());
            let mut programs = self.subjects.programs(&case.listing.args(&pid));
            if case.listing == Listing::OnePid {
                // procps's `ps -p` reads every process. Its `ps -q` reads only the ones named.
                programs.extend(self.subjects.peer("procps -q", &["-q", &pid]));
            }
            let (runner, budget) = (&mut self.runner, budget(self.options, case));
            let compare = || {
                // Warm up: the first open of a task's files in `/proc` has to create their inodes.
                if index == 0 {
                    for program in &programs {
                        runner.time(program)?;
                    }
                }
                measure::compare(runner, case, &programs, budget)
            };
            let measured = case.caller.run(compare);
            comparisons.extend(measured.with_context(|| case.to_string())?);
            self.progress.advance();
        }
        self.progress.show("ending the crowd");
        Ok(comparisons)
    }
}

fn budget(options: &Options, case: Case) -> Budget {
    let (rounds, ms) = match (options.quick, case.layout.tasks) {
        // `--baseline` runs no procps, so rounds are cheap, and it takes many to see a small difference.
        (_, TARGET_SIZE) if options.baseline.is_some() => (15, 2_000),
        _ if options.baseline.is_some() => (15, 500),
        // Under `--quick` a dozen such cases must fit in a minute, though procps takes a second a run.
        (true, _) if case.is_headline() => (2, 1_800),
        (true, _) => (2, 120),
        // With a crowd this large, stalls are common enough to move the median of only a few samples.
        (false, TARGET_SIZE) => (15, 500),
        (false, _) => (5, 500),
    };
    let time = Duration::from_millis(ms);
    Budget { rounds, time }
}
