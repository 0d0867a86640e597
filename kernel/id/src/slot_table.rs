//! A table of slots, as in NetBSD.

use core::fmt;

use crate::chunks::Chunks;
use crate::doubling::{donor, home, stride};
use crate::{Bitmap, Bounds, Error, InUse, Strategy};

/// In place of a link: the slot is the queue's last, or is not in the queue.
const LAST: u32 = u32::MAX;
const TAKEN: u32 = u32::MAX - 1;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// A free slot gives its first offset from here on. A taken one holds the offset before.
    from: u32,
    next: u32,
}

/// Makes a number from a slot, in the low bits of its offset from the floor, and a count of that
/// slot's reuses, in the high bits. Free slots queue first in, first out.
///
/// Both calls take constant time, but numbers from the floor on are not in order, and one can come
/// back before the others have had a turn. The table doubles a slot at a time, to stay at most half
/// full, and takes 16 bytes for each number at the peak of its use.
pub struct SlotTable {
    bounds: Bounds,
    /// The numbers below the floor, which are given first.
    reserved: Bitmap,
    slots: Chunks<Slot>,
    len: u32,
    taken: u32,
    /// The first and last free slots.
    queue: Option<(u32, u32)>,
}

impl SlotTable {
    /// One with no number in use.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            reserved: Bitmap::new(bounds),
            slots: Chunks::new(),
            len: 0,
            taken: 0,
            queue: None,
        }
    }

    fn span(&self) -> u32 {
        self.bounds.limit() - self.bounds.floor()
    }

    fn enqueue(&mut self, slot: u32) {
        self.slots[slot].next = LAST;
        let first = self.queue.map_or(slot, |(first, last)| {
            self.slots[last].next = slot;
            first
        });
        self.queue = Some((first, slot));
    }

    /// Splits a slot in two. A number that it holds goes to the half that its next bit names.
    fn grow(&mut self) -> Result<(), Error> {
        let new = self.len;
        if new == self.slots.capacity() {
            self.slots.grow()?;
        }
        self.len += 1;
        let mut free = new;
        if new > 0 {
            let old = self.slots[donor(new)];
            self.slots[new] = old;
            if old.next == TAKEN && home(old.from - 1, self.len) == new {
                free = donor(new);
            }
        }
        self.enqueue(free);
        Ok(())
    }
}

impl Strategy for SlotTable {
    fn allocate(&mut self, _: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        if self.reserved.last() + 1 < self.bounds.floor() {
            return self.reserved.alloc();
        }
        while self.len < self.span().min(2 * (self.taken + 1)) {
            self.grow()?;
        }
        let (slot, last) = self.queue.ok_or(Error::Full)?;
        let Slot { from, next } = self.slots[slot];
        self.queue = (next != LAST).then_some((next, last));

        let ahead = from + (slot.wrapping_sub(from) & (stride(slot, self.len) - 1));
        let offset = if ahead < self.span() { ahead } else { slot };
        self.slots[slot] = Slot {
            from: offset + 1,
            next: TAKEN,
        };
        self.taken += 1;
        Ok(self.bounds.floor() + offset)
    }

    fn release(&mut self, number: u32, _: &(impl InUse + ?Sized)) -> Result<(), Error> {
        let Some(offset) = number.checked_sub(self.bounds.floor()) else {
            return self.reserved.free(number);
        };
        let slot = (self.len > 0).then(|| home(offset, self.len));
        let holds =
            |&slot: &u32| self.slots[slot].next == TAKEN && self.slots[slot].from - 1 == offset;
        let slot = slot
            .filter(holds)
            .ok_or_else(|| self.bounds.refusal(number))?;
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
