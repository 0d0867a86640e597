//! A rising counter over a hash table, as in illumos.

use core::fmt;

use crate::chunks::Chunks;
use crate::doubling::{donor, home};
use crate::{Bounds, Error, InUse, Strategy};

/// The end of a chain.
const END: u32 = u32::MAX;

/// The table has as many buckets as links, so one array holds both.
#[derive(Default)]
struct Row {
    bucket: u32,
    number: u32,
    next: u32,
}

/// Tries each number after the last in a hash table of those in use.
///
/// It gives numbers in cyclic order, and takes 12 bytes for each at the peak of its use. An
/// allocation costs a probe for each number that it passes, and a release costs one.
pub struct HashProbe {
    bounds: Bounds,
    cursor: u32,
    rows: Chunks<Row>,
    len: u32,
    /// The chain of links that hold no number.
    spare: u32,
}

impl HashProbe {
    /// One with no number in use.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            cursor: 1,
            rows: Chunks::new(),
            len: 0,
            spare: END,
        }
    }

    /// The link that holds `number`, and the one before it.
    fn find(&self, number: u32) -> Option<(u32, Option<u32>)> {
        if self.len == 0 {
            return None;
        }
        let (mut link, mut before) = (self.rows[home(number, self.len)].bucket, None);
        while link != END {
            if self.rows[link].number == number {
                return Some((link, before));
            }
            (link, before) = (self.rows[link].next, Some(link));
        }
        None
    }

    fn chain(&mut self, link: u32) {
        let bucket = home(self.rows[link].number, self.len);
        self.rows[link].next = core::mem::replace(&mut self.rows[bucket].bucket, link);
    }

    /// Adds a bucket and a spare link.
    fn grow(&mut self) -> Result<(), Error> {
        let new = self.len;
        if new == self.rows.capacity() {
            self.rows.grow()?;
        }
        self.rows[new] = Row {
            bucket: END,
            number: 0,
            next: END,
        };
        (self.len, self.spare) = (new + 1, new);
        if new > 0 {
            let mut link = core::mem::replace(&mut self.rows[donor(new)].bucket, END);
            while link != END {
                let next = self.rows[link].next;
                self.chain(link);
                link = next;
            }
        }
        Ok(())
    }
}

impl Strategy for HashProbe {
    fn allocate(&mut self, _: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        let mut lap = self.bounds.lap(self.cursor).into_iter().flatten();
        let number = lap
            .find(|&number| self.find(number).is_none())
            .ok_or(Error::Full)?;
        if self.spare == END {
            self.grow()?;
        }
        let link = self.spare;
        self.spare = self.rows[link].next;
        self.rows[link].number = number;
        self.chain(link);
        self.cursor = number + 1;
        Ok(number)
    }

    fn release(&mut self, number: u32, _: &(impl InUse + ?Sized)) -> Result<(), Error> {
        let (link, before) = self
            .find(number)
            .ok_or_else(|| self.bounds.refusal(number))?;
        let next = core::mem::replace(&mut self.rows[link].next, self.spare);
        self.spare = link;
        match before {
            Some(before) => self.rows[before].next = next,
            None => self.rows[home(number, self.len)].bucket = next,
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
