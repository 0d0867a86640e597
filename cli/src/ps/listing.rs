//! The listing as text, in columns.
//!
//! Each column has a place on the line. A value that overflows pushes its neighbours along, one
//! space apart, until padding absorbs the excess and the line is back in step.

use std::ops::Range;

use throng_scan::{Pid, Snapshot, Task};

use super::Row;
use super::forest::Drawing;
use super::format::{Item, Width};
use super::options::Headers;
use super::plan::{Order, Plan};
use super::screen::UNLIMITED;
use crate::columns::{Align, Column, Context, Printer, Value};
use crate::text::{Word, push_spaces};
use crate::{Failure, output};

/// procps puts no more than this between two values.
const MOST_PADDING: usize = 144;
/// The cells of a signal set in its short form, and how many more the whole set takes.
const SHORT_SIGNALS: usize = 9;
const WHOLE_SIGNALS_EXTRA: usize = 7;
/// The width of PID columns where `pid_max` is unknown.
const DEFAULT_PID_DIGITS: usize = 5;

/// A column's place on the line.
struct Place<'p> {
    column: Option<&'static Column>,
    header: &'p [u8],
    start: usize,
    width: usize,
    /// The least space before it.
    gap: usize,
    /// The cells that it is right-aligned in; 0 for left.
    aligned_in: usize,
    /// The cells that a number is padded to, wherever it falls.
    least_cells: usize,
    /// Whether it shrinks to one character when it starts past the line's end.
    yields: bool,
    /// Whether all threads of a process show the same word here.
    is_shared: bool,
}

struct Layout<'p> {
    places: Vec<Place<'p>>,
    /// The screen's width, or the least multiple of it that holds the columns.
    line: usize,
    has_whole_signals: bool,
    /// The rows under each header; 0 for no header at all.
    page: usize,
}

impl<'p> Layout<'p> {
    fn new(plan: &'p Plan, context: &Context) -> Self {
        let pid_digits = context
            .host
            .pid_max
            .map_or(DEFAULT_PID_DIGITS, |max| max.to_string().len());
        let width_of = |item: &Item| match (item.width, item.column) {
            (Width::Exactly(cells), _) | (Width::AtLeast(cells), None) => cells,
            (Width::AtLeast(cells), Some(column)) => column
                .width
                .map_or(pid_digits.max(column.header.len()), usize::from)
                .max(cells),
        };
        let items = &plan.items;
        let align_of = |item: &Item| item.column.map(|column| column.align);
        let gap_before = |index: usize| {
            usize::from(
                index > 0 && items[index - 1].column.is_some() && items[index].column.is_some(),
            )
        };

        // A last column that can stretch is given three cells to start with.
        let least = |(index, item)| match align_of(item) {
            Some(Align::Elastic) if index + 1 == items.len() => gap_before(index) + 3,
            _ => gap_before(index) + width_of(item),
        };
        let total: usize = items.iter().enumerate().map(least).sum();
        let screen = plan.screen.columns;
        let line = total.clamp(1, UNLIMITED / 2).next_multiple_of(screen);
        let signals = items
            .iter()
            .filter(|item| align_of(item) == Some(Align::Signals))
            .count();
        let has_whole_signals = total + signals * WHOLE_SIGNALS_EXTRA <= line;
        let extra = if has_whole_signals {
            WHOLE_SIGNALS_EXTRA
        } else {
            0
        };

        let mut end = 0;
        let places = items.iter().enumerate().map(|(index, item)| {
            let (gap, width, align) = (gap_before(index), width_of(item), align_of(item));
            let start = end + gap;
            end = start
                + width
                + if align == Some(Align::Signals) {
                    extra
                } else {
                    0
                };
            let (aligned_in, yields) = match align {
                Some(Align::Right | Align::Padded) => (width, false),
                Some(Align::Account | Align::Symbol) if plan.modifiers.numeric => (width, false),
                Some(Align::Signals) => (SHORT_SIGNALS + extra, false),
                Some(Align::Elastic | Align::Symbol) => (0, true),
                Some(Align::Left | Align::Account) | None => (0, false),
            };
            let padded = item.column.filter(|column| column.align == Align::Padded);
            Place {
                column: item.column,
                header: &item.header,
                start,
                width,
                gap,
                aligned_in,
                least_cells: padded
                    .and_then(|column| column.width)
                    .map_or(0, usize::from),
                yields,
                is_shared: item
                    .column
                    .is_some_and(|column| column.source.is_process_wide())
                    && !plan.splits_rows,
            }
        });

        let has_header = items
            .iter()
            .any(|item| item.column.is_some() && !item.header.is_empty());
        let page = match plan.headers {
            Some(Headers::EachPage) if plan.screen.lines > 1 => plan.screen.lines - 1,
            Some(Headers::EachPage) => usize::MAX,
            None if has_header => usize::MAX,
            None | Some(Headers::Never) => 0,
        };
        Self {
            places: places.collect(),
            line,
            has_whole_signals,
            page,
        }
    }

    /// Appends a line.
    #[inline]
    fn push_line(&self, cells: &mut impl Cells, out: &mut Vec<u8>) {
        let mut used = 0;
        for (index, place) in self.places.iter().enumerate() {
            let is_last = index + 1 == self.places.len();
            let padding = |cells: usize| {
                let start = place.start + place.aligned_in.saturating_sub(cells);
                start.saturating_sub(used).max(place.gap).min(MOST_PADDING)
            };
            let left = self.line.saturating_sub(if is_last {
                place.start.max(used + place.gap)
            } else {
                used
            });
            let room = if is_last {
                left.min(UNLIMITED - 1)
            } else {
                place.width
            };

            if let Some(word) = cells.word(index, place, room) {
                let padding = padding(word.len());
                push_spaces(out, padding);
                word.push_onto(out);
                used += padding + word.len();
                continue;
            }
            let least = padding(usize::MAX);
            push_spaces(out, least);
            let start = out.len();
            let width = cells.push(place, room, out);
            used += least + indent(out, start, padding(width) - least) + width;
            if place.yields && left == 0 {
                keep_first_character(out, start);
            }
        }
        out.push(b'\n');
    }
}

/// What a line's places are filled from.
trait Cells {
    /// The short cut, for a value that needs no cutting or cleaning.
    fn word(&mut self, index: usize, place: &Place<'_>, room: usize) -> Option<Word>;

    /// Appends the value within `room` cells, if it can be cut, and returns the cells used.
    fn push(&mut self, place: &Place<'_>, room: usize, out: &mut Vec<u8>) -> usize;
}

struct Header;

impl Cells for Header {
    fn word(&mut self, _: usize, _: &Place<'_>, _: usize) -> Option<Word> {
        None
    }

    fn push(&mut self, place: &Place<'_>, _: usize, out: &mut Vec<u8>) -> usize {
        push_header(place, out)
    }
}

fn push_header(place: &Place<'_>, out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(place.header);
    place.header.len()
}

/// Puts `spaces` before what `out` holds from `start` on, and returns how many.
fn indent(out: &mut Vec<u8>, start: usize, spaces: usize) -> usize {
    if spaces > 0 {
        let end = out.len();
        out.resize(end + spaces, b' ');
        out.copy_within(start..end, start + spaces);
        out[start..start + spaces].fill(b' ');
    }
    spaces
}

#[cold]
fn keep_first_character(out: &mut Vec<u8>, start: usize) {
    let continuations = out[start..]
        .iter()
        .skip(1)
        .take_while(|&&byte| byte & 0xc0 == 0x80);
    out.truncate(start + 1 + continuations.count());
}

/// The low 32 signals, after a `<` if any higher one is set.
fn push_short_signals(set: u64, out: &mut Vec<u8>) -> usize {
    let text = format!(
        "{}{:08x}",
        if set >> 32 == 0 { "" } else { "<" },
        set as u32
    );
    out.extend_from_slice(text.as_bytes());
    text.len()
}

/// One worker's means of printing rows.
struct Pen<'a> {
    printer: Printer<'a>,
    drawing: Option<Drawing<'a>>,
    has_whole_signals: bool,
    /// The process of the row before, and the words of its that its threads can reuse.
    process: Pid,
    words: Vec<Option<Word>>,
}

struct Record<'r, 'a> {
    row: Row,
    task: &'r Task<'a>,
    pen: &'r mut Pen<'a>,
}

impl<'a> Record<'_, 'a> {
    #[inline(always)]
    fn value(&self, column: &Column) -> Value<'a> {
        if self.row.shows(column.rows) {
            (column.source.read)(self.task, self.pen.printer.context)
        } else {
            Value::Absent
        }
    }
}

impl Cells for Record<'_, '_> {
    #[inline(always)]
    fn word(&mut self, index: usize, place: &Place<'_>, room: usize) -> Option<Word> {
        if place.is_shared && self.pen.process == self.task.pid {
            return self.pen.words[index];
        }
        let value = self.value(place.column?);
        let mut word = self.pen.printer.word(&value, room);
        if place.least_cells > 0 && matches!(value, Value::Number(_) | Value::Tenths(_)) {
            word = word.map(|word| word.padded(place.least_cells));
        }
        if place.is_shared {
            self.pen.words[index] = word;
        }
        word
    }

    fn push(&mut self, place: &Place<'_>, room: usize, out: &mut Vec<u8>) -> usize {
        let Some(value) = place.column.map(|column| self.value(column)) else {
            return push_header(place, out);
        };
        let drawn = match (value, &mut self.pen.drawing) {
            (Value::Signals(set), _) if !self.pen.has_whole_signals => {
                return push_short_signals(set, out);
            }
            (Value::Command(_), Some(drawing)) => drawing.push(self.row.branch, room, out),
            _ => 0,
        };
        drawn
            + self
                .pen
                .printer
                .push_shown(value, self.task, room - drawn, out)
    }
}

pub fn write(
    plan: &Plan,
    snapshot: &Snapshot,
    context: &Context,
    rows: &[Row],
) -> Result<(), Failure> {
    let layout = &Layout::new(plan, context);
    if rows.is_empty() && layout.page > 0 {
        let mut header = Vec::new();
        layout.push_line(&mut Header, &mut header);
        return output::write(&header);
    }
    output::write_rows(rows.len(), || {
        let drawing = match plan.order {
            Order::Tree(_, style) => Some(Drawing::new(style, rows, snapshot)),
            _ => None,
        };
        let mut pen = Pen {
            printer: Printer::new(context),
            drawing,
            has_whole_signals: layout.has_whole_signals,
            process: Pid(0),
            words: vec![None; layout.places.len()],
        };
        move |batch: Range<usize>, out: &mut Vec<u8>| {
            for number in batch {
                if layout.page > 0
                    && (number == 0 || (number >= layout.page && number % layout.page == 0))
                {
                    layout.push_line(&mut Header, out);
                }
                let row = rows[number];
                let found = snapshot.get(row.index as usize);
                let Some(task) = &found else { continue };
                layout.push_line(
                    &mut Record {
                        row,
                        task,
                        pen: &mut pen,
                    },
                    out,
                );
                pen.process = task.pid;
            }
        }
    })
}
