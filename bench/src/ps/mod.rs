//! `throng ps` against procps, as whole processes, on crowds of sleeping tasks.
//!
//! The harness becomes PID 1 of a private namespace, so a listing holds only the crowd, the harness
//! and `ps` itself. One crowd lives at a time. An ordinary user owns it, and both that user and root
//! list it.

mod cases;
mod measure;

use std::time::Duration;

use anyhow::{Context, Result};
use throng_testkit::{Namespace, Shape};

pub use self::cases::TARGET_SIZE;
use self::cases::{Case, MIXED_PROCESSES};
use crate::harness::crowd;
use crate::harness::options::Options;
use crate::harness::procps::{Procps, Subjects};
use crate::harness::program::Runner;
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Report};
use crate::harness::rounds::Effort;
use crate::harness::user::within_reach;

/// Runs the benchmark. It returns inside the namespace.
pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    let cases = choose_cases(options, &mut report)?;
    let procps = Procps::find("ps")?;
    let throng = options.throng()?;
    report.about = vec![
        format!(
            "Against {}: whole processes, output to a pipe",
            procps.version
        ),
        format!(
            "A crowd has SIZE tasks: in 1 process (threads), in {MIXED_PROCESSES} (mixed) \
             or one in each (processes)"
        ),
    ];

    let namespace = crowd::enter_namespace()?;
    let mut bench = Bench {
        subjects: Subjects::install(&namespace, &throng, &procps)?,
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

fn choose_cases(options: &Options, report: &mut Report) -> Result<Vec<Case>> {
    let mut cases = cases::all();
    cases.retain(|case| !options.quick || case.in_quick_run());
    within_reach(options.select(cases)?, |case| case.caller, report)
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
            let programs = self.subjects.programs(case.listing.args(&pid));
            let (runner, effort) = (&mut self.runner, effort(self.options, case));
            let compare = || {
                // Whoever first opens a task's files in `/proc` pays for making their inodes.
                if index == 0 {
                    for program in &programs {
                        runner.time(program)?;
                    }
                }
                measure::compare(runner, case, &programs, effort)
            };
            let measured = case.caller.run(compare);
            comparisons.extend(measured.with_context(|| case.to_string())?);
            self.progress.advance();
        }
        self.progress.show("ending the crowd");
        Ok(comparisons)
    }
}

fn effort(options: &Options, case: Case) -> Effort {
    let (rounds, ms) = match (options.quick, case.layout.tasks) {
        // Fourteen of these must fit in the minute, even where procps takes over a second a run.
        (true, _) if case.is_headline() => (2, 1_800),
        (true, _) => (2, 120),
        // Beside a crowd this large, stalls are common enough to move the median of a few.
        (false, TARGET_SIZE) => (15, 500),
        (false, _) => (5, 500),
    };
    let time = Duration::from_millis(ms);
    Effort { rounds, time }
}
