//! Drawing the screen: the meters, a status line, the table, and a last line for prompts, messages
//! and key hints.

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use throng_analysis::groups::{By, Group};
use throng_scan::{Fields, State, Task};

use super::theme::Theme;
use super::viewer::{Mode, Prompt, Viewer};
use super::{help, meters};
use crate::commands::top::groups;
use crate::commands::top::layout::{self, DEFAULT_COLUMNS, SizedColumn};
use crate::commands::top::sample::Frame;
use crate::commands::top::settings::{Listing, Row, Settings};
use crate::commands::top::task_row::{Medium, RowFormatter};
use crate::view::columns::{Column, top};
use crate::view::locale::Charset;
use crate::view::text::{self, sanitize};

/// On a narrower screen the least useful columns are hidden, to leave more space for the command.
const WIDE: usize = 100;
/// procps gives nTH three cells, which is too few for the hosts that throng is for.
const THREADS_WIDTH: usize = 5;
/// On a short screen, meters are dropped so that the table has this many lines, including its
/// header.
const MIN_TABLE_LINES: usize = 4;

/// Draws the whole screen. It also updates the viewer's `page_rows`, `first_row` and `columns`.
pub fn screen(viewer: &mut Viewer, buffer: &mut Buffer) {
    let (width, height) = (
        usize::from(buffer.area.width),
        usize::from(buffer.area.height),
    );
    let mut lines = match (&viewer.mode, &viewer.frame) {
        (Mode::Help, _) => help_page(viewer.theme),
        (_, None) => Vec::new(),
        (_, Some(frame)) => {
            let each = viewer
                .shows_each_cpu
                .then(|| meters::each_cpu(frame, width, height / 3, viewer.theme));
            let mut lines = each.unwrap_or_default();
            lines.extend(meters::summary(frame, width, viewer.theme));
            lines.truncate(height.saturating_sub(MIN_TABLE_LINES + 2));
            lines.push(status(viewer));
            viewer.page_rows = height.saturating_sub(lines.len() + 2).max(1);
            lines.extend(table(viewer, width));
            lines
        }
    };
    lines.resize(height - 1, Line::default());
    lines.push(last_line(viewer, width));
    for (line, y) in lines.iter().zip(0..) {
        buffer.set_style(
            ratatui::layout::Rect::new(0, y, buffer.area.width, 1),
            line.style,
        );
        buffer.set_line(0, y, line, buffer.area.width);
    }
}

fn charset(viewer: &Viewer) -> Charset {
    viewer
        .frame
        .as_ref()
        .map_or(Charset::Ascii, |frame| frame.context.locale.charset)
}

fn help_page(theme: Theme) -> Vec<Line<'static>> {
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
    [title, Line::default()]
        .into_iter()
        .chain(help::KEYS.map(key))
        .collect()
}

/// The line above the table: the cursor's position, what the rows are, and any active filters.
fn status(viewer: &Viewer) -> Line<'static> {
    let settings = &viewer.settings;
    let what = match (settings.by, settings.shows_threads) {
        (Some(by), _) => format!("groups by {}", format!("{by:?}").to_lowercase()),
        (None, true) => "threads".into(),
        (None, false) if settings.expanded.is_empty() => "processes".into(),
        (None, false) => "processes and threads".into(),
    };
    let len = viewer.listing.len();
    let mut line = Line::from(Span::styled(
        format!("{} of {len} {what}", len.min(viewer.cursor + 1)),
        viewer.theme.dim(),
    ));
    let notes = [
        viewer.is_paused.then(|| "PAUSED".into()),
        viewer.is_waiting().then(|| {
            if viewer.is_paused {
                "this view needs a scan"
            } else {
                "scanning"
            }
            .into()
        }),
        settings
            .selection
            .as_ref()
            .map(|_| viewer.selection_title.clone()),
        (!settings.filter.is_empty()).then(|| format!("filter: {}", settings.filter)),
        settings.hides_idle.then(|| "idle hidden".into()),
    ];
    let note = |text: String| {
        Span::styled(
            format!("  {}", sanitize(text.as_bytes(), charset(viewer))),
            viewer.theme.color(Color::Yellow).bold(),
        )
    };
    line.extend(notes.into_iter().flatten().map(note));
    line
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

    let mut formatter = RowFormatter::new(&viewer.settings, frame, Medium::Screen);
    let extra = match &viewer.listing {
        Listing::Tasks(rows) => formatter.size_extra_columns(&rows[visible.clone()]),
        Listing::Groups(_) => Vec::new(),
    };
    let columns = task_columns(&viewer.settings, frame, &extra, width);
    viewer.columns = columns.iter().map(|sized| sized.column).collect();

    let mut lines = match &viewer.listing {
        Listing::Tasks(rows) => task_lines(viewer, frame, &columns, rows, visible),
        Listing::Groups(groups) => group_lines(viewer, &groups[visible], width),
    };
    if let Some(line) = lines.get_mut(1 + cursor - viewer.first_row) {
        line.spans
            .iter_mut()
            .for_each(|span| span.style = Style::new());
        line.style = viewer.theme.highlight();
    }
    lines
}

/// Lays out the table of tasks. Columns that a `toprc` has chosen are shown as they are. The default
/// ones gain nTH, and lose some on a narrow screen.
fn task_columns(
    settings: &Settings,
    frame: &Frame,
    extra: &[SizedColumn],
    width: usize,
) -> Vec<SizedColumn> {
    let fit = |columns: &[&'static Column]| {
        let size = |&column| {
            let mut sized = SizedColumn::standard(column, &settings.appearance, frame);
            if *column == top::THREADS {
                sized.width = THREADS_WIDTH;
            }
            sized
        };
        // The width is one more than the screen's, because the last column needs no space after it.
        layout::fit(columns.iter().map(size).collect(), extra, width + 1)
    };
    let mut columns = settings.appearance.columns.clone();
    if columns != DEFAULT_COLUMNS {
        return fit(&columns);
    }
    columns.insert(columns.len() - 1, &top::THREADS);
    if width < WIDE + layout::total_width(extra) {
        columns.retain(|column| ![&top::PRIORITY, &top::VIRTUAL, &top::SHARED].contains(column));
    }
    let fitted = fit(&columns);
    if fitted
        .last()
        .is_some_and(|sized| *sized.column == top::COMMAND)
    {
        fitted
    } else {
        fit(&[&top::PID, &top::CPU, &top::COMMAND])
    }
}

/// Builds the header from each column's padded title and, for the sort column, whether the order is
/// ascending. An arrow for the direction takes the place of the space after that title.
fn header(viewer: &Viewer, titles: impl Iterator<Item = (String, Option<bool>)>) -> Line<'static> {
    let span = |(text, is_ascending): (String, Option<bool>)| {
        let Some(is_ascending) = is_ascending else {
            return Span::raw(text + " ");
        };
        let arrows = if charset(viewer) == Charset::Utf8 {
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

/// The header, and a line for each of `rows[visible]`.
fn task_lines(
    viewer: &Viewer,
    frame: &Frame,
    columns: &[SizedColumn],
    rows: &[Row],
    visible: std::ops::Range<usize>,
) -> Vec<Line<'static>> {
    // Show names until a scan has read the command lines.
    let shows_arguments = viewer.settings.shows_arguments && frame.fields.contains(Fields::CMDLINE);
    let (settings, theme) = (
        &Settings {
            shows_arguments,
            ..viewer.settings.clone()
        },
        viewer.theme,
    );
    let title = |sized: &SizedColumn| {
        let is_sorted = sized.column.order == settings.order.0;
        (sized.header(), is_sorted.then_some(settings.order.1))
    };
    let mut lines = vec![header(viewer, columns.iter().map(title))];
    let mut formatter = RowFormatter::new(settings, frame, Medium::Screen);
    let charset = frame.context.locale.charset;
    for row in visible {
        let index = rows[row].0;
        let (task, percent, mut line) = (
            frame.task(index),
            frame.cpu_percents[index as usize],
            Line::default(),
        );
        let is_other_thread =
            !frame.is_process(index) && (task.tid.0 != task.pid.0 || !settings.shows_threads);
        for &sized in columns {
            let mut text = Vec::new();
            if *sized.column == top::COMMAND {
                let branches = tree_branches(rows, row, sized.width, charset);
                let width = sized.width.saturating_sub(branches.chars().count());
                line.push_span(Span::styled(branches, theme.label()));
                if is_other_thread && settings.shows_arguments {
                    text.extend(format!("{{{}}} ", sanitize(task.name, charset)).bytes());
                }
                // Format enough to fill the column after `scroll_x` characters are dropped, each of
                // which may be two cells wide. The extra cell keeps the `+` that ends truncated
                // text out of the column.
                let mut command = Vec::new();
                formatter.push_command(b"", &task, 2 * viewer.scroll_x + width + 1, &mut command);
                let command = String::from_utf8_lossy(&command);
                text.extend(
                    command
                        .chars()
                        .skip(viewer.scroll_x)
                        .collect::<String>()
                        .bytes(),
                );
                let cells = text::fit(&mut text, 0, width, charset);
                text::push_spaces(&mut text, width - cells);
            } else {
                formatter.push(sized, &task, index, &mut text);
            }
            line.push_span(Span::styled(
                String::from_utf8_lossy(&text).into_owned() + " ",
                style(sized.column, &task, percent, is_other_thread, theme),
            ));
        }
        lines.push(line);
    }
    lines
}

/// The style of one value in a task's row. `is_other_thread` means that the row is for a thread,
/// and is not the first row of its process.
fn style(
    column: &Column,
    task: &Task<'_>,
    percent: f32,
    is_other_thread: bool,
    theme: Theme,
) -> Style {
    match (column.keyword(), task.state) {
        ("S", State::RUNNING) => theme.color(Color::Green).bold(),
        ("S", State::UNINTERRUPTIBLE | State::ZOMBIE) => theme.alarm(),
        ("S", State::SLEEPING | State::IDLE) => theme.dim(),
        ("%CPU", _) if percent >= 50.0 => Style::new().bold(),
        ("%CPU", _) if percent < 0.05 => theme.dim(),
        ("NI", _) if task.scheduling.nice == 0 => theme.dim(),
        ("nTH", _) if task.threads == 1 || is_other_thread => theme.dim(),
        ("nTH", _) if task.threads >= 1000 => theme.color(Color::Yellow).bold(),
        ("VIRT" | "RES" | "SHR", _) => theme.label(),
        ("COMMAND", _) if is_other_thread => theme.color(Color::Green),
        _ => Style::new(),
    }
}

/// The branches of the tree that precede a row's command. For a deep row the outermost levels are
/// dropped, so that the branches take at most half of `max_cells`.
fn tree_branches(rows: &[Row], row: usize, max_cells: usize, charset: Charset) -> String {
    // Indexed by whether the level is the row's own, and then by whether a sibling follows.
    let pieces = if charset == Charset::Utf8 {
        [["  ", "│ "], ["└ ", "├ "]]
    } else {
        [["  ", "| "], ["`-", "|-"]]
    };
    let above = |&row: &usize| rows[row].1.parent.map(|parent| parent as usize);
    let positions = std::iter::successors(Some(row), above)
        .map(|row| rows[row].1)
        .filter(|position| position.parent.is_some());
    let piece = |(level, position): (usize, crate::view::tree::TreePosition)| {
        pieces[usize::from(level == 0)][usize::from(position.has_later_sibling)]
    };
    let levels: Vec<_> = positions
        .enumerate()
        .take((max_cells / 4).max(1))
        .map(piece)
        .collect();
    levels.into_iter().rev().collect()
}

/// The header, and a line for each group.
fn group_lines(viewer: &Viewer, groups: &[Group], width: usize) -> Vec<Line<'static>> {
    let ((sorted, is_ascending), theme) = (viewer.settings.group_order, viewer.theme);
    // The columns to drop on a narrow screen.
    let is_minor = |column| {
        viewer.settings.by == Some(By::Name)
            && column != sorted
            && matches!(column, groups::Column::Processes | groups::Column::Resident)
    };
    let columns = || {
        groups::COLUMNS
            .into_iter()
            .filter(|column| width >= WIDE || !is_minor(column.0))
    };
    let titles = columns().map(|(column, header, width)| {
        (
            column.aligned(header, width),
            (column == sorted).then_some(is_ascending),
        )
    });
    let line = |group: &Group| {
        Line::from_iter(columns().map(|(column, _, width)| {
            let mut text = column.text(group, charset(viewer));
            let style = match column {
                _ if group.is_growing => theme.alarm(),
                groups::Column::History => theme.dim(),
                _ if matches!(&text[..], "0" | "0.0" | "-") => theme.dim(),
                _ => Style::new(),
            };
            if column == groups::Column::Title {
                text = text.chars().skip(viewer.scroll_x).collect();
            }
            Span::styled(column.aligned(&text, width) + " ", style)
        }))
    };
    [header(viewer, titles)]
        .into_iter()
        .chain(groups.iter().map(line))
        .collect()
}

/// The bottom line: a prompt, a message, or as many key hints as fit.
fn last_line(viewer: &Viewer, width: usize) -> Line<'static> {
    let theme = viewer.theme;
    let sanitize = |text: &str| sanitize(text.as_bytes(), charset(viewer));
    let message = viewer
        .message
        .as_deref()
        .map(|text| Span::styled(sanitize(text), theme.color(Color::Yellow).bold()));
    match (&viewer.mode, message) {
        (Mode::Prompting(kind, text), message) => {
            let prompt = match kind {
                Prompt::Search => "Search:".into(),
                Prompt::Filter => "Filter:".into(),
                Prompt::User => "User (none for all):".into(),
                Prompt::Delay => format!(
                    "Seconds between frames (now {}):",
                    viewer.delay.as_secs_f32()
                ),
                Prompt::Signal(target) => {
                    format!("Signal for {} (none for TERM):", target.title)
                }
            };
            let caret = Span::styled(" ", Style::new().reversed());
            let spans = [
                Span::styled(prompt, theme.highlight()),
                Span::raw(format!(" {}", sanitize(text))),
                caret,
                " ".into(),
            ];
            spans.into_iter().chain(message).collect()
        }
        (Mode::Confirming(target, signal), _) => Line::styled(
            format!("Send {signal} to {}? y/n", target.title),
            theme.alarm(),
        ),
        (Mode::Help, _) => Line::styled("Any key goes back.", theme.label()),
        (Mode::Browsing, Some(message)) => message.into(),
        (Mode::Browsing, None) => {
            let mut left = width + 1;
            let fitting = help::HINTS.iter().map_while(|&(key, what)| {
                left = left.checked_sub(key.len() + what.len() + 2)?;
                Some([
                    Span::styled(key, Style::new().bold()),
                    " ".into(),
                    Span::styled(what, theme.highlight()),
                    " ".into(),
                ])
            });
            fitting.flatten().collect()
        }
    }
}
