//! Drawing the list of columns to choose from.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::commands::top::catalog;
use crate::commands::top::screen::chooser::Chooser;
use crate::commands::top::screen::viewer::Viewer;
use crate::view::text::sanitize;

/// A line for the filter, and then the page of the list that has the cursor, in `height` lines.
pub fn lines(viewer: &Viewer, chooser: &Chooser, height: usize) -> Vec<Line<'static>> {
    let (listed, theme) = (chooser.listed(), viewer.theme);
    let page = height.saturating_sub(1).max(1);
    let mut lines = vec![Line::from_iter([
        Span::styled("Find a column:", theme.highlight()),
        Span::raw(format!(
            " {}",
            sanitize(chooser.filter.as_bytes(), viewer.charset())
        )),
        Span::styled(" ", Style::new().reversed()),
        Span::styled(
            format!(
                "  {} of {}",
                listed.len().min(chooser.cursor + 1),
                listed.len()
            ),
            theme.dim(),
        ),
    ])];
    let visible = listed
        .into_iter()
        .enumerate()
        .skip(chooser.cursor / page * page);
    lines.extend(visible.take(page).map(|(row, column)| {
        let is_chosen = viewer.settings.appearance.columns.contains(&column);
        let is_hidden = is_chosen && !viewer.columns.contains(&column);
        let text = format!(
            "[{}] {:11} {:11} {}{}",
            if is_chosen { 'x' } else { ' ' },
            column.header,
            Some(catalog::name(column))
                .filter(|&name| name != column.header)
                .unwrap_or(""),
            catalog::description(column),
            if is_hidden { " (no room)" } else { "" },
        );
        match (row == chooser.cursor, is_chosen) {
            (true, _) => Line::styled(text, theme.highlight()),
            (false, true) => Line::styled(text, Style::new().bold()),
            (false, false) => Line::raw(text),
        }
    }));
    lines
}
