//! The listing as text.
//!
//! In a long listing, most lines differ little from the line before. So each worker thread keeps
//! the previous line, and overwrites the short values that have changed but kept their length. It
//! formats the line anew only from the first value that cannot be updated in this way.

use std::ops::Range;

use throng_scan::{Pid, Snapshot, Task};

use super::forest::TreeDrawer;
use super::layout::{Layout, SignalStyle, Slot};
use super::plan::{Order, Plan};
use super::screen::UNLIMITED;
use super::{Row, signal_names};
use crate::view::columns::{Column, Context, Printer, RowKind, Value};
use crate::view::text::{ShortStr, push_spaces};
use crate::view::{Failure, output};

/// Writes the header and the rows to standard output.
pub fn write(
    plan: &Plan,
    snapshot: &Snapshot,
    context: &Context,
    rows: &[Row],
) -> Result<(), Failure> {
    let layout = &Layout::new(plan, context);
    let mut header = Vec::new();
    if layout.rows_per_page > 0 {
        let mut used = 0;
        for index in 0..layout.slots.len() {
            used += push_text(layout, index, used, &mut header, |slot, _, out| {
                push_header(slot, out)
            });
        }
        header.push(b'\n');
    }
    if rows.is_empty() {
        return output::write(&header);
    }

    let header = &header;
    output::write_rows(rows.len(), || {
        let mut formatter = RowFormatter {
            layout,
            printer: Printer::new(context),
            tree: match plan.order {
                Order::Tree(_, style) => Some(TreeDrawer::new(style, rows, snapshot)),
                _ => None,
            },
            line: Vec::new(),
            cached: Vec::new(),
            last: (Pid(0), RowKind::Both),
        };
        move |batch: Range<usize>, out: &mut Vec<u8>| {
            for number in batch {
                if number == 0
                    || (number >= layout.rows_per_page
                        && number.is_multiple_of(layout.rows_per_page))
                {
                    out.extend_from_slice(header);
                }
                if let Some(task) = &snapshot.get(rows[number].index as usize) {
                    out.extend_from_slice(formatter.format(rows[number], task));
                }
            }
        }
    })
}

/// A short value in the previous line, and where it is.
struct CachedValue {
    text: ShortStr,
    /// The offset of its end. The line is ASCII up to here, so this counts both bytes and cells.
    end: usize,
}

/// Formats rows as lines. Each worker thread has its own.
struct RowFormatter<'a> {
    layout: &'a Layout<'a>,
    printer: Printer<'a>,
    tree: Option<TreeDrawer<'a>>,
    /// The line that was formatted most recently.
    line: Vec<u8>,
    /// The values of that line's first columns, up to the first one that is not a [`ShortStr`].
    cached: Vec<CachedValue>,
    /// The process that `line` is for, and the kind of its row.
    last: (Pid, RowKind),
}

impl RowFormatter<'_> {
    /// Formats a row, and returns the line with its newline.
    #[inline]
    fn format(&mut self, row: Row, task: &Task<'_>) -> &[u8] {
        let layout = self.layout;
        let is_same_process =
            std::mem::replace(&mut self.last, (task.pid, row.kind)) == (task.pid, row.kind);
        // Update the leading values in place, for as long as their lengths stay the same.
        let mut kept = 0;
        for (cached, slot) in self.cached.iter_mut().zip(&layout.slots) {
            if !(slot.is_process_wide && is_same_process) {
                match short_text(slot, row, task, &mut self.printer) {
                    Some(text) if text == cached.text => {}
                    Some(text) if text.len() == cached.text.len() => {
                        text.write_over(&mut self.line[cached.end - text.len()..cached.end]);
                        cached.text = text;
                    }
                    _ => break,
                }
            }
            kept += 1;
        }
        self.cached.truncate(kept);
        let mut used = self.cached.last().map_or(0, |cached| cached.end);
        self.line.truncate(used);

        for (index, slot) in layout.slots.iter().enumerate().skip(kept) {
            // The last column never uses `short_text`, because its width depends on the rest of the
            // line.
            let is_last = index + 1 == layout.slots.len();
            if !is_last && let Some(text) = short_text(slot, row, task, &mut self.printer) {
                let padding = slot.padding(used, text.len());
                push_spaces(&mut self.line, padding);
                text.push_onto(&mut self.line);
                used += padding + text.len();
                if self.cached.len() == index {
                    self.cached.push(CachedValue { text, end: used });
                }
                continue;
            }
            let push = |slot: &Slot<'_>, max_cells, out: &mut Vec<u8>| {
                let Some(column) = slot.column else {
                    return push_header(slot, out);
                };
                let (start, value) = (out.len(), value(column, row, task, self.printer.context));
                let drawn = match (value, &mut self.tree) {
                    (Value::Signals(set), _) if layout.signals == SignalStyle::Short => {
                        return push_short_signals(set, out);
                    }
                    (Value::Signals(set), _) if layout.signals == SignalStyle::Names => {
                        return signal_names::push(set, max_cells, out);
                    }
                    (Value::Command(_), Some(tree)) => tree.push(row.position, max_cells, out),
                    _ => 0,
                };
                let cells = drawn
                    + self
                        .printer
                        .push_display(value, task, max_cells - drawn, out);
                cells
                    + indent(
                        out,
                        start,
                        min_number_width(slot, &value).saturating_sub(cells),
                    )
            };
            used += push_text(layout, index, used, &mut self.line, push);
        }
        self.line.push(b'\n');
        &self.line
    }
}

/// A column's value in this row.
#[inline(always)]
fn value<'t>(column: &Column, row: Row, task: &Task<'t>, context: &Context) -> Value<'t> {
    if row.shows(column.rows) {
        (column.source.read)(task, context)
    } else {
        Value::Absent
    }
}

/// A column's text in this row, if it is a [`ShortStr`] that is cheap to produce.
#[inline(always)]
fn short_text(
    slot: &Slot<'_>,
    row: Row,
    task: &Task<'_>,
    printer: &mut Printer<'_>,
) -> Option<ShortStr> {
    let value = value(slot.column?, row, task, printer.context);
    Some(
        printer
            .short_str(&value, slot.width)?
            .padded(min_number_width(slot, &value)),
    )
}

/// The width to which this value must be padded, or 0.
#[inline(always)]
fn min_number_width(slot: &Slot<'_>, value: &Value<'_>) -> usize {
    if slot.min_number_width > 0 && matches!(value, Value::Number(_) | Value::Tenths(_)) {
        slot.min_number_width
    } else {
        0
    }
}

/// Appends the padding and the text of column `index` to a line that is `used` cells wide, and
/// returns the width that it added.
///
/// `push` appends the text and returns its width. It is given a maximum width, which some values
/// may exceed: see [`Printer::push_display`].
#[inline]
fn push_text(
    layout: &Layout<'_>,
    index: usize,
    used: usize,
    out: &mut Vec<u8>,
    push: impl FnOnce(&Slot<'_>, usize, &mut Vec<u8>) -> usize,
) -> usize {
    let (slot, is_last) = (&layout.slots[index], index + 1 == layout.slots.len());
    // As in procps, a value that an earlier one has pushed beyond the end of the line is not cut.
    let remaining = layout.line_width.wrapping_sub(if is_last {
        slot.padded_start.max(used + slot.gap)
    } else {
        used
    });
    let min_padding = slot.padding(used, usize::MAX);
    push_spaces(out, min_padding);

    let start = out.len();
    let cells = push(
        slot,
        if is_last {
            remaining.min(UNLIMITED - 1)
        } else {
            slot.width
        },
        out,
    );
    let extra_padding = indent(out, start, slot.padding(used, cells) - min_padding);
    if slot.truncates_past_end && remaining == 0 {
        keep_first_character(out, start + extra_padding);
    }
    min_padding + extra_padding + cells
}

/// Appends a column's header, or the slot's literal text, and returns its width.
fn push_header(slot: &Slot<'_>, out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(slot.header);
    slot.header.len()
}

/// Inserts `spaces` spaces at `start`, and returns that number.
fn indent(out: &mut Vec<u8>, start: usize, spaces: usize) -> usize {
    if spaces > 0 {
        let end = out.len();
        out.resize(end + spaces, b' ');
        out.copy_within(start..end, start + spaces);
        out[start..start + spaces].fill(b' ');
    }
    spaces
}

/// Truncates `out[start..]` to its first UTF-8 character.
#[cold]
fn keep_first_character(out: &mut Vec<u8>, start: usize) {
    let continuations = out[start..]
        .iter()
        .skip(1)
        .take_while(|&&byte| byte & 0xc0 == 0x80);
    out.truncate(start + 1 + continuations.count());
}

/// Appends the low 32 bits of a signal mask, after a `<` if any higher bit is set. Returns the
/// width.
fn push_short_signals(set: u64, out: &mut Vec<u8>) -> usize {
    let text = format!(
        "{}{:08x}",
        if set >> 32 == 0 { "" } else { "<" },
        set as u32
    );
    out.extend_from_slice(text.as_bytes());
    text.len()
}
