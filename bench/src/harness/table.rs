//! A report as text for people: one table for each quantity.

use super::report::{Comparison, Report};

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
    let verdicts: Vec<bool> = report
        .comparisons
        .iter()
        .filter_map(Comparison::met)
        .collect();
    if !verdicts.is_empty() {
        let met = verdicts.iter().filter(|&&met| met).count();
        text += &format!("\nTargets met: {met} of {}\n", verdicts.len());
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

/// With this many subjects, a line has room for their medians only.
fn is_crowded(comparison: &Comparison) -> bool {
    comparison.subjects().count() > 2
}

/// Two rows: each subject's name stands over its first column.
fn header(comparison: &Comparison) -> [Vec<String>; 2] {
    let mut columns = vec![("", "case"), ("", "size")];
    for (name, figures) in comparison.subjects() {
        columns.push((name, "median"));
        if is_crowded(comparison) {
            continue;
        }
        columns.push(("", "min"));
        columns.extend(figures.cpu.map(|_| ("", "CPU")));
        columns.push(("", "runs"));
    }
    columns.extend([("", "ratio"), ("", "target")]);
    let owned = columns
        .into_iter()
        .map(|(over, name)| (over.to_owned(), name.to_owned()));
    owned.unzip().into()
}

fn row(comparison: &Comparison) -> Vec<String> {
    let mut cells = vec![comparison.case.clone(), comparison.size.to_string()];
    for (_, figures) in comparison.subjects() {
        cells.push(number(figures.value.median));
        if is_crowded(comparison) {
            continue;
        }
        cells.push(number(figures.value.min));
        cells.extend(figures.cpu.map(|cpu| number(cpu.median)));
        cells.push(figures.value.runs.to_string());
    }
    cells.push(comparison.ratio().map(ratio).unwrap_or_default());
    if let (Some(target), Some(met)) = (comparison.target, comparison.met()) {
        cells.extend([target.to_string(), if met { "met" } else { "UNMET" }.into()]);
    }
    cells
}

/// Enough decimals for three digits, but at most two.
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

/// Rounds down, so that a near miss never reads as its target.
pub fn ratio(value: f64) -> String {
    let scale = 10f64.powi(decimals(value).into());
    format!("{}x", number((value * scale).floor() / scale))
}

/// Sets the first column flush left and the rest flush right.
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
    use crate::harness::report::{Target, tests::comparison};
    use crate::harness::stats::Summary;

    fn timed(ours: &[f64], peer: &[f64], target: Option<Target>) -> Comparison {
        let mut timed = comparison(ours, peer, target);
        timed.ours.cpu = Some(Summary::of([18.0]));
        timed.peers[0].1.cpu = Some(Summary::of([990.0]));
        timed
    }

    #[test]
    fn each_quantity_gets_an_aligned_table_with_verdicts() {
        let memory = Comparison {
            quantity: "peak memory".into(),
            unit: "MiB".into(),
            ..comparison(&[4.0], &[50.0], Some(Target::AtMost(16.0)))
        };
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

    #[test]
    fn a_near_miss_does_not_round_up_to_its_target() {
        assert_eq!(
            [0.999, 49.99, 99.99].map(ratio),
            ["0.99x", "49.9x", "99.9x"]
        );
    }

    #[test]
    fn different_peers_do_not_share_a_header() {
        let mut other = comparison(&[1.0], &[2.0], None);
        other.peers[0].0 = "other".into();
        assert_eq!(groups(&[comparison(&[1.0], &[2.0], None), other]).len(), 2);
    }
}
