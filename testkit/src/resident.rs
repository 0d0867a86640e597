//! How much memory this process holds.

use std::fs;

/// This process's resident anonymous memory, in bytes. It comes from `smaps_rollup`, which walks the
/// page tables and so is exact.
pub fn resident_bytes() -> usize {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").expect("read smaps_rollup");
    let field = rollup
        .lines()
        .find_map(|line| line.strip_prefix("Anonymous:"));
    let kib = field.and_then(|field| field.trim_end_matches("kB").trim().parse::<usize>().ok());
    kib.expect("smaps_rollup has Anonymous") << 10
}
