//! Fields, lists, arrays and trees built from a store's words. They know nothing of System V.

mod field;
mod list;
pub mod radix;
mod tree;

pub use field::{FieldAccess, U32Field, U64Field};
pub use list::List;
pub use tree::Tree;
