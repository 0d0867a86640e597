//! A program's page tables. An entry that is not 0 has a reference to its frame, even if it is not present.

use core::mem::ManuallyDrop;
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use spin::Lazy;
use x86_64::instructions::tlb;
use x86_64::registers::control::{Cr3, Cr3Flags};
use x86_64::structures::paging::page_table::PageTableEntry;
use x86_64::structures::paging::{PageTable as Table, PageTableFlags as Flags, PhysFrame};
use x86_64::{PhysAddr, VirtAddr};

use super::frame::Frame;
use super::{PAGE, USER_END};
use crate::arch::boot::virtual_address;
use crate::arch::cpu;
use crate::errno::Result;

/// The table that the CPUs started with. It is first used before any other is loaded.
static KERNEL_TABLE: Lazy<u64> = Lazy::new(|| Cr3::read().0.start_address().as_u64());
/// The entry of the top level that has the direct map.
const KERNEL_ENTRY: usize = 256;

pub struct PageTable(Frame);

/// An entry of the last level.
pub struct Entry<'a>(&'a mut PageTableEntry);

impl Entry<'_> {
    pub fn frame(&self) -> Option<ManuallyDrop<Frame>> {
        // SAFETY: the entry has a reference, which is not dropped here.
        (!self.0.is_unused())
            .then(|| ManuallyDrop::new(unsafe { Frame::from_raw(self.0.addr().as_u64()) }))
    }

    /// Returns the old frame, which must be kept until the TLBs have been flushed.
    pub fn replace(&mut self, frame: Option<Frame>, flags: Flags) -> Option<Frame> {
        let old = self.frame().map(ManuallyDrop::into_inner);
        match frame {
            Some(frame) => self.0.set_addr(PhysAddr::new(frame.into_raw()), flags),
            None => self.0.set_unused(),
        }
        old
    }

    pub fn flags(&self) -> Flags {
        self.0.flags()
    }

    pub fn set_flags(&mut self, flags: Flags) {
        self.0.set_flags(flags);
    }
}

/// # Safety
/// A table must be there, and the caller must have the `PageTable` that it belongs to to itself.
unsafe fn table_at<'a>(physical: u64) -> &'a mut Table {
    // SAFETY: the caller's promise.
    unsafe { &mut *virtual_address(physical) }
}

impl PageTable {
    pub fn new() -> Result<Self> {
        let root = Frame::zeroed()?;
        // SAFETY: the new table is ours, and the kernel's never changes.
        unsafe {
            let kernel = &*virtual_address::<Table>(*KERNEL_TABLE);
            table_at(root.address())[KERNEL_ENTRY] = kernel[KERNEL_ENTRY].clone();
        }
        Ok(Self(root))
    }

    pub fn address(&self) -> u64 {
        self.0.address()
    }

    /// The entry for a user address. It makes the tables that lead to it.
    pub fn entry(&mut self, address: u64) -> Result<Entry<'_>> {
        assert!(address < USER_END);
        let index = |level: u64| (address >> (12 + 9 * level)) as usize % 512;
        // SAFETY: this is the root, and we have `self` to ourselves.
        let mut table = unsafe { table_at(self.address()) };
        for level in [3, 2, 1] {
            let entry = &mut table[index(level)];
            if entry.is_unused() {
                let flags = Flags::PRESENT | Flags::WRITABLE | Flags::USER_ACCESSIBLE;
                entry.set_addr(PhysAddr::new(Frame::zeroed()?.into_raw()), flags);
            }
            // SAFETY: an entry above the last level leads to another of our tables.
            table = unsafe { table_at(entry.addr().as_u64()) };
        }
        Ok(Entry(&mut table[index(0)]))
    }

    /// Visits each page in the range that has a frame.
    pub fn for_each(&mut self, range: &Range<u64>, mut visit: impl FnMut(u64, Entry<'_>)) {
        self.walk(
            self.address(),
            3,
            range.clone(),
            &mut |level, address, entry| {
                if level == 0 {
                    visit(address, entry);
                }
            },
        );
    }

    /// Visits the entries of every level below this table of ours, each after those that it leads to.
    fn walk(
        &mut self,
        table: u64,
        level: u64,
        range: Range<u64>,
        visit: &mut impl FnMut(u64, u64, Entry<'_>),
    ) {
        let (shift, mut address) = (12 + 9 * level, range.start);
        // SAFETY: the table is one of ours, and we have `self` to ourselves.
        let table = unsafe { table_at(table) };
        while address < range.end.min(USER_END) {
            let next = ((address >> shift) + 1) << shift;
            let entry = &mut table[(address >> shift) as usize % 512];
            if !entry.is_unused() {
                if level > 0 {
                    self.walk(
                        entry.addr().as_u64(),
                        level - 1,
                        address..next.min(range.end),
                        visit,
                    );
                }
                visit(level, address, Entry(entry));
            }
            address = next;
        }
    }

    /// Makes every CPU forget what it knows of these pages.
    pub fn flush(&self, range: &Range<u64>) {
        if cpu::current().page_table.load(Relaxed) == self.address() {
            match range.end - range.start {
                PAGE => tlb::flush(VirtAddr::new(range.start)),
                _ => cpu::current().needs_flush.store(true, Relaxed),
            }
        }
        cpu::flush_others(self.address());
    }
}

impl Drop for PageTable {
    fn drop(&mut self) {
        self.walk(self.address(), 3, 0..USER_END, &mut |_, _, mut entry| {
            drop(entry.replace(None, Flags::empty()));
        });
    }
}

/// Loads a page table on this CPU, or the kernel's own.
///
/// # Safety
/// It must not be dropped until another has been loaded.
pub unsafe fn load(address: Option<u64>) {
    let address = address.unwrap_or(*KERNEL_TABLE);
    cpu::current().page_table.store(address, SeqCst);
    cpu::current().needs_flush.store(false, SeqCst);
    // SAFETY: every table has the direct map, where the kernel runs.
    unsafe {
        Cr3::write(
            PhysFrame::containing_address(PhysAddr::new(address)),
            Cr3Flags::empty(),
        )
    };
}
