//! The user's choices, and how they turn a frame into rows.

use std::time::Duration;

use throng_analysis::groups::{By, Group, Grouper};
use throng_scan::{Fields, Pid, Task};

use super::faults::NewFaults;
use super::groups;
use super::layout::DEFAULT_COLUMNS;
use super::numbers::{Scale, TimeForm};
use super::sample::{Frame, Refresh, Request};
use crate::view::accounts::AccountKind;
use crate::view::columns::sources::{
    BARE_ARGUMENTS, SHORT_NAME, TOP_COMMAND, TOP_CPU, TOP_TIME, TOP_TIME_WITH_CHILDREN,
};
use crate::view::columns::{Column, Command, Modifiers, Printer, Source};
use crate::view::select::Selection;
use crate::view::sort::{self, SortKey};
use crate::view::text::push_number;
use crate::view::tree::{self, TreePosition};

/// What to show and in what order. A `toprc` and the options set these at the start, and keys change
/// them.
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
    pub order: (&'static Source, bool),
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
    /// The columns that `--fields` adds, each paired with its name as the user typed it, which is
    /// its key in JSON.
    pub extra_columns: Vec<(String, &'static Column)>,
    pub appearance: Appearance,
    /// The time between frames at the start.
    pub delay: Duration,
    /// Whether sending signals is forbidden.
    pub is_secure: bool,
}

/// How a frame is laid out and its values are written. Most of this only a `toprc` can change; the
/// keys named here are those of procps that change it before it is saved.
#[derive(Clone)]
pub struct Appearance {
    /// The columns, before those of `--fields` are added (`f`).
    pub columns: Vec<&'static Column>,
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
            order: (&TOP_CPU, false),
            group_order: (groups::Column::Count, false),
            pids: Vec::new(),
            selection: None,
            filter: String::new(),
            expanded: Vec::new(),
            extra_columns: Vec::new(),
            appearance: Appearance::default(),
            delay: Duration::from_secs(3),
            is_secure: false,
        }
    }
}

/// A task's row: the index of its record in the frame, and its position in the tree.
pub type Row = (u32, TreePosition);

/// The rows of the table, in order.
pub enum Listing {
    Tasks(Vec<Row>),
    Groups(Vec<Group>),
}

impl Listing {
    pub fn len(&self) -> usize {
        match self {
            Self::Tasks(rows) => rows.len(),
            Self::Groups(groups) => groups.len(),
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
        match self.by {
            Some(By::Cgroup) => fields |= Fields::CGROUP,
            Some(_) => {}
            None => {
                let extra = self.extra_columns.iter().map(|(_, column)| column);
                let shown = self.appearance.columns.iter().chain(extra);
                for source in [self.order.0, &TOP_TIME, &TOP_COMMAND]
                    .into_iter()
                    .chain(shown.map(|column| column.source))
                {
                    fields |= self.resolve(source).needs(Modifiers::default());
                }
            }
        }
        let has_threads = self.shows_threads || self.by.is_some() || !self.expanded.is_empty();
        Request {
            fields,
            threads: if has_threads {
                Refresh::Always
            } else {
                summary
            },
            limit: summary,
        }
    }

    fn selects(&self, task: &Task<'_>) -> bool {
        self.selection
            .as_ref()
            .is_none_or(|selection| selection.matches(task))
    }

    /// Whether a task's TID, user or command contains `text`, ignoring case. `text` must be in
    /// lower case. `buffer` is scratch space.
    pub fn matches_text(
        &self,
        text: &str,
        task: &Task<'_>,
        printer: &mut Printer<'_>,
        buffer: &mut Vec<u8>,
    ) -> bool {
        buffer.clear();
        push_number(buffer, task.tid.0);
        buffer.push(0);
        printer.push_account(AccountKind::User, task.user.effective, usize::MAX, buffer);
        buffer.push(0);
        self.command().push_display(task, buffer);
        contains(buffer, text)
    }

    /// Filters and sorts a frame's tasks, or their groups. `grouper` keeps the groups' earlier
    /// sizes.
    pub fn arrange(&self, frame: &Frame, grouper: &mut Grouper) -> Listing {
        let Some(by) = self.by else {
            return Listing::Tasks(self.rows(frame));
        };
        let mut groups = grouper.group(&frame.snapshot, &frame.cpu_percents, by, |task| {
            self.selects(task)
        });
        for group in &mut groups {
            if let Some(user) = group.user() {
                group.label = frame.context.origin.users().name_or_id(user);
            }
        }
        groups.retain(|group| {
            !(self.hides_idle && group.cpu_percent == 0.0)
                && groups::matches_text(group, &self.filter)
        });
        groups::sort(&mut groups, self.group_order);
        Listing::Groups(groups)
    }

    /// Filters and sorts a frame's tasks, and arranges them as a tree if the settings ask for one.
    fn rows(&self, frame: &Frame) -> Vec<Row> {
        let (mut printer, mut buffer) = (Printer::new(&frame.context), Vec::new());
        let is_filtered = self.selection.is_some() || !self.filter.is_empty();
        let is_expanding = !self.shows_threads && !self.expanded.is_empty();
        // The process that was shown most recently, if it is in `self.expanded`. Its threads'
        // records come next.
        let mut expanded = None;
        let mut is_shown = |index: u32| {
            let is_idle = self.hides_idle && frame.cpu_percents[index as usize] == 0.0;
            // A primary row is of the kind being listed, as opposed to a thread beneath an expanded
            // process.
            let is_primary_row = if self.shows_threads {
                frame.is_thread(index)
            } else {
                frame.is_process(index)
            };
            if !is_primary_row {
                return is_expanding && !is_idle && expanded == Some(frame.task(index).pid);
            }
            let is_shown = !is_idle
                && (!is_filtered || {
                    let task = frame.task(index);
                    self.selects(&task)
                        && (self.filter.is_empty()
                            || self.matches_text(&self.filter, &task, &mut printer, &mut buffer))
                });
            if is_expanding && is_shown {
                expanded = Some(frame.task(index).pid).filter(|pid| self.expanded.contains(pid));
            }
            is_shown
        };
        let mut shown: Vec<u32> = (0..frame.snapshot.len() as u32)
            .filter(|&index| is_shown(index))
            .collect();
        let parents = (self.is_tree || is_expanding).then(|| self.parents(frame, &shown));
        if self.pids.len() > 1 {
            shown.sort_by_cached_key(|&index| {
                self.pids
                    .iter()
                    .position(|&pid| pid == frame.task(index).pid)
            });
        }

        let (order, is_ascending) = self.order;
        // %CPU and the new faults are in the frame and not in the records, so `sort::order` cannot
        // sort by them.
        match Some(self.resolve(order)).filter(|source| **source != TOP_CPU) {
            Some(source) if NewFaults::provides(source) => shown.sort_by_key(|&index| {
                let count = i64::from(frame.new_faults.of(source, index).unwrap_or(0));
                if is_ascending { count } else { -count }
            }),
            Some(source) => {
                let key = SortKey {
                    source,
                    is_descending: !is_ascending,
                };
                shown = sort::order(&frame.snapshot, shown, &[key], &frame.context);
            }
            None => shown.sort_by(|&a, &b| {
                let ordering =
                    frame.cpu_percents[a as usize].total_cmp(&frame.cpu_percents[b as usize]);
                if is_ascending {
                    ordering
                } else {
                    ordering.reverse()
                }
            }),
        }
        match parents {
            Some(parents) => tree::arrange(&parents, &shown, shown.iter()),
            None => shown
                .into_iter()
                .map(|index| (index, TreePosition::ROOT))
                .collect(),
        }
    }

    /// For each record in `shown`, finds its parent in the tree. For a thread, that is the first
    /// shown record of its process. For a process in tree view, it is the first shown record of its
    /// parent process. The result is indexed by record. `shown` must still be in the snapshot's
    /// order, which is by PID.
    fn parents(&self, frame: &Frame, shown: &[u32]) -> Vec<Option<u32>> {
        let links: Vec<_> = shown
            .iter()
            .map(|&index| frame.task(index))
            .map(|task| (task.pid, task.parent))
            .collect();
        let first_row_of = |pid| {
            let at = links.partition_point(|link| link.0 < pid);
            links
                .get(at)
                .filter(|link| link.0 == pid)
                .map(|_| shown[at])
        };
        let mut parents = vec![None; frame.snapshot.len()];
        for (&index, &(pid, parent)) in shown.iter().zip(&links) {
            let first = first_row_of(pid).filter(|&first| first != index);
            parents[index as usize] =
                first.or_else(|| first_row_of(parent).filter(|_| self.is_tree));
        }
        parents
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
