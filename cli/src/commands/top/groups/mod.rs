//! The table that `--by` shows, in which each row is a group of threads: its titles and order.

mod columns;
mod table;

use std::cmp::Ordering;
use std::collections::HashMap;

use throng_analysis::cgroup;
use throng_analysis::groups::{By, Group};

use super::sample::Frame;
use super::search::contains;
use crate::view::locale::Charset;
use crate::view::text::sanitize;
pub use columns::{Column, call_text, is_hidden};
pub use table::Table;

/// The argument of `--by`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ByOption {
    /// Threads by name within their process, and processes of one thread by name or script
    Name,
    User,
    /// With each cgroup's CPU quota, throttling, memory, limit and pressure
    Cgroup,
    /// Threads by state, system call, wait channel and futex
    Wait,
}

impl From<ByOption> for By {
    fn from(option: ByOption) -> Self {
        match option {
            ByOption::Name => Self::Name,
            ByOption::User => Self::User,
            ByOption::Cgroup => Self::Cgroup,
            ByOption::Wait => Self::Wait,
        }
    }
}

/// Each grouping and its name, in the order in which a key steps through them.
pub const GROUPINGS: [(Option<By>, &str); 5] = [
    (None, "none"),
    (Some(By::Name), "name"),
    (Some(By::User), "user"),
    (Some(By::Cgroup), "cgroup"),
    (Some(By::Wait), "wait"),
];

pub fn grouping_name(by: Option<By>) -> &'static str {
    let found = GROUPINGS.iter().find(|grouping| grouping.0 == by);
    found.map_or("", |grouping| grouping.1)
}

/// Whether a group's label or title contains `text`, ignoring case. `text` must be in lower case.
pub fn matches_text(group: &Group, text: &str) -> bool {
    text.is_empty()
        || contains(&mut group.label.clone(), text)
        || contains(&mut title(group, Charset::Utf8).into_bytes(), text)
}

pub fn ellipsis(charset: Charset) -> &'static str {
    match charset {
        Charset::Utf8 => "…",
        Charset::Ascii => "...",
    }
}

/// A group's title, such as `pool-*-thread-*… in java (812)`. The ellipsis means that the kernel
/// may have truncated the threads' names. For a group by wait, it says whose most of its threads are.
pub fn title(group: &Group, charset: Charset) -> String {
    let (part, sanitize) = (&group.largest, |text: &[u8]| sanitize(text, charset));
    let process = || match &part.script[..] {
        [] => format!("{} ({})", sanitize(&part.process), part.pid),
        script => format!(
            "{} {} ({})",
            sanitize(&part.process),
            sanitize(script),
            part.pid
        ),
    };
    if group.wait().is_some() {
        let mut title = match part.name == part.process {
            true => process(),
            false => format!("{} in {}", sanitize(&part.name), process()),
        };
        if part.count < group.count {
            title += &format!(" and {} more", group.count - part.count);
        }
        return title;
    }
    let mut title = sanitize(&group.label);
    if group.is_truncated {
        title += ellipsis(charset);
    }
    if group.pid().is_some() {
        title += &format!(" in {}", process());
    }
    title
}

/// Makes the groups' labels fit to show. A user gets its name. Under version 1, groups of one cgroup
/// can differ in their cgroups of `cpu` or `memory`, and their labels then get those paths too.
pub fn relabel(groups: &mut [Group], frame: &Frame) {
    let mut counts: HashMap<Vec<u8>, usize> = HashMap::new();
    for group in groups.iter().filter(|group| !group.cgroup_file.is_empty()) {
        *counts.entry(group.label.clone()).or_default() += 1;
    }
    for group in groups {
        if let Some(user) = group.user() {
            group.label = frame.context.origin.users().name_or_id(user);
        } else if counts.get(&group.label).is_some_and(|&count| count > 1) {
            let main = group.label.clone();
            for controller in ["cpu", "memory"] {
                let path = cgroup::path_for_controller(&group.cgroup_file, controller);
                if let Some(path) = path.filter(|&path| path != b"/" && path != main) {
                    group
                        .label
                        .extend([b" ", controller.as_bytes(), b":", path].concat());
                }
            }
        }
    }
}

/// Sorts groups by a column. Among equal values, the larger group comes first.
pub fn sort(groups: &mut Vec<Group>, frame: &Frame, (column, is_ascending): (Column, bool)) {
    let keyed = |group: Group| {
        let text = match column {
            Column::Title if group.wait().is_none() => group.label.clone(),
            _ if column.is_text() => column.text(&group, frame).into_bytes(),
            _ => Vec::new(),
        };
        let number = column.number(&group, frame).unwrap_or(f64::NEG_INFINITY);
        (number, text, group)
    };
    let mut all: Vec<_> = groups.drain(..).map(keyed).collect();
    all.sort_by(|(number_a, text_a, a), (number_b, text_b, b)| {
        let ordering: Ordering = number_a
            .total_cmp(number_b)
            .then_with(|| text_a.cmp(text_b));
        (if is_ascending {
            ordering
        } else {
            ordering.reverse()
        })
        .then_with(|| (b.count, &a.key).cmp(&(a.count, &b.key)))
    });
    groups.extend(all.into_iter().map(|(_, _, group)| group));
}
