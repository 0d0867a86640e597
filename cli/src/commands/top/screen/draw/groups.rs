//! Drawing the table of groups.

use std::ops::Range;

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use throng_analysis::groups::{By, Group};

use crate::commands::top::groups::{Column, Table};
use crate::commands::top::sample::Frame;
use crate::commands::top::screen::viewer::Viewer;

/// The header, and a line for each of `groups[visible]`.
pub fn lines(
    viewer: &Viewer,
    frame: &Frame,
    (groups, visible): (&[Group], Range<usize>),
    width: usize,
) -> Vec<Line<'static>> {
    let ((sorted, is_ascending), theme) = (viewer.settings.group_order, viewer.theme);
    let (by, groups) = (viewer.settings.by.unwrap_or(By::Name), &groups[visible]);
    let mut table = Table::new(by, frame, groups);
    table.make_room(width, sorted);
    let table = table.fill(width);
    let titles = (table.headers())
        .map(|(column, header)| (header, (column == sorted).then_some(is_ascending)));
    let line = |group: &Group| {
        Line::from_iter(table.cells(group, viewer.scroll_x).map(|(column, text)| {
            let style = match column {
                _ if group.is_growing && by != By::Wait => theme.alarm(),
                _ if column.is_high(group, frame) => theme.alarm(),
                Column::History => theme.dim(),
                _ if matches!(text.trim(), "0" | "0.0" | "-" | "?") => theme.dim(),
                _ => Style::new(),
            };
            Span::styled(text + " ", style)
        }))
    };
    let lines = [super::header(viewer, titles)]
        .into_iter()
        .chain(groups.iter().map(line));
    lines.collect()
}
