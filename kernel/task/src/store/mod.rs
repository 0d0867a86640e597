//! The arenas that hold records, and the intrusive lists and trees that link them. Linking never
//! allocates.

mod arena;
mod list;
mod radix;
mod tree;

pub(crate) use arena::{Arena, Ix, Key};
pub(crate) use list::{InList, List, ListLinks};
pub(crate) use radix::{Node, Radix};
pub(crate) use tree::{InTree, Tree, TreeLinks, Vacancy};
