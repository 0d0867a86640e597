//! Batch mode: printing frames in sequence, in the layout of procps's `top -b` or as JSON.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use throng_analysis::groups::{By, Group, Grouper};
use throng_archive::recording::{Recording, Sample};
use throng_scan::Fields;

use super::layout::{self, SizedColumn};
use super::options::{MAX_WIDTH, Options};
use super::rows::{Listing, Row};
use super::sample::{FIRST_INTERVAL, Frame, Refresh, Request, Sampler};
use super::settings::Settings;
use super::task_row::{self, Medium, RowFormatter};
use super::{groups, summary};
use crate::view::columns::top;
use crate::view::{Failure, output, procps};

/// In a forest, procps indents a row by at most this many levels.
const MAX_DEPTH: usize = 100;
/// The room for the title of a group by cgroup or by wait, unless `-w` sets the width.
const TITLE_WIDTH: usize = 60;

/// Prints as many frames as `-n` asks for. Without `-n` it goes on forever, or prints a single
/// frame for a snapshot file or a recording.
pub fn run(options: &Options, settings: Settings, mut sampler: Sampler) -> Result<(), Failure> {
    // Two costly parts of the summary appear only in JSON: the nearest limit and, when the rows are
    // processes, the counts of threads by state.
    let mut request = settings.request(if options.json {
        Refresh::Always
    } else {
        Refresh::Never
    });
    // Finding the limit on tasks that is closest to being reached is too costly to repeat for every
    // frame.
    request.limit = request.limit.min(Refresh::Throttled);
    let (mut grouper, mut stuck, mut out) = (Grouper::default(), BTreeSet::new(), Vec::new());

    // The first scan is not printed. It is the baseline for %CPU and other rates, so it needs
    // only those counters. With `--by` it is also the baseline for the groups' growth, and needs all
    // the fields.
    let fields = if settings.by.is_some() {
        request.fields
    } else {
        let counted = request.counters.iter().map(|counter| counter.fields());
        request.fields & (Fields::FAULTS | counted.collect())
    };
    let (mut due, mut frames) = (Instant::now(), 1);
    match sampler.origin.lone_snapshot() {
        Some(file) if file.metadata().interval.is_none() => {
            output::warn(format_args!(
                "{} lacks %CPU (snapshot -d SECONDS measures it)",
                file.name()
            ));
        }
        Some(_) => {}
        None if sampler.origin.recorded().is_some() => {}
        None => {
            (due, frames) = (due + FIRST_INTERVAL, u64::MAX);
            let start = sampler.take(Request {
                fields,
                limit: Refresh::Never,
                ..request.clone()
            })?;
            if settings.by.is_some() {
                Listing::new(&settings, &start, &mut grouper);
            }
        }
    }

    let recording = sampler
        .origin
        .recorded()
        .map(|it| (it.recording.clone(), it.sample));
    let mut samples = recording
        .as_ref()
        .map(|(recording, first)| spaced(recording, *first, options.delay));
    for number in 0..options.iterations.unwrap_or(frames) {
        let frame = match samples.as_mut().map(Iterator::next) {
            Some(Some(sample)) => sampler.take_recorded(&sample, request.clone())?,
            Some(None) => break,
            None => {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                sampler.take(request.clone())?
            }
        };
        recording
            .iter()
            .flat_map(|it| it.0.take_warnings())
            .for_each(output::warn);
        // Warn of processes whose `/proc` files hang, but only if at least one of them has not been
        // warned of before.
        if frame
            .snapshot
            .stuck()
            .iter()
            .fold(false, |is_new, &pid| stuck.insert(pid) | is_new)
        {
            output::warn_of_stuck(frame.snapshot.stuck());
        }
        let listing = Listing::new(&settings, &frame, &mut grouper);
        out.clear();
        if options.json {
            super::json::push_frame(&settings, &frame, &listing, &mut out)?;
        } else {
            out.extend((number > 0).then_some(b'\n'));
            push_frame(options, &settings, &frame, &listing, &mut out);
        }
        output::write(&out)?;
        due = Instant::now() + settings.delay;
    }
    if procps::TOP_ENDS_WITH_EMPTY_LINE.get() && !options.json {
        output::write(b"\n")?;
    }
    Ok(())
}

/// A recording's samples from `first` on: each of them, or those that are about `delay` apart.
fn spaced(
    recording: &Recording,
    first: Sample,
    delay: Option<Duration>,
) -> impl Iterator<Item = Sample> {
    let mut last = first;
    let later = recording.after(first.position).filter(move |next| {
        let elapsed = next.summary.uptime.abs_diff(last.summary.uptime) + next.summary.interval / 2;
        let is_due = next.origin.boot != last.origin.boot || elapsed >= delay.unwrap_or_default();
        last = if is_due { *next } else { last };
        is_due
    });
    [first].into_iter().chain(later)
}

/// Returns the width of a line and the maximum number of lines in a frame.
fn size(options: &Options) -> (usize, usize) {
    let variable = |name| {
        std::env::var(name)
            .ok()?
            .parse::<u16>()
            .ok()
            .filter(|&size| size > 0)
    };
    let window = || {
        rustix::termios::tcgetwinsize(rustix::stdio::stdout())
            .ok()
            .map(|size| size.ws_col)
            .filter(|&width| width > 0)
    };
    let (width, lines) = match options.width {
        Some(Some(width)) => (width, None),
        Some(None) => (variable("COLUMNS").unwrap_or(MAX_WIDTH), variable("LINES")),
        None => (variable("COLUMNS").or_else(window).unwrap_or(80), None),
    };
    (
        width.clamp(3, MAX_WIDTH).into(),
        lines.map_or(usize::MAX, usize::from),
    )
}

/// Appends a frame as text: the summary, and then the table.
fn push_frame(
    options: &Options,
    settings: &Settings,
    frame: &Frame,
    listing: &Listing,
    out: &mut Vec<u8>,
) {
    let (width, lines) = size(options);
    let summary = summary::lines(settings, frame, width);
    for line in &summary {
        out.extend_from_slice(line.chars().take(width).collect::<String>().as_bytes());
        out.push(b'\n');
    }
    let max_rows = lines
        .saturating_sub(summary.len() + 1)
        .min(listing.len())
        .min(settings.appearance.max_rows);
    match listing {
        Listing::Tasks(rows) => push_tasks(options, settings, frame, &rows[..max_rows], width, out),
        Listing::Groups(groups) => {
            push_groups(options, settings, frame, &groups[..max_rows], width, out)
        }
    }
}

/// Removes trailing spaces and appends a newline.
fn end_line(out: &mut Vec<u8>) {
    while out.pop_if(|byte| *byte == b' ').is_some() {}
    out.push(b'\n');
}

/// Appends the table of tasks, with its header.
fn push_tasks(
    options: &Options,
    settings: &Settings,
    frame: &Frame,
    rows: &[Row],
    width: usize,
    out: &mut Vec<u8>,
) {
    let mut formatter = RowFormatter::new(settings, frame, Medium::Batch);
    let extra = formatter.size_extra_columns(rows);
    // The default columns fill a line of 80, so unless `-w` sets the width, the columns of
    // `--fields` make the line longer.
    let width = width + options.width.map_or(layout::total_width(&extra), |_| 0);
    let appearance = &settings.appearance;
    let standard = |&column| SizedColumn::standard(column, appearance, frame);
    let columns = layout::fit(
        appearance.columns.iter().map(standard).collect(),
        &extra,
        width,
    );
    for sized in &columns {
        out.extend(sized.header().bytes().chain([b' ']));
    }
    end_line(out);
    let (mut depths, mut branch) = (Vec::with_capacity(rows.len()), Vec::new());
    for row in rows {
        let depth = row
            .position
            .parent
            .map_or(0, |parent| depths[parent as usize] + 1);
        depths.push(depth);
        set_branch(depth, &mut branch);
        let task = frame.task(row.index);
        for (number, &sized) in (1..).zip(&columns) {
            if *sized.column == top::COMMAND {
                let start = out.len();
                let cells = formatter.push_command(&branch, &task, sized.width, out);
                // Hundreds of spaces at the end of the line would only be removed again.
                if number < columns.len() || sized.is_right_aligned {
                    task_row::pad(sized, start, cells, out);
                }
            } else {
                formatter.push(sized, &task, row, out);
            }
            out.push(b' ');
        }
        end_line(out);
    }
}

/// Sets `branch` to what precedes the command of a row at this depth in a forest.
fn set_branch(depth: usize, branch: &mut Vec<u8>) {
    branch.clear();
    if depth > 0 {
        branch.resize(4 * (depth.min(MAX_DEPTH) - 1), b' ');
        branch.extend_from_slice(if depth > MAX_DEPTH { b" +  " } else { b" `- " });
    }
}

/// Appends the table of groups that `--by` asks for, with its header.
fn push_groups(
    options: &Options,
    settings: &Settings,
    frame: &Frame,
    groups: &[Group],
    mut width: usize,
    out: &mut Vec<u8>,
) {
    let by = settings.by.unwrap_or(By::Name);
    let mut table = groups::Table::new(by, frame, groups);
    // These two have more columns than a line of 80 has room for.
    if matches!(by, By::Cgroup | By::Wait) {
        match options.width {
            Some(_) => table.make_room(width, settings.group_order.0),
            None => width = width.max(table.indent() + TITLE_WIDTH),
        }
    }
    let table = table.fill(width);
    let mut push_line = |cells: &mut dyn Iterator<Item = (groups::Column, String)>| {
        let start = out.len();
        cells.for_each(|(_, text)| out.extend(text.bytes().chain([b' '])));
        out.pop();
        task_row::truncate_with_plus(out, start, width, frame.context.locale.charset);
        end_line(out);
    };
    push_line(&mut table.headers());
    for group in groups {
        push_line(&mut table.cells(group, 0));
    }
}
