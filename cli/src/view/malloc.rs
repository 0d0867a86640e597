//! Tuning the C library's heap for one short burst of work.
//!
//! Listing a crowd fills a few megabytes once. Left alone, glibc gets them in small steps and in a
//! separate arena for each thread, and the page faults and remappings then cost as much as a fifth
//! of the whole listing.

/// Grows the heap in one step, and asks for huge pages for all but its start, which is as far as a
/// small listing gets. Call it before starting any thread.
#[cfg(target_env = "gnu")]
pub fn prepare() {
    const RESERVED: usize = 16 << 20;
    const SMALL: usize = 512 << 10;

    // SAFETY: `mallopt` takes any values. The advice is for whole pages within a live block, and
    // changes no contents; the block is then freed, once.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 * RESERVED as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * RESERVED as i32);
        let block = std::hint::black_box(libc::malloc(RESERVED));
        if !block.is_null() {
            let start = block.map_addr(|at| (at + SMALL).next_multiple_of(SMALL));
            libc::madvise(start, RESERVED - 2 * SMALL, libc::MADV_HUGEPAGE);
            libc::free(block);
        }
    }
}

#[cfg(not(target_env = "gnu"))]
pub fn prepare() {}
