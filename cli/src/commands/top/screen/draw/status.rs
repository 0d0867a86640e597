//! Drawing the status line above the table, and the last line.

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use crate::commands::top::groups;
use crate::commands::top::rows::Listing;
use crate::commands::top::screen::help;
use crate::commands::top::screen::viewer::{Mode, Prompt, Viewer};
use crate::commands::top::task_row::truncate_in_middle;
use crate::view::text::sanitize;

/// The line above the table: the cursor's position, what the rows are, and any active filters.
pub fn above_table(viewer: &Viewer, width: usize) -> Line<'static> {
    let settings = &viewer.settings;
    let what = match (settings.by, settings.shows_threads) {
        (Some(_), _) => format!("groups by {}", groups::grouping_name(settings.by)),
        (None, true) => "threads".into(),
        (None, false) if settings.expanded.is_empty() => "processes".into(),
        (None, false) => "processes and threads".into(),
    };
    let len = viewer.listing.len();
    let mut line = Line::from(Span::styled(
        format!("{} of {len} {what}", len.min(viewer.cursor + 1)),
        viewer.theme.dim(),
    ));
    let has_hidden_waits = matches!(&viewer.listing, Listing::Groups(all)
        if all.iter().filter_map(|group| group.wait()).any(|wait| groups::is_hidden(&wait)));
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
        (has_hidden_waits && !rustix::process::geteuid().is_root())
            .then(|| "? is shown only to root".into()),
    ];
    for text in notes.into_iter().flatten() {
        let text = sanitize(text.as_bytes(), viewer.charset());
        let room = width.saturating_sub(line.width() + 2);
        line.push_span(Span::styled(
            format!("  {}", truncate_in_middle(&text, room, viewer.charset())),
            viewer.theme.color(Color::Yellow).bold(),
        ));
    }
    line
}

/// The bottom line: a prompt, a message, or as many key hints as fit.
pub fn last_line(viewer: &Viewer, width: usize) -> Line<'static> {
    let theme = viewer.theme;
    let sanitize = |text: &str| sanitize(text.as_bytes(), viewer.charset());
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
                Prompt::Time => "Go to (03:14, 2026-12-27 03:14:05 or -10m):".into(),
                Prompt::Delay => format!(
                    "Seconds between frames (now {}):",
                    viewer.settings.delay.as_secs_f32()
                ),
                Prompt::Signal(target) => {
                    format!("Signal for {} (none for TERM):", target.title)
                }
                Prompt::Nice(task) => format!("Nice for {} (now {}):", task.title, task.nice),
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
        (_, Some(message)) => message.into(),
        (Mode::Choosing(_), None) => hints(viewer, help::CHOOSER_HINTS.iter(), width),
        (Mode::Browsing, None) => {
            let (first, rest) = help::HINTS.split_at(2);
            let is_tree = viewer.settings.is_tree && viewer.settings.by.is_none();
            let folding = help::TREE_HINTS.iter().filter(|_| is_tree);
            let is_recording = viewer.timeline.is_some();
            let seeking = help::RECORDING_HINTS.iter().filter(|_| is_recording);
            let rest = rest
                .iter()
                .filter(|hint| !is_recording || !["k", "r", "p"].contains(&hint.0));
            hints(
                viewer,
                first.iter().chain(seeking).chain(folding).chain(rest),
                width,
            )
        }
    }
}

/// As many keys, each with what it does, as fit in `width`.
fn hints<'a>(
    viewer: &Viewer,
    hints: impl Iterator<Item = &'a (&'static str, &'static str)>,
    width: usize,
) -> Line<'static> {
    let mut left = width + 1;
    let fitting = hints.map_while(|&(key, what)| {
        left = left.checked_sub(key.len() + what.len() + 2)?;
        Some([
            Span::styled(key, Style::new().bold()),
            " ".into(),
            Span::styled(what, viewer.theme.highlight()),
            " ".into(),
        ])
    });
    fitting.flatten().collect()
}
