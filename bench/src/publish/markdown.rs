//! Markdown tables for the docs.

use std::collections::BTreeSet;

use super::Panel;
use super::figures::Figure;
use crate::harness::report::{Comparison, Report};
use crate::harness::table;

/// Inserts thousands separators in a number.
pub fn with_commas(number: &str) -> String {
    let (whole, rest) = number.split_at(
        number
            .find(|c: char| !c.is_ascii_digit())
            .unwrap_or(number.len()),
    );
    let groups: Vec<_> = whole
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    groups.join(",") + rest
}

fn number(value: f64) -> String {
    with_commas(&if value > 0.0 && value < 0.1 {
        format!("{value:.3}")
    } else {
        table::number(value)
    })
}

fn table(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let (line, rule) = (
        |cells: Vec<String>| format!("| {} |\n", cells.join(" | ")),
        "|---".repeat(header.len()),
    );
    format!(
        "{}{rule}|\n{}\n",
        line(header),
        rows.map(line).collect::<String>()
    )
}

/// A table for each quantity, and then a description of the machine.
pub fn tables(host: &str, report: &Report) -> String {
    let tables = table::groups(&report.comparisons)
        .into_iter()
        .map(|group| group_table(&group));
    let left_out = report
        .left_out
        .iter()
        .map(|part| format!(" Left out: {part}."));
    format!(
        "{}{}.{}",
        tables.collect::<String>(),
        host.replace('\n', ". "),
        left_out.collect::<String>()
    )
}

/// The table for one of [`table::groups`].
fn group_table(group: &[&Comparison]) -> String {
    let first = group[0];
    let (has_cpu, has_peers) = (first.ours.cpu.is_some(), first.best_peer().is_some());
    let has_targets = group.iter().any(|one| one.target.is_some());
    let mut header = vec![
        format!("{} ({})", first.quantity, first.unit),
        "Size".into(),
    ];
    header.extend(first.subjects().map(|(name, _)| name.into()));
    let more = [
        ("Our min", has_cpu),
        ("Our CPU", has_cpu),
        ("Best peer", first.best_of_several().is_some()),
        ("Ratio", has_peers),
        ("Target", has_targets),
    ];
    header.extend(
        more.iter()
            .filter(|column| column.1)
            .map(|column| column.0.into()),
    );
    let row = |one: &&Comparison| {
        let mut cells = vec![one.case.clone(), with_commas(&one.size.to_string())];
        cells.extend(
            one.subjects()
                .map(|(_, measurement)| number(measurement.value.median)),
        );
        cells.extend(
            one.ours
                .cpu
                .iter()
                .flat_map(|cpu| [number(one.ours.value.min), number(cpu.median)]),
        );
        cells.extend(one.best_of_several().map(String::from));
        cells.extend(has_peers.then(|| {
            one.ratio()
                .map(|ratio| with_commas(&table::ratio(ratio)))
                .unwrap_or_default()
        }));
        let outcome = if one.met() == Some(false) {
            ", **unmet**"
        } else {
            ""
        };
        cells.extend(has_targets.then(|| {
            one.target
                .map(|target| format!("{target}{outcome}"))
                .unwrap_or_default()
        }));
        cells
    };
    table(header, group.iter().map(row))
}

/// A table of the published values beside ours, with a row for each size.
pub(super) fn published_and_ours(figure: &Figure, panels: &[Panel]) -> String {
    let lines = || {
        panels
            .iter()
            .flat_map(|panel| panel.lines.iter().map(move |line| (panel, line)))
    };
    let mut header = vec![figure.size.to_owned()];
    for panel in panels {
        let labels = panel.lines.iter().enumerate();
        header.extend(labels.map(|(index, line)| {
            if index == 0 {
                format!("{} ({}): {}", panel.title, panel.unit, line.label)
            } else {
                line.label.clone()
            }
        }));
    }
    let sizes: BTreeSet<_> = lines()
        .flat_map(|(_, line)| line.points.iter().map(|point| point.0))
        .collect();
    let row = |size: usize| {
        let cells =
            lines().map(
                |(panel, line)| match line.points.iter().find(|point| point.0 == size) {
                    Some((_, count)) if panel.unit == "searches" => {
                        with_commas(&format!("{count:.0}"))
                    }
                    Some(&(_, value)) => number(value),
                    None => String::new(),
                },
            );
        [with_commas(&size.to_string())]
            .into_iter()
            .chain(cells)
            .collect()
    };
    table(header, sizes.into_iter().map(row))
}
