//! The page allocator, counted references to pages, and the page cache.

use alloc::collections::BTreeMap;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicU64};

use bitmap_allocator::{BitAlloc, BitAlloc16M};
use spin::Mutex;

use super::PAGE;
use crate::arch::boot::{MAX_PHYSICAL, virtual_address};
use crate::errno::{ENOMEM, Result, ensure};

static ALLOCATOR: Mutex<BitAlloc16M> = Mutex::new(BitAlloc16M::DEFAULT);
static REFERENCES: [AtomicU32; (MAX_PHYSICAL / PAGE) as usize] = [const { AtomicU32::new(0) }; _];
pub static TOTAL: AtomicU64 = AtomicU64::new(0);
pub static FREE: AtomicU64 = AtomicU64::new(0);

pub fn init(ram: impl Iterator<Item = Range<u64>>, reserved: [Range<u64>; 2]) {
    let allocator = &mut *ALLOCATOR.lock();
    let number = |address: u64| (address.min(MAX_PHYSICAL) / PAGE) as usize;
    let mut total = 0;
    for pages in ram.map(|it| number(it.start + PAGE - 1)..number(it.end)) {
        if !pages.is_empty() {
            total += pages.len();
            allocator.insert(pages);
        }
    }
    for pages in reserved.map(|it| number(it.start)..number(it.end + PAGE - 1)) {
        total -= pages.clone().filter(|&page| allocator.test(page)).count();
        allocator.remove(pages);
    }
    TOTAL.store(total as u64, Relaxed);
    FREE.store(total as u64, Relaxed);
}

/// Allocates consecutive pages, and returns their physical address.
pub fn allocate(pages: u64, alignment: u64) -> Option<u64> {
    let first = match (pages, (alignment / PAGE).max(1).ilog2()) {
        (1, 0) => ALLOCATOR.lock().alloc(),
        (_, order) => (ALLOCATOR.lock()).alloc_contiguous(None, pages as usize, order as usize),
    }?;
    FREE.fetch_sub(pages, Relaxed);
    Some(first as u64 * PAGE)
}

pub fn free(physical: u64, pages: u64) {
    for page in physical / PAGE..physical / PAGE + pages {
        assert!(ALLOCATOR.lock().dealloc(page as usize), "it was allocated");
    }
    FREE.fetch_add(pages, Relaxed);
}

/// A counted reference to a page of a program, a file or a page table.
pub struct Frame(u64);

impl Frame {
    /// It leaves a sixteenth of memory to the heap, which cannot fail.
    fn uninitialized() -> Result<Self> {
        ensure(FREE.load(Relaxed) > TOTAL.load(Relaxed) / 16, ENOMEM)?;
        let frame = Self(allocate(1, PAGE).ok_or(ENOMEM)?);
        frame.references().store(1, Relaxed);
        Ok(frame)
    }

    pub fn zeroed() -> Result<Self> {
        // SAFETY: nothing else has the new page.
        Self::uninitialized().inspect(|it| unsafe { it.start().write_bytes(0, PAGE as usize) })
    }

    pub fn copy(&self) -> Result<Self> {
        // SAFETY: both are whole pages, and nothing else has the new one.
        Self::uninitialized()
            .inspect(|it| unsafe { it.start().copy_from(self.start(), PAGE as usize) })
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) {
        assert!(offset + buffer.len() as u64 <= PAGE);
        // SAFETY: that is within the page. A program may be changing it, which only changes the bytes read.
        unsafe { (buffer.as_mut_ptr()).copy_from(self.start().add(offset as usize), buffer.len()) }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        assert!(offset + bytes.len() as u64 <= PAGE);
        // SAFETY: that is within the page, and the kernel has no reference to a page's data.
        unsafe { (self.start().add(offset as usize)).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    pub fn is_unique(&self) -> bool {
        self.references().load(Acquire) == 1
    }

    pub fn address(&self) -> u64 {
        self.0
    }

    /// Gives the reference to a page table entry.
    pub fn into_raw(self) -> u64 {
        core::mem::ManuallyDrop::new(self).0
    }

    /// # Safety
    /// The address must be from `into_raw`, and each reference must be dropped only once.
    pub unsafe fn from_raw(physical: u64) -> Self {
        Self(physical)
    }

    fn start(&self) -> *mut u8 {
        virtual_address(self.0)
    }

    fn references(&self) -> &AtomicU32 {
        &REFERENCES[(self.0 / PAGE) as usize]
    }
}

impl Clone for Frame {
    fn clone(&self) -> Self {
        self.references().fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        if self.references().fetch_sub(1, AcqRel) == 1 {
            free(self.0, 1);
        }
    }
}

/// The pages of a file, a segment or a shared mapping, which are made on first use.
#[derive(Default)]
pub struct PageCache {
    /// What it starts with, before zeros.
    initial: &'static [u8],
    pages: Mutex<BTreeMap<u64, Frame>>,
}

impl PageCache {
    pub fn new(initial: &'static [u8]) -> Self {
        let pages = Mutex::default();
        Self { initial, pages }
    }

    /// The page that has this offset.
    pub fn page(&self, offset: u64) -> Result<Frame> {
        let (pages, index) = (&mut *self.pages.lock(), offset / PAGE);
        if let Some(frame) = pages.get(&index) {
            return Ok(frame.clone());
        }
        let frame = Frame::zeroed()?;
        frame.write(
            0,
            (self.initial.chunks(PAGE as usize).nth(index as usize)).unwrap_or_default(),
        );
        Ok(pages.entry(index).or_insert(frame).clone())
    }
}

impl PartialEq for PageCache {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }
}

impl Eq for PageCache {}

/// Divides `length` bytes from `start` at page boundaries. Gives each part's start, and its place in the whole.
pub fn by_page(start: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let at = start.wrapping_add(done as u64);
        let part = done..length.min(done + (PAGE - at % PAGE) as usize);
        done = part.end;
        (!part.is_empty()).then_some((at, part))
    })
}
