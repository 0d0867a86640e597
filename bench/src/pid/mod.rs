//! PID allocators, without a task table. As on Linux by default, PIDs are below a *limit* of 32,768,
//! and then wrap around to a *floor* of 300.

mod churn;
mod replace;

use anyhow::Result;

use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::Report;

#[derive(Clone, Copy)]
enum Case {
    Churn,
    /// How many tasks there are, and how many are replaced at a time.
    Replace(usize, usize),
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Churn => f.write_str("churn"),
            Self::Replace(tasks, batch) => write!(f, "replace {batch}, {tasks}"),
        }
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let rows = replace::ROWS
        .into_iter()
        .filter(|row| !options.quick || replace::is_quick(*row));
    let cases = [Case::Churn]
        .into_iter()
        .chain(rows.map(|(tasks, batch)| Case::Replace(tasks, batch)));
    let cases = options.select(cases.collect())?;
    let progress = Progress::new(cases.len());

    let mut report = Report::default();
    report.about.extend([
        "churn: of SIZE numbers, free a random one and allocate one; against bitmap-allocator 0.4".into(),
        "replace D: of SIZE tasks, delete D and allocate D, ten times; the time is of one allocation".into(),
    ]);
    for case in cases {
        report.comparisons.extend(match case {
            Case::Churn => churn::measure(options, &progress)?,
            Case::Replace(tasks, batch) => replace::measure(tasks, batch, options, &progress)?,
        });
    }
    Ok(report)
}
