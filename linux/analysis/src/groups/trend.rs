//! How fast a group grows, from the ages of its threads. Ages are in ticks, youngest first.

use throng_scan::Ticks;

use super::HISTORY_POINTS;

/// Fewer threads are not called a leak, whatever their rate.
const MIN_GROWING_THREADS: usize = 20;
/// Threads that are younger than this, apart from the oldest tenth, are a single burst, and have no
/// rate yet.
const MIN_AGE: u64 = Ticks::PER_SECOND;

/// What the start times of a group's threads say.
pub struct Trend {
    pub new_per_minute: f64,
    /// Whether enough threads have started, steadily and until now.
    is_steady: bool,
}

impl Trend {
    pub fn of(ages: &[u64]) -> Self {
        // A leak can be a small part of a group, on top of an older pool. So leave out more and more
        // of the oldest threads, until the others have started evenly.
        let youngest = std::iter::successors(Some(ages), |ages| Some(without_oldest(ages)));
        let leak = youngest
            .take_while(|ages| ages.len() >= MIN_GROWING_THREADS)
            .find(|ages| is_even(ages));
        let ages = leak.unwrap_or(ages);
        let period = period(ages);
        if period < MIN_AGE {
            return Self {
                new_per_minute: 0.0,
                is_steady: false,
            };
        }
        let recent = younger_than(ages, period / 2);
        let minutes = (period / 2) as f64 / (60 * Ticks::PER_SECOND) as f64;
        // A leak that comes in a few bursts is not even. It counts if it is much of the group.
        let is_mostly_new =
            ages.len() >= MIN_GROWING_THREADS && recent * 4 >= ages.len() && ages[0] < period / 4;
        Self {
            new_per_minute: recent as f64 / minutes,
            is_steady: leak.is_some() || is_mostly_new,
        }
    }

    /// Whether the group looks like a leak, given that it has gained `growth` threads in `seconds`.
    ///
    /// A pool that keeps replacing its threads looks the same in one snapshot, but over time it grows
    /// less than its rate predicts. So once the rate predicts 4 new threads, the group must have
    /// grown by at least a quarter of the prediction.
    pub fn is_leak(&self, growth: i64, seconds: f64) -> bool {
        let predicted = self.new_per_minute * seconds / 60.0;
        self.is_steady && (predicted < 4.0 || growth as f64 >= predicted / 4.0)
    }
}

/// How many of the threads had started at the end of each of the equal parts of the last `span`.
pub fn history(ages: &[u64], span: u64) -> [usize; HISTORY_POINTS] {
    std::array::from_fn(|step| {
        let age = span / HISTORY_POINTS as u64 * (HISTORY_POINTS - 1 - step) as u64;
        ages.len() - younger_than(ages, age)
    })
}

fn younger_than(ages: &[u64], age: u64) -> usize {
    ages.partition_point(|&own| own < age)
}

/// Leaves out the oldest tenth.
fn without_oldest(ages: &[u64]) -> &[u64] {
    &ages[..ages.len() - ages.len() / 10]
}

/// The age of the oldest thread once the oldest tenth is left out, so that a few threads from the
/// process's startup do not hide a leak that began later.
fn period(ages: &[u64]) -> u64 {
    without_oldest(ages).last().copied().unwrap_or(0)
}

/// Whether at least a tenth of the threads started in each quarter of their period.
fn is_even(ages: &[u64]) -> bool {
    let period = period(ages);
    let ends = [
        0,
        period / 4,
        period / 2,
        period - period / 4,
        period.saturating_add(1),
    ];
    let counts = ends.map(|age| younger_than(ages, age));
    period >= MIN_AGE && (counts.windows(2)).all(|pair| (pair[1] - pair[0]) * 10 >= ages.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each part is a number of threads, the age of the youngest, and the time between two of them.
    /// Times are in seconds. Returns the rate, if it is a leak.
    fn leak_rate(parts: &[(u64, u64, u64)]) -> Option<f64> {
        let ages = |&(count, first, gap): &(u64, u64, u64)| {
            (0..count).map(move |index| (first + index * gap) * Ticks::PER_SECOND)
        };
        let mut ages: Vec<_> = parts.iter().flat_map(ages).collect();
        ages.sort_unstable();
        let trend = Trend::of(&ages);
        trend.is_leak(0, 0.0).then_some(trend.new_per_minute)
    }

    #[test]
    fn a_leak_on_top_of_a_pool_is_found_with_its_own_rate() {
        for pool in [
            (200, 300, 0),
            (200, 86_400, 0),
            (10_000, 3600, 0),
            (200, 7200, 1),
        ] {
            for leaked in [24, 30, 100] {
                let rate = leak_rate(&[pool, (leaked, 1, 3)]);
                let is_right = rate.is_some_and(|rate| (17.0..23.0).contains(&rate));
                assert!(is_right, "{pool:?} and {leaked}: {rate:?}");
            }
        }
    }

    #[test]
    fn a_pool_that_has_grown_once_or_has_stopped_growing_is_no_leak() {
        for added in [(0, 0, 0), (5, 1, 60), (40, 5, 0), (40, 300, 3)] {
            assert_eq!(leak_rate(&[(200, 3600, 0), added]), None, "{added:?}");
        }
    }
}
