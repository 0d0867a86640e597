//! The table that `--by` shows, in which each row is a group of threads: its columns, titles and
//! order.

use std::cmp::Ordering;

use throng_analysis::groups::{By, Group, HISTORY_POINTS};

use super::settings::contains;
use crate::view::locale::Charset;
use crate::view::text::sanitize;

/// The argument of `--by`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ByOption {
    /// Threads by name within their process, and processes of one thread by name
    Name,
    User,
    Cgroup,
}

impl From<ByOption> for By {
    fn from(option: ByOption) -> Self {
        match option {
            ByOption::Name => Self::Name,
            ByOption::User => Self::User,
            ByOption::Cgroup => Self::Cgroup,
        }
    }
}

/// Whether a group's title contains `text`, ignoring case. `text` must be in lower case.
pub fn matches_text(group: &Group, text: &str) -> bool {
    text.is_empty() || contains(&mut title(group, Charset::Utf8).into_bytes(), text)
}

/// A group's title, such as `pool-*-thread-*… in java (812)`. The ellipsis means that the kernel
/// may have truncated the threads' names.
pub fn title(group: &Group, charset: Charset) -> String {
    let ellipsis = match (group.is_truncated, charset) {
        (false, _) => "",
        (true, Charset::Utf8) => "…",
        (true, Charset::Ascii) => "...",
    };
    let label = sanitize(&group.label, charset);
    match group.pid() {
        Some(pid) => format!(
            "{label}{ellipsis} in {} ({pid})",
            sanitize(&group.process, charset)
        ),
        None => format!("{label}{ellipsis}"),
    }
}

/// A column of the table of groups. These are separate from [`crate::view::columns`], whose columns
/// describe a single task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// How many threads the group has.
    Count,
    /// How many processes those threads belong to.
    Processes,
    Cpu,
    Resident,
    /// The change in the number of threads since the first frame.
    Growth,
    /// How many threads have recently started per minute, not counting those that have exited.
    Rate,
    /// A sparkline of how many of the group's current threads existed at each earlier time.
    History,
    Title,
}

/// Each column, with its header and its width. The last one takes the rest of the line.
pub const COLUMNS: [(Column, &str, usize); 8] = [
    (Column::Count, "COUNT", 7),
    (Column::Processes, "PROCS", 5),
    (Column::Cpu, "%CPU", 5),
    (Column::Resident, "RES", 5),
    (Column::Growth, "GROWTH", 6),
    (Column::Rate, "NEW/MIN", 7),
    (Column::History, "HISTORY", HISTORY_POINTS + 1),
    (Column::Title, "GROUP", 0),
];

impl Column {
    /// Finds a column by its header, ignoring case.
    pub fn named(name: &str) -> Result<Self, String> {
        let found = COLUMNS
            .iter()
            .find(|column| column.1.eq_ignore_ascii_case(name));
        found.map(|column| column.0).ok_or_else(|| {
            format!(
                "cannot sort groups by {name:?} (use one of {})",
                COLUMNS.map(|column| column.1).join(", ")
            )
        })
    }

    /// Pads `text` to `width`, on the side that suits this column.
    pub fn aligned(self, text: &str, width: usize) -> String {
        match self {
            Self::History | Self::Title => format!("{text:width$}"),
            _ => format!("{text:>width$}"),
        }
    }

    /// Formats this column's value for a group.
    pub fn text(self, group: &Group, charset: Charset) -> String {
        match self {
            Self::Count => group.count.to_string(),
            Self::Processes => group.processes.to_string(),
            Self::Cpu => super::numbers::percent(group.cpu_percent),
            Self::Resident => group
                .resident_kib
                .map_or("-".into(), super::numbers::brief_size),
            Self::Growth if group.growth == 0 => "0".into(),
            Self::Growth => format!("{:+}", group.growth),
            Self::Rate => format!(
                "{:.*}",
                usize::from(group.new_per_minute > 0.0 && group.new_per_minute < 99.95),
                group.new_per_minute
            ),
            // The bars are scaled to the group's current size. `!` follows if the group grows
            // steadily.
            Self::History => {
                let bars = if charset == Charset::Utf8 {
                    "_▁▂▃▄▅▆▇█"
                } else {
                    "_..:-=+*#"
                };
                let bar = |count: usize| bars.chars().nth((count * 8).div_ceil(group.count));
                let mark = if group.is_growing { '!' } else { ' ' };
                group
                    .history
                    .into_iter()
                    .filter_map(bar)
                    .chain([mark])
                    .collect()
            }
            Self::Title => title(group, charset),
        }
    }
}

/// Sorts groups by a column. Among equal values, the larger group comes first.
pub fn sort(groups: &mut [Group], (column, is_ascending): (Column, bool)) {
    groups.sort_by(|a, b| {
        let ordering: Ordering = match column {
            Column::Count => a.count.cmp(&b.count),
            Column::Processes => a.processes.cmp(&b.processes),
            Column::Cpu => a.cpu_percent.total_cmp(&b.cpu_percent),
            Column::Resident => a.resident_kib.cmp(&b.resident_kib),
            Column::Growth => a.growth.cmp(&b.growth),
            Column::Rate => a.new_per_minute.total_cmp(&b.new_per_minute),
            Column::History => a.is_growing.cmp(&b.is_growing),
            Column::Title => a.label.cmp(&b.label),
        };
        (if is_ascending {
            ordering
        } else {
            ordering.reverse()
        })
        .then_with(|| (b.count, &a.key).cmp(&(a.count, &b.key)))
    });
}
