//! A report as one screen of text.

use throng_analysis::delta::CpuUsage;
use throng_analysis::report::words::{self, bytes, counted, duration};
use throng_analysis::report::{Change, Changes, Finding, Period, Report, Summary};
use throng_scan::Pid;

use super::next::Chooser;
use super::{Past, time_spent};
use crate::view::locale::Charset;
use crate::view::recording::time;
use crate::view::text::sanitize;

/// Sentences are wrapped to this width. Commands are not, so that they can be pasted.
const WIDTH: usize = 100;
/// Without `--all`, this many findings are shown in full, and then this many by their summaries.
const MAX_FULL: usize = 3;
const MAX_BRIEF: usize = 5;

struct Page {
    text: String,
    charset: Charset,
}

impl Page {
    /// Adds a paragraph after `lead`. Its later lines are indented to the width of that.
    fn paragraph(&mut self, lead: &str, sentence: &str) {
        let sentence = sanitize(sentence.as_bytes(), self.charset);
        self.text += lead;
        let mut column = lead.len();
        for (index, word) in sentence.split(' ').enumerate() {
            let width = word.chars().count();
            if index > 0 && column + 1 + width > WIDTH {
                self.text += &format!("\n{:1$}", "", lead.len());
                column = lead.len();
            } else if index > 0 {
                self.text.push(' ');
                column += 1;
            }
            self.text += word;
            column += width;
        }
        self.text.push('\n');
    }
}

pub fn format(
    report: &Report,
    past: Option<&Past>,
    next: &Chooser<'_>,
    shows_all: bool,
    charset: Charset,
) -> String {
    let mut page = Page {
        text: String::new(),
        charset,
    };
    if let Some(past) = past {
        let (span, window) = (time::show_span(past.span), past.window.as_secs_f64());
        page.paragraph(
            "Time      ",
            &format!("{span}, in windows of {}", duration(window)),
        );
    }
    push_host(&mut page, &report.host);
    let (full, brief) = if shows_all {
        (usize::MAX, 0)
    } else {
        (MAX_FULL, MAX_BRIEF)
    };
    for (index, finding) in report
        .findings
        .iter()
        .enumerate()
        .take(full.saturating_add(brief))
    {
        if index <= full {
            page.text.push('\n');
        }
        let lead = format!("{}. ", index + 1);
        page.paragraph(
            &lead,
            &format!("{}: {}", finding.kind.name(), finding.summary),
        );
        let indent = " ".repeat(lead.len());
        if let Some((period, past)) = finding.period.zip(past) {
            page.paragraph(&indent, &when(&period, past));
        }
        if index < full {
            let is_new = report.findings[..index]
                .iter()
                .all(|one| one.pid != finding.pid);
            for sentence in finding
                .details
                .iter()
                .chain(&introduce(finding).filter(|_| is_new))
            {
                page.paragraph(&indent, sentence);
            }
            page.text += &format!("{indent}Next: {}\n", next.line(finding));
        }
    }
    match report.findings.len() {
        0 => page.text += "\nNo findings.\n",
        count if count > full => {
            page.text += &format!("--all shows all {count} findings in full.\n")
        }
        _ => {}
    }
    if let Some(past) = past.filter(|past| !past.pools.is_empty()) {
        page.text += "\nWhere its threads spent their time\n";
        for line in time_spent::lines(&past.pools, shows_all) {
            page.text += &(sanitize(line.as_bytes(), charset) + "\n");
        }
    }
    if let Some(changes) = &report.changes {
        push_changes(&mut page, changes);
    }
    for (index, (_, sentence)) in report.unseen.iter().enumerate() {
        if index == 0 {
            page.text.push('\n');
        }
        page.paragraph("Not seen: ", &format!("{sentence}."));
    }
    page.text
}

/// Says when a finding of a recording held.
fn when(period: &Period, past: &Past) -> String {
    let [first, last] = past.span.map(|time| time::format(time, "%F"));
    let show = |time| {
        let shown = time::show(time);
        shown
            .strip_prefix(&first)
            .filter(|_| first == last)
            .map_or(shown.clone(), |time| time.trim().into())
    };
    let at = |time, edge, beyond| match time == edge {
        true => format!("at about {} or {beyond}", show(time)),
        false => format!("at about {}", show(time)),
    };
    let began = format!("It began {}", at(period.began, past.span[0], "before"));
    let ended = format!("ended {}", at(period.ended, past.span[1], "later"));
    let whole = period
        .ended
        .duration_since(period.began)
        .unwrap_or_default();
    match period.held < whole.mul_f64(0.9) {
        true => format!(
            "{began}, held for {} in all, and {ended}.",
            duration(period.held.as_secs_f64())
        ),
        false => format!("{began}, and {ended}."),
    }
}

fn push_host(page: &mut Page, host: &Summary) {
    let tasks = format!(
        "{} in {}, {} runnable, {} in state D; {} over {}",
        counted(host.threads, "thread"),
        counted(host.processes, "process"),
        host.runnable,
        host.uninterruptible,
        counted(host.samples, "sample"),
        duration(host.interval.as_secs_f64())
    );
    page.paragraph("Tasks     ", &tasks);

    let modes = CpuUsage::MODES.into_iter().zip(host.usage.percents);
    let modes = modes
        .filter(|&(mode, percent)| percent >= 0.5 || ["user", "system", "idle"].contains(&mode));
    let modes: Vec<_> = modes
        .map(|(mode, percent)| format!("{percent:.0}% {mode}"))
        .collect();
    let load = host
        .load
        .map_or(String::new(), |load| format!("; load {load:.2}"));
    page.paragraph(
        "CPU       ",
        &format!("{}: {}{load}", counted(host.cpus, "CPU"), modes.join(", ")),
    );

    let (memory, size) = (host.memory, |kib: u64| bytes(kib as f64 * 1024.0));
    let swap = match memory.swap_total_kib {
        0 => "no swap".into(),
        total => format!(
            "swap {} of {} used",
            size(memory.swap_used_kib()),
            size(total)
        ),
    };
    let used = format!(
        "{} of {} used; {swap}",
        size(memory.used_kib()),
        size(memory.total_kib)
    );
    page.paragraph("Memory    ", &used);

    let stalls = Summary::RESOURCES.into_iter().zip(host.pressure);
    let stalls: Vec<_> = stalls
        .filter_map(|(name, percent)| Some(format!("{name} {:.0}%", percent?)))
        .collect();
    if !stalls.is_empty() {
        page.paragraph("Pressure  ", &stalls.join(", "));
    }
}

/// Says what a finding's process runs, and who started it.
fn introduce(finding: &Finding) -> Option<String> {
    let pid = finding.pid.filter(|_| !finding.cmdline.is_empty())?;
    let ancestors = finding.ancestors.iter().filter(|(pid, _)| *pid != Pid(1));
    let ancestors = ancestors.zip([", child of", ", itself child of"]);
    let ancestors =
        ancestors.map(|((pid, name), of)| format!("{of} {} (pid {pid})", words::text(name)));
    let command = words::command(&finding.cmdline);
    Some(format!(
        "Pid {pid} is `{command}`{}.",
        String::from_iter(ancestors)
    ))
}

fn push_changes(page: &mut Page, changes: &Changes) {
    let group = |(name, pids): &(Vec<u8>, Vec<Pid>)| match pids[..] {
        [pid] => format!("{} (pid {pid})", words::text(name)),
        _ => format!("{} named {}", pids.len(), words::text(name)),
    };
    let growth = |change: &Change| {
        let amount = |amount: u64| match change.what {
            "memory" => bytes(amount as f64),
            _ => amount.to_string(),
        };
        let name = words::text(&change.name);
        format!(
            "{name} (pid {}) {} to {}",
            change.pid,
            amount(change.from),
            amount(change.to)
        )
    };
    let or_nothing = |list: String| {
        if list.is_empty() {
            "nothing".into()
        } else {
            list
        }
    };
    let grew = changes.grew.chunk_by(|a, b| a.what == b.what);
    let grew: Vec<_> = grew
        .map(|same| format!("{}: {}", same[0].what, words::list(same.iter().map(growth))))
        .collect();
    page.text.push('\n');
    page.paragraph(
        "Appeared  ",
        &or_nothing(words::list(changes.appeared.iter().map(group))),
    );
    page.paragraph(
        "Ended     ",
        &or_nothing(words::list(changes.ended.iter().map(group))),
    );
    page.paragraph("Grew      ", &or_nothing(grew.join("; ")));
}
