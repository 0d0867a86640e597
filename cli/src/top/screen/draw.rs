//! Putting the viewer on the screen: meters, the table, and a last line for the user.

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use throng_scan::{Fields, State, Task};

use super::theme::Theme;
use super::viewer::{Mode, Question, Viewer};
use super::{help, meters};
use crate::columns::Printer;
use crate::locale::Charset;
use crate::text::clean;
use crate::top::cells::{self, Column, Pen, Sizes};
use crate::top::groups::{self, By, Group};
use crate::top::sample::Frame;
use crate::top::view::{Listing, Row, View};

/// Under this width the command gets the room of the columns that matter least.
const ROOMY: usize = 100;
/// The table keeps at least this many lines, with its header, before the meters get any.
const LEAST_TABLE: usize = 4;

pub fn all(viewer: &mut Viewer, buffer: &mut Buffer) {
    let (width, height) = (
        usize::from(buffer.area.width),
        usize::from(buffer.area.height),
    );
    let mut lines = match (&viewer.mode, &viewer.frame) {
        (Mode::Helping, _) => help_page(viewer.theme),
        (_, None) => Vec::new(),
        (_, Some(frame)) => {
            let each = viewer
                .shows_each_cpu
                .then(|| meters::each_cpu(frame, width, height / 3, viewer.theme));
            let mut lines = each.unwrap_or_default();
            lines.extend(meters::summary(frame, width, viewer.theme));
            lines.truncate(height.saturating_sub(LEAST_TABLE + 2));
            lines.push(status(viewer));
            viewer.page = height.saturating_sub(lines.len() + 2).max(1);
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
        .map_or(Charset::Ascii, |frame| frame.context.charset)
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

/// What the rows are, and what narrows them.
fn status(viewer: &Viewer) -> Line<'static> {
    let view = &viewer.view;
    let what = match (view.by, view.shows_threads) {
        (Some(by), _) => format!("groups by {}", format!("{by:?}").to_lowercase()),
        (None, true) => "threads".into(),
        (None, false) if view.expanded.is_empty() => "processes".into(),
        (None, false) => "processes and threads".into(),
    };
    let len = viewer.listing.len();
    let mut line = Line::from(Span::styled(
        format!("{} of {len} {what}", len.min(viewer.cursor + 1)),
        viewer.theme.faint(),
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
        view.selection
            .as_ref()
            .map(|_| viewer.selection_title.clone()),
        (!view.filter.is_empty()).then(|| format!("filter: {}", view.filter)),
        view.hides_idle.then(|| "idle hidden".into()),
    ];
    let note = |text: String| {
        Span::styled(
            format!("  {}", clean(text.as_bytes(), charset(viewer))),
            viewer.theme.ink(Color::Yellow).bold(),
        )
    };
    line.extend(notes.into_iter().flatten().map(note));
    line
}

fn table(viewer: &mut Viewer, width: usize) -> Vec<Line<'static>> {
    let Some(frame) = &viewer.frame else {
        return Vec::new();
    };
    let (len, page, cursor) = (viewer.listing.len(), viewer.page, viewer.cursor);
    viewer.top = viewer
        .top
        .min(len.saturating_sub(page))
        .clamp((cursor + 1).saturating_sub(page), cursor);
    let in_sight = viewer.top..len.min(viewer.top + page);

    let is_minor =
        |column: &Column| matches!(column, Column::Priority | Column::Virtual | Column::Shared);
    let columns = Column::ALL
        .into_iter()
        .filter(|column| width >= ROOMY || !is_minor(column));
    let is_essential =
        |column: &Column| matches!(column, Column::Pid | Column::Cpu | Column::Command);
    // The last space may fall off the edge.
    let mut places = cells::layout(columns.clone(), frame.context.pid_digits(), width + 1);
    if places.last().is_none_or(|place| place.0 != Column::Command) {
        places = cells::layout(
            columns.filter(is_essential),
            frame.context.pid_digits(),
            width + 1,
        );
    }
    viewer.columns = places.iter().map(|place| place.0).collect();

    let mut lines = match &viewer.listing {
        Listing::Tasks(rows) => task_lines(viewer, frame, &places, rows, in_sight),
        Listing::Groups(groups) => group_lines(viewer, &groups[in_sight], width),
    };
    if let Some(line) = lines.get_mut(1 + cursor - viewer.top) {
        line.spans
            .iter_mut()
            .for_each(|span| span.style = Style::new());
        line.style = viewer.theme.chosen();
    }
    lines
}

/// Each cell is padded already, and has a space after it, where the sorted column shows its direction.
fn header(viewer: &Viewer, cells: impl Iterator<Item = (String, Option<bool>)>) -> Line<'static> {
    let span = |(text, is_rising): (String, Option<bool>)| {
        let Some(is_rising) = is_rising else {
            return Span::raw(text + " ");
        };
        let marks = if charset(viewer) == Charset::Utf8 {
            ['▽', '△']
        } else {
            ['v', '^']
        };
        let name = text.trim_end();
        let text = format!(
            "{name}{}{}",
            marks[usize::from(is_rising)],
            &text[name.len()..]
        );
        Span::styled(text, viewer.theme.chosen())
    };
    Line::from_iter(cells.map(span)).style(viewer.theme.header())
}

fn task_lines(
    viewer: &Viewer,
    frame: &Frame,
    places: &[(Column, usize)],
    rows: &[Row],
    in_sight: std::ops::Range<usize>,
) -> Vec<Line<'static>> {
    // Names stand in until a scan has read the arguments.
    let shows_arguments = viewer.view.shows_arguments && frame.fields.contains(Fields::CMDLINE);
    let (view, theme) = (
        &View {
            shows_arguments,
            ..viewer.view.clone()
        },
        viewer.theme,
    );
    let title = |&(column, width): &(Column, usize)| {
        let is_sorted = column.facts().2 == view.order.0;
        (column.header(width), is_sorted.then_some(view.order.1))
    };
    let mut lines = vec![header(viewer, places.iter().map(title))];
    let mut pen = Pen {
        view,
        printer: Printer::new(&frame.context),
        sizes: Sizes::Brief,
    };
    for row in in_sight {
        let index = rows[row].0;
        let (task, percent, mut line) = (
            frame.task(index),
            frame.percents[index as usize],
            Line::default(),
        );
        for &(column, width) in places {
            let mut text = Vec::new();
            if column == Column::Command {
                let guides = guides(rows, row, width, frame.context.charset);
                line.push_span(Span::styled(guides, theme.label()));
                pen.push(
                    (column, 2 * viewer.left + width + 1),
                    &task,
                    percent,
                    &mut text,
                );
            } else {
                pen.push((column, width), &task, percent, &mut text);
            }
            let skipped = if column == Column::Command {
                viewer.left
            } else {
                0
            };
            let mut text: String = String::from_utf8_lossy(&text)
                .chars()
                .skip(skipped)
                .collect();
            let is_follower =
                !frame.is_process(index) && (task.tid.0 != task.pid.0 || !view.shows_threads);
            if column == Column::Command && is_follower && view.shows_arguments {
                text = format!("{{{}}} {text}", clean(task.name, frame.context.charset));
            }
            line.push_span(Span::styled(
                text + " ",
                style(column, &task, percent, is_follower, theme),
            ));
        }
        lines.push(line);
    }
    lines
}

fn style(column: Column, task: &Task<'_>, percent: f32, is_follower: bool, theme: Theme) -> Style {
    match (column, task.state) {
        (Column::State, State::RUNNING) => theme.ink(Color::Green).bold(),
        (Column::State, State::UNINTERRUPTIBLE | State::ZOMBIE) => theme.alarm(),
        (Column::State, State::SLEEPING | State::IDLE) => theme.faint(),
        (Column::Cpu, _) if percent >= 50.0 => Style::new().bold(),
        (Column::Cpu, _) if percent < 0.05 => theme.faint(),
        (Column::Nice, _) if task.scheduling.nice == 0 => theme.faint(),
        (Column::Threads, _) if task.threads == 1 || is_follower => theme.faint(),
        (Column::Threads, _) if task.threads >= 1000 => theme.ink(Color::Yellow).bold(),
        (Column::Virtual | Column::Resident | Column::Shared, _) => theme.label(),
        (Column::Command, _) if is_follower => theme.ink(Color::Green),
        _ => Style::new(),
    }
}

/// The lines of a tree before a row's command. Those of a deep row lose their left, to leave it half of `room`.
fn guides(rows: &[Row], row: usize, room: usize, charset: Charset) -> String {
    let pieces = if charset == Charset::Utf8 {
        [["  ", "│ "], ["└ ", "├ "]]
    } else {
        [["  ", "| "], ["`-", "|-"]]
    };
    let above = |&row: &usize| rows[row].1.parent.map(|parent| parent as usize);
    let branches = std::iter::successors(Some(row), above)
        .map(|row| rows[row].1)
        .filter(|branch| branch.parent.is_some());
    let piece = |(level, branch): (usize, crate::tree::Branch)| {
        pieces[usize::from(level == 0)][usize::from(branch.has_later_sibling)]
    };
    let levels: Vec<_> = branches
        .enumerate()
        .take((room / 4).max(1))
        .map(piece)
        .collect();
    levels.into_iter().rev().collect()
}

fn group_lines(viewer: &Viewer, groups: &[Group], width: usize) -> Vec<Line<'static>> {
    let ((sorted, is_rising), theme) = (viewer.view.group_order, viewer.theme);
    let is_minor = |column| {
        viewer.view.by == Some(By::Name)
            && column != sorted
            && matches!(column, groups::Column::Processes | groups::Column::Resident)
    };
    let columns = || {
        groups::COLUMNS
            .into_iter()
            .filter(|column| width >= ROOMY || !is_minor(column.0))
    };
    let titles = columns().map(|(column, header, width)| {
        (
            column.aligned(header, width),
            (column == sorted).then_some(is_rising),
        )
    });
    let line = |group: &Group| {
        Line::from_iter(columns().map(|(column, _, width)| {
            let mut text = column.text(group, charset(viewer));
            let style = match column {
                _ if group.is_growing => theme.alarm(),
                groups::Column::History => theme.faint(),
                _ if matches!(&text[..], "0" | "0.0" | "-") => theme.faint(),
                _ => Style::new(),
            };
            if column == groups::Column::Title {
                text = text.chars().skip(viewer.left).collect();
            }
            Span::styled(column.aligned(&text, width) + " ", style)
        }))
    };
    [header(viewer, titles)]
        .into_iter()
        .chain(groups.iter().map(line))
        .collect()
}

fn last_line(viewer: &Viewer, width: usize) -> Line<'static> {
    let theme = viewer.theme;
    let safe = |text: &str| clean(text.as_bytes(), charset(viewer));
    let message = viewer
        .message
        .as_deref()
        .map(|text| Span::styled(safe(text), theme.ink(Color::Yellow).bold()));
    match (&viewer.mode, message) {
        (Mode::Asking(question, text), message) => {
            let prompt = match question {
                Question::Search => "Search:".into(),
                Question::Filter => "Filter:".into(),
                Question::User => "User (none for all):".into(),
                Question::Delay => format!(
                    "Seconds between frames (now {}):",
                    viewer.delay.as_secs_f32()
                ),
                Question::Signal(victim) => format!("Signal for {} (none for TERM):", victim.title),
            };
            let caret = Span::styled(" ", Style::new().reversed());
            let spans = [
                Span::styled(prompt, theme.chosen()),
                Span::raw(format!(" {}", safe(text))),
                caret,
                " ".into(),
            ];
            spans.into_iter().chain(message).collect()
        }
        (Mode::Confirming(victim, signal), _) => Line::styled(
            format!("Send {signal} to {}? y/n", victim.title),
            theme.alarm(),
        ),
        (Mode::Helping, _) => Line::styled("Any key goes back.", theme.label()),
        (Mode::Browsing, Some(message)) => message.into(),
        (Mode::Browsing, None) => {
            let mut left = width + 1;
            let fitting = help::HINTS.iter().map_while(|&(key, what)| {
                left = left.checked_sub(key.len() + what.len() + 2)?;
                Some([
                    Span::styled(key, Style::new().bold()),
                    " ".into(),
                    Span::styled(what, theme.chosen()),
                    " ".into(),
                ])
            });
            fitting.flatten().collect()
        }
    }
}
