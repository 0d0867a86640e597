//! The report of `limits` as text and as JSON.

use std::fmt::Write;

use throng_analysis::limits::{Consumer, Kind, Limit, MAX_CONSUMERS, Report};

use super::Options;
use crate::view::json::{self, Object};
use crate::view::limit::{push_json, scope, title};
use crate::view::locale::Charset;
use crate::view::text::{counted, sanitize};

/// How many limits the table lists without `--all`. Any others that are nearly exhausted, or that
/// have caused a failure, are listed too.
const DEFAULT_ROWS: usize = 8;
/// The maximum number of limits that get a paragraph of explanation after the table.
const MAX_EXPLAINED: usize = 5;

/// Whether the limit is known to have made a `fork` fail. Only cgroups count such failures.
fn has_failed(limit: &Limit) -> bool {
    limit.failures.is_some_and(|count| count > 0)
}

/// Formats the table of limits, the explanations, the zombies, and what could not be read.
pub fn text(report: &Report, options: &Options, charset: Charset) -> String {
    // The limits are sorted by how full they are, so rank 0 is the closest to being reached.
    let is_notable = |rank: usize, limit: &Limit| rank == 0 || limit.is_near() || has_failed(limit);
    let ranked = || report.limits.iter().enumerate();
    let rows: Vec<_> = ranked()
        .filter(|&(rank, limit)| options.all || rank < DEFAULT_ROWS || is_notable(rank, limit))
        .collect();
    let digits = |number: u64| number.to_string().len();
    let width = rows
        .iter()
        .map(|(_, limit)| digits(limit.used.max(limit.max)))
        .fold(7, usize::max)
        .min(10);

    let mut out = format!(
        " USE {:>width$} {:>width$}  LIMIT          OF\n",
        "USED", "MAX"
    );
    for (_, limit) in &rows {
        // A wide value is shown in scientific notation. The default of `shmall` has twenty digits.
        let max = if digits(limit.max) > width {
            format!("{:.1e}", limit.max)
        } else {
            limit.max.to_string()
        };
        let scope = scope(limit, charset).unwrap_or("-".into());
        let _ = writeln!(
            out,
            "{:3}% {:width$} {max:>width$}  {:14} {scope}",
            limit.percent(),
            limit.used,
            limit.kind.name()
        );
    }
    if rows.len() < report.limits.len() {
        let _ = writeln!(
            out,
            "and {} more (--all lists them)",
            report.limits.len() - rows.len()
        );
    }
    for (_, limit) in ranked()
        .filter(|&(rank, limit)| is_notable(rank, limit))
        .take(MAX_EXPLAINED)
    {
        explain(limit, charset, &mut out);
    }
    if report.zombies > 0 {
        let _ = writeln!(
            out,
            "\n{} waiting for a parent to reap them:",
            counted(report.zombies, "zombie")
        );
        push_consumers("Parents", &report.zombie_parents, charset, &mut out);
    }
    if !report.unseen.is_empty() {
        out += "\nNot seen:\n";
        for (_, note) in &report.unseen {
            let _ = writeln!(out, "  - {}", sanitize(note.as_bytes(), charset));
        }
    }
    out
}

/// Appends a paragraph on one limit: how full it is, what uses it, and how to raise it.
fn explain(limit: &Limit, charset: Charset, out: &mut String) {
    let verdict = match limit.percent() {
        100.. => "is exhausted",
        _ if limit.is_near() => "is nearly exhausted",
        _ if has_failed(limit) => "was reached earlier",
        _ => "is the nearest, and has room",
    };
    let _ = writeln!(
        out,
        "\n{} {verdict}: {} of {}",
        title(limit, charset),
        limit.used,
        counted(limit.max, limit.kind.unit())
    );
    if let Some(failures @ 1..) = limit.failures {
        let _ = writeln!(out, "  Refused  {} so far", counted(failures, "fork"));
    }
    if let (Kind::UserTasks, [(pid, name), others @ ..]) = (limit.kind, &limit.processes[..]) {
        let others = if others.is_empty() {
            String::new()
        } else {
            format!(" and {}", counted(others.len(), "other"))
        };
        let _ = writeln!(
            out,
            "  Binds    {} (pid {pid}){others}",
            sanitize(name, charset)
        );
    }
    push_consumers("Largest", &limit.consumers, charset, out);
    let _ = writeln!(out, "  Change   {}", sanitize(&limit.remedy, charset));
}

/// Appends a line for each consumer. A *consumer* is what uses up a limit: a user, or all the
/// processes that share a name. Only the first line starts with `label`.
fn push_consumers(mut label: &str, consumers: &[Consumer], charset: Charset, out: &mut String) {
    let width = consumers
        .first()
        .map_or(0, |largest| largest.amount.to_string().len());
    for consumer in consumers {
        let name = sanitize(&consumer.name, charset);
        let who = match (consumer.largest, consumer.processes) {
            (None, _) => format!("user {name}"),
            (Some((pid, _)), 1) => format!("{name} (pid {pid})"),
            (Some((_, 1)), processes) => format!("{name} ({processes} processes)"),
            (Some((pid, part)), processes) => {
                format!("{name} ({processes} processes; {part} in pid {pid})")
            }
        };
        let _ = writeln!(
            out,
            "  {:8} {:width$}  {who}",
            std::mem::take(&mut label),
            consumer.amount
        );
    }
}

/// Formats the whole report as one line of JSON.
pub fn json(report: &Report) -> Vec<u8> {
    let consumer = |object: &mut Object<'_>, consumer: &Consumer| {
        object
            .text("name", &consumer.name)
            .number("amount", consumer.amount)
            .number("processes", consumer.processes);
        object.number_or_null("pid", consumer.largest.map(|(pid, _)| pid.0));
    };
    let mut out = Vec::new();
    json::push_line(&mut out, |all| {
        all.objects("limits", &report.limits, |object, limit| {
            push_json(limit, object);
            object.number_or_null("failures", limit.failures);
            object.numbers(
                "binds",
                limit
                    .processes
                    .iter()
                    .take(MAX_CONSUMERS)
                    .map(|(pid, _)| pid.0),
            );
            object
                .objects("consumers", &limit.consumers, consumer)
                .text("change", &limit.remedy);
        });
        all.number("zombies", report.zombies).objects(
            "zombie_parents",
            &report.zombie_parents,
            consumer,
        );
        all.objects("unseen", &report.unseen, |object, (what, why)| {
            object.text("what", what).text("why", why);
        });
    });
    out
}
