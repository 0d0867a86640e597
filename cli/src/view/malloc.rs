//! Tuning glibc's `malloc` for the commands that hold a scan of every task.
//!
//! Listing tens of thousands of tasks allocates a few megabytes, once. By default glibc gets that
//! memory in small steps, and in a separate arena for each thread. The page faults and remappings
//! then take as much as a fifth of the listing's time.

/// Makes all threads share one arena, grows it in one step, and asks for transparent huge pages for
/// it. The start of the arena keeps small pages, so that a small listing does not pay to zero a
/// huge page.
///
/// Call it before starting any thread.
#[cfg(target_env = "gnu")]
pub fn prepare() {
    /// How much to grow the heap by.
    const RESERVED_BYTES: usize = 16 << 20;
    /// About as much as a small listing allocates. It is a multiple of the page size.
    const SMALL_BYTES: usize = 512 << 10;

    // SAFETY: `mallopt` takes no pointers and checks its values. `start` is at most `2 *
    // SMALL_BYTES` into the block, so the advised range lies within it, and `MADV_HUGEPAGE` does
    // not change memory's contents. The block comes from `malloc` and is freed once.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // With these thresholds the block below comes from the heap and not from `mmap`, and
        // freeing it does not shrink the heap again.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 * RESERVED_BYTES as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * RESERVED_BYTES as i32);
        let block = std::hint::black_box(libc::malloc(RESERVED_BYTES));
        if !block.is_null() {
            let start = block.map_addr(|at| (at + SMALL_BYTES).next_multiple_of(SMALL_BYTES));
            libc::madvise(start, RESERVED_BYTES - 2 * SMALL_BYTES, libc::MADV_HUGEPAGE);
            libc::free(block);
        }
    }
}

#[cfg(not(target_env = "gnu"))]
pub fn prepare() {}
