//! Compares subjects at several sizes. Every subject and size takes turns in the same rounds, so
//! two sizes can be compared as fairly as two subjects.

use std::time::Instant;

use anyhow::Result;

use super::progress::Progress;
use super::report::{Comparison, Measurement, OURS, TIME, Target};
use super::rounds::{Budget, interleave};

/// Runs a subject once, and returns its value for each of `N` quantities, such as time and memory. A
/// value is `None` if that quantity cannot be measured for this subject.
pub type SampleFn<const N: usize> = Box<dyn FnMut() -> Result<[Option<f64>; N]>>;

/// Samples one subject at one size. In the list given to [`compare`], the samplers of one size must be
/// adjacent, with ours first.
pub struct Sampler<const N: usize> {
    pub subject: &'static str,
    pub size: usize,
    pub sample: SampleFn<N>,
}

/// Runs the samplers, and returns a comparison for each size and quantity. Each of `quantities`
/// is a name and a unit.
pub fn compare<const N: usize>(
    case: &str,
    quantities: [(&str, &str); N],
    mut samplers: Vec<Sampler<N>>,
    budget: Budget,
    progress: &Progress,
) -> Result<Vec<Comparison>> {
    progress.show(case);
    let samples = interleave(samplers.len(), budget, |index| {
        let start = Instant::now();
        let sample = (samplers[index].sample)()?;
        Ok((start.elapsed(), sample))
    })?;
    progress.advance();

    let mut comparisons = Vec::<Comparison>::new();
    for (index, (quantity, unit)) in quantities.into_iter().enumerate() {
        for (sampler, samples) in samplers.iter().zip(&samples) {
            let Some(values) = samples
                .iter()
                .map(|sample| sample[index])
                .collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            // Our sampler starts a comparison, and the samplers that follow it are added to that one.
            match comparisons.last_mut().filter(|_| sampler.subject != OURS) {
                Some(comparison) => comparison.add(sampler.subject, Measurement::of(values)),
                None => comparisons.push(Comparison::of_ours(
                    case,
                    sampler.size,
                    (quantity, unit),
                    values,
                )),
            }
        }
    }
    Ok(comparisons)
}

/// Our median time at the largest size divided by that at the smallest, with `max_factor` as its
/// target. It is `None` if fewer than two sizes were timed.
pub fn growth(comparisons: &[Comparison], max_factor: f64) -> Option<Comparison> {
    let mut times = comparisons
        .iter()
        .filter(|comparison| comparison.quantity == TIME);
    let (smallest, largest) = (times.next()?, times.next_back()?);
    let quantity = format!("time over that at {}", smallest.size);
    let factor = largest.ours.value.median / smallest.ours.value.median;
    let growth = Comparison::of_ours(&largest.case, largest.size, (&quantity, "x"), [factor]);
    Some(growth.with_target(Some(Target::AtMost(max_factor))))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn subjects_are_compared_by_size_and_growth_is_ours_alone() {
        let sampler = |subject, size, sample: [Option<f64>; 2]| Sampler {
            subject,
            size,
            sample: Box::new(move || Ok(sample)),
        };
        let samplers = vec![
            sampler(OURS, 1, [Some(2.0), Some(7.0)]),
            sampler("slow", 1, [Some(20.0), None]),
            sampler(OURS, 9, [Some(5.0), Some(70.0)]),
        ];
        let budget = Budget {
            rounds: 1,
            time: Duration::ZERO,
        };
        let found = compare(
            "case",
            [(TIME, "ns"), ("tail", "ns")],
            samplers,
            budget,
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
