//! Formatting durations and timestamps.

use std::io::Write;

use super::Context;
use super::value::{DurationStyle, TimestampStyle};
use crate::view::text::ShortStr;

const DAY: i64 = 24 * 60 * 60;

/// The names that ctime(3) uses in any locale.
const MONTHS: &str = "JanFebMarAprMayJunJulAugSepOctNovDec";
const WEEKDAYS: &str = "SunMonTueWedThuFriSat";

/// The last two decimal digits of a number.
fn digits(number: u64) -> [u8; 2] {
    [b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8]
}

/// Formats a duration, or returns `None` if it needs more than eight bytes.
#[inline]
pub fn short_duration(seconds: u64, style: DurationStyle) -> Option<ShortStr> {
    let (minutes, [s, ss]) = (seconds / 60, digits(seconds % 60));
    let ([h, hh], [m, mm]) = (digits(minutes / 60), digits(minutes % 60));
    match style {
        DurationStyle::Minutes => Some(
            ShortStr::of_number(minutes, 3)?
                .padded(3)
                .append(b':')
                .append(s)
                .append(ss),
        ),
        DurationStyle::Shortest if minutes < 60 => Some(ShortStr::new(&[m, mm, b':', s, ss])),
        _ => (seconds < DAY as u64).then(|| ShortStr::new(&[h, hh, b':', m, mm, b':', s, ss])),
    }
}

/// Appends a duration of any length.
pub fn push_duration(seconds: u64, style: DurationStyle, out: &mut Vec<u8>) {
    match (short_duration(seconds, style), style) {
        (Some(short), _) => short.push_onto(out),
        (None, DurationStyle::Minutes) => drop(write!(out, "{}:{:02}", seconds / 60, seconds % 60)),
        (None, _) => {
            drop(write!(out, "{}-", seconds / DAY as u64));
            push_duration(seconds % DAY as u64, DurationStyle::Hours, out);
        }
    }
}

/// Formats timestamps. It caches the last result, because consecutive tasks often started in the
/// same second.
#[derive(Default)]
pub struct TimestampFormatter {
    last: Option<(i64, TimestampStyle)>,
    text: Vec<u8>,
}

impl TimestampFormatter {
    /// Formats a Unix time in the local time zone, or as `?` if it is out of range.
    pub fn text(&mut self, timestamp: i64, style: TimestampStyle, context: &Context) -> &[u8] {
        if self.last.replace((timestamp, style)) != Some((timestamp, style)) {
            self.text.clear();
            if push_timestamp(timestamp, style, context, &mut self.text).is_none() {
                self.text.push(b'?');
            }
        }
        &self.text
    }
}

fn push_timestamp(
    timestamp: i64,
    style: TimestampStyle,
    context: &Context,
    out: &mut Vec<u8>,
) -> Option<()> {
    let (locale, now) = (context.locale, context.now);
    let time = locale.local_time(timestamp)?;
    let name = |names: &'static str, index: i32| &names[3 * index as usize..][..3];
    let (month, day) = (name(MONTHS, time.tm_mon), time.tm_mday);
    let (hour, minute, second) = (time.tm_hour, time.tm_min, time.tm_sec);
    let text = match style {
        TimestampStyle::Full => {
            if let Some(format) = context.modifiers.date_format {
                locale.format_time(&time, format, out);
                return Some(());
            }
            let (weekday, year) = (name(WEEKDAYS, time.tm_wday), i64::from(time.tm_year) + 1900);
            format!("{weekday} {month} {day:2} {hour:02}:{minute:02}:{second:02} {year}")
        }
        TimestampStyle::Seconds if now - timestamp < DAY => {
            format!("{hour:02}:{minute:02}:{second:02}")
        }
        TimestampStyle::Seconds => format!("  {month} {day:02}"),
        TimestampStyle::Minutes if now - timestamp <= DAY => format!(" {hour:02}:{minute:02}"),
        TimestampStyle::Minutes => format!("{month} {day:2}"),
        TimestampStyle::Coarse => {
            let today = locale.local_time(now)?;
            let format = match (time.tm_year == today.tm_year, time.tm_yday == today.tm_yday) {
                (true, true) => c"%H:%M",
                (true, false) => c"%b%d",
                (false, _) => c"%Y",
            };
            locale.format_time(&time, format, out);
            return Some(());
        }
    };
    out.extend_from_slice(text.as_bytes());
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_durations_gain_leading_digits() {
        let text = |seconds, style| {
            let mut out = Vec::new();
            push_duration(seconds, style, &mut out);
            String::from_utf8(out).unwrap()
        };
        assert_eq!(text(59, DurationStyle::Hours), "00:00:59");
        assert_eq!(text(90_061, DurationStyle::Hours), "1-01:01:01");
        assert_eq!(text(3599, DurationStyle::Shortest), "59:59");
        assert_eq!(text(86_400, DurationStyle::Shortest), "1-00:00:00");
        assert_eq!(text(61, DurationStyle::Minutes), "  1:01");
        assert_eq!(text(90_061, DurationStyle::Minutes), "1501:01");
    }
}
