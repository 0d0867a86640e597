//! Drawing a recording's timeline. Each column shows the highest value among its samples, so that a spike
//! of one sample can be seen in a week.

use ratatui::style::Color;
use ratatui::text::{Line, Span};
use throng_analysis::report::words::duration;
use throng_archive::recording::{Sample, Summary};

use crate::commands::top::screen::theme::Theme;
use crate::commands::top::screen::timeline::Timeline;
use crate::view::locale::Charset;
use crate::view::recording::time;

/// The widths of a row's label, and of the figures after its bars.
const LABEL_CELLS: usize = 9;
const FIGURE_CELLS: usize = 14;

/// What the lowest and the highest bar of a row stand for.
#[derive(Clone, Copy, PartialEq)]
enum Scale {
    Percent,
    /// From 0 to the highest value, or to this if that is more.
    FromZero(f32),
    /// From the lowest value, since a count that is always high can still have a spike.
    FromLowest,
}

type Figure = fn(&Summary) -> Option<f32>;

const ROWS: [(&str, Color, Scale, Figure); 4] = [
    ("CPU", Color::Green, Scale::Percent, |it| it.percents[0]),
    ("Pressure", Color::Red, Scale::Percent, |it| {
        it.percents[1..].iter().flatten().copied().reduce(f32::max)
    }),
    ("Threads", Color::Blue, Scale::FromLowest, |it| {
        Some(it.counts[1] as f32)
    }),
    ("R and D", Color::Magenta, Scale::FromZero(8.0), |it| {
        Some(it.counts[2] as f32 + it.counts[3] as f32)
    }),
];

/// The rows of bars, and then the line that marks the current sample.
pub fn lines(
    timeline: &mut Timeline,
    width: usize,
    charset: Charset,
    theme: Theme,
) -> Vec<Line<'static>> {
    timeline.width = width.saturating_sub(LABEL_CELLS + FIGURE_CELLS).max(1);
    if timeline.listed.is_none() {
        let mut lines = vec![Line::styled("Reading the timeline...", theme.dim())];
        lines.resize(ROWS.len() + 1, Line::default());
        return lines;
    }
    let bars = match charset {
        Charset::Utf8 => ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'],
        Charset::Ascii => ['_', '.', ':', '-', '=', '+', '*', '#'],
    };
    let (columns, cursor) = timeline.visible();
    let row = |(label, color, scale, figure): (&str, Color, Scale, Figure)| {
        let highest = |samples: &&[Sample]| {
            samples
                .iter()
                .filter_map(|one| figure(&one.summary))
                .reduce(f32::max)
        };
        let values = Vec::from_iter(columns.iter().map(highest));
        let [lowest, peak] = [f32::min, f32::max]
            .map(|pick| values.iter().flatten().copied().reduce(pick).unwrap_or(0.0));
        let (bottom, top) = match scale {
            Scale::Percent => (0.0, 100.0),
            Scale::FromZero(least) => (0.0, peak.max(least)),
            Scale::FromLowest => (lowest, peak.max(lowest * 1.05 + 8.0)),
        };
        let bar = |value: &Option<f32>| {
            value.map_or(' ', |it| {
                bars[(((it - bottom) / (top - bottom) * 7.0).round() as usize).min(7)]
            })
        };
        let (before, rest) = values.split_at(cursor);
        let text = |values: &[Option<f32>]| String::from_iter(values.iter().map(bar));
        let unit = if scale == Scale::Percent { "%" } else { "" };
        let now =
            figure(&timeline.current.summary).map_or("-".into(), |it| format!("{it:.0}{unit}"));
        Line::from_iter([
            Span::styled(format!("{label:LABEL_CELLS$}"), theme.label()),
            Span::styled(text(before), theme.color(color)),
            Span::styled(text(&rest[..1]), theme.color(Color::Yellow).bold()),
            Span::styled(text(&rest[1..]), theme.color(color)),
            Span::raw(format!("{:1$} {now:>6}", "", timeline.width - values.len())),
            Span::styled(format!("/{peak:.0}{unit}"), theme.dim()),
        ])
    };
    let mut lines = Vec::from_iter(ROWS.map(row));
    lines.push(axis(timeline, &columns, cursor, theme));
    lines
}

/// The current sample's time beside a mark under its column, and the times of the ends if there is room.
fn axis(timeline: &Timeline, columns: &[&[Sample]], cursor: usize, theme: Theme) -> Line<'static> {
    let now = time::format(timeline.current.summary.time, "%T");
    let (mark, start) = match cursor + now.len() + 2 <= timeline.width {
        true => (format!("^ {now}"), cursor),
        false => (format!("{now} ^"), cursor.saturating_sub(now.len() + 1)),
    };
    let is_long = timeline.column_length().as_secs() * columns.len() as u64 > 12 * 3600;
    let samples = || columns.iter().copied().flatten();
    let [first, last] = [samples().next(), samples().next_back()].map(|sample| {
        sample.map_or(String::new(), |it| {
            time::format(it.summary.time, if is_long { "%b %d %R" } else { "%T" })
        })
    });
    let after = columns.len().saturating_sub(start + mark.len());
    let if_room = |text: String, room: usize| {
        if text.len() < room {
            text
        } else {
            String::new()
        }
    };
    let padding = timeline.width.saturating_sub(start + mark.len() + after);
    Line::from_iter([
        Span::styled(
            format!(
                "{:LABEL_CELLS$}",
                if timeline.is_playing { "PLAYING" } else { "" }
            ),
            theme.alarm(),
        ),
        Span::styled(format!("{:start$}", if_room(first, start)), theme.dim()),
        Span::styled(mark, theme.color(Color::Yellow).bold()),
        Span::styled(
            format!(
                "{:>after$}{:padding$} {} each",
                if_room(last, after),
                "",
                duration(timeline.column_length().as_secs_f64())
            ),
            theme.dim(),
        ),
    ])
}
