//! Formatting values as text or as JSON.

use std::collections::BTreeMap;
use std::io::Write;

use throng_scan::{Device, State, Subject, Task, Ticks};

use super::time::{self, TimestampFormatter};
use super::value::{self, Command, TerminalStyle, TimestampStyle, Value};
use super::{Context, capabilities, systemd};
use crate::view::accounts::AccountKind;
use crate::view::json;
use crate::view::text::{self, ShortStr, push_number};

/// The length to which `docker ps` abbreviates a container's ID.
const SHORT_ID_DIGITS: usize = 12;
/// The width to which [`Command::ShortName`] is truncated.
const SHORT_NAME_CELLS: usize = 8;
/// If a user or group has a longer name, procps shows its ID.
const MAX_ACCOUNT_NAME_BYTES: usize = 32;

/// Formats values. It caches the names that it looks up, so each worker thread has its own.
pub struct Printer<'c> {
    pub context: &'c Context,
    users: BTreeMap<u32, Option<Vec<u8>>>,
    groups: BTreeMap<u32, Option<Vec<u8>>>,
    terminals: BTreeMap<Device, Option<String>>,
    timestamps: TimestampFormatter,
    /// A cache for `short_str`: the last user or group whose name fitted a [`ShortStr`], and that
    /// name.
    account: Option<((AccountKind, u32), ShortStr)>,
    /// A cache for `short_str`: the last timestamp that fitted a [`ShortStr`], and its text.
    timestamp: Option<((i64, TimestampStyle), ShortStr)>,
    /// The last command line that was shown for a thread, which its process's other threads share.
    /// It is stored as `((address of the raw command line, width limit), width in cells, text)`,
    /// where the first pair is the cache key.
    arguments: ((usize, usize), usize, Vec<u8>),
    /// A reusable buffer for text that has not yet been escaped for JSON.
    json_text: Vec<u8>,
}

impl<'c> Printer<'c> {
    pub fn new(context: &'c Context) -> Self {
        Self {
            context,
            users: BTreeMap::new(),
            groups: BTreeMap::new(),
            terminals: BTreeMap::new(),
            timestamps: TimestampFormatter::default(),
            account: None,
            timestamp: None,
            arguments: Default::default(),
            json_text: Vec::new(),
        }
    }

    fn account_name(&mut self, kind: AccountKind, id: u32) -> Option<&[u8]> {
        let names = if kind == AccountKind::User {
            &mut self.users
        } else {
            &mut self.groups
        };
        names
            .entry(id)
            .or_insert_with(|| self.context.origin.accounts(kind).name_of(id))
            .as_deref()
    }

    /// Appends the name of a user or group, or its ID if it has no name of at most `max_bytes`.
    pub fn push_account(
        &mut self,
        kind: AccountKind,
        id: u32,
        max_bytes: usize,
        out: &mut Vec<u8>,
    ) {
        match self
            .account_name(kind, id)
            .filter(|name| name.len() <= max_bytes)
        {
            Some(name) => out.extend_from_slice(name),
            None => push_number(out, id),
        }
    }

    /// Appends the names of the groups whose decimal IDs are in `ids`, with commas between them.
    fn push_groups(&mut self, ids: &[u8], max_bytes: usize, out: &mut Vec<u8>) {
        for (index, id) in text::parse_numbers(ids).enumerate() {
            out.extend((index > 0).then_some(b','));
            self.push_account(AccountKind::Group, id, max_bytes, out);
        }
    }

    /// The terminal's name, or `None` if it is unknown or `device` is 0, which means no terminal.
    fn terminal_name(&mut self, device: Device, style: TerminalStyle) -> Option<&str> {
        if device == Device(0) {
            return None;
        }
        let name = self
            .terminals
            .entry(device)
            .or_insert_with(|| self.context.origin.devices().name(device))
            .as_deref()?;
        let short = || name.strip_prefix("tty").or(name.strip_prefix("pts/"));
        Some(match style {
            TerminalStyle::Full => name,
            TerminalStyle::Short => short().filter(|short| !short.is_empty()).unwrap_or(name),
        })
    }

    /// Appends a textual value, neither truncated nor sanitized, and returns `true`. An address or
    /// a signal mask counts as text, in hexadecimal. For a number, a duration, a timestamp, a
    /// missing value, or empty text other than a name or command line, it appends nothing and
    /// returns `false`.
    pub fn push_raw(&mut self, value: Value<'_>, task: &Task<'_>, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        match value {
            Value::Address(bits) | Value::Signals(bits) => drop(write!(out, "{bits:016x}")),
            Value::Pointer(address) => drop(write!(out, "{address:#x}")),
            Value::Account(kind, id) => self.push_account(kind, id, usize::MAX, out),
            Value::GroupNames(ids) => self.push_groups(ids, usize::MAX, out),
            Value::Terminal(device, style) => {
                out.extend_from_slice(self.terminal_name(device, style).unwrap_or("").as_bytes());
            }
            Value::Short(short) => short.push_onto(out),
            Value::Text(bytes) | Value::Label(bytes) | Value::Container(bytes) => {
                out.extend_from_slice(bytes)
            }
            Value::Derived(bytes, derive) => derive(bytes, out),
            Value::Capabilities(set) => capabilities::push_names(set, usize::MAX, out),
            Value::Environment(list) => value::push_raw_list(list, out),
            Value::Machine(unit) => {
                out.extend(systemd::machine(unit, &self.context.origin).unwrap_or_default());
            }
            Value::Seat(session) => {
                out.extend(systemd::seat(session, &self.context.origin).unwrap_or_default());
            }
            Value::Command(command) => {
                command.push_raw(task, out);
                if self.shows_environment(command, task) {
                    out.push(b' ');
                    value::push_raw_list(task.environ, out);
                }
                return true;
            }
            _ => {}
        }
        out.len() > start
    }

    /// Appends a value as JSON. The caller has already written `key` and the colon. `key` is needed
    /// for text that is not UTF-8, whose exact bytes follow in hexadecimal, in a second member
    /// named `KEY_hex`.
    #[inline]
    pub fn push_json(&mut self, key: &str, value: Value<'_>, task: &Task<'_>, out: &mut Vec<u8>) {
        let mut text = std::mem::take(&mut self.json_text);
        text.clear();
        if self.push_raw(value, task, &mut text) {
            json::push_text(key, &text, out);
        } else {
            push_json_number(value, out);
        }
        self.json_text = text;
    }

    /// Whether the task's environment follows its name or command line, as under `ps e`.
    fn shows_environment(&self, command: Command, task: &Task<'_>) -> bool {
        self.context.modifiers.with_environment
            && command != Command::ShortName
            && !task.environ.is_empty()
    }

    /// The fast path of [`push_display`](Self::push_display). It returns the same text if the text
    /// is cheap to produce and fits a [`ShortStr`], and otherwise `None`.
    #[inline(always)]
    pub fn short_str(&mut self, value: &Value<'_>, max_cells: usize) -> Option<ShortStr> {
        match *value {
            Value::Absent => Some(ShortStr::new(b"-")),
            Value::Number(number) => ShortStr::of_number(number.cast_unsigned(), 0),
            Value::Id(id) => ShortStr::of_number(id.into(), 0),
            Value::Tenths(tenths @ ..1000) => Some(
                ShortStr::of_number(tenths / 10, 2)?
                    .append(b'.')
                    .append(b'0' + (tenths % 10) as u8),
            ),
            Value::Duration(seconds, style) => time::short_duration(seconds, style),
            Value::Terminal(Device(0), _) => Some(ShortStr::new(b"?")),
            Value::Short(short) => Some(short),
            Value::Account(kind, id) => {
                if self.account.is_none_or(|(key, _)| key != (kind, id)) {
                    self.account = Some(((kind, id), self.short_account(kind, id)?));
                }
                self.account
                    .map(|(_, short)| short)
                    .filter(|short| short.len() <= max_cells)
            }
            Value::Timestamp(timestamp, style) => {
                if self
                    .timestamp
                    .is_none_or(|(key, _)| key != (timestamp, style))
                {
                    let text = self.timestamps.text(timestamp, style, self.context);
                    self.timestamp = Some(((timestamp, style), ShortStr::if_fits(text)?));
                }
                self.timestamp.map(|(_, short)| short)
            }
            _ => None,
        }
    }

    /// The name of a user or group, or its ID if it has no name. `None` if the text does not fit.
    fn short_account(&mut self, kind: AccountKind, id: u32) -> Option<ShortStr> {
        self.account_name(kind, id)
            .map_or(ShortStr::of_number(id.into(), 0), ShortStr::if_fits)
    }

    /// Appends a value as a text listing shows it, and returns its width in cells. Commands,
    /// environments, the names of users and groups, and [`Value::Text`] and [`Value::Derived`] are
    /// truncated to `max_cells`. No other value is, so a number, a time, a terminal or a security
    /// label can be wider.
    #[inline]
    pub fn push_display(
        &mut self,
        value: Value<'_>,
        task: &Task<'_>,
        max_cells: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        let (start, charset) = (out.len(), self.context.locale.charset);
        match value {
            Value::Absent | Value::IntervalCpu => out.push(b'-'),
            Value::Number(number) => push_number(out, number),
            Value::Id(id) => push_number(out, id.cast_signed()),
            Value::Tenths(tenths) => {
                push_number(out, tenths / 10);
                if tenths < 1000 {
                    out.extend_from_slice(&[b'.', b'0' + (tenths % 10) as u8]);
                }
            }
            Value::FinePercent(percent) => drop(write!(out, "{percent:.3}")),
            Value::Microseconds(time) => drop(write!(out, "{:.3}", time as f64 / 1e6)),
            Value::Kib(number) | Value::Ticks(number) => push_number(out, number),
            Value::Percent(percent) => drop(write!(out, "{percent:.1}")),
            Value::Rate(rate) => drop(write!(out, "{rate:.1}")),
            Value::Unlimited => out.extend_from_slice(b"xx"),
            Value::Duration(seconds, style) => time::push_duration(seconds, style, out),
            Value::Timestamp(timestamp, style) => {
                out.extend_from_slice(self.timestamps.text(timestamp, style, self.context));
            }
            Value::Short(short) => short.push_onto(out),
            Value::Account(kind, id) => return self.push_fitted_account(kind, id, max_cells, out),
            Value::Command(command) => return self.push_command(command, task, max_cells, out),
            Value::Label(label) => {
                out.extend(label.iter().take_while(|byte| matches!(byte, b' '..=b'~')));
                out.extend((out.len() == start).then_some(b'-'));
            }
            Value::Container(id) => out.extend_from_slice(&id[..SHORT_ID_DIGITS]),
            Value::GroupNames(ids) => {
                self.push_groups(ids, MAX_ACCOUNT_NAME_BYTES, out);
                return text::fit(out, start, max_cells, charset);
            }
            Value::Terminal(device, style) => {
                out.extend_from_slice(self.terminal_name(device, style).unwrap_or("?").as_bytes());
            }
            Value::Address(_) | Value::Pointer(_) | Value::Signals(_) => {
                self.push_raw(value, task, out);
            }
            Value::Capabilities(set) => {
                capabilities::push_names(set, capabilities::MAX_SHOWN_BYTES, out);
                out.extend((out.len() == start).then_some(b'-'));
            }
            Value::Environment(list) => {
                value::push_display_list(list, out);
                return text::fit(out, start, max_cells, charset);
            }
            Value::Machine(_) | Value::Seat(_) => {
                if !self.push_raw(value, task, out) {
                    out.push(b'-');
                }
                return text::fit(out, start, usize::MAX, charset);
            }
            Value::Text(_) | Value::Derived(..) => {
                if !self.push_raw(value, task, out) {
                    out.push(b'-');
                }
                return text::fit(out, start, max_cells, charset);
            }
        }
        out.len() - start
    }

    /// Appends the name of a user or group, and returns its width. A name wider than `max_cells` is
    /// truncated and ends in `+`. If that could split a multibyte character, the ID is shown
    /// instead.
    fn push_fitted_account(
        &mut self,
        kind: AccountKind,
        id: u32,
        max_cells: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        let start = out.len();
        self.push_account(kind, id, MAX_ACCOUNT_NAME_BYTES, out);
        let cells = text::fit(out, start, usize::MAX, self.context.locale.charset);
        if cells <= max_cells {
            return cells;
        }
        if max_cells > 0 && out[start + max_cells - 1].is_ascii() {
            out.truncate(start + max_cells - 1);
            out.push(b'+');
        } else {
            out.truncate(start);
            push_number(out, id);
        }
        out.len() - start
    }

    /// Appends a name or a command line, and the environment if it was asked for. Returns the
    /// width.
    fn push_command(
        &mut self,
        command: Command,
        task: &Task<'_>,
        max_cells: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        let (start, charset) = (out.len(), self.context.locale.charset);
        let max_cells = if command == Command::ShortName {
            max_cells.min(SHORT_NAME_CELLS)
        } else {
            max_cells
        };
        let mut cells;
        if command == Command::Arguments
            && task.subject == Subject::Thread
            && !task.cmdline.is_empty()
        {
            let (key, known_cells, text) = &mut self.arguments;
            if *key != (task.cmdline.as_ptr().addr(), max_cells) {
                *key = (task.cmdline.as_ptr().addr(), max_cells);
                text.clear();
                command.push_display(task, text);
                *known_cells = text::fit(text, 0, max_cells, charset);
            }
            out.extend_from_slice(text);
            cells = *known_cells;
        } else {
            command.push_display(task, out);
            if self.context.modifiers.marks_zombie_name
                && command == Command::Name
                && task.state == State::ZOMBIE
            {
                out.extend_from_slice(b" <defunct>");
            }
            cells = text::fit(out, start, max_cells, charset);
        }
        if self.shows_environment(command, task) && max_cells - cells > 1 {
            out.push(b' ');
            let start = out.len();
            value::push_display_list(task.environ, out);
            cells += 1 + text::fit(out, start, max_cells - cells - 1, charset);
        }
        cells
    }
}

/// Appends a numeric value as JSON, or `null` for any other.
fn push_json_number(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Number(number) | Value::Timestamp(number, _) => push_number(out, number),
        Value::Id(id) => push_number(out, id),
        Value::Duration(number, _) | Value::Kib(number) => push_number(out, number),
        Value::Ticks(ticks) => drop(write!(
            out,
            "{:.2}",
            ticks as f64 / Ticks::PER_SECOND as f64
        )),
        Value::Percent(percent) if percent.is_finite() => drop(write!(out, "{percent:.1}")),
        Value::Tenths(tenths) => {
            push_number(out, tenths / 10);
            out.extend_from_slice(&[b'.', b'0' + (tenths % 10) as u8]);
        }
        Value::FinePercent(percent) => drop(write!(out, "{percent:.3}")),
        Value::Microseconds(time) => {
            drop(write!(out, "{}.{:06}", time / 1_000_000, time % 1_000_000))
        }
        Value::Rate(rate) => drop(write!(out, "{rate:.1}")),
        _ => out.extend_from_slice(b"null"),
    }
}
