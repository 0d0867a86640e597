//! Ordering and drawing process trees, for `f`, `--forest` and `-H`.

use throng_scan::{Pid, Snapshot, Ticks};

use super::Row;
use crate::view::procps;
use crate::view::tree::{self, TreePosition};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TreeStyle {
    /// `f` and `--forest`: lines made of `\_` and `|`.
    Drawn,
    /// `-H`: two spaces for each level.
    Indented,
}

/// Puts each process before its children. As in procps, siblings come in the order of the record
/// indices in `order`, and roots in the reverse of that order. The snapshot has no threads. Among
/// processes that have ended a PID can recur, and the parent is then the last to start before its child.
pub fn arrange(snapshot: &Snapshot, order: &[u32]) -> Vec<Row> {
    let links = Vec::from_iter(
        snapshot
            .iter()
            .map(|task| (task.pid, task.started, task.parent)),
    );
    let mut by_pid = Vec::from_iter(0..links.len() as u32);
    by_pid.sort_by_key(|&index| links[index as usize]);
    let parent_of = |&(_, started, parent): &(Pid, Ticks, Pid)| {
        let after = by_pid.partition_point(|&index| {
            let (pid, own_start, _) = links[index as usize];
            (pid, own_start) <= (parent, started)
        });
        let near = [after.wrapping_sub(1), after].map(|at| by_pid.get(at).copied());
        near.into_iter()
            .flatten()
            .find(|&index| links[index as usize].0 == parent)
    };
    let parents = Vec::from_iter(links.iter().map(parent_of));
    let placed = tree::arrange(&parents, order, order.iter().rev());
    let row = |(index, position)| Row {
        position,
        ..Row::new(index)
    };
    placed.into_iter().map(row).collect()
}

/// Draws the part of the tree that precedes each row's command.
pub struct TreeDrawer<'a> {
    style: TreeStyle,
    rows: &'a [Row],
    /// The row of PID 1, if its children are drawn as roots.
    init: Option<u32>,
    /// A reusable buffer with one flag for each level: whether the row being drawn has a later
    /// sibling, then whether its parent has, and so on up to a child of the root.
    levels: Vec<bool>,
}

impl<'a> TreeDrawer<'a> {
    pub fn new(style: TreeStyle, rows: &'a [Row], snapshot: &Snapshot) -> Self {
        let has_init = style == TreeStyle::Drawn
            && procps::CHILDREN_OF_INIT_ARE_ROOTS.get()
            && snapshot.get(0).is_some_and(|task| task.pid == Pid(1));
        let init = rows
            .iter()
            .position(|row| row.index == 0)
            .filter(|_| has_init);
        Self {
            style,
            rows,
            init: init.map(|row| row as u32),
            levels: Vec::new(),
        }
    }

    /// Appends the indentation or branches for a row at `position`, as many whole levels as fit in
    /// `max_cells`, and returns their width.
    pub fn push(
        &mut self,
        mut position: TreePosition,
        max_cells: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        self.levels.clear();
        while let Some(parent) = position.parent.filter(|&parent| Some(parent) != self.init) {
            self.levels.push(position.has_later_sibling);
            position = self.rows[parent as usize].position;
        }
        let start = out.len();
        for (levels_below, &has_later_sibling) in self.levels.iter().enumerate().rev() {
            let piece: &[u8] = match (self.style, levels_below, has_later_sibling) {
                (TreeStyle::Indented, ..) => b"  ",
                (TreeStyle::Drawn, 0, _) => b" \\_ ",
                (TreeStyle::Drawn, _, true) => b" |  ",
                (TreeStyle::Drawn, _, false) => b"    ",
            };
            if out.len() - start + piece.len() > max_cells {
                break;
            }
            out.extend_from_slice(piece);
        }
        out.len() - start
    }
}
