//! Formatting the values in a task's row, as procps's `top` does.

use throng_scan::Task;

use super::groups::ellipsis;
use super::layout::SizedColumn;
use super::numbers::{self, TimeForm};
use super::rows::Row;
use super::sample::Frame;
use super::settings::Settings;
use crate::view::columns::top::{COMMAND, Notation};
use crate::view::columns::top_only::{self, Unit};
use crate::view::columns::{Column, Printer, Value, sources};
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
    pub settings: &'a Settings,
    pub frame: &'a Frame,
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

    /// Returns the columns that the user has added, each wide enough for its values in `rows`.
    pub fn size_extra_columns(&mut self, rows: &[Row]) -> Vec<SizedColumn> {
        let mut columns = Vec::<SizedColumn>::new();
        for &(_, column) in &self.settings.extra_columns {
            if *column != COMMAND && columns.iter().all(|other| other.column != column) {
                columns.push(self.size_column(column, rows));
            }
        }
        columns
    }

    /// Makes a column wide enough for its header and its values in `rows`.
    pub fn size_column(&mut self, column: &'static Column, rows: &[Row]) -> SizedColumn {
        // A rate changes with every frame, so it has room to, and the columns after it stay put.
        let reserved = top_only::rate(column.source).and(column.width).unwrap_or(0);
        let (mut width, mut text) = (column.header.len().max(reserved.into()), Vec::new());
        let widest = SizedColumn::extra(column, MAX_EXTRA_WIDTH);
        for row in rows {
            text.clear();
            let task = self.frame.task(row.index);
            let value = self.value(column, &task, row);
            width = width.max(self.push_value(value, &task, widest, &mut text));
        }
        SizedColumn::extra(column, width)
    }

    /// A column's value for `task`, which is the record of `row`.
    #[inline]
    pub fn value<'t>(&self, column: &'static Column, task: &Task<'t>, row: &Row) -> Value<'t>
    where
        'a: 't,
    {
        let (source, frame, index) = (self.settings.resolve(column.source), self.frame, row.index);
        match (source.read)(task, &frame.context) {
            Value::IntervalCpu => {
                let percent = frame.cpu_percents[index as usize] + row.folded_cpu_percent;
                Value::Percent(if self.settings.appearance.divides_by_cpus {
                    percent / frame.system.cpus.len().max(1) as f32
                } else {
                    percent
                })
            }
            Value::Absent if *column == top_only::PROCESS => Value::Text(frame.process_name(index)),
            Value::Absent => match top_only::rate(source) {
                Some(rate) => match (frame.rate(index, rate.counter), rate.unit) {
                    (None, _) => Value::Absent,
                    (Some(rate), Unit::Nanoseconds) => {
                        Value::Percent(numbers::percent_of_time(rate) as f32)
                    }
                    (Some(rate), _) => Value::Rate(rate),
                },
                None => (frame.new_faults.of(source, index))
                    .map_or(Value::Absent, |count| Value::Number(count.into())),
            },
            value => value,
        }
    }

    /// Appends one column of a task's row, padded to its width. Text or an ID that does not fit is
    /// truncated and ends in `+`. A scaled number that does not fit is shown as `?`.
    pub fn push(&mut self, sized: SizedColumn, task: &Task<'_>, row: &Row, out: &mut Vec<u8>) {
        let start = out.len();
        let mut cells = self.push_value(self.value(sized.column, task, row), task, sized, out);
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
            (Value::Rate(rate), _) => {
                let unit = top_only::rate(sized.column.source).map_or(Unit::Events, |own| own.unit);
                out.extend_from_slice(numbers::rate(rate, unit).as_bytes());
            }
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
            // procps cuts the columns of a `toprc` at the end, so a batch does too.
            _ if is_path(sized.column) && (sized.is_extra || self.medium == Medium::Screen) => {
                let (charset, mut whole) = (self.frame.context.locale.charset, Vec::new());
                self.printer
                    .push_display(value, task, usize::MAX, &mut whole);
                if self.medium == Medium::Screen {
                    text::replace_invisible(&mut whole, 0);
                }
                let whole = String::from_utf8_lossy(&whole);
                out.extend_from_slice(truncate_in_middle(&whole, width, charset).as_bytes());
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

/// Whether a column's values are paths, whose ends tell them apart.
fn is_path(column: &Column) -> bool {
    [&sources::CGROUPS, &sources::NAMED_CGROUPS, &sources::EXE].contains(&column.source)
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

/// Shortens sanitized text to `width` cells, by putting an ellipsis in place of its middle. Two
/// thirds of what is kept are from its end.
pub fn truncate_in_middle(text: &str, width: usize, charset: Charset) -> String {
    if cells(text, charset) <= width {
        return text.into();
    }
    let mark = ellipsis(charset);
    let Some(room) = width.checked_sub(mark.chars().count()) else {
        return ".".repeat(width);
    };
    let fitting = |characters: &mut dyn Iterator<Item = char>, mut room: usize| {
        let fits = |character: &char| {
            let rest = room.checked_sub(cells(character.encode_utf8(&mut [0; 4]), charset));
            rest.map(|rest| room = rest).is_some()
        };
        characters
            .take_while(fits)
            .map(char::len_utf8)
            .sum::<usize>()
    };
    let head = &text[..fitting(&mut text.chars(), room / 3)];
    let tail = fitting(&mut text.chars().rev(), room - cells(head, charset));
    format!("{head}{mark}{}", &text[text.len() - tail..])
}

/// The width of sanitized text.
pub fn cells(text: &str, charset: Charset) -> usize {
    text::fit(&mut text.as_bytes().to_vec(), 0, usize::MAX, charset)
}
