//! The CPU time of a five-second `throng report`, against that of one `ps -eLf`.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use throng_testkit::{Linkage, Shape};

use crate::harness::crowd;
use crate::harness::options::Options;
use crate::harness::procps::{Procps, Subjects};
use crate::harness::program::{ENVIRONMENT, Program, Runner};
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Measurement, Report, Target};
use crate::harness::rounds::interleave;
use crate::harness::user::{Caller, runnable_cases};

/// Processes, and the threads of each.
const SHAPES: [(u32, u32); 3] = [(1, 16_000), (200, 80), (16_000, 1)];

#[derive(Clone, Copy)]
struct Case {
    shape: Shape,
    caller: Caller,
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let crowd = crowd::name(self.shape, Linkage::Dynamic);
        write!(f, "report, {crowd}, {}", self.caller.name())
    }
}

/// Runs the benchmark. It returns as PID 1 of a private namespace.
pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    let cases = SHAPES.into_iter().flat_map(|(processes, threads)| {
        let shape = Shape { processes, threads };
        [Caller::Root, Caller::User].map(|caller| Case { shape, caller })
    });
    let cases = runnable_cases(
        options.select(cases.collect())?,
        |case| case.caller,
        &mut report,
    )?;
    let (ps, throng) = (Procps::find("ps")?, options.throng()?);
    report.about = vec![options.against(&format!("ps -eLf of {}", ps.version))];

    let namespace = crowd::enter_namespace()?;
    let subjects = Subjects::install(&namespace, &throng, &ps, options)?;
    let mut programs = subjects.builds(&["report", "--json"]);
    programs.extend(subjects.peer("ps -eLf", &["-eLf"]));
    let progress = Progress::new(cases.len());
    let mut lock = crowd::lock(&progress)?;
    for on_one_crowd in cases.chunk_by(|a, b| a.shape == b.shape) {
        let kind = (on_one_crowd[0].shape, Linkage::Dynamic);
        let _crowd = crowd::start(&namespace, &mut lock, kind, &progress)?;
        for &case in on_one_crowd {
            progress.show(&case.to_string());
            let measured = case.caller.run(|| measure(case, &programs, options));
            report
                .comparisons
                .push(measured.with_context(|| case.to_string())?);
            progress.advance();
        }
    }
    Ok(report)
}

fn measure(case: Case, programs: &[Program], options: &Options) -> Result<Comparison> {
    check(case, &programs[0])?;
    let (mut runner, size) = (Runner::new()?, case.shape.tasks() as usize);
    let times = interleave(programs.len(), options.rounds(3, 2), |index| {
        let run = runner.time(&programs[index])?;
        ensure!(
            index == 0 || run.lines > size,
            "ps listed {} tasks",
            run.lines
        );
        Ok((run.wall, run.cpu.as_secs_f64() * 1e3))
    })?;
    let names = programs.iter().map(|program| program.subject);
    let subjects = names.zip(times.into_iter().map(Measurement::of));
    let target = (case.caller == Caller::Root).then_some(Target::Ratio(1.0));
    Ok(Comparison::new(&case.to_string(), size, ("CPU time", "ms"), subjects).with_target(target))
}

/// Checks that a report does all its work. One that has findings fails later, by its exit status.
fn check(case: Case, program: &Program) -> Result<()> {
    let mut command = Command::new(&program.path);
    let output = command
        .args(&program.args)
        .env_clear()
        .envs(ENVIRONMENT)
        .output()?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let host = &report["host"];
    ensure!(
        host["threads"].as_u64() > Some(case.shape.tasks().into()),
        "the report missed tasks: {host}"
    );
    let lacks_events = report["unseen"].to_string().contains(r#""events""#);
    ensure!(
        case.caller == Caller::User || !lacks_events,
        "the report lacks events: {}",
        report["unseen"]
    );
    Ok(())
}
