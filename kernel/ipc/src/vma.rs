//! The mappings of segments in one address space, and how `shmdt` and `munmap` change them.
//!
//! This is not in the store, since it is private to an address space. It is hidden from the
//! documentation, and serves `throng-kernel` and `throng-sysv`.

mod tree;

use core::ops::Range;

use self::tree::Tree;
use crate::error::Result;

/// One mapping of all or part of a segment, like a `vm_area_struct`. Each counts once in
/// `shm_nattch`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vma<S> {
    /// How the host identifies the segment.
    pub segment: S,
    /// Where the whole segment would be if all of it were mapped. `shmdt` takes its start.
    pub whole: Range<u64>,
    /// The part that this mapping covers.
    pub range: Range<u64>,
    /// Whether `fork` leaves the mapping out, after `MADV_DONTFORK`.
    pub dont_fork: bool,
}

impl<S> Vma<S> {
    /// The mapping that `shmat` makes.
    pub fn new(segment: S, range: Range<u64>) -> Self {
        Self {
            segment,
            whole: range.clone(),
            range,
            dont_fork: false,
        }
    }

    /// A mapping like this one, with its own reference to the segment.
    pub fn with_segment(&self, segment: S) -> Self {
        Self {
            segment,
            whole: self.whole.clone(),
            range: self.range.clone(),
            dont_fork: self.dont_fork,
        }
    }
}

/// Mappings that do not overlap, in order of address. Finding, adding or removing one takes time
/// logarithmic in their number. Only [`reserve`](Self::reserve) allocates.
pub struct Vmas<S>(Tree<S>);

impl<S> Default for Vmas<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Vmas<S> {
    /// No mappings.
    pub const fn new() -> Self {
        Self(Tree::new())
    }

    /// How many mappings there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Makes room for `more` mappings, added by [`insert`](Self::insert) or by splits.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        self.0.reserve(more)
    }

    /// Adds a mapping, for which there must be room. It must not be empty, or overlap another.
    pub fn insert(&mut self, vma: Vma<S>) {
        self.0.insert(vma);
    }

    /// Every mapping.
    pub fn iter(&self) -> impl Iterator<Item = &Vma<S>> {
        self.overlapping(0..u64::MAX)
    }

    /// The mappings that have an address in `range`. For an empty range, that is the one which has
    /// addresses on both sides of it.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Vma<S>> {
        let next = |vma: &&Vma<S>| self.0.find(vma.range.end);
        core::iter::successors(self.0.find(range.start), next)
            .take_while(move |vma| vma.range.start < range.end)
    }

    /// Whether unmapping `hole` would leave two parts of one mapping.
    pub fn would_split(&self, hole: &Range<u64>) -> bool {
        (self.0.find(hole.start))
            .is_some_and(|vma| vma.range.start < hole.start && hole.end < vma.range.end)
    }

    /// Trims, splits or removes each mapping that overlaps `hole`, as `do_munmap`. An empty hole
    /// only splits, as `split_vma`.
    pub fn unmap(&mut self, hole: &Range<u64>, counts: &mut impl AttachCounts<S>) {
        while let Some(vma) = (self.0.find_mut(hole.start)).filter(|vma| vma.range.start < hole.end)
        {
            let Range { start, end } = vma.range;
            match (start < hole.start, hole.end < end) {
                (true, true) => {
                    let mut upper = vma.with_segment(counts.open(&vma.segment));
                    (vma.range.end, upper.range.start) = (hole.start, hole.end);
                    self.0.insert(upper);
                }
                (true, false) => vma.range.end = hole.start,
                (false, true) => vma.range.start = hole.end,
                (false, false) => counts.close(self.0.remove(start).segment),
            }
        }
    }

    /// Records an `mremap`: the memory that began at `old.start` is now mapped at `new`, and `old` has been
    /// unmapped. `old` is empty if the original stays in place. It needs room for three more mappings.
    pub fn remap(&mut self, old: &Range<u64>, new: &Range<u64>, counts: &mut impl AttachCounts<S>) {
        let shift = |address: u64| address.wrapping_add(new.start.wrapping_sub(old.start));
        let source = self.overlapping(old.start..old.start + 1).next();
        // Count the new mapping first. Otherwise a segment that is marked for removal could lose
        // its last attachment below, and be destroyed.
        let moved = source.map(|vma| Vma {
            segment: counts.open(&vma.segment),
            whole: shift(vma.whole.start)..shift(vma.whole.end),
            range: new.clone(),
            dont_fork: vma.dont_fork,
        });
        if !old.is_empty() {
            self.unmap(old, counts);
        }
        self.unmap(new, counts);
        moved.into_iter().for_each(|vma| self.insert(vma));
    }

    /// Records `MADV_DONTFORK` or `MADV_DOFORK`. It needs room for two splits.
    pub fn set_dont_fork(
        &mut self,
        range: &Range<u64>,
        dont_fork: bool,
        counts: &mut impl AttachCounts<S>,
    ) {
        for address in [range.start, range.end] {
            if (self.0.find(address)).is_some_and(|vma| vma.dont_fork != dont_fork) {
                self.unmap(&(address..address), counts);
            }
        }
        let mut from = range.start;
        while let Some(vma) = (self.0.find_mut(from)).filter(|vma| vma.range.start < range.end) {
            (vma.dont_fork, from) = (dont_fork, vma.range.end);
        }
    }

    /// Removes the mappings that a child of `fork` does not inherit.
    pub fn remove_dont_fork(&mut self) {
        let mut from = 0;
        while let Some(vma) = self.0.find(from) {
            from = vma.range.end;
            if vma.dont_fork {
                self.0.remove(vma.range.start);
            }
        }
    }

    /// Removes the next mapping that `shmdt(address)` unmaps, as `ksys_shmdt`. The first is the
    /// lowest of any segment that was attached there. Pass each as `previous` to get the next part
    /// of the same attachment.
    ///
    /// As in Linux, it is linear in the number of other mappings that it passes.
    pub fn detach(&mut self, address: u64, previous: Option<&Vma<S>>) -> Option<Vma<S>>
    where
        S: PartialEq,
    {
        let within = previous.map_or(address..u64::MAX, |vma| vma.range.end..vma.whole.end);
        let is_part = |vma: &&Vma<S>| {
            vma.whole.start == address
                && previous.is_none_or(|previous| previous.segment == vma.segment)
        };
        let start = self.overlapping(within).find(is_part)?.range.start;
        Some(self.0.remove(start))
    }
}

/// How the host keeps `shm_nattch` right as mappings are split and removed.
pub trait AttachCounts<S> {
    /// Counts one more mapping of the segment, as `shm_open` in Linux's `ipc/shm.c`, and returns
    /// its reference to the segment.
    fn open(&mut self, segment: &S) -> S;

    /// Counts one fewer, as `shm_close`.
    fn close(&mut self, segment: S);
}

#[cfg(test)]
mod tests;
