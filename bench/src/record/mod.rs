//! `throng record` beside atop, on 16,000 threads, and reading a day of its samples.

mod generated;
mod live;

use anyhow::{Context, Result, ensure};
use throng_testkit::{Linkage, Shape};

use crate::harness::crowd;
use crate::harness::options::Options;
use crate::harness::program::Program;
use crate::harness::progress::Progress;
use crate::harness::report::{OURS, Report};
use live::Subjects;

const USUAL: Shape = Shape {
    processes: 200,
    threads: 80,
};
const SHAPES: [Shape; 3] = [
    Shape {
        processes: 1,
        threads: 16_000,
    },
    USUAL,
    Shape {
        processes: 16_000,
        threads: 1,
    },
];

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Idle,
    /// A tenth of the threads wake between any two samples.
    TenthRuns,
    /// Processes and threads keep starting and ending beside the crowd.
    Churn,
    /// Reading a generated recording, in each of whose samples a tenth of the threads have run.
    Reading,
}

#[derive(Clone, Copy)]
struct Case(Shape, Work);

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let work = match self.1 {
            Work::Idle => "idle",
            Work::TenthRuns => "a tenth run",
            Work::Churn => "churn",
            Work::Reading => "reading",
        };
        write!(f, "{work}, {}", crowd::name(self.0, Linkage::Dynamic))
    }
}

/// Runs the benchmark. It returns as PID 1 of a private namespace.
pub fn run(options: &Options) -> Result<Report> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "the recorder needs BPF (run as root)"
    );
    let works = |shape| {
        let more = [Work::Churn, Work::Reading]
            .into_iter()
            .filter(move |_| shape == USUAL);
        [Work::Idle, Work::TenthRuns]
            .into_iter()
            .chain(more)
            .map(move |work| Case(shape, work))
    };
    let cases = options.select(SHAPES.into_iter().flat_map(works).collect())?;
    let ((atop, version), throng) = (live::find_atop()?, options.throng()?);
    let mut report = Report {
        about: vec![options.against(&format!("atop {version}"))],
        ..Report::default()
    };

    let namespace = crowd::enter_namespace()?;
    let path = namespace.install(throng, "throng")?;
    let subjects = Subjects {
        throng: Program {
            subject: OURS,
            path,
            args: Vec::new(),
        },
        atop,
        // A recording of a day does not fit the namespace's own directory, which is in memory.
        directory: tempfile::tempdir_in("/var/tmp")?,
    };
    let progress = Progress::new(cases.len());
    let mut lock = crowd::lock(&progress)?;
    for on_one_crowd in cases.chunk_by(|a, b| a.0 == b.0) {
        let _crowd = crowd::start(
            &namespace,
            &mut lock,
            (on_one_crowd[0].0, Linkage::Dynamic),
            &progress,
        )?;
        for &case in on_one_crowd {
            progress.show(&case.to_string());
            let measured = match case.1 {
                Work::Idle | Work::TenthRuns => live::cost(case, &subjects, options),
                Work::Churn => live::memory(case, &subjects, options),
                Work::Reading => generated::measure(case, &subjects, options),
            };
            report
                .comparisons
                .extend(measured.with_context(|| case.to_string())?);
            progress.advance();
        }
    }
    Ok(report)
}
