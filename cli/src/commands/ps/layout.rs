//! Where each column goes on the line.
//!
//! A value that overflows its place pushes its neighbours along, one space apart, until padding
//! absorbs the excess and the line is back in step.

use super::format::{Item, Width};
use super::options::Headers;
use super::plan::Plan;
use super::screen::UNLIMITED;
use crate::view::columns::{Align, Column, Context};

/// procps puts no more than this between two values.
const MAX_PADDING: usize = 144;
/// The cells of a signal set in its short form, and how many more the whole set takes.
const SHORT_SIGNALS: usize = 9;
const WHOLE_SIGNALS_EXTRA: usize = 7;

/// A column's place on the line.
pub struct Place<'p> {
    pub column: Option<&'static Column>,
    pub header: &'p [u8],
    pub start: usize,
    pub width: usize,
    /// The least space before it.
    pub gap: usize,
    /// The cells that it is right-aligned in; 0 for left.
    pub aligned_in: usize,
    /// The cells that a number is padded to, wherever it falls.
    pub least_cells: usize,
    /// Whether it shrinks to one character when it starts past the line's end.
    pub yields: bool,
    /// Whether all threads of a process show the same word here.
    pub is_shared: bool,
}

pub struct Layout<'p> {
    pub places: Vec<Place<'p>>,
    /// The screen's width, or the least multiple of it that holds the columns.
    pub line: usize,
    pub has_whole_signals: bool,
    /// The rows under each header; 0 for no header at all.
    pub page: usize,
}

impl<'p> Layout<'p> {
    pub fn new(plan: &'p Plan, context: &Context) -> Self {
        let pid_digits = context.pid_digits();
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
                    .is_some_and(|column| column.source.is_process_wide()),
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
}

impl Place<'_> {
    /// The spaces to put before a value of some `cells`, when `used` cells of the line are.
    #[inline]
    pub fn padding(&self, used: usize, cells: usize) -> usize {
        let start = self.start + self.aligned_in.saturating_sub(cells);
        start.saturating_sub(used).max(self.gap).min(MAX_PADDING)
    }
}
