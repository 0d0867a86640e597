//! `mmap` and its relatives. Sizes are rounded up to the kernel's page size, which may be larger
//! than the 4 KiB that zones assume.

use std::ptr::{NonNull, null_mut};

use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

pub fn page_bytes() -> usize {
    // SAFETY: it reads a constant, without allocating.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Maps zeroed memory with this alignment. It first tries a mapping of the exact size: the kernel
/// tends to place that next to the previous mapping, so after an aligned mapping of the same size
/// it is aligned too, and the two merge into one VMA. If the first try is not aligned, this
/// function maps `align` bytes more and trims both ends.
pub fn map(bytes: usize, align: usize) -> Option<NonNull<u8>> {
    let bytes = bytes.checked_next_multiple_of(page_bytes())?;
    let first = map_anywhere(bytes)?;
    if first.addr().get().is_multiple_of(align) {
        return Some(first);
    }
    // SAFETY: all that is unmapped is part of a mapping made here, and unused.
    unsafe {
        unmap(first, bytes);
        let padded = map_anywhere(bytes.checked_add(align)?)?;
        let head = align - padded.addr().get() % align;
        unmap(padded, head);
        if head < align {
            unmap(padded.add(head + bytes), align - head);
        }
        Some(padded.add(head))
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
    // SAFETY: this function's caller guarantees what the callee requires.
    unsafe {
        // Splitting a mapping fails at `vm.max_map_count`. In that case, release the memory and
        // leak the address range.
        if mm::munmap(start.as_ptr().cast(), bytes).is_err() {
            purge(start, bytes);
        }
    }
}

/// Releases the memory with `MADV_DONTNEED`, so that it reads as zeros. Returns `false` if that
/// fails, as it does under `mlock`.
///
/// # Safety
/// The range is whole pages, and the caller's.
pub unsafe fn purge(start: NonNull<u8>, bytes: usize) -> bool {
    // SAFETY: this function's caller guarantees what the callee requires.
    unsafe { mm::madvise(start.as_ptr().cast(), bytes, Advice::LinuxDontNeed) }.is_ok()
}

/// Turns off transparent huge pages for the range, with `MADV_NOHUGEPAGE`.
///
/// # Safety
/// The range is mapped, and the caller's.
pub unsafe fn forbid_huge_pages(start: NonNull<u8>, bytes: usize) {
    // SAFETY: this advice changes no contents. It fails on a kernel without huge pages, where it is
    // not needed.
    let _ = unsafe { mm::madvise(start.as_ptr().cast(), bytes, Advice::LinuxNoHugepage) };
}

/// Resizes a mapping with `mremap`, which may move it.
///
/// # Safety
/// The range is the caller's. On success it is replaced by the result, which is aligned to a page.
pub unsafe fn remap(start: NonNull<u8>, old_bytes: usize, new_bytes: usize) -> Option<NonNull<u8>> {
    // SAFETY: this function's caller guarantees what the callee requires.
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
