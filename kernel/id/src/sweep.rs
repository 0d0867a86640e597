//! Hubertus Franke's search, of 2002.

use alloc::boxed::Box;
use core::fmt;
use core::ops::Range;

use crate::bits::{FREE, Level, USED};
use crate::chunks::try_box;
use crate::runs::{Lap, Runs};
use crate::{Bounds, Error, InUse, Strategy};

/// The numbers that one walk marks.
const WINDOW: u32 = 1 << 15;
const WORDS: usize = WINDOW as usize / 64;

/// Walks the tasks once, marks their numbers in a bitmap, and reads the next free run from it.
///
/// It uses 4 KiB, and gives numbers in cyclic order. A search is linear in the tasks. The bitmap
/// covers 32,768 numbers, so under a higher limit a search walks again for each such window that
/// it enters. A release is one [`InUse::contains`].
#[derive(Debug)]
pub struct Sweep {
    runs: Runs,
    marks: Marks,
}

impl Sweep {
    /// One whose cursor is at 1.
    pub const fn new(bounds: Bounds) -> Self {
        Self {
            runs: Runs::new(bounds),
            marks: Marks::NONE,
        }
    }
}

impl Strategy for Sweep {
    fn allocate(&mut self, in_use: &(impl InUse + ?Sized)) -> Result<u32, Error> {
        self.runs.allocate(|lap| {
            self.marks.forget();
            self.marks.search(lap, in_use)
        })
    }

    fn release(&mut self, number: u32, in_use: &(impl InUse + ?Sized)) -> Result<(), Error> {
        self.runs.release(number, in_use)
    }

    fn searches(&self) -> u64 {
        self.runs.searches
    }
}

/// The numbers of one window that have been seen in use.
pub(crate) struct Marks {
    words: Option<Box<[u64; WORDS]>>,
    /// The window's first number.
    window: Option<u32>,
}

impl Marks {
    pub const NONE: Self = Self {
        words: None,
        window: None,
    };

    pub fn forget(&mut self) {
        self.window = None;
    }

    /// Adds marks for the numbers in use, and finds the first run that has none.
    pub fn search(
        &mut self,
        lap: Lap,
        in_use: &(impl InUse + ?Sized),
    ) -> Result<Range<u32>, Error> {
        let words = match &mut self.words {
            Some(words) => words,
            none => none.insert(try_box()?),
        };
        let mut walked = None;
        for mut part in lap {
            while !part.is_empty() {
                let window = part.start - part.start % WINDOW;
                if self.window.replace(window) != Some(window) {
                    words.fill(0);
                }
                if walked.replace(window) != Some(window) {
                    let offsets = in_use.numbers().map(|held| held.wrapping_sub(window));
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

/// The first such offset that is at least `from`, or [`WINDOW`].
fn next<const SOUGHT: bool>(words: &[u64; WORDS], mut from: u32) -> u32 {
    while let Some(word) = words.get(from as usize / 64) {
        let start = from - from % 64;
        match word.next::<SOUGHT>(from % 64) {
            Some(bit) => return start + bit,
            None => from = start + 64,
        }
    }
    WINDOW
}

impl fmt::Debug for Marks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Marks")
            .field("window", &self.window)
            .finish_non_exhaustive()
    }
}
