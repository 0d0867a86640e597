//! Where records are kept, and the structures that link them. Linking never needs memory.

mod arena;
mod radix;
mod ring;
mod tree;

pub(crate) use arena::{Arena, Ix, Key};
pub(crate) use radix::{Node, Radix};
pub(crate) use ring::{InRing, Ring, RingLinks};
pub(crate) use tree::{InTree, Tree, TreeLinks, Vacancy};
