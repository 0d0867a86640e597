//! The state of the interactive screen, and how each key changes it.

mod act;
mod browse;
mod fold;
mod prompt;
mod search;
mod seek;

use throng_analysis::groups::{Grouper, Key as GroupKey};
use throng_scan::{Fields, Tid};

use super::chooser::Chooser;
use super::keys::Key;
use super::theme::Theme;
use super::timeline::Timeline;
use crate::commands::top::details::{Details, TaskId};
use crate::commands::top::rows::Listing;
use crate::commands::top::sample::{Frame, Refresh, Request};
use crate::commands::top::settings::Settings;
use crate::view::columns::Column;
use crate::view::locale::Charset;
use crate::view::origin::Origin;
use crate::view::signal::Signal;
pub use act::Chosen;
use browse::SavedGroupView;
pub use prompt::Prompt;
use search::Search;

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
    Confirming(Chosen, Signal),
    /// The page on which columns are chosen.
    Choosing(Chooser),
}

/// Identifies a row across frames, so that the cursor can follow it.
#[derive(PartialEq)]
enum RowId {
    /// A TID, and a flag that is false only for a thread that Enter has shown beneath its process.
    /// The flag tells the main thread's row from the process's row, which has the same ID.
    Task(Tid, bool),
    Group(GroupKey),
}

/// Everything that the screen shows.
pub struct Viewer {
    pub settings: Settings,
    pub frame: Option<Frame>,
    pub listing: Listing,
    pub mode: Mode,
    pub theme: Theme,
    pub is_paused: bool,
    /// It is `None` unless the origin is a recording.
    pub timeline: Option<Timeline>,
    /// The last reading for the pane of details. It may be of a task that the cursor has left.
    pub details: Option<Details>,
    /// Whether a frame has arrived since that reading.
    details_are_old: bool,
    /// Whether the next scan must read everything afresh, as after Space or a renice.
    rereads_all: bool,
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
    /// The visible columns of tasks. Drawing sets them.
    pub columns: Vec<&'static Column>,
    /// The row that the cursor follows from frame to frame, once the user has moved it.
    followed: Option<RowId>,
    search: Search,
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
            is_paused: false,
            timeline: origin.recorded().map(|it| Timeline::new(it.sample)),
            details: None,
            details_are_old: false,
            rereads_all: false,
            message: None,
            cursor: 0,
            first_row: 0,
            scroll_x: 0,
            page_rows: 1,
            columns: Vec::new(),
            followed: None,
            search: Search::default(),
            grouper: Grouper::default(),
            saved_group_view: None,
            origin: origin.clone(),
            settings,
        }
    }

    pub fn charset(&self) -> Charset {
        (self.frame.as_ref()).map_or(Charset::Ascii, |frame| frame.context.locale.charset)
    }

    /// What a frame must contain.
    fn request(&self) -> Request {
        let mut request = self.settings.request(Refresh::Throttled);
        if self.is_searching_tasks() {
            request.fields |= Fields::CMDLINE;
        }
        request
    }

    /// The request for a scan that is about to start.
    pub fn next_request(&mut self) -> Request {
        let mut request = self.request();
        if std::mem::take(&mut self.rereads_all) {
            (request.rereads_all, request.threads, request.limit) =
                (true, Refresh::Always, Refresh::Always);
        }
        request
    }

    /// Replaces the current frame, unless the screen is paused.
    pub fn show(&mut self, frame: Frame) {
        if self.is_paused && self.frame.is_some() {
            return;
        }
        (self.settings.expanded).retain(|&pid| frame.find_process(pid).is_some());
        self.origin = frame.context.origin.clone();
        (self.frame, self.details_are_old) = (Some(frame), true);
        self.arrange();
        if let Some(skip) = self.search.pending {
            self.find(skip);
        }
    }

    /// The task of the cursor's row.
    pub fn cursor_task(&self) -> Option<TaskId> {
        let (Some(frame), Listing::Tasks(rows)) = (&self.frame, &self.listing) else {
            return None;
        };
        Some(TaskId::of(&frame.task(rows.get(self.cursor)?.index)))
    }

    /// The task that the pane of details needs a new reading of, if any.
    pub fn wanted_details(&self) -> Option<TaskId> {
        let id = self.settings.shows_details.then(|| self.cursor_task())??;
        let is_current = (self.details.as_ref()).is_some_and(|details| details.id == id);
        (self.details_are_old || !is_current).then_some(id)
    }

    pub fn show_details(&mut self, details: Details) {
        (self.details, self.details_are_old) = (Some(details), false);
    }

    /// Whether the settings need data that the current frame lacks, and so are waiting for a scan.
    pub fn is_waiting(&self) -> bool {
        self.frame
            .as_ref()
            .is_none_or(|frame| !frame.satisfies(&self.request()))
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
            Listing::new(&self.settings, frame, &mut self.grouper)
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
            Listing::Tasks(rows) => self.task_row_id(frame, rows.get(row)?.index),
            Listing::Groups(groups) => RowId::Group(groups.get(row)?.key.clone()),
        })
    }

    fn task_row_id(&self, frame: &Frame, index: u32) -> RowId {
        let is_primary = frame.is_process(index) || self.settings.shows_threads;
        RowId::Task(frame.task(index).tid, is_primary)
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
            (Mode::Choosing(_), Key::Escape | Key::Function(2 | 10)) => {}
            (Mode::Choosing(mut chooser), _) => {
                let result = chooser.press(key, self.page_rows, &mut self.settings, &self.origin);
                (self.mode, self.message) = (Mode::Choosing(chooser), result.err());
                self.arrange();
            }
            (mode, Key::Pasted(_)) => self.mode = mode,
            (Mode::Help, _) => {}
            (Mode::Confirming(target, signal), Key::Char('y' | 'Y')) => {
                return self.send(&target, signal);
            }
            (Mode::Confirming(..), _) => self.message = Some("Nothing was sent.".into()),
            (Mode::Browsing, Key::Char('q') | Key::Function(10)) => return AfterKey::Quit,
            (Mode::Browsing, _) if self.seek(key) => {}
            (Mode::Browsing, Key::Char(' ')) => {
                self.rereads_all = true;
                return AfterKey::Scan;
            }
            (Mode::Browsing, _) => {
                if !self.navigate(key) && self.change_settings(key) {
                    self.arrange();
                }
            }
        }
        AfterKey::Continue
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::commands::top::sample::Sampler;
    use crate::view::locale::Locale;

    #[test]
    fn the_table_is_scanned_for_more_only_while_something_needs_it() {
        let (origin, charset) = (Origin::local(), Charset::Ascii);
        let pids = [throng_scan::Pid(std::process::id())];
        let mut sampler = Sampler::new(&origin, &pids, Duration::ZERO, Locale { charset });
        let mut viewer = Viewer::new(&origin, Settings::default());
        let mut after = |keys: &str| {
            for key in keys.chars() {
                viewer.press(match key {
                    '\r' => Key::Enter,
                    '\x1b' => Key::Escape,
                    _ => Key::Char(key),
                });
            }
            let request = viewer.next_request();
            viewer.show(sampler.take(request.clone()).unwrap());
            request
        };
        let usual = after("");
        let cheap = Fields::STAT | Fields::STATM | Fields::EFFECTIVE_USER;
        assert!(cheap.contains(usual.fields) && usual.counters.is_empty() && !usual.has_cgroups);
        assert_eq!(after("D"), usual);
        assert_eq!(after("/x\r").fields, usual.fields | Fields::CMDLINE);
        assert_eq!(after(""), usual);
        assert_eq!(after("frbytes/s ").fields, usual.fields | Fields::IO);
        assert_eq!(after(" \x1b"), usual);
    }
}
