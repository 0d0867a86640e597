//! Finding text in a row, for the search and the filter.

use throng_scan::Pid;

use super::sample::Frame;
use crate::view::accounts::AccountKind;
use crate::view::columns::{Command, Printer};
use crate::view::text::push_number;

/// Looks for one text in the tasks of one frame.
pub struct Matcher<'a> {
    /// In lower case.
    text: &'a str,
    frame: &'a Frame,
    printer: Printer<'a>,
    buffer: Vec<u8>,
    /// The last process that was looked at, and whether it has the text. Its threads share that.
    last_process: Option<(Pid, bool)>,
}

impl<'a> Matcher<'a> {
    /// `text` must be in lower case.
    pub fn new(text: &'a str, frame: &'a Frame) -> Self {
        Self {
            text,
            frame,
            printer: Printer::new(&frame.context),
            buffer: Vec::new(),
            last_process: None,
        }
    }

    /// Whether a record's ID, user or name contains the text, or its process's PID, name or command
    /// line does, whichever of them the table shows. Case is ignored.
    pub fn matches(&mut self, index: u32) -> bool {
        let (task, buffer) = (self.frame.task(index), &mut self.buffer);
        if self.last_process.is_none_or(|last| last.0 != task.pid) {
            buffer.clear();
            push_number(buffer, task.pid.0);
            buffer.push(0);
            buffer.extend_from_slice(self.frame.process_name(index));
            buffer.push(0);
            if !task.cmdline.is_empty() {
                Command::Arguments.push_raw(&task, buffer);
            }
            self.last_process = Some((task.pid, contains(buffer, self.text)));
        }
        if self.last_process.is_some_and(|last| last.1) {
            return true;
        }
        buffer.clear();
        push_number(buffer, task.tid.0);
        buffer.push(0);
        (self.printer).push_account(AccountKind::User, task.user.effective, usize::MAX, buffer);
        buffer.push(0);
        match task.cmdline {
            // A task without a command line is shown as `[name]`, and a zombie as `<defunct>`.
            [] => Command::Arguments.push_raw(&task, buffer),
            _ => buffer.extend_from_slice(task.name),
        }
        contains(buffer, self.text)
    }
}

/// Whether `bytes` contains `text`, ignoring case. `text` must be in lower case. `bytes` may be
/// converted to lower case in place.
pub fn contains(bytes: &mut [u8], text: &str) -> bool {
    if !text.is_ascii() {
        return String::from_utf8_lossy(bytes).to_lowercase().contains(text);
    }
    bytes.make_ascii_lowercase();
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}
