//! Measures one case on a crowd that is already running.

use anyhow::Result;

use super::cases::Case;
use crate::harness::listing::{named_times, run_in_turns};
use crate::harness::program::{Program, Runner};
use crate::harness::report::{Comparison, Measurement, WALL_TIME};
use crate::harness::rounds::Budget;

/// The case's times and its peak memory. The first of `programs` is ours.
pub fn compare(
    runner: &mut Runner,
    case: Case,
    programs: &[Program],
    budget: Budget,
) -> Result<[Comparison; 2]> {
    let runs = run_in_turns(runner, programs, case.min_lines(), budget)?;
    let mut peaks = Vec::new();
    for (program, runs) in programs.iter().zip(&runs) {
        let samples = runner.peaks_mib(program, runs)?;
        peaks.push((program.subject, Measurement::of(samples)));
    }
    let (name, size) = (case.name(), case.layout.tasks);
    let time = Comparison::new(&name, size, (WALL_TIME, "ms"), named_times(programs, &runs));
    let memory = Comparison::new(&name, size, ("peak memory", "MiB"), peaks);
    Ok([
        time.with_target(case.time_target()),
        memory.with_target(case.memory_target()),
    ])
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::harness::report::OURS;
    use crate::harness::user::Caller;
    use crate::ps::cases::{Layout, Listing, Shape};

    /// Compares two fake programs that print the given numbers of lines for ten processes.
    fn compare_lines(lines: [usize; 2]) -> Result<[Comparison; 2]> {
        let programs = [(OURS, lines[0]), ("procps", lines[1])].map(|(subject, lines)| Program {
            subject,
            path: "/usr/bin/seq".into(),
            args: vec![lines.to_string()],
        });
        let case = Case {
            listing: Listing::Every,
            layout: Layout {
                shape: Shape::Processes,
                tasks: 10,
            },
            caller: Caller::User,
        };
        let budget = Budget {
            rounds: 1,
            time: Duration::ZERO,
        };
        compare(&mut Runner::new()?, case, &programs, budget)
    }

    #[test]
    fn equal_listings_give_time_and_memory() {
        let units = compare_lines([13, 13]).unwrap().map(|found| found.unit);
        assert_eq!(units, ["ms", "MiB"]);
    }

    #[test]
    fn listings_of_different_lengths_are_an_error() {
        let error = compare_lines([14, 13]).unwrap_err().to_string();
        assert_eq!(error, "`seq 14` printed 14 lines, but `seq 13` printed 13");
    }

    #[test]
    fn equal_listings_that_miss_the_crowd_are_an_error() {
        let error = compare_lines([3, 3]).unwrap_err().to_string();
        assert_eq!(error, "`seq 3` printed 3 lines, but the crowd needs 11");
    }
}
