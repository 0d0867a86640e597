//! The seccomp filter of `--strict`.

use std::io;

use libc::c_long;

use crate::launch::seccomp::{self, ENTRANCES, Refusal};

const NATIVE: &[c_long] = {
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

/// Those of a 32-bit program.
const NARROW: &[c_long] = if cfg!(target_arch = "x86_64") {
    &[117, 393, 394, 395, 396, 397, 398, 399, 400, 401, 402, 420]
} else {
    &[
        298, 299, 300, 301, 302, 303, 304, 305, 306, 307, 308, 312, 420,
    ]
};

/// For this process and all its descendants.
pub fn forbid_kernel_ipc() -> io::Result<()> {
    let entrances =
        ENTRANCES.ok_or_else(|| io::Error::other("it knows only x86-64 and AArch64"))?;
    let refusals = |(entrance, calls): (u32, &'static [c_long])| {
        calls.iter().map(move |&call| Refusal {
            entrance,
            call,
            errno: libc::ENOSYS,
            unless: None,
        })
    };
    seccomp::install(
        entrances
            .into_iter()
            .zip([NATIVE, NARROW])
            .flat_map(refusals),
    )
}
