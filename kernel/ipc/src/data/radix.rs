//! An array of addresses, kept as a radix tree of three levels. It grows a node at a time and never
//! shrinks.

use super::{FieldAccess, U32Field};
use crate::{Address, Store};

/// The size of a node at each level. A leaf is 4 KiB, so that a large array needs few TLB entries.
const NODE_WORDS: [u32; 3] = [64, 64, 512];
/// A node's array of children, or a leaf's array of elements.
const POINTERS: U32Field = U32Field::low(1);
const FANOUT: u32 = fanout(NODE_WORDS[1]);
const LEAF_FANOUT: u32 = fanout(NODE_WORDS[2]);
/// The most elements that an array can have.
pub const CAPACITY: u32 = FANOUT * FANOUT * LEAF_FANOUT;

/// A node holds two addresses in each word but the first, which is the allocator's.
const fn fanout(node_words: u32) -> u32 {
    2 * (node_words - 1)
}

/// The address of a record, and one field of that record.
pub type FieldRef = (Address, U32Field);

/// The position that leads to `index` in the node of each level, from the root down.
#[inline(always)]
fn digits(index: u32) -> [u32; 3] {
    [
        index / (FANOUT * LEAF_FANOUT),
        index / LEAF_FANOUT % FANOUT,
        index % LEAF_FANOUT,
    ]
}

/// Where the element at `index` is. [`locate_or_allocate`] must have been called for it.
#[inline(always)]
pub fn locate(store: &impl Store, root: FieldRef, index: u32) -> FieldRef {
    digits(index)
        .into_iter()
        .fold(root, |(record, field), digit| {
            (store.get(record, field), POINTERS.plus(digit))
        })
}

/// Like [`locate`], but allocates any missing node on the way, and commits after each. Returns
/// `None` if the store is full.
pub fn locate_or_allocate(store: &mut impl Store, root: FieldRef, index: u32) -> Option<FieldRef> {
    digits(index)
        .into_iter()
        .zip(NODE_WORDS)
        .try_fold(root, |(record, field), (digit, words)| {
            if store.pointer(record, field).is_none() {
                let node = store.allocate(words)?;
                store.clear(node, words);
                store.set(record, field, node);
                store.commit();
            }
            Some((store.get(record, field), POINTERS.plus(digit)))
        })
}

/// Visits each node, with its depth from 1 to 3, and each element that is not 0, with a depth of 4.
/// Call it with a `depth` of 1.
pub fn walk(
    store: &impl Store,
    (record, field): FieldRef,
    depth: u32,
    visit: &mut impl FnMut(Address, u32),
) {
    if let Some(node) = store.pointer(record, field) {
        visit(node, depth);
        if depth < 4 {
            (0..fanout(NODE_WORDS[depth as usize - 1]))
                .for_each(|digit| walk(store, (node, POINTERS.plus(digit)), depth + 1, visit));
        }
    }
}
