//! The keys that act on the table.

use throng_analysis::groups::{By, Grouper, Key as GroupKey};
use throng_scan::Tid;

use super::{Mode, Prompt, RowId, Viewer};
use crate::commands::top::groups::{self, GROUPINGS};
use crate::commands::top::layout;
use crate::commands::top::rows::Listing;
use crate::commands::top::screen::chooser::Chooser;
use crate::commands::top::screen::keys::Key;
use crate::commands::top::settings::Settings;
use crate::view::columns::{Column, top};
use crate::view::select::{Rule, Selection};
use crate::view::text::sanitize;

/// How many characters the Left and Right keys scroll the command by.
const SCROLL_STEP: usize = 8;

/// The state of the table of groups, saved while one group's tasks are shown, so that Esc can
/// return to it.
pub struct SavedGroupView {
    settings: Settings,
    selection_title: String,
    grouper: Grouper,
    /// The group whose tasks are shown. The cursor returns to it.
    opened: GroupKey,
}

impl Viewer {
    /// Handles the keys that do not change the rows: those that move the cursor, scroll, pause, or
    /// open a prompt or the help page. Returns whether `key` was one of them.
    pub(super) fn navigate(&mut self, key: Key) -> bool {
        let mut open_prompt = |prompt, text: &str| self.mode = Mode::Prompting(prompt, text.into());
        match key {
            Key::Char('/' | 'L') => open_prompt(Prompt::Search, ""),
            Key::Char('\\' | 'o') | Key::Function(4) => {
                open_prompt(Prompt::Filter, &self.settings.filter)
            }
            Key::Char('u' | 'U') => open_prompt(Prompt::User, ""),
            Key::Char('d' | 's') => open_prompt(Prompt::Delay, ""),
            Key::Function(3) if self.search.text.is_empty() => open_prompt(Prompt::Search, ""),
            Key::Char('n' | '&') | Key::Function(3) => self.find(1),
            Key::Char('k') | Key::Function(9) => {
                self.ask(self.choose_to_signal().map(Prompt::Signal));
            }
            Key::Char('r') | Key::Function(7 | 8) => {
                self.ask(self.choose_to_renice().map(Prompt::Nice));
            }
            Key::Char('f' | 'F') | Key::Function(2) => match self.settings.by {
                Some(_) => self.message = Some("The columns of groups are fixed.".into()),
                None => self.mode = Mode::Choosing(Chooser::new(&self.settings)),
            },
            Key::Char('D') | Key::Control('i') => {
                self.settings.shows_details ^= true;
                self.details = None;
                self.move_to(self.cursor);
            }
            Key::Char('W') => self.save(),
            Key::Char('h' | '?') | Key::Function(1) => self.mode = Mode::Help,
            Key::Char('p' | 'Z') => self.is_paused ^= self.frame.is_some(),
            Key::Char('1') => self.settings.appearance.shows_each_cpu ^= true,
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

    /// Opens a prompt, or says why not.
    fn ask(&mut self, prompt: Result<Prompt, &str>) {
        match prompt {
            Ok(prompt) => self.mode = Mode::Prompting(prompt, String::new()),
            Err(error) => self.message = Some(error.into()),
        }
    }

    /// Handles the keys that change the rows. Returns whether `key` was one of them.
    pub(super) fn change_settings(&mut self, key: Key) -> bool {
        if let Some(saved) = self
            .saved_group_view
            .take_if(|_| matches!(key, Key::Escape | Key::Char('g' | '=')))
        {
            // What was chosen meanwhile only for the table of tasks, or for the whole screen, stays.
            let (now, then) = (&mut self.settings, saved.settings);
            (now.by, now.shows_threads) = (then.by, then.shows_threads);
            (now.selection, now.filter) = (then.selection, then.filter);
            (now.hides_idle, now.expanded) = (then.hides_idle, then.expanded);
            (self.selection_title, self.grouper) = (saved.selection_title, saved.grouper);
            self.followed = Some(RowId::Group(saved.opened));
            return true;
        }
        let settings = &mut self.settings;
        let is_tree = settings.is_tree && settings.by.is_none();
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
                let cycle = GROUPINGS.iter().map(|grouping| grouping.0);
                settings.set_by(cycle.skip_while(|&by| by != settings.by).nth(1).flatten());
                self.go_to_top();
            }
            Key::Char('w') => {
                settings.set_by(Some(By::Wait).filter(|&by| settings.by != Some(by)));
                self.go_to_top();
            }
            Key::Char('M') if settings.by == Some(By::Cgroup) => {
                self.sort_by(&top::RESIDENT, groups::Column::Memory)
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
            Key::Char('-') if is_tree => self.fold(),
            Key::Char('+') if is_tree => self.unfold(),
            Key::Char('*') if is_tree => self.toggle_all_folds(),
            Key::Enter | Key::Char('+' | '-') => self.expand_row(),
            Key::Char('=') | Key::Escape => {
                if settings.selection.take().is_some() {
                    self.grouper = Grouper::default();
                }
                (settings.hides_idle, self.scroll_x) = (false, 0);
                settings.filter.clear();
                settings.expanded.clear();
                settings.folded.clear();
            }
            _ => return false,
        }
        true
    }

    /// Sorts tasks by `column`, or groups by `group_column`, whichever are shown. Text sorts in
    /// ascending order, and numbers in descending order.
    fn sort_by(&mut self, column: &'static Column, group_column: groups::Column) {
        match self.settings.by {
            Some(by) if groups::Column::all(by).contains(&group_column) => {
                self.settings.group_order = (group_column, group_column.is_text())
            }
            Some(_) => return,
            None => self.settings.order = (column, layout::is_text(column)),
        }
        self.go_to_top();
    }

    /// Sorts by the column that is `step` columns to the right of the current one, wrapping around.
    fn step_sort(&mut self, step: isize) {
        let next = |index: Option<usize>, len: usize| {
            index.map_or(0, |index| (index + len).saturating_add_signed(step) % len)
        };
        // Groups step through the columns that the screen has no room for too, which then appear.
        let group_columns = groups::Column::all(self.settings.by.unwrap_or(By::Name));
        let index =
            (group_columns.iter()).position(|&column| column == self.settings.group_order.0);
        let group_column = group_columns[next(index, group_columns.len())];
        let sorted = self.settings.order.0;
        let index = (self.columns.iter().position(|&column| column == sorted)).or_else(|| {
            self.columns
                .iter()
                .position(|column| column.order == sorted.order)
        });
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
                let Some(task) = rows.get(self.cursor).map(|row| frame.task(row.index)) else {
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
                settings.folded.remove(&(task.tid, task.started));
                self.followed = Some(RowId::Task(Tid(task.pid.0), true));
            }
            Listing::Groups(groups) => {
                let Some(group) = groups.get(self.cursor) else {
                    return;
                };
                let charset = frame.context.locale.charset;
                let title = match group.wait() {
                    Some(_) => sanitize(&group.label, charset),
                    None => groups::title(group, charset),
                };
                let title = format!("only {title} (Esc goes back)");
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
                (settings.by, settings.shows_threads) =
                    (None, group.pid().is_some() || group.wait().is_some());
                settings.filter.clear();
                settings.selection = Some(Selection {
                    rules: vec![Rule::predicate(fields, move |task| group.contains(task))],
                    ..Selection::default()
                });
                self.go_to_top();
            }
        }
    }
}
