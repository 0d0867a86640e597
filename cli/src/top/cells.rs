//! The columns of a task's row, and their text.

use std::io::Write;

use throng_scan::{Task, Ticks};

use super::view::{Order, View};
use crate::columns::{Printer, Value, sources};
use crate::locale::{Accounts, Charset};
use crate::text::{self, push_number, push_spaces};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Pid,
    User,
    Priority,
    Nice,
    Virtual,
    Resident,
    Shared,
    State,
    Cpu,
    Memory,
    Time,
    Threads,
    Command,
}

/// A unit of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scale {
    K,
    M,
    G,
    T,
    P,
    E,
}

pub const UNITS: [char; 6] = ['K', 'M', 'G', 'T', 'P', 'E'];

/// How sizes are shown.
#[derive(Clone, Copy)]
pub enum Sizes {
    /// As procps does: in the first unit from this one on that fits.
    From(Scale),
    Brief,
}

impl Column {
    pub const ALL: [Self; 13] = {
        use Column::*;
        [
            Pid, User, Priority, Nice, Virtual, Resident, Shared, State, Cpu, Memory, Time,
            Threads, Command,
        ]
    };

    /// Its header, its least width, and what it sorts by.
    pub fn facts(self) -> (&'static str, usize, Order) {
        let by = Order::By;
        match self {
            Self::Pid => ("PID", 5, by(&sources::TID)),
            Self::User => ("USER", 8, by(&sources::EFFECTIVE_USER)),
            Self::Priority => ("PR", 3, by(&sources::PRIORITY)),
            Self::Nice => ("NI", 3, by(&sources::RAW_NICE)),
            Self::Virtual => ("VIRT", 7, by(&sources::VIRTUAL_KIB)),
            Self::Resident => ("RES", 6, by(&sources::RESIDENT)),
            Self::Shared => ("SHR", 6, by(&sources::SHARED)),
            Self::State => ("S", 1, by(&sources::STATE)),
            Self::Cpu => ("%CPU", 5, Order::Cpu),
            Self::Memory => ("%MEM", 5, by(&sources::RESIDENT_TENTHS)),
            Self::Time => ("TIME+", 9, Order::Time),
            Self::Threads => ("nTH", 5, by(&sources::THREADS)),
            Self::Command => ("COMMAND", 7, Order::Command),
        }
    }

    pub fn header(self, width: usize) -> String {
        let header = self.facts().0;
        if self.is_left() {
            format!("{header:width$}")
        } else {
            format!("{header:>width$}")
        }
    }

    pub fn is_left(self) -> bool {
        matches!(self, Self::User | Self::Command)
    }
}

/// Those of `columns` that fit a line with a space after each, and their widths. The command takes what is left.
pub fn layout(
    columns: impl Iterator<Item = Column>,
    pid_digits: usize,
    line: usize,
) -> Vec<(Column, usize)> {
    let mut left = line;
    let place = |column: Column| {
        let least = column.facts().1;
        let width = match column {
            Column::Pid => least.max(pid_digits),
            Column::Command => least.max(left.saturating_sub(1)),
            _ => least,
        };
        left = left.checked_sub(width + 1)?;
        Some((column, width))
    };
    columns.map_while(place).collect()
}

/// Makes cells of tasks.
pub struct Pen<'a> {
    pub view: &'a View,
    pub printer: Printer<'a>,
    pub sizes: Sizes,
}

impl Pen<'_> {
    /// Appends a cell. It is padded to its width, unless it is the command.
    pub fn push(
        &mut self,
        (column, width): (Column, usize),
        task: &Task<'_>,
        cpu_percent: f32,
        out: &mut Vec<u8>,
    ) {
        let (start, context) = (out.len(), self.printer.context);
        match column {
            Column::Pid => push_number(out, task.tid.0),
            Column::User => {
                self.printer
                    .push_account(Accounts::Users, task.user.effective, usize::MAX, out);
                let cells = cut(out, start, width, context.charset);
                return push_spaces(out, width - cells);
            }
            Column::Priority if task.scheduling.priority < -99 => out.extend_from_slice(b"rt"),
            Column::Priority => push_number(out, task.scheduling.priority),
            Column::Nice => push_number(out, task.scheduling.nice),
            Column::Virtual => self.push_size(task.memory.virtual_kib, width, out),
            Column::Resident => self.push_size(task.memory.resident_kib, width, out),
            Column::Shared => self.push_size(task.memory.shared_kib, width, out),
            Column::State => out.push(task.state.0),
            Column::Cpu => push_percent(cpu_percent, out),
            Column::Memory => push_percent(memory_percent(task, context.host.memory_kib), out),
            Column::Time => push_time(self.ticks(task), width, out),
            Column::Threads => push_number(out, task.threads),
            Column::Command => {
                self.view.command().push_shown(task, out);
                cut(out, start, width, context.charset);
                return;
            }
        }
        if out.len() - start > width {
            out.truncate(start);
            out.push(b'?');
        }
        let spaces = width - (out.len() - start);
        push_spaces(out, spaces);
        out[start..].rotate_right(spaces);
    }

    pub fn ticks(&self, task: &Task<'_>) -> u64 {
        match (self.view.time().read)(task, self.printer.context) {
            Value::Number(ticks) => ticks.cast_unsigned(),
            _ => 0,
        }
    }

    fn push_size(&self, kib: u64, width: usize, out: &mut Vec<u8>) {
        let Sizes::From(least) = self.sizes else {
            return out.extend_from_slice(brief_size(kib).as_bytes());
        };
        let start = out.len();
        for (power, unit) in UNITS
            .into_iter()
            .enumerate()
            .take(Scale::E as usize)
            .skip(least as usize)
        {
            out.truncate(start);
            match power {
                0 => push_number(out, kib),
                _ => drop(write!(
                    out,
                    "{:.1}{}",
                    kib as f32 / 1024f32.powi(power as i32),
                    unit.to_ascii_lowercase()
                )),
            }
            if out.len() - start <= width {
                return;
            }
        }
    }
}

pub fn memory_percent(task: &Task<'_>, total_kib: Option<u64>) -> f32 {
    total_kib.filter(|&total| total > 0).map_or(0.0, |total| {
        task.memory.resident_kib as f32 * 100.0 / total as f32
    })
}

/// Cleans what `out` holds from `start` on. If it is too wide, it ends in `+`. Returns its cells.
pub fn cut(out: &mut Vec<u8>, start: usize, width: usize, charset: Charset) -> usize {
    // A wide character that would straddle the edge must show as an excess too.
    let cells = text::fit(out, start, width + 2, charset);
    if cells <= width {
        return cells;
    }
    let cells = text::fit(out, start, width.saturating_sub(1), charset);
    out.extend((width > 0).then_some(b'+'));
    cells + usize::from(width > 0)
}

/// In five cells.
fn push_percent(percent: f32, out: &mut Vec<u8>) {
    match percent {
        ..0.05 => out.extend_from_slice(b"0.0"),
        ..999.95 => drop(write!(out, "{percent:.1}")),
        999.95.. => drop(write!(out, "{percent:.0}")),
        _ => out.push(b'-'),
    }
}

pub fn percent(percent: f32) -> String {
    let mut text = Vec::new();
    push_percent(percent, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// In five cells, such as `996K`, `12.3M` or `123G`.
pub fn brief_size(kib: u64) -> String {
    let (mut size, mut unit) = (kib as f64, 0);
    while size >= 999.5 && unit + 1 < UNITS.len() {
        (size, unit) = (size / 1024.0, unit + 1);
    }
    match kib {
        0 => "0".into(),
        _ => format!(
            "{size:.*}{}",
            usize::from(unit > 0 && size < 99.95),
            UNITS[unit]
        ),
    }
}

/// Minutes and seconds up to six hours, hours and minutes up to four days, then days, then weeks.
fn push_time(ticks: u64, width: usize, out: &mut Vec<u8>) {
    let seconds = ticks / Ticks::PER_SECOND;
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    let two_digits =
        |mark, number: u64| [mark, b'0' + (number / 10) as u8, b'0' + (number % 10) as u8];
    if minutes <= 360 {
        push_number(out, minutes);
        out.extend_from_slice(&two_digits(b':', seconds % 60));
        out.extend_from_slice(&two_digits(b'.', ticks % Ticks::PER_SECOND));
    } else if hours <= 96 {
        push_number(out, hours);
        out.extend_from_slice(&two_digits(b',', minutes % 60));
    } else if days <= 14 {
        drop(write!(out, "{days}d+{}h", hours % 24));
    } else {
        let (weeks, rest) = (format!("{}w", days / 7), format!("+{}d", days % 7));
        out.extend_from_slice(weeks.as_bytes());
        if weeks.len() + rest.len() <= width {
            out.extend_from_slice(rest.as_bytes());
        }
    }
}
