//! Timing programs that list tasks, such as `ps` and `pgrep`, and checking that each lists as many.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::callers::interleave_callers;
use super::program::{Program, Run, Runner};
use super::report::Measurement;
use super::rounds::Budget;
use super::stats::Summary;
use super::user::Caller;

/// Runs the programs in turns as each caller, and returns the runs by caller and then by program.
/// `shared` names the [shared peer](super::callers), if there is to be one. It is an error unless every
/// run by one caller prints the same number of lines, and at least `min_lines`.
pub fn run_in_turns(
    runner: &mut Runner,
    callers: &[Caller],
    programs: &[Program],
    shared: Option<&str>,
    min_lines: usize,
    budget: Budget,
) -> Result<Vec<Vec<Vec<Run>>>> {
    let mut checks: Vec<_> = callers.iter().map(|_| LineCheck::new(min_lines)).collect();
    let shared = programs
        .iter()
        .position(|program| Some(program.subject) == shared);
    interleave_callers(
        callers,
        programs.len(),
        shared,
        budget,
        |caller, program| {
            let run = runner.time(&programs[program])?;
            checks[caller].check(&programs[program], run.lines)?;
            Ok(run)
        },
    )
}

/// The wall time and CPU time of the runs, in milliseconds.
fn times(runs: &[Run]) -> Measurement {
    let ms = |time: Duration| time.as_nanos() as f64 / 1e6;
    Measurement {
        value: Summary::of(runs.iter().map(|run| ms(run.wall))),
        cpu: Some(Summary::of(runs.iter().map(|run| ms(run.cpu)))),
    }
}

/// Each program's name, with the [`times`] of its runs.
pub fn named_times<'a>(
    programs: &'a [Program],
    runs: &'a [Vec<Run>],
) -> impl Iterator<Item = (&'static str, Measurement)> + 'a {
    let names = programs.iter().map(|program| program.subject);
    names.zip(runs.iter().map(|runs| times(runs)))
}

/// Checks that every run prints the same number of lines, so that none is faster by listing less.
struct LineCheck<'a> {
    min_lines: usize,
    first: Option<(&'a Program, usize)>,
}

impl<'a> LineCheck<'a> {
    fn new(min_lines: usize) -> Self {
        Self {
            min_lines,
            first: None,
        }
    }

    fn check(&mut self, program: &'a Program, lines: usize) -> Result<()> {
        let min_lines = self.min_lines;
        ensure!(
            lines >= min_lines,
            "`{program}` printed {lines} lines, but the crowd needs {min_lines}"
        );
        let (first, expected) = *self.first.get_or_insert((program, lines));
        ensure!(
            lines == expected,
            "`{first}` printed {expected} lines, but `{program}` printed {lines}"
        );
        Ok(())
    }
}
