//! What a column holds for one task, before it is made into text.

use throng_scan::{Device, State, Task};

use crate::view::accounts::AccountKind;
use crate::view::text::ShortStr;

/// procps shows no more of a command line or an environment.
const MAX_SHOWN_BYTES: usize = 128 * 1024 - 1;

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// Shown as `-`.
    Absent,
    Number(i64),
    /// A user or group ID, which procps prints as a signed number.
    Id(u32),
    /// A percentage, in tenths.
    Tenths(u64),
    /// A percentage, to three places.
    FinePercent(f32),
    /// An amount of memory, which `top` scales to fit its column.
    Kib(u64),
    /// CPU time, which `top` shows to a hundredth of a second.
    Ticks(u64),
    /// A percentage, which `top` shows to one decimal place.
    Percent(f32),
    /// The task's %CPU over the last interval, which only `top` knows.
    IntervalCpu,
    /// A limit that is not set.
    Unlimited,
    Address(u64),
    Signals(u64),
    /// A length of time in seconds.
    Duration(u64, DurationStyle),
    /// A Unix time.
    Timestamp(i64, TimestampStyle),
    Account(AccountKind, u32),
    Terminal(Device, TerminalStyle),
    /// Plain ASCII, which is never cut.
    Short(ShortStr),
    /// Any bytes, which are cut to fit.
    Text(&'a [u8]),
    /// A security label: shown as far as it is plain ASCII, and never cut.
    Label(&'a [u8]),
    /// As `Text`, but computed from a field by a function that appends it. Nothing is `Absent`.
    Derived(&'a [u8], fn(&[u8], &mut Vec<u8>)),
    /// A container's full ID.
    Container(&'a [u8]),
    /// Decimal group IDs, to be shown by name.
    GroupNames(&'a [u8]),
    /// The task's own text, which is where a tree is drawn.
    Command(Command),
}

#[derive(Clone, Copy, Debug)]
pub enum DurationStyle {
    /// `[DD-]HH:MM:SS`
    Hours,
    /// `MMM:SS`
    Minutes,
    /// `[[DD-]HH:]MM:SS`
    Shortest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampStyle {
    /// `Fri Dec  5 07:08:12 2026`
    Full,
    /// `07:08:12` within a day, else `  Dec 05`.
    Seconds,
    /// ` 07:08` within a day, else `Dec  5`.
    Minutes,
    /// `07:08` today, `Dec05` this year, else `2026`.
    Coarse,
}

#[derive(Clone, Copy, Debug)]
pub enum TerminalStyle {
    /// `pts/1`, `ttyS0`
    Full,
    /// `1`, `S0`
    Short,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Arguments,
    Name,
    /// The name, in eight cells at most and never followed by the environment.
    ShortName,
}

impl Command {
    /// Appends the text as procps assembles it, not yet cleaned.
    #[inline]
    pub fn push_display(self, task: &Task<'_>, out: &mut Vec<u8>) {
        if self == Self::Arguments && !task.cmdline.is_empty() {
            push_display_list(task.cmdline, out);
        } else {
            self.push_raw(task, out);
        }
    }

    /// Appends the text whole, with a space between arguments.
    pub fn push_raw(self, task: &Task<'_>, out: &mut Vec<u8>) {
        if self != Self::Arguments {
            out.extend_from_slice(task.name);
        } else if task.cmdline.is_empty() {
            let end: &[u8] = if task.state == State::ZOMBIE {
                b"] <defunct>"
            } else {
                b"]"
            };
            out.push(b'[');
            out.extend_from_slice(task.name);
            out.extend_from_slice(end);
        } else {
            push_raw_list(task.cmdline, out);
        }
    }
}

fn without_final_nuls(list: &[u8]) -> &[u8] {
    &list[..list
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1)]
}

/// Appends NUL-ended strings with a space between them.
pub fn push_raw_list(list: &[u8], out: &mut Vec<u8>) {
    out.extend(
        without_final_nuls(list)
            .iter()
            .map(|&byte| if byte == 0 { b' ' } else { byte }),
    );
}

/// The same on one line, and never empty.
pub fn push_display_list(list: &[u8], out: &mut Vec<u8>) {
    let list = &list[..list.len().min(MAX_SHOWN_BYTES)];
    let text = match list {
        [text @ .., b' ' | b'\n'] => text,
        _ => without_final_nuls(list),
    };
    if text.is_empty() {
        out.push(b'?');
    }
    out.extend(text.iter().map(|&byte| {
        if byte == 0 || byte == b'\n' {
            b' '
        } else {
            byte
        }
    }));
}
