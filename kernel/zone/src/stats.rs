//! What a zone has done, and what it holds.

/// A zone's counts. They are exact if no other call on the zone overlaps the reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Allocations that succeeded.
    pub allocations: u64,
    /// Frees.
    pub frees: u64,
    /// Allocations that failed.
    pub failures: u64,
    /// Allocations and frees that the CPU's two magazines could not serve.
    pub depot_trips: u64,
    /// Objects allocated and not yet freed.
    pub in_use: usize,
    /// Free objects in magazines, on CPUs or in the depot. The other free objects are in slabs.
    pub cached: usize,
    /// Slabs of objects, with the empty ones.
    pub slabs: usize,
    /// How many objects a slab holds.
    pub objects_per_slab: usize,
    /// The size of a slab.
    pub slab_bytes: usize,
    /// All that the zone has from the page source: slabs, magazines and racks.
    pub bytes: usize,
}
