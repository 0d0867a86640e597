//! Where each column goes on the line.
//!
//! As in procps, a value that is too wide for its column shifts the later values to the right. The
//! later values give up their padding, down to one space, until the line is back in step with the
//! header. Under `--delimiter` there is no padding, and the widths only limit the values.

use super::format::{Item, Width};
use super::options::Headers;
use super::plan::Plan;
use super::screen::UNLIMITED;
use super::signal_names;
use crate::view::columns::{Align, Column, Context};

/// procps puts at most this many spaces between two values.
const MAX_PADDING: usize = 144;
/// The width of an abbreviated signal mask.
const SHORT_SIGNALS_WIDTH: usize = 9;
/// How much wider a full signal mask is.
const FULL_SIGNALS_EXTRA_WIDTH: usize = 7;

/// The position and alignment of one column on the line.
#[derive(Default)]
pub struct Slot<'p> {
    /// `None` for literal text, which is then in `header`.
    pub column: Option<&'static Column>,
    pub header: &'p [u8],
    /// The cell at which the column starts if no earlier value has overflowed.
    pub start: usize,
    /// As `start`, but as if there were no `--delimiter`. The last column's width depends on it.
    pub padded_start: usize,
    pub width: usize,
    /// The minimum number of spaces before the value.
    pub gap: usize,
    /// The width within which the value is right-aligned, or 0 if it is left-aligned.
    pub right_align_width: usize,
    /// The width to which a number is always padded. It is 0 except for [`Align::Padded`].
    pub min_number_width: usize,
    /// Whether the value is truncated to one character if it starts just past the end of the line.
    pub truncates_past_end: bool,
    /// Whether the value is the same for all threads of a process.
    pub is_process_wide: bool,
}

/// How signal masks are shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SignalStyle {
    Full,
    /// Abbreviated, because the line is too short for `Full`.
    Short,
    Names,
}

/// The positions of all the columns.
pub struct Layout<'p> {
    pub slots: Vec<Slot<'p>>,
    /// The width at which the last column is truncated. It is the screen's width or, if the columns
    /// need more, the smallest multiple of it that holds them.
    pub line_width: usize,
    pub signals: SignalStyle,
    /// How many rows follow each header: `usize::MAX` if the header is printed once, or 0 if there
    /// is none.
    pub rows_per_page: usize,
}

impl<'p> Layout<'p> {
    pub fn new(plan: &'p Plan, context: &Context) -> Self {
        let pid_digits = context.pid_digits();
        let shows_names = |item: &Item| {
            plan.names_signals
                && item
                    .column
                    .is_some_and(|column| column.align == Align::Signals)
        };
        let chosen_width = |item: &Item| match (item.width, item.column) {
            (Width::Exactly(cells), _) | (Width::AtLeast(cells), None) => cells,
            (Width::AtLeast(cells), Some(column)) => column
                .width
                .map_or(pid_digits.max(column.header.len()), usize::from)
                .max(cells),
        };
        let width_of = |item: &Item| match shows_names(item) {
            true => chosen_width(item).max(signal_names::WIDTH),
            false => chosen_width(item),
        };
        let align_of = |item: &Item| match shows_names(item) {
            true => Some(Align::Elastic),
            false => item.column.map(|column| column.align),
        };
        let items = &plan.items;
        let gap_before = |index: usize| {
            usize::from(
                index > 0 && items[index - 1].column.is_some() && items[index].column.is_some(),
            )
        };

        // A last column with `Align::Elastic`, such as the command line, counts as only three
        // cells, since it takes whatever is left.
        let min_width = |(index, item)| match align_of(item) {
            Some(Align::Elastic) if index + 1 == items.len() => gap_before(index) + 3,
            _ => gap_before(index) + width_of(item),
        };
        let total: usize = items.iter().enumerate().map(min_width).sum();
        let screen = plan.screen.columns;
        let line_width = total.clamp(1, UNLIMITED / 2).next_multiple_of(screen);
        let signals = items
            .iter()
            .filter(|item| align_of(item) == Some(Align::Signals))
            .count();
        let has_full_signals = total + signals * FULL_SIGNALS_EXTRA_WIDTH <= line_width;
        let extra = if has_full_signals {
            FULL_SIGNALS_EXTRA_WIDTH
        } else {
            0
        };

        let mut end = 0;
        let slots = items.iter().enumerate().map(|(index, item)| {
            let (gap, width, align) = (gap_before(index), width_of(item), align_of(item));
            let start = end + gap;
            end = start
                + width
                + if align == Some(Align::Signals) {
                    extra
                } else {
                    0
                };
            let (right_align_width, truncates_past_end) = match align {
                Some(Align::Right | Align::Padded) => (width, false),
                Some(Align::Account | Align::Symbol) if plan.modifiers.numeric => (width, false),
                Some(Align::Signals) => (SHORT_SIGNALS_WIDTH + extra, false),
                Some(Align::Elastic | Align::Symbol) => (0, true),
                Some(Align::Left | Align::Account) | None => (0, false),
            };
            let padded = item.column.filter(|column| column.align == Align::Padded);
            Slot {
                column: item.column,
                header: &item.header,
                start,
                padded_start: start,
                width,
                gap,
                right_align_width,
                min_number_width: padded
                    .and_then(|column| column.width)
                    .map_or(0, usize::from),
                truncates_past_end,
                is_process_wide: item
                    .column
                    .is_some_and(|column| column.source.is_process_wide()),
            }
        });

        let has_header = items
            .iter()
            .any(|item| item.column.is_some() && !item.header.is_empty());
        let rows_per_page = match plan.headers {
            Some(Headers::EachPage) if plan.screen.lines > 1 => plan.screen.lines - 1,
            Some(Headers::EachPage) => usize::MAX,
            None if has_header => usize::MAX,
            None | Some(Headers::Never) => 0,
        };
        Self {
            slots: match &plan.delimiter {
                Some(delimiter) => delimit(slots, delimiter),
                None => slots.collect(),
            },
            line_width,
            signals: match (plan.names_signals, has_full_signals) {
                (true, _) => SignalStyle::Names,
                (false, true) => SignalStyle::Full,
                (false, false) => SignalStyle::Short,
            },
            rows_per_page,
        }
    }
}

/// Removes all padding, and puts the delimiter in each gap between columns, as literal text.
fn delimit<'p>(slots: impl Iterator<Item = Slot<'p>>, delimiter: &'p u8) -> Vec<Slot<'p>> {
    let mut delimited = Vec::new();
    for slot in slots {
        delimited.extend((slot.gap > 0).then(|| Slot {
            header: std::slice::from_ref(delimiter),
            ..Slot::default()
        }));
        delimited.push(Slot {
            start: 0,
            gap: 0,
            right_align_width: 0,
            ..slot
        });
    }
    delimited
}

impl Slot<'_> {
    /// The number of spaces to put before a value that is `cells` wide, when the line so far is
    /// `used` cells wide.
    #[inline]
    pub fn padding(&self, used: usize, cells: usize) -> usize {
        let start = self.start + self.right_align_width.saturating_sub(cells);
        start.saturating_sub(used).max(self.gap).min(MAX_PADDING)
    }
}
