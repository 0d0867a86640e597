//! The listing as text.
//!
//! In a crowd, a line is much like the one before. So each worker keeps its last line, overwrites
//! the words that have changed but kept their length, and lays out afresh only from the first
//! value that has not.

use std::ops::Range;

use throng_scan::{Pid, Snapshot, Task};

use super::Row;
use super::forest::Drawing;
use super::layout::{Layout, Place};
use super::plan::{Order, Plan};
use super::screen::UNLIMITED;
use crate::view::columns::{Column, Context, Printer, Rows, Value};
use crate::view::text::{ShortStr, push_spaces};
use crate::view::{Failure, output};

pub fn write(
    plan: &Plan,
    snapshot: &Snapshot,
    context: &Context,
    rows: &[Row],
) -> Result<(), Failure> {
    let layout = &Layout::new(plan, context);
    let mut header = Vec::new();
    if layout.page > 0 {
        let mut used = 0;
        for index in 0..layout.places.len() {
            used += push_text(layout, index, used, &mut header, |place, _, out| {
                push_header(place, out)
            });
        }
        header.push(b'\n');
    }
    if rows.is_empty() {
        return output::write(&header);
    }

    let header = &header;
    output::write_rows(rows.len(), || {
        let mut pen = Pen {
            layout,
            printer: Printer::new(context),
            drawing: match plan.order {
                Order::Tree(_, style) => Some(Drawing::new(style, rows, snapshot)),
                _ => None,
            },
            line: Vec::new(),
            marks: Vec::new(),
            last: (Pid(0), Rows::Both),
        };
        move |batch: Range<usize>, out: &mut Vec<u8>| {
            for number in batch {
                if number == 0 || (number >= layout.page && number.is_multiple_of(layout.page)) {
                    out.extend_from_slice(header);
                }
                if let Some(task) = &snapshot.get(rows[number].index as usize) {
                    out.extend_from_slice(pen.line(rows[number], task));
                }
            }
        }
    })
}

/// A word in a line.
struct Mark {
    word: ShortStr,
    /// Where it ends. Up to here the line is ASCII, so this counts both bytes and cells.
    end: usize,
}

/// One worker's means of making rows into lines.
struct Pen<'a> {
    layout: &'a Layout<'a>,
    printer: Printer<'a>,
    drawing: Option<Drawing<'a>>,
    /// The last line, the words that it starts with, and whose row it was.
    line: Vec<u8>,
    marks: Vec<Mark>,
    last: (Pid, Rows),
}

impl Pen<'_> {
    #[inline]
    fn line(&mut self, row: Row, task: &Task<'_>) -> &[u8] {
        let layout = self.layout;
        let is_same_process =
            std::mem::replace(&mut self.last, (task.pid, row.fills)) == (task.pid, row.fills);
        let mut kept = 0;
        for (mark, place) in self.marks.iter_mut().zip(&layout.places) {
            if !(place.is_shared && is_same_process) {
                match word(place, row, task, &mut self.printer) {
                    Some(word) if word == mark.word => {}
                    Some(word) if word.len() == mark.word.len() => {
                        word.write_over(&mut self.line[mark.end - word.len()..mark.end]);
                        mark.word = word;
                    }
                    _ => break,
                }
            }
            kept += 1;
        }
        self.marks.truncate(kept);
        let mut used = self.marks.last().map_or(0, |mark| mark.end);
        self.line.truncate(used);

        for (index, place) in layout.places.iter().enumerate().skip(kept) {
            // What fits the last column depends on the rest of the line.
            let is_last = index + 1 == layout.places.len();
            if !is_last && let Some(word) = word(place, row, task, &mut self.printer) {
                let padding = place.padding(used, word.len());
                push_spaces(&mut self.line, padding);
                word.push_onto(&mut self.line);
                used += padding + word.len();
                if self.marks.len() == index {
                    self.marks.push(Mark { word, end: used });
                }
                continue;
            }
            used += push_text(layout, index, used, &mut self.line, |place, room, out| {
                let Some(column) = place.column else {
                    return push_header(place, out);
                };
                let (start, value) = (out.len(), value(column, row, task, self.printer.context));
                let drawn = match (value, &mut self.drawing) {
                    (Value::Signals(set), _) if !layout.has_whole_signals => {
                        return push_short_signals(set, out);
                    }
                    (Value::Command(_), Some(drawing)) => drawing.push(row.branch, room, out),
                    _ => 0,
                };
                let cells = drawn + self.printer.push_display(value, task, room - drawn, out);
                cells + indent(out, start, least_cells(place, &value).saturating_sub(cells))
            });
        }
        self.line.push(b'\n');
        &self.line
    }
}

#[inline(always)]
fn value<'t>(column: &Column, row: Row, task: &Task<'t>, context: &Context) -> Value<'t> {
    if row.shows(column.rows) {
        (column.source.read)(task, context)
    } else {
        Value::Absent
    }
}

#[inline(always)]
fn word(
    place: &Place<'_>,
    row: Row,
    task: &Task<'_>,
    printer: &mut Printer<'_>,
) -> Option<ShortStr> {
    let value = value(place.column?, row, task, printer.context);
    Some(
        printer
            .word(&value, place.width)?
            .padded(least_cells(place, &value)),
    )
}

#[inline(always)]
fn least_cells(place: &Place<'_>, value: &Value<'_>) -> usize {
    if place.least_cells > 0 && matches!(value, Value::Number(_) | Value::Tenths(_)) {
        place.least_cells
    } else {
        0
    }
}

/// Fills a place, when `used` cells of the line are, and returns how many more that took. `push`
/// appends the text within some room, if it can be cut, and returns its cells.
#[inline]
fn push_text(
    layout: &Layout<'_>,
    index: usize,
    used: usize,
    out: &mut Vec<u8>,
    push: impl FnOnce(&Place<'_>, usize, &mut Vec<u8>) -> usize,
) -> usize {
    let (place, is_last) = (&layout.places[index], index + 1 == layout.places.len());
    let left = layout.line.saturating_sub(if is_last {
        place.start.max(used + place.gap)
    } else {
        used
    });
    let least = place.padding(used, usize::MAX);
    push_spaces(out, least);

    let start = out.len();
    let cells = push(
        place,
        if is_last {
            left.min(UNLIMITED - 1)
        } else {
            place.width
        },
        out,
    );
    let more = indent(out, start, place.padding(used, cells) - least);
    if place.yields && left == 0 {
        keep_first_character(out, start + more);
    }
    least + more + cells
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
