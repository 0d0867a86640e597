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
    /// About as much as a small listing allocates.
    const SMALL_BYTES: usize = 256 << 10;
    /// The size and alignment of a huge page on most machines.
    const HUGE_BYTES: usize = 2 << 20;

    // SAFETY: `mallopt` takes no pointers and checks its values. `MADV_HUGEPAGE` does not change
    // memory's contents. Each block comes from `malloc`, is never used, and is freed at most once.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // With these thresholds the blocks below come from the heap and not from `mmap`, and
        // freeing them does not shrink the heap again.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 * RESERVED_BYTES as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * RESERVED_BYTES as i32);
        let malloc = |bytes| std::hint::black_box(libc::malloc(bytes));
        libc::free(malloc(RESERVED_BYTES));
        let small = malloc(SMALL_BYTES);
        if !small.is_null() {
            // The gap up to the first huge page is allocated and never freed, so that it is never
            // touched. It ends a little early, since `malloc` writes a header after it.
            let end = small.addr() + SMALL_BYTES;
            let huge = (end + 128).next_multiple_of(HUGE_BYTES);
            malloc(huge - end - 96);
            let huge_bytes = RESERVED_BYTES - 2 * HUGE_BYTES;
            libc::madvise(small.with_addr(huge), huge_bytes, libc::MADV_HUGEPAGE);
            libc::free(small);
        }
    }
}

#[cfg(not(target_env = "gnu"))]
pub fn prepare() {}

/// Gives the free parts of the heap back to the kernel.
pub fn trim() {
    // SAFETY: it takes no pointers, and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
