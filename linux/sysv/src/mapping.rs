//! A shared mapping, seen as atomic words.

use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::io::{self, Errno};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::directory::Descriptor;
use crate::page_bytes;

/// A shared mapping of a file. It may extend far past the end of the file, so that the file can
/// grow without remapping.
pub struct Mapping {
    start: NonNull<AtomicU64>,
    words: usize,
}

// SAFETY: it owns the mapping, which is not tied to a thread.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference gives access to the memory only as atomics.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps these words of the file. The first must start a page.
    pub fn new(file: &Descriptor, range: Range<usize>) -> io::Result<Self> {
        let (words, offset) = (range.len(), range.start as u64 * 8);
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe {
            mm::mmap(
                null_mut(),
                words * 8,
                protection,
                MapFlags::SHARED,
                file,
                offset,
            )
        }?;
        Ok(Self {
            start: NonNull::new(start.cast()).ok_or(Errno::NOMEM)?,
            words,
        })
    }

    /// A mapping that lies mostly past the end of its file. It is left out of core dumps, which
    /// would otherwise walk all of it.
    pub fn sparse(file: &Descriptor, range: Range<usize>) -> io::Result<Self> {
        let mapping = match Self::new(file, range.clone()) {
            Err(Errno::AGAIN) => Self::without_mlock(file, range),
            mapped => mapped,
        }?;
        mapping.advise(Advice::LinuxDontDump).map(|()| mapping)
    }

    /// After `mlockall(MCL_FUTURE)`, a new mapping is locked in memory, and `mmap` fails with
    /// `EAGAIN` if it exceeds `RLIMIT_MEMLOCK`. So this maps one page, unlocks it, and grows it
    /// with `mremap`, which leaves it unlocked.
    fn without_mlock(file: &Descriptor, range: Range<usize>) -> io::Result<Self> {
        let mut mapping = Self::new(file, range.start..range.start + 1)?;
        let (start, words) = (mapping.start.as_ptr().cast(), range.len());
        // SAFETY: the mapping was made just above, and nothing borrows it yet.
        let start = unsafe {
            mm::munlock(start, 8)
                .and_then(|()| mm::mremap(start, 8, words * 8, mm::MremapFlags::MAYMOVE))
        }?;
        (mapping.start, mapping.words) = (NonNull::new(start.cast()).ok_or(Errno::NOMEM)?, words);
        Ok(mapping)
    }

    /// `MADV_DONTFORK`: children do not inherit the mapping.
    pub fn dont_fork(&self) -> io::Result<()> {
        self.advise(Advice::LinuxDontFork)
    }

    /// Faults in these words' pages with one call, which is cheaper than a fault for each. A
    /// failure is ignored, and so is a range that is not all in this mapping.
    pub fn fault_in(&self, words: Range<usize>) {
        if words.end > self.words {
            return;
        }
        let start = words.start * 8 / page_bytes() * page_bytes();
        // SAFETY: this advice changes no memory's contents.
        let _ = unsafe {
            mm::madvise(
                self.start.as_ptr().wrapping_byte_add(start).cast(),
                words.end * 8 - start,
                Advice::LinuxPopulateWrite,
            )
        };
    }

    /// The whole mapping. Touching a word past the end of the file raises `SIGBUS`.
    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is this long, and every process uses it only through atomics.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.words) }
    }

    fn advise(&self, advice: Advice) -> io::Result<()> {
        // SAFETY: the callers pass only `MADV_DONTDUMP` and `MADV_DONTFORK`, which leave the
        // contents alone.
        unsafe { mm::madvise(self.start.as_ptr().cast(), self.words * 8, advice) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing borrows it any more.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.words * 8) };
    }
}

/// The first four bytes of a word, as a futex.
///
/// # Safety
/// No access that this program makes through the result may race with one through `word`.
#[inline(always)]
pub unsafe fn futex_in(word: &AtomicU64) -> &AtomicU32 {
    // SAFETY: the address is aligned and lives as long as `word`. The caller rules out races
    // between accesses of different sizes.
    unsafe { AtomicU32::from_ptr(word.as_ptr().cast()) }
}
