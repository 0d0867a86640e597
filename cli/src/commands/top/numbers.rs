//! Formatting sizes, counts, percentages and times to fit a column, as procps's `top` does.
//!
//! Each `push_*` function that takes a `width` tries shorter and shorter forms. If none fits, it
//! leaves the last one for the caller to replace.

use std::fmt;
use std::io::Write;

use throng_scan::Ticks;

use crate::view::columns::top_only::Unit;
use crate::view::text::push_number;

/// A unit of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Scale {
    K,
    M,
    G,
    T,
    P,
    E,
}

/// The letter for each [`Scale`].
pub const UNITS: [char; 6] = ['K', 'M', 'G', 'T', 'P', 'E'];

/// The forms of a length of time, from the most precise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeForm {
    /// `5:07.25`, up to six hours.
    Hundredths,
    /// `5:07`, up to six hours.
    Seconds,
    /// `7,30`, which is hours and minutes, up to four days.
    Minutes,
    /// `5d+3h`, up to two weeks.
    Hours,
    /// `5d`, up to two weeks.
    Days,
    /// `3w+2d`
    WeeksAndDays,
    /// `3w`
    Weeks,
}

impl TimeForm {
    pub const ALL: [Self; 7] = [
        Self::Hundredths,
        Self::Seconds,
        Self::Minutes,
        Self::Hours,
        Self::Days,
        Self::WeeksAndDays,
        Self::Weeks,
    ];
}

/// Replaces `out[start..]` with `text`, and returns whether that fits in `width`.
fn attempt(out: &mut Vec<u8>, start: usize, width: usize, text: fmt::Arguments<'_>) -> bool {
    out.truncate(start);
    let _ = out.write_fmt(text);
    out.len() - start <= width
}

/// Appends an amount of memory in the unit `smallest`, or in the first larger one in which it fits.
pub fn push_size(kib: u64, smallest: Scale, width: usize, out: &mut Vec<u8>) {
    let start = out.len();
    if smallest == Scale::K {
        push_number(out, kib);
        if out.len() - start <= width {
            return;
        }
    }
    (smallest.max(Scale::M) as usize..Scale::E as usize).any(|power| {
        let (size, unit) = (
            kib as f32 / 1024f32.powi(power as i32),
            UNITS[power].to_ascii_lowercase(),
        );
        attempt(out, start, width, format_args!("{size:.1}{unit}"))
    });
}

/// Appends a count in full, or else in multiples of 1,024, such as `1.2k` or `12m`.
pub fn push_count(count: u64, width: usize, out: &mut Vec<u8>) {
    let (start, mut count) = (out.len(), count as f32);
    if attempt(out, start, width, format_args!("{count:.0}")) {
        return;
    }
    UNITS.iter().map(char::to_ascii_lowercase).any(|unit| {
        count /= 1024.0;
        attempt(out, start, width, format_args!("{count:.1}{unit}"))
            || attempt(out, start, width, format_args!("{count:.0}{unit}"))
    });
}

/// Appends a percentage with as many decimals as fit, up to three.
pub fn push_fine_percent(percent: f32, width: usize, out: &mut Vec<u8>) {
    let start = out.len();
    (0..=3)
        .rev()
        .any(|decimals| attempt(out, start, width, format_args!("{percent:.decimals$}")));
}

/// Appends a percentage in at most five cells, or `-` for NaN.
pub fn push_percent(percent: f32, out: &mut Vec<u8>) {
    match percent {
        ..0.05 => out.extend_from_slice(b"0.0"),
        ..999.95 => drop(write!(out, "{percent:.1}")),
        999.95.. => drop(write!(out, "{percent:.0}")),
        _ => out.push(b'-'),
    }
}

/// As [`push_percent`], but it returns a string.
pub fn percent(percent: f32) -> String {
    let mut text = Vec::new();
    push_percent(percent, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// Formats an amount of memory in at most five cells, such as `996K`, `12.3M` or `123G`.
pub fn brief_size(kib: u64) -> String {
    let (mut size, mut unit) = (kib as f64, 0);
    while size >= 999.5 && unit + 1 < UNITS.len() {
        (size, unit) = (size / 1024.0, unit + 1);
    }
    match kib {
        0 => "0".into(),
        _ => format!(
            "{size:.*}{}",
            usize::from(unit > 0 && size < 99.95),
            UNITS[unit]
        ),
    }
}

/// Formats a counter's change per second in at most six cells, such as `12.3M`, `+0.7` or `45.0`.
pub fn rate(per_second: f64, unit: Unit) -> String {
    let size = per_second.abs();
    let text = match unit {
        Unit::Nanoseconds => return percent(percent_of_time(per_second) as f32),
        _ if size < 0.05 => return "0".into(),
        Unit::Bytes if size < 999.5 => format!("{size:.0}B"),
        Unit::Bytes => brief_size((size / 1024.0).round() as u64),
        Unit::KibHeld => brief_size(size.ceil() as u64),
        Unit::Events | Unit::Held => match size {
            ..99.95 => format!("{size:.1}"),
            ..99_999.5 => format!("{size:.0}"),
            ..9_999_500.0 => format!("{:.0}k", size / 1e3),
            _ => format!("{:.0}M", size / 1e6),
        },
    };
    match unit {
        Unit::KibHeld | Unit::Held => format!("{}{text}", if per_second < 0.0 { '-' } else { '+' }),
        _ => text,
    }
}

/// Converts nanoseconds per second to a percentage.
pub fn percent_of_time(nanoseconds_per_second: f64) -> f64 {
    nanoseconds_per_second / 1e7
}

/// Appends a length of time in the form `finest`, or in the first later one that suits and fits.
pub fn push_time(ticks: u64, finest: TimeForm, width: usize, out: &mut Vec<u8>) {
    let (start, seconds) = (out.len(), ticks / Ticks::PER_SECOND);
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    let two_digits = |separator, number: u64| {
        [
            separator,
            b'0' + (number / 10) as u8,
            b'0' + (number % 10) as u8,
        ]
    };
    for &form in &TimeForm::ALL[finest as usize..] {
        out.truncate(start);
        match form {
            TimeForm::Hundredths | TimeForm::Seconds if minutes <= 360 => {
                push_number(out, minutes);
                out.extend_from_slice(&two_digits(b':', seconds % 60));
                if form == TimeForm::Hundredths {
                    out.extend_from_slice(&two_digits(b'.', ticks % Ticks::PER_SECOND));
                }
            }
            TimeForm::Minutes if hours <= 96 => {
                push_number(out, hours);
                out.extend_from_slice(&two_digits(b',', minutes % 60));
            }
            TimeForm::Hours if days <= 14 => drop(write!(out, "{days}d+{}h", hours % 24)),
            TimeForm::Days if days <= 14 || finest == form => drop(write!(out, "{days}d")),
            TimeForm::WeeksAndDays => drop(write!(out, "{}w+{}d", days / 7, days % 7)),
            TimeForm::Weeks => drop(write!(out, "{}w", days / 7)),
            _ => continue,
        }
        if out.len() - start <= width {
            return;
        }
    }
}

/// Replaces the decimal point of the number in `out[start..]` with `point`.
pub fn localize(out: &mut Vec<u8>, start: usize, point: char) {
    if point != '.'
        && let Some(offset) = out[start..].iter().position(|&byte| byte == b'.')
    {
        let at = start + offset;
        out.splice(at..=at, point.encode_utf8(&mut [0; 4]).bytes());
    }
}
