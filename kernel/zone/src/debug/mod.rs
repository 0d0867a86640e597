//! The parts of debug mode: the errors that it reports, poisoning and red zones, and a tree that
//! finds a slab by its address.

mod fault;
mod poison;
mod slab_tree;

pub use fault::{Fault, FaultKind};
pub use poison::{check_poison, check_red_zones, poison_free, poison_in_use, poison_slab};
pub use slab_tree::SlabTree;
