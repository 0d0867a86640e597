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
use crate::harness::options::Options;
use crate::harness::procps::{Procps, Subjects};
use crate::harness::program::{Program, Runner};
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Report};
use crate::harness::rounds::Budget;
use crate::harness::user::runnable_cases;
use crate::harness::{binary, crowd};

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
    let static_throng = options.static_throng()?;
    if static_throng.is_none() && options.baseline.is_none() {
        report
            .left_out
            .push("the static binary (pass --throng-static PATH to have it)".into());
    }
    report.about = vec![
        format!(
            "{}: whole processes, output to a pipe",
            options.against(&procps.version)
        ),
        format!(
            "A crowd has SIZE tasks: in 1 process (threads), in {MIXED_PROCESSES} (mixed) \
             or one in each (processes; static if their program is statically linked)"
        ),
    ];

    let namespace = crowd::enter_namespace()?;
    let mut bench = Bench {
        subjects: Subjects::install(&namespace, &throng, &procps, options)?,
        static_throng: static_throng
            .map(|path| binary::install_static(&namespace, &path))
            .transpose()?,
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
    static_throng: Option<Program>,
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
        let crowd = crowd::start(
            &self.namespace,
            &mut lock,
            (shape, layout.linkage()),
            &self.progress,
        )?;
        let pid = crowd.pid().to_string();

        let mut comparisons = Vec::new();
        for (index, cases) in cases.chunk_by(|a, b| a.listing == b.listing).enumerate() {
            let case = cases[0];
            self.progress.show(&case.to_string());
            let programs = self.programs(case, &pid);
            let mut compare = || {
                // Warm up: the first open of a task's files in `/proc` has to create their inodes.
                if index == 0 {
                    for program in &programs {
                        case.caller.run(|| self.runner.time(program))?;
                    }
                }
                measure::compare(
                    &mut self.runner,
                    cases,
                    &programs,
                    budget(self.options, case),
                )
            };
            comparisons.extend(compare().with_context(|| case.to_string())?);
            cases.iter().for_each(|_| self.progress.advance());
        }
        self.progress.show("ending the crowd");
        Ok(comparisons)
    }

    /// The subjects of a case, where `pid` is one of the crowd's.
    fn programs(&self, case: Case, pid: &str) -> Vec<Program> {
        let args = case.listing.args(pid);
        let mut programs = self.subjects.programs(&args);
        if case.listing == Listing::OnePid {
            programs.extend(self.subjects.peer(measure::QUICK_PID, &["-q", pid]));
        }
        // The static binary differs only in how long it takes to start and exit.
        if case.listing == Listing::OnePid || case.layout.has_most_processes() {
            let args = [&["ps"], &args[..]].concat();
            programs.extend(
                self.static_throng
                    .iter()
                    .map(|throng| throng.with_args(&args)),
            );
        }
        programs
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
