//! Ordering rows as a tree, with each parent before its children.

/// A row's position in a tree, which is enough to draw the lines that lead to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreePosition {
    /// The index of the parent among the rows that [`arrange`] returns, or `None` for a root.
    pub parent: Option<u32>,
    /// Whether another child of the same parent follows, so that the branch continues downward.
    pub has_later_sibling: bool,
}

impl TreePosition {
    pub const ROOT: Self = Self {
        parent: None,
        has_later_sibling: false,
    };
}

/// Orders items depth first, and returns each one's index and position in the tree.
///
/// `parents[i]` is the index of item `i`'s parent. `order` lists the items to show, in the order
/// that siblings should have. `root_order` lists the same items in the order that roots should
/// have.
pub fn arrange<'a>(
    parents: &[Option<u32>],
    order: &'a [u32],
    root_order: impl Iterator<Item = &'a u32>,
) -> Vec<(u32, TreePosition)> {
    let parent_of = |index: &u32| parents[*index as usize];
    let mut by_parent = order.to_vec();
    by_parent.sort_by_key(parent_of);
    let children_of = |index| {
        let start = by_parent.partition_point(|child| parent_of(child) < Some(index));
        &by_parent[start..by_parent.partition_point(|child| parent_of(child) <= Some(index))]
    };

    let mut rows = Vec::with_capacity(order.len());
    let mut is_visited = vec![false; parents.len()];
    let mut pending = Vec::new();
    // PID reuse during a scan can create a cycle of parents, which has no root. So after the real
    // roots, any item that has not been reached becomes a root.
    for &root in root_order
        .filter(|index| parent_of(index).is_none())
        .chain(order)
    {
        pending.push((root, TreePosition::ROOT));
        while let Some((index, position)) = pending.pop() {
            if std::mem::replace(&mut is_visited[index as usize], true) {
                continue;
            }
            let parent = Some(rows.len() as u32);
            rows.push((index, position));
            let children = children_of(index).iter().rev().enumerate();
            pending.extend(children.map(|(later, &child)| {
                let has_later_sibling = later > 0;
                (
                    child,
                    TreePosition {
                        parent,
                        has_later_sibling,
                    },
                )
            }));
        }
    }
    rows
}
