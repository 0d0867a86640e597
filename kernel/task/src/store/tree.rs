//! Intrusive AVL trees of records, ordered by whatever the caller compares.
//!
//! A search is logarithmic at worst. Given its position, an insertion or removal usually touches
//! only its neighbours.

use core::cmp::Ordering;

use super::{Arena, Ix};

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// A record's node in a tree.
pub(crate) struct TreeLinks<R> {
    children: [Option<Ix<R>>; 2],
    /// The parent's index in the high 24 bits, and the height in the low 8. The height is 0 when
    /// the record is in no tree. 24 bits are enough, since there are at most 2^22 tasks
    /// (`PID_MAX_LIMIT`), and at most two wait links for each.
    up: u32,
}

impl<R> Default for TreeLinks<R> {
    fn default() -> Self {
        Self {
            children: [None; 2],
            up: 0,
        }
    }
}

impl<R> TreeLinks<R> {
    #[inline(always)]
    pub fn is_linked(&self) -> bool {
        self.up != 0
    }

    /// Whether it is a root with no children.
    #[inline(always)]
    pub fn is_only_node(&self) -> bool {
        self.up == 1
    }

    #[inline(always)]
    fn parent(&self) -> Option<Ix<R>> {
        Ix::new(self.up >> 8)
    }

    #[inline(always)]
    fn height(&self) -> u8 {
        self.up as u8
    }

    #[inline(always)]
    fn set(&mut self, parent: Option<Ix<R>>, height: u8) {
        self.up = parent.map_or(0, Ix::get) << 8 | u32::from(height);
    }
}

/// A record that can be in a tree. `N` selects the tree, for a record that is in several.
pub(crate) trait InTree<const N: usize>: Sized {
    fn links(&self) -> &TreeLinks<Self>;
    fn links_mut(&mut self) -> &mut TreeLinks<Self>;
}

/// Where a new record belongs: a parent and a side, or the root.
pub(crate) struct Vacancy<R>(Option<(Ix<R>, usize)>);

impl<R> Vacancy<R> {
    /// After the tree's last record, or in an empty tree.
    pub fn after_last(last: Option<Ix<R>>) -> Self {
        Self(last.map(|last| (last, RIGHT)))
    }
}

pub(crate) struct Tree<R, const N: usize = 0> {
    root: Option<Ix<R>>,
}

impl<R, const N: usize> Default for Tree<R, N> {
    fn default() -> Self {
        Self { root: None }
    }
}

impl<R: InTree<N>, const N: usize> Tree<R, N> {
    /// Finds the record for which `compare` returns `Equal`, or else where to insert it. `compare`
    /// orders a record relative to the one sought.
    #[inline(always)]
    pub fn find<D>(
        &self,
        arena: &Arena<R, D>,
        compare: impl Fn(&R) -> Ordering,
    ) -> Result<Ix<R>, Vacancy<R>> {
        let (mut next, mut vacancy) = (self.root, None);
        while let Some(node) = next {
            let record = &arena[node];
            let side = match compare(record) {
                Ordering::Equal => return Ok(node),
                Ordering::Less => RIGHT,
                Ordering::Greater => LEFT,
            };
            (next, vacancy) = (record.links().children[side], Some((node, side)));
        }
        Err(Vacancy(vacancy))
    }

    /// The first record for which `is_before` is false.
    #[inline(always)]
    pub fn first_from<D>(
        &self,
        arena: &Arena<R, D>,
        is_before: impl Fn(&R) -> bool,
    ) -> Option<Ix<R>> {
        let (mut next, mut found) = (self.root, None);
        while let Some(node) = next {
            let record = &arena[node];
            if is_before(record) {
                next = record.links().children[RIGHT];
            } else {
                (next, found) = (record.links().children[LEFT], Some(node));
            }
        }
        found
    }

    pub fn next<D>(arena: &Arena<R, D>, node: Ix<R>) -> Option<Ix<R>> {
        Self::neighbour(arena, node, RIGHT)
    }

    pub fn previous<D>(arena: &Arena<R, D>, node: Ix<R>) -> Option<Ix<R>> {
        Self::neighbour(arena, node, LEFT)
    }

    /// The next node in sorted order, for `RIGHT`, or the previous one, for `LEFT`.
    fn neighbour<D>(arena: &Arena<R, D>, mut node: Ix<R>, side: usize) -> Option<Ix<R>> {
        if let Some(mut below) = arena[node].links().children[side] {
            while let Some(nearer) = arena[below].links().children[1 - side] {
                below = nearer;
            }
            return Some(below);
        }
        loop {
            let parent = arena[node].links().parent()?;
            if arena[parent].links().children[side] != Some(node) {
                return Some(parent);
            }
            node = parent;
        }
    }

    /// Inserts `new` at a vacancy that was found since the tree last changed.
    #[inline(always)]
    pub fn insert<D>(
        &mut self,
        arena: &mut Arena<R, D>,
        Vacancy(position): Vacancy<R>,
        new: Ix<R>,
    ) {
        arena[new]
            .links_mut()
            .set(position.map(|(parent, _)| parent), 1);
        match position {
            None => self.root = Some(new),
            Some((parent, side)) => {
                arena[parent].links_mut().children[side] = Some(new);
                self.rebalance(arena, Some(parent));
            }
        }
    }

    #[inline(always)]
    pub fn remove<D>(&mut self, arena: &mut Arena<R, D>, old: Ix<R>) {
        let links = arena[old].links_mut();
        if links.is_only_node() {
            (links.up, self.root) = (0, None);
        } else {
            self.remove_and_rebalance(arena, old);
        }
    }

    fn remove_and_rebalance<D>(&mut self, arena: &mut Arena<R, D>, old: Ix<R>) {
        // A node with two children is replaced by its successor, which has at most one.
        let unlinked = match arena[old].links().children {
            [Some(_), Some(_)] => Self::next(arena, old).unwrap_or(old),
            _ => old,
        };
        let links = core::mem::take(arena[unlinked].links_mut());
        let (mut parent, [left, right]) = (links.parent(), links.children);
        self.replace_child(arena, parent, unlinked, left.or(right));
        if unlinked != old {
            self.replace(arena, old, unlinked);
            parent = if parent == Some(old) {
                Some(unlinked)
            } else {
                parent
            };
        }
        self.rebalance(arena, parent);
    }

    /// Replaces `old` with `new`, which must be in no tree and have the same key.
    pub fn replace<D>(&mut self, arena: &mut Arena<R, D>, old: Ix<R>, new: Ix<R>) {
        let links = core::mem::take(arena[old].links_mut());
        let (parent, children) = (links.parent(), links.children);
        *arena[new].links_mut() = links;
        self.replace_child(arena, parent, old, Some(new));
        for side in [LEFT, RIGHT] {
            Self::set_child(arena, new, side, children[side]);
        }
    }

    /// Makes `new` the child of `parent` in place of `old`, or the root if there is no parent.
    fn replace_child<D>(
        &mut self,
        arena: &mut Arena<R, D>,
        parent: Option<Ix<R>>,
        old: Ix<R>,
        new: Option<Ix<R>>,
    ) {
        if let Some(parent) = parent {
            let side = usize::from(arena[parent].links().children[RIGHT] == Some(old));
            return Self::set_child(arena, parent, side, new);
        }
        self.root = new;
        if let Some(new) = new {
            let links = arena[new].links_mut();
            links.set(None, links.height());
        }
    }

    fn set_child<D>(arena: &mut Arena<R, D>, parent: Ix<R>, side: usize, child: Option<Ix<R>>) {
        arena[parent].links_mut().children[side] = child;
        if let Some(child) = child {
            let links = arena[child].links_mut();
            links.set(Some(parent), links.height());
        }
    }

    fn heights<D>(arena: &Arena<R, D>, node: Ix<R>) -> [u8; 2] {
        let children = arena[node].links().children;
        children.map(|child| child.map_or(0, |child| arena[child].links().height()))
    }

    fn update_height<D>(arena: &mut Arena<R, D>, node: Ix<R>) {
        let [left, right] = Self::heights(arena, node);
        let links = arena[node].links_mut();
        links.set(links.parent(), left.max(right) + 1);
    }

    /// Rotates the child on `side` of `node` above it, and returns that child.
    fn rotate<D>(&mut self, arena: &mut Arena<R, D>, node: Ix<R>, side: usize) -> Ix<R> {
        let child = arena[node].links().children[side].expect("the taller side has a child");
        let (parent, inner) = (
            arena[node].links().parent(),
            arena[child].links().children[1 - side],
        );
        self.replace_child(arena, parent, node, Some(child));
        Self::set_child(arena, node, side, inner);
        Self::set_child(arena, child, 1 - side, Some(node));
        Self::update_height(arena, node);
        Self::update_height(arena, child);
        child
    }

    /// Rebalances from `next` upwards, stopping at the first subtree whose height is unchanged.
    fn rebalance<D>(&mut self, arena: &mut Arena<R, D>, mut next: Option<Ix<R>>) {
        while let Some(mut node) = next {
            let before = arena[node].links().height();
            let [left, right] = Self::heights(arena, node);
            let side = usize::from(right > left);
            match arena[node].links().children[side] {
                Some(child) if left.abs_diff(right) > 1 => {
                    let below = Self::heights(arena, child);
                    if below[1 - side] > below[side] {
                        self.rotate(arena, child, 1 - side);
                    }
                    node = self.rotate(arena, node, side);
                }
                _ => Self::update_height(arena, node),
            }
            let links = arena[node].links();
            next = links.parent().filter(|_| links.height() != before);
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::BTreeSet;
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;

    #[derive(Default)]
    struct Item(u8, TreeLinks<Item>);

    impl InTree<0> for Item {
        fn links(&self) -> &TreeLinks<Self> {
            &self.1
        }
        fn links_mut(&mut self) -> &mut TreeLinks<Self> {
            &mut self.1
        }
    }

    fn checked_height(arena: &Arena<Item>, node: Option<Ix<Item>>, parent: Option<Ix<Item>>) -> u8 {
        let Some(links) = node.map(|node| &arena[node].1) else {
            return 0;
        };
        let [left, right] = links
            .children
            .map(|child| checked_height(arena, child, node));
        assert!(left.abs_diff(right) <= 1);
        assert_eq!(
            (links.parent(), links.height()),
            (parent, left.max(right) + 1)
        );
        links.height()
    }

    proptest! {
        #![proptest_config(throng_testkit::seeded!())]

        #[test]
        fn a_tree_is_a_balanced_sorted_set(toggles in prop::collection::vec(0..96u8, 0..300)) {
            let (mut arena, mut tree) = (Arena::<Item>::new(), Tree::<Item>::default());
            let mut model = BTreeSet::new();
            for key in toggles {
                match tree.find(&arena, |item| item.0.cmp(&key)) {
                    Ok(old) => {
                        prop_assert!(model.remove(&key));
                        tree.remove(&mut arena, old);
                        prop_assert!(!arena[old].1.is_linked());
                        arena.remove(old);
                    }
                    Err(vacancy) => {
                        prop_assert!(model.insert(key));
                        arena.reserve(1).unwrap();
                        let new = arena.insert(Item(key, TreeLinks::default()));
                        tree.insert(&mut arena, vacancy, new);
                    }
                }
                checked_height(&arena, tree.root, None);
                let first = tree.first_from(&arena, |item| item.0 < key / 2);
                let rest = core::iter::successors(first, |&item| Tree::<Item>::next(&arena, item));
                let rest: Vec<_> = rest.map(|item| arena[item].0).collect();
                prop_assert!(rest.iter().eq(model.range(key / 2..)));
            }
        }
    }
}
