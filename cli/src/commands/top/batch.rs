//! Batch mode: printing frames in sequence, in the layout of procps's `top -b` or as JSON.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::{Duration, Instant};

use super::groups;
use super::options::{MAX_WIDTH, Options};
use super::sample::{FIRST_INTERVAL, Frame, Refresh, Request, Sampler};
use super::settings::{Listing, Row, Settings};
use super::task_row::{self, RowFormatter, Scale, SizeFormat, UNITS};
use crate::view::columns::{Column, Printer, top};
use crate::view::{Failure, output, text};
use throng_analysis::delta::CpuUsage;
use throng_analysis::groups::{Group, Grouper};

/// At this width or more, if `-1` asks for a line for each CPU, the summary's CPU and memory lines
/// are printed two to a line.
const TWO_PER_LINE_WIDTH: usize = 160;

/// Prints as many frames as `-n` asks for. Without `-n` it goes on forever, or prints a single
/// frame for a snapshot file.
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

    // The first scan is not printed. It is the baseline for %CPU, so it needs only CPU times. With
    // `--by` it is also the baseline for the groups' growth, and needs all the fields.
    let fields = if settings.by.is_some() {
        request.fields
    } else {
        Default::default()
    };
    let (mut due, mut frames) = (Instant::now(), 1);
    match sampler.origin.snapshot_file() {
        Some(file) if file.metadata().interval.is_none() => {
            output::warn(format_args!(
                "{} lacks %CPU (snapshot -d SECONDS measures it)",
                file.name()
            ));
        }
        Some(_) => {}
        None => {
            (due, frames) = (due + FIRST_INTERVAL, u64::MAX);
            let start = sampler.take(Request {
                fields,
                limit: Refresh::Never,
                ..request
            })?;
            if settings.by.is_some() {
                settings.arrange(&start, &mut grouper);
            }
        }
    }

    for number in 0..options.iterations.unwrap_or(frames) {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let frame = sampler.take(request)?;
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
        let listing = settings.arrange(&frame, &mut grouper);
        out.clear();
        if options.json {
            super::json::push_frame(&settings, &frame, &listing, &mut out)?;
        } else {
            out.extend((number > 0).then_some(b'\n'));
            push_frame(options, &settings, &frame, &listing, &mut out);
        }
        output::write(&out)?;
        due = Instant::now() + options.delay();
    }
    Ok(())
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
    let summary = summary(options, settings, frame, width);
    for line in &summary {
        out.extend_from_slice(&line.as_bytes()[..line.len().min(width)]);
        out.push(b'\n');
    }
    let max_rows = lines.saturating_sub(summary.len() + 1).min(listing.len());
    match listing {
        Listing::Tasks(rows) => push_tasks(options, settings, frame, &rows[..max_rows], width, out),
        Listing::Groups(groups) => push_groups(frame, &groups[..max_rows], width, out),
    }
}

/// The lines above the table, ending with an empty one.
fn summary(options: &Options, settings: &Settings, frame: &Frame, width: usize) -> Vec<String> {
    let system = &frame.system;
    let logins = frame.context.origin.logins();
    let [one, five, fifteen] = system.load;
    let mut lines = vec![format!(
        "top - {} up {}, {logins:2} user{},  load average: {one:.2}, {five:.2}, {fifteen:.2}",
        time_of_day(frame),
        uptime(frame),
        if logins > 1 { "s" } else { "" },
    )];
    let (title, counts) = if settings.shows_threads {
        ("Threads", frame.threads)
    } else {
        ("Tasks", frame.processes)
    };
    lines.push(format!(
        "{title}: {:3} total, {:3} running, {:3} sleeping, {:3} stopped, {:3} zombie",
        counts.total,
        counts.running,
        counts.sleeping(),
        counts.stopped,
        counts.zombie
    ));

    let cpus = if options.single_cpu_toggle {
        &system.cpus[..]
    } else {
        &[system.total]
    };
    let per_line = if options.single_cpu_toggle && width >= TWO_PER_LINE_WIDTH {
        2
    } else {
        1
    };
    let mut add =
        |texts: &[String]| lines.extend(texts.chunks(per_line).map(|texts| texts.join("  ")));
    add(&cpus.iter().map(cpu_line).collect::<Vec<_>>());

    let (memory, scale) = (system.memory, options.scale_summary_mem);
    let [
        total,
        free,
        used,
        cache,
        swap_total,
        swap_free,
        swap_used,
        available,
    ] = [
        memory.total_kib,
        memory.free_kib,
        memory.used_kib(),
        memory.cache_kib,
        memory.swap_total_kib,
        memory.swap_free_kib,
        memory.swap_used_kib(),
        memory.available_kib,
    ]
    .map(|kib| memory_amount(kib, scale));
    let unit = UNITS[scale as usize];
    add(&[
        format!("{unit}iB Mem : {total}total, {free}free, {used}used, {cache}buff/cache     "),
        format!(
            "{unit}iB Swap: {swap_total}total, {swap_free}free, {swap_used}used. {available}avail Mem "
        ),
    ]);
    lines.push(String::new());
    lines
}

/// The local time of the scan, as `HH:MM:SS`.
pub fn time_of_day(frame: &Frame) -> String {
    let time = frame.context.locale.local_time(frame.context.now);
    time.map_or("??:??:??".into(), |time| {
        format!("{:02}:{:02}:{:02}", time.tm_hour, time.tm_min, time.tm_sec)
    })
}

/// The host's uptime, such as `2 days,  7:33` or `5 min`.
pub fn uptime(frame: &Frame) -> String {
    let recorded = frame
        .system
        .uptime_seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let minutes = recorded.unwrap_or(frame.context.host.uptime).as_secs() / 60;
    let mut text = match minutes / (24 * 60) {
        0 => String::new(),
        days => format!("{}, ", text::counted(days, "day")),
    };
    let _ = match (minutes / 60 % 24, minutes % 60) {
        (0, minutes) => write!(text, "{minutes} min"),
        (hours, minutes) => write!(text, "{hours:2}:{minutes:02}"),
    };
    text
}

/// The summary's line for one CPU, or for all CPUs together.
fn cpu_line(cpu: &CpuUsage) -> String {
    let [us, ni, sy, id, wa, hi, si, st] = cpu.percents.map(task_row::percent);
    let number = cpu.number.map_or("(s)".into(), |number| number.to_string());
    format!(
        "%Cpu{number:3}:{us:>5} us,{sy:>5} sy,{ni:>5} ni,{id:>5} id,{wa:>5} wa,{hi:>5} hi,{si:>5} si,{st:>5} st "
    )
}

/// Formats an amount of memory for the summary, in eight cells and a space. If it is too wide, it
/// is truncated and a `+` replaces the space.
fn memory_amount(kib: u64, scale: Scale) -> String {
    let decimals = usize::from(scale != Scale::K);
    let text = format!("{:8.decimals$} ", kib as f32 / 1024f32.powi(scale as i32));
    if text.len() > 9 {
        format!("{}+", &text[..8])
    } else {
        text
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
    let mut formatter = RowFormatter {
        settings,
        printer: Printer::new(&frame.context),
        sizes: SizeFormat::AtLeast(options.scale_task_mem),
    };
    let extra = formatter.size_extra_columns(frame, rows);
    // The default columns fill a line of 80, so unless `-w` sets the width, the columns of
    // `--fields` make the line longer.
    let width = width + options.width.map_or(task_row::total_width(&extra), |_| 0);
    // procps's default layout has no column for the number of threads.
    let is_shown = |column: &Column| *column != top::THREADS;
    let columns = task_row::layout(is_shown, &extra, frame.context.pid_digits(), width);
    for &column in &columns {
        out.extend(task_row::header(column).bytes().chain([b' ']));
    }
    end_line(out);
    for &(index, _) in rows {
        let task = frame.task(index);
        for &column in &columns {
            formatter.push(column, &task, frame.cpu_percents[index as usize], out);
            out.push(b' ');
        }
        end_line(out);
    }
}

/// Appends the table of groups that `--by` asks for, with its header.
fn push_groups(frame: &Frame, groups: &[Group], width: usize, out: &mut Vec<u8>) {
    let charset = frame.context.locale.charset;
    let mut push_line = |text_of: &dyn Fn(groups::Column, &str) -> String| {
        let start = out.len();
        for (column, header, width) in groups::COLUMNS {
            out.extend(
                column
                    .aligned(&text_of(column, header), width)
                    .bytes()
                    .chain([b' ']),
            );
        }
        out.pop();
        task_row::truncate_with_plus(out, start, width, charset);
        end_line(out);
    };
    push_line(&|_, header| header.into());
    for group in groups {
        push_line(&|column, _| column.text(group, charset));
    }
}
