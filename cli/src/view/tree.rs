//! Putting parents before their children.

/// A row's place in a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// The row that it hangs from.
    pub parent: Option<u32>,
    pub has_later_sibling: bool,
}

impl Branch {
    pub const ROOT: Self = Self {
        parent: None,
        has_later_sibling: false,
    };
}

/// Makes rows of the items in `order`, which are indices of `parents`. Siblings come in that order, and
/// roots in `root_order`.
pub fn arrange<'a>(
    parents: &[Option<u32>],
    order: &'a [u32],
    root_order: impl Iterator<Item = &'a u32>,
) -> Vec<(u32, Branch)> {
    let parent_of = |index: &u32| parents[*index as usize];
    let mut families = order.to_vec();
    families.sort_by_key(parent_of);
    let children_of = |index| {
        let start = families.partition_point(|child| parent_of(child) < Some(index));
        &families[start..families.partition_point(|child| parent_of(child) <= Some(index))]
    };

    let mut rows = Vec::with_capacity(order.len());
    let mut is_placed = vec![false; parents.len()];
    let mut pending = Vec::new();
    // PID reuse during a scan can make a loop of parents, which has no root but must be shown.
    for &root in root_order
        .filter(|index| parent_of(index).is_none())
        .chain(order)
    {
        pending.push((root, Branch::ROOT));
        while let Some((index, branch)) = pending.pop() {
            if std::mem::replace(&mut is_placed[index as usize], true) {
                continue;
            }
            let parent = Some(rows.len() as u32);
            rows.push((index, branch));
            let children = children_of(index).iter().rev().enumerate();
            pending.extend(children.map(|(later, &child)| {
                let has_later_sibling = later > 0;
                (
                    child,
                    Branch {
                        parent,
                        has_later_sibling,
                    },
                )
            }));
        }
    }
    rows
}
