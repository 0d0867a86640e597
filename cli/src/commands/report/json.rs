//! A report as one JSON object.

use throng_analysis::delta::CpuUsage;
use throng_analysis::report::{Changes, Figure, Finding, Report, Summary};
use throng_scan::Pid;

use super::next::Chooser;
use super::{Past, time_spent};
use crate::view::json::{self, Object};
use crate::view::recording::time;

pub fn format(report: &Report, past: Option<&Past>, next: &Chooser<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    json::push_line(&mut out, |object| {
        object
            .object("host", |object| push_host(object, &report.host))
            .objects("findings", &report.findings, |object, finding| {
                push_finding(object, finding, next);
            });
        if let Some(past) = past {
            let [since, until] = past.span.map(time::unix);
            object.decimal("since", since, 3).decimal("until", until, 3);
            object.objects("time_spent", &past.pools, time_spent::push_json);
        }
        if let Some(changes) = &report.changes {
            object.object("changes", |object| push_changes(object, changes));
        }
        object.objects("unseen", &report.unseen, |object, (keyword, sentence)| {
            object.text("what", keyword).text("message", sentence);
        });
    });
    out
}

fn push_host(object: &mut Object<'_>, host: &Summary) {
    let memory = host.memory;
    object
        .decimal("seconds", host.interval.as_secs_f64(), 2)
        .number("samples", host.samples)
        .number("cpus", host.cpus)
        .object("cpu", |object| {
            for (mode, percent) in CpuUsage::MODES.into_iter().zip(host.usage.percents) {
                object.decimal(mode, percent, 1);
            }
        })
        .decimal("load", host.load.unwrap_or(f64::NAN), 2)
        .object("memory", |object| {
            object
                .number("total_kib", memory.total_kib)
                .number("available_kib", memory.available_kib)
                .number("swap_total_kib", memory.swap_total_kib)
                .number("swap_used_kib", memory.swap_used_kib());
        })
        .object("pressure", |object| {
            for (resource, percent) in Summary::RESOURCES.into_iter().zip(host.pressure) {
                object.decimal(resource, percent.unwrap_or(f64::NAN), 1);
            }
        })
        .number("processes", host.processes)
        .number("threads", host.threads)
        .number("runnable", host.runnable)
        .number("uninterruptible", host.uninterruptible);
}

fn push_finding(object: &mut Object<'_>, finding: &Finding, next: &Chooser<'_>) {
    let arguments = finding
        .cmdline
        .strip_suffix(b"\0")
        .unwrap_or(&finding.cmdline);
    let arguments = arguments
        .split(|&byte| byte == 0)
        .filter(|_| !arguments.is_empty());
    object
        .text("kind", finding.kind.name())
        .number_or_null("pid", finding.pid.map(|pid| pid.0))
        .number_or_null("tid", finding.tid.map(|tid| tid.0))
        .text_or_null("comm", finding.comm.as_ref())
        .text_or_null("cgroup", finding.cgroup.as_ref())
        .strings("args", arguments.map(String::from_utf8_lossy))
        .numbers("ancestors", finding.ancestors.iter().map(|(pid, _)| pid.0))
        .text("summary", &finding.summary)
        .strings("details", &finding.details)
        .object("evidence", |object| {
            for (name, figure) in &finding.evidence {
                match figure {
                    Figure::Whole(number) => object.number(name, *number),
                    Figure::Decimal(number) => object.decimal(name, *number, 2),
                    Figure::Text(text) => object.text(name, text),
                    Figure::Flag(flag) => object.flag(name, *flag),
                    Figure::Ids(ids) => object.numbers(name, ids.iter().copied()),
                    _ => object.null(name),
                };
            }
        })
        .text("next", next.line(finding));
    if let Some(period) = finding.period {
        for (key, at) in [
            ("began", period.began),
            ("ended", period.ended),
            ("worst", period.worst),
        ] {
            object.decimal(key, time::unix(at), 3);
        }
        object.decimal("seconds", period.held.as_secs_f64(), 2);
    }
}

fn push_changes(object: &mut Object<'_>, changes: &Changes) {
    let push_group = |object: &mut Object<'_>, (name, pids): &(Vec<u8>, Vec<Pid>)| {
        object
            .text("comm", name)
            .numbers("pids", pids.iter().map(|pid| pid.0));
    };
    object
        .objects("appeared", &changes.appeared, push_group)
        .objects("ended", &changes.ended, push_group)
        .objects("grew", &changes.grew, |object, change| {
            object
                .number("pid", change.pid.0)
                .text("comm", &change.name)
                .text("what", change.what)
                .number("from", change.from)
                .number("to", change.to);
        });
}
