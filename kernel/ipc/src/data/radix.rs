//! An array of addresses, three nodes deep, that grows a node at a time and never shrinks.

use super::{Narrow, Words};
use crate::{Address, Store};

const NODE_WORDS: u32 = 128;
const ENTRIES: Narrow = Narrow::low(1);
const FAN: u32 = 2 * (NODE_WORDS - 1);
pub const CAPACITY: u32 = FAN * FAN * FAN;

/// A record, and a field of it.
pub type Place = (Address, Narrow);

#[inline(always)]
fn digits(index: u32) -> [u32; 3] {
    [index / (FAN * FAN), index / FAN % FAN, index % FAN]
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
        .try_fold(root, |(record, field), digit| {
            if store.link(record, field).is_none() {
                let node = store.allocate(NODE_WORDS)?;
                store.clear(node, NODE_WORDS);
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
            (0..FAN).for_each(|digit| walk(store, (node, ENTRIES.plus(digit)), depth + 1, visit));
        }
    }
}
