//! What the screen shows, and what each key does to it.

use std::io;
use std::time::Duration;

use rustix::io::Errno;
use throng_scan::{Pid, Ticks, Tid};

use super::keys::Key;
use super::theme::Theme;
use crate::arguments;
use crate::columns::Printer;
use crate::origin::Origin;
use crate::select::{self, Selection};
use crate::signal::{Signal, Target};
use crate::text::clean;
use crate::top::cells::Column;
use crate::top::groups::{self, By, Grouper};
use crate::top::options::{Options, of_user};
use crate::top::sample::{Frame, Upkeep, Wants};
use crate::top::view::{Listing, View};

/// How far the command moves sideways for a key, in characters.
const SIDESTEP: usize = 8;

/// What the main loop is to do after a key.
pub enum Flow {
    Stay,
    Scan,
    Repaint,
    Quit,
}

/// A process, as it was when the user chose it.
#[derive(Clone)]
pub struct Victim {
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
    Signal(Victim),
}

#[derive(Clone, Default)]
pub enum Mode {
    #[default]
    Browsing,
    Helping,
    Asking(Question, String),
    Confirming(Victim, Signal),
}

/// What a row is of, from one frame to the next.
#[derive(PartialEq)]
enum Identity {
    /// With whether the row is its process's.
    Task(Tid, bool),
    Group(groups::Key),
}

/// The groups, as they were when one of them was opened.
struct Outside {
    view: View,
    selection_title: String,
    grouper: Grouper,
    opened: groups::Key,
}

pub struct Viewer {
    pub view: View,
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
    pub columns: Vec<Column>,
    /// Once the user has moved it, the cursor stays with its task.
    followed: Option<Identity>,
    search: String,
    grouper: Grouper,
    outside: Option<Outside>,
    origin: Origin,
    is_secure: bool,
}

impl Viewer {
    pub fn new(options: &Options, origin: &Origin, view: View) -> Self {
        Self {
            selection_title: "by user".into(),
            view,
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
            outside: None,
            origin: origin.clone(),
            is_secure: options.secure_mode,
        }
    }

    pub fn wants(&self) -> Wants {
        self.view.wants(Upkeep::Thrifty)
    }

    pub fn show(&mut self, frame: Frame) {
        if self.is_paused && self.frame.is_some() {
            return;
        }
        if !self.view.expanded.is_empty() {
            let is_there = |pid: &Pid| frame.snapshot.iter().any(|task| task.pid == *pid);
            self.view.expanded.retain(is_there);
        }
        self.frame = Some(frame);
        self.arrange();
    }

    /// Whether the frame lacks something that the view needs, so that the rows must wait for the next.
    pub fn is_waiting(&self) -> bool {
        self.frame
            .as_ref()
            .is_none_or(|frame| !frame.satisfies(self.wants()))
    }

    fn arrange(&mut self) {
        let Some(frame) = &self.frame else { return };
        // Tasks can be shown meanwhile, if not all of them or not in order. Groups would start from false counts.
        self.listing = if self.view.by.is_some() && self.is_waiting() {
            Listing::Groups(Vec::new())
        } else {
            self.view.arrange(frame, &mut self.grouper)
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
                    frame.is_process(index) || self.view.shows_threads,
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
            (Mode::Confirming(victim, signal), Key::Char('y' | 'Y')) => {
                return self.send(&victim, signal);
            }
            (Mode::Confirming(..), _) => self.message = Some("Nothing was sent.".into()),
            (Mode::Browsing, Key::Char('q') | Key::Function(10)) => return Flow::Quit,
            (Mode::Browsing, Key::Char(' ')) => return Flow::Scan,
            (Mode::Browsing, _) => {
                if !self.navigate(key) && self.change_view(key) {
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
            Key::Char('\\' | 'o') | Key::Function(4) => ask(Question::Filter, &self.view.filter),
            Key::Char('u' | 'U') => ask(Question::User, ""),
            Key::Char('d' | 's') => ask(Question::Delay, ""),
            Key::Function(3) if self.search.is_empty() => ask(Question::Search, ""),
            Key::Char('n' | '&') | Key::Function(3) => self.find(self.cursor + 1),
            Key::Char('k') | Key::Function(9) => match self.victim() {
                Ok(victim) => self.mode = Mode::Asking(Question::Signal(victim), String::new()),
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
            Key::Left => self.left = self.left.saturating_sub(SIDESTEP),
            Key::Right => self.left += SIDESTEP,
            _ => return false,
        }
        true
    }

    /// The keys that change the rows. Returns whether it was one.
    fn change_view(&mut self, key: Key) -> bool {
        if let Some(outside) = self
            .outside
            .take_if(|_| matches!(key, Key::Escape | Key::Char('g' | '=')))
        {
            (self.view, self.selection_title, self.grouper) =
                (outside.view, outside.selection_title, outside.grouper);
            self.followed = Some(Identity::Group(outside.opened));
            return true;
        }
        let view = &mut self.view;
        match key {
            Key::Char('H') => {
                (view.shows_threads, view.by) = (!view.shows_threads || view.by.is_some(), None)
            }
            Key::Char('V' | 't') | Key::Function(5) => {
                (view.is_tree, view.by) = (!view.is_tree || view.by.is_some(), None)
            }
            Key::Char('c') => view.shows_arguments ^= true,
            Key::Char('i') => view.hides_idle ^= true,
            Key::Char('S') => view.with_children ^= true,
            Key::Char('g') => {
                let cycle = [None, Some(By::Name), Some(By::User), Some(By::Cgroup), None];
                view.by = cycle
                    .into_iter()
                    .skip_while(|&by| by != view.by)
                    .nth(1)
                    .flatten();
                self.go_to_top();
            }
            Key::Char('P') => self.sort_by(Column::Cpu, groups::Column::Cpu),
            Key::Char('M') => self.sort_by(Column::Resident, groups::Column::Resident),
            Key::Char('T') => self.sort_by(Column::Time, groups::Column::Rate),
            Key::Char('N') => self.sort_by(Column::Pid, groups::Column::Count),
            Key::Char('<' | ',') => self.step_sort(-1),
            Key::Char('>' | '.') | Key::Function(6) => self.step_sort(1),
            Key::Char('R' | 'I') => {
                *(if view.by.is_some() {
                    &mut view.group_order.1
                } else {
                    &mut view.order.1
                }) ^= true;
                self.go_to_top();
            }
            Key::Enter | Key::Char('+' | '-') => self.open(),
            Key::Char('=') | Key::Escape => {
                if view.selection.take().is_some() {
                    self.grouper = Grouper::default();
                }
                (view.hides_idle, self.left) = (false, 0);
                view.filter.clear();
                view.expanded.clear();
            }
            _ => return false,
        }
        true
    }

    fn sort_by(&mut self, column: Column, of_groups: groups::Column) {
        match self.view.by {
            Some(_) => self.view.group_order = (of_groups, of_groups == groups::Column::Title),
            None => self.view.order = (column.facts().2, column.is_left()),
        }
        self.go_to_top();
    }

    fn step_sort(&mut self, step: isize) {
        let next = |place: Option<usize>, len: usize| {
            place.map_or(0, |place| (place + len).saturating_add_signed(step) % len)
        };
        let place = groups::COLUMNS
            .iter()
            .position(|column| column.0 == self.view.group_order.0);
        let of_groups = groups::COLUMNS[next(place, groups::COLUMNS.len())].0;
        let place = self
            .columns
            .iter()
            .position(|column| column.facts().2 == self.view.order.0);
        let column = self.columns.get(next(place, self.columns.len()));
        self.sort_by(column.copied().unwrap_or(Column::Cpu), of_groups);
    }

    /// Shows or hides the threads of the cursor's process, or shows the tasks of its group.
    fn open(&mut self) {
        let (Some(frame), view) = (&self.frame, &mut self.view) else {
            return;
        };
        match &self.listing {
            Listing::Tasks(rows) => {
                let Some(task) = rows.get(self.cursor).map(|row| frame.task(row.0)) else {
                    return;
                };
                if view.expanded.contains(&task.pid) && !view.shows_threads {
                    view.expanded.retain(|&pid| pid != task.pid);
                } else if task.threads > 1 {
                    view.expanded.retain(|&pid| pid != task.pid);
                    view.expanded.push(task.pid);
                } else {
                    self.message = Some(format!("Process {} has only one thread.", task.pid));
                    return;
                }
                view.shows_threads = false;
                self.followed = Some(Identity::Task(Tid(task.pid.0), true));
            }
            Listing::Groups(groups) => {
                let Some(group) = groups.get(self.cursor) else {
                    return;
                };
                let title = format!(
                    "only {} (Esc goes back)",
                    group.title(frame.context.charset)
                );
                self.outside = Some(Outside {
                    view: view.clone(),
                    selection_title: std::mem::replace(&mut self.selection_title, title),
                    grouper: std::mem::take(&mut self.grouper),
                    opened: group.key.clone(),
                });
                (view.by, view.shows_threads) = (None, group.pid().is_some());
                view.filter.clear();
                view.selection = Some(Selection {
                    rules: vec![group.rule()],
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
                Listing::Tasks(rows) => self.view.holds(
                    &self.search,
                    &frame.task(rows[row].0),
                    &mut printer,
                    &mut buffer,
                ),
                Listing::Groups(groups) => groups[row].holds(&self.search),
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
                self.view.filter = text.to_lowercase();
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
                self.view.selection = of_user(text.as_bytes(), &[select::Key::EffectiveUser])?;
                // Groups of other tasks have another size, which is no growth.
                (self.selection_title, self.grouper, self.outside) =
                    (format!("user {text}"), Grouper::default(), None);
                self.arrange();
            }
            Question::Delay if text.is_empty() => {}
            Question::Delay => {
                self.delay = arguments::seconds(text)?;
                return Ok(Flow::Scan);
            }
            Question::Signal(victim) => {
                let signal = if text.is_empty() {
                    Signal::TERM
                } else {
                    Signal::parse(text)?
                };
                self.mode = Mode::Confirming(victim, signal);
            }
        }
        Ok(Flow::Stay)
    }

    /// The process of the cursor's row. A signal to a thread is one to its process.
    fn victim(&self) -> Result<Victim, &'static str> {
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
        Ok(Victim {
            pid: process.pid,
            started: process.started,
            title: format!(
                "process {} ({})",
                process.pid,
                clean(process.name, frame.context.charset)
            ),
        })
    }

    fn send(&mut self, victim: &Victim, signal: Signal) -> Flow {
        let target = Target::hold_since(&self.origin, victim.pid, victim.started);
        self.message = Some(
            match target.and_then(|target| target.send(&self.origin, signal, None)) {
                Ok(()) => format!("Sent {signal} to {}.", victim.title),
                Err(Errno::SRCH) => format!("Nothing was sent: {} has ended.", victim.title),
                Err(errno) => format!("Cannot signal {}: {}", victim.title, io::Error::from(errno)),
            },
        );
        Flow::Scan
    }
}
