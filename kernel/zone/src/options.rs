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
    /// The defaults: no limit, no debug checks, and empty slabs are kept until
    /// [`reclaim`](crate::Zone::reclaim).
    pub const fn named(name: &'static str) -> Self {
        Self {
            name,
            limit: usize::MAX,
            empty_slabs: usize::MAX,
            report: None,
        }
    }

    /// Allows at most this many objects in use at once.
    ///
    /// The limit is exact, and adds nothing to the fast path. When an allocation needs another
    /// object from the slabs, and the objects in use and in caches together have reached the limit,
    /// the zone drains every CPU. It then stops caching, so that every call takes the zone's lock,
    /// until more than a quarter of the limit is free again. An allocation fails below the limit
    /// only if a CPU [cannot be drained](crate::CpuGuard::visit).
    pub const fn limit(self, objects: usize) -> Self {
        Self {
            limit: objects,
            ..self
        }
    }

    /// Keeps at most this many empty slabs. A free may then run destructors and release pages.
    /// Debug mode ignores this option.
    pub const fn keep_empty_slabs(self, slabs: usize) -> Self {
        Self {
            empty_slabs: slabs,
            ..self
        }
    }

    /// Turns on debug mode, which checks objects with red zones and poisoning, as Linux's
    /// `slab_debug` does. Each error that it detects, a [`Fault`], is passed to `report`, with no
    /// lock held. If `report` returns, the zone carries on: it ignores a bad free, and rewrites
    /// damaged poison.
    ///
    /// Nothing is cached, so every call takes the zone's lock. The constructor runs at each
    /// allocation and the destructor at each free, so that a free object can be filled with a
    /// pattern.
    pub const fn debug(self, report: fn(&Fault)) -> Self {
        Self {
            report: Some(report),
            ..self
        }
    }
}
