//! The times that `--at`, `--since` and `--until` take, and how times are printed.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, civil};

const FORMS: &str = "it must be a time such as 03:14, 2026-12-27 03:14:05, 2026-12-27T03:14:05Z, @1798341245 or -10m";

/// A time as the user gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    Exact(Timestamp),
    /// In the local time zone.
    Local(civil::DateTime),
    /// On some day, in the local time zone.
    OfDay(civil::Time),
}

/// Which day is meant by a time without a date.
#[derive(Clone, Copy)]
pub enum Day {
    /// The last on which it is between these two, or else the one on which it is nearest to them.
    Within([SystemTime; 2]),
    /// The first on which it is not before this.
    After(SystemTime),
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let exact = if let Some(seconds) = text.strip_prefix('@') {
            let since_epoch = format!("{seconds}s").parse::<SignedDuration>().ok();
            since_epoch
                .and_then(|it| Timestamp::from_duration(it).ok())
                .filter(|_| seconds.ends_with(|c: char| c.is_ascii_digit()))
        } else if let Some(ago) = text.strip_prefix('-') {
            length(ago)
                .ok()
                .and_then(|ago| Timestamp::now().checked_sub(ago).ok())
        } else if text == "now" {
            Some(Timestamp::now())
        } else {
            text.parse().ok()
        };
        // An hour may lack its leading zero.
        let (date, time) = text
            .rsplit_once(' ')
            .map_or(("", text), |(date, time)| (date.trim_end(), time));
        let time = if time.find(':') == Some(1) {
            format!("0{time}")
        } else {
            time.into()
        };
        // The parsers would ignore an offset that they have no use for.
        let is_plain = time
            .bytes()
            .all(|byte| byte.is_ascii_digit() || b":.,".contains(&byte));
        let local = || match date {
            "" if is_plain && time.contains(':') => time.parse().ok().map(Self::OfDay),
            "" => text
                .parse()
                .ok()
                .filter(|_| text.contains('-'))
                .map(Self::Local),
            _ => format!("{date}T{time}")
                .parse()
                .ok()
                .filter(|_| is_plain)
                .map(Self::Local),
        };
        exact.map(Self::Exact).or_else(local).ok_or(FORMS)
    }
}

/// Parses a length of time, such as `90s`, `10m`, `1h30m` or `7d`.
pub fn length(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<Span>().ok();
    let length = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    (length.and_then(|it| it.try_into().ok()))
        .ok_or("it must be a length of time with its unit, such as 90s, 10m, 12h or 7d")
}

fn timestamp(time: SystemTime) -> Timestamp {
    time.try_into().unwrap_or(Timestamp::MAX)
}

impl Time {
    pub fn has_date(self) -> bool {
        !matches!(self, Self::OfDay(_))
    }

    /// The instant that it stands for.
    pub fn resolve(self, day: Day) -> Result<SystemTime, String> {
        self.resolve_in(&TimeZone::system(), day)
            .and_then(|time| SystemTime::try_from(time).map_err(|error| error.to_string()))
    }

    fn resolve_in(self, zone: &TimeZone, day: Day) -> Result<Timestamp, String> {
        let local = match self {
            Self::Exact(time) => return Ok(time),
            Self::Local(local) => local,
            Self::OfDay(time) => {
                let (Day::Within([_, near]) | Day::After(near)) = day;
                let date = zone.to_datetime(timestamp(near)).date();
                let dates = [date.yesterday().ok(), Some(date), date.tomorrow().ok()];
                let distance = |local: &civil::DateTime| {
                    let instant = zone.to_timestamp(*local).unwrap_or(Timestamp::MAX);
                    let outside = |[first, last]: [Timestamp; 2]| {
                        instant
                            .duration_since(last)
                            .max(first.duration_since(instant))
                    };
                    match day {
                        Day::Within(span) => outside(span.map(timestamp)).max(SignedDuration::ZERO),
                        Day::After(start) if instant < timestamp(start) => SignedDuration::MAX,
                        Day::After(start) => instant.duration_since(timestamp(start)),
                    }
                };
                let latest_first = dates
                    .into_iter()
                    .flatten()
                    .rev()
                    .map(|date| date.to_datetime(time));
                latest_first.min_by_key(distance).expect("today is a date")
            }
        };
        let shown = local.strftime("%F %T");
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset
                .to_timestamp(local)
                .map_err(|_| format!("{shown} is out of range")),
            AmbiguousOffset::Gap { .. } => Err(format!(
                "there was no {shown}, because the clocks were put forward"
            )),
            AmbiguousOffset::Fold { before, after } => {
                let [first, second] = [before, after].map(|offset| {
                    let instant = offset.to_timestamp(local).unwrap_or_default();
                    instant.display_with_offset(offset).to_string()
                });
                Err(format!(
                    "{shown} is ambiguous: that hour occurred twice, because the clocks were put back (write {first} or {second})"
                ))
            }
        }
    }
}

/// Formats a time in the local time zone, with strftime's conversions.
pub fn format(time: SystemTime, pattern: &str) -> String {
    timestamp(time)
        .to_zoned_datetime(TimeZone::system())
        .strftime(pattern)
        .to_string()
}

/// Such as `2026-12-27 03:14:05`. It is rounded up, so that with `--at` a sample's time shows that sample.
pub fn show(time: SystemTime) -> String {
    format(time + Duration::from_nanos(999_999_999), "%F %T")
}

/// Such as `2026-12-27T03:14:05.120+01:00`, also rounded up.
pub fn exact(time: SystemTime) -> String {
    format(time + Duration::from_nanos(999_999), "%FT%T%.3f%:z")
}

/// The seconds since 1970, rounded up to a millisecond.
pub fn unix(time: SystemTime) -> f64 {
    let since_epoch = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    since_epoch.as_nanos().div_ceil(1_000_000) as f64 / 1000.0
}

/// Such as `2026-12-27 03:14:05 to 03:20:00`.
pub fn show_span([first, last]: [SystemTime; 2]) -> String {
    let (first, last) = (show(first), show(last));
    let date = first.split_inclusive(' ').next().unwrap_or_default();
    format!("{first} to {}", last.strip_prefix(date).unwrap_or(&last))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instant(text: &str) -> SystemTime {
        text.parse::<Timestamp>().unwrap().try_into().unwrap()
    }

    fn resolve(text: &str, day: Day) -> Result<String, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        Ok(text.parse::<Time>()?.resolve_in(&zone, day)?.to_string())
    }

    #[test]
    fn each_form_names_its_instant() {
        let day = Day::Within(["2026-12-25T12:00Z", "2026-12-27T09:00Z"].map(instant));
        for (text, expected) in [
            ("03:14", "2026-12-27T02:14:00Z"),
            ("3:14:05", "2026-12-27T02:14:05Z"),
            ("23:00", "2026-12-26T22:00:00Z"),
            ("2026-12-20", "2026-12-19T23:00:00Z"),
            ("2026-12-27 3:14", "2026-12-27T02:14:00Z"),
            ("2026-12-27T03:14:05.5", "2026-12-27T02:14:05.5Z"),
            ("2026-12-27 03:14:05-05:00", "2026-12-27T08:14:05Z"),
            ("2026-12-27t03:14:05z", "2026-12-27T03:14:05Z"),
            ("@1798341245.25", "2026-12-27T03:14:05.25Z"),
        ] {
            assert_eq!(resolve(text, day).as_deref(), Ok(expected), "{text}");
        }
        for text in [
            "",
            "3",
            "0314",
            "25:00",
            "03:14Z",
            "03:14+01:00",
            "-10",
            "10m",
            "@",
            "@5m",
            "2026-02-30",
            "12/27 03:14",
        ] {
            assert_eq!(resolve(text, day), Err(FORMS.into()), "{text}");
        }
    }

    #[test]
    fn a_time_ago_counts_from_now() {
        let Ok(Time::Exact(time)) = "-1d2h".parse() else {
            panic!()
        };
        assert_eq!(Timestamp::now().duration_since(time).as_hours(), 26);
    }

    #[test]
    fn a_time_of_day_outside_the_span_is_the_nearest_and_an_end_follows_its_start() {
        let day = Day::Within(["2026-12-27T02:12Z", "2026-12-27T03:00Z"].map(instant));
        assert_eq!(resolve("03:10", day).unwrap(), "2026-12-27T02:10:00Z");
        assert_eq!(resolve("04:10", day).unwrap(), "2026-12-27T03:10:00Z");
        let after = Day::After(instant("2026-12-26T22:50Z"));
        assert_eq!(resolve("00:10", after).unwrap(), "2026-12-26T23:10:00Z");
    }

    #[test]
    fn an_hour_that_occurs_twice_or_never_is_named() {
        let day = Day::Within(["2026-10-24T12:00Z", "2026-10-25T09:00Z"].map(instant));
        let error = resolve("02:30", day).unwrap_err();
        assert!(
            error.contains("ambiguous")
                && error.contains("2026-10-25T02:30:00+02:00 or 2026-10-25T02:30:00+01:00"),
            "{error}"
        );
        assert!(
            resolve("2026-03-29 02:30", day)
                .unwrap_err()
                .contains("put forward")
        );
    }
}
