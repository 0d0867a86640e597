//! The seccomp filter of `--strict`. It makes the kernel's System V calls fail with `ENOSYS`, so
//! that a descendant without the preload library cannot use them unnoticed.

use std::io;

use libc::c_long;

use crate::launch::seccomp::{self, AUDIT_ARCHES, DenyRule};

/// The System V system calls of the native ABI.
const NATIVE_SYSCALLS: &[c_long] = {
    use libc::*;
    &[
        SYS_semget,
        SYS_semop,
        SYS_semtimedop,
        SYS_semctl,
        SYS_msgget,
        SYS_msgsnd,
        SYS_msgrcv,
        SYS_msgctl,
        SYS_shmget,
        SYS_shmat,
        SYS_shmdt,
        SYS_shmctl,
    ]
};

/// The same calls in the 32-bit compat ABI, for which `libc` has no constants here: i386 on x86-64,
/// and otherwise Arm. 117 is i386's `ipc` multiplexer, and 420 is `semtimedop_time64`.
const COMPAT_SYSCALLS: &[c_long] = if cfg!(target_arch = "x86_64") {
    &[117, 393, 394, 395, 396, 397, 398, 399, 400, 401, 402, 420]
} else {
    &[
        298, 299, 300, 301, 302, 303, 304, 305, 306, 307, 308, 312, 420,
    ]
};

/// Installs the filter, for this process and all its later descendants.
pub fn forbid_kernel_ipc() -> io::Result<()> {
    let arches =
        AUDIT_ARCHES.ok_or_else(|| io::Error::other("it knows only x86-64 and AArch64"))?;
    let rules = |(arch, syscalls): (u32, &'static [c_long])| {
        syscalls.iter().map(move |&syscall| DenyRule {
            arch,
            syscall,
            errno: libc::ENOSYS,
            except: None,
        })
    };
    seccomp::install(
        arches
            .into_iter()
            .zip([NATIVE_SYSCALLS, COMPAT_SYSCALLS])
            .flat_map(rules),
    )
}
