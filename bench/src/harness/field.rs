//! Subjects that run in this process, at several sizes. All take turns in the same rounds, so that
//! sizes can be compared as fairly as subjects.

use std::time::Instant;

use anyhow::Result;

use super::progress::Progress;
use super::report::{Comparison, Figures, OURS, TIME, Target};
use super::rounds::{Effort, interleave};

/// Takes one sample of each quantity, or `None` of one that it cannot give.
pub type Sampler<const N: usize> = Box<dyn FnMut() -> Result<[Option<f64>; N]>>;

/// One subject at one size. Within a size, ours comes first.
pub struct Entrant<const N: usize> {
    pub subject: &'static str,
    pub size: usize,
    pub sample: Sampler<N>,
}

/// Compares the entrants at each size, in each quantity, which has a name and a unit.
pub fn compare<const N: usize>(
    case: &str,
    quantities: [(&str, &str); N],
    mut entrants: Vec<Entrant<N>>,
    effort: Effort,
    progress: &Progress,
) -> Result<Vec<Comparison>> {
    progress.show(case);
    let samples = interleave(entrants.len(), effort, |index| {
        let start = Instant::now();
        let sample = (entrants[index].sample)()?;
        Ok((start.elapsed(), sample))
    })?;
    progress.advance();

    let mut comparisons = Vec::<Comparison>::new();
    for (index, (quantity, unit)) in quantities.into_iter().enumerate() {
        for (entrant, samples) in entrants.iter().zip(&samples) {
            let Some(values) = samples
                .iter()
                .map(|sample| sample[index])
                .collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            match comparisons.last_mut().filter(|_| entrant.subject != OURS) {
                Some(comparison) => comparison
                    .peers
                    .push((entrant.subject.into(), Figures::of(values))),
                None => comparisons.push(Comparison::alone(
                    case,
                    entrant.size,
                    (quantity, unit),
                    values,
                )),
            }
        }
    }
    Ok(comparisons)
}

/// Our median time at the largest size over that at the smallest, if there are two sizes.
pub fn growth(comparisons: &[Comparison], most: f64) -> Option<Comparison> {
    let mut times = comparisons
        .iter()
        .filter(|comparison| comparison.quantity == TIME);
    let (smallest, largest) = (times.next()?, times.next_back()?);
    let quantity = format!("time over that at {}", smallest.size);
    let factor = largest.ours.value.median / smallest.ours.value.median;
    let growth = Comparison::alone(&largest.case, largest.size, (&quantity, "x"), [factor]);
    Some(Comparison {
        target: Some(Target::AtMost(most)),
        ..growth
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn entrants_are_compared_by_size_and_growth_is_ours_alone() {
        let entrant = |subject, size, sample: [Option<f64>; 2]| Entrant {
            subject,
            size,
            sample: Box::new(move || Ok(sample)),
        };
        let entrants = vec![
            entrant(OURS, 1, [Some(2.0), Some(7.0)]),
            entrant("slow", 1, [Some(20.0), None]),
            entrant(OURS, 9, [Some(5.0), Some(70.0)]),
        ];
        let effort = Effort {
            rounds: 1,
            time: Duration::ZERO,
        };
        let found = compare(
            "case",
            [(TIME, "ns"), ("tail", "ns")],
            entrants,
            effort,
            &Progress::new(1),
        )
        .unwrap();
        let shape: Vec<_> = found
            .iter()
            .map(|found| (found.size, found.ratio()))
            .collect();
        assert_eq!(shape, [(1, Some(10.0)), (9, None), (1, None), (9, None)]);
        let growth = growth(&found, 2.0).unwrap();
        assert_eq!((growth.ours.value.median, growth.met()), (2.5, Some(false)));
    }
}
