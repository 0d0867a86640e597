//! Drawing the table of tasks.

use std::ops::Range;

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use throng_scan::{Fields, State, Task};

use crate::commands::top::layout::{self, SCREEN_COLUMNS, SizedColumn};
use crate::commands::top::rows::{self, Row};
use crate::commands::top::sample::Frame;
use crate::commands::top::screen::theme::Theme;
use crate::commands::top::screen::viewer::Viewer;
use crate::commands::top::settings::Settings;
use crate::commands::top::task_row::{Medium, RowFormatter, cells};
use crate::view::columns::{Column, top, top_only};
use crate::view::locale::Charset;
use crate::view::text::{self, sanitize};

/// On a narrower screen the least useful columns are hidden, to leave more space for the command.
const WIDE: usize = 100;
/// procps gives nTH three cells, which is too few for the hosts that throng is for.
const THREADS_WIDTH: usize = 5;
/// Default columns give way to added ones until the command has this many cells.
const MIN_COMMAND_WIDTH: usize = 18;
/// The same for threads, whose rows name their processes too.
const MIN_THREAD_COMMAND_WIDTH: usize = 26;

/// Lays out the table for these rows. Columns that a `toprc` has chosen are shown as they are. Of
/// the default ones, some are lost on a narrow screen. What the rows are sorted by is always shown.
pub fn columns(settings: &Settings, frame: &Frame, rows: &[Row], width: usize) -> Vec<SizedColumn> {
    let mut formatter = RowFormatter::new(settings, frame, Medium::Screen);
    let mut extra = formatter.size_extra_columns(rows);
    let (sorted, _) = settings.order;
    let fitted = fit(settings, frame, &extra, width);
    if fitted
        .iter()
        .any(|sized| sized.column.order == sorted.order)
    {
        return fitted;
    }
    // The first of the added columns is the last to be dropped.
    extra.retain(|sized| sized.column != sorted);
    extra.insert(0, formatter.size_column(sorted, rows));
    fit(settings, frame, &extra, width)
}

fn fit(
    settings: &Settings,
    frame: &Frame,
    extra: &[SizedColumn],
    width: usize,
) -> Vec<SizedColumn> {
    let appearance = &settings.appearance;
    let added = |column| extra.iter().find(|sized| sized.column == column);
    let size = |&column: &&'static Column| {
        let mut sized = SizedColumn::standard(column, appearance, frame);
        match added(column) {
            Some(&added) if !SCREEN_COLUMNS.contains(&column) => return added,
            _ if *column == top::THREADS => sized.width = THREADS_WIDTH,
            _ if *column == top::COMMAND && !extra.is_empty() => {
                let wanted = match settings.shows_threads {
                    true => MIN_THREAD_COMMAND_WIDTH,
                    false => MIN_COMMAND_WIDTH,
                };
                sized.width = wanted.min(width / 3).max(sized.width);
            }
            _ => {}
        }
        sized
    };
    // The width is one more than the screen's, because the last column needs no space after it.
    let fit = |columns: &[_]| layout::fit(columns.iter().map(size).collect(), extra, width + 1);
    let mut columns = appearance.columns.clone();
    if appearance.has_toprc_columns {
        return fit(&columns);
    }
    let all: Vec<_> = SCREEN_COLUMNS.iter().map(size).collect();
    let chosen: Vec<_> = columns.iter().map(size).collect();
    if width + layout::total_width(&all) < WIDE + layout::total_width(&chosen) {
        // A thread's row needs the room to name its process, and the last two are its process's.
        let minor = [
            &top::PRIORITY,
            &top::VIRTUAL,
            &top::SHARED,
            &top::MEMORY,
            &top::THREADS,
        ];
        let minor = &minor[..if settings.shows_threads { 5 } else { 3 }];
        columns.retain(|&column| !minor.contains(&column) || added(column).is_some());
    }
    let fitted = fit(&columns);
    let is_command = |column: &Column| *column == top::COMMAND;
    if columns.iter().any(|column| is_command(column))
        && !fitted.iter().any(|sized| is_command(sized.column))
    {
        return fit(&[&top::PID, &top::CPU, &top::COMMAND]);
    }
    fitted
}

/// The header, and a line for each of `rows[visible]`.
pub fn lines(
    viewer: &Viewer,
    frame: &Frame,
    columns: &[SizedColumn],
    rows: &[Row],
    visible: Range<usize>,
) -> Vec<Line<'static>> {
    // Show names until a scan has read the command lines.
    let has_arguments = frame.request.fields.contains(Fields::CMDLINE);
    let settings = &Settings {
        shows_arguments: viewer.settings.shows_arguments && has_arguments,
        ..viewer.settings.clone()
    };
    let (sorted, is_ascending) = settings.order;
    let title = |sized: &SizedColumn| {
        let is_sorted = sized.column.order == sorted.order;
        (sized.header(), is_sorted.then_some(is_ascending))
    };
    let mut lines = vec![super::header(viewer, columns.iter().map(title))];
    let mut formatter = RowFormatter::new(settings, frame, Medium::Screen);
    for number in visible {
        let (row, mut line) = (&rows[number], Line::default());
        let task = frame.task(row.index);
        let percent = frame.cpu_percents[row.index as usize] + row.folded_cpu_percent;
        let is_other_thread = is_other_thread(settings, frame, row);
        for &sized in columns {
            let mut style = style(sized.column, &task, percent, is_other_thread, viewer.theme);
            if *sized.column == top::COMMAND {
                let parts = command(viewer, &formatter, (rows, number), sized.width);
                let styles = [viewer.theme.label(), style, viewer.theme.dim()];
                line.extend(fill(
                    parts.into_iter().zip(styles),
                    sized.width,
                    viewer.charset(),
                ));
                continue;
            }
            let mut text = Vec::new();
            formatter.push(sized, &task, row, &mut text);
            if top_only::rate(sized.column.source).is_some()
                && matches!(text.trim_ascii(), b"0" | b"0.0" | b"-")
            {
                style = viewer.theme.dim();
            }
            line.push_span(Span::styled(
                String::from_utf8_lossy(&text).into_owned() + " ",
                style,
            ));
        }
        lines.push(line);
    }
    lines
}

/// Whether a row is for a thread, and is not the first row of its process.
fn is_other_thread(settings: &Settings, frame: &Frame, row: &Row) -> bool {
    let task = frame.task(row.index);
    !frame.is_process(row.index) && (task.tid.0 != task.pid.0 || !settings.shows_threads)
}

/// The parts of the command column of `rows[number]`: its place in the tree, its name or command
/// line, and for a thread that has no other sign of it, its process.
fn command(
    viewer: &Viewer,
    formatter: &RowFormatter<'_>,
    (rows, number): (&[Row], usize),
    width: usize,
) -> [String; 3] {
    let (settings, frame, charset) = (formatter.settings, formatter.frame, viewer.charset());
    let (row, task) = (&rows[number], frame.task(rows[number].index));
    let mut place = tree_branches(rows, number, width, charset);
    place.extend((row.folded > 0).then(|| format!("[+{}] ", row.folded)));
    // Format enough to fill the column after `scroll_x` characters are dropped, each of which may be
    // two cells wide. The extra cell keeps the `+` that ends truncated text out of the column.
    let mut text = Vec::new();
    formatter.push_command(b"", &task, 2 * viewer.scroll_x + width + 1, &mut text);
    let text: String = String::from_utf8_lossy(&text)
        .chars()
        .skip(viewer.scroll_x)
        .collect();
    if !is_other_thread(settings, frame, row) {
        return [place, text, String::new()];
    }
    if settings.shows_arguments {
        let name = sanitize(task.name, charset);
        return [place, format!("{{{name}}} {text}"), String::new()];
    }
    let parent = rows::ancestors(rows, number).next();
    if parent.is_some_and(|parent| frame.task(rows[parent].index).pid == task.pid) {
        return [place, text, String::new()];
    }
    // Part of a PID would look like another PID.
    let process = format!(" in {}", sanitize(frame.process_name(row.index), charset));
    let with_pid = format!("{process} ({})", task.pid);
    let fits = cells(&format!("{place}{text}{with_pid}"), charset) <= width;
    [place, text, if fits { with_pid } else { process }]
}

/// Truncates or pads the parts of a column to `width` cells in all, and adds the space after it.
fn fill(
    parts: impl Iterator<Item = (String, Style)>,
    mut width: usize,
    charset: Charset,
) -> Vec<Span<'static>> {
    let mut spans = Vec::new();
    for (text, style) in parts {
        let mut text = text.into_bytes();
        width -= text::fit(&mut text, 0, width, charset);
        spans.push(Span::styled(
            String::from_utf8_lossy(&text).into_owned(),
            style,
        ));
    }
    spans.push(Span::raw(" ".repeat(width + 1)));
    spans
}

/// The style of one value in a task's row.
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
    let positions = (std::iter::once(row).chain(rows::ancestors(rows, row)))
        .map(|row| rows[row].position)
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
