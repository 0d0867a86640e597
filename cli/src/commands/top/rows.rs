//! Turning a frame into the rows of the table: filtering, sorting, and arranging them as a tree.

use throng_analysis::groups::{Group, Grouper};
use throng_scan::Task;

use super::faults::NewFaults;
use super::groups;
use super::sample::Frame;
use super::search::Matcher;
use super::settings::Settings;
use crate::view::columns::sources::TOP_CPU;
use crate::view::columns::top_only;
use crate::view::sort::{self, SortKey};
use crate::view::tree::{self, TreePosition};

/// A task's row.
#[derive(Clone, Copy)]
pub struct Row {
    /// The index of its record in the frame.
    pub index: u32,
    pub position: TreePosition,
    /// How many rows are folded into it, and their %CPU.
    pub folded: u32,
    pub folded_cpu_percent: f32,
}

/// The rows of the table, in order.
pub enum Listing {
    Tasks(Vec<Row>),
    Groups(Vec<Group>),
}

impl Listing {
    /// Filters and sorts a frame's tasks, or their groups. `grouper` keeps the groups' earlier
    /// sizes.
    pub fn new(settings: &Settings, frame: &Frame, grouper: &mut Grouper) -> Self {
        let Some(by) = settings.by else {
            return Self::Tasks(fold(settings, frame, unfolded(settings, frame)));
        };
        grouper.set_architecture(frame.context.architecture());
        let mut groups = grouper.group(&frame.snapshot, &frame.cpu_percents, by, |task| {
            selects(settings, task)
        });
        groups::relabel(&mut groups, frame);
        groups.retain(|group| {
            !(settings.hides_idle && group.cpu_percent == 0.0)
                && groups::matches_text(group, &settings.filter)
        });
        groups::sort(&mut groups, frame, settings.group_order);
        Self::Groups(groups)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Tasks(rows) => rows.len(),
            Self::Groups(groups) => groups.len(),
        }
    }
}

/// The indices of the rows above this one in the tree, starting with its parent.
pub fn ancestors(rows: &[Row], row: usize) -> impl Iterator<Item = usize> {
    let parent = |&row: &usize| rows[row].position.parent.map(|parent| parent as usize);
    std::iter::successors(parent(&row), parent)
}

/// Whether the next row is a child of this one.
pub fn has_children(rows: &[Row], row: usize) -> bool {
    (rows.get(row + 1)).is_some_and(|next| next.position.parent == Some(row as u32))
}

fn selects(settings: &Settings, task: &Task<'_>) -> bool {
    (settings.selection.as_ref()).is_none_or(|selection| selection.matches(task))
}

/// The rows of tasks, with nothing folded.
pub fn unfolded(settings: &Settings, frame: &Frame) -> Vec<Row> {
    let mut shown = shown(settings, frame);
    let is_nested = settings.is_tree || settings.is_expanding();
    let parents = is_nested.then(|| parents(settings, frame, &shown));
    if settings.pids.len() > 1 {
        let position = |&index: &u32| {
            let pid = frame.task(index).pid;
            settings.pids.iter().position(|&own| own == pid)
        };
        shown.sort_by_cached_key(position);
    }
    let shown = sorted(settings, frame, shown);
    let row = |(index, position)| Row {
        index,
        position,
        folded: 0,
        folded_cpu_percent: 0.0,
    };
    match parents {
        Some(parents) => {
            let arranged = tree::arrange(&parents, &shown, shown.iter());
            arranged.into_iter().map(row).collect()
        }
        None => (shown.into_iter())
            .map(|index| row((index, TreePosition::ROOT)))
            .collect(),
    }
}

/// The indices of the records that pass the filters, in the snapshot's order.
fn shown(settings: &Settings, frame: &Frame) -> Vec<u32> {
    let mut matcher = Matcher::new(&settings.filter, frame);
    // The process that was shown most recently, if it is in `settings.expanded`. Its threads'
    // records come next.
    let mut expanded = None;
    let is_shown = |&index: &u32| {
        let is_idle = settings.hides_idle && frame.cpu_percents[index as usize] == 0.0;
        if !is_primary(settings, frame, index) {
            return !is_idle && expanded.is_some_and(|pid| pid == frame.task(index).pid);
        }
        let is_shown = !is_idle
            && (settings.selection.is_none() || selects(settings, &frame.task(index)))
            && (settings.filter.is_empty() || matcher.matches(index));
        if settings.is_expanding() && is_shown {
            expanded = Some(frame.task(index).pid).filter(|pid| settings.expanded.contains(pid));
        }
        is_shown
    };
    (0..frame.snapshot.len() as u32).filter(is_shown).collect()
}

/// Whether a record is of the kind being listed, as opposed to a thread beneath an expanded process.
fn is_primary(settings: &Settings, frame: &Frame, index: u32) -> bool {
    if settings.shows_threads {
        frame.is_thread(index)
    } else {
        frame.is_process(index)
    }
}

/// Sorts records stably. Some values are in the frame and not in the records, so [`sort::order`]
/// cannot sort by them.
fn sorted(settings: &Settings, frame: &Frame, mut shown: Vec<u32>) -> Vec<u32> {
    let (column, is_ascending) = settings.order;
    let source = settings.resolve(column.order);
    let directed = |ordering: std::cmp::Ordering| match is_ascending {
        true => ordering,
        false => ordering.reverse(),
    };
    if *source == TOP_CPU {
        let percent = |index: u32| frame.cpu_percents[index as usize];
        shown.sort_by(|&a, &b| directed(percent(a).total_cmp(&percent(b))));
    } else if NewFaults::provides(source) {
        let count = |index| frame.new_faults.of(source, index);
        shown.sort_by(|&a, &b| directed(count(a).cmp(&count(b))));
    } else if let Some(rate) = top_only::rate(source) {
        let rate = |index| frame.rate(index, rate.counter).unwrap_or(f64::NEG_INFINITY);
        shown.sort_by(|&a, &b| directed(rate(a).total_cmp(&rate(b))));
    } else if *column == top_only::PROCESS {
        let name = |&index: &u32| (frame.process_name(index), index);
        let mut named: Vec<_> = shown.iter().map(name).collect();
        named.sort_by(|a, b| directed(a.0.cmp(b.0)));
        shown = named.into_iter().map(|(_, index)| index).collect();
    } else {
        let is_descending = !is_ascending;
        let key = SortKey {
            source,
            is_descending,
        };
        shown = sort::order(&frame.snapshot, shown, &[key], &frame.context);
    }
    shown
}

/// For each record in `shown`, finds its parent in the tree. For a thread, that is the first shown
/// record of its process. For a process in tree view, it is the first shown record of its parent
/// process. The result is indexed by record. `shown` must still be in the snapshot's order, which is
/// by PID.
fn parents(settings: &Settings, frame: &Frame, shown: &[u32]) -> Vec<Option<u32>> {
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
            first.or_else(|| first_row_of(parent).filter(|_| settings.is_tree));
    }
    parents
}

/// Removes the rows beneath each folded one, and counts them in it. A filter shows all its matches.
fn fold(settings: &Settings, frame: &Frame, rows: Vec<Row>) -> Vec<Row> {
    if settings.folded.is_empty() || !settings.is_tree || !settings.filter.is_empty() {
        return rows;
    }
    let mut kept: Vec<Row> = Vec::new();
    // For each of `rows`: the index in `kept` of the row that stands for it, and whether its children
    // are hidden.
    let mut places: Vec<(u32, bool)> = Vec::with_capacity(rows.len());
    for (number, &row) in rows.iter().enumerate() {
        let parent = row.position.parent.map(|parent| places[parent as usize]);
        if let Some((holder, true)) = parent {
            places.push((holder, true));
            let holder = &mut kept[holder as usize];
            holder.folded += 1;
            if is_primary(settings, frame, row.index) {
                holder.folded_cpu_percent += frame.cpu_percents[row.index as usize];
            }
            continue;
        }
        let is_folded = has_children(&rows, number) && {
            let task = frame.task(row.index);
            settings.folded.contains(&(task.tid, task.started))
        };
        places.push((kept.len() as u32, is_folded));
        let position = TreePosition {
            parent: parent.map(|parent| parent.0),
            ..row.position
        };
        kept.push(Row { position, ..row });
    }
    kept
}
