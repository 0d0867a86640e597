//! The kernel's calls. Sizes are rounded to its pages, which may be larger than a zone's.

use std::ptr::{NonNull, null_mut};

use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

pub fn page_bytes() -> usize {
    // SAFETY: it reads a constant, without allocating.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Zeroed memory. Where mappings of one size follow each other, the first try is aligned, and the
/// kernel merges them into one.
pub fn map(bytes: usize, align: usize) -> Option<NonNull<u8>> {
    let bytes = bytes.checked_next_multiple_of(page_bytes())?;
    let first = map_anywhere(bytes)?;
    if first.addr().get().is_multiple_of(align) {
        return Some(first);
    }
    // SAFETY: all that is unmapped is part of a mapping made here, and unused.
    unsafe {
        unmap(first, bytes);
        let wide = map_anywhere(bytes.checked_add(align)?)?;
        let lead = align - wide.addr().get() % align;
        unmap(wide, lead);
        if lead < align {
            unmap(wide.add(lead + bytes), align - lead);
        }
        Some(wide.add(lead))
    }
}

fn map_anywhere(bytes: usize) -> Option<NonNull<u8>> {
    // SAFETY: the kernel picks an unused address.
    let start = unsafe {
        mm::mmap_anonymous(
            null_mut(),
            bytes,
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::PRIVATE,
        )
    };
    NonNull::new(start.ok()?.cast())
}

/// # Safety
/// The range is mapped, is the caller's, and is not used again.
pub unsafe fn unmap(start: NonNull<u8>, bytes: usize) {
    // SAFETY: as the caller says.
    unsafe {
        // Splitting a mapping fails at `max_map_count`. Then only the addresses are lost.
        if mm::munmap(start.as_ptr().cast(), bytes).is_err() {
            purge(start, bytes);
        }
    }
}

/// Gives the memory back, so that it reads as zeros. That fails if it is locked.
///
/// # Safety
/// The range is whole pages, and the caller's.
pub unsafe fn purge(start: NonNull<u8>, bytes: usize) -> bool {
    // SAFETY: as the caller says.
    unsafe { mm::madvise(start.as_ptr().cast(), bytes, Advice::LinuxDontNeed) }.is_ok()
}

/// # Safety
/// The range is mapped, and the caller's.
pub unsafe fn forbid_huge_pages(start: NonNull<u8>, bytes: usize) {
    // SAFETY: it changes no contents. A kernel without huge pages refuses, which is as good.
    let _ = unsafe { mm::madvise(start.as_ptr().cast(), bytes, Advice::LinuxNoHugepage) };
}

/// # Safety
/// The range is the caller's. On success it is replaced by the result, which is aligned to a page.
pub unsafe fn remap(start: NonNull<u8>, old_bytes: usize, new_bytes: usize) -> Option<NonNull<u8>> {
    // SAFETY: as the caller says.
    let moved = unsafe {
        mm::mremap(
            start.as_ptr().cast(),
            old_bytes,
            new_bytes,
            MremapFlags::MAYMOVE,
        )
    };
    NonNull::new(moved.ok()?.cast())
}
