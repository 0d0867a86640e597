//! A radix tree from a namespace's PIDs to records, with one mark bit for each entry, like a mark
//! in Linux's XArray.
//!
//! The root has 128 slots, and below it are three levels of 32-way nodes. Each level records which
//! of its slots lead to a marked entry, so a search for the next mark skips the unmarked ones.
//! Every operation but a full walk takes constant time.

use throng_id::{Bounds, InUse};

use super::{Arena, Ix};

const BITS: u32 = 5;
const WIDTH: usize = 1 << BITS;
const LEVELS: u32 = 3;
const TOP_SHIFT: u32 = LEVELS * BITS;
const TOP_WIDTH: usize = (Bounds::MAX_LIMIT >> TOP_SHIFT) as usize;

/// A slot holds the index of a child node or, in a leaf, of a record. An empty slot is 0. A freed
/// node is all zeros, so it can be reused without being reset.
#[derive(Default)]
pub(crate) struct Node {
    /// One bit for each slot that is not empty.
    used: u32,
    /// One bit for each slot that holds, or leads to, a marked entry.
    marked: u32,
    slots: [u32; WIDTH],
}

/// The root of a tree. Its nodes are in an arena that all the trees share.
pub(crate) struct Radix {
    marked: [u64; TOP_WIDTH / 64],
    top: [Option<Ix<Node>>; TOP_WIDTH],
}

impl Default for Radix {
    fn default() -> Self {
        Self {
            marked: [0; _],
            top: [None; _],
        }
    }
}

/// The slot for `number` in a node that has `below` levels under it.
#[inline(always)]
fn slot(number: u32, below: u32) -> usize {
    (number >> (below * BITS)) as usize % WIDTH
}

#[inline(always)]
fn top_slot(number: u32) -> usize {
    (number >> TOP_SHIFT) as usize
}

/// The positions of the set bits, from the lowest.
fn ones(mut bits: u32) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(position)
    })
}

impl Radix {
    /// The most nodes that one insertion can add.
    pub const NODES: u32 = LEVELS;

    /// The nodes on the way to `number`, leaf first.
    #[inline(always)]
    fn path(&self, nodes: &Arena<Node>, number: u32) -> Option<[Ix<Node>; 3]> {
        let high = (*self.top.get(top_slot(number))?)?;
        let middle = Ix::new(nodes[high].slots[slot(number, 2)])?;
        Some([Ix::new(nodes[middle].slots[slot(number, 1)])?, middle, high])
    }

    #[inline(always)]
    pub fn get<R>(&self, nodes: &Arena<Node>, number: u32) -> Option<Ix<R>> {
        Ix::new(nodes[self.path(nodes, number)?[0]].slots[slot(number, 0)])
    }

    /// Inserts a number. The caller must have reserved [`NODES`](Self::NODES) slots in `nodes`.
    #[inline(always)]
    pub fn insert<R>(&mut self, nodes: &mut Arena<Node>, number: u32, record: Ix<R>) {
        let mut node = *self.top[top_slot(number)].get_or_insert_with(|| nodes.reuse().0);
        for below in [2, 1] {
            let slot = slot(number, below);
            node = Ix::new(nodes[node].slots[slot]).unwrap_or_else(|| {
                let new = nodes.reuse().0;
                nodes[node].fill(slot, new.get());
                new
            });
        }
        nodes[node].fill(slot(number, 0), record.get());
    }

    /// Removes a number that is present, and is not marked.
    #[inline(always)]
    pub fn remove(&mut self, nodes: &mut Arena<Node>, number: u32) {
        for (below, index) in (0..).zip(self.path(nodes, number).expect("the number is present")) {
            let node = &mut nodes[index];
            node.slots[slot(number, below)] = 0;
            node.used &= !(1 << slot(number, below));
            if node.used != 0 {
                return;
            }
            nodes.remove(index);
        }
        self.top[top_slot(number)] = None;
    }

    /// Marks or unmarks a number that is present.
    #[inline(always)]
    pub fn set_mark<const IS_MARKED: bool>(&mut self, nodes: &mut Arena<Node>, number: u32) {
        for (below, index) in (0..).zip(self.path(nodes, number).expect("the number is present")) {
            let (marked, bit) = (&mut nodes[index].marked, 1 << slot(number, below));
            let others = *marked & !bit;
            *marked = if IS_MARKED { others | bit } else { others };
            if others != 0 {
                return;
            }
        }
        let (word, bit) = (
            &mut self.marked[top_slot(number) / 64],
            1 << (top_slot(number) % 64),
        );
        *word = if IS_MARKED { *word | bit } else { *word & !bit };
    }

    /// The lowest marked number that is at least `from`, and its record.
    pub fn next_marked<R>(&self, nodes: &Arena<Node>, from: u32) -> Option<(u32, Ix<R>)> {
        let marked = u128::from(self.marked[0]) | u128::from(self.marked[1]) << 64;
        let mut ahead = marked & u128::MAX.checked_shl(top_slot(from) as u32)?;
        while ahead != 0 {
            let slot = ahead.trailing_zeros();
            let top = self.top[slot as usize]?;
            if let Some((number, record)) = next_marked(nodes, top, 2, from.max(slot << TOP_SHIFT))
            {
                return Some((number, Ix::new(record)?));
            }
            ahead &= ahead - 1;
        }
        None
    }

    /// Returns the tree's keys as the [`InUse`] set that a PID allocator reads. The tree keeps no
    /// count, so the caller passes the count as `len`.
    pub fn in_use<'a>(&'a self, nodes: &'a Arena<Node>, len: u32) -> impl InUse + 'a {
        Numbers {
            radix: self,
            nodes,
            len,
        }
    }
}

impl Node {
    #[inline(always)]
    fn fill(&mut self, slot: usize, index: u32) {
        self.slots[slot] = index;
        self.used |= 1 << slot;
    }
}

/// Returns the first marked number at or after `from` under `node`, and its record's index. The
/// node has `below` levels under it. Only the slot that contains `from` can have all its marks
/// before `from`, so at most two slots are tried.
fn next_marked(nodes: &Arena<Node>, node: Ix<Node>, below: u32, from: u32) -> Option<(u32, u32)> {
    let (node, shift) = (&nodes[node], below * BITS);
    let start = from >> (shift + BITS) << (shift + BITS);
    ones(node.marked & u32::MAX << slot(from, below)).find_map(|slot| {
        let (from, index) = (from.max(start | slot << shift), node.slots[slot as usize]);
        match below {
            0 => Some((from, index)),
            _ => next_marked(nodes, Ix::new(index)?, below - 1, from),
        }
    })
}

struct Numbers<'a> {
    radix: &'a Radix,
    nodes: &'a Arena<Node>,
    len: u32,
}

impl InUse for Numbers<'_> {
    fn numbers(&self) -> impl Iterator<Item = u32> {
        // Each step appends a level's bits to the number so far.
        let descend = |(prefix, index): (u32, u32)| {
            let node = Ix::new(index).map(|index| &self.nodes[index]);
            node.into_iter().flat_map(move |node| {
                ones(node.used).map(move |slot| (prefix << BITS | slot, node.slots[slot as usize]))
            })
        };
        let top = (0..).zip(self.radix.top.iter().map(|node| node.map_or(0, Ix::get)));
        top.flat_map(descend)
            .flat_map(descend)
            .flat_map(descend)
            .map(|(number, _)| number)
    }

    fn contains(&self, number: u32) -> bool {
        self.radix.get::<()>(self.nodes, number).is_some()
    }

    fn count(&self) -> usize {
        self.len as usize
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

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
            let (mut nodes, mut radix) = (Arena::<Node>::new(), Radix::default());
            let record = |number: u32| Ix::<()>::new(number + 1).unwrap();
            // Each number cycles through four states: absent, new, marked, unmarked.
            let mut model = BTreeMap::new();
            for (number, from) in steps {
                let state = model.entry(number).or_insert(0);
                nodes.reserve(Radix::NODES).unwrap();
                match *state {
                    0 => radix.insert(&mut nodes, number, record(number)),
                    1 => radix.set_mark::<true>(&mut nodes, number),
                    2 => radix.set_mark::<false>(&mut nodes, number),
                    _ => radix.remove(&mut nodes, number),
                }
                *state += 1;
                model.retain(|_, state| *state < 4);

                prop_assert_eq!(radix.get(&nodes, from), model.get(&from).map(|_| record(from)));
                let next = model.range(from..).find(|(_, state)| **state == 2);
                prop_assert_eq!(radix.next_marked(&nodes, from), next.map(|(&n, _)| (n, record(n))));
                prop_assert!(radix.in_use(&nodes, 0).numbers().eq(model.keys().copied()));
                prop_assert!(nodes.len() <= Radix::NODES * model.len() as u32);
            }
            prop_assert_eq!(radix.next_marked::<()>(&nodes, u32::MAX), None);
            prop_assert_eq!(radix.get::<()>(&nodes, u32::MAX), None);
        }
    }
}
