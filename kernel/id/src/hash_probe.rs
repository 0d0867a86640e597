//! A cursor, and a hash table of the numbers in use, as in illumos.

use core::fmt;

use crate::chunks::Chunks;
use crate::linear_hash::{bucket_of, split_source};
use crate::{Bounds, Error, InUse, Strategy};

/// The end of a hash chain, or of the free list.
const END: u32 = u32::MAX;

/// The table has as many buckets as chain nodes, so each array entry holds one of each. Entry *i*
/// holds the head of chain *i* in `bucket`, and node *i* in `number` and `next`. That node may be
/// on any chain, or on the free list.
#[derive(Default)]
struct Entry {
    bucket: u32,
    number: u32,
    next: u32,
}

/// Looks up each number from the cursor on, in a hash table of those in use, until it finds a
/// number that is not in the table.
///
/// It allocates in cyclic order. An allocation costs one lookup for each used number that it skips,
/// and a release costs one lookup. It keeps 12 bytes for each number that was in use at the peak.
pub struct HashProbe {
    bounds: Bounds,
    cursor: u32,
    entries: Chunks<Entry>,
    /// The number of entries, which is the number of buckets and also of nodes.
    len: u32,
    /// The first of the nodes that hold no number.
    free_list: u32,
}

impl HashProbe {
    /// Creates an allocator with no number in use.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            cursor: 1,
            entries: Chunks::new(),
            len: 0,
            free_list: END,
        }
    }

    /// The node that holds `number`, and the previous node in its chain.
    fn find(&self, number: u32) -> Option<(u32, Option<u32>)> {
        if self.len == 0 {
            return None;
        }
        let (mut node, mut previous) = (self.entries[bucket_of(number, self.len)].bucket, None);
        while node != END {
            if self.entries[node].number == number {
                return Some((node, previous));
            }
            (node, previous) = (self.entries[node].next, Some(node));
        }
        None
    }

    fn insert_node(&mut self, node: u32) {
        let bucket = bucket_of(self.entries[node].number, self.len);
        self.entries[node].next = core::mem::replace(&mut self.entries[bucket].bucket, node);
    }

    /// Adds a bucket and a free node.
    fn grow(&mut self) -> Result<(), Error> {
        let new = self.len;
        if new == self.entries.capacity() {
            self.entries.grow()?;
        }
        self.entries[new] = Entry {
            bucket: END,
            number: 0,
            next: END,
        };
        (self.len, self.free_list) = (new + 1, new);
        if new > 0 {
            // Rehash the one bucket whose keys are now shared with the new bucket.
            let mut node = core::mem::replace(&mut self.entries[split_source(new)].bucket, END);
            while node != END {
                let next = self.entries[node].next;
                self.insert_node(node);
                node = next;
            }
        }
        Ok(())
    }
}

impl Strategy for HashProbe {
    fn allocate(&mut self, _: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        let mut order = self.bounds.search_order(self.cursor).into_iter().flatten();
        let number = order
            .find(|&number| self.find(number).is_none())
            .ok_or(Error::Full)?;
        if self.free_list == END {
            self.grow()?;
        }
        let node = self.free_list;
        self.free_list = self.entries[node].next;
        self.entries[node].number = number;
        self.insert_node(node);
        self.cursor = number + 1;
        Ok(number)
    }

    fn release(&mut self, number: u32, _: &(impl InUse + ?Sized)) -> Result<(), Error> {
        let (node, previous) = self
            .find(number)
            .ok_or_else(|| self.bounds.not_in_use_error(number))?;
        let next = core::mem::replace(&mut self.entries[node].next, self.free_list);
        self.free_list = node;
        match previous {
            Some(previous) => self.entries[previous].next = next,
            None => self.entries[bucket_of(number, self.len)].bucket = next,
        }
        Ok(())
    }
}

impl fmt::Debug for HashProbe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HashProbe")
            .field("bounds", &self.bounds)
            .field("cursor", &self.cursor)
            .finish_non_exhaustive()
    }
}
