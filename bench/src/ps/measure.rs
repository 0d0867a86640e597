//! Measures one command on a crowd that is already running.

use anyhow::Result;

use super::cases::{Case, Listing};
use crate::harness::listing::{named_times, run_in_turns};
use crate::harness::procps::PROCPS;
use crate::harness::program::{Program, Run, Runner};
use crate::harness::report::{Comparison, Measurement, WALL_TIME};
use crate::harness::rounds::Budget;

/// procps's `ps -q` as a subject. Its `ps -p` reads every process, and its `ps -q` only the ones named.
pub const QUICK_PID: &str = "procps -q";

/// The times and the peak memory of `cases`, which differ only in their caller. The first of `programs`
/// is ours.
pub fn compare(
    runner: &mut Runner,
    cases: &[Case],
    programs: &[Program],
    budget: Budget,
) -> Result<Vec<Comparison>> {
    let callers: Vec<_> = cases.iter().map(|case| case.caller).collect();
    let shared = cases[0].is_headline().then_some(PROCPS);
    let runs = run_in_turns(
        runner,
        &callers,
        programs,
        shared,
        cases[0].min_lines(),
        budget,
    )?;
    let mut comparisons = Vec::new();
    for (&case, runs) in cases.iter().zip(&runs) {
        comparisons.extend(compare_times(case, programs, runs));
        let mut peaks = Vec::new();
        for (program, runs) in programs.iter().zip(runs) {
            let samples = case.caller.run(|| runner.peaks_mib(program, runs))?;
            peaks.push((program.subject, Measurement::of(samples)));
        }
        let memory = Comparison::new(
            &case.name(),
            case.layout.tasks,
            ("peak memory", "MiB"),
            peaks,
        );
        comparisons.push(memory.with_target(case.memory_target()));
    }
    Ok(comparisons)
}

/// The comparison with every peer. A headline case of `ps -p` has a second one, of the same runs, with
/// the command that it replaces in a script.
fn compare_times(case: Case, programs: &[Program], runs: &[Vec<Run>]) -> Vec<Comparison> {
    let (name, size) = (case.name(), case.layout.tasks);
    let times = || named_times(programs, runs);
    let all = Comparison::new(&name, size, (WALL_TIME, "ms"), times());
    let mut comparisons = vec![all.with_target(case.time_target())];
    let has_two_peers = programs.iter().any(|program| program.subject == QUICK_PID);
    if case.listing == Listing::OnePid && case.is_headline() && has_two_peers {
        let same_command = times().filter(|&(subject, _)| subject != QUICK_PID);
        let quantity = ("wall time against ps -p alone", "ms");
        let comparison = Comparison::new(&name, size, quantity, same_command);
        comparisons.push(comparison.with_target(case.target_against_ps_p()));
    }
    comparisons
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::harness::report::OURS;
    use crate::harness::user::Caller;
    use crate::ps::cases::{Layout, Shape};

    /// Compares two fake programs that print the given numbers of lines for ten processes.
    fn compare_lines(lines: [usize; 2]) -> Result<Vec<Comparison>> {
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
        compare(&mut Runner::new()?, &[case], &programs, budget)
    }

    #[test]
    fn equal_listings_give_time_and_memory() {
        let found = compare_lines([13, 13]).unwrap();
        let units: Vec<_> = found.iter().map(|found| &found.unit).collect();
        assert_eq!(units, ["ms", "MiB"]);
    }

    #[test]
    fn one_pid_has_a_target_against_each_of_procpss_commands() {
        let programs = [OURS, PROCPS, QUICK_PID].map(|subject| Program {
            subject,
            path: "/usr/bin/seq".into(),
            args: vec!["2".into()],
        });
        let name = "ps -p PID, static processes, user, 16000";
        let mut cases = crate::ps::cases::all();
        cases.retain(|case| case.to_string() == name);
        let budget = Budget {
            rounds: 1,
            time: Duration::ZERO,
        };
        let found = compare(&mut Runner::new().unwrap(), &cases, &programs, budget).unwrap();
        let summary = |index: usize| {
            let peers: Vec<_> = found[index].peers().map(|peer| peer.0).collect();
            (peers, found[index].target.unwrap().to_string())
        };
        assert_eq!(summary(0), (vec![PROCPS, QUICK_PID], "1x".into()));
        assert_eq!(summary(1), (vec![PROCPS], "300x".into()));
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
