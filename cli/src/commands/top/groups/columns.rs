//! The columns of the table of groups. These are separate from [`crate::view::columns`], whose
//! columns describe a single task.

use throng_analysis::groups::{By, Group, HISTORY_POINTS};
use throng_analysis::wait::Wait;

use crate::commands::top::numbers;
use crate::commands::top::sample::Frame;
use crate::view::locale::Charset;
use crate::view::text::sanitize;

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
    /// From here to `IoPressure`, a figure of [`CgroupUsage`](crate::commands::top::cgroups::CgroupUsage).
    Quota,
    Throttled,
    Memory,
    MemoryLimit,
    CpuPressure,
    MemoryPressure,
    IoPressure,
    /// From here to `Wchan`, a part of the group's [`Wait`].
    State,
    SystemCall,
    Wchan,
    Title,
}

use Column::*;

/// From these percentages up, the screen highlights a cgroup's figures.
const HIGH_THROTTLED: f64 = 10.0;
const HIGH_MEMORY: f64 = 90.0;
const HIGH_PRESSURE: f64 = 10.0;

impl Column {
    /// The columns of a grouping, in order.
    pub fn all(by: By) -> &'static [Self] {
        match by {
            By::Cgroup => &[
                Count,
                Processes,
                Cpu,
                Quota,
                Throttled,
                Resident,
                Memory,
                MemoryLimit,
                CpuPressure,
                MemoryPressure,
                IoPressure,
                Growth,
                Rate,
                History,
                Title,
            ],
            By::Wait => &[
                Count, Processes, Cpu, Growth, State, SystemCall, Wchan, Title,
            ],
            _ => &[
                Count, Processes, Cpu, Resident, Growth, Rate, History, Title,
            ],
        }
    }

    /// Its header, and its least width.
    pub fn layout(self) -> (&'static str, usize) {
        match self {
            Count => ("COUNT", 7),
            Processes => ("PROCS", 5),
            Cpu => ("%CPU", 5),
            Resident => ("RES", 5),
            Growth => ("GROWTH", 6),
            Rate => ("NEW/MIN", 7),
            History => ("HISTORY", HISTORY_POINTS + 1),
            Quota => ("QUOTA", 5),
            Throttled => ("%THR", 5),
            Memory => ("MEM", 5),
            MemoryLimit => ("LIMIT", 5),
            CpuPressure => ("PSI-C", 5),
            MemoryPressure => ("PSI-M", 5),
            IoPressure => ("PSI-I", 5),
            State => ("S", 1),
            SystemCall => ("SYSCALL", 7),
            Wchan => ("WCHAN", 5),
            Title => ("GROUP", 0),
        }
    }

    pub fn header(self) -> &'static str {
        self.layout().0
    }

    /// Whether it holds text, which is aligned left and sorted in ascending order.
    pub fn is_text(self) -> bool {
        matches!(self, State | SystemCall | Wchan | Title)
    }

    /// Finds one of a grouping's columns by its header, ignoring case.
    pub fn named(name: &str, by: By) -> Result<Self, String> {
        let all = Self::all(by).iter().copied();
        let found = (all.clone()).find(|column| column.header().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            let headers: Vec<_> = all.map(Self::header).collect();
            format!(
                "cannot sort groups by {name:?} (use one of {})",
                headers.join(", ")
            )
        })
    }

    /// Its value for a group, if that is a number and is known.
    pub fn number(self, group: &Group, frame: &Frame) -> Option<f64> {
        let usage = || frame.cgroups.get(&group.cgroup_file);
        match self {
            Count => Some(group.count as f64),
            Processes => Some(group.processes as f64),
            Cpu => Some(group.cpu_percent.into()),
            Resident => group.resident_kib.map(|kib| kib as f64),
            Growth => Some(group.growth as f64),
            Rate => Some(group.new_per_minute),
            History => Some(u8::from(group.is_growing).into()),
            Quota => usage()?.quota_percent(),
            Throttled => usage()?.throttled_percent,
            Memory => usage()?.memory_kib().map(|kib| kib as f64),
            MemoryLimit => usage()?.memory_limit_kib().map(|kib| kib as f64),
            CpuPressure => usage()?.pressure_percents()[0],
            MemoryPressure => usage()?.pressure_percents()[1],
            IoPressure => usage()?.pressure_percents()[2],
            State | SystemCall | Wchan | Title => None,
        }
    }

    /// Whether its value for a group is a sign of trouble.
    pub fn is_high(self, group: &Group, frame: &Frame) -> bool {
        let reaches = |percent: Option<f64>, high| percent.is_some_and(|percent| percent >= high);
        match self {
            Throttled => reaches(self.number(group, frame), HIGH_THROTTLED),
            Memory | MemoryLimit => (frame.cgroups.get(&group.cgroup_file))
                .is_some_and(|usage| reaches(usage.memory_percent(), HIGH_MEMORY)),
            CpuPressure | MemoryPressure | IoPressure => {
                reaches(self.number(group, frame), HIGH_PRESSURE)
            }
            State => {
                (group.wait()).is_some_and(|wait| wait.state == throng_scan::State::UNINTERRUPTIBLE)
            }
            _ => false,
        }
    }

    /// Formats its value for a group.
    pub fn text(self, group: &Group, frame: &Frame) -> String {
        let (charset, wait) = (
            frame.context.locale.charset,
            group.wait().unwrap_or_default(),
        );
        match (self, self.number(group, frame)) {
            (State, _) => sanitize(&[wait.state.0], charset),
            (SystemCall | Wchan, _) if is_hidden(&wait) => "?".into(),
            (SystemCall, _) => call_text(&wait).unwrap_or("-".into()),
            (Wchan, _) => sanitize(wait.wchan.unwrap_or(b"-"), charset),
            (Title, _) => {
                let usage = frame.cgroups.get(&group.cgroup_file);
                let is_frozen = usage.is_some_and(|usage| usage.is_frozen);
                super::title(group, charset) + if is_frozen { " (frozen)" } else { "" }
            }
            (History, _) => history(group, charset),
            (_, None) => "-".into(),
            (Count | Processes, Some(count)) => count.to_string(),
            (Resident | Memory | MemoryLimit, Some(kib)) => numbers::brief_size(kib as u64),
            (Growth, Some(0.0)) => "0".into(),
            (Growth, Some(growth)) => format!("{growth:+}"),
            (Rate, Some(rate)) => format!("{rate:.*}", usize::from(rate > 0.0 && rate < 99.95)),
            (_, Some(percent)) => numbers::percent(percent as f32),
        }
    }
}

/// Whether a thread sleeps, but the caller was not shown where.
pub fn is_hidden(wait: &Wait<'_>) -> bool {
    !matches!(
        wait.state,
        throng_scan::State::RUNNING | throng_scan::State::ZOMBIE
    ) && wait.system_call.is_none()
        && wait.wchan.is_none()
}

/// The system call, with any futex, as in `futex(0x7f3a5c000b70)`.
pub fn call_text(wait: &Wait<'_>) -> Option<String> {
    let call = wait.system_call?;
    Some(
        wait.futex
            .map_or(call.to_string(), |futex| format!("{call}({futex})")),
    )
}

/// Bars that are scaled to the group's current size. `!` follows if the group grows steadily.
fn history(group: &Group, charset: Charset) -> String {
    let bars = match charset {
        Charset::Utf8 => "_▁▂▃▄▅▆▇█",
        Charset::Ascii => "_..:-=+*#",
    };
    let bar = |count: usize| bars.chars().nth((count * 8).div_ceil(group.count));
    let mark = if group.is_growing { '!' } else { ' ' };
    (group.history.into_iter().filter_map(bar))
        .chain([mark])
        .collect()
}
