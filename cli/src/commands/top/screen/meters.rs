//! The summary above the table: bar meters for CPU, memory, swap and the limit on tasks that is
//! closest to being reached, with counts beside them.

use std::time::Duration;

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use throng_analysis::delta::CpuUsage;
use throng_archive::Metadata;

use super::theme::Theme;
use crate::commands::top::numbers::{brief_size, percent};
use crate::commands::top::sample::Frame;
use crate::commands::top::summary::{time_of_day, uptime};
use crate::commands::top::task_row::truncate_in_middle;
use crate::view::columns::Context;
use crate::view::limit;
use crate::view::text::{counted, sanitize};

/// The color for each of [`CpuUsage::MODES`].
const CPU_COLORS: [Color; CpuUsage::MODES.len()] = {
    use Color::*;
    [Green, Blue, Red, Reset, Reset, Yellow, Magenta, Cyan]
};
/// If the counts of threads by state or the limit are at least this old, their age is shown.
const STALE_SECONDS: u64 = 2;
/// The width of the label to the left of a meter's bar.
const LABEL_CELLS: usize = 5;
/// The minimum width of one CPU's meter, including its label and brackets.
const MIN_METER_WIDTH: usize = 13;
/// The width to leave for the text to the right of the meters.
const TEXT_CELLS: usize = 46;

/// Draws a meter such as `Mem  [||||     534M/23.5G]` in `width` cells. Each of `parts` is a
/// segment of the bar: its fraction of the whole, and its color. `text` overwrites the bar's right
/// end.
fn meter(
    label: &str,
    parts: &[(f64, Color)],
    text: &str,
    width: usize,
    theme: Theme,
) -> Line<'static> {
    let inside = width.saturating_sub(LABEL_CELLS + 2);
    let mut cells = vec![(' ', Style::new()); inside];
    let (mut sum, mut filled) = (0.0, 0);
    for &(share, color) in parts {
        sum += share;
        let end = ((sum * inside as f64).round() as usize).clamp(filled, inside);
        cells[filled..end].fill(('|', theme.color(color)));
        filled = end;
    }
    for (cell, character) in cells.iter_mut().rev().zip(text.chars().rev()) {
        cell.0 = character;
    }
    let mut line = Line::from_iter([
        Span::styled(format!("{label:LABEL_CELLS$}"), theme.label()),
        "[".into(),
    ]);
    let runs = cells.chunk_by(|a, b| a.1 == b.1);
    line.extend(
        runs.map(|run| Span::styled(run.iter().map(|cell| cell.0).collect::<String>(), run[0].1)),
    );
    line + Span::raw("]")
}

fn cpu_meter(cpu: &CpuUsage, width: usize, theme: Theme) -> Line<'static> {
    let busy = cpu
        .percents
        .into_iter()
        .zip(CPU_COLORS)
        .enumerate()
        .filter(|(index, _)| ![CpuUsage::IDLE, CpuUsage::IO_WAIT].contains(index));
    let parts: Vec<_> = busy
        .map(|(_, (percent, color))| (f64::from(percent) / 100.0, color))
        .collect();
    let text = format!(
        "{}%",
        percent(parts.iter().map(|part| part.0 as f32).sum::<f32>() * 100.0)
    );
    meter(
        &cpu.number
            .map_or("CPU".into(), |number| format!("{number:3}")),
        &parts,
        &text,
        width,
        theme,
    )
}

/// A meter for each CPU, or for as many as fit in `height` lines.
pub fn each_cpu(frame: &Frame, width: usize, height: usize, theme: Theme) -> Vec<Line<'static>> {
    let cpus = &frame.system.cpus;
    let per_line = cpus
        .len()
        .div_ceil(height.max(1))
        .max(2)
        .min((width / (MIN_METER_WIDTH + 1)).max(1));
    let line = |cpus: &[CpuUsage]| {
        let meters = cpus.iter().map(|cpu| {
            cpu_meter(cpu, (width / per_line).saturating_sub(1), theme) + Span::raw(" ")
        });
        meters.flat_map(|meter| meter.spans).collect()
    };
    let mut lines: Vec<Line<'_>> = cpus.chunks(per_line).take(height).map(line).collect();
    if cpus.len() > lines.len() * per_line && lines.pop().is_some() {
        lines.push(
            format!(
                "and {} more, in a larger window",
                cpus.len() - lines.len() * per_line
            )
            .into(),
        );
    }
    lines
}

/// The four lines of meters, followed by a line for a snapshot file and a line for processes whose
/// `/proc` files hang, where those apply.
pub fn summary(frame: &Frame, width: usize, theme: Theme) -> Vec<Line<'static>> {
    let meter_width = (width / 2)
        .min(width.saturating_sub(TEXT_CELLS))
        .max(MIN_METER_WIDTH + 7);
    let (system, memory) = (&frame.system, frame.system.memory);
    let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
    let sizes = |used, total| format!("{}/{}", brief_size(used), brief_size(total));
    let label = |text: &'static str| Span::styled(text, theme.label());
    let count = |count: u32, what: &str, style: Style| {
        Span::styled(
            format!("  {count} {what}"),
            if count > 0 { style } else { theme.dim() },
        )
    };
    let age = |age: Duration| match age.as_secs() {
        ..STALE_SECONDS => Span::raw(""),
        seconds => Span::styled(format!("  {seconds}s ago"), theme.color(Color::Yellow)),
    };
    let bold = |text: String| Span::styled(text, Style::new().bold());

    let (processes, threads) = (frame.processes, frame.threads);
    let cpu = cpu_meter(&system.total, meter_width, theme)
        + label(" Processes ")
        + bold(processes.total.to_string())
        + count(processes.zombie, "zombie", theme.color(Color::Yellow))
        + count(processes.stopped, "stopped", theme.color(Color::Yellow));

    let cache = memory.available_kib.saturating_sub(memory.free_kib);
    let parts = [
        (share(memory.used_kib(), memory.total_kib), Color::Green),
        (share(cache, memory.total_kib), Color::Yellow),
    ];
    let mem = meter(
        "Mem",
        &parts,
        &sizes(memory.used_kib(), memory.total_kib),
        meter_width,
        theme,
    ) + label(" Threads ")
        + bold(threads.total.to_string())
        + count(threads.running, "running", theme.color(Color::Green))
        + count(threads.uninterruptible, "in D", theme.alarm())
        + age(frame.thread_states_age);

    let ([one, five, fifteen], used) = (system.load, memory.swap_used_kib());
    let parts = [(share(used, memory.swap_total_kib), Color::Red)];
    let swap = meter(
        "Swap",
        &parts,
        &sizes(used, memory.swap_total_kib),
        meter_width,
        theme,
    ) + label(" Load ")
        + bold(format!("{one:.2}"))
        + Span::raw(format!(" {five:.2} {fifteen:.2}"))
        + label("  Up ")
        + Span::raw(
            uptime(frame)
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" "),
        )
        + Span::styled(format!("  {}", time_of_day(frame)), theme.dim());

    let limit = match &frame.nearest_limit {
        Some(limit) => {
            let (color, style) = match limit.ratio() {
                _ if limit.is_near() => (Color::Red, theme.alarm()),
                0.7.. => (Color::Yellow, Style::new()),
                _ => (Color::Green, Style::new()),
            };
            let text = format!("{}/{}", limit.used, limit.max);
            let (charset, age) = (frame.context.locale.charset, age(frame.nearest_limit_age));
            let title = format!(" {}% of {}", limit.percent(), limit::title(limit, charset));
            let room = width.saturating_sub(meter_width + age.width());
            meter(
                "Limit",
                &[(limit.ratio(), color)],
                &text,
                meter_width,
                theme,
            ) + Span::styled(truncate_in_middle(&title, room, charset), style)
                + age
        }
        None => meter("Limit", &[], "", meter_width, theme),
    };
    let stuck = match frame.snapshot.stuck() {
        [] => None,
        all @ [first, ..] => Some(format!(
            "Reading blocks on {}, such as {first}: see throng stuck",
            counted(all.len(), "process")
        )),
    };
    let snapshot_note = frame
        .context
        .origin
        .snapshot_file()
        .map(|file| snapshot_title(file.metadata(), &frame.context));
    [cpu, mem, swap, limit]
        .into_iter()
        .chain(snapshot_note.map(|text| Line::styled(text, theme.color(Color::Yellow))))
        .chain(stuck.map(|text| Line::styled(text, theme.alarm())))
        .collect()
}

/// Describes a snapshot file or a sample, such as `Snapshot of web1, 2026-01-02 15:04:05, without %CPU`.
fn snapshot_title(metadata: &Metadata, context: &Context) -> String {
    let is_recording = context.origin.recorded().is_some();
    let what: &[u8] = if is_recording {
        b"Recording of "
    } else {
        b"Snapshot of "
    };
    let mut text = [what, &metadata.host_name[..], b", "].concat();
    context
        .locale
        .local_time(context.now)
        .inspect(|time| context.locale.format_time(time, c"%F %T", &mut text));
    let parts = [
        (
            metadata.interval.is_some() || is_recording,
            ", without %CPU",
        ),
        (metadata.has_arguments, ", without command lines"),
    ];
    text.extend(
        parts
            .into_iter()
            .filter(|part| !part.0)
            .flat_map(|part| part.1.bytes()),
    );
    sanitize(&text, context.locale.charset)
}
