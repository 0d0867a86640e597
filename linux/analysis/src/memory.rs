//! The host's memory, as `free` reports it.

/// Sizes from `/proc/meminfo`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Memory {
    /// `MemTotal`.
    pub total_kib: u64,
    /// `MemFree`.
    pub free_kib: u64,
    /// `MemAvailable`, or `MemFree` where that is missing, 0 or above `MemTotal`.
    pub available_kib: u64,
    /// The sum of `Buffers`, `Cached` and `SReclaimable`.
    pub cache_kib: u64,
    /// `SwapTotal`.
    pub swap_total_kib: u64,
    /// `SwapFree`.
    pub swap_free_kib: u64,
}

impl Memory {
    /// The memory that is not available.
    pub fn used_kib(&self) -> u64 {
        self.total_kib.saturating_sub(self.available_kib)
    }

    /// The swap space that is not free.
    pub fn swap_used_kib(&self) -> u64 {
        self.swap_total_kib.saturating_sub(self.swap_free_kib)
    }

    /// Parses `/proc/meminfo`. A line that is missing counts as 0.
    pub fn parse(text: &str) -> Self {
        let kib = |key| {
            text.lines().find_map(|line| {
                line.strip_prefix(key)?
                    .split_whitespace()
                    .next()?
                    .parse::<u64>()
                    .ok()
            })
        };
        let [total_kib, free_kib, swap_total_kib, swap_free_kib] =
            ["MemTotal:", "MemFree:", "SwapTotal:", "SwapFree:"].map(|key| kib(key).unwrap_or(0));
        let caches = ["Buffers:", "Cached:", "SReclaimable:"]
            .into_iter()
            .filter_map(kib);
        Self {
            total_kib,
            free_kib,
            // In a container, this can be the host's figure, and larger than the container's total.
            available_kib: kib("MemAvailable:")
                .filter(|kib| (1..=total_kib).contains(kib))
                .unwrap_or(free_kib),
            cache_kib: caches.fold(0, u64::saturating_add),
            swap_total_kib,
            swap_free_kib,
        }
    }
}
