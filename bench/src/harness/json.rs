//! A report as JSON Lines: one object for each case, quantity, size and subject.

use serde::Serialize;

use super::report::{Report, TIME};
use super::stats::Summary;

#[derive(Serialize)]
struct Line<'a> {
    bench: &'a str,
    case: String,
    subject: &'a str,
    size: usize,
    unit: &'a str,
    median: f64,
    min: f64,
    max: f64,
}

/// Renders the report of the benchmark named `bench`. Any quantity other than [`TIME`] is appended
/// to the name of its case.
pub fn render(bench: &str, report: &Report) -> serde_json::Result<String> {
    let mut text = String::new();
    for comparison in &report.comparisons {
        for (subject, measurement) in comparison.subjects() {
            let value = (comparison.quantity.as_str(), measurement.value);
            let cpu = measurement.cpu.map(|cpu| ("CPU time", cpu));
            for (
                quantity,
                Summary {
                    median, min, max, ..
                },
            ) in std::iter::once(value).chain(cpu)
            {
                text += &serde_json::to_string(&Line {
                    bench,
                    case: if quantity == TIME {
                        comparison.case.clone()
                    } else {
                        format!("{}, {quantity}", comparison.case)
                    },
                    subject,
                    size: comparison.size,
                    unit: &comparison.unit,
                    median,
                    min,
                    max,
                })?;
                text.push('\n');
            }
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::report::tests::comparison;

    #[test]
    fn cpu_time_is_a_case_of_its_own() {
        let mut timed = comparison(&[1.0, 2.0, 4.0], &[9.0], None);
        timed.ours.cpu = Some(Summary::of([3.0]));
        let report = Report {
            comparisons: vec![timed],
            ..Report::default()
        };
        let expected = r#"{"bench":"b","case":"walk, wall time","subject":"throng","size":16000,"unit":"ms","median":2.0,"min":1.0,"max":4.0}
{"bench":"b","case":"walk, CPU time","subject":"throng","size":16000,"unit":"ms","median":3.0,"min":3.0,"max":3.0}
{"bench":"b","case":"walk, wall time","subject":"peer","size":16000,"unit":"ms","median":9.0,"min":9.0,"max":9.0}
"#;
        assert_eq!(render("b", &report).unwrap(), expected);
    }
}
