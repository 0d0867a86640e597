//! A column's value for one task, before it is formatted.

use throng_scan::{Device, State, Task};

use crate::view::accounts::AccountKind;
use crate::view::procps;
use crate::view::text::ShortStr;

/// procps truncates a command line or an environment to this length.
const MAX_SHOWN_BYTES: usize = 128 * 1024 - 1;

/// A column's value. The variant says how to format it and how to sort it.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// No value. It is shown as `-`.
    Absent,
    Number(i64),
    /// A user or group ID, which procps prints as a signed number.
    Id(u32),
    /// A percentage, in tenths of a percent. A text listing drops the decimal from 100% up.
    Tenths(u64),
    /// A percentage that is shown to three decimal places.
    FinePercent(f32),
    /// An amount of memory in KiB, which `top` scales to fit its column.
    Kib(u64),
    /// A length of time in clock ticks, for `top`: CPU time, a task's age, or the time from boot to
    /// its start.
    Ticks(u64),
    /// A percentage, which `top` shows to one decimal place.
    Percent(f32),
    /// A placeholder for the task's %CPU over the last interval. `top` replaces it with a
    /// `Percent`.
    IntervalCpu,
    /// A change per second, which `top` formats by its unit.
    Rate(f64),
    /// A resource limit of `RLIM_INFINITY`. A text listing shows it as `xx`.
    Unlimited,
    /// An address, or another number that is always shown as 16 hexadecimal digits.
    Address(u64),
    /// An address that is shown as in C: `0x`, and no leading zeros.
    Pointer(u64),
    /// A capability set, to be shown by name.
    Capabilities(u64),
    /// A signal mask.
    Signals(u64),
    /// A duration in seconds.
    Duration(u64, DurationStyle),
    /// A duration that is shown in seconds, to three decimal places.
    Microseconds(u64),
    /// A Unix time.
    Timestamp(i64, TimestampStyle),
    /// A user or group ID that is shown by name.
    Account(AccountKind, u32),
    Terminal(Device, TerminalStyle),
    /// Short printable ASCII, which is never truncated.
    Short(ShortStr),
    /// Arbitrary bytes, which are sanitized and truncated to fit.
    Text(&'a [u8]),
    /// A security label, or a name from systemd or LXC. It is shown up to its first byte that is
    /// not printable ASCII, and is never truncated to fit its column.
    Label(&'a [u8]),
    /// As `Text`, but the function computes the text from these bytes and appends it. If it appends
    /// nothing, the value is shown as `Absent` is.
    Derived(&'a [u8], fn(&[u8], &mut Vec<u8>)),
    /// An environment, with a NUL after each entry. It is shown as a command line is.
    Environment(&'a [u8]),
    /// A systemd unit, to be shown as the name of the machine that runs in it.
    Machine(&'a [u8]),
    /// The ID of a login session, to be shown as the name of its seat.
    Seat(&'a [u8]),
    /// A container's full ID, which a text listing abbreviates.
    Container(&'a [u8]),
    /// Decimal group IDs with spaces between them, to be shown by name.
    GroupNames(&'a [u8]),
    /// The task's name or command line. In a process tree, the branches are drawn just before this
    /// value.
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
    /// `07:08:12` if it is within the last 24 hours, or else `  Dec 05`.
    Seconds,
    /// ` 07:08` if it is within the last 24 hours, or else `Dec  5`.
    Minutes,
    /// `07:08` if it is today, `Dec05` if it is this year, or else `2026`.
    Coarse,
}

#[derive(Clone, Copy, Debug)]
pub enum TerminalStyle {
    /// `pts/1`, `ttyS0`
    Full,
    /// `1`, `S0`
    Short,
}

/// Which text identifies a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// The command line, or the name in brackets if the task has none.
    Arguments,
    /// The name (`comm`).
    Name,
    /// The name, truncated to eight cells and never followed by the environment.
    ShortName,
}

impl Command {
    /// Appends the text as procps shows it: on one line, and limited in length. It is not yet
    /// sanitized.
    #[inline]
    pub fn push_display(self, task: &Task<'_>, out: &mut Vec<u8>) {
        if self == Self::Arguments && !task.cmdline.is_empty() {
            push_display_list(task.cmdline, out);
        } else {
            self.push_raw(task, out);
        }
    }

    /// Appends the whole text, with a space between arguments and no other change.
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

fn trim_trailing_nuls(list: &[u8]) -> &[u8] {
    &list[..list
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1)]
}

/// Appends a list of NUL-terminated strings, with a space between them.
pub fn push_raw_list(list: &[u8], out: &mut Vec<u8>) {
    out.extend(
        trim_trailing_nuls(list)
            .iter()
            .map(|&byte| if byte == 0 { b' ' } else { byte }),
    );
}

/// As [`push_raw_list`], but as procps shows the list: truncated to [`MAX_SHOWN_BYTES`], with
/// spaces for newlines, and as `?` or `-` if it is empty.
pub fn push_display_list(list: &[u8], out: &mut Vec<u8>) {
    let list = &list[..list.len().min(MAX_SHOWN_BYTES)];
    // procps drops one final space or newline, as a program that rewrites its arguments may leave.
    let text = match list {
        [text @ .., b' ' | b'\n'] => text,
        _ => trim_trailing_nuls(list),
    };
    if text.is_empty() {
        out.push(procps::BLANK_COMMAND_LINE.get());
    }
    out.extend(text.iter().map(|&byte| {
        if byte == 0 || byte == b'\n' {
            b' '
        } else {
            byte
        }
    }));
}
