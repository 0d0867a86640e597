//! The state of the interactive screen, and how each key changes it.

use std::io;
use std::time::Duration;

use rustix::io::Errno;
use throng_analysis::groups::{By, Grouper, Key as GroupKey};
use throng_scan::{Pid, Ticks, Tid};

use super::keys::Key;
use super::theme::Theme;
use crate::commands::top::groups;
use crate::commands::top::layout;
use crate::commands::top::options::select_user;
use crate::commands::top::sample::{Frame, Refresh, Request};
use crate::commands::top::settings::{Listing, Settings};
use crate::view::arguments;
use crate::view::columns::{Column, Printer, top};
use crate::view::origin::Origin;
use crate::view::select::{self, Rule, Selection};
use crate::view::signal::{Signal, Target};
use crate::view::text::sanitize;

/// How many characters the Left and Right keys scroll the command by.
const SCROLL_STEP: usize = 8;

/// What the main loop should do after a key.
pub enum AfterKey {
    /// Only redraw what has changed.
    Continue,
    /// Start a scan now.
    Scan,
    /// Repaint the whole screen.
    Repaint,
    Quit,
}

/// The process that the user chose to signal. The start time guards against its PID being reused
/// while the prompt is open.
#[derive(Clone)]
pub struct SignalTarget {
    pid: Pid,
    started: Ticks,
    /// Its PID and name, for prompts and messages.
    pub title: String,
}

/// What the prompt on the last line asks for.
#[derive(Clone)]
pub enum Prompt {
    Search,
    Filter,
    User,
    Delay,
    Signal(SignalTarget),
}

/// What keys currently act on.
#[derive(Clone, Default)]
pub enum Mode {
    /// The table.
    #[default]
    Browsing,
    /// The help page, which any key closes.
    Help,
    /// A prompt, with the text that has been typed so far.
    Prompting(Prompt, String),
    /// The question of whether to send this signal.
    Confirming(SignalTarget, Signal),
}

/// Identifies a row across frames, so that the cursor can follow it.
#[derive(PartialEq)]
enum RowId {
    /// A TID, and a flag that is false only for a thread that Enter has shown beneath its process.
    /// The flag tells the main thread's row from the process's row, which has the same ID.
    Task(Tid, bool),
    Group(GroupKey),
}

/// The state of the table of groups, saved while one group's tasks are shown, so that Esc can
/// return to it.
struct SavedGroupView {
    settings: Settings,
    selection_title: String,
    grouper: Grouper,
    /// The group whose tasks are shown. The cursor returns to it.
    opened: GroupKey,
}

/// Everything that the screen shows.
pub struct Viewer {
    pub settings: Settings,
    pub frame: Option<Frame>,
    pub listing: Listing,
    pub mode: Mode,
    pub theme: Theme,
    pub delay: Duration,
    pub is_paused: bool,
    pub shows_each_cpu: bool,
    /// A message for the last line. The next key clears it.
    pub message: Option<String>,
    /// Describes `settings.selection` on the status line.
    pub selection_title: String,
    /// The index of the highlighted row.
    pub cursor: usize,
    /// The index of the first visible row.
    pub first_row: usize,
    /// How many characters the command is scrolled by.
    pub scroll_x: usize,
    /// How many rows are visible. Drawing sets it.
    pub page_rows: usize,
    /// The visible columns. Drawing sets them.
    pub columns: Vec<&'static Column>,
    /// The row that the cursor follows from frame to frame, once the user has moved it.
    followed: Option<RowId>,
    /// The text of the last search, in lower case.
    search: String,
    grouper: Grouper,
    saved_group_view: Option<SavedGroupView>,
    origin: Origin,
}

impl Viewer {
    pub fn new(origin: &Origin, settings: Settings) -> Self {
        Self {
            selection_title: "by user".into(),
            frame: None,
            listing: Listing::Tasks(Vec::new()),
            mode: Mode::Browsing,
            theme: Theme::from_environment(),
            delay: settings.delay,
            is_paused: false,
            shows_each_cpu: settings.appearance.shows_each_cpu,
            message: None,
            cursor: 0,
            first_row: 0,
            scroll_x: 0,
            page_rows: 1,
            columns: Vec::new(),
            followed: None,
            search: String::new(),
            grouper: Grouper::default(),
            saved_group_view: None,
            origin: origin.clone(),
            settings,
        }
    }

    /// What the next frame must contain.
    pub fn request(&self) -> Request {
        self.settings.request(Refresh::Throttled)
    }

    /// Replaces the current frame, unless the screen is paused.
    pub fn show(&mut self, frame: Frame) {
        if self.is_paused && self.frame.is_some() {
            return;
        }
        if !self.settings.expanded.is_empty() {
            let exists = |pid: &Pid| frame.snapshot.iter().any(|task| task.pid == *pid);
            self.settings.expanded.retain(exists);
        }
        self.frame = Some(frame);
        self.arrange();
    }

    /// Whether the settings need data that the current frame lacks, and so are waiting for a scan.
    pub fn is_waiting(&self) -> bool {
        self.frame
            .as_ref()
            .is_none_or(|frame| !frame.satisfies(self.request()))
    }

    /// Rebuilds the rows from the current frame, and keeps the cursor on the row that it follows.
    fn arrange(&mut self) {
        let Some(frame) = &self.frame else { return };
        // Until a frame with the data for the new settings arrives, tasks are shown even though
        // some may be missing or out of order. Groups are not shown, because wrong counts would
        // become the baseline for their growth.
        self.listing = if self.settings.by.is_some() && self.is_waiting() {
            Listing::Groups(Vec::new())
        } else {
            self.settings.arrange(frame, &mut self.grouper)
        };
        if let Some(followed) = &self.followed {
            let row =
                (0..self.listing.len()).find(|&row| self.row_id(row).as_ref() == Some(followed));
            self.cursor = row.unwrap_or(self.cursor);
        }
        self.cursor = self.cursor.min(self.listing.len().saturating_sub(1));
    }

    /// What identifies the row at this index, if there is such a row.
    fn row_id(&self, row: usize) -> Option<RowId> {
        let frame = self.frame.as_ref()?;
        Some(match &self.listing {
            Listing::Tasks(rows) => {
                let index = rows.get(row)?.0;
                RowId::Task(
                    frame.task(index).tid,
                    frame.is_process(index) || self.settings.shows_threads,
                )
            }
            Listing::Groups(groups) => RowId::Group(groups.get(row)?.key.clone()),
        })
    }

    /// Moves the cursor to a row, or to the last row if `row` is past it, and follows that row from
    /// now on.
    fn move_to(&mut self, row: usize) {
        self.cursor = row.min(self.listing.len().saturating_sub(1));
        self.followed = self.row_id(self.cursor);
    }

    /// Moves the cursor to the first row, and keeps it there whichever task that row shows.
    fn go_to_top(&mut self) {
        (self.cursor, self.followed) = (0, None);
    }

    /// Handles a key.
    pub fn press(&mut self, key: Key) -> AfterKey {
        self.message = None;
        match (std::mem::take(&mut self.mode), key) {
            (_, Key::Control('c')) => return AfterKey::Quit,
            (mode, Key::Control('l')) => {
                self.mode = mode;
                return AfterKey::Repaint;
            }
            (Mode::Prompting(prompt, text), _) => return self.edit_prompt(prompt, text, key),
            (mode, Key::Pasted(_)) => self.mode = mode,
            (Mode::Help, _) => {}
            (Mode::Confirming(target, signal), Key::Char('y' | 'Y')) => {
                return self.send(&target, signal);
            }
            (Mode::Confirming(..), _) => self.message = Some("Nothing was sent.".into()),
            (Mode::Browsing, Key::Char('q') | Key::Function(10)) => return AfterKey::Quit,
            (Mode::Browsing, Key::Char(' ')) => return AfterKey::Scan,
            (Mode::Browsing, _) => {
                if !self.navigate(key) && self.change_settings(key) {
                    self.arrange();
                }
            }
        }
        AfterKey::Continue
    }

    /// Handles the keys that do not change the rows: those that move the cursor, scroll, pause, or
    /// open a prompt or the help page. Returns whether `key` was one of them.
    fn navigate(&mut self, key: Key) -> bool {
        let mut open_prompt = |prompt, text: &str| self.mode = Mode::Prompting(prompt, text.into());
        match key {
            Key::Char('/' | 'L') => open_prompt(Prompt::Search, ""),
            Key::Char('\\' | 'o') | Key::Function(4) => {
                open_prompt(Prompt::Filter, &self.settings.filter)
            }
            Key::Char('u' | 'U') => open_prompt(Prompt::User, ""),
            Key::Char('d' | 's') => open_prompt(Prompt::Delay, ""),
            Key::Function(3) if self.search.is_empty() => open_prompt(Prompt::Search, ""),
            Key::Char('n' | '&') | Key::Function(3) => self.find_next(self.cursor + 1),
            Key::Char('k') | Key::Function(9) => match self.signal_target() {
                Ok(target) => self.mode = Mode::Prompting(Prompt::Signal(target), String::new()),
                Err(error) => self.message = Some(error.into()),
            },
            Key::Char('h' | '?') | Key::Function(1) => self.mode = Mode::Help,
            Key::Char('p' | 'Z') => self.is_paused ^= self.frame.is_some(),
            Key::Char('1') => self.shows_each_cpu ^= true,
            Key::Up => self.move_to(self.cursor.saturating_sub(1)),
            Key::Down => self.move_to(self.cursor + 1),
            Key::PageUp => self.move_to(self.cursor.saturating_sub(self.page_rows)),
            Key::PageDown => self.move_to(self.cursor + self.page_rows),
            Key::Home => self.go_to_top(),
            Key::End => self.move_to(usize::MAX),
            Key::Left => self.scroll_x = self.scroll_x.saturating_sub(SCROLL_STEP),
            Key::Right => self.scroll_x += SCROLL_STEP,
            _ => return false,
        }
        true
    }

    /// Handles the keys that change the rows. Returns whether `key` was one of them.
    fn change_settings(&mut self, key: Key) -> bool {
        if let Some(saved) = self
            .saved_group_view
            .take_if(|_| matches!(key, Key::Escape | Key::Char('g' | '=')))
        {
            (self.settings, self.selection_title, self.grouper) =
                (saved.settings, saved.selection_title, saved.grouper);
            self.followed = Some(RowId::Group(saved.opened));
            return true;
        }
        let settings = &mut self.settings;
        match key {
            Key::Char('H') => {
                (settings.shows_threads, settings.by) =
                    (!settings.shows_threads || settings.by.is_some(), None)
            }
            Key::Char('V' | 't') | Key::Function(5) => {
                (settings.is_tree, settings.by) = (!settings.is_tree || settings.by.is_some(), None)
            }
            Key::Char('c') => settings.shows_arguments ^= true,
            Key::Char('i') => settings.hides_idle ^= true,
            Key::Char('S') => settings.with_children ^= true,
            Key::Char('g') => {
                let cycle = [None, Some(By::Name), Some(By::User), Some(By::Cgroup), None];
                settings.by = cycle
                    .into_iter()
                    .skip_while(|&by| by != settings.by)
                    .nth(1)
                    .flatten();
                self.go_to_top();
            }
            Key::Char('P') => self.sort_by(&top::CPU, groups::Column::Cpu),
            Key::Char('M') => self.sort_by(&top::RESIDENT, groups::Column::Resident),
            Key::Char('T') => self.sort_by(&top::TIME, groups::Column::Rate),
            Key::Char('N') => self.sort_by(&top::PID, groups::Column::Count),
            Key::Char('<' | ',') => self.step_sort(-1),
            Key::Char('>' | '.') | Key::Function(6) => self.step_sort(1),
            Key::Char('R' | 'I') => {
                *(if settings.by.is_some() {
                    &mut settings.group_order.1
                } else {
                    &mut settings.order.1
                }) ^= true;
                self.go_to_top();
            }
            Key::Enter | Key::Char('+' | '-') => self.expand_row(),
            Key::Char('=') | Key::Escape => {
                if settings.selection.take().is_some() {
                    self.grouper = Grouper::default();
                }
                (settings.hides_idle, self.scroll_x) = (false, 0);
                settings.filter.clear();
                settings.expanded.clear();
            }
            _ => return false,
        }
        true
    }

    /// Sorts tasks by `column`, or groups by `group_column`, whichever are shown. Text sorts in
    /// ascending order, and numbers in descending order.
    fn sort_by(&mut self, column: &'static Column, group_column: groups::Column) {
        match self.settings.by {
            Some(_) => {
                self.settings.group_order = (group_column, group_column == groups::Column::Title)
            }
            None => self.settings.order = (column.order, layout::is_text(column)),
        }
        self.go_to_top();
    }

    /// Sorts by the column that is `step` columns to the right of the current one, wrapping around.
    fn step_sort(&mut self, step: isize) {
        let next = |index: Option<usize>, len: usize| {
            index.map_or(0, |index| (index + len).saturating_add_signed(step) % len)
        };
        let index = groups::COLUMNS
            .iter()
            .position(|column| column.0 == self.settings.group_order.0);
        let group_column = groups::COLUMNS[next(index, groups::COLUMNS.len())].0;
        let index = self
            .columns
            .iter()
            .position(|column| column.order == self.settings.order.0);
        let column = self.columns.get(next(index, self.columns.len()));
        self.sort_by(column.copied().unwrap_or(&top::CPU), group_column);
    }

    /// Shows or hides the threads of the cursor's process, or, in the table of groups, shows the
    /// tasks of the cursor's group.
    fn expand_row(&mut self) {
        let (Some(frame), settings) = (&self.frame, &mut self.settings) else {
            return;
        };
        match &self.listing {
            Listing::Tasks(rows) => {
                let Some(task) = rows.get(self.cursor).map(|row| frame.task(row.0)) else {
                    return;
                };
                if settings.expanded.contains(&task.pid) && !settings.shows_threads {
                    settings.expanded.retain(|&pid| pid != task.pid);
                } else if task.threads > 1 {
                    settings.expanded.retain(|&pid| pid != task.pid);
                    settings.expanded.push(task.pid);
                } else {
                    self.message = Some(format!("Process {} has only one thread.", task.pid));
                    return;
                }
                settings.shows_threads = false;
                self.followed = Some(RowId::Task(Tid(task.pid.0), true));
            }
            Listing::Groups(groups) => {
                let Some(group) = groups.get(self.cursor) else {
                    return;
                };
                let title = format!(
                    "only {} (Esc goes back)",
                    groups::title(group, frame.context.locale.charset)
                );
                self.saved_group_view = Some(SavedGroupView {
                    settings: settings.clone(),
                    selection_title: std::mem::replace(&mut self.selection_title, title),
                    grouper: std::mem::take(&mut self.grouper),
                    opened: group.key.clone(),
                });
                let (group, fields) = (
                    group.clone(),
                    settings.by.map(By::fields).unwrap_or_default(),
                );
                (settings.by, settings.shows_threads) = (None, group.pid().is_some());
                settings.filter.clear();
                settings.selection = Some(Selection {
                    rules: vec![Rule::predicate(fields, move |task| group.contains(task))],
                    ..Selection::default()
                });
                self.go_to_top();
            }
        }
    }

    /// Moves the cursor to the first row from `start` on that contains the search text, wrapping
    /// around.
    fn find_next(&mut self, start: usize) {
        let Some(frame) = self.frame.as_ref().filter(|_| !self.search.is_empty()) else {
            return;
        };
        let (mut printer, mut buffer, len) =
            (Printer::new(&frame.context), Vec::new(), self.listing.len());
        let found = (start..start + len)
            .map(|row| row % len)
            .find(|&row| match &self.listing {
                Listing::Tasks(rows) => self.settings.matches_text(
                    &self.search,
                    &frame.task(rows[row].0),
                    &mut printer,
                    &mut buffer,
                ),
                Listing::Groups(groups) => groups::matches_text(&groups[row], &self.search),
            });
        match found {
            Some(row) => self.move_to(row),
            None => self.message = Some("No row has that.".into()),
        }
    }

    /// Handles a key at a prompt. A search or a filter takes effect as it is typed.
    fn edit_prompt(&mut self, prompt: Prompt, mut text: String, key: Key) -> AfterKey {
        match key {
            Key::Char(character) | Key::Pasted(character) => text.push(character),
            Key::Backspace => drop(text.pop()),
            Key::Control('u') | Key::Escape => text.clear(),
            Key::Enter => {
                return self
                    .submit_prompt(prompt, text.trim())
                    .unwrap_or_else(|error| {
                        self.message = Some(error);
                        AfterKey::Continue
                    });
            }
            _ => {}
        }
        match (&prompt, key) {
            (Prompt::Search, Key::Function(3) | Key::Down) => self.find_next(self.cursor + 1),
            (Prompt::Search, _) => {
                self.search = text.to_lowercase();
                self.find_next(self.cursor);
            }
            (Prompt::Filter, _) => {
                self.settings.filter = text.to_lowercase();
                self.arrange();
            }
            _ => {}
        }
        if key != Key::Escape {
            self.mode = Mode::Prompting(prompt, text);
        }
        AfterKey::Continue
    }

    /// Acts on the text of a prompt when Enter is pressed.
    fn submit_prompt(&mut self, prompt: Prompt, text: &str) -> Result<AfterKey, String> {
        match prompt {
            Prompt::Search | Prompt::Filter => {}
            Prompt::User => {
                self.settings.selection = select_user(
                    &self.origin,
                    text.as_bytes(),
                    &[select::Attribute::EffectiveUser],
                )?;
                // Reset the baseline for growth, because selecting other tasks changes the groups'
                // sizes.
                (self.selection_title, self.grouper, self.saved_group_view) =
                    (format!("user {text}"), Grouper::default(), None);
                self.arrange();
            }
            Prompt::Delay if text.is_empty() => {}
            Prompt::Delay => {
                self.delay = arguments::seconds(text)?;
                return Ok(AfterKey::Scan);
            }
            Prompt::Signal(target) => {
                let signal = if text.is_empty() {
                    Signal::TERM
                } else {
                    Signal::parse(text)?
                };
                self.mode = Mode::Confirming(target, signal);
            }
        }
        Ok(AfterKey::Continue)
    }

    /// The process to signal for the cursor's row. For a thread's row, that is the thread's
    /// process.
    fn signal_target(&self) -> Result<SignalTarget, &'static str> {
        if self.settings.is_secure {
            return Err("No signals are sent in secure mode, which -s or /etc/toprc sets.");
        }
        if !self.origin.is_real_procfs() {
            return Err("These tasks are not the running kernel's, so no signal can reach them.");
        }
        let (Some(frame), Listing::Tasks(rows)) = (&self.frame, &self.listing) else {
            return Err("Choose a process: Enter shows those of a group.");
        };
        let row = rows
            .get(self.cursor)
            .ok_or("There is no process to signal.")?
            .0;
        // `row` is an index of a record, and a process's record precedes those of its threads.
        let process = (0..=row)
            .rev()
            .find(|&index| frame.is_process(index))
            .map(|index| frame.task(index));
        let process = process
            .filter(|process| process.pid == frame.task(row).pid)
            .ok_or("That process has ended.")?;
        Ok(SignalTarget {
            pid: process.pid,
            started: process.started,
            title: format!(
                "process {} ({})",
                process.pid,
                sanitize(process.name, frame.context.locale.charset)
            ),
        })
    }

    /// Sends the signal if the process is still the one that was chosen, and reports the outcome.
    fn send(&mut self, target: &SignalTarget, signal: Signal) -> AfterKey {
        let opened = Target::open_if_started_at(&self.origin, target.pid, target.started);
        self.message = Some(
            match opened.and_then(|process| process.send(&self.origin, signal, None)) {
                Ok(()) => format!("Sent {signal} to {}.", target.title),
                Err(Errno::SRCH) => format!("Nothing was sent: {} has ended.", target.title),
                Err(errno) => format!("Cannot signal {}: {}", target.title, io::Error::from(errno)),
            },
        );
        AfterKey::Scan
    }
}
