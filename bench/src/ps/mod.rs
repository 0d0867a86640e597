//! `throng ps` against procps, as whole processes, on crowds of sleeping tasks.
//!
//! The harness becomes PID 1 of a private namespace, so a listing holds only the crowd, the harness
//! and `ps` itself. One crowd lives at a time. An ordinary user owns it, and both that user and root
//! list it.

mod cases;
mod measure;
mod subjects;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use throng_testkit::{Crowd, CrowdLock, Namespace, Shape};

use self::cases::{Caller, Case, MIXED_PROCESSES, TARGET_SIZE};
use self::subjects::{Procps, Subjects};
use crate::harness::options::Options;
use crate::harness::program::Runner;
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Report};
use crate::harness::rounds::Effort;
use crate::harness::user;

/// Runs the benchmark. It returns inside the namespace.
pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    let cases = choose_cases(options, &mut report)?;
    let procps = Procps::find()?;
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

    let namespace = Namespace::enter()
        .context("cannot create a private PID namespace (run as root, or allow user namespaces)")?;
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
    cases = options.select(cases)?;
    if !geteuid().is_root() {
        let as_root = cases
            .extract_if(.., |case| case.caller == Caller::Root)
            .count();
        ensure!(!cases.is_empty(), "every chosen case needs root");
        if as_root > 0 {
            report.left_out.push(format!(
                "the cases as root, {as_root} in all (run as root to have them)"
            ));
        }
    }
    Ok(cases)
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
        let size = format!("{} x {} tasks", shape.processes, shape.threads);
        self.progress
            .show(&format!("starting {size}, once no other crowd runs"));
        let mut lock = CrowdLock::acquire().context("cannot take the crowd lock")?;
        let crowd = Crowd::start(
            &self.namespace,
            &mut lock,
            shape,
            Some(user::ordinary_uid()),
        )
        .with_context(|| format!("cannot start a crowd of {size}"))?;
        let pid = crowd.pid().to_string();

        let mut comparisons = Vec::new();
        for (index, &case) in cases.iter().enumerate() {
            self.progress.show(&case.to_string());
            let programs = self.subjects.programs(case.listing.args(&pid));
            let (runner, effort) = (&mut self.runner, effort(self.options, case));
            let mut compare = || {
                // Whoever first opens a task's files in `/proc` pays for making their inodes.
                if index == 0 {
                    for program in &programs {
                        runner.time(program)?;
                    }
                }
                measure::compare(runner, case, &programs, effort)
            };
            let measured = match case.caller {
                Caller::Root => compare(),
                Caller::User => user::as_ordinary(compare),
            };
            comparisons.extend(measured.with_context(|| case.to_string())?);
            self.progress.advance();
        }
        self.progress.show(&format!("ending {size}"));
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
