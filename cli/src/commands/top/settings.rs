//! The user's choices, and what a frame must contain for them.

use std::collections::HashSet;
use std::time::Duration;

use throng_analysis::groups::By;
use throng_scan::{Fields, Pid, Ticks, Tid};

use super::groups;
use super::layout::DEFAULT_COLUMNS;
use super::numbers::{Scale, TimeForm};
use super::sample::{Refresh, Request};
use crate::view::columns::sources::{
    BARE_ARGUMENTS, SHORT_NAME, TOP_COMMAND, TOP_TIME, TOP_TIME_WITH_CHILDREN,
};
use crate::view::columns::{Column, Command, Modifiers, Source, top, top_only};
use crate::view::select::Selection;

/// What to show and in what order. A `toprc`, the saved settings and the options set these at the
/// start, and keys change them.
#[derive(Clone)]
pub struct Settings {
    pub shows_threads: bool,
    pub shows_arguments: bool,
    pub hides_idle: bool,
    /// Whether TIME includes the CPU time of reaped children.
    pub with_children: bool,
    pub is_tree: bool,
    /// What to group threads by, or `None` to list tasks.
    pub by: Option<By>,
    /// What tasks are sorted by, and whether the order is ascending.
    pub order: (&'static Column, bool),
    /// What groups are sorted by, and whether the order is ascending.
    pub group_order: (groups::Column, bool),
    /// The processes to scan, or all if it is empty. Rows that sort as equal keep this order.
    pub pids: Vec<Pid>,
    /// Which of the scanned tasks to show. `None` means all.
    pub selection: Option<Selection>,
    /// Text that each row must contain, in lower case. It is empty if there is no filter.
    pub filter: String,
    /// The processes whose threads are shown beneath them.
    pub expanded: Vec<Pid>,
    /// The rows of the tree whose descendants are hidden, by their IDs and start times.
    pub folded: HashSet<(Tid, Ticks)>,
    /// Whether the screen has the pane of details.
    pub shows_details: bool,
    /// The columns that the user has added, as with `--fields`. Each is paired with its name as the
    /// user typed it, which is its key in JSON.
    pub extra_columns: Vec<(String, &'static Column)>,
    pub appearance: Appearance,
    /// The time between frames.
    pub delay: Duration,
    /// Whether sending signals and changing nice values are forbidden.
    pub is_secure: bool,
}

/// How a frame is laid out and its values are written. Most of this only a `toprc` can change; the
/// keys named here are those of procps that change it before it is saved.
#[derive(Clone)]
pub struct Appearance {
    /// The columns (`f`). On the screen they include the added ones, and in a batch they do not.
    pub columns: Vec<&'static Column>,
    /// Whether a `toprc` chose them, so that the screen shows them as procps would.
    pub has_toprc_columns: bool,
    /// How much wider the columns of names and IDs are (`X`).
    pub added_width: usize,
    /// `J`
    pub right_aligns_numbers: bool,
    /// `j`
    pub right_aligns_text: bool,
    /// `0`
    pub hides_zeros: bool,
    /// Whether 100 %CPU is all the CPUs together, rather than one (`I`).
    pub divides_by_cpus: bool,
    /// Ctrl-E
    pub finest_time: TimeForm,
    /// The least unit of memory in a batch's rows (`e`).
    pub task_scale: Scale,
    /// The unit of memory in a batch's summary (`E`).
    pub summary_scale: Scale,
    /// Whether a batch's summary has the line of the uptime and load (`l`).
    pub shows_load: bool,
    /// Whether it has the lines of the tasks and CPUs (`t`).
    pub shows_states: bool,
    /// Whether it has the lines of memory and swap (`m`).
    pub shows_memory: bool,
    /// `1`
    pub shows_each_cpu: bool,
    /// Whether a wide batch that shows each CPU has two to a line (`4`).
    pub pairs_cpus: bool,
    /// The most rows in a batch's frame (`n`).
    pub max_rows: usize,
}

impl Default for Appearance {
    fn default() -> Self {
        Self {
            columns: DEFAULT_COLUMNS.into(),
            has_toprc_columns: false,
            added_width: 0,
            right_aligns_numbers: true,
            right_aligns_text: false,
            hides_zeros: false,
            divides_by_cpus: false,
            finest_time: TimeForm::Hundredths,
            task_scale: Scale::K,
            summary_scale: Scale::M,
            shows_load: true,
            shows_states: true,
            shows_memory: true,
            shows_each_cpu: false,
            pairs_cpus: true,
            max_rows: usize::MAX,
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shows_threads: false,
            shows_arguments: false,
            hides_idle: false,
            with_children: false,
            is_tree: false,
            by: None,
            order: (&top::CPU, false),
            group_order: (groups::Column::Count, false),
            pids: Vec::new(),
            selection: None,
            filter: String::new(),
            expanded: Vec::new(),
            folded: HashSet::new(),
            shows_details: false,
            extra_columns: Vec::new(),
            appearance: Appearance::default(),
            delay: Duration::from_secs(3),
            is_secure: false,
        }
    }
}

impl Settings {
    /// What the COMMAND column shows.
    pub fn command(&self) -> Command {
        if self.shows_arguments {
            Command::Arguments
        } else {
            Command::Name
        }
    }

    /// Whether some processes have their threads beneath them.
    pub fn is_expanding(&self) -> bool {
        !self.shows_threads && !self.expanded.is_empty()
    }

    /// Puts the added columns among the others, before the command.
    pub fn place_extra_columns(&mut self) {
        let columns = &mut self.appearance.columns;
        for &(_, column) in &self.extra_columns {
            if !columns.contains(&column) {
                let command = columns.iter().position(|&other| *other == top::COMMAND);
                columns.insert(command.unwrap_or(columns.len()), column);
            }
        }
    }

    /// Changes the grouping. If that lacks the column that groups were sorted by, the largest come
    /// first.
    pub fn set_by(&mut self, by: Option<By>) {
        self.by = by;
        if by.is_some_and(|by| !groups::Column::all(by).contains(&self.group_order.0)) {
            self.group_order = Self::default().group_order;
        }
    }

    /// Returns the source that a column reads under these settings, given its default `source`.
    /// Only TIME and COMMAND depend on the settings.
    pub fn resolve(&self, source: &'static Source) -> &'static Source {
        if *source == TOP_TIME && self.with_children {
            &TOP_TIME_WITH_CHILDREN
        } else if *source == TOP_COMMAND && self.shows_arguments {
            &BARE_ARGUMENTS
        } else if *source == TOP_COMMAND {
            &SHORT_NAME
        } else {
            source
        }
    }

    /// What a frame must contain for these settings. `summary` says how often to refresh two costly
    /// parts of the summary: the counts of threads by state, and the limit on tasks that is closest
    /// to being reached.
    pub fn request(&self, summary: Refresh) -> Request {
        // These fields are always read, for the default columns, the tree and JSON.
        let mut fields = Fields::NAME
            | Fields::PARENT
            | Fields::SCHEDULING
            | Fields::STATM
            | Fields::EFFECTIVE_USER;
        fields |= self
            .selection
            .as_ref()
            .and_then(Selection::needs)
            .unwrap_or_default();
        let mut counters = Vec::new();
        if let Some(by) = self.by {
            fields |= by.fields();
        } else {
            let extra = self.extra_columns.iter().map(|(_, column)| column);
            let shown = self
                .appearance
                .columns
                .iter()
                .chain(extra)
                .chain([&self.order.0]);
            for source in [self.order.0.order, &TOP_TIME, &TOP_COMMAND]
                .into_iter()
                .chain(shown.map(|column| column.source))
            {
                fields |= self.resolve(source).needs(Modifiers::default());
                counters.extend(top_only::rate(source).map(|rate| rate.counter));
            }
            counters.sort_unstable();
            counters.dedup();
            if !self.filter.is_empty() {
                fields |= Fields::CMDLINE;
            }
        }
        let has_threads = self.shows_threads
            || self.by.is_some()
            || !self.expanded.is_empty()
            || counters.iter().any(|counter| counter.is_per_thread());
        Request {
            fields,
            threads: if has_threads {
                Refresh::Always
            } else {
                summary
            },
            limit: summary,
            counters,
            has_cgroups: self.by == Some(By::Cgroup),
            rereads_all: false,
        }
    }
}

/// Splits a sort order such as `-PID` into a name, and whether the order is ascending. Without a
/// sign, that is as `is_ascending` says.
pub fn parse_order(text: &str, is_ascending: bool) -> (&str, bool) {
    match text.strip_prefix(['+', '-']) {
        Some(name) => (name, text.starts_with('-')),
        None => (text, is_ascending),
    }
}
