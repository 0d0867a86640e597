//! The free space: a buddy allocator whose own state is words of the store, so that it is undone with them.
//!
//! A block has 2^order words, and is aligned to that. Its first word has its order, and whether it is free.

use super::{Address, Level, Store};
use crate::data::{Narrow, Ring, Wide, Words};

/// Where its fields are in the root.
const ROOT: Address = 64;
pub const LOCK: Address = ROOT + 1;
/// 0 before the first growth.
const END: Wide = Wide(2);
const FREE_LISTS: Narrow = Narrow::low(3);

pub const LEAST_ORDER: u32 = 3;
pub const MOST_ORDER: u32 = 24;
/// The store grows by whole blocks of at least this order. The first such block is the root's.
const GROWTH_ORDER: u32 = 9;
pub const START: Address = 1 << GROWTH_ORDER;

pub const FREE: u64 = 1 << 8;
/// The word that links a block while it is free or spare.
pub const LINK: u32 = 1;

pub fn order_for(words: u32) -> u32 {
    (u32::BITS - words.saturating_sub(1).leading_zeros()).max(LEAST_ORDER)
}

pub fn order_of(store: &impl Store, block: Address) -> u32 {
    store.load(block) as u8 as u32
}

pub fn end(store: &impl Store) -> Address {
    (store.get(ROOT, END) as Address).max(START)
}

pub fn free_list(order: u32) -> Ring {
    Ring::new(ROOT, FREE_LISTS.plus(order - LEAST_ORDER), LINK)
}

pub fn allocate(store: &mut impl Store, words: u32) -> Option<Address> {
    let wanted = Some(order_for(words)).filter(|&order| order <= MOST_ORDER)?;
    store.lock(Level::Space, LOCK);
    let listed =
        (wanted..=MOST_ORDER).find_map(|order| Some((free_list(order).first(store)?, order)));
    let (block, order) = match listed {
        Some((block, order)) => {
            free_list(order).remove(store, block);
            (block, order)
        }
        None => grow(store, wanted.max(GROWTH_ORDER))?,
    };
    for half in wanted..order {
        list(store, block + (1 << half), half);
    }
    store.store(block, wanted.into());
    // Filling will overwrite the link, which an undo must bring back.
    store.store(block + LINK, 0);
    Some(block)
}

pub fn free(store: &mut impl Store, mut block: Address) {
    store.lock(Level::Space, LOCK);
    let mut order = order_of(store, block);
    while order < MOST_ORDER {
        let buddy = block ^ (1 << order);
        if !(START..end(store)).contains(&buddy) || store.load(buddy) != FREE | u64::from(order) {
            break;
        }
        free_list(order).remove(store, buddy);
        block = block.min(buddy);
        order += 1;
    }
    list(store, block, order);
}

#[inline]
fn list(store: &mut impl Store, block: Address, order: u32) {
    store.store(block, FREE | u64::from(order));
    free_list(order).push_front(store, block);
}

/// Adds a block of this order at the end, and lists the gap that its alignment leaves.
fn grow(store: &mut impl Store, order: u32) -> Option<(Address, u32)> {
    let mut gap = end(store);
    let block = gap.checked_next_multiple_of(1 << order)?;
    let end = block
        .checked_add(1 << order)
        .filter(|&end| store.grow(end))?;
    while gap < block {
        list(store, gap, gap.trailing_zeros());
        gap += 1 << gap.trailing_zeros();
    }
    store.set(ROOT, END, end.into());
    Some((block, order))
}
