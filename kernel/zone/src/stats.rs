//! A zone's statistics.

/// A zone's statistics. They are exact if no other call on the zone runs while they are being read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Allocations that succeeded.
    pub allocations: u64,
    /// Objects freed.
    pub frees: u64,
    /// Allocations that failed.
    pub failures: u64,
    /// Allocations and frees that missed the CPU's cache, and so took the zone's lock. Failed
    /// allocations are not counted.
    pub depot_trips: u64,
    /// Objects allocated and not yet freed.
    pub in_use: usize,
    /// Free objects in magazines, on CPUs or in the depot. The other free objects are in slabs.
    pub cached: usize,
    /// Slabs of objects, including the empty ones.
    pub slabs: usize,
    /// How many objects a slab holds.
    pub objects_per_slab: usize,
    /// The size of one slab of objects.
    pub slab_bytes: usize,
    /// All the memory that the zone holds: slabs, magazines and the array of CPU caches.
    pub bytes: usize,
}
