//! The number of possible CPUs, and the per-CPU locks that are used without restartable sequences.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Mode, OFlags};
use throng_zone::CpuGuard;

use crate::locks;

/// The [`CpuGuard`] that takes a lock for each CPU. If a thread migrates while it holds a lock, it
/// finishes on the old CPU's cache, which is still correct.
pub struct Locked;

// SAFETY: work for a CPU number is done under the lock for that number.
unsafe impl CpuGuard for Locked {
    fn count() -> usize {
        count()
    }

    /// Runs `work` under the lock of the current CPU. Despite the name, it does not pin the thread.
    #[inline]
    fn pinned<R>(work: impl FnOnce(usize) -> R) -> R {
        // SAFETY: `sched_getcpu` has no preconditions. If it fails, all threads share the cache of
        // CPU 0.
        let cpu = usize::try_from(unsafe { libc::sched_getcpu() }).unwrap_or(0);
        let _guard = locks::cpu_lock(cpu).lock();
        work(cpu)
    }

    /// Runs `work` on this thread, under the lock of `cpu`.
    fn visit(cpu: usize, work: &(dyn Fn() + Sync)) -> bool {
        let _guard = locks::cpu_lock(cpu).lock();
        work();
        true
    }
}

/// One more than the highest possible CPU number, as `nr_cpu_ids`. Affinity and hotplug do not
/// change it.
pub fn count() -> usize {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    if COUNT.load(Relaxed) == 0 {
        // The linker takes an object file from a static library only if something refers to it.
        // This reference keeps the ELF constructor, `AT_LOAD`, in the program.
        std::hint::black_box(&crate::AT_LOAD);
        COUNT.store(possible().unwrap_or_else(mask_bits), Relaxed);
    }
    COUNT.load(Relaxed)
}

/// The count according to `/sys`. It does not allocate, since it runs inside the allocator.
fn possible() -> Option<usize> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(c"/sys/devices/system/cpu/possible", flags, Mode::empty()).ok()?;
    let mut buffer = [0; 256];
    let length = rustix::io::read(file, &mut buffer).ok()?;
    count_in(&buffer[..length])
}

/// One more than the last number of a sorted CPU list, such as `0-3,8-11`. A list with no final
/// newline was cut short, and gives `None`.
fn count_in(list: &[u8]) -> Option<usize> {
    let last = str::from_utf8(list)
        .ok()?
        .strip_suffix('\n')?
        .rsplit(['-', ','])
        .next()?;
    Some(usize::from(last.parse::<u16>().ok()?) + 1)
}

/// The fallback without `/sys`: the number of bits in the kernel's `cpumask`. The raw
/// `sched_getaffinity` system call returns its size in bytes.
fn mask_bits() -> usize {
    let mut mask = [0u64; 128];
    // SAFETY: the pointer and size describe `mask`.
    let bytes = unsafe {
        libc::syscall(
            libc::SYS_sched_getaffinity,
            0,
            size_of_val(&mask),
            &raw mut mask,
        )
    };
    usize::try_from(bytes).unwrap_or(size_of::<libc::cpu_set_t>()) * 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_comes_from_the_last_cpu_of_a_whole_list() {
        assert_eq!(count_in(b"0\n"), Some(1));
        assert_eq!(count_in(b"0-3,8-11\n"), Some(12));
        assert_eq!(count_in(b"0-3,8-1"), None);
        assert_eq!(count_in(b"\n"), None);
    }

    #[test]
    fn the_masks_cover_every_cpu() {
        assert!(mask_bits() >= count());
    }
}
