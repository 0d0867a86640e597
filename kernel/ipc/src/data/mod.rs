//! Fields, lists, arrays and trees, made of a store's words. None knows a rule of System V.

mod field;
pub mod radix;
mod ring;
mod tree;

pub use field::{Narrow, Wide, Words};
pub use ring::Ring;
pub use tree::Tree;
