//! Values as text.

use std::collections::BTreeMap;
use std::io::Write;

use throng_scan::{Device, Subject, Task, Ticks};

use super::Context;
use super::calendar::{self, Calendar};
use super::value::{self, Command, TerminalStyle, TimestampStyle, Value};
use crate::view::accounts::AccountKind;
use crate::view::json;
use crate::view::text::{self, ShortStr, push_number};

/// As many digits of a container's ID as its runtime shows.
const SHORT_ID_DIGITS: usize = 12;
const SHORT_NAME_CELLS: usize = 8;
/// procps shows the number of an account with a longer name.
const LONGEST_ACCOUNT_NAME: usize = 32;

/// One worker's means of printing values. It remembers the names it has looked up.
pub struct Printer<'c> {
    pub context: &'c Context,
    users: BTreeMap<u32, Option<Vec<u8>>>,
    groups: BTreeMap<u32, Option<Vec<u8>>>,
    terminals: BTreeMap<Device, Option<String>>,
    calendar: Calendar,
    /// The last account and the last moment that were words.
    account: Option<((AccountKind, u32), ShortStr)>,
    moment: Option<((i64, TimestampStyle), ShortStr)>,
    /// The last arguments shown, by the address of their bytes and their room; their cells; and
    /// their text. A process's threads all have the same.
    arguments: ((usize, usize), usize, Vec<u8>),
    /// A buffer for text that is yet to be escaped.
    json_text: Vec<u8>,
}

impl<'c> Printer<'c> {
    pub fn new(context: &'c Context) -> Self {
        Self {
            context,
            users: BTreeMap::new(),
            groups: BTreeMap::new(),
            terminals: BTreeMap::new(),
            calendar: Calendar::default(),
            account: None,
            moment: None,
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

    pub fn push_account(&mut self, kind: AccountKind, id: u32, longest: usize, out: &mut Vec<u8>) {
        match self
            .account_name(kind, id)
            .filter(|name| name.len() <= longest)
        {
            Some(name) => out.extend_from_slice(name),
            None => push_number(out, id),
        }
    }

    fn push_groups(&mut self, ids: &[u8], longest: usize, out: &mut Vec<u8>) {
        for (index, id) in text::parse_numbers(ids).enumerate() {
            out.extend((index > 0).then_some(b','));
            self.push_account(AccountKind::Group, id, longest, out);
        }
    }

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

    /// Appends a value's text, whole and uncleaned, and says whether it has any. Numbers, spans
    /// and moments have none: they are their own exact form.
    pub fn push_raw(&mut self, value: Value<'_>, task: &Task<'_>, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        match value {
            Value::Address(bits) | Value::Signals(bits) => drop(write!(out, "{bits:016x}")),
            Value::Account(kind, id) => self.push_account(kind, id, usize::MAX, out),
            Value::GroupNames(ids) => self.push_groups(ids, usize::MAX, out),
            Value::Terminal(device, style) => {
                out.extend_from_slice(self.terminal_name(device, style).unwrap_or("").as_bytes());
            }
            Value::Short(word) => word.push_onto(out),
            Value::Text(bytes) | Value::Label(bytes) | Value::Container(bytes) => {
                out.extend_from_slice(bytes)
            }
            Value::Derived(bytes, derive) => derive(bytes, out),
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

    /// Appends a value as JSON, after its `key` and colon have been written.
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

    fn shows_environment(&self, command: Command, task: &Task<'_>) -> bool {
        self.context.modifiers.with_environment
            && command != Command::ShortName
            && !task.environ.is_empty()
    }

    /// What [`push_shown`](Self::push_shown) would append, if that is a word that comes cheaply.
    #[inline(always)]
    pub fn word(&mut self, value: &Value<'_>, room: usize) -> Option<ShortStr> {
        match *value {
            Value::Absent => Some(ShortStr::new(b"-")),
            Value::Number(number) => ShortStr::of_number(number.cast_unsigned(), 0),
            Value::Id(id) => ShortStr::of_number(id.into(), 0),
            Value::Tenths(tenths @ ..1000) => Some(
                ShortStr::of_number(tenths / 10, 2)?
                    .append(b'.')
                    .append(b'0' + (tenths % 10) as u8),
            ),
            Value::Duration(seconds, style) => calendar::span_word(seconds, style),
            Value::Terminal(Device(0), _) => Some(ShortStr::new(b"?")),
            Value::Short(word) => Some(word),
            Value::Account(kind, id) => {
                if self.account.is_none_or(|(key, _)| key != (kind, id)) {
                    self.account = Some(((kind, id), self.account_word(kind, id)?));
                }
                self.account
                    .map(|(_, word)| word)
                    .filter(|word| word.len() <= room)
            }
            Value::Timestamp(moment, style) => {
                if self.moment.is_none_or(|(key, _)| key != (moment, style)) {
                    let text = self.calendar.text(moment, style, self.context);
                    self.moment = Some(((moment, style), ShortStr::if_fits(text)?));
                }
                self.moment.map(|(_, word)| word)
            }
            _ => None,
        }
    }

    fn account_word(&mut self, kind: AccountKind, id: u32) -> Option<ShortStr> {
        self.account_name(kind, id)
            .map_or(ShortStr::of_number(id.into(), 0), ShortStr::if_fits)
    }

    /// Appends a value as a listing shows it, and returns the cells used. Text is cut to `room`
    /// cells; numbers and times never are.
    #[inline]
    pub fn push_display(
        &mut self,
        value: Value<'_>,
        task: &Task<'_>,
        room: usize,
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
            Value::Kib(number) | Value::Ticks(number) => push_number(out, number),
            Value::Percent(percent) => drop(write!(out, "{percent:.1}")),
            Value::Unlimited => out.extend_from_slice(b"xx"),
            Value::Duration(seconds, style) => calendar::push_span(seconds, style, out),
            Value::Timestamp(moment, style) => {
                out.extend_from_slice(self.calendar.text(moment, style, self.context));
            }
            Value::Short(word) => word.push_onto(out),
            Value::Account(kind, id) => return self.push_fitted_account(kind, id, room, out),
            Value::Command(command) => return self.push_command(command, task, room, out),
            Value::Label(label) => {
                out.extend(label.iter().take_while(|byte| matches!(byte, b' '..=b'~')));
                out.extend((out.len() == start).then_some(b'-'));
            }
            Value::Container(id) => out.extend_from_slice(&id[..SHORT_ID_DIGITS]),
            Value::GroupNames(ids) => {
                self.push_groups(ids, LONGEST_ACCOUNT_NAME, out);
                return text::fit(out, start, room, charset);
            }
            Value::Terminal(device, style) => {
                out.extend_from_slice(self.terminal_name(device, style).unwrap_or("?").as_bytes());
            }
            Value::Address(_) | Value::Signals(_) => drop(self.push_raw(value, task, out)),
            Value::Text(_) | Value::Derived(..) => {
                if !self.push_raw(value, task, out) {
                    out.push(b'-');
                }
                return text::fit(out, start, room, charset);
            }
        }
        out.len() - start
    }

    /// A name that is too long ends in `+`, or gives way to its number if that would split a
    /// character.
    fn push_fitted_account(
        &mut self,
        kind: AccountKind,
        id: u32,
        room: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        let start = out.len();
        self.push_account(kind, id, LONGEST_ACCOUNT_NAME, out);
        let cells = text::fit(out, start, usize::MAX, self.context.locale.charset);
        if cells <= room {
            return cells;
        }
        if room > 0 && out[start + room - 1].is_ascii() {
            out.truncate(start + room - 1);
            out.push(b'+');
        } else {
            out.truncate(start);
            push_number(out, id);
        }
        out.len() - start
    }

    fn push_command(
        &mut self,
        command: Command,
        task: &Task<'_>,
        room: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        let (start, charset) = (out.len(), self.context.locale.charset);
        let room = if command == Command::ShortName {
            room.min(SHORT_NAME_CELLS)
        } else {
            room
        };
        let mut cells;
        if command == Command::Arguments
            && task.subject == Subject::Thread
            && !task.cmdline.is_empty()
        {
            let (key, known_cells, text) = &mut self.arguments;
            if *key != (task.cmdline.as_ptr().addr(), room) {
                *key = (task.cmdline.as_ptr().addr(), room);
                text.clear();
                command.push_display(task, text);
                *known_cells = text::fit(text, 0, room, charset);
            }
            out.extend_from_slice(text);
            cells = *known_cells;
        } else {
            command.push_display(task, out);
            cells = text::fit(out, start, room, charset);
        }
        if self.shows_environment(command, task) && room - cells > 1 {
            out.push(b' ');
            let start = out.len();
            value::push_display_list(task.environ, out);
            cells += 1 + text::fit(out, start, room - cells - 1, charset);
        }
        cells
    }
}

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
        _ => out.extend_from_slice(b"null"),
    }
}
