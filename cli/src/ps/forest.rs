//! Process trees.

use std::ops::Range;

use throng_scan::{Pid, Snapshot};

use super::Row;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TreeStyle {
    /// With `\_` and `|`.
    Drawn,
    /// With two spaces for each level.
    Indented,
}

/// A row's place in the tree.
#[derive(Clone, Copy)]
pub struct Branch {
    /// The row that it hangs from.
    parent: Option<u32>,
    has_later_sibling: bool,
}

impl Branch {
    pub const ROOT: Self = Self {
        parent: None,
        has_later_sibling: false,
    };
}

/// Puts each process before its children. Siblings come in the given `order`, and roots in its
/// reverse, as in procps.
pub fn arrange(snapshot: &Snapshot, order: &[u32]) -> Vec<Row> {
    let links: Vec<(Pid, Pid)> = snapshot
        .iter()
        .map(|task| (task.pid, task.parent))
        .collect();
    let parent_of = |index: &u32| links[*index as usize].1;
    let mut families = order.to_vec();
    families.sort_by_key(parent_of);
    let children_of = |index: u32| -> Range<usize> {
        let pid = links[index as usize].0;
        families.partition_point(|i| parent_of(i) < pid)
            ..families.partition_point(|i| parent_of(i) <= pid)
    };
    let is_root = |index: &&u32| {
        links
            .binary_search_by_key(&parent_of(index), |link| link.0)
            .is_err()
    };

    let mut rows = Vec::with_capacity(order.len());
    let mut is_placed = vec![false; order.len()];
    // PID reuse during a scan can make a loop of parents, which has no root but must be shown.
    for &root in order.iter().rev().filter(is_root).chain(order) {
        let mut pending = vec![Row::new(root)];
        while let Some(row) = pending.pop() {
            if std::mem::replace(&mut is_placed[row.index as usize], true) {
                continue;
            }
            let parent = Some(rows.len() as u32);
            rows.push(row);
            let children = families[children_of(row.index)].iter().rev().enumerate();
            pending.extend(children.map(|(later, &index)| Row {
                branch: Branch {
                    parent,
                    has_later_sibling: later > 0,
                },
                ..Row::new(index)
            }));
        }
    }
    rows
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
