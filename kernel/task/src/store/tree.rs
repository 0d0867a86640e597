//! Intrusive AVL trees of records, ordered by whatever the caller compares.
//!
//! A search is logarithmic at worst. Given its position, an insertion or removal usually touches
//! only its neighbours.

use core::cmp::Ordering;

use super::{Field, Ix, Pack, Ptr, Record, Store};

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// A record's node in a tree.
pub(crate) struct TreeLinks<R> {
    children: [Ptr<R>; 2],
    /// The parent's index in the high 24 bits, and the height in the low 8. The height is 0 when
    /// the record is in no tree. 24 bits are enough, since an arena has at most 2^23 records, and a
    /// wait link's index has one more bit.
    up: Field<u32>,
}

impl<R> Default for TreeLinks<R> {
    fn default() -> Self {
        Self {
            children: Default::default(),
            up: Field::default(),
        }
    }
}

impl<R: Record> TreeLinks<R> {
    #[inline(always)]
    pub fn is_linked(&self) -> bool {
        self.up.get() != 0
    }

    /// Whether it is a root with no children.
    #[inline(always)]
    pub fn is_only_node(&self) -> bool {
        self.up.get() == 1
    }

    #[inline(always)]
    fn parent<'s>(&self, store: &'s impl Store<R>) -> Option<&'s R> {
        Ix::unpack(self.up.get() >> 8).follow(store)
    }

    #[inline(always)]
    fn height(&self) -> u8 {
        self.up.get() as u8
    }

    #[inline(always)]
    fn set(&self, parent: Option<&R>, height: u8) {
        (self.up).set(parent.map_or(0, R::index) << 8 | u32::from(height));
    }

    fn set_height(&self, height: u8) {
        self.up.set(self.up.get() & !0xff | u32::from(height));
    }

    /// Empties it, and returns its parent, its height and its children.
    fn take<'s>(&self, store: &'s impl Store<R>) -> (Option<&'s R>, u8, [Option<&'s R>; 2]) {
        let take = |child: &Ptr<R>| child.replace(Ix::NONE).follow(store);
        let children = self.children.each_ref().map(take);
        let taken = (self.parent(store), self.height(), children);
        self.up.set(0);
        taken
    }
}

/// A record that can be in a tree. `N` selects the tree, for a record that is in several.
pub(crate) trait InTree<const N: usize>: Record + Sized {
    fn links(&self) -> &TreeLinks<Self>;
}

/// Where a new record belongs: a parent and a side, or the root.
pub(crate) struct Vacancy<'s, R>(Option<(&'s R, usize)>);

impl<'s, R> Vacancy<'s, R> {
    /// After the tree's last record, or in an empty tree.
    pub fn after_last(last: Option<&'s R>) -> Self {
        Self(last.map(|last| (last, RIGHT)))
    }
}

pub(crate) struct Tree<R, const N: usize = 0> {
    root: Ptr<R>,
}

impl<R, const N: usize> Default for Tree<R, N> {
    fn default() -> Self {
        Self {
            root: Ptr::default(),
        }
    }
}

impl<R: InTree<N>, const N: usize> Tree<R, N> {
    #[inline(always)]
    pub fn root<'s>(&self, store: &'s impl Store<R>) -> Option<&'s R> {
        self.root.follow(store)
    }

    /// Finds the record for which `compare` returns `Equal`, or else where to insert it. `compare`
    /// orders a record relative to the one sought.
    #[inline(always)]
    pub fn find<'s>(
        &self,
        store: &'s impl Store<R>,
        compare: impl Fn(&R) -> Ordering,
    ) -> Result<&'s R, Vacancy<'s, R>> {
        let (mut next, mut vacancy) = (self.root(store), None);
        while let Some(node) = next {
            let side = match compare(node) {
                Ordering::Equal => return Ok(node),
                Ordering::Less => RIGHT,
                Ordering::Greater => LEFT,
            };
            (next, vacancy) = (
                node.links().children[side].follow(store),
                Some((node, side)),
            );
        }
        Err(Vacancy(vacancy))
    }

    /// The first record for which `is_before` is false.
    #[inline(always)]
    pub fn first_from<'s>(
        &self,
        store: &'s impl Store<R>,
        is_before: impl Fn(&R) -> bool,
    ) -> Option<&'s R> {
        let (mut next, mut found) = (self.root(store), None);
        while let Some(node) = next {
            let side = usize::from(is_before(node));
            found = if side == LEFT { next } else { found };
            next = node.links().children[side].follow(store);
        }
        found
    }

    pub fn next<'s>(store: &'s impl Store<R>, node: &'s R) -> Option<&'s R> {
        Self::neighbour(store, node, RIGHT)
    }

    pub fn previous<'s>(store: &'s impl Store<R>, node: &'s R) -> Option<&'s R> {
        Self::neighbour(store, node, LEFT)
    }

    /// The next node in sorted order, for `RIGHT`, or the previous one, for `LEFT`.
    fn neighbour<'s>(store: &'s impl Store<R>, mut node: &'s R, side: usize) -> Option<&'s R> {
        if let Some(mut below) = node.links().children[side].follow(store) {
            while let Some(nearer) = below.links().children[1 - side].follow(store) {
                below = nearer;
            }
            return Some(below);
        }
        loop {
            let parent = node.links().parent(store)?;
            if !parent.links().children[side].is(node) {
                return Some(parent);
            }
            node = parent;
        }
    }

    /// Inserts `new` at a vacancy that was found since the tree last changed.
    #[inline(always)]
    pub fn insert(&self, store: &impl Store<R>, Vacancy(position): Vacancy<'_, R>, new: &R) {
        new.links().set(position.map(|(parent, _)| parent), 1);
        match position {
            None => self.root.point_at(new),
            Some((parent, side)) => {
                parent.links().children[side].point_at(new);
                self.rebalance(store, Some(parent));
            }
        }
    }

    #[inline(always)]
    pub fn remove(&self, store: &impl Store<R>, old: &R) {
        if old.links().is_only_node() {
            old.links().up.set(0);
            self.root.clear();
        } else {
            self.remove_and_rebalance(store, old);
        }
    }

    fn remove_and_rebalance(&self, store: &impl Store<R>, old: &R) {
        // A node with two children is replaced by its successor, which has at most one.
        let has_both = old.links().children.iter().all(Ptr::is_some);
        let successor = has_both.then(|| Self::next(store, old)).flatten();
        let unlinked = successor.unwrap_or(old);
        let (mut parent, _, [left, right]) = unlinked.links().take(store);
        self.replace_child(parent, unlinked, left.or(right));
        if let Some(successor) = successor {
            self.replace(store, old, successor);
            parent = (parent.filter(|parent| parent.index() != old.index())).or(Some(successor));
        }
        self.rebalance(store, parent);
    }

    /// Replaces `old` with `new`, which must be in no tree and have the same key.
    pub fn replace(&self, store: &impl Store<R>, old: &R, new: &R) {
        let (parent, height, children) = old.links().take(store);
        new.links().set_height(height);
        self.replace_child(parent, old, Some(new));
        for side in [LEFT, RIGHT] {
            Self::set_child(new, side, children[side]);
        }
    }

    /// Makes `new` the child of `parent` in place of `old`, or the root if there is no parent.
    fn replace_child(&self, parent: Option<&R>, old: &R, new: Option<&R>) {
        if let Some(parent) = parent {
            let side = usize::from(parent.links().children[RIGHT].is(old));
            return Self::set_child(parent, side, new);
        }
        self.root.point(new);
        new.inspect(|new| new.links().set(None, new.links().height()));
    }

    fn set_child(parent: &R, side: usize, child: Option<&R>) {
        parent.links().children[side].point(child);
        child.inspect(|child| child.links().set(Some(parent), child.links().height()));
    }

    fn heights(store: &impl Store<R>, node: &R) -> [u8; 2] {
        let height = |child: &Ptr<R>| child.follow(store).map_or(0, |it| it.links().height());
        node.links().children.each_ref().map(height)
    }

    fn update_height(store: &impl Store<R>, node: &R) {
        let [left, right] = Self::heights(store, node);
        node.links().set_height(left.max(right) + 1);
    }

    /// Rotates the child on `side` of `node` above it, and returns that child.
    fn rotate<'s>(&self, store: &'s impl Store<R>, node: &R, side: usize) -> &'s R {
        let child = node.links().children[side].at(store);
        let inner = child.links().children[1 - side].follow(store);
        self.replace_child(node.links().parent(store), node, Some(child));
        Self::set_child(node, side, inner);
        Self::set_child(child, 1 - side, Some(node));
        Self::update_height(store, node);
        Self::update_height(store, child);
        child
    }

    /// Rebalances from `next` upwards, stopping at the first subtree whose height is unchanged.
    fn rebalance<'s>(&self, store: &'s impl Store<R>, mut next: Option<&'s R>) {
        while let Some(mut node) = next {
            let before = node.links().height();
            let [left, right] = Self::heights(store, node);
            if left.abs_diff(right) > 1 {
                let side = usize::from(right > left);
                let child = node.links().children[side].at(store);
                let below = Self::heights(store, child);
                if below[1 - side] > below[side] {
                    self.rotate(store, child, 1 - side);
                }
                node = self.rotate(store, node, side);
            } else {
                node.links().set_height(left.max(right) + 1);
            }
            let has_changed = node.links().height() != before;
            next = has_changed.then(|| node.links().parent(store)).flatten();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::records::UserRecord as Item;
    use crate::store::Arena;

    fn checked_height(arena: &Arena<Item>, node: Option<&Item>, parent: u32) -> u8 {
        let Some(node) = node else {
            return 0;
        };
        let [left, right] = (node.in_table.children.each_ref())
            .map(|child| checked_height(arena, child.follow(arena), node.index()));
        assert!(left.abs_diff(right) <= 1);
        let height = left.max(right) + 1;
        assert_eq!(node.in_table.up.get(), parent << 8 | u32::from(height));
        height
    }

    proptest! {
        #![proptest_config(throng_testkit::seeded!())]

        #[test]
        fn a_tree_is_a_balanced_sorted_set(toggles in prop::collection::vec(0..96u32, 0..300)) {
            let (arena, tree) = (&Arena::<Item>::new().unwrap(), Tree::<Item>::default());
            let mut model = BTreeSet::new();
            for key in toggles {
                match tree.find(arena, |item| item.uid.get().cmp(&key)) {
                    Ok(old) => {
                        prop_assert!(model.remove(&key));
                        tree.remove(arena, old);
                        prop_assert!(!old.in_table.is_linked());
                        arena.give(old);
                    }
                    Err(vacancy) => {
                        prop_assert!(model.insert(key));
                        let new = arena.take().unwrap();
                        new.uid.set(key);
                        tree.insert(arena, vacancy, new);
                    }
                }
                checked_height(arena, tree.root(arena), 0);
                let first = tree.first_from(arena, |item| item.uid.get() < key / 2);
                let rest = core::iter::successors(first, |item| Tree::<Item>::next(arena, item));
                prop_assert!(rest.map(|item| item.uid.get()).eq(model.range(key / 2..).copied()));
            }
        }
    }
}
