//! Timing programs that must print the same number of lines.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::program::{Program, Run, Runner};
use super::report::Figures;
use super::rounds::{Effort, interleave};
use super::stats::Summary;

/// Each program's runs. Every one prints as many lines as the first, and at least `fewest_lines`.
pub fn run_in_turns(
    runner: &mut Runner,
    programs: &[Program],
    fewest_lines: usize,
    effort: Effort,
) -> Result<Vec<Vec<Run>>> {
    let mut lines = LineCheck::new(fewest_lines);
    interleave(programs.len(), effort, |subject| {
        let run = runner.time(&programs[subject])?;
        lines.check(&programs[subject], run.lines)?;
        Ok((run.wall, run))
    })
}

/// In milliseconds.
pub fn times(runs: &[Run]) -> Figures {
    let ms = |time: Duration| time.as_nanos() as f64 / 1e6;
    Figures {
        value: Summary::of(runs.iter().map(|run| ms(run.wall))),
        cpu: Some(Summary::of(runs.iter().map(|run| ms(run.cpu)))),
    }
}

/// Holds every run of a case to the same number of lines, since listing less is an easy way to win.
struct LineCheck<'a> {
    fewest: usize,
    first: Option<(&'a Program, usize)>,
}

impl<'a> LineCheck<'a> {
    fn new(fewest: usize) -> Self {
        Self {
            fewest,
            first: None,
        }
    }

    fn check(&mut self, program: &'a Program, lines: usize) -> Result<()> {
        let fewest = self.fewest;
        ensure!(
            lines >= fewest,
            "`{program}` printed {lines} lines, but the crowd needs {fewest}"
        );
        let (first, expected) = *self.first.get_or_insert((program, lines));
        ensure!(
            lines == expected,
            "`{first}` printed {expected} lines, but `{program}` printed {lines}"
        );
        Ok(())
    }
}
