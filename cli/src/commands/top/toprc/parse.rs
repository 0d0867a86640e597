//! Parsing a `toprc`.
//!
//! ```text
//! top's Config File (Linux processes with windows)
//! Id:k, Mode_altscr=0, Mode_irixps=1, Delay_time=3.0, Curwin=0
//! Def     fieldscur=  75   81  103 ...
//!         winflags=193844, sortindx=18, maxtasks=0, ...
//!         summclr=1, msgsclr=1, headclr=3, taskclr=1
//! (three more windows)
//! Fixed_widest=0, Summ_mscale=1, Task_mscale=0, Zero_suppress=0, Tics_scaled=0
//! (filters, and entries for procps's Y key)
//! ```
//!
//! Versions of procps add values and move them between lines, so values are found by name.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::ValueEnum;
use memchr::memmem;

use super::fields::Encoding;
use crate::commands::top::numbers::{Scale, TimeForm};
use crate::commands::top::options::MAX_WIDTH;
use crate::commands::top::settings::{Appearance, Settings};

const WINDOWS: usize = 4;
/// What starts a window, after its name.
const FIELD_LIST: &[u8] = b"fieldscur=";

// The bits of `winflags` that throng uses.
const FOREST: i64 = 0x2;
const DESCENDING: i64 = 0x4;
/// procps 3.2 has this bit in place of [`DESCENDING`].
const OLD_DESCENDING: i64 = 0x10;
const IDLE_TASKS: i64 = 0x20;
const CHILDREN_TIME: i64 = 0x40;
const COMMAND_LINE: i64 = 0x80;
const MEMORY_LINES: i64 = 0x1000;
const STATE_LINES: i64 = 0x2000;
const LOAD_LINE: i64 = 0x4000;
const CPU_TOTAL: i64 = 0x8000;
const NUMBERS_RIGHT: i64 = 0x2_0000;
const TEXT_RIGHT: i64 = 0x4_0000;
const NUMA_NODES: i64 = 0x40_0000;

/// What a `toprc` says of its current window.
pub struct Saved {
    pub settings: Settings,
    /// Whether it has filters from procps's `o` and `O` keys.
    pub has_filters: bool,
}

/// A part of the file that holds `NAME=VALUE` items, separated by commas or white space.
#[derive(Clone, Copy)]
struct Section<'a>(&'a [u8]);

impl<'a> Section<'a> {
    fn text(self, name: &str) -> Option<&'a [u8]> {
        let mut items = self
            .0
            .split(|&byte| byte == b',' || byte.is_ascii_whitespace());
        items.find_map(|item| item.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    /// A number that older versions of procps do not write.
    fn optional(self, name: &str, range: RangeInclusive<i64>) -> Result<Option<i64>, String> {
        let parse = |text: &[u8]| {
            let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
            number
                .filter(|number| range.contains(number))
                .ok_or_else(|| {
                    let (text, min, max) = (text.escape_ascii(), range.start(), range.end());
                    format!("{name} is \"{text}\", but must be a number from {min} to {max}")
                })
        };
        self.text(name).map(parse).transpose()
    }

    fn required(self, name: &str, range: RangeInclusive<i64>) -> Result<i64, String> {
        self.optional(name, range)?
            .ok_or_else(|| format!("{name} is missing"))
    }

    /// The item of `choices` that a number selects.
    fn choice<T: Copy>(self, name: &str, choices: &[T]) -> Result<Option<T>, String> {
        let index = self.optional(name, 0..=choices.len() as i64 - 1)?;
        Ok(index.map(|index| choices[index as usize]))
    }
}

/// Parses a file. An error is the cause, for the user.
pub fn parse(file: &[u8]) -> Result<Saved, String> {
    if file.contains(&0) {
        return Err("it has NUL bytes, as when an editor saves it as UTF-16".into());
    }
    let lines = || {
        file.split(|byte| b"\r\n".contains(byte))
            .map(<[u8]>::trim_ascii)
    };
    let Some(header @ &[id, ..]) = lines().find_map(|line| line.strip_prefix(b"Id:")) else {
        return Err(
            "it has no line that starts with \"Id:\", so procps's top did not write it".into(),
        );
    };
    let encoding = match id {
        b'a' => Encoding::Letters,
        b'f'..=b'j' => Encoding::Bytes,
        b'k'..=b'z' => Encoding::Decimal,
        _ => return Err(format!("its format, Id:{}, is unknown", id.escape_ascii())),
    };
    let header = Section(header);
    let current = header.required("Curwin", 0..=WINDOWS as i64 - 1)? as usize;
    let mut starts: Vec<_> = memmem::find_iter(file, FIELD_LIST)
        .map(|at| at + FIELD_LIST.len())
        .take(WINDOWS)
        .collect();
    if starts.len() != WINDOWS {
        return Err(format!("it has {} of its {WINDOWS} windows", starts.len()));
    }
    starts.push(file.len());
    let mut settings = window(&file[starts[current]..starts[current + 1]], id, encoding)
        .map_err(|cause| format!("in window {}, {cause}", current + 1))?;
    settings.delay = delay(header)?;
    settings.appearance.divides_by_cpus = header.required("Mode_irixps", 0..=1)? == 0;
    // Before 3.3.10 the summary was in KiB unless the file said otherwise.
    if id < b'i' {
        settings.appearance.summary_scale = Scale::K;
    }
    if let Some(line) = lines().find(|line| line.starts_with(b"Fixed_widest=")) {
        apply_last_line(Section(line), &mut settings.appearance)?;
    }
    let filters = format!("window #{current}, osel_tot=");
    Ok(Saved {
        settings,
        has_filters: lines().any(|line| line.starts_with(filters.as_bytes())),
    })
}

/// Parses a window, from just after [`FIELD_LIST`].
fn window(text: &[u8], id: u8, encoding: Encoding) -> Result<Settings, String> {
    let end = memmem::find(text, b"winflags=").ok_or("winflags is missing")?;
    let (list, values) = (&text[..end], Section(&text[end..]));
    let flags = values.required("winflags", 0..=i32::MAX.into())?;
    let has = |flag| flags & flag != 0;
    let sort_column = encoding.column(values.required("sortindx", 0..=255)? as usize);
    let sort_column = sort_column.map_err(|cause| format!("the sort {cause}"))?;
    let is_descending = has(if id == b'a' {
        OLD_DESCENDING
    } else {
        DESCENDING
    });
    let appearance = Appearance {
        columns: encoding.shown_columns(list)?,
        // This bit is new in procps 3.3.4.
        right_aligns_numbers: has(NUMBERS_RIGHT) || id <= b'f',
        right_aligns_text: has(TEXT_RIGHT),
        shows_load: has(LOAD_LINE),
        shows_states: has(STATE_LINES),
        shows_memory: has(MEMORY_LINES),
        shows_each_cpu: !has(CPU_TOTAL | NUMA_NODES),
        // procps drops `double_up` if the window shows the total.
        pairs_cpus: values.optional("double_up", 0..=255)? > Some(0)
            && !has(CPU_TOTAL | NUMA_NODES),
        max_rows: match values.required("maxtasks", 0..=i32::MAX.into())? {
            0 => usize::MAX,
            rows => rows as usize,
        },
        ..Appearance::default()
    };
    Ok(Settings {
        shows_arguments: has(COMMAND_LINE),
        hides_idle: !has(IDLE_TASKS),
        with_children: has(CHILDREN_TIME),
        is_tree: has(FOREST),
        order: (sort_column, !is_descending),
        appearance,
        ..Settings::default()
    })
}

/// Parses `Delay_time`. What follows its point is a count of milliseconds, so `1.5` is 1.005 s.
fn delay(header: Section<'_>) -> Result<Duration, String> {
    let text = header.text("Delay_time").ok_or("Delay_time is missing")?;
    let parse = || {
        let (seconds, milliseconds) = str::from_utf8(text).ok()?.split_once('.')?;
        let (seconds, milliseconds): (u32, u32) =
            (seconds.parse().ok()?, milliseconds.parse().ok()?);
        Some(Duration::from_secs(seconds.into()) + Duration::from_millis(milliseconds.into()))
    };
    parse().ok_or_else(|| {
        format!(
            "Delay_time is \"{}\", but must be seconds and milliseconds, as in 1.500",
            text.escape_ascii()
        )
    })
}

/// Applies the line after the windows, whose values hold for all of them.
fn apply_last_line(line: Section<'_>, appearance: &mut Appearance) -> Result<(), String> {
    // With -1, procps widens a column by a cell after each frame in which it was too narrow.
    appearance.added_width = line.required("Fixed_widest", -1..=MAX_WIDTH.into())?.max(0) as usize;
    let scales = Scale::value_variants();
    appearance.summary_scale = line
        .choice("Summ_mscale", scales)?
        .unwrap_or(appearance.summary_scale);
    appearance.task_scale = line
        .choice("Task_mscale", &scales[..Scale::E as usize])?
        .unwrap_or(Scale::K);
    appearance.hides_zeros = line.optional("Zero_suppress", 0..=1)? == Some(1);
    appearance.finest_time = line
        .choice("Tics_scaled", &TimeForm::ALL)?
        .unwrap_or(TimeForm::Hundredths);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_and_the_meaning_of_100_percent_are_read() {
        let file = include_str!("../../../../tests/watch/toprc/4.0.6");
        let read = |file: &str| {
            let settings = parse(file.as_bytes()).unwrap().settings;
            (
                settings.delay.as_millis(),
                settings.appearance.divides_by_cpus,
            )
        };
        assert_eq!(read(file), (1500, false));
        let edited = file.replace("irixps=1, Delay_time=1.500", "irixps=0, Delay_time=2.50");
        assert_eq!(read(&edited), (2050, true));
    }
}
