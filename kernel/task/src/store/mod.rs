//! The data structures that hold the records. None of them knows about tasks.
//!
//! A record never moves, and its memory is never freed. Its fields are cells, so it is changed
//! through a shared reference: a call finds each record once, and can hold several at a time. The
//! cells are atomics, so a [`SharedTable`](crate::shared::SharedTable) can guard different records
//! with different locks, and read some with none.

mod arena;
mod array;
mod field;
mod list;
mod radix;
mod tree;

pub(crate) use arena::{
    Allocated, Arena, FreeList, Header, Ix, Key, Ptr, Record, Store, WithHeader,
};
#[cfg(feature = "_count_lookups")]
pub use array::lookups;
pub(crate) use array::{Array, try_vec};
pub(crate) use field::{Field, Pack, Published, Wide};
pub(crate) use list::{InList, List, ListLinks};
pub(crate) use radix::{LEAF_WIDTH, Node, Radix};
pub(crate) use tree::{InTree, Tree, TreeLinks, Vacancy};

#[cfg(test)]
pub(crate) use field::checked::in_model;
