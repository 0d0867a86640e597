//! Measuring one command as root and as an ordinary user in the same rounds.
//!
//! Among thousands of tasks a run of procps takes a second, whoever starts it, and those runs are most
//! of a benchmark's time. So one peer may be *shared*: it runs once a round, as each caller in turn,
//! and every caller's case gets all of its samples.

use anyhow::Result;

use super::program::Run;
use super::rounds::{Budget, interleave};
use super::user::Caller;

/// Runs `programs` programs in rounds, as each of `callers`. Returns the runs by caller, and then by
/// program. `shared` is the index of the shared peer, if there is one.
///
/// `run` is given the indices of a caller and a program, and is called with that caller's credentials.
pub fn interleave_callers(
    callers: &[Caller],
    programs: usize,
    shared: Option<usize>,
    budget: Budget,
    mut run: impl FnMut(usize, usize) -> Result<Run> + Send,
) -> Result<Vec<Vec<Vec<Run>>>> {
    // A subject is a program and its caller. The shared peer has no caller of its own.
    let subject = |caller, program| ((shared != Some(program)).then_some(caller), program);
    let mut subjects = Vec::new();
    for program in 0..programs {
        subjects.extend((0..callers.len()).map(|caller| subject(caller, program)));
    }
    subjects.dedup();

    let mut shared_runs = 0;
    let runs = interleave(subjects.len(), budget, |index| {
        let (caller, program) = subjects[index];
        let caller = caller.unwrap_or_else(|| {
            shared_runs += 1;
            shared_runs % callers.len()
        });
        let run = callers[caller].run(|| run(caller, program))?;
        Ok((run.wall, run))
    })?;

    let runs_of = |wanted| {
        let index = subjects.iter().position(|&subject| subject == wanted);
        runs[index.expect("every pair is a subject")].clone()
    };
    let of_caller = |caller| {
        (0..programs)
            .map(|program| runs_of(subject(caller, program)))
            .collect()
    };
    Ok((0..callers.len()).map(of_caller).collect())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use throng_testkit::{Need, require};

    use super::*;
    use crate::harness::program::{Program, Runner};

    #[test]
    fn only_the_shared_peer_runs_as_both_callers_and_both_get_its_runs() {
        require!(Need::Root);
        // It prints one line as root, and two otherwise.
        let program = Program {
            subject: "sh",
            path: "/bin/sh".into(),
            args: vec!["-c".into(), "echo; [ $(id -u) = 0 ] || echo".into()],
        };
        let budget = Budget {
            rounds: 4,
            time: Duration::ZERO,
        };
        let mut runner = Runner::new().unwrap();
        let run = |_, _| runner.time(&program);
        let runs =
            interleave_callers(&[Caller::Root, Caller::User], 2, Some(1), budget, run).unwrap();
        let lines = |runs: &[Run]| runs.iter().map(|run| run.lines).collect::<Vec<_>>();
        for (caller, runs) in runs.iter().enumerate() {
            assert!(runs[0].len() >= 4 && lines(&runs[0]).iter().all(|&lines| lines == caller + 1));
            assert_eq!(lines(&runs[1])[..4], [2, 1, 2, 1]);
        }
    }
}
