//! CPU use over an interval, from one sample's times to the next's.

use std::time::{Duration, Instant};

use throng_scan::{Task, Ticks, Tid};

/// What is remembered of a task. Its start tells it from an heir to its number.
#[derive(Clone, Copy)]
pub struct Mark {
    tid: Tid,
    /// Its record in the sample.
    index: u32,
    started: Ticks,
    used: Ticks,
    /// The most that it can use, in CPUs.
    threads: u32,
}

impl Mark {
    pub fn of(task: &Task<'_>, index: usize, threads: u32) -> Self {
        Self {
            tid: task.tid,
            index: index as u32,
            started: task.started,
            used: task.cpu.total(),
            threads,
        }
    }
}

pub struct Sample {
    pub taken: Instant,
    /// The host's uptime before the scan began.
    pub uptime: Ticks,
    pub marks: Vec<Mark>,
}

/// The last two samples that were far enough apart.
#[derive(Default)]
pub struct History {
    older: Option<Sample>,
    newer: Option<Sample>,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.newer.is_none()
    }

    /// Sets each mark's place in `percents` to its share of one CPU. A sample that comes within `shortest` of the
    /// last, as after a key, would be mostly noise, and is held against the one before.
    pub fn measure(&mut self, mut sample: Sample, shortest: Duration, percents: &mut [f32]) {
        sample.marks.sort_by_key(|mark| mark.tid);
        let is_early = self.older.is_some()
            && self
                .newer
                .as_ref()
                .is_some_and(|last| sample.taken - last.taken < shortest);
        if let Some(base) = if is_early { &self.older } else { &self.newer } {
            let interval = (sample.taken - base.taken).as_secs_f32() * Ticks::PER_SECOND as f32;
            let mut earlier = base.marks.iter().peekable();
            for mark in &sample.marks {
                while earlier.next_if(|old| old.tid < mark.tid).is_some() {}
                let same = earlier
                    .peek()
                    .filter(|old| (old.tid, old.started) == (mark.tid, mark.started));
                let ticks = match same {
                    Some(old) => mark.used.0.saturating_sub(old.used.0),
                    None if mark.started >= base.uptime => mark.used.0,
                    // It was hidden then, so when it used its time is unknown.
                    None => 0,
                };
                let threads = mark.threads.max(same.map_or(1, |old| old.threads));
                percents[mark.index as usize] = (ticks as f32 * 100.0
                    / interval.max(f32::MIN_POSITIVE))
                .min(threads as f32 * 100.0);
            }
        }
        if !is_early {
            self.older = self.newer.replace(sample);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is its time in ticks, and one task's start and use. Returns the last percentage.
    fn last_percent(samples: &[(u64, u64, u64)]) -> f32 {
        let (boot, mut history, mut percents) = (Instant::now(), History::default(), [f32::NAN]);
        for &(time, started, used) in samples {
            let mut task = Task::default();
            (task.tid, task.started, task.cpu.user) = (Tid(7), Ticks(started), Ticks(used));
            let sample = Sample {
                taken: boot + Duration::from_millis(10 * time),
                uptime: Ticks(time),
                marks: vec![Mark::of(&task, 0, 1)],
            };
            history.measure(sample, Duration::from_millis(500), &mut percents);
        }
        percents[0]
    }

    #[test]
    fn use_is_over_the_interval_and_unknown_before_there_is_one() {
        assert!(last_percent(&[(1000, 0, 900)]).is_nan());
        assert_eq!(last_percent(&[(1000, 0, 900), (1200, 0, 950)]), 25.0);
    }

    #[test]
    fn an_heir_to_a_number_has_only_its_own_time() {
        assert_eq!(last_percent(&[(1000, 0, 900), (1100, 1050, 10)]), 10.0);
        assert_eq!(last_percent(&[(1000, 0, 5), (1100, 1050, 30)]), 30.0);
        assert_eq!(last_percent(&[(1000, 0, 5), (1100, 500, 400)]), 0.0);
    }

    #[test]
    fn an_early_sample_is_held_against_the_one_before_last() {
        assert_eq!(last_percent(&[(0, 0, 0), (99, 0, 49), (100, 0, 50)]), 50.0);
    }
}
