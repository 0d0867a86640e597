//! A clock whose readings are compared between processes.
//!
//! It is read with the system call. libc's function may be wrapped, as by libfaketime. rustix's
//! calls `dlsym` the first time, which a signal handler must not do.

use std::time::Duration;

/// The time since boot.
pub fn boot_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::syscall(libc::SYS_clock_gettime, libc::CLOCK_BOOTTIME, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
