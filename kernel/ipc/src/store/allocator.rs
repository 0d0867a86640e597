//! A buddy allocator for the store's words. Its own state is in the store too, so a rollback undoes
//! allocations.
//!
//! A block has 2^order words, and is aligned to its size. Its first word holds its order, and
//! whether it is free.

use super::{Address, Level, Store};
use crate::data::{FieldAccess, List, U32Field, U64Field};

/// The address of the allocator's own fields.
const ROOT: Address = 64;
pub const LOCK: Address = ROOT + 1;
/// The address at which the store ends, or 0 before it has first grown.
const END: U64Field = U64Field(2);
/// An array of list heads, one for each order from `MIN_ORDER`.
const FREE_LISTS: U32Field = U32Field::low(3);

pub const MIN_ORDER: u32 = 3;
pub const MAX_ORDER: u32 = 24;
/// The store grows by whole blocks of at least this order. The first such block holds the root
/// words, and is never allocated.
const GROWTH_ORDER: u32 = 9;
/// The address of the first block that can be allocated.
pub const START: Address = 1 << GROWTH_ORDER;

/// A bit of a block's first word, above the order: the block is free.
pub const FREE: u64 = 1 << 8;
/// The word of a free or spare block that holds its list pointers.
pub const LIST_NODE: u32 = 1;

/// The order of the smallest block that has at least `words` words.
pub fn order_for(words: u32) -> u32 {
    (u32::BITS - words.saturating_sub(1).leading_zeros()).max(MIN_ORDER)
}

pub fn order_of(store: &impl Store, block: Address) -> u32 {
    store.load(block) as u8 as u32
}

/// The address just past the last block.
pub fn end(store: &impl Store) -> Address {
    (store.get(ROOT, END) as Address).max(START)
}

pub fn free_list(order: u32) -> List {
    List::new(ROOT, FREE_LISTS.plus(order - MIN_ORDER), LIST_NODE)
}

pub fn allocate(store: &mut impl Store, words: u32) -> Option<Address> {
    let wanted = Some(order_for(words)).filter(|&order| order <= MAX_ORDER)?;
    store.lock(Level::Space, LOCK);
    let listed =
        (wanted..=MAX_ORDER).find_map(|order| Some((free_list(order).first(store)?, order)));
    let (block, order) = match listed {
        Some((block, order)) => {
            free_list(order).remove(store, block);
            (block, order)
        }
        None => grow(store, wanted.max(GROWTH_ORDER))?,
    };
    // Split the block down to the wanted order, and free each upper half.
    for half in wanted..order {
        add_free(store, block + (1 << half), half);
    }
    store.store(block, wanted.into());
    // `Store::fill` will overwrite this word without journalling it. Writing it here journals the
    // old value, so that a rollback restores the free list.
    store.store(block + LIST_NODE, 0);
    Some(block)
}

pub fn free(store: &mut impl Store, mut block: Address) {
    store.lock(Level::Space, LOCK);
    let mut order = order_of(store, block);
    while order < MAX_ORDER {
        let buddy = block ^ (1 << order);
        if !(START..end(store)).contains(&buddy) || store.load(buddy) != FREE | u64::from(order) {
            break;
        }
        free_list(order).remove(store, buddy);
        block = block.min(buddy);
        order += 1;
    }
    add_free(store, block, order);
}

#[inline]
fn add_free(store: &mut impl Store, block: Address, order: u32) {
    store.store(block, FREE | u64::from(order));
    free_list(order).push_front(store, block);
}

/// Adds a block of this order at the end of the store. Any gap that its alignment leaves goes on
/// the free lists.
fn grow(store: &mut impl Store, order: u32) -> Option<(Address, u32)> {
    let mut gap = end(store);
    let block = gap.checked_next_multiple_of(1 << order)?;
    let end = block
        .checked_add(1 << order)
        .filter(|&end| store.grow(end))?;
    while gap < block {
        add_free(store, gap, gap.trailing_zeros());
        gap += 1 << gap.trailing_zeros();
    }
    store.set(ROOT, END, end.into());
    Some((block, order))
}
