//! A report as text for people: one table for each quantity.

use super::report::{Comparison, Measurement, Report};

/// The heading, the tables and a count of the targets met.
pub fn render(host: &str, report: &Report) -> String {
    let mut text = format!("{host}\n");
    for line in &report.about {
        text += &format!("{line}\n");
    }
    for group in groups(&report.comparisons) {
        text += &format!("\n{} ({})\n", group[0].quantity, group[0].unit);
        let mut rows = Vec::from(header(group[0]));
        rows.extend(group.into_iter().map(row));
        text += &align(&rows);
    }
    let outcomes: Vec<bool> = report
        .comparisons
        .iter()
        .filter_map(Comparison::met)
        .collect();
    if !outcomes.is_empty() {
        let met = outcomes.iter().filter(|&&met| met).count();
        text += &format!("\nTargets met: {met} of {}\n", outcomes.len());
    }
    text
}

/// The comparisons that can share a title and a header, in order of first appearance.
pub fn groups(comparisons: &[Comparison]) -> Vec<Vec<&Comparison>> {
    let key = |c: &Comparison| (c.quantity.clone(), c.unit.clone(), header(c));
    let mut groups: Vec<Vec<&Comparison>> = Vec::new();
    for comparison in comparisons {
        match groups
            .iter_mut()
            .find(|group| key(group[0]) == key(comparison))
        {
            Some(group) => group.push(comparison),
            None => groups.push(vec![comparison]),
        }
    }
    groups
}

/// Whether there are more than two subjects, in which case a line has room only for their medians.
fn has_many_subjects(comparison: &Comparison) -> bool {
    comparison.subjects().count() > 2
}

/// Two rows: each subject's name is above its first column.
fn header(comparison: &Comparison) -> [Vec<String>; 2] {
    let is_with_baseline = comparison.baseline().is_some();
    let mut columns = vec![("", "case"), ("", "size")];
    for (name, measurement) in comparison.subjects() {
        columns.push((name, "median"));
        if has_many_subjects(comparison) {
            continue;
        }
        columns.extend(is_with_baseline.then_some(("", "quartiles")));
        columns.push(("", "min"));
        columns.extend(measurement.cpu.map(|_| ("", "CPU")));
        columns.push(("", "runs"));
    }
    if is_with_baseline {
        columns.extend([("new/old", "median"), ("", "min")]);
        columns.extend(comparison.ours.cpu.map(|_| ("", "CPU")));
    } else {
        columns.extend(comparison.best_of_several().map(|_| ("", "best peer")));
        columns.extend([("", "ratio"), ("", "target")]);
    }
    let owned = columns
        .into_iter()
        .map(|(over, name)| (over.to_owned(), name.to_owned()));
    owned.unzip().into()
}

fn row(comparison: &Comparison) -> Vec<String> {
    let mut cells = vec![comparison.case.clone(), comparison.size.to_string()];
    for (_, measurement) in comparison.subjects() {
        cells.push(number(measurement.value.median));
        if has_many_subjects(comparison) {
            continue;
        }
        let quartiles = comparison.baseline().map(|_| measurement.value.quartiles);
        cells.extend(quartiles.map(|ends| ends.map(number).join("-")));
        cells.push(number(measurement.value.min));
        cells.extend(measurement.cpu.map(|cpu| number(cpu.median)));
        cells.push(measurement.value.runs.to_string());
    }
    if let Some(baseline) = comparison.baseline() {
        cells.extend(relative_to_baseline(&comparison.ours, baseline));
        return cells;
    }
    cells.extend(comparison.best_of_several().map(String::from));
    cells.push(comparison.ratio().map(ratio).unwrap_or_default());
    if let (Some(target), Some(met)) = (comparison.target, comparison.met()) {
        cells.extend([target.to_string(), if met { "met" } else { "UNMET" }.into()]);
    }
    cells
}

/// This build's median, minimum and median CPU time, each divided by the baseline's. Above 1, this
/// build is worse.
fn relative_to_baseline(new: &Measurement, old: &Measurement) -> impl Iterator<Item = String> {
    let cpu = new.cpu.zip(old.cpu);
    [
        (new.value.median, old.value.median),
        (new.value.min, old.value.min),
    ]
    .into_iter()
    .chain(cpu.map(|(new, old)| (new.median, old.median)))
    .map(|(new, old)| match new / old {
        quotient if quotient.is_finite() => format!("{quotient:.2}"),
        _ => "-".into(),
    })
}

/// How many decimal places to print: enough for three significant digits, but at most two places.
fn decimals(value: f64) -> u8 {
    match value {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    }
}

pub fn number(value: f64) -> String {
    format!("{value:.*}", decimals(value).into())
}

/// Formats a ratio. It rounds down, so that a ratio just below its target never prints as the target.
pub fn ratio(value: f64) -> String {
    let scale = 10f64.powi(decimals(value).into());
    format!("{}x", number((value * scale).floor() / scale))
}

/// Aligns the first column to the left and the others to the right.
fn align(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let mut text = String::new();
    for row in rows {
        let mut line = format!("{:<1$}", row[0], width(0));
        for (column, cell) in row.iter().enumerate().skip(1) {
            line += &format!("  {cell:>0$}", width(column));
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::report::{BASELINE, OURS, Target, WALL_TIME, tests::comparison};
    use crate::harness::stats::Summary;

    fn with_cpu(samples: &[f64], cpu: f64) -> Measurement {
        Measurement {
            value: Summary::of(samples.iter().copied()),
            cpu: Some(Summary::of([cpu])),
        }
    }

    fn timed(ours: &[f64], peer: &[f64], target: Option<Target>) -> Comparison {
        let subjects = [
            (OURS, with_cpu(ours, 18.0)),
            ("peer", with_cpu(peer, 990.0)),
        ];
        Comparison::new("walk", 16_000, (WALL_TIME, "ms"), subjects).with_target(target)
    }

    #[test]
    fn each_quantity_gets_an_aligned_table_with_its_targets() {
        let mut memory = comparison(&[4.0], &[50.0], Some(Target::AtMost(16.0)));
        (memory.quantity, memory.unit) = ("peak memory".into(), "MiB".into());
        let report = Report {
            about: vec!["peer 1.0".into()],
            comparisons: vec![
                timed(&[9.5, 10.0, 30.0], &[1000.0], Some(Target::Ratio(50.0))),
                memory,
                timed(&[500.0], &[1000.0], Some(Target::Ratio(2.5))),
                timed(&[0.5], &[0.25], None),
            ],
            left_out: Vec::new(),
        };
        let expected = "\
a host
peer 1.0

wall time (ms)
             throng                      peer
case   size  median   min   CPU  runs  median   min  CPU  runs  ratio  target
walk  16000    10.0  9.50  18.0     3    1000  1000  990     1   100x     50x    met
walk  16000     500   500  18.0     1    1000  1000  990     1  2.00x    2.5x  UNMET
walk  16000    0.50  0.50  18.0     1    0.25  0.25  990     1  0.50x

peak memory (MiB)
             throng                peer
case   size  median   min  runs  median   min  runs  ratio  target
walk  16000    4.00  4.00     1    50.0  50.0     1  12.5x   <= 16  met

Targets met: 2 of 3
";
        assert_eq!(render("a host", &report), expected);
    }

    fn table_of(comparison: Comparison) -> String {
        let report = Report {
            comparisons: vec![comparison],
            ..Report::default()
        };
        render("a host", &report)
    }

    #[test]
    fn the_best_of_several_peers_is_named() {
        let mut walk = comparison(&[2.0], &[100.0], None);
        walk.add("quick", Measurement::of([6.0]));
        let expected = "\
a host

wall time (ms)
             throng    peer   quick
case   size  median  median  median  best peer  ratio  target
walk  16000    2.00     100    6.00      quick  3.00x
";
        assert_eq!(table_of(walk), expected);
    }

    #[test]
    fn a_baseline_gets_spreads_and_quotients_and_no_target() {
        let subjects = [
            (OURS, with_cpu(&[9.0, 11.0, 12.0, 13.0, 40.0], 18.0)),
            (BASELINE, with_cpu(&[10.0], 20.0)),
        ];
        let walk = Comparison::new("walk", 16_000, (WALL_TIME, "ms"), subjects);
        let expected = "\
a host

wall time (ms)
             throng                               baseline                               new/old
case   size  median  quartiles   min   CPU  runs    median  quartiles   min   CPU  runs   median   min   CPU
walk  16000    12.0  11.0-13.0  9.00  18.0     5      10.0  10.0-10.0  10.0  20.0     1     1.20  0.90  0.90
";
        assert_eq!(
            table_of(walk.with_target(Some(Target::Ratio(50.0)))),
            expected
        );
    }

    #[test]
    fn a_near_miss_does_not_round_up_to_its_target() {
        assert_eq!(
            [0.999, 49.99, 99.99].map(ratio),
            ["0.99x", "49.9x", "99.9x"]
        );
    }

    #[test]
    fn different_peers_do_not_share_a_header() {
        let mut other = Comparison::of_ours("walk", 16_000, (WALL_TIME, "ms"), [1.0]);
        other.add("other", Measurement::of([2.0]));
        assert_eq!(groups(&[comparison(&[1.0], &[2.0], None), other]).len(), 2);
    }
}
