//! A table of slots, like NetBSD's `pid_table`.
//!
//! An *offset* is a number minus the floor. [Linear hashing](crate::linear_hash) maps each offset
//! to a slot, and a slot holds at most one offset at a time.

use core::fmt;

use crate::chunks::Chunks;
use crate::linear_hash::{bucket_of, split_source, stride};
use crate::{Bitmap, Bounds, Error, InUse, Strategy};

/// Special values of [`Slot::next`]: the slot is the last in the free queue, or is in use.
const LAST: u32 = u32::MAX;
const TAKEN: u32 = u32::MAX - 1;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// The lowest offset that this slot may allocate next, until it wraps. A free slot will next
    /// allocate the first offset that maps to it and is at least `from`. A slot in use holds the
    /// offset `from - 1`.
    from: u32,
    /// The next slot in the free queue, or [`LAST`] or [`TAKEN`].
    next: u32,
}

/// Allocates the slot that has been free longest. The number is the floor plus an offset, whose low
/// bits are the slot's index and whose high bits count that slot's reuses.
///
/// Allocating and releasing take constant time. Numbers at or above the floor are not allocated in
/// order, and one can be reused before all the others have been used. The table grows one slot at a
/// time to stay at most half full, until it has a slot for every number from the floor to the
/// limit. It keeps 16 bytes for each number that was in use at the peak.
pub struct SlotTable {
    bounds: Bounds,
    /// The numbers below the floor, which are allocated first.
    below_floor: Bitmap,
    slots: Chunks<Slot>,
    /// The number of slots.
    len: u32,
    /// The number of slots that are in use.
    taken: u32,
    /// The first and last free slots.
    queue: Option<(u32, u32)>,
}

impl SlotTable {
    /// Creates an allocator with no number in use.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            below_floor: Bitmap::new(bounds),
            slots: Chunks::new(),
            len: 0,
            taken: 0,
            queue: None,
        }
    }

    /// How many offsets there are.
    fn span(&self) -> u32 {
        self.bounds.limit() - self.bounds.floor()
    }

    /// Adds a slot to the end of the free queue.
    fn enqueue(&mut self, slot: u32) {
        self.slots[slot].next = LAST;
        let first = self.queue.map_or(slot, |(first, last)| {
            self.slots[last].next = slot;
            first
        });
        self.queue = Some((first, slot));
    }

    /// Adds a slot by splitting an old one in two. If the old slot is in use, its offset goes to
    /// whichever of the two slots the offset now maps to, and the other slot is free.
    fn grow(&mut self) -> Result<(), Error> {
        let new = self.len;
        if new == self.slots.capacity() {
            self.slots.grow()?;
        }
        self.len += 1;
        let mut free = new;
        if new > 0 {
            let old = self.slots[split_source(new)];
            self.slots[new] = old;
            if old.next == TAKEN && bucket_of(old.from - 1, self.len) == new {
                free = split_source(new);
            }
        }
        self.enqueue(free);
        Ok(())
    }
}

impl Strategy for SlotTable {
    fn allocate(&mut self, _: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        if self.below_floor.last() + 1 < self.bounds.floor() {
            return self.below_floor.alloc();
        }
        while self.len < self.span().min(2 * (self.taken + 1)) {
            self.grow()?;
        }
        let (slot, last) = self.queue.ok_or(Error::Full)?;
        let Slot { from, next } = self.slots[slot];
        self.queue = (next != LAST).then_some((next, last));

        // The first offset at or after `from` that maps to this slot. Past the limit, wrap to the
        // slot's lowest offset, which equals its index.
        let candidate = from + (slot.wrapping_sub(from) & (stride(slot, self.len) - 1));
        let offset = if candidate < self.span() {
            candidate
        } else {
            slot
        };
        self.slots[slot] = Slot {
            from: offset + 1,
            next: TAKEN,
        };
        self.taken += 1;
        Ok(self.bounds.floor() + offset)
    }

    fn release(&mut self, number: u32, _: &(impl InUse + ?Sized)) -> Result<(), Error> {
        let Some(offset) = number.checked_sub(self.bounds.floor()) else {
            return self.below_floor.free(number);
        };
        let slot = (self.len > 0).then(|| bucket_of(offset, self.len));
        let holds =
            |&slot: &u32| self.slots[slot].next == TAKEN && self.slots[slot].from - 1 == offset;
        let slot = slot
            .filter(holds)
            .ok_or_else(|| self.bounds.not_in_use_error(number))?;
        self.enqueue(slot);
        self.taken -= 1;
        Ok(())
    }
}

impl fmt::Debug for SlotTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SlotTable")
            .field("bounds", &self.bounds)
            .field("slots", &self.len)
            .field("taken", &self.taken)
            .finish_non_exhaustive()
    }
}
