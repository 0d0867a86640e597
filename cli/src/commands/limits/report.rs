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

/// How many processes the OOM killer has killed in the cgroup of a `memory.max`.
pub fn oom_kills(limit: &Limit) -> Option<u64> {
    (limit.memory.as_ref()?.oom_kills).filter(|_| limit.kind == Kind::CgroupMemory)
}

/// Whether there is harm that the limit's use now may not show: a failed fork, a kill, or
/// throttling while its use was measured.
fn has_acted(limit: &Limit) -> bool {
    let throttled = limit
        .interval
        .and(limit.cpu.as_ref())
        .and_then(|cpu| cpu.throttled_periods);
    has_failed(limit)
        || oom_kills(limit)
            .or(throttled)
            .is_some_and(|count| count > 0)
}

/// An amount in a limit's unit. Bytes and millicores are shown as in `1.5G` and `0.250`.
fn amount(kind: Kind, amount: u64) -> String {
    match kind {
        Kind::CgroupMemory | Kind::CgroupMemoryHigh => {
            let power = (amount.max(1).ilog2() / 10).clamp(1, 4);
            let unit = ['K', 'M', 'G', 'T'][power as usize - 1];
            format!("{:.1}{unit}", amount as f64 / (1u64 << (10 * power)) as f64)
        }
        Kind::CgroupCpu => format!("{:.3}", amount as f64 / 1000.0),
        _ => amount.to_string(),
    }
}

/// Formats the table of limits, the explanations, the zombies, and what could not be read.
pub fn text(report: &Report, options: &Options, charset: Charset) -> String {
    // The limits are sorted by how full they are, so rank 0 is the closest to being reached.
    let is_notable = |rank: usize, limit: &Limit| rank == 0 || limit.is_near() || has_acted(limit);
    let ranked = || report.limits.iter().enumerate();
    let rows: Vec<_> = ranked()
        .filter(|&(rank, limit)| options.all || rank < DEFAULT_ROWS || is_notable(rank, limit))
        .collect();
    let width = rows
        .iter()
        .map(|(_, limit)| amount(limit.kind, limit.used.max(limit.max)).len())
        .fold(7, usize::max)
        .min(10);

    let mut out = format!(
        " USE {:>width$} {:>width$}  LIMIT          OF\n",
        "USED", "MAX"
    );
    for (_, limit) in &rows {
        // A wide value is shown in scientific notation. The default of `shmall` has twenty digits.
        let max = Some(amount(limit.kind, limit.max))
            .filter(|max| max.len() <= width)
            .unwrap_or_else(|| format!("{:.1e}", limit.max));
        let scope = scope(limit, charset).unwrap_or("-".into());
        let _ = writeln!(
            out,
            "{:3}% {:>width$} {max:>width$}  {:14} {scope}",
            limit.percent(),
            amount(limit.kind, limit.used),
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
        push_consumers(
            "Parents",
            &|count| count.to_string(),
            &report.zombie_parents,
            charset,
            &mut out,
        );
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
        _ if has_acted(limit) && limit.cpu.is_some() => "is reached in bursts",
        _ if has_acted(limit) => "may have been reached earlier",
        _ => "is the nearest, and has room",
    };
    let shown = |number| amount(limit.kind, number);
    let max = match limit.kind {
        Kind::CgroupMemory | Kind::CgroupMemoryHigh => shown(limit.max),
        Kind::CgroupCpu => shown(limit.max) + " CPUs",
        kind => counted(limit.max, kind.unit()),
    };
    let (title, used) = (title(limit, charset), shown(limit.used));
    let _ = writeln!(out, "\n{title} {verdict}: {used} of {max}");
    if let Some(memory) = &limit.memory {
        for (label, bytes, what) in [
            (
                "Cache",
                memory.reclaimable_bytes,
                "which the kernel can reclaim",
            ),
            ("Swap", memory.swap_bytes, "which is swapped out"),
        ] {
            if let Some(bytes @ 1..) = bytes {
                let _ = writeln!(out, "  {label:8} {} more, {what}", shown(bytes));
            }
        }
    }
    if let Some(kills @ 1..) = oom_kills(limit) {
        let _ = writeln!(out, "  Killed   {} so far", counted(kills, "OOM kill"));
    }
    if let Some(cpu) = &limit.cpu
        && let (Some(throttled), Some(periods)) = (cpu.throttled_periods, cpu.periods)
    {
        let when = limit
            .interval
            .map_or("so far; the use is their average".into(), |interval| {
                format!("in {:.1} s", interval.as_secs_f64())
            });
        let _ = writeln!(out, "  Periods  {throttled} of {periods} throttled {when}");
    }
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
    push_consumers("Largest", &shown, &limit.consumers, charset, out);
    let _ = writeln!(out, "  Change   {}", sanitize(&limit.remedy, charset));
}

/// Appends a line for each consumer. A *consumer* is what uses up a limit: a user, or all the
/// processes that share a name. Only the first line starts with `label`.
fn push_consumers(
    mut label: &str,
    shown: &dyn Fn(u64) -> String,
    consumers: &[Consumer],
    charset: Charset,
    out: &mut String,
) {
    let widths = consumers
        .iter()
        .map(|consumer| shown(consumer.amount).len());
    let width = widths.max().unwrap_or(0);
    for consumer in consumers {
        let name = sanitize(&consumer.name, charset);
        let who = match (consumer.largest, consumer.processes) {
            (None, _) => format!("user {name}"),
            (Some((pid, _)), 1) => format!("{name} (pid {pid})"),
            (Some((_, 1)), processes) => format!("{name} ({processes} processes)"),
            (Some((pid, part)), processes) => {
                format!(
                    "{name} ({processes} processes; {} in pid {pid})",
                    shown(part)
                )
            }
        };
        let _ = writeln!(
            out,
            "  {:8} {:>width$}  {who}",
            std::mem::take(&mut label),
            shown(consumer.amount)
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
            if limit.has_own_user_namespace {
                object.flag("other_user_namespace", true);
            }
            if let Some(memory) = &limit.memory {
                object.number_or_null("reclaimable", memory.reclaimable_bytes);
                object.number_or_null("swap", memory.swap_bytes);
                object.number_or_null("oom_kills", memory.oom_kills);
            }
            if let Some(cpu) = &limit.cpu {
                match limit.interval {
                    Some(interval) => object.decimal("seconds", interval.as_secs_f64(), 3),
                    None => object.null("seconds"),
                };
                object.number_or_null("periods", cpu.periods);
                object.number_or_null("throttled_periods", cpu.throttled_periods);
            }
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
