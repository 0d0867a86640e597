//! Every way of choosing a PID, for the benchmarks that try them all.

use throng_id::{
    Adaptive, Bitmap, Bounds, HashProbe, LazySweep, Retry, SlotTable, Strategy, Sweep,
};

use crate::harness::report::OURS;

/// Whether a strategy walks the tasks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Remembers,
    Searches,
}

pub trait Visitor {
    fn visit<S: Strategy + 'static>(
        &mut self,
        name: &'static str,
        manner: Manner,
        new: fn(Bounds) -> S,
    );
}

/// The default comes first.
pub fn for_each(visitor: &mut impl Visitor) {
    visitor.visit(OURS, Manner::Remembers, Bitmap::new);
    visitor.visit("slot-table", Manner::Remembers, SlotTable::new);
    visitor.visit("hash-probe", Manner::Remembers, HashProbe::new);
    visitor.visit("retry", Manner::Searches, Retry::new);
    visitor.visit("sweep", Manner::Searches, Sweep::new);
    visitor.visit("lazy-sweep", Manner::Searches, LazySweep::new);
    visitor.visit("adaptive", Manner::Searches, Adaptive::new);
}
