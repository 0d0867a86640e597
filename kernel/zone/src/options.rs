//! The choices made when a zone is created.

use crate::Fault;

/// A zone's name, and its optional behaviour.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Options {
    pub(crate) name: &'static str,
    pub(crate) limit: usize,
    pub(crate) empty_slabs: usize,
    pub(crate) report: Option<fn(&Fault)>,
}

impl Options {
    /// No limit, no checks, and every slab kept until `reclaim`.
    pub const fn named(name: &'static str) -> Self {
        Self {
            name,
            limit: usize::MAX,
            empty_slabs: usize::MAX,
            report: None,
        }
    }

    /// Allows this many objects in use at once. The limit is exact, and costs a hit nothing: a zone
    /// that reaches it drains every CPU, and works under its lock until a quarter is free again.
    /// An allocation fails early only if a CPU [cannot be visited](crate::CpuGuard::visit).
    pub const fn limit(self, objects: usize) -> Self {
        Self {
            limit: objects,
            ..self
        }
    }

    /// Keeps only this many empty slabs. A free may then run destructors and give pages back.
    pub const fn keep_empty_slabs(self, slabs: usize) -> Self {
        Self {
            empty_slabs: slabs,
            ..self
        }
    }

    /// Checks every call, and passes each [`Fault`] to `report`, with no lock held. If that returns,
    /// the zone carries on: a bad free is ignored, and damaged padding is repaired.
    ///
    /// Nothing is cached, so every call takes the zone's lock. The constructor runs at each
    /// allocation and the destructor at each free, so that a free object can be filled with a pattern.
    pub const fn debug(self, report: fn(&Fault)) -> Self {
        Self {
            report: Some(report),
            ..self
        }
    }
}
