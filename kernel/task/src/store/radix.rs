//! A radix tree from a namespace's PIDs to records, with one mark bit for each entry, like a mark
//! in Linux's XArray.
//!
//! The root has 128 slots, and below it are three levels of 32-way nodes. Each level records which
//! of its slots may lead to a marked entry, so a search for the next mark skips the unmarked ones.
//! Every operation but a full walk takes constant time.
//!
//! A number is first *inserted*, which makes its leaf, under the tree's lock. Whoever owns the number
//! then [sets](Node::set) and clears its entry without that lock.
//!
//! Readers need no lock either. The path to a number stays put for as long as that is inserted. Any other
//! node may be freed and reused while a reader is in it, so the reader must check the entry that it gets.

use throng_id::{Bounds, InUse};

use super::{Allocated, Arena, Field, Ptr, Published, Record};
use crate::Error;

const BITS: u32 = 5;
/// How many numbers share a leaf.
pub(crate) const LEAF_WIDTH: u32 = 1 << BITS;
const LEVELS: u32 = 3;
const TOP_SHIFT: u32 = LEVELS * BITS;
const TOP_WIDTH: u32 = Bounds::MAX_LIMIT >> TOP_SHIFT;

/// A slot holds the index of a child node or, in a leaf, of a record. An empty slot is 0. A freed
/// node is all zeros, so it can be reused without being reset.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Node {
    index: u32,
    /// One bit for each child, or in a leaf for each number that is inserted.
    used: Field<u32>,
    /// One bit for each slot that is marked, or may lead to one that is.
    marked: Published<u32>,
    slots: [Published<u32>; LEAF_WIDTH as usize],
}

impl Record for Node {
    #[inline(always)]
    fn index(&self) -> u32 {
        self.index
    }
}

impl Allocated for Node {
    fn set_index(&mut self, index: u32) {
        self.index = index;
    }

    fn next_free(&self) -> &Field<u32> {
        &self.used
    }
}

/// The root of a tree. Its nodes are in an arena that all the trees share.
pub(crate) struct Radix {
    /// The leaf of the last number inserted, and that number's bits above the leaf's. The next is likely
    /// to need the same leaf, so it is kept even if it is empty, and the marks above it stay set.
    recent: Ptr<Node>,
    recent_prefix: Field<u32>,
    /// How many numbers are inserted.
    pub len: Field<u32>,
    marked: [Published<u32>; (TOP_WIDTH / 32) as usize],
    top: [Published<u32>; TOP_WIDTH as usize],
}

impl Default for Radix {
    fn default() -> Self {
        Self {
            recent: Ptr::default(),
            recent_prefix: Field::default(),
            len: Field::default(),
            marked: Default::default(),
            top: core::array::from_fn(|_| Published::default()),
        }
    }
}

/// The slot for `number` in a node that has `below` levels under it.
#[inline(always)]
fn slot(number: u32, below: u32) -> usize {
    ((number >> (below * BITS)) % LEAF_WIDTH) as usize
}

#[inline(always)]
fn top_slot(number: u32) -> usize {
    (number >> TOP_SHIFT) as usize
}

#[inline(always)]
fn set_bit<const P: bool>(word: &Field<u32, P>, position: usize, is_set: bool) -> u32 {
    let bits = word.get() & !(1 << position) | u32::from(is_set) << position;
    word.set(bits);
    bits
}

/// The positions of the set bits, from the lowest.
fn ones(mut bits: u32) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(position)
    })
}

#[inline(always)]
fn child<'n>(nodes: &'n Arena<Node>, slot: &Published<u32>) -> Option<&'n Node> {
    nodes.get(Some(slot.get()).filter(|&index| index != 0)?)
}

impl Node {
    /// Sets the entry of a number that is inserted in this leaf.
    #[inline(always)]
    pub fn set(&self, number: u32, entry: u32) {
        self.slots[slot(number, 0)].set(entry);
    }
}

impl Radix {
    /// The nodes on the way to `number`, leaf first.
    #[inline(always)]
    fn path<'n>(&self, nodes: &'n Arena<Node>, number: u32) -> Option<[&'n Node; 3]> {
        let high = child(nodes, self.top.get(top_slot(number))?)?;
        let middle = child(nodes, &high.slots[slot(number, 2)])?;
        Some([child(nodes, &middle.slots[slot(number, 1)])?, middle, high])
    }

    /// A number's entry, or 0.
    #[inline(always)]
    pub fn get(&self, nodes: &Arena<Node>, number: u32) -> u32 {
        (self.path(nodes, number)).map_or(0, |[leaf, ..]| leaf.slots[slot(number, 0)].get())
    }

    /// Makes sure that the next [`insert`](Self::insert) will succeed.
    #[inline(always)]
    pub fn reserve(nodes: &Arena<Node>) -> Result<(), Error> {
        nodes.reserve(LEVELS)
    }

    /// Inserts a number, with an entry of 0, and returns its leaf.
    #[inline(always)]
    pub fn insert<'n>(&self, nodes: &'n Arena<Node>, number: u32, is_marked: bool) -> &'n Node {
        let leaf = match self.recent.is_some() && self.recent_prefix.get() == number >> BITS {
            true => self.recent.at(nodes),
            false => self.make_recent(nodes, number),
        };
        set_bit(&leaf.used, slot(number, 0), true);
        set_bit(&leaf.marked, slot(number, 0), is_marked);
        self.len.add(1);
        leaf
    }

    fn make_recent<'n>(&self, nodes: &'n Arena<Node>, number: u32) -> &'n Node {
        let get_or_add = |slot: &Published<u32>| {
            child(nodes, slot).unwrap_or_else(|| {
                let new = nodes.take().expect("nodes were reserved");
                slot.set(new.index);
                new
            })
        };
        let mut node = get_or_add(&self.top[top_slot(number)]);
        let mut path = [node; 2];
        for below in [2, 1] {
            set_bit(&node.used, slot(number, below), true);
            path[below as usize - 1] = node;
            node = get_or_add(&node.slots[slot(number, below)]);
        }
        let (old, old_prefix) = (self.recent.follow(nodes), self.recent_prefix.get());
        self.recent.point_at(node);
        self.recent_prefix.set(number >> BITS);
        for (below, above) in (1..).zip(path) {
            set_bit(&above.marked, slot(number, below), true);
        }
        set_bit(
            &self.marked[top_slot(number) / 32],
            top_slot(number) % 32,
            true,
        );
        old.inspect(|old| self.tidy_if_needed(nodes, old, old_prefix << BITS));
        node
    }

    /// Removes a number, whose entry must be 0.
    #[inline(always)]
    pub fn remove(&self, nodes: &Arena<Node>, leaf: &Node, number: u32) {
        set_bit(&leaf.used, slot(number, 0), false);
        self.len.add(-1);
        self.unmark(nodes, leaf, number);
    }

    #[inline(always)]
    pub fn unmark(&self, nodes: &Arena<Node>, leaf: &Node, number: u32) {
        set_bit(&leaf.marked, slot(number, 0), false);
        self.tidy_if_needed(nodes, leaf, number);
    }

    /// Frees the last leaf of a tree that has no number.
    pub fn clear(&self, nodes: &Arena<Node>) {
        let recent = self.recent.follow(nodes);
        self.recent.clear();
        recent.inspect(|_| self.tidy(nodes, self.recent_prefix.get() << BITS));
    }

    #[inline(always)]
    fn tidy_if_needed(&self, nodes: &Arena<Node>, leaf: &Node, number: u32) {
        if !self.recent.is(leaf) && leaf.marked.get() == 0 {
            self.tidy(nodes, number);
        }
    }

    /// On the way up from a leaf that has no mark, clears the marks that lead to none, and frees the nodes
    /// that are empty.
    fn tidy(&self, nodes: &Arena<Node>, number: u32) {
        let path = self.path(nodes, number).expect("the leaf is in the tree");
        for (below, node) in (1..).zip(path) {
            if node.marked.get() != 0 {
                return;
            }
            let is_empty = node.used.get() == 0;
            let (position, marks, pointer) = match path.get(below as usize) {
                Some(above) => {
                    let position = slot(number, below);
                    set_bit(&above.used, position, !is_empty);
                    (position, &above.marked, &above.slots[position])
                }
                None => {
                    let position = top_slot(number);
                    (
                        position % 32,
                        &self.marked[position / 32],
                        &self.top[position],
                    )
                }
            };
            set_bit(marks, position, false);
            if is_empty {
                pointer.set(0);
                nodes.give(node);
            }
        }
    }

    /// The lowest marked number that is at least `from`, and its entry.
    pub fn next_marked(&self, nodes: &Arena<Node>, from: u32) -> Option<(u32, u32)> {
        let first = top_slot(from) as u32;
        let marked = (first / 32..TOP_WIDTH / 32).flat_map(|word| {
            ones(self.marked[word as usize].get()).map(move |position| word * 32 + position)
        });
        marked.filter(|&slot| slot >= first).find_map(|slot| {
            let top = child(nodes, &self.top[slot as usize])?;
            next_marked(nodes, top, 2, from.max(slot << TOP_SHIFT))
        })
    }

    /// Returns the tree's numbers as the [`InUse`] set that a PID allocator reads.
    pub fn in_use<'a>(&'a self, nodes: &'a Arena<Node>) -> impl InUse + 'a {
        Numbers { radix: self, nodes }
    }
}

/// Returns the first marked number at or after `from` under `node`, and its entry. The node has `below`
/// levels under it. Only the slot that contains `from`, and that of the recent leaf, can lead to no mark
/// from `from` on, so at most three slots are tried.
fn next_marked(nodes: &Arena<Node>, node: &Node, below: u32, from: u32) -> Option<(u32, u32)> {
    let shift = below * BITS;
    let start = from >> (shift + BITS) << (shift + BITS);
    ones(node.marked.get() & u32::MAX << slot(from, below)).find_map(|slot| {
        let (from, slot) = (from.max(start | slot << shift), &node.slots[slot as usize]);
        match below {
            0 => Some((from, slot.get())),
            _ => next_marked(nodes, child(nodes, slot)?, below - 1, from),
        }
    })
}

struct Numbers<'a> {
    radix: &'a Radix,
    nodes: &'a Arena<Node>,
}

impl InUse for Numbers<'_> {
    fn numbers(&self) -> impl Iterator<Item = u32> {
        // Each step appends a level's bits to the number so far.
        let descend = |(prefix, slot): (u32, _)| {
            child(self.nodes, slot).into_iter().flat_map(move |node| {
                ones(node.used.get()).map(move |at| (prefix << BITS | at, &node.slots[at as usize]))
            })
        };
        ((0..).zip(&self.radix.top).flat_map(descend))
            .flat_map(descend)
            .flat_map(descend)
            .map(|(number, _)| number)
    }

    fn contains(&self, number: u32) -> bool {
        let path = self.radix.path(self.nodes, number);
        path.is_some_and(|[leaf, ..]| leaf.used.get() >> slot(number, 0) & 1 == 1)
    }

    fn count(&self) -> usize {
        self.radix.len.get() as usize
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    /// Within two of a boundary of some level.
    fn near_boundary() -> impl Strategy<Value = u32> {
        (0..4u32, 0..4u32, 0..5u32).prop_map(|(level, multiple, offset)| {
            let boundary = [0, 1, 64, 128][multiple as usize] << (level * BITS);
            (boundary + offset)
                .saturating_sub(2)
                .min(Bounds::MAX_LIMIT - 1)
        })
    }

    proptest! {
        #![proptest_config(throng_testkit::seeded!())]

        #[test]
        fn a_radix_tree_is_a_map_with_marks(steps in prop::collection::vec((near_boundary(), near_boundary()), 0..200)) {
            let (nodes, radix) = (&Arena::<Node>::new().unwrap(), Radix::default());
            // Each number is in turn absent, marked and unmarked. Odd ones are never marked.
            let mut model = BTreeMap::new();
            for (number, from) in steps {
                Radix::reserve(nodes).unwrap();
                match model.remove(&number) {
                    None => {
                        let leaf = radix.insert(nodes, number, number % 2 == 0);
                        leaf.set(number, number + 1);
                        model.insert(number, (leaf, number % 2 == 0));
                    }
                    Some((leaf, true)) => {
                        radix.unmark(nodes, leaf, number);
                        model.insert(number, (leaf, false));
                    }
                    Some((leaf, false)) => {
                        leaf.set(number, 0);
                        radix.remove(nodes, leaf, number);
                    }
                }
                prop_assert_eq!(radix.get(nodes, from), model.get(&from).map_or(0, |_| from + 1));
                let next = model.range(from..).find(|(_, entry)| entry.1);
                prop_assert_eq!(radix.next_marked(nodes, from), next.map(|(&n, _)| (n, n + 1)));
                prop_assert!(radix.in_use(nodes).numbers().eq(model.keys().copied()));
                prop_assert!(nodes.taken() <= LEVELS * (model.len() as u32 + 1));
            }
            prop_assert_eq!((radix.next_marked(nodes, u32::MAX), radix.get(nodes, u32::MAX)), (None, 0));
            for (number, (leaf, _)) in model {
                leaf.set(number, 0);
                radix.remove(nodes, leaf, number);
            }
            radix.clear(nodes);
            prop_assert_eq!(nodes.taken(), 0);
        }
    }
}
