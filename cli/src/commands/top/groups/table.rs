//! Fitting the table of groups to a line.

use throng_analysis::groups::{By, Group};

use super::Column;
use crate::commands::top::sample::Frame;
use crate::commands::top::task_row::{truncate_in_middle, truncate_with_plus};

/// The columns that give way to the title on a short line, in the order in which they do.
const MINOR_COLUMNS: [Column; 5] = [
    Column::Processes,
    Column::Resident,
    Column::Rate,
    Column::History,
    Column::Growth,
];
/// The columns that give way only if the title would have less than [`MIN_TITLE_WIDTH`].
const MAJOR_COLUMNS: [Column; 5] = [
    Column::IoPressure,
    Column::MemoryPressure,
    Column::CpuPressure,
    Column::Wchan,
    Column::Cpu,
];
const MIN_TITLE_WIDTH: usize = 12;
/// On a short line, the wait channel is narrowed, but not below this width.
const MIN_WCHAN_WIDTH: usize = 17;

/// The layout of the table, for some groups of one frame.
pub struct Table<'a> {
    by: By,
    frame: &'a Frame,
    /// Each column with its width. The last is the title, which takes the rest of the line.
    pub columns: Vec<(Column, usize)>,
}

impl<'a> Table<'a> {
    /// Lays out every column, each wide enough for `groups`. The title has no width yet.
    pub fn new(by: By, frame: &'a Frame, groups: &[Group]) -> Self {
        let sized = |&column: &Column| {
            let widths = (groups.iter())
                .filter(|_| matches!(column, Column::SystemCall | Column::Wchan))
                .map(|group| column.text(group, frame).chars().count());
            (column, widths.fold(column.layout().1, usize::max))
        };
        let columns = Column::all(by).iter().map(sized).collect();
        Self { by, frame, columns }
    }

    /// The cells before the title.
    pub fn indent(&self) -> usize {
        let before = &self.columns[..self.columns.len() - 1];
        before.iter().map(|(_, width)| width + 1).sum()
    }

    /// Drops the least useful columns, but never `sorted`, until a line has room for most titles.
    pub fn make_room(&mut self, line_width: usize, sorted: Column) {
        let (title_width, minor) = match self.by {
            By::Name => (36, &MINOR_COLUMNS[..2]),
            By::User => (MIN_TITLE_WIDTH, &MINOR_COLUMNS[..2]),
            _ => (32, &MINOR_COLUMNS[..]),
        };
        let max_indent = line_width.saturating_sub(title_width);
        self.drop_columns(minor, sorted, max_indent);
        if matches!(self.by, By::Cgroup | By::Wait) {
            self.narrow(Column::Count, Column::Count.header().len(), max_indent);
            self.narrow(Column::Wchan, MIN_WCHAN_WIDTH, max_indent);
            self.drop_columns(
                &MAJOR_COLUMNS,
                sorted,
                line_width.saturating_sub(MIN_TITLE_WIDTH),
            );
        }
    }

    fn drop_columns(&mut self, columns: &[Column], sorted: Column, max_indent: usize) {
        for &unwanted in columns.iter().filter(|&&column| column != sorted) {
            if self.indent() > max_indent {
                self.columns.retain(|sized| sized.0 != unwanted);
            }
        }
    }

    fn narrow(&mut self, column: Column, min_width: usize, max_indent: usize) {
        let cells = self.indent().saturating_sub(max_indent);
        for (_, width) in self.columns.iter_mut().filter(|sized| sized.0 == column) {
            *width = width.saturating_sub(cells).max(min_width.min(*width));
        }
    }

    /// Gives the title the rest of the line.
    pub fn fill(mut self, line_width: usize) -> Self {
        let rest = line_width.saturating_sub(self.indent());
        if let Some(title) = self.columns.last_mut() {
            title.1 = rest;
        }
        self
    }

    /// Each column with its padded header.
    pub fn headers(&self) -> impl Iterator<Item = (Column, String)> {
        self.columns.iter().map(|&(column, width)| {
            let header = match column {
                Column::Title if self.by == By::Wait => "THREADS",
                _ => column.header(),
            };
            (column, aligned(column, header, width))
        })
    }

    /// Each column with its padded value for a group. The title starts after `scroll` characters.
    pub fn cells(&self, group: &Group, scroll: usize) -> impl Iterator<Item = (Column, String)> {
        let has_history = self.columns.iter().any(|sized| sized.0 == Column::History);
        self.columns.iter().map(move |&(column, width)| {
            let mut text = column.text(group, self.frame);
            let charset = self.frame.context.locale.charset;
            if column == Column::Title {
                text = text.chars().skip(scroll).collect();
                if self.by == By::Cgroup && group.is_growing && !has_history {
                    text.insert_str(0, "! ");
                }
            }
            let has_path = self.by == By::Cgroup || !group.largest.script.is_empty();
            if column == Column::Wchan || (column == Column::Title && has_path) {
                text = truncate_in_middle(&text, width, charset);
            } else if column == Column::Title {
                let mut bytes = text.into_bytes();
                truncate_with_plus(&mut bytes, 0, width, charset);
                text = String::from_utf8_lossy(&bytes).into_owned();
            }
            (column, aligned(column, &text, width))
        })
    }
}

/// Pads `text` to `width`, on the side that suits the column. The title is not padded.
fn aligned(column: Column, text: &str, width: usize) -> String {
    match column {
        Column::Title => text.into(),
        _ if column.is_text() || column == Column::History => format!("{text:width$}"),
        _ => format!("{text:>width$}"),
    }
}
