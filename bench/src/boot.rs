//! The five experiments through real system calls: on the example kernel and on Linux, in the same QEMU.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use throng_testkit::CrowdLock;

use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Measurement, OURS, Report, TIME, Target};
use crate::harness::rounds::interleave;

pub const LINUX: &str = "Linux";
const RUN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/kernel/run");
const GROWTH: &str = "time over that at the smallest size";

/// The arguments of `examples/kernel/programs/experiment.c`, and its sizes in a quick run.
const EXPERIMENTS: [(&str, [&str; 2]); 5] = [
    ("pid", ["100", "1000"]),
    ("fork", ["100", "1000"]),
    ("keys", ["1", "1000"]),
    ("sockets", ["1", "1000"]),
    ("proc", ["1000", "2000"]),
];

/// The cases whose time should not grow with the size.
const FLAT_CASES: [&str; 5] = [
    "clone",
    "fork, exit and wait",
    "create",
    "look up",
    "processes (ps)",
];

/// A case, a size, and microseconds.
type Row = (String, usize, f64);

pub fn run(options: &Options) -> Result<Report> {
    let names = options.select(EXPERIMENTS.map(|(name, _)| name).into())?;
    let (mut comparisons, progress) = (Vec::new(), Progress::new(names.len()));
    // A guest's crowd takes no PID here, but it takes both CPUs.
    let _alone = CrowdLock::acquire()?;
    let version = boot(LINUX, &["uname", "-r"])?;
    for (name, quick_sizes) in EXPERIMENTS.iter().filter(|(name, _)| names.contains(name)) {
        progress.show(name);
        let command = match options.quick {
            true => [&["env", "CYCLES=500", "experiment", name], &quick_sizes[..]].concat(),
            false => vec!["experiment", name],
        };
        let boots = interleave(2, options.rounds(1, 1), |subject| {
            let (start, output) = (Instant::now(), boot([OURS, LINUX][subject], &command)?);
            Ok((start.elapsed(), parse(&output)?))
        })?;
        comparisons.extend(compare(&boots[0], &boots[1])?);
        progress.advance();
    }
    comparisons.extend(growth(&comparisons));
    Ok(Report {
        about: vec![format!(
            "throng is examples/kernel, against Linux {}, on two emulated CPUs",
            version.trim()
        )],
        comparisons,
        ..Report::default()
    })
}

/// Boots a subject, and returns the output of a command there.
fn boot(subject: &str, command: &[&str]) -> Result<String> {
    let mut run = Command::new(RUN);
    run.args((subject == LINUX).then_some("--linux"));
    run.arg("--").args(command);
    let output = (run.stdin(Stdio::null()).stderr(Stdio::inherit()).output())
        .with_context(|| format!("cannot run {RUN}"))?;
    ensure!(output.status.success(), "{run:?}: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

fn parse(output: &str) -> Result<Vec<Row>> {
    let row = |line: &str| {
        let [case, size, time] = Vec::from_iter(line.split('\t'))[..] else {
            return None;
        };
        let time = time.parse().ok().filter(|it: &f64| it.is_finite())?;
        Some((case.into(), size.parse().ok()?, time))
    };
    (output.lines())
        .map(|line| row(line).with_context(|| format!("cannot read the result {line:?}")))
        .collect()
}

/// Takes the rows of each boot of either subject, and sorts the comparisons by case.
fn compare(ours: &[Vec<Row>], linux: &[Vec<Row>]) -> Result<Vec<Comparison>> {
    let keys =
        |rows: &[Row]| Vec::from_iter(rows.iter().map(|(case, size, _)| (case.clone(), *size)));
    let first = keys(&ours[0]);
    ensure!(
        ours.iter().chain(linux).all(|rows| keys(rows) == first),
        "the two kernels ran different cases"
    );
    let mut comparisons = Vec::from_iter(first.iter().enumerate().map(|(index, (case, size))| {
        let times = |boots: &[Vec<Row>]| Measurement::of(boots.iter().map(|rows| rows[index].2));
        Comparison::new(
            case,
            *size,
            (TIME, "us"),
            [(OURS, times(ours)), (LINUX, times(linux))],
        )
    }));
    comparisons.sort_by_key(|one| first.iter().position(|(case, _)| *case == one.case));
    Ok(comparisons)
}

fn growth(comparisons: &[Comparison]) -> Vec<Comparison> {
    let cases = comparisons.chunk_by(|a, b| a.case == b.case);
    let grow = |sizes: &[Comparison]| {
        let (smallest, largest) = (&sizes[0], &sizes[sizes.len() - 1]);
        let factors =
            (largest.subjects().zip(smallest.subjects())).map(|((name, large), (_, small))| {
                (
                    name,
                    Measurement::of([large.value.median / small.value.median]),
                )
            });
        Comparison::new(&largest.case, largest.size, (GROWTH, "x"), factors)
            .with_target(Some(Target::AtMost(2.0)))
    };
    (cases
        .filter(|sizes| FLAT_CASES.contains(&&*sizes[0].case))
        .map(grow))
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_from_a_cases_smallest_size_to_its_largest() {
        let rows = |last| {
            parse(&format!(
                "create\t1\t2.0\nother\t1\t5\ncreate\t9\t{last}\nother\t9\t45\n"
            ))
            .unwrap()
        };
        let growth = growth(&compare(&[rows(3)], &[rows(20)]).unwrap());
        let factors = Vec::from_iter(growth[0].subjects().map(|(_, it)| it.value.median));
        assert_eq!((growth.len(), &factors[..]), (1, &[1.5, 10.0][..]));
    }

    #[test]
    fn a_time_that_is_no_number_is_an_error() {
        assert!(parse("clone\t32767\t-nan\n").is_err());
    }
}
