//! A survey for people, and as JSON.

use std::fmt::Write;

use super::consumers::{self, Consumer};
use super::{Kind, Limit, Options, Survey};
use crate::json::{self, Object};
use crate::locale::Charset;
use crate::text::{clean, counted};

/// The rows of the table without `--all`, beside those that call for attention.
const ROWS: usize = 8;
/// How many of those are explained.
const EXPLAINED: usize = 5;

impl Limit {
    /// Such as `RLIMIT_NPROC of user www`.
    pub fn title(&self, charset: Charset) -> String {
        match self.whose(charset) {
            Some(whose) => format!("{} of {whose}", self.kind.name()),
            None => self.kind.name().into(),
        }
    }

    fn whose(&self, charset: Charset) -> Option<String> {
        let scope = clean(&self.scope, charset);
        match self.kind {
            Kind::UserTasks => Some(format!("user {scope}")),
            Kind::CgroupTasks => Some(format!("cgroup {scope}")),
            _ => self
                .bound
                .first()
                .map(|(pid, _)| format!("{scope} (pid {pid})")),
        }
    }

    fn has_failed(&self) -> bool {
        self.failures.is_some_and(|count| count > 0)
    }

    pub fn describe(&self, object: &mut Object<'_>) {
        object.text("limit", self.kind.name());
        object.text_or_null("scope", self.whose(Charset::Ascii).map(|_| &self.scope));
        object
            .number("used", self.used)
            .number("max", self.most)
            .decimal("ratio", self.share(), 4);
    }
}

pub fn text(survey: &Survey, options: &Options, charset: Charset) -> String {
    let is_notable =
        |rank: usize, limit: &Limit| rank == 0 || limit.is_near() || limit.has_failed();
    let ranked = || survey.limits.iter().enumerate();
    let rows: Vec<_> = ranked()
        .filter(|&(rank, limit)| options.all || rank < ROWS || is_notable(rank, limit))
        .collect();
    let digits = |number: u64| number.to_string().len();
    let width = rows
        .iter()
        .map(|(_, limit)| digits(limit.used.max(limit.most)))
        .fold(7, usize::max)
        .min(10);

    let mut out = format!(
        " USE {:>width$} {:>width$}  LIMIT          OF\n",
        "USED", "MAX"
    );
    for (_, limit) in &rows {
        // The default of `shmall` has twenty digits.
        let most = if digits(limit.most) > width {
            format!("{:.1e}", limit.most)
        } else {
            limit.most.to_string()
        };
        let whose = limit.whose(charset).unwrap_or("-".into());
        let _ = writeln!(
            out,
            "{:3}% {:width$} {most:>width$}  {:14} {whose}",
            limit.percent(),
            limit.used,
            limit.kind.name()
        );
    }
    if rows.len() < survey.limits.len() {
        let _ = writeln!(
            out,
            "and {} more (--all lists them)",
            survey.limits.len() - rows.len()
        );
    }
    for (_, limit) in ranked()
        .filter(|&(rank, limit)| is_notable(rank, limit))
        .take(EXPLAINED)
    {
        explain(limit, charset, &mut out);
    }
    if survey.zombies > 0 {
        let _ = writeln!(
            out,
            "\n{} waiting for a parent to reap them:",
            counted(survey.zombies, "zombie")
        );
        push_consumers("Parents", &survey.hoarders, charset, &mut out);
    }
    if !survey.unseen.is_empty() {
        out += "\nNot seen:\n";
        for (_, note) in &survey.unseen {
            let _ = writeln!(out, "  - {}", clean(note.as_bytes(), charset));
        }
    }
    out
}

fn explain(limit: &Limit, charset: Charset, out: &mut String) {
    let verdict = match limit.percent() {
        100.. => "is exhausted",
        _ if limit.is_near() => "is nearly exhausted",
        _ if limit.has_failed() => "was reached earlier",
        _ => "is the nearest, and has room",
    };
    let _ = writeln!(
        out,
        "\n{} {verdict}: {} of {}",
        limit.title(charset),
        limit.used,
        counted(limit.most, limit.kind.unit())
    );
    if let Some(failures @ 1..) = limit.failures {
        let _ = writeln!(out, "  Refused  {} so far", counted(failures, "fork"));
    }
    if let (Kind::UserTasks, [(pid, name), others @ ..]) = (limit.kind, &limit.bound[..]) {
        let others = if others.is_empty() {
            String::new()
        } else {
            format!(" and {}", counted(others.len(), "other"))
        };
        let _ = writeln!(
            out,
            "  Binds    {} (pid {pid}){others}",
            clean(name, charset)
        );
    }
    push_consumers("Largest", &limit.consumers, charset, out);
    let _ = writeln!(out, "  Change   {}", clean(&limit.remedy, charset));
}

fn push_consumers(mut label: &str, consumers: &[Consumer], charset: Charset, out: &mut String) {
    let width = consumers
        .first()
        .map_or(0, |largest| largest.amount.to_string().len());
    for consumer in consumers {
        let name = clean(&consumer.name, charset);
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

pub fn json(survey: &Survey) -> Vec<u8> {
    let consumer = |object: &mut Object<'_>, consumer: &Consumer| {
        object
            .text("name", &consumer.name)
            .number("amount", consumer.amount)
            .number("processes", consumer.processes);
        object.number_or_null("pid", consumer.largest.map(|(pid, _)| pid.0));
    };
    let mut out = Vec::new();
    json::push_line(&mut out, |all| {
        all.objects("limits", &survey.limits, |object, limit| {
            limit.describe(object);
            object.number_or_null("failures", limit.failures);
            object.numbers(
                "binds",
                limit
                    .bound
                    .iter()
                    .take(consumers::MOST)
                    .map(|(pid, _)| pid.0),
            );
            object
                .objects("consumers", &limit.consumers, consumer)
                .text("change", &limit.remedy);
        });
        all.number("zombies", survey.zombies)
            .objects("zombie_parents", &survey.hoarders, consumer);
        all.objects("unseen", &survey.unseen, |object, (what, why)| {
            object.text("what", what).text("why", why);
        });
    });
    out
}
