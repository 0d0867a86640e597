//! Numbers, names and lists as they appear in a finding's sentences.

use std::borrow::Cow;
use std::fmt::Write;

/// How many items a list names before "and N more".
const MAX_LISTED: usize = 3;
/// How many characters of a command line a sentence quotes.
const MAX_COMMAND_CHARS: usize = 70;

pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

/// A command line with spaces between its arguments. If it is long, paths lose their directories,
/// and then the rest is cut short.
pub fn command(cmdline: &[u8]) -> String {
    let cmdline = text(cmdline);
    let is_long = cmdline.len() > MAX_COMMAND_CHARS;
    let arguments = cmdline
        .split('\0')
        .map(|argument| match argument.rsplit_once('/') {
            Some((_, name)) if is_long && argument.starts_with('/') && !argument.contains(' ') => {
                name
            }
            _ => argument,
        });
    let whole = arguments.collect::<Vec<_>>().join(" ");
    let whole = Vec::from_iter(whole.split_ascii_whitespace()).join(" ");
    match whole.char_indices().nth(MAX_COMMAND_CHARS) {
        Some((end, _)) => format!("{}...", &whole[..end]),
        None => whole,
    }
}

/// A share of 1, such as `97%`.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// A use of CPUs, such as `97% of a CPU` or `3.2 CPUs`.
pub fn cpus(share: f64) -> String {
    match share {
        ..1.05 => format!("{} of a CPU", percent(share)),
        _ => format!("{share:.1} CPUs"),
    }
}

/// A rate or a mean, with two or three significant digits.
pub fn number(value: f64) -> String {
    match value {
        ..0.095 => format!("{value:.2}"),
        ..9.95 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

/// A size, such as `1.5 GiB`.
pub fn bytes(mut size: f64) -> String {
    for unit in ["B", "KiB", "MiB", "GiB"] {
        if size < 999.5 {
            let decimals = usize::from(unit != "B" && size < 99.95);
            return format!("{size:.decimals$} {unit}");
        }
        size /= 1024.0;
    }
    format!("{size:.1} TiB")
}

/// A length of time, in the unit that suits it.
pub fn duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..0.1 => (seconds * 1000.0, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        ..172_800.0 => (seconds / 3600.0, "h"),
        _ => (seconds / 86_400.0, "days"),
    };
    format!("{} {unit}", number(value))
}

/// `1 thread`, or `2 processes`.
pub fn counted(count: usize, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// A verb in the present tense, for a subject of `count` things.
pub fn verb(count: usize, plural: &str) -> String {
    match (count, plural) {
        (1, "are") => "is".into(),
        (1, "have") => "has".into(),
        (1, _) => format!("{plural}s"),
        _ => plural.into(),
    }
}

/// The first few items, and how many more there are.
pub fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let mut text = items.take(MAX_LISTED).collect::<Vec<_>>().join(", ");
    if more > 0 {
        let _ = write!(text, " and {more} more");
    }
    text
}

/// CPUs in ascending order, as `taskset -c` writes them: `0-3,8`.
pub fn cpu_list(cpus: &[u32]) -> String {
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let ranges: Vec<_> = cpus.chunk_by(|a, b| a + 1 == *b).map(range).collect();
    ranges.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_take_the_unit_that_suits_them() {
        assert_eq!(
            [999.0, 1536.0, 3e8].map(bytes),
            ["999 B", "1.5 KiB", "286 MiB"]
        );
        assert_eq!(
            [0.002, 45.0, 600.0].map(duration),
            ["2.0 ms", "45 s", "10 min"]
        );
        assert_eq!([0.97, 3.21].map(cpus), ["97% of a CPU", "3.2 CPUs"]);
        assert_eq!(cpu_list(&[0, 1, 2, 3, 8]), "0-3,8");
    }

    #[test]
    fn a_long_command_loses_directories_and_is_cut_between_characters() {
        assert_eq!(command(b"sh\0-c\0a\nb\0"), "sh -c a b");
        let long = format!("/{}/python3\0/srv/app.py\0", "a".repeat(70));
        assert_eq!(command(long.as_bytes()), "python3 app.py");
        assert_eq!(command("é".repeat(80).as_bytes()), "é".repeat(70) + "...");
    }
}
