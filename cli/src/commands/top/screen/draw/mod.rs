//! Drawing the screen: the meters, a status line, the table, the pane of details, and a last line
//! for prompts, messages and key hints.

mod chooser;
mod groups;
mod pane;
mod status;
mod tasks;
mod timeline;

use ratatui::buffer::Buffer;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::theme::Theme;
use super::viewer::{Mode, Viewer};
use super::{help, meters};
use crate::commands::top::rows::Listing;
use crate::view::locale::Charset;

/// On a short screen, meters are dropped so that the table has this many lines, including its
/// header. The page on which columns are chosen shows as many.
const MIN_TABLE_LINES: usize = 4;

/// Draws the whole screen. It also updates the viewer's `page_rows`, `first_row` and `columns`.
pub fn screen(viewer: &mut Viewer, buffer: &mut Buffer) {
    let (width, height) = (
        usize::from(buffer.area.width),
        usize::from(buffer.area.height),
    );
    let mut lines = match &viewer.mode {
        Mode::Help => help_page(viewer.theme, viewer.timeline.is_some()),
        Mode::Choosing(_) => chooser_page(viewer, width, height - 1),
        _ => main_page(viewer, width, height - 1),
    };
    lines.resize(height - 1, Line::default());
    lines.push(status::last_line(viewer, width));
    for (line, y) in lines.iter().zip(0..) {
        buffer.set_style(
            ratatui::layout::Rect::new(0, y, buffer.area.width, 1),
            line.style,
        );
        buffer.set_line(0, y, line, buffer.area.width);
    }
}

fn main_page(viewer: &mut Viewer, width: usize, height: usize) -> Vec<Line<'static>> {
    let Some(frame) = &viewer.frame else {
        return Vec::new();
    };
    let pane_height = pane::height(viewer, height).min(height.saturating_sub(MIN_TABLE_LINES + 1));
    let pane = (pane_height > 0).then(|| pane::lines(viewer, frame, width, pane_height));
    let height = height - pane_height;
    let each = (viewer.settings.appearance.shows_each_cpu)
        .then(|| meters::each_cpu(frame, width, (height + 1) / 3, viewer.theme));
    let (charset, theme) = (viewer.charset(), viewer.theme);
    let timeline = viewer
        .timeline
        .as_mut()
        .map(|it| timeline::lines(it, width, charset, theme));
    let mut lines = Vec::from_iter(timeline.into_iter().chain(each).flatten());
    lines.extend(meters::summary(frame, width, viewer.theme));
    lines.truncate(height.saturating_sub(MIN_TABLE_LINES + 1));
    lines.push(status::above_table(viewer, width));
    viewer.page_rows = height.saturating_sub(lines.len() + 1).max(1);
    lines.extend(table(viewer, width));
    lines.resize(height, Line::default());
    lines.extend(pane.into_iter().flatten());
    lines
}

/// The top of the table, as it looks with the chosen columns, and then the list of all columns.
fn chooser_page(viewer: &mut Viewer, width: usize, height: usize) -> Vec<Line<'static>> {
    viewer.page_rows = MIN_TABLE_LINES - 1;
    let mut lines = table(viewer, width);
    lines.resize((MIN_TABLE_LINES + 1).min(height / 3), Line::default());
    let list_height = height - lines.len();
    viewer.page_rows = list_height.saturating_sub(1).max(1);
    if let Mode::Choosing(chooser) = &viewer.mode {
        lines.extend(chooser::lines(viewer, chooser, list_height));
    }
    lines
}

fn help_page(theme: Theme, is_recording: bool) -> Vec<Line<'static>> {
    let key = |(keys, what)| {
        Line::from_iter([
            Span::styled(format!("{keys:>16} "), theme.label().bold()),
            Span::raw(what),
        ])
    };
    let title = Line::styled(
        concat!("throng top ", env!("CARGO_PKG_VERSION")),
        theme.header(),
    );
    let for_origin = |line: (&'static str, &'static str)| {
        let other = help::RECORDING_KEYS
            .into_iter()
            .find(|other| is_recording && other.0 == line.0);
        other.map_or(line, |other| other.1)
    };
    [title]
        .into_iter()
        .chain(help::KEYS.map(for_origin).map(key))
        .collect()
}

/// Scrolls so that the cursor is visible, and returns the header and the visible rows.
fn table(viewer: &mut Viewer, width: usize) -> Vec<Line<'static>> {
    let Some(frame) = &viewer.frame else {
        return Vec::new();
    };
    let (len, page, cursor) = (viewer.listing.len(), viewer.page_rows, viewer.cursor);
    viewer.first_row = viewer
        .first_row
        .min(len.saturating_sub(page))
        .clamp((cursor + 1).saturating_sub(page), cursor);
    let visible = viewer.first_row..len.min(viewer.first_row + page);

    let (columns, mut lines) = match &viewer.listing {
        Listing::Tasks(rows) => {
            let columns = tasks::columns(&viewer.settings, frame, &rows[visible.clone()], width);
            let lines = tasks::lines(viewer, frame, &columns, rows, visible);
            (columns, lines)
        }
        Listing::Groups(all) => (
            Vec::new(),
            groups::lines(viewer, frame, (all, visible), width),
        ),
    };
    viewer.columns = columns.iter().map(|sized| sized.column).collect();
    if let Some(line) = lines.get_mut(1 + cursor - viewer.first_row) {
        line.spans
            .iter_mut()
            .for_each(|span| span.style = Style::new());
        line.style = viewer.theme.highlight();
    }
    lines
}

/// Builds the header from each column's padded title and, for the sort column, whether the order is
/// ascending. An arrow for the direction takes the place of the space after that title.
fn header(viewer: &Viewer, titles: impl Iterator<Item = (String, Option<bool>)>) -> Line<'static> {
    let span = |(text, is_ascending): (String, Option<bool>)| {
        let Some(is_ascending) = is_ascending else {
            return Span::raw(text + " ");
        };
        let arrows = if viewer.charset() == Charset::Utf8 {
            ['▽', '△']
        } else {
            ['v', '^']
        };
        let name = text.trim_end();
        let text = format!(
            "{name}{}{}",
            arrows[usize::from(is_ascending)],
            &text[name.len()..]
        );
        Span::styled(text, viewer.theme.highlight())
    };
    Line::from_iter(titles.map(span)).style(viewer.theme.header())
}
