//! Laying out a task's row, and formatting its values as procps's `top` does.

use std::io::Write;

use throng_scan::{Task, Ticks};

use super::sample::Frame;
use super::settings::{Row, Settings};
use crate::view::columns::top::*;
use crate::view::columns::{Align, Column, Printer, Value};
use crate::view::locale::Charset;
use crate::view::text::{self, push_number, push_spaces};

/// The columns that are shown by default, before those of `--fields` and the command.
static DEFAULT_COLUMNS: [&Column; 12] = [
    &PID, &USER, &PRIORITY, &NICE, &VIRTUAL, &RESIDENT, &SHARED, &STATE, &CPU, &MEMORY, &TIME_PLUS,
    &THREADS,
];
/// A column of `--fields` is as wide as its widest value, but a text value is truncated to this
/// width.
const MAX_EXTRA_WIDTH: usize = 40;
/// On a line that is too short, a text column of `--fields` is narrowed, but not below this width.
const MIN_EXTRA_TEXT_WIDTH: usize = 16;
/// A column of PIDs is at least this wide.
const MIN_PID_WIDTH: usize = 5;

/// A column and its width.
pub type SizedColumn = (&'static Column, usize);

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

/// The letter for each [`Scale`].
pub const UNITS: [char; 6] = ['K', 'M', 'G', 'T', 'P', 'E'];

/// How amounts of memory are formatted.
#[derive(Clone, Copy)]
pub enum SizeFormat {
    /// As in procps: in this unit, or in the first larger one in which the value fits its column.
    AtLeast(Scale),
    /// As [`brief_size`] formats them.
    Brief,
}

/// Whether the column is left-aligned, which means that it holds text.
pub fn is_left_aligned(column: &Column) -> bool {
    matches!(
        column.align,
        Align::Left | Align::Elastic | Align::Account | Align::Symbol
    )
}

/// The column's header, padded to its width.
pub fn header((column, width): SizedColumn) -> String {
    let header = column.header;
    if is_left_aligned(column) {
        format!("{header:width$}")
    } else {
        format!("{header:>width$}")
    }
}

/// Chooses the columns of a row and their widths: the default columns that `is_shown` accepts, then
/// `extra` (the columns of `--fields`), then the command, which takes the rest of the line.
///
/// Each column is followed by a space. As in procps, columns at the end that do not fit in
/// `line_width` are dropped. But if there are `extra` columns, [`make_room`] first narrows or drops
/// other columns, so that the command still fits.
pub fn layout(
    is_shown: impl Fn(&Column) -> bool,
    extra: &[SizedColumn],
    pid_digits: usize,
    line_width: usize,
) -> Vec<SizedColumn> {
    let default_width = |column: &Column| {
        column
            .width
            .map_or(pid_digits.max(MIN_PID_WIDTH), usize::from)
    };
    let shown = DEFAULT_COLUMNS
        .into_iter()
        .filter(|column| is_shown(column));
    let mut columns: Vec<SizedColumn> = shown
        .map(|column| (column, default_width(column)))
        .collect();
    for &sized in extra {
        if columns.iter().all(|other| other.0 != sized.0) {
            columns.push(sized);
        }
    }
    if !extra.is_empty() {
        make_room(
            &mut columns,
            extra,
            line_width.saturating_sub(default_width(&COMMAND) + 1),
        );
    }
    let rest = line_width.saturating_sub(total_width(&columns) + 1);
    columns.push((&COMMAND, rest.max(default_width(&COMMAND))));
    while total_width(&columns) > line_width {
        columns.pop();
    }
    columns
}

/// Makes `columns` fit in `width`, at the least cost to what the user asked for. It narrows the
/// text columns among `extra`, then drops default columns, and then drops those of `extra`,
/// starting with the last.
fn make_room(columns: &mut Vec<SizedColumn>, extra: &[SizedColumn], width: usize) {
    let is_extra = |column: &Column| extra.iter().any(|sized| sized.0 == column);
    for index in (0..columns.len()).rev() {
        let (excess, (column, own)) = (total_width(columns).saturating_sub(width), columns[index]);
        if is_extra(column) && is_left_aligned(column) {
            let narrowest = own.min(MIN_EXTRA_TEXT_WIDTH.max(column.header.len()));
            columns[index].1 = own.saturating_sub(excess).max(narrowest);
        }
    }
    let least_useful_first = [
        &PRIORITY, &VIRTUAL, &SHARED, &NICE, &MEMORY, &THREADS, &TIME_PLUS, &STATE, &RESIDENT,
        &USER,
    ];
    let defaults = least_useful_first
        .into_iter()
        .filter(|column| !is_extra(column));
    for unwanted in defaults.chain(extra.iter().rev().map(|sized| sized.0)) {
        if total_width(columns) > width {
            columns.retain(|sized| sized.0 != unwanted);
        }
    }
}

/// The total width of these columns, with a space after each.
pub fn total_width(columns: &[SizedColumn]) -> usize {
    columns.iter().map(|(_, width)| width + 1).sum()
}

/// Formats the values in tasks' rows.
pub struct RowFormatter<'a> {
    pub settings: &'a Settings,
    pub printer: Printer<'a>,
    pub sizes: SizeFormat,
}

impl RowFormatter<'_> {
    /// Returns the columns of `--fields`, each wide enough for its header and its values in `rows`.
    pub fn size_extra_columns(&mut self, frame: &Frame, rows: &[Row]) -> Vec<SizedColumn> {
        let (mut columns, mut text) = (Vec::new(), Vec::new());
        for &(_, column) in &self.settings.extra_columns {
            if *column == COMMAND || columns.iter().any(|&(other, _)| other == column) {
                continue;
            }
            let mut width = column.header.len();
            for &(index, _) in rows {
                text.clear();
                let task = frame.task(index);
                let value = self.value(column, &task, frame.cpu_percents[index as usize]);
                width = width.max(self.push_value(value, &task, MAX_EXTRA_WIDTH, &mut text));
            }
            columns.push((column, width));
        }
        columns
    }

    /// A column's value for a task whose %CPU over the last interval is `cpu_percent`.
    #[inline]
    pub fn value<'t>(
        &self,
        column: &'static Column,
        task: &Task<'t>,
        cpu_percent: f32,
    ) -> Value<'t> {
        match (self.settings.resolve(column.source).read)(task, self.printer.context) {
            Value::IntervalCpu => Value::Percent(cpu_percent),
            value => value,
        }
    }

    /// Appends one column of a task's row. Every column but the command is padded to its width, and
    /// a value that does not fit and cannot be truncated, such as a number, is shown as `?`.
    pub fn push(
        &mut self,
        (column, width): SizedColumn,
        task: &Task<'_>,
        cpu_percent: f32,
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        if *column == COMMAND {
            self.settings.command().push_display(task, out);
            self.fit_text(out, start, width);
            return;
        }
        let mut cells = self.push_value(self.value(column, task, cpu_percent), task, width, out);
        if cells > width {
            out.truncate(start);
            out.push(b'?');
            cells = 1;
        }
        push_spaces(out, width - cells);
        if !is_left_aligned(column) {
            out[start..].rotate_right(width - cells);
        }
    }

    /// Appends a value, and returns its width in cells. Most text is truncated to `width`, but a
    /// number can exceed it, as can the other values that [`Printer::push_display`] never
    /// truncates.
    #[inline]
    fn push_value(
        &mut self,
        value: Value<'_>,
        task: &Task<'_>,
        width: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        let start = out.len();
        match value {
            Value::Number(number) => push_number(out, number),
            Value::Kib(kib) => self.push_size(kib, width, out),
            Value::Percent(percent) => push_percent(percent, out),
            Value::Ticks(ticks) => push_time(ticks, width, out),
            Value::Account(kind, id) => {
                self.printer.push_account(kind, id, usize::MAX, out);
                return self.fit_text(out, start, width);
            }
            Value::Text(_)
            | Value::Label(_)
            | Value::Derived(..)
            | Value::Capabilities(_)
            | Value::Environment(_)
            | Value::Machine(_)
            | Value::Seat(_)
            | Value::GroupNames(_)
            | Value::Command(_) => {
                self.printer.push_display(value, task, width + 2, out);
                return self.fit_text(out, start, width);
            }
            value => return self.printer.push_display(value, task, width, out),
        }
        out.len() - start
    }

    /// As [`truncate_with_plus`]. On the screen, it also replaces invisible characters.
    fn fit_text(&self, out: &mut Vec<u8>, start: usize, width: usize) -> usize {
        if let SizeFormat::Brief = self.sizes {
            text::replace_invisible(out, start);
        }
        truncate_with_plus(out, start, width, self.printer.context.locale.charset)
    }

    /// Appends an amount of memory in the format `self.sizes`, trying to fit it in `width`.
    fn push_size(&self, kib: u64, width: usize, out: &mut Vec<u8>) {
        let SizeFormat::AtLeast(smallest) = self.sizes else {
            return out.extend_from_slice(brief_size(kib).as_bytes());
        };
        let start = out.len();
        for (power, unit) in UNITS
            .into_iter()
            .enumerate()
            .take(Scale::E as usize)
            .skip(smallest as usize)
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

/// Sanitizes `out[start..]` and returns its width in cells. Text that is wider than `width` is
/// truncated and ends in `+`.
pub fn truncate_with_plus(
    out: &mut Vec<u8>,
    start: usize,
    width: usize,
    charset: Charset,
) -> usize {
    // Allow two more cells, so that a double-width character at the edge is seen to overflow and is
    // not silently dropped.
    let cells = text::fit(out, start, width + 2, charset);
    if cells <= width {
        return cells;
    }
    let cells = text::fit(out, start, width.saturating_sub(1), charset);
    out.extend((width > 0).then_some(b'+'));
    cells + usize::from(width > 0)
}

/// Appends a percentage in at most five cells, or `-` for NaN.
fn push_percent(percent: f32, out: &mut Vec<u8>) {
    match percent {
        ..0.05 => out.extend_from_slice(b"0.0"),
        ..999.95 => drop(write!(out, "{percent:.1}")),
        999.95.. => drop(write!(out, "{percent:.0}")),
        _ => out.push(b'-'),
    }
}

/// As [`push_percent`], but it returns a string.
pub fn percent(percent: f32) -> String {
    let mut text = Vec::new();
    push_percent(percent, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// Formats an amount of memory in at most five cells, such as `996K`, `12.3M` or `123G`.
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

/// Appends CPU time as procps does: `5:07.25` (minutes and seconds) up to six hours, `7,30` (hours
/// and minutes) up to four days, `5d+3h` up to two weeks, and then `3w+2d`. The days after the
/// weeks are dropped if they do not fit in `width`.
fn push_time(ticks: u64, width: usize, out: &mut Vec<u8>) {
    let seconds = ticks / Ticks::PER_SECOND;
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    let two_digits = |separator, number: u64| {
        [
            separator,
            b'0' + (number / 10) as u8,
            b'0' + (number % 10) as u8,
        ]
    };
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
