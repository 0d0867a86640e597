//! Process trees.

use throng_scan::{Pid, Snapshot};

use super::Row;
use crate::view::tree::{self, Branch};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TreeStyle {
    /// With `\_` and `|`.
    Drawn,
    /// With two spaces for each level.
    Indented,
}

/// Puts each process before its children. Siblings come in the given `order`, and roots in its
/// reverse, as in procps.
pub fn arrange(snapshot: &Snapshot, order: &[u32]) -> Vec<Row> {
    let links: Vec<(Pid, Pid)> = snapshot
        .iter()
        .map(|task| (task.pid, task.parent))
        .collect();
    let index_of = |pid| links.binary_search_by_key(&pid, |link| link.0).ok();
    let parents: Vec<_> = links
        .iter()
        .map(|&(_, parent)| index_of(parent).map(|index| index as u32))
        .collect();
    let placed = tree::arrange(&parents, order, order.iter().rev());
    let row = |(index, branch)| Row {
        branch,
        ..Row::new(index)
    };
    placed.into_iter().map(row).collect()
}

/// Draws the lines before rows' commands.
pub struct Drawing<'a> {
    style: TreeStyle,
    rows: &'a [Row],
    /// The row that is init's, whose children are drawn as roots.
    init: Option<u32>,
    /// For the row being drawn and each ancestor but the root, whether a sibling follows.
    levels: Vec<bool>,
}

impl<'a> Drawing<'a> {
    pub fn new(style: TreeStyle, rows: &'a [Row], snapshot: &Snapshot) -> Self {
        let has_init =
            style == TreeStyle::Drawn && snapshot.get(0).is_some_and(|task| task.pid == Pid(1));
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

    /// Appends as many whole levels as fit in `room` cells, and returns the cells used.
    pub fn push(&mut self, mut branch: Branch, room: usize, out: &mut Vec<u8>) -> usize {
        self.levels.clear();
        while let Some(parent) = branch.parent.filter(|&parent| Some(parent) != self.init) {
            self.levels.push(branch.has_later_sibling);
            branch = self.rows[parent as usize].branch;
        }
        let start = out.len();
        for (above, &goes_on) in self.levels.iter().enumerate().rev() {
            let piece: &[u8] = match (self.style, above, goes_on) {
                (TreeStyle::Indented, ..) => b"  ",
                (TreeStyle::Drawn, 0, _) => b" \\_ ",
                (TreeStyle::Drawn, _, true) => b" |  ",
                (TreeStyle::Drawn, _, false) => b"    ",
            };
            if out.len() - start + piece.len() > room {
                break;
            }
            out.extend_from_slice(piece);
        }
        out.len() - start
    }
}
