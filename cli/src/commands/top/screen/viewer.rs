//! What the screen shows, and what each key does to it.

use std::io;
use std::time::Duration;

use rustix::io::Errno;
use throng_analysis::groups::{By, Grouper, Key as GroupKey};
use throng_scan::{Pid, Ticks, Tid};

use super::keys::Key;
use super::theme::Theme;
use crate::commands::top::cells;
use crate::commands::top::groups;
use crate::commands::top::options::{Options, of_user};
use crate::commands::top::sample::{Frame, Refresh, Request};
use crate::commands::top::settings::{Listing, Settings};
use crate::view::arguments;
use crate::view::columns::{Column, Printer, top};
use crate::view::origin::Origin;
use crate::view::select::{self, Rule, Selection};
use crate::view::signal::{Signal, Target};
use crate::view::text::clean;

/// How far the command moves sideways for a key, in characters.
const SCROLL_STEP: usize = 8;

/// What the main loop is to do after a key.
pub enum Flow {
    Stay,
    Scan,
    Repaint,
    Quit,
}

/// A process, as it was when the user chose it.
#[derive(Clone)]
pub struct Recipient {
    pid: Pid,
    started: Ticks,
    /// Its number and name.
    pub title: String,
}

#[derive(Clone)]
pub enum Question {
    Search,
    Filter,
    User,
    Delay,
    Signal(Recipient),
}

#[derive(Clone, Default)]
pub enum Mode {
    #[default]
    Browsing,
    Helping,
    Asking(Question, String),
    Confirming(Recipient, Signal),
}

/// What a row is of, from one frame to the next.
#[derive(PartialEq)]
enum Identity {
    /// With whether the row is its process's.
    Task(Tid, bool),
    Group(GroupKey),
}

/// The groups, as they were when one of them was opened.
struct GroupScreen {
    settings: Settings,
    selection_title: String,
    grouper: Grouper,
    opened: GroupKey,
}

pub struct Viewer {
    pub settings: Settings,
    pub frame: Option<Frame>,
    pub listing: Listing,
    pub mode: Mode,
    pub theme: Theme,
    pub delay: Duration,
    pub is_paused: bool,
    pub shows_each_cpu: bool,
    /// A line for the user, until the next key.
    pub message: Option<String>,
    /// What the selection is, in words.
    pub selection_title: String,
    pub cursor: usize,
    /// The first row and character in sight, how many rows are, and the columns. Drawing sets the last two.
    pub top: usize,
    pub left: usize,
    pub page: usize,
    pub columns: Vec<&'static Column>,
    /// Once the user has moved it, the cursor stays with its task.
    followed: Option<Identity>,
    search: String,
    grouper: Grouper,
    group_screen: Option<GroupScreen>,
    origin: Origin,
    is_secure: bool,
}

impl Viewer {
    pub fn new(options: &Options, origin: &Origin, settings: Settings) -> Self {
        Self {
            selection_title: "by user".into(),
            settings,
            frame: None,
            listing: Listing::Tasks(Vec::new()),
            mode: Mode::Browsing,
            theme: Theme::of_environment(),
            delay: options.delay(),
            is_paused: false,
            shows_each_cpu: options.single_cpu_toggle,
            message: None,
            cursor: 0,
            top: 0,
            left: 0,
            page: 1,
            columns: Vec::new(),
            followed: None,
            search: String::new(),
            grouper: Grouper::default(),
            group_screen: None,
            origin: origin.clone(),
            is_secure: options.secure_mode,
        }
    }

    pub fn request(&self) -> Request {
        self.settings.request(Refresh::Throttled)
    }

    pub fn show(&mut self, frame: Frame) {
        if self.is_paused && self.frame.is_some() {
            return;
        }
        if !self.settings.expanded.is_empty() {
            let is_there = |pid: &Pid| frame.snapshot.iter().any(|task| task.pid == *pid);
            self.settings.expanded.retain(is_there);
        }
        self.frame = Some(frame);
        self.arrange();
    }

    /// Whether the frame lacks something that the view needs, so that the rows must wait for the next.
    pub fn is_waiting(&self) -> bool {
        self.frame
            .as_ref()
            .is_none_or(|frame| !frame.satisfies(self.request()))
    }

    fn arrange(&mut self) {
        let Some(frame) = &self.frame else { return };
        // Tasks can be shown meanwhile, if not all of them or not in order. Groups would start from false counts.
        self.listing = if self.settings.by.is_some() && self.is_waiting() {
            Listing::Groups(Vec::new())
        } else {
            self.settings.arrange(frame, &mut self.grouper)
        };
        if let Some(followed) = &self.followed {
            let row =
                (0..self.listing.len()).find(|&row| self.identity(row).as_ref() == Some(followed));
            self.cursor = row.unwrap_or(self.cursor);
        }
        self.cursor = self.cursor.min(self.listing.len().saturating_sub(1));
    }

    fn identity(&self, row: usize) -> Option<Identity> {
        let frame = self.frame.as_ref()?;
        Some(match &self.listing {
            Listing::Tasks(rows) => {
                let index = rows.get(row)?.0;
                Identity::Task(
                    frame.task(index).tid,
                    frame.is_process(index) || self.settings.shows_threads,
                )
            }
            Listing::Groups(groups) => Identity::Group(groups.get(row)?.key.clone()),
        })
    }

    fn move_to(&mut self, row: usize) {
        self.cursor = row.min(self.listing.len().saturating_sub(1));
        self.followed = self.identity(self.cursor);
    }

    fn go_to_top(&mut self) {
        (self.cursor, self.followed) = (0, None);
    }

    pub fn press(&mut self, key: Key) -> Flow {
        self.message = None;
        match (std::mem::take(&mut self.mode), key) {
            (_, Key::Control('c')) => return Flow::Quit,
            (mode, Key::Control('l')) => {
                self.mode = mode;
                return Flow::Repaint;
            }
            (Mode::Asking(question, text), _) => return self.edit(question, text, key),
            (mode, Key::Pasted(_)) => self.mode = mode,
            (Mode::Helping, _) => {}
            (Mode::Confirming(recipient, signal), Key::Char('y' | 'Y')) => {
                return self.send(&recipient, signal);
            }
            (Mode::Confirming(..), _) => self.message = Some("Nothing was sent.".into()),
            (Mode::Browsing, Key::Char('q') | Key::Function(10)) => return Flow::Quit,
            (Mode::Browsing, Key::Char(' ')) => return Flow::Scan,
            (Mode::Browsing, _) => {
                if !self.navigate(key) && self.change_settings(key) {
                    self.arrange();
                }
            }
        }
        Flow::Stay
    }

    /// The keys that leave the rows as they are. Returns whether it was one.
    fn navigate(&mut self, key: Key) -> bool {
        let mut ask = |question, text: &str| self.mode = Mode::Asking(question, text.into());
        match key {
            Key::Char('/' | 'L') => ask(Question::Search, ""),
            Key::Char('\\' | 'o') | Key::Function(4) => {
                ask(Question::Filter, &self.settings.filter)
            }
            Key::Char('u' | 'U') => ask(Question::User, ""),
            Key::Char('d' | 's') => ask(Question::Delay, ""),
            Key::Function(3) if self.search.is_empty() => ask(Question::Search, ""),
            Key::Char('n' | '&') | Key::Function(3) => self.find(self.cursor + 1),
            Key::Char('k') | Key::Function(9) => match self.recipient() {
                Ok(recipient) => {
                    self.mode = Mode::Asking(Question::Signal(recipient), String::new())
                }
                Err(cause) => self.message = Some(cause.into()),
            },
            Key::Char('h' | '?') | Key::Function(1) => self.mode = Mode::Helping,
            Key::Char('p' | 'Z') => self.is_paused ^= self.frame.is_some(),
            Key::Char('1') => self.shows_each_cpu ^= true,
            Key::Up => self.move_to(self.cursor.saturating_sub(1)),
            Key::Down => self.move_to(self.cursor + 1),
            Key::PageUp => self.move_to(self.cursor.saturating_sub(self.page)),
            Key::PageDown => self.move_to(self.cursor + self.page),
            Key::Home => self.go_to_top(),
            Key::End => self.move_to(usize::MAX),
            Key::Left => self.left = self.left.saturating_sub(SCROLL_STEP),
            Key::Right => self.left += SCROLL_STEP,
            _ => return false,
        }
        true
    }

    /// The keys that change the rows. Returns whether it was one.
    fn change_settings(&mut self, key: Key) -> bool {
        if let Some(group_screen) = self
            .group_screen
            .take_if(|_| matches!(key, Key::Escape | Key::Char('g' | '=')))
        {
            (self.settings, self.selection_title, self.grouper) = (
                group_screen.settings,
                group_screen.selection_title,
                group_screen.grouper,
            );
            self.followed = Some(Identity::Group(group_screen.opened));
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
            Key::Enter | Key::Char('+' | '-') => self.open(),
            Key::Char('=') | Key::Escape => {
                if settings.selection.take().is_some() {
                    self.grouper = Grouper::default();
                }
                (settings.hides_idle, self.left) = (false, 0);
                settings.filter.clear();
                settings.expanded.clear();
            }
            _ => return false,
        }
        true
    }

    fn sort_by(&mut self, column: &'static Column, of_groups: groups::Column) {
        match self.settings.by {
            Some(_) => self.settings.group_order = (of_groups, of_groups == groups::Column::Title),
            None => self.settings.order = (column.order, cells::is_left(column)),
        }
        self.go_to_top();
    }

    fn step_sort(&mut self, step: isize) {
        let next = |place: Option<usize>, len: usize| {
            place.map_or(0, |place| (place + len).saturating_add_signed(step) % len)
        };
        let place = groups::COLUMNS
            .iter()
            .position(|column| column.0 == self.settings.group_order.0);
        let of_groups = groups::COLUMNS[next(place, groups::COLUMNS.len())].0;
        let place = self
            .columns
            .iter()
            .position(|column| column.order == self.settings.order.0);
        let column = self.columns.get(next(place, self.columns.len()));
        self.sort_by(column.copied().unwrap_or(&top::CPU), of_groups);
    }

    /// Shows or hides the threads of the cursor's process, or shows the tasks of its group.
    fn open(&mut self) {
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
                self.followed = Some(Identity::Task(Tid(task.pid.0), true));
            }
            Listing::Groups(groups) => {
                let Some(group) = groups.get(self.cursor) else {
                    return;
                };
                let title = format!(
                    "only {} (Esc goes back)",
                    groups::title(group, frame.context.locale.charset)
                );
                self.group_screen = Some(GroupScreen {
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

    /// Moves to the first row from `start` on that holds the search, going round.
    fn find(&mut self, start: usize) {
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

    fn edit(&mut self, question: Question, mut text: String, key: Key) -> Flow {
        match key {
            Key::Char(character) | Key::Pasted(character) => text.push(character),
            Key::Backspace => drop(text.pop()),
            Key::Control('u') | Key::Escape => text.clear(),
            Key::Enter => {
                return self.accept(question, text.trim()).unwrap_or_else(|cause| {
                    self.message = Some(cause);
                    Flow::Stay
                });
            }
            _ => {}
        }
        match (&question, key) {
            (Question::Search, Key::Function(3) | Key::Down) => self.find(self.cursor + 1),
            (Question::Search, _) => {
                self.search = text.to_lowercase();
                self.find(self.cursor);
            }
            (Question::Filter, _) => {
                self.settings.filter = text.to_lowercase();
                self.arrange();
            }
            _ => {}
        }
        if key != Key::Escape {
            self.mode = Mode::Asking(question, text);
        }
        Flow::Stay
    }

    fn accept(&mut self, question: Question, text: &str) -> Result<Flow, String> {
        match question {
            Question::Search | Question::Filter => {}
            Question::User => {
                self.settings.selection =
                    of_user(&self.origin, text.as_bytes(), &[select::Key::EffectiveUser])?;
                // Groups of other tasks have another size, which is no growth.
                (self.selection_title, self.grouper, self.group_screen) =
                    (format!("user {text}"), Grouper::default(), None);
                self.arrange();
            }
            Question::Delay if text.is_empty() => {}
            Question::Delay => {
                self.delay = arguments::seconds(text)?;
                return Ok(Flow::Scan);
            }
            Question::Signal(recipient) => {
                let signal = if text.is_empty() {
                    Signal::TERM
                } else {
                    Signal::parse(text)?
                };
                self.mode = Mode::Confirming(recipient, signal);
            }
        }
        Ok(Flow::Stay)
    }

    /// The process of the cursor's row. A signal to a thread is one to its process.
    fn recipient(&self) -> Result<Recipient, &'static str> {
        if self.is_secure {
            return Err("No signals are sent under -s.");
        }
        if !self.origin.is_live() {
            return Err("These tasks are not the running kernel's, so no signal can reach them.");
        }
        let (Some(frame), Listing::Tasks(rows)) = (&self.frame, &self.listing) else {
            return Err("Choose a process: Enter shows those of a group.");
        };
        let row = rows
            .get(self.cursor)
            .ok_or("There is no process to signal.")?
            .0;
        let process = (0..=row)
            .rev()
            .find(|&index| frame.is_process(index))
            .map(|index| frame.task(index));
        let process = process
            .filter(|process| process.pid == frame.task(row).pid)
            .ok_or("That process has ended.")?;
        Ok(Recipient {
            pid: process.pid,
            started: process.started,
            title: format!(
                "process {} ({})",
                process.pid,
                clean(process.name, frame.context.locale.charset)
            ),
        })
    }

    fn send(&mut self, recipient: &Recipient, signal: Signal) -> Flow {
        let target = Target::open_if_started_at(&self.origin, recipient.pid, recipient.started);
        self.message = Some(
            match target.and_then(|target| target.send(&self.origin, signal, None)) {
                Ok(()) => format!("Sent {signal} to {}.", recipient.title),
                Err(Errno::SRCH) => format!("Nothing was sent: {} has ended.", recipient.title),
                Err(errno) => format!(
                    "Cannot signal {}: {}",
                    recipient.title,
                    io::Error::from(errno)
                ),
            },
        );
        Flow::Scan
    }
}
