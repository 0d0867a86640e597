//! An array of addresses, three nodes deep, that grows a node at a time and never shrinks.

use super::{Narrow, Words};
use crate::{Address, Store};

/// By depth. A leaf is a page, so that a large array needs few entries of the TLB.
const NODE_WORDS: [u32; 3] = [64, 64, 512];
const ENTRIES: Narrow = Narrow::low(1);
const FAN: u32 = fan(NODE_WORDS[1]);
const LEAF_FAN: u32 = fan(NODE_WORDS[2]);
pub const CAPACITY: u32 = FAN * FAN * LEAF_FAN;

const fn fan(node_words: u32) -> u32 {
    2 * (node_words - 1)
}

/// A record, and a field of it.
pub type Place = (Address, Narrow);

#[inline(always)]
fn digits(index: u32) -> [u32; 3] {
    [
        index / (FAN * LEAF_FAN),
        index / LEAF_FAN % FAN,
        index % LEAF_FAN,
    ]
}

/// Where the element at `index` is. It must have been made.
#[inline(always)]
pub fn place(store: &impl Store, root: Place, index: u32) -> Place {
    digits(index)
        .into_iter()
        .fold(root, |(record, field), digit| {
            (store.get(record, field), ENTRIES.plus(digit))
        })
}

/// Makes the element at `index` if need be. It commits each node that it adds.
pub fn make(store: &mut impl Store, root: Place, index: u32) -> Option<Place> {
    digits(index)
        .into_iter()
        .zip(NODE_WORDS)
        .try_fold(root, |(record, field), (digit, words)| {
            if store.link(record, field).is_none() {
                let node = store.allocate(words)?;
                store.clear(node, words);
                store.set(record, field, node);
                store.commit();
            }
            Some((store.get(record, field), ENTRIES.plus(digit)))
        })
}

/// Visits each node, with its depth from 1 to 3, and each element that is not 0, with a depth of 4.
pub fn walk(
    store: &impl Store,
    (record, field): Place,
    depth: u32,
    visit: &mut impl FnMut(Address, u32),
) {
    if let Some(node) = store.link(record, field) {
        visit(node, depth);
        if depth < 4 {
            (0..fan(NODE_WORDS[depth as usize - 1]))
                .for_each(|digit| walk(store, (node, ENTRIES.plus(digit)), depth + 1, visit));
        }
    }
}
