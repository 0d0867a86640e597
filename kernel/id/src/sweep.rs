//! The mark-and-sweep search that Hubertus Franke proposed for Linux, on linux-kernel in March
//! 2002.

use alloc::boxed::Box;
use core::fmt;
use core::ops::Range;

use crate::bits::{FREE, Level, USED};
use crate::chunks::try_box;
use crate::free_range::{FreeRange, SearchOrder};
use crate::{Bounds, Error, InUse, Strategy};

/// How many numbers the bitmap covers. The range of numbers is searched in windows of this size.
const WINDOW: u32 = 1 << 15;
const WORDS: usize = WINDOW as usize / 64;

/// Walks the caller's tasks once (that is, iterates over `InUse::numbers`), marks their numbers in
/// a bitmap, and reads the next range of free numbers from it.
///
/// It uses 4 KiB, and allocates in cyclic order. A search is linear in the tasks. The bitmap covers
/// a window of 32,768 numbers, so with a higher limit a search walks the tasks again for each
/// window that it enters. A release costs one [`InUse::contains`].
#[derive(Debug)]
pub struct Sweep {
    range: FreeRange,
    bitmap: ScanBitmap,
}

impl Sweep {
    /// Creates an allocator that starts at 1.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            range: FreeRange::new(bounds),
            bitmap: ScanBitmap::NONE,
        }
    }
}

impl Strategy for Sweep {
    fn allocate(&mut self, in_use: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        self.range.allocate(|order| {
            self.bitmap.clear();
            self.bitmap.search(order, in_use)
        })
    }

    fn release(&mut self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error> {
        self.range.release(number, in_use)
    }

    fn searches(&self) -> u64 {
        self.range.searches
    }
}

/// The numbers of one window that have been seen in use.
pub(crate) struct ScanBitmap {
    words: Option<Box<[u64; WORDS]>>,
    /// The window's first number, or `None` if the bits must be zeroed before the next search.
    window: Option<u32>,
}

impl ScanBitmap {
    /// An empty bitmap, which allocates its words at the first search.
    pub const NONE: Self = Self {
        words: None,
        window: None,
    };

    /// Forgets every mark. The words are zeroed by the next search.
    pub fn clear(&mut self) {
        self.window = None;
    }

    /// Marks the numbers in use, and returns the first range of unmarked numbers.
    pub fn search(
        &mut self,
        order: SearchOrder,
        in_use: &(impl InUse + ?Sized),
    ) -> Result<Range<u32>, Error> {
        let words = match &mut self.words {
            Some(words) => words,
            none => none.insert(try_box()?),
        };
        // The window for which this search last walked the tasks, so that it does not walk them
        // twice in a row for one window.
        let mut walked = None;
        for mut part in order {
            while !part.is_empty() {
                let window = part.start - part.start % WINDOW;
                if self.window.replace(window) != Some(window) {
                    words.fill(0);
                }
                if walked.replace(window) != Some(window) {
                    let offsets = in_use.numbers().map(|used| used.wrapping_sub(window));
                    offsets
                        .filter(|&offset| offset < WINDOW)
                        .for_each(|offset| words[offset as usize / 64] |= 1 << (offset % 64));
                }
                let start = next::<FREE>(words, part.start - window);
                let run = window + start..part.end.min(window + next::<USED>(words, start));
                if !run.is_empty() {
                    return Ok(run);
                }
                part.start = window + WINDOW;
            }
        }
        Err(Error::Full)
    }
}

/// The first offset that is at least `from` and whose state is `TARGET`, or [`WINDOW`] if there is
/// none.
fn next<const TARGET: bool>(words: &[u64; WORDS], mut from: u32) -> u32 {
    while let Some(word) = words.get(from as usize / 64) {
        let start = from - from % 64;
        match word.next::<TARGET>(from % 64) {
            Some(bit) => return start + bit,
            None => from = start + 64,
        }
    }
    WINDOW
}

impl fmt::Debug for ScanBitmap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScanBitmap")
            .field("window", &self.window)
            .finish_non_exhaustive()
    }
}
