//! Doing a costly job for only some samples.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Skips a job so often that it takes about `budget` of CPU time for each time that it is offered.
pub(crate) struct Pace {
    budget: Duration,
    max_period: u32,
    skips: u32,
}

impl Pace {
    /// The job is done at least once in `max_period` times.
    pub fn new(budget: Duration, max_period: u32) -> Self {
        Self {
            budget,
            max_period,
            skips: 0,
        }
    }

    /// Does the job, if it is due.
    pub fn run<T>(&mut self, job: impl FnOnce() -> T) -> Option<T> {
        if self.skips > 0 {
            self.skips -= 1;
            return None;
        }
        let (began, result) = (cpu_time(), job());
        self.skips =
            ((cpu_time() - began).div_duration_f32(self.budget) as u32).min(self.max_period - 1);
        Some(result)
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_over_its_budget_is_skipped_but_not_for_ever() {
        let mut pace = Pace::new(Duration::from_micros(1), 3);
        let slow = || {
            let end = cpu_time() + Duration::from_micros(10);
            while cpu_time() < end {}
        };
        assert_eq!(
            [(); 5].map(|()| pace.run(slow).is_some()),
            [true, false, false, true, false]
        );
        let mut pace = Pace::new(Duration::from_secs(3600), 3);
        assert_eq!([(); 3].map(|()| pace.run(slow).is_some()), [true; 3]);
    }
}
