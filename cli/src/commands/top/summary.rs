//! The summary of a batch's frame: the lines above the table, in procps's layout.

use std::fmt::Write;
use std::time::Duration;

use throng_analysis::delta::CpuUsage;
use throng_analysis::memory::Memory;

use super::numbers::{self, Scale, UNITS};
use super::sample::Frame;
use super::settings::Settings;
use crate::view::{procps, text};

/// At this width or more, if `-1` asks for a line for each CPU, the summary's CPU and memory lines
/// are printed two to a line.
const TWO_PER_LINE_WIDTH: usize = 160;

/// The lines, ending with an empty one. They are not yet cut to `width`.
pub fn lines(settings: &Settings, frame: &Frame, width: usize) -> Vec<String> {
    let (appearance, system) = (&settings.appearance, &frame.system);
    let point = &frame.context.locale.decimal_point().to_string();
    let is_paired =
        appearance.shows_each_cpu && appearance.pairs_cpus && width >= TWO_PER_LINE_WIDTH;
    let join = |texts: &[String]| -> Vec<String> {
        let lines = texts.chunks(if is_paired { 2 } else { 1 });
        lines.map(|texts| texts.join("  ")).collect()
    };
    let mut lines = Vec::new();
    if appearance.shows_load {
        lines.push(load_line(frame).replace('.', point));
    }
    if appearance.shows_states {
        let cpus = if appearance.shows_each_cpu {
            &system.cpus[..]
        } else {
            &[system.total]
        };
        let cpus = cpus.iter().map(|cpu| cpu_line(cpu).replace('.', point));
        lines.push(tasks_line(settings, frame));
        lines.extend(join(&cpus.collect::<Vec<_>>()));
    }
    if appearance.shows_memory {
        lines.extend(join(&memory_lines(
            system.memory,
            appearance.summary_scale,
            point,
        )));
    }
    lines.push(String::new());
    lines
}

fn load_line(frame: &Frame) -> String {
    let (logins, [one, five, fifteen]) = (frame.context.origin.logins(), frame.system.load);
    let users = match logins {
        0 => procps::TOP_NO_USERS.get(),
        1 => "user",
        _ => "users",
    };
    format!(
        "top - {} up {}, {logins:2} {users},  load average: {one:.2}, {five:.2}, {fifteen:.2}",
        time_of_day(frame),
        uptime(frame),
    )
}

fn tasks_line(settings: &Settings, frame: &Frame) -> String {
    let (title, counts) = if settings.shows_threads {
        ("Threads", frame.threads)
    } else {
        ("Tasks", frame.processes)
    };
    let (total, running, stopped, zombie) =
        (counts.total, counts.running, counts.stopped, counts.zombie);
    let (sleeping, in_d) = (counts.sleeping(), counts.uninterruptible);
    if procps::TOP_COUNTS_D_SLEEP.get() {
        let sleeping = sleeping - in_d;
        format!(
            "{title}: {total} total, {running} running, {sleeping} sleep, {in_d} d-sleep, {stopped} stopped, {zombie} zombie"
        )
    } else {
        format!(
            "{title}: {total:3} total, {running:3} running, {sleeping:3} sleeping, {stopped:3} stopped, {zombie:3} zombie"
        )
    }
}

fn memory_lines(memory: Memory, scale: Scale, point: &str) -> [String; 2] {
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
    .map(|kib| memory_amount(kib, scale).replace('.', point));
    let unit = UNITS[scale as usize];
    [
        format!("{unit}iB Mem : {total}total, {free}free, {used}used, {cache}buff/cache     "),
        format!(
            "{unit}iB Swap: {swap_total}total, {swap_free}free, {swap_used}used. {available}avail Mem "
        ),
    ]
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
    let [us, ni, sy, id, wa, hi, si, st] = cpu.percents.map(numbers::percent);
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
