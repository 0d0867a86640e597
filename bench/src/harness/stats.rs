//! Order statistics of a set of samples.
//!
//! There is no mean: while a large crowd exists, a single run can stall for many times its usual length.

/// The median, quartiles and extremes of a set of samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub median: f64,
    /// The first and third quartiles. At least half of the samples lie between them.
    pub quartiles: [f64; 2],
    pub min: f64,
    pub max: f64,
    /// How many samples there were.
    pub runs: usize,
}

impl Summary {
    /// Summarizes `samples`.
    ///
    /// # Panics
    ///
    /// If there are none.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<f64> = samples.into_iter().collect();
        assert!(!sorted.is_empty(), "a summary needs at least one sample");
        sorted.sort_by(f64::total_cmp);
        let runs = sorted.len();
        Self {
            median: f64::midpoint(sorted[(runs - 1) / 2], sorted[runs / 2]),
            quartiles: [sorted[runs / 4], sorted[runs - 1 - runs / 4]],
            min: sorted[0],
            max: sorted[runs - 1],
            runs,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_count_has_the_middle_sample_as_its_median() {
        let summary = Summary::of([9.0, 1.0, 4.0]);
        assert_eq!((summary.min, summary.median, summary.max), (1.0, 4.0, 9.0));
        assert_eq!(summary.runs, 3);
    }

    #[test]
    fn an_even_count_has_its_median_between_the_middle_two() {
        assert_eq!(Summary::of([8.0, 1.0, 2.0, 3.0]).median, 2.5);
    }

    #[test]
    fn the_quartiles_leave_out_a_quarter_at_each_end() {
        assert_eq!(Summary::of((1..=8).map(f64::from)).quartiles, [3.0, 6.0]);
        assert_eq!(Summary::of([7.0]).quartiles, [7.0, 7.0]);
    }

    #[test]
    fn one_sample_is_its_own_median_and_extremes() {
        let summary = Summary::of([7.0]);
        assert_eq!((summary.min, summary.median, summary.max), (7.0, 7.0, 7.0));
    }

    #[test]
    fn a_stall_shows_in_the_maximum_only() {
        let summary = Summary::of([10.0, 450.0, 11.0, 12.0, 10.0]);
        assert_eq!((summary.median, summary.max), (11.0, 450.0));
    }

    #[test]
    #[should_panic(expected = "at least one sample")]
    fn no_samples_give_no_figure() {
        Summary::of([]);
    }
}
