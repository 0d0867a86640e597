//! Interleaving: subjects take turns, so that a slow period of the machine affects them all. A *round*
//! is one turn of each subject.

use std::time::{Duration, Instant};

use anyhow::Result;

/// How long to keep sampling one case.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The minimum number of rounds, however long they take.
    pub rounds: usize,
    /// Further rounds follow until the time spent in all the runs adds up to this.
    pub time: Duration,
}

/// Calls `work` with growing numbers of operations for about `time`, and returns the nanoseconds of one.
pub fn mean_ns(time: Duration, mut work: impl FnMut(u32) -> Result<()>) -> Result<f64> {
    let (start, mut done) = (Instant::now(), 0);
    while start.elapsed() < time {
        let batch = (done / 4 + 1).min(4096);
        work(batch)?;
        done += batch;
    }
    Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(done))
}

/// A subject much faster than the slowest runs up to this many times in its turn. That stabilizes
/// its median at little cost, while its samples stay spread over the whole case.
const MAX_RUNS_PER_TURN: u32 = 5;

/// Samples `subjects` subjects in rounds, and returns the samples of each.
///
/// `run` runs the subject with the given index once, and returns how long that took, and the sample.
/// Each round starts one subject later than the previous round, so that no subject always goes first.
pub fn interleave<S>(
    subjects: usize,
    budget: Budget,
    mut run: impl FnMut(usize) -> Result<(Duration, S)>,
) -> Result<Vec<Vec<S>>> {
    let mut samples: Vec<Vec<S>> = (0..subjects).map(|_| Vec::new()).collect();
    let mut fastest: Vec<Option<Duration>> = vec![None; subjects];
    let mut spent = Duration::ZERO;
    let mut round = 0;
    while round < budget.rounds || spent < budget.time {
        for subject in (0..subjects).map(|turn| (round + turn) % subjects) {
            for _ in 0..runs_in_turn(subject, &fastest) {
                let (took, sample) = run(subject)?;
                spent += took;
                fastest[subject] = Some(fastest[subject].map_or(took, |best| best.min(took)));
                samples[subject].push(sample);
            }
        }
        round += 1;
    }
    Ok(samples)
}

/// How many times `subject` runs in its turn: as many as fit in a quarter of one run of the slowest
/// subject. `fastest` has each subject's shortest run so far.
fn runs_in_turn(subject: usize, fastest: &[Option<Duration>]) -> u32 {
    match (fastest[subject], fastest.iter().flatten().max()) {
        (Some(own), Some(&slowest)) => {
            ((slowest / 4).div_duration_f64(own) as u32).clamp(1, MAX_RUNS_PER_TURN)
        }
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The order in which subjects that take `costs_ms` are run.
    fn order(costs_ms: &[u64], rounds: usize, time_ms: u64) -> Vec<usize> {
        let time = Duration::from_millis(time_ms);
        let mut order = Vec::new();
        let samples = interleave(costs_ms.len(), Budget { rounds, time }, |subject| {
            order.push(subject);
            Ok((Duration::from_millis(costs_ms[subject]), subject))
        });
        for (subject, own) in samples.unwrap().iter().enumerate() {
            assert!(own.iter().all(|&sample| sample == subject));
        }
        order
    }

    #[test]
    fn equals_take_turns_at_going_first() {
        assert_eq!(order(&[10, 10], 3, 0), [0, 1, 1, 0, 0, 1]);
    }

    #[test]
    fn a_cheap_subject_runs_several_times_in_its_turn() {
        assert_eq!(order(&[10, 1000], 2, 0), [0, 1, 1, 0, 0, 0, 0, 0]);
        assert_eq!(order(&[100, 1000], 2, 0), [0, 1, 1, 0, 0]);
    }

    #[test]
    fn rounds_go_on_until_the_time_is_used() {
        assert_eq!(order(&[10, 10], 1, 90).len(), 10);
    }

    #[test]
    fn a_failed_run_gives_no_samples() {
        let budget = Budget {
            rounds: 3,
            time: Duration::ZERO,
        };
        let failed = interleave::<()>(2, budget, |_| anyhow::bail!("broken"));
        assert_eq!(failed.unwrap_err().to_string(), "broken");
    }
}
