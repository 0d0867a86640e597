//! An address space: its mappings, and its page faults.
//!
//! Only a fault gives access to a page. `fork` and `mprotect` take access away, and leave the rest to faults.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::ManuallyDrop;
use core::ops::Range;

use linux_raw_sys::general::{PROT_EXEC, PROT_READ, PROT_WRITE};
use rangemap::RangeMap;
use spin::Mutex;
use x86_64::structures::paging::PageTableFlags as Flags;

use super::frame::{Frame, PageCache, by_page};
use super::page_table::{self, PageTable};
use super::{Memory, PAGE, USER_END};
use crate::arch::cpu;
use crate::errno::*;

/// Where `mmap` looks for room.
const MMAP_AREA: Range<u64> = 1 << 44..0x7f00 << 32;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Vma {
    pub protection: u32,
    /// Its file or segment, and the address at which the start of that would be. Otherwise it has zeros.
    pub source: Option<(Arc<PageCache>, u64)>,
    pub is_shared: bool,
    /// Whether `mprotect` may not make it writable.
    pub is_read_only: bool,
    pub dont_fork: bool,
}

impl Vma {
    pub fn private(protection: u32) -> Self {
        Self {
            protection,
            ..Self::default()
        }
    }
}

pub struct AddressSpace {
    table: PageTable,
    pub vmas: RangeMap<u64, Vma>,
    /// Where the search for room goes on from.
    cursor: u64,
    /// From the start of the heap to the program break.
    pub heap: Range<u64>,
    /// The strings of `argv`, and the auxiliary vector.
    pub arguments: Range<u64>,
    pub auxiliary: Range<u64>,
    pub mapped_bytes: u64,
    pub resident_bytes: u64,
}

impl AddressSpace {
    pub fn new() -> Result<Self> {
        Ok(Self {
            table: PageTable::new()?,
            vmas: RangeMap::new(),
            cursor: MMAP_AREA.start,
            heap: 0..0,
            arguments: 0..0,
            auxiliary: 0..0,
            mapped_bytes: 0,
            resident_bytes: 0,
        })
    }

    /// A copy for `fork`. Both share their frames until one writes.
    pub fn fork(&mut self) -> Result<Self> {
        let (mut table, mut result) = (PageTable::new()?, Ok(()));
        self.table.for_each(&(0..USER_END), |address, mut entry| {
            entry.set_flags(entry.flags() - Flags::WRITABLE);
            let frame = entry.frame().as_deref().cloned();
            let copied = table
                .entry(address)
                .map(|mut it| _ = it.replace(frame, entry.flags()));
            result = result.and(copied);
        });
        self.table.flush(&(0..USER_END));
        let mut child = Self {
            table,
            vmas: self.vmas.clone(),
            heap: self.heap.clone(),
            arguments: self.arguments.clone(),
            auxiliary: self.auxiliary.clone(),
            ..*self
        };
        for (range, _) in self.vmas.iter().filter(|(_, vma)| vma.dont_fork) {
            child.unmap(range);
        }
        result.map(|()| child)
    }

    /// Finds room for a mapping.
    pub fn find_room(&mut self, bytes: u64) -> Result<Range<u64>> {
        let search = |from| {
            (self.vmas.gaps(&(from..MMAP_AREA.end))).find(|gap| gap.end - gap.start >= bytes)
        };
        let start = search(self.cursor)
            .or_else(|| search(MMAP_AREA.start))
            .ok_or(ENOMEM)?
            .start;
        self.cursor = start + bytes;
        Ok(start..start + bytes)
    }

    /// It replaces whatever was there. The range must be whole pages below `USER_END`, here and below.
    pub fn map(&mut self, range: &Range<u64>, vma: Vma) {
        if !range.is_empty() {
            self.unmap(range);
            self.mapped_bytes += range.end - range.start;
            self.vmas.insert(range.clone(), vma);
        }
    }

    pub fn unmap(&mut self, range: &Range<u64>) {
        let bytes: u64 = self
            .parts(range)
            .iter()
            .map(|(it, _)| it.end - it.start)
            .sum();
        if bytes > 0 {
            self.mapped_bytes -= bytes;
            self.vmas.remove(range.clone());
            // Page tables are freed only on exit, so use the same ones again.
            if MMAP_AREA.contains(&range.start) {
                self.cursor = self.cursor.min(range.start);
            }
            self.take_frames(range);
        }
    }

    /// Removes the frames of a range, and returns each with its address.
    pub fn take_frames(&mut self, range: &Range<u64>) -> Vec<(u64, Frame)> {
        let mut frames = Vec::new();
        self.table.for_each(range, |address, mut entry| {
            frames.extend(entry.replace(None, Flags::empty()).map(|it| (address, it)));
        });
        if !frames.is_empty() {
            self.table.flush(range);
        }
        self.resident_bytes -= frames.len() as u64 * PAGE;
        frames
    }

    /// Moves part of one mapping, with its frames, to a place that is no smaller and does not overlap it.
    pub fn move_mapping(&mut self, old: &Range<u64>, new: &Range<u64>, mut vma: Vma) -> Result<()> {
        let shift = |address: u64| address.wrapping_add(new.start.wrapping_sub(old.start));
        // Make the tables first, so that a failure changes nothing.
        let mut addresses = Vec::new();
        self.table
            .for_each(old, |address, _| addresses.push(shift(address)));
        (addresses.into_iter()).try_for_each(|address| self.table.entry(address).map(drop))?;
        vma.source = vma.source.map(|(pages, base)| (pages, shift(base)));
        self.map(new, vma);
        for (address, frame) in self.take_frames(old) {
            (self.table.entry(shift(address))?).replace(Some(frame), Flags::empty());
            self.resident_bytes += PAGE;
        }
        self.unmap(old);
        Ok(())
    }

    /// Changes the mappings in a range, all of which must be mapped.
    pub fn change(
        &mut self,
        range: &Range<u64>,
        change: impl Fn(&mut Vma) -> Result<()>,
    ) -> Result<()> {
        ensure(self.vmas.gaps(range).next().is_none(), ENOMEM)?;
        let mut parts = self.parts(range);
        parts.iter_mut().try_for_each(|(_, vma)| change(vma))?;
        self.vmas.extend(parts);
        let mut has_frames = false;
        self.table.for_each(range, |_, mut entry| {
            entry.set_flags(Flags::empty());
            has_frames = true;
        });
        if has_frames {
            self.table.flush(range);
        }
        Ok(())
    }

    fn parts(&self, range: &Range<u64>) -> Vec<(Range<u64>, Vma)> {
        let clip = |it: &Range<u64>| it.start.max(range.start)..it.end.min(range.end);
        let overlapping = self.vmas.overlapping(range);
        overlapping
            .map(|(it, vma)| (clip(it), vma.clone()))
            .collect()
    }

    /// Makes a page ready for one kind of access, such as `PROT_WRITE`, and returns its frame.
    pub fn fault(&mut self, address: u64, access: u32) -> Result<ManuallyDrop<Frame>> {
        let vma = self.vmas.get(&address).ok_or(EFAULT)?;
        let needed = if access == PROT_READ { !0 } else { access };
        ensure(vma.protection & needed != 0, EFAULT)?;
        let page = address - address % PAGE;
        let mut entry = self.table.entry(page)?;
        if entry.frame().is_none() {
            let frame = match &vma.source {
                Some((pages, base)) => pages.page(page.wrapping_sub(*base)),
                None => Frame::zeroed(),
            };
            entry.replace(Some(frame?), Flags::empty());
            self.resident_bytes += PAGE;
        }
        let mut frame = entry.frame().ok_or(EFAULT)?;
        let may_write = vma.is_shared || frame.is_unique();
        if access == PROT_WRITE && !may_write {
            // No CPU may still read the old frame once any can write the new one.
            let old = entry.replace(Some(frame.copy()?), Flags::empty());
            self.table.flush(&(page..page + PAGE));
            drop(old);
            entry = self.table.entry(page)?;
            frame = entry.frame().ok_or(EFAULT)?;
        }
        let mut flags = Flags::PRESENT | Flags::USER_ACCESSIBLE | Flags::ACCESSED | Flags::DIRTY;
        let is_writable = vma.protection & PROT_WRITE != 0 && (may_write || access == PROT_WRITE);
        flags.set(Flags::WRITABLE, is_writable);
        flags.set(Flags::NO_EXECUTE, vma.protection & PROT_EXEC == 0);
        entry.set_flags(flags);
        Ok(frame)
    }

    pub fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<()> {
        for (at, part) in by_page(address, buffer.len()) {
            self.fault(at, PROT_READ)?
                .read(at % PAGE, &mut buffer[part]);
        }
        Ok(())
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        for (at, part) in by_page(address, bytes.len()) {
            self.fault(at, PROT_WRITE)?.write(at % PAGE, &bytes[part]);
        }
        Ok(())
    }
}

/// Switches this CPU to an address space, or to none. It stays loaded until the next switch.
pub fn activate(memory: Option<&Arc<Memory>>) {
    static ACTIVE: [Mutex<Option<Arc<Memory>>>; cpu::MAX] = [const { Mutex::new(None) }; _];
    let active = &mut *ACTIVE[cpu::number()].lock();
    if active.as_ref().map(Arc::as_ptr) != memory.map(Arc::as_ptr) {
        // SAFETY: `ACTIVE` keeps the new table, and drops the old one only afterwards.
        unsafe { page_table::load(memory.map(|it| it.lock().table.address())) };
        *active = memory.cloned();
    }
}
