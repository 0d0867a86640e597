//! Access to every word of a file that other processes may make longer.
//!
//! The file is mapped at its largest possible size if the address space allows that. It does not
//! under `ulimit -v` or `qemu-user`, and then only the start of the file is mapped at first. The rest
//! is mapped as it is used, in parts that double in size. Nothing is ever moved or unmapped.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use rustix::io::{Errno, Result};
use rustix::process::{Resource, getrlimit};

use crate::directory::Descriptor;
use crate::mapping::Mapping;

/// The words that are mapped at first if the whole cannot be: 1 MiB. It is a power of two.
const MIN_WORDS: usize = 1 << 17;

pub struct FileMap {
    first: Mapping,
    /// Element n is null, or an owned `Box` that maps the words from 2^n up to 2^(n + 1). A lock
    /// would not do here, as `fork` could copy it while it is held.
    later: [AtomicPtr<Mapping>; 33],
}

impl FileMap {
    /// Maps a file that can grow to `max_words`.
    pub fn new(file: &Descriptor, max_words: usize) -> Result<Self> {
        // Under a limit, leave the address space to the program.
        let whole = match getrlimit(Resource::As).current {
            None => Mapping::sparse(file, 0..max_words),
            Some(_) => Err(Errno::NOMEM),
        };
        Ok(Self {
            first: whole.or_else(|_| Mapping::sparse(file, 0..MIN_WORDS))?,
            later: [const { AtomicPtr::new(null_mut()) }; _],
        })
    }

    /// The mapping that starts at word 0.
    #[inline(always)]
    pub fn first(&self) -> &Mapping {
        &self.first
    }

    /// The words from `start` to the end of the mapping that holds it. If there is no such mapping
    /// yet, this makes one from the file that `open` returns.
    pub fn words_from(
        &self,
        start: usize,
        open: impl FnOnce() -> Result<Descriptor>,
    ) -> Result<&[AtomicU64]> {
        if start < self.first.words().len() {
            return Ok(&self.first.words()[start..]);
        }
        let (part, range) = (&self.later[start.ilog2() as usize], part_that_holds(start));
        if part.load(Acquire).is_null() {
            let new = Box::into_raw(Box::new(Mapping::sparse(&open()?, range.clone())?));
            if (part.compare_exchange(null_mut(), new, AcqRel, Acquire)).is_err() {
                // SAFETY: another thread was first, so `new` is still this thread's alone.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        // SAFETY: the pointer is not null, so it is from `Box::into_raw`, and lasts as long as `self`.
        Ok(&unsafe { &*part.load(Acquire) }.words()[start - range.start..])
    }

    /// Makes sure that these words are mapped.
    pub fn map(&self, words: Range<usize>, open: impl Fn() -> Result<Descriptor>) -> Result<()> {
        let mut start = words.start;
        while start < words.end {
            start += self.words_from(start, &open)?.len();
        }
        Ok(())
    }
}

fn part_that_holds(word: usize) -> Range<usize> {
    1 << word.ilog2()..2 << word.ilog2()
}

impl Drop for FileMap {
    fn drop(&mut self) {
        for part in self.later.iter_mut().map(|part| *part.get_mut()) {
            if !part.is_null() {
                // SAFETY: it is from `Box::into_raw`, and nothing borrows `self` any more.
                drop(unsafe { Box::from_raw(part) });
            }
        }
    }
}
