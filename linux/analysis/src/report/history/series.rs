//! A value that can rise and fall, over time.

use std::time::Duration;

use crate::report::thresholds::{STEADY_FALLS, STEADY_THIRD};

/// The first value, and each change.
#[derive(Clone, Debug, Default)]
pub struct Series(Vec<(Duration, u64)>);

/// A steady rise.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    pub from: u64,
    pub to: u64,
    pub seconds: f64,
}

impl Series {
    pub fn push(&mut self, time: Duration, value: u64) {
        if self.0.last().is_none_or(|&(_, last)| last != value) {
            // Most series never change.
            self.0.reserve_exact(self.0.is_empty().into());
            self.0.push((time, value));
        }
    }

    /// Keeps only the last value.
    pub fn restart(&mut self) {
        if self.0.len() > 1 {
            self.0.drain(..self.0.len() - 1);
        }
    }

    pub fn first(&self) -> Option<u64> {
        Some(self.0.first()?.1)
    }

    pub fn last(&self) -> u64 {
        self.0.last().map_or(0, |&(_, value)| value)
    }

    pub fn least(&self) -> u64 {
        self.0.iter().map(|&(_, value)| value).min().unwrap_or(0)
    }

    fn at(&self, time: Duration) -> u64 {
        let after = self.0.partition_point(|&(changed, _)| changed <= time);
        self.0[after.saturating_sub(1)].1
    }

    /// Its rise up to the last of the samples at `times`, if that is steady and at least `least`. It
    /// must have been watched for half of the time. Between two samples any rise is steady.
    pub fn growth(&self, times: &[Duration], least: f64) -> Option<Growth> {
        let (&(start, from), to, &end) = (self.0.first()?, self.last(), times.last()?);
        let start = start.max(times[0]);
        let (rise, span) = (to.checked_sub(from)? as f64, end.checked_sub(start)?);
        if rise < least || span.is_zero() || span * 2 < end.saturating_sub(times[0]) {
            return None;
        }
        let fall = |pair: &[(Duration, u64)]| pair[0].1.saturating_sub(pair[1].1) as f64;
        let falls: f64 = self.0.windows(2).map(fall).sum();
        let watched = &times[times.partition_point(|&time| time < start)..];
        let (steps, parts) = (watched.len() - 1, (watched.len() - 1).min(3));
        let value = |part: usize| self.at(watched[(steps * part + parts / 2) / parts]) as f64;
        let is_steady = (0..parts).all(|part| value(part + 1) - value(part) >= rise * STEADY_THIRD);
        (is_steady && falls <= rise * STEADY_FALLS).then_some(Growth {
            from,
            to,
            seconds: span.as_secs_f64(),
        })
    }
}

impl Growth {
    pub fn per_second(&self) -> f64 {
        (self.to - self.from) as f64 / self.seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grows(values: &[u64]) -> bool {
        let times: Vec<_> = (0..values.len() as u64).map(Duration::from_secs).collect();
        let mut series = Series::default();
        for (&time, &value) in times.iter().zip(values) {
            series.push(time, value);
        }
        series.growth(&times, 5.0).is_some()
    }

    #[test]
    fn a_rise_in_steps_or_with_small_falls_is_steady() {
        assert!(grows(&[0, 0, 4, 4, 4, 8, 8, 8, 12, 12]));
        assert!(grows(&[10, 14, 13, 17, 20, 19, 24, 27, 26, 30]));
        assert!(grows(&[10, 20]));
    }

    #[test]
    fn a_jump_a_rise_that_has_ended_and_a_sawtooth_are_not() {
        assert!(!grows(&[0, 0, 0, 0, 50, 50, 50, 50, 50, 50]));
        assert!(!grows(&[0, 10, 20, 30, 40, 50, 50, 50, 50, 50]));
        assert!(!grows(&[0, 30, 0, 10, 40, 0, 20, 50, 0, 30]));
        assert!(!grows(&[0, 1, 1, 2, 2, 3, 3, 3, 4, 4]));
    }
}
