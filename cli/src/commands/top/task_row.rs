//! Formatting the values in a task's row, as procps's `top` does.

use throng_scan::Task;

use super::layout::SizedColumn;
use super::numbers::{self, TimeForm};
use super::sample::Frame;
use super::settings::{Row, Settings};
use crate::view::columns::top::{COMMAND, Notation};
use crate::view::columns::{Column, Printer, Value};
use crate::view::locale::Charset;
use crate::view::text::{self, push_number, push_spaces};

/// A column of `--fields` is as wide as its widest value, but a text value is truncated to this
/// width.
const MAX_EXTRA_WIDTH: usize = 40;

/// Where rows are shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    /// As in procps, amounts of memory are in the unit of `-e` or a larger one, and numbers have
    /// the locale's decimal point.
    Batch,
    /// Amounts of memory are as [`numbers::brief_size`] formats them, and invisible characters are
    /// replaced.
    Screen,
}

/// Formats the values in the rows of one frame.
pub struct RowFormatter<'a> {
    settings: &'a Settings,
    frame: &'a Frame,
    pub printer: Printer<'a>,
    medium: Medium,
    decimal_point: char,
}

impl<'a> RowFormatter<'a> {
    pub fn new(settings: &'a Settings, frame: &'a Frame, medium: Medium) -> Self {
        let decimal_point = match medium {
            Medium::Batch => frame.context.locale.decimal_point(),
            Medium::Screen => '.',
        };
        Self {
            settings,
            frame,
            printer: Printer::new(&frame.context),
            medium,
            decimal_point,
        }
    }

    /// Returns the columns of `--fields`, each wide enough for its header and its values in `rows`.
    pub fn size_extra_columns(&mut self, rows: &[Row]) -> Vec<SizedColumn> {
        let (mut columns, mut text) = (Vec::<SizedColumn>::new(), Vec::new());
        for &(_, column) in &self.settings.extra_columns {
            if *column == COMMAND || columns.iter().any(|other| other.column == column) {
                continue;
            }
            let (widest, mut width) = (
                SizedColumn::extra(column, MAX_EXTRA_WIDTH),
                column.header.len(),
            );
            for &(index, _) in rows {
                text.clear();
                let task = self.frame.task(index);
                let value = self.value(column, &task, index);
                width = width.max(self.push_value(value, &task, widest, &mut text));
            }
            columns.push(SizedColumn::extra(column, width));
        }
        columns
    }

    /// A column's value for `task`, which is the frame's record `index`.
    #[inline]
    pub fn value<'t>(&self, column: &'static Column, task: &Task<'t>, index: u32) -> Value<'t> {
        let source = self.settings.resolve(column.source);
        match (source.read)(task, &self.frame.context) {
            Value::IntervalCpu => {
                let percent = self.frame.cpu_percents[index as usize];
                Value::Percent(if self.settings.appearance.divides_by_cpus {
                    percent / self.frame.system.cpus.len().max(1) as f32
                } else {
                    percent
                })
            }
            Value::Absent => (self.frame.new_faults.of(source, index))
                .map_or(Value::Absent, |count| Value::Number(count.into())),
            value => value,
        }
    }

    /// Appends one column of a task's row, padded to its width. Text or an ID that does not fit is
    /// truncated and ends in `+`. A scaled number that does not fit is shown as `?`.
    pub fn push(&mut self, sized: SizedColumn, task: &Task<'_>, index: u32, out: &mut Vec<u8>) {
        let start = out.len();
        let mut cells = self.push_value(self.value(sized.column, task, index), task, sized, out);
        if cells > sized.width {
            out.truncate(start);
            out.push(b'?');
            cells = 1;
        }
        pad(sized, start, cells, out);
    }

    /// Appends `prefix` and the task's command, truncated to `width` but not padded. Returns the
    /// width in cells.
    pub fn push_command(
        &self,
        prefix: &[u8],
        task: &Task<'_>,
        width: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        let start = out.len();
        out.extend_from_slice(prefix);
        self.settings.command().push_display(task, out);
        self.fit_text(out, start, width)
    }

    /// Appends a value, and returns its width in cells. That exceeds the column's only for a scaled
    /// number.
    #[inline]
    fn push_value(
        &mut self,
        value: Value<'_>,
        task: &Task<'_>,
        sized: SizedColumn,
        out: &mut Vec<u8>,
    ) -> usize {
        let (start, width, appearance) = (out.len(), sized.width, &self.settings.appearance);
        let value = match (value, sized.notation) {
            (Value::Absent, Notation::Optional | Notation::Count) => Value::Number(0),
            (Value::Absent, Notation::Identifier) => Value::Number(-1),
            (Value::Id(id), _) => Value::Number(id.into()),
            _ => value,
        };
        if appearance.hides_zeros && is_hidden_zero(value, sized.notation) {
            return 0;
        }
        match (value, sized.notation) {
            (Value::Number(count), Notation::Count) => {
                numbers::push_count(count.cast_unsigned(), width, out)
            }
            (Value::Number(number), _) => {
                push_number(out, number);
                return if out.len() - start <= width {
                    out.len() - start
                } else {
                    self.fit_text(out, start, width)
                };
            }
            (Value::Kib(kib), _) if self.medium == Medium::Screen => {
                out.extend_from_slice(numbers::brief_size(kib).as_bytes());
            }
            (Value::Kib(kib), _) => numbers::push_size(kib, appearance.task_scale, width, out),
            (Value::Percent(percent), _) => numbers::push_percent(percent, out),
            (Value::FinePercent(percent), _) => numbers::push_fine_percent(percent, width, out),
            (Value::Ticks(ticks), notation) => {
                let finest = match notation {
                    Notation::Seconds => TimeForm::Seconds,
                    Notation::Minutes => TimeForm::Minutes,
                    _ => TimeForm::Hundredths,
                };
                // procps does not localize the point before the hundredths.
                numbers::push_time(ticks, finest.max(appearance.finest_time), width, out);
                return out.len() - start;
            }
            (Value::Short(digits), Notation::Flags) => {
                digits.push_onto(out);
                (out[start..].iter_mut().filter(|digit| **digit == b'0'))
                    .for_each(|zero| *zero = b'.');
                return digits.len();
            }
            (Value::Short(short), _) if short.len() <= width => {
                short.push_onto(out);
                return short.len();
            }
            (Value::Account(kind, id), _) => {
                self.printer.push_account(kind, id, usize::MAX, out);
                return self.fit_text(out, start, width);
            }
            _ => {
                self.printer.push_display(value, task, width + 2, out);
                return self.fit_text(out, start, width);
            }
        }
        let cells = out.len() - start;
        numbers::localize(out, start, self.decimal_point);
        cells
    }

    /// As [`truncate_with_plus`]. On the screen, it also replaces invisible characters.
    fn fit_text(&self, out: &mut Vec<u8>, start: usize, width: usize) -> usize {
        if self.medium == Medium::Screen {
            text::replace_invisible(out, start);
        }
        truncate_with_plus(out, start, width, self.frame.context.locale.charset)
    }
}

/// Whether procps's `0` key hides this value.
fn is_hidden_zero(value: Value<'_>, notation: Notation) -> bool {
    match value {
        Value::Number(0) => matches!(notation, Notation::Optional | Notation::Count),
        Value::Kib(0) | Value::Ticks(0) | Value::Percent(0.0) | Value::FinePercent(0.0) => true,
        _ => false,
    }
}

/// Pads `out[start..]`, which is `cells` wide, to the column's width.
#[inline]
pub fn pad(sized: SizedColumn, start: usize, cells: usize, out: &mut Vec<u8>) {
    push_spaces(out, sized.width - cells);
    if sized.is_right_aligned {
        out[start..].rotate_right(sized.width - cells);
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
