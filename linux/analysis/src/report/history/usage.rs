//! What processes and threads have in common: a lifetime, and counters.

use std::time::Duration;

use throng_scan::{Fields, State, Task, Ticks};

use crate::delta::Counter;
use crate::report::thresholds::SHORT_LIFE;

/// When a task lived, and which samples showed it.
#[derive(Clone, Copy, Debug)]
pub struct Life {
    started: Ticks,
    /// Whether it started after the first sample, so that all it has used was used since.
    pub is_new: bool,
    /// The first and last samples that showed it.
    pub first: usize,
    pub last: usize,
    /// The time of the first sample that showed it as a zombie, or did not show it.
    pub ended: Option<Duration>,
    is_gone: bool,
}

impl Life {
    /// For a task that the last of the samples at `times` is the first to show.
    pub fn new(task: &Task<'_>, times: &[Duration]) -> Self {
        // A scan can miss a task that starts while it runs, so allow for the length of one.
        const SCAN: Duration = Duration::from_secs(1);
        let first = times.len() - 1;
        Self {
            started: task.started,
            is_new: first > 0 && time_of(task.started) + SCAN >= times[first - 1],
            first,
            last: first,
            ended: None,
            is_gone: false,
        }
    }

    /// Whether a record with the same ID is of the same task.
    pub fn is_of(&self, task: &Task<'_>) -> bool {
        self.started == task.started
    }

    pub fn started(&self) -> Duration {
        time_of(self.started)
    }

    pub fn seen_as_zombie(&mut self, task: &Task<'_>, time: Duration) -> bool {
        // A main thread that exits before the others also shows as a zombie.
        let is_zombie = task.state == State::ZOMBIE && task.threads <= 1;
        if is_zombie {
            self.ended.get_or_insert(time);
        }
        is_zombie
    }

    /// Notes that this sample shows it.
    pub fn show(&mut self, sample: usize) {
        self.last = sample;
        if std::mem::take(&mut self.is_gone) {
            // A scan missed it, as one can while its process's threads come and go.
            self.ended = None;
        }
    }

    /// Notes that the sample before this one was the last to show it.
    pub fn end(&mut self, sample: usize, time: Duration) {
        if !self.is_gone && self.first < sample {
            (self.is_gone, self.last) = (true, sample - 1);
            self.ended.get_or_insert(time);
        }
    }

    /// Makes the last sample the first.
    pub fn restart(&mut self) {
        (self.is_new, self.first, self.last) = (false, 0, 0);
    }

    /// Whether the last sample showed it, if only as a zombie.
    pub fn is_alive(&self) -> bool {
        !self.is_gone
    }

    pub fn is_short(&self) -> bool {
        (self.ended)
            .is_some_and(|end| end.saturating_sub(self.started()).as_secs_f64() < SHORT_LIFE)
    }
}

pub fn time_of(ticks: Ticks) -> Duration {
    Duration::from_millis(ticks.0.saturating_mul(1000 / Ticks::PER_SECOND))
}

/// The counters that [`Usage`] follows. Each one's position is its discriminant.
const COUNTERS: [Counter; 11] = [
    Counter::UserTime,
    Counter::SystemTime,
    Counter::ReadBytes,
    Counter::WrittenBytes,
    Counter::ReadChars,
    Counter::WrittenChars,
    Counter::MinorFaults,
    Counter::MajorFaults,
    Counter::VoluntarySwitches,
    Counter::InvoluntarySwitches,
    Counter::RunDelay,
];
const UNREAD: u64 = u64::MAX;

/// A task's counters.
#[derive(Clone, Debug)]
pub struct Usage {
    /// Their last values.
    totals: [u64; COUNTERS.len()],
    /// How much they have risen.
    used: [u64; COUNTERS.len()],
}

impl Usage {
    pub const FIELDS: Fields = Fields::CPU_TIME
        .union(Fields::IO)
        .union(Fields::FAULTS)
        .union(Fields::CONTEXT_SWITCHES)
        .union(Fields::RUN_DELAY);

    pub fn new(life: &Life) -> Self {
        Self {
            totals: [if life.is_new { 0 } else { UNREAD }; _],
            used: [0; _],
        }
    }

    /// Takes a record's values. Returns whether the task has used a CPU since the last one.
    #[inline]
    pub fn update(&mut self, task: &Task<'_>) -> bool {
        let mut has_run = false;
        for (index, counter) in COUNTERS.into_iter().enumerate() {
            let Some(now) = counter.of(task) else {
                continue;
            };
            let total = &mut self.totals[index];
            if *total == UNREAD {
                *total = now;
            } else if now > *total {
                self.used[index] = self.used[index].saturating_add(now - *total);
                (*total, has_run) = (now, true);
            }
        }
        has_run
    }

    /// Forgets the totals that differ between a process's record and its main thread's, for when the
    /// next record is of the other sort.
    pub fn change_subject(&mut self) {
        for (total, counter) in self.totals.iter_mut().zip(COUNTERS) {
            if !counter.is_per_thread() {
                *total = UNREAD;
            }
        }
    }

    /// Counts from the last values on.
    pub fn restart(&mut self) {
        self.used = [0; _];
    }

    pub fn is_known(&self, counter: Counter) -> bool {
        self.totals[counter as usize] != UNREAD
    }

    /// How much a counter has risen.
    pub fn of(&self, counter: Counter) -> f64 {
        self.used[counter as usize] as f64
    }

    /// Its value before it rose.
    pub fn before(&self, counter: Counter) -> f64 {
        match self.totals[counter as usize] {
            UNREAD => 0.0,
            total => total.saturating_sub(self.used[counter as usize]) as f64,
        }
    }

    /// The seconds of CPU time used.
    pub fn cpu(&self) -> f64 {
        self.of(Counter::UserTime) / 1e9 + self.system()
    }

    /// The part of them spent in the kernel.
    pub fn system(&self) -> f64 {
        self.of(Counter::SystemTime) / 1e9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_counter_is_at_the_position_of_its_discriminant() {
        assert!(
            COUNTERS
                .iter()
                .map(|&one| one as usize)
                .eq(0..COUNTERS.len())
        );
    }
}
