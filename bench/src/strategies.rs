//! The PID allocators of `throng-id`, which it calls strategies, for the benchmarks that try them all.

use throng_id::{
    Adaptive, Bitmap, Bounds, HashProbe, LazySweep, Retry, SlotTable, Strategy, Sweep,
};

use crate::harness::report::OURS;

/// How a strategy finds a free number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    /// It keeps its own record of the numbers in use.
    Indexed,
    /// It walks the tasks.
    Searching,
}

/// A callback for [`for_each`]. It is a trait because each strategy has its own type, and a closure
/// cannot be generic.
pub trait Visitor {
    fn visit<S: Strategy + 'static>(
        &mut self,
        name: &'static str,
        lookup: Lookup,
        new: fn(Bounds) -> S,
    );
}

/// Visits every strategy, the default first.
pub fn for_each(visitor: &mut impl Visitor) {
    visitor.visit(OURS, Lookup::Indexed, Bitmap::new);
    visitor.visit("slot-table", Lookup::Indexed, SlotTable::new);
    visitor.visit("hash-probe", Lookup::Indexed, HashProbe::new);
    visitor.visit("retry", Lookup::Searching, Retry::new);
    visitor.visit("sweep", Lookup::Searching, Sweep::new);
    visitor.visit("lazy-sweep", Lookup::Searching, LazySweep::new);
    visitor.visit("adaptive", Lookup::Searching, Adaptive::new);
}
