//! Drawing the pane of details about the cursor's task or group.

use ratatui::text::{Line, Span};
use throng_analysis::delta::Counter;
use throng_analysis::groups::Group;
use throng_analysis::wait::{self, Wait};
use throng_scan::{Fields, State, Subject, Task, Ticks};

use crate::commands::top::cgroups::CgroupUsage;
use crate::commands::top::details::Details;
use crate::commands::top::groups;
use crate::commands::top::numbers::{self, brief_size};
use crate::commands::top::rows::Listing;
use crate::commands::top::sample::Frame;
use crate::commands::top::screen::viewer::{Chosen, Viewer};
use crate::commands::top::task_row::{cells, truncate_in_middle};
use crate::view::columns::{Command, DurationStyle, Printer, Value, top_only};
use crate::view::locale::Charset;
use crate::view::text::{counted, sanitize};

/// The pane's least height where there is room, with its title, for a task and for a group.
const TASK_HEIGHT: usize = 11;
const GROUP_HEIGHT: usize = 6;
const LABEL_CELLS: usize = 8;
/// The entries that run on to more lines while the pane has some to spare, in order of their claim.
const WRAPPED: [&str; 4] = ["Command", "Group", "Cgroup", "Stack"];

/// A label and its text.
type Entry = (&'static str, String);

/// How many lines the pane would like to have, on a screen of `screen_height`.
pub fn height(viewer: &Viewer, screen_height: usize) -> usize {
    match (viewer.settings.shows_details, viewer.settings.by) {
        (false, _) => 0,
        (true, Some(_)) => GROUP_HEIGHT,
        (true, None) => (screen_height / 3).clamp(TASK_HEIGHT, TASK_HEIGHT + 4),
    }
}

/// The pane, in exactly `height` lines.
pub fn lines(viewer: &Viewer, frame: &Frame, width: usize, height: usize) -> Vec<Line<'static>> {
    let (title, entries) = match &viewer.listing {
        Listing::Tasks(rows) => (rows.get(viewer.cursor))
            .map(|row| task(viewer, frame, row.index))
            .unwrap_or_default(),
        Listing::Groups(groups) => (groups.get(viewer.cursor))
            .map(|own| group(own, frame))
            .unwrap_or_default(),
    };
    let (charset, room) = (viewer.charset(), width.saturating_sub(LABEL_CELLS).max(1));
    let mut wrapped: Vec<_> = (entries.iter())
        .map(|(_, text)| (wrap(text, room, charset, height), 1))
        .collect();
    for label in WRAPPED {
        if let Some(at) = entries.iter().position(|entry| entry.0 == label) {
            let spare = height.saturating_sub(1 + wrapped.iter().map(|own| own.1).sum::<usize>());
            wrapped[at].1 = wrapped[at].0.len().clamp(1, 1 + spare);
        }
    }
    let mut lines = vec![Line::styled(title, viewer.theme.header())];
    for ((label, text), (mut texts, height)) in entries.into_iter().zip(wrapped) {
        if height == 1 {
            let is_path = label == "Cgroup";
            texts = vec![if is_path {
                truncate_in_middle(&text, room, charset)
            } else {
                text
            }];
        }
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        lines.extend(labels.zip(texts).take(height).map(|(label, text)| {
            Span::styled(format!("{label:LABEL_CELLS$}"), viewer.theme.label()) + Span::raw(text)
        }));
    }
    lines.resize(height, Line::default());
    lines
}

/// Splits sanitized text into at most `max_lines` lines of `width` cells, at spaces where it can.
fn wrap(mut text: &str, width: usize, charset: Charset, max_lines: usize) -> Vec<String> {
    let mut lines = Vec::new();
    while !text.is_empty() && lines.len() < max_lines {
        let mut used = 0;
        let overflow = text.char_indices().find(|(_, character)| {
            used += cells(character.encode_utf8(&mut [0; 4]), charset);
            used > width
        });
        let end = overflow.map_or(text.len(), |(end, _)| {
            let space = text[..end].rfind(' ').filter(|&space| space > end / 2);
            space.map_or(end, |space| space + 1)
        });
        lines.push(text[..end].into());
        text = &text[end..];
    }
    lines
}

/// Joins the parts that are known.
fn joined(parts: impl IntoIterator<Item = Option<String>>) -> String {
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() {
        "-".into()
    } else {
        parts.join(", ")
    }
}

fn group(group: &Group, frame: &Frame) -> (String, Vec<Entry>) {
    let charset = frame.context.locale.charset;
    let mut entries = vec![("Group", groups::title(group, charset))];
    entries.extend(
        group
            .wait()
            .map(|wait| ("State", wait_text(&wait, charset))),
    );
    if let Some(usage) = frame.cgroups.get(&group.cgroup_file) {
        let path = |path: &std::path::Path| sanitize(path.as_os_str().as_encoded_bytes(), charset);
        let quota = quota_text(usage).zip(usage.quota.as_ref());
        let memory = memory_text(usage).zip(usage.memory.as_ref());
        entries.extend(quota.map(|(text, cpu)| ("CPU", format!("{text}, in {}", path(&cpu.path)))));
        entries.extend(
            memory.map(|(text, own)| ("Memory", format!("{text}, in {}", path(&own.path)))),
        );
        let waits = ["a CPU", "memory", "I/O"]
            .into_iter()
            .zip(usage.pressure_percents());
        let waits = waits.map(|(what, percent)| Some(format!("{:.1}% for {what}", percent?)));
        entries.push(("Waited", joined(waits)));
    }
    let (threads, processes) = (
        counted(group.count, "thread"),
        counted(group.processes, "process"),
    );
    (
        format!("{threads} in {processes} (Enter lists them)"),
        entries,
    )
}

fn task(viewer: &Viewer, frame: &Frame, index: u32) -> (String, Vec<Entry>) {
    let listed = frame.task(index);
    let mut title = Chosen::new(&listed, frame).title;
    if let Some(process) = frame
        .process(index)
        .filter(|_| listed.subject == Subject::Thread)
    {
        title += &format!(" of {}", Chosen::new(&process, frame).title);
    }
    let details = (viewer.details.as_ref()).filter(|own| Some(own.id) == viewer.cursor_task());
    match details.map(|details| (details, details.task())) {
        None => (title, Vec::new()),
        Some((_, None)) => (title + " has ended", Vec::new()),
        Some((details, Some(task))) => (title, task_entries(&task, details, frame)),
    }
}

fn task_entries(task: &Task<'_>, details: &Details, frame: &Frame) -> Vec<Entry> {
    let (context, charset) = (&frame.context, frame.context.locale.charset);
    let known = |field, text: String| task.fields.contains(field).then_some(text);
    // Each is a counter, and the words around its rate.
    let rate = |before: &str, counter, after: &str| {
        let unit = top_only::RATES
            .iter()
            .find(|rate| rate.counter == counter)?
            .unit;
        Some(format!(
            "{before}{}{after}",
            numbers::rate(details.rate(counter)?, unit)
        ))
    };
    let growth = |counter| {
        rate(" (", counter, "/s)")
            .filter(|text| text != " (0/s)")
            .unwrap_or_default()
    };

    let (mut command, mut age) = (Vec::new(), Vec::new());
    Command::Arguments.push_display(task, &mut command);
    let seconds = context.host.age(task.started).0 / Ticks::PER_SECOND;
    let elapsed = Value::Duration(seconds, DurationStyle::Shortest);
    Printer::new(context).push_display(elapsed, task, usize::MAX, &mut age);
    let user = context.origin.users().name_or_id(task.user.effective);
    let parent = frame
        .find_process(task.parent)
        .map(|parent| format!(" ({})", sanitize(parent.name, charset)));
    let process = [
        known(
            Fields::EFFECTIVE_USER,
            format!("user {}", sanitize(&user, charset)),
        ),
        Some(format!(
            "parent {}{}",
            task.parent,
            parent.unwrap_or_default()
        )),
        Some(counted(task.threads, "thread")),
        known(
            Fields::DESCRIPTORS,
            counted(task.descriptors, "fd") + &growth(Counter::Descriptors),
        ),
        Some(format!("age {}", sanitize(&age, charset))),
        Some(format!("nice {}", task.scheduling.nice)),
    ];
    let cpu = [
        rate("", Counter::UserTime, "% user"),
        rate("", Counter::SystemTime, "% system"),
        rate("", Counter::RunDelay, "% delay"),
        rate("", Counter::VoluntarySwitches, " sleeps/s"),
        rate("", Counter::InvoluntarySwitches, " preemptions/s"),
    ];
    let memory = [
        Some(format!(
            "{} resident{}",
            brief_size(task.memory.resident_kib),
            growth(Counter::Resident)
        )),
        known(
            Fields::SEGMENTS,
            format!("{} in swap", brief_size(task.memory.swapped_kib)),
        ),
        rate("", Counter::MajorFaults, " major faults/s"),
        rate("", Counter::MinorFaults, " minor"),
    ];
    let io = [
        rate("storage: read ", Counter::ReadBytes, "/s"),
        rate("write ", Counter::WrittenBytes, "/s"),
        rate("any file: read ", Counter::ReadChars, "/s"),
        rate("write ", Counter::WrittenChars, "/s"),
    ];
    let mut state = wait_text(&Wait::of(task, context.architecture()), charset);
    if task.subject == Subject::Process && task.threads > 1 {
        state += " (main thread)";
    }
    // The stack of a running thread is out of date as soon as it is read.
    let stack = match task.state {
        State::RUNNING => String::new(),
        _ => wait::stack(task).join(" < "),
    };
    let cgroup = throng_analysis::cgroup::main_path(task.cgroup).unwrap_or(b"-");
    let limits = details.cgroup.as_ref().map(|usage| {
        let memory = memory_text(usage).filter(|_| usage.memory_limit_kib().is_some());
        let memory = memory.map(|text| format!("memory {text}"));
        [
            usage.is_frozen.then(|| "frozen".into()),
            quota_text(usage),
            memory,
        ]
    });
    let limits = limits.filter(|parts| parts.iter().any(Option::is_some));
    let entries = [
        ("Command", Some(sanitize(&command, charset))),
        ("Process", Some(joined(process))),
        ("State", Some(state)),
        (
            "Stack",
            (!stack.is_empty()).then(|| sanitize(stack.as_bytes(), charset)),
        ),
        ("CPU", Some(joined(cpu))),
        ("Memory", Some(joined(memory))),
        ("I/O", Some(joined(io))),
        ("Cgroup", Some(sanitize(cgroup, charset))),
        ("Limits", limits.map(joined)),
    ];
    (entries.into_iter())
        .filter_map(|(label, text)| Some((label, text?)))
        .collect()
}

/// Such as `S (sleeping) in futex(0x7f3a5c000b70), at futex_wait`.
fn wait_text(wait: &Wait<'_>, charset: Charset) -> String {
    let meaning = match wait.state {
        State::RUNNING => "running or runnable",
        State::UNINTERRUPTIBLE => "uninterruptible",
        State::STOPPED | State::TRACED => "stopped",
        State::ZOMBIE => "zombie",
        _ => "sleeping",
    };
    let mut text = format!("{} ({meaning})", sanitize(&[wait.state.0], charset));
    text.extend(groups::call_text(wait).map(|call| format!(" in {call}")));
    text.extend(
        wait.wchan
            .map(|name| format!(" at {}", sanitize(name, charset))),
    );
    if groups::is_hidden(wait) {
        text += "; Linux does not show you where";
    }
    text
}

fn quota_text(usage: &CgroupUsage) -> Option<String> {
    let quota = format!("quota {:.0}% CPU", usage.quota_percent()?);
    let throttled = usage
        .throttled_percent
        .map(|percent| format!(" ({percent:.0}% throttled)"));
    Some(quota + &throttled.unwrap_or_default())
}

fn memory_text(usage: &CgroupUsage) -> Option<String> {
    let limit = usage
        .memory_limit_kib()
        .map(|kib| format!(" of {}", brief_size(kib)));
    Some(format!(
        "{}{}",
        brief_size(usage.memory_kib()?),
        limit.unwrap_or_default()
    ))
}
