//! Choosing the columns of a task's row, and their widths.

use super::sample::Frame;
use super::settings::Appearance;
use crate::view::columns::top::{self, *};
use crate::view::columns::{Align, Column};
use crate::view::procps;

/// The columns that procps shows without a `toprc`.
pub static DEFAULT_COLUMNS: [&Column; 12] = [
    &PID, &USER, &PRIORITY, &NICE, &VIRTUAL, &RESIDENT, &SHARED, &STATE, &CPU, &MEMORY, &TIME_PLUS,
    &COMMAND,
];
/// The columns that the screen shows by default.
pub static SCREEN_COLUMNS: [&Column; 13] = [
    &PID, &USER, &PRIORITY, &NICE, &VIRTUAL, &RESIDENT, &SHARED, &STATE, &CPU, &MEMORY, &TIME_PLUS,
    &THREADS, &COMMAND,
];
/// On a line that is too short, a text column of `--fields` is narrowed, but not below this width.
const MIN_EXTRA_TEXT_WIDTH: usize = 16;
/// A column of PIDs is at least this wide.
const MIN_PID_WIDTH: usize = 5;

/// A column, as it is laid out in one frame.
#[derive(Clone, Copy)]
pub struct SizedColumn {
    pub column: &'static Column,
    pub width: usize,
    pub notation: Notation,
    pub is_right_aligned: bool,
    /// Whether the user added it, as with `--fields`.
    pub is_extra: bool,
}

impl SizedColumn {
    /// A column of `--fields`.
    pub fn extra(column: &'static Column, width: usize) -> Self {
        Self {
            column,
            width,
            notation: Notation::Plain,
            is_right_aligned: !is_text(column),
            is_extra: true,
        }
    }

    /// A column with procps's width, notation and alignment.
    pub fn standard(column: &'static Column, appearance: &Appearance, frame: &Frame) -> Self {
        let width = match column.width {
            None => frame.context.pid_digits().max(MIN_PID_WIDTH),
            Some(_) if *column == P => {
                (frame.system.cpus.len().to_string().len()).max(procps::TOP_PROCESSOR_WIDTH.get())
            }
            Some(width) if WIDENED.contains(&column) => usize::from(width) + appearance.added_width,
            Some(width) => width.into(),
        };
        let notation = top::notation(column);
        let is_right_aligned = if is_text(column) || notation == Notation::Flags {
            appearance.right_aligns_text
        } else {
            appearance.right_aligns_numbers
        };
        Self {
            column,
            width,
            notation,
            is_right_aligned,
            is_extra: false,
        }
    }

    /// The header, padded to the width.
    pub fn header(self) -> String {
        let (header, width) = (self.column.header, self.width);
        if self.is_right_aligned {
            format!("{header:>width$.width$}")
        } else {
            format!("{header:width$.width$}")
        }
    }

    /// Whether it takes a share of what is left of the line.
    fn is_elastic(&self) -> bool {
        self.column.align == Align::Elastic && !self.is_extra
    }
}

/// Whether the column holds text, rather than numbers.
pub fn is_text(column: &Column) -> bool {
    matches!(
        column.align,
        Align::Left | Align::Elastic | Align::Account | Align::Symbol
    )
}

/// Fits `columns` to a line, with those of `extra` that they lack inserted before the command.
///
/// Each column is followed by a space. As in procps, columns at the end that do not fit in
/// `line_width` are dropped, and the elastic columns share what is left. But if there are `extra`
/// columns, [`make_room`] first narrows or drops other columns, so that the command still fits.
pub fn fit(
    mut columns: Vec<SizedColumn>,
    extra: &[SizedColumn],
    line_width: usize,
) -> Vec<SizedColumn> {
    for &sized in extra {
        if columns.iter().all(|other| other.column != sized.column) {
            let command = columns.iter().position(|other| *other.column == COMMAND);
            columns.insert(command.unwrap_or(columns.len()), sized);
        }
    }
    if !extra.is_empty() {
        make_room(&mut columns, extra, line_width);
    }
    while total_width(&columns) > line_width {
        columns.pop();
    }
    let elastic = || columns.iter().filter(|sized| sized.is_elastic());
    let room =
        line_width - total_width(&columns) + elastic().map(|sized| sized.width).sum::<usize>();
    let share = room / elastic().count().max(1);
    for sized in columns.iter_mut().filter(|sized| sized.is_elastic()) {
        sized.width = share;
    }
    columns
}

/// Makes `columns` fit in `width`, at the least cost to what the user asked for. It narrows the
/// text columns among `extra`, then drops other columns except PID, %CPU and COMMAND, and then
/// drops those of `extra`, starting with the last.
fn make_room(columns: &mut Vec<SizedColumn>, extra: &[SizedColumn], width: usize) {
    let is_extra = |column: &Column| extra.iter().any(|sized| sized.column == column);
    for index in (0..columns.len()).rev() {
        let (excess, sized) = (
            total_width(columns).saturating_sub(width),
            &mut columns[index],
        );
        if sized.is_extra && is_text(sized.column) {
            let narrowest = sized
                .width
                .min(MIN_EXTRA_TEXT_WIDTH.max(sized.column.header.len()));
            sized.width = sized.width.saturating_sub(excess).max(narrowest);
        }
    }
    let least_useful_first = [
        &PRIORITY, &VIRTUAL, &SHARED, &NICE, &MEMORY, &THREADS, &TIME_PLUS, &STATE, &RESIDENT,
        &USER,
    ];
    let last_first: Vec<_> = columns.iter().rev().map(|sized| sized.column).collect();
    let others = (least_useful_first.into_iter().chain(last_first))
        .filter(|column| !is_extra(column) && ![&PID, &CPU, &COMMAND].contains(column));
    for unwanted in others.chain(extra.iter().rev().map(|sized| sized.column)) {
        if total_width(columns) > width {
            columns.retain(|sized| sized.column != unwanted);
        }
    }
}

/// The total width of these columns, with a space after each.
pub fn total_width(columns: &[SizedColumn]) -> usize {
    columns.iter().map(|sized| sized.width + 1).sum()
}
