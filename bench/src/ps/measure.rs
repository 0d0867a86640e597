//! Measuring one case on a crowd that is already there.

use anyhow::Result;

use super::cases::Case;
use crate::harness::listing::{run_in_turns, times};
use crate::harness::program::{Program, Runner};
use crate::harness::report::{Comparison, Figures};
use crate::harness::rounds::Effort;

/// The case's times and its peak memory. `programs` are throng and procps, in that order.
pub fn compare(
    runner: &mut Runner,
    case: Case,
    programs: &[Program; 2],
    effort: Effort,
) -> Result<[Comparison; 2]> {
    let runs = run_in_turns(runner, programs, case.fewest_lines(), effort)?;
    let mut peaks = |subject: usize| runner.peaks_mib(&programs[subject], &runs[subject]);
    let comparison = |quantity: &str, unit: &str, ours, procps, target| Comparison {
        case: case.name(),
        size: case.layout.tasks,
        quantity: quantity.into(),
        unit: unit.into(),
        ours,
        extras: Vec::new(),
        peers: vec![("procps".into(), procps)],
        target,
    };
    let (ours, procps) = (Figures::of(peaks(0)?), Figures::of(peaks(1)?));
    let memory = comparison("peak memory", "MiB", ours, procps, case.memory_target());
    let (ours, procps) = (times(&runs[0]), times(&runs[1]));
    let time = comparison("wall time", "ms", ours, procps, case.time_target());
    Ok([time, memory])
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::harness::user::Caller;
    use crate::ps::cases::{Layout, Listing, Shape};

    /// Compares two stand-ins that print the given numbers of lines for ten processes.
    fn compare_lines(lines: [usize; 2]) -> Result<[Comparison; 2]> {
        let programs = lines.map(|lines| Program {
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
        let effort = Effort {
            rounds: 1,
            time: Duration::ZERO,
        };
        compare(&mut Runner::new()?, case, &programs, effort)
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
