//! What debug mode knows: its faults, the patterns that show them, and which slabs are a zone's.

mod fault;
mod index;
mod paint;

pub use fault::{Fault, FaultKind};
pub use index::Index;
pub use paint::{broken_fence, paint_free, paint_in_use, paint_slab, repair_free};
