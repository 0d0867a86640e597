//! Finding each CPU's part of a `percpu_counter`, for the resident sizes that `/proc` sums.

use std::os::fd::AsFd;

use throng_procfs::Task;

use super::Unsupported;
use super::asm::{FRAME, Helper, R0, R1, R2, R3, R7, R9, Width};
use super::code::{Code, SCRATCH, SHARED_ARRAY};
use super::kernel::Kernel;
use super::sys::{self, MmapArray, Trigger};

/// What to add to a per-CPU pointer for each CPU: the kernel's `__per_cpu_offset`.
pub(super) struct CpuOffsets {
    /// A word for each CPU.
    pub table: MmapArray,
    pub count: usize,
}

impl CpuOffsets {
    /// The offsets of the present CPUs, or `None` if `/proc` does not sum the per-CPU parts of
    /// resident sizes.
    pub fn for_resident_sizes(kernel: &Kernel) -> Result<Option<Self>, Unsupported> {
        let counters = kernel.btf.route(kernel.task, "mm->rss_stat[0].counters");
        if counters.is_err()
            || !proc_sums_resident_pages().ok_or("cannot tell how /proc counts resident pages")?
        {
            return Ok(None);
        }
        let cpus = present_cpus().ok_or("cannot list the CPUs")?;
        Self::of(kernel, &cpus).map(Some)
    }

    /// Runs a program that finds the offsets of `cpus`.
    ///
    /// No BPF helper function returns a CPU's offset. But `bpf_map_lookup_percpu_elem` returns the
    /// address of a CPU's element of a per-CPU map, and the map's `pptrs[0]` is the base that the
    /// offset was added to.
    pub fn of(kernel: &Kernel, cpus: &[u32]) -> Result<Self, Unsupported> {
        let words = || (0..8 * cpus.len() as i32).step_by(8);
        let (map, mut table) = (sys::create_per_cpu_map()?, MmapArray::new(8 * cpus.len())?);
        for (offset, &cpu) in words().zip(cpus) {
            table.set_word(offset, cpu.into());
        }

        let mut code = Code::new(kernel, 8)?;
        code.set_map(R7, map.as_fd());
        // Storing the map pointer in the shared array and loading it back makes it a scalar to the
        // verifier, which then allows arithmetic on it.
        code.store(Width::U64, SHARED_ARRAY, 0, R7);
        code.load(Width::U64, R0, SHARED_ARRAY, 0);
        code.read_member(R0, R0, kernel.types.array.get()?, "pptrs[0]")?;
        code.store(Width::U64, SHARED_ARRAY, 0, R0);
        code.store(Width::U64, FRAME, SCRATCH, 0);
        code.for_each_word(&table, cpus.len(), |code| {
            code.set(R1, R7);
            code.set_sum(R2, FRAME, SCRATCH);
            code.load(Width::U64, R3, R9, 0);
            code.call(Helper::MapLookupPercpuElem);
            code.store(Width::U64, R9, 0, R0);
        });
        code.exit_with(0);
        let mut program = code.load_program(Trigger::Call)?;
        program.call()?;

        for offset in words() {
            match table.word(offset) {
                0 => return Err("a present CPU has no per-CPU memory".into()),
                address => table.set_word(offset, address.wrapping_sub(program.word(0))),
            }
        }
        Ok(Self {
            table,
            count: cpus.len(),
        })
    }
}

/// Whether `/proc` reports exact resident sizes.
///
/// Since Linux 6.2 the counts are `percpu_counter`s, and each CPU holds back a batch of 32 or more
/// pages from the shared count. Later kernels sum the per-CPU parts for `/proc`. Distributions have
/// backported that, so the kernel version does not tell. Instead this function maps one more page,
/// and watches `statm`: only an exact sum changes by less than a batch.
fn proc_sums_resident_pages() -> Option<bool> {
    let shared_pages = || {
        let mut task = Task::default();
        // With a page size of 1,024, `shared_kib` is the count of pages.
        task.parse_statm(&std::fs::read("/proc/self/statm").ok()?, 1024)
            .ok()?;
        Some(task.memory.shared_kib)
    };
    // The first reading may itself touch new pages.
    shared_pages()?;
    counts_single_pages(|| {
        let before = shared_pages()?;
        let _page = sys::touch_shared_page().ok()?;
        Some(shared_pages()?.abs_diff(before))
    })
}

/// Whether mapping one page ever changes the count by less than a batch. `change` maps one and
/// returns the change, which the caller's other threads can hide by mapping or unmapping theirs.
fn counts_single_pages(mut change: impl FnMut() -> Option<u64>) -> Option<bool> {
    const ATTEMPTS: usize = 8;
    for _ in 0..ATTEMPTS {
        if (1..32).contains(&change()?) {
            return Some(true);
        }
    }
    Some(false)
}

/// The present CPUs (`cpu_present_mask`), online or not, from a list such as `0-3,8`.
fn present_cpus() -> Option<Vec<u32>> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/present").ok()?;
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_count_is_recognised_though_other_threads_change_it() {
        let judge = |changes: &[u64]| {
            let mut changes = changes.iter().copied().cycle();
            counts_single_pages(|| changes.next())
        };
        assert_eq!(judge(&[0, 49, 1]), Some(true));
        assert_eq!(judge(&[0, 32, 0, 64]), Some(false));
    }
}
