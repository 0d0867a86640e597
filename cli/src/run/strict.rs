//! The seccomp filter of `--strict`.

use std::io;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long,
    sock_filter, sock_fprog,
};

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

/// Each way into the kernel, by its `AUDIT_ARCH`, with its System V calls.
const ENTRANCES: &[(u32, &[c_long])] = if cfg!(target_arch = "x86_64") {
    &[
        (0xc000_003e, NATIVE),
        (
            0x4000_0003,
            &[117, 393, 394, 395, 396, 397, 398, 399, 400, 401, 402, 420],
        ),
    ]
} else if cfg!(target_arch = "aarch64") {
    &[
        (0xc000_00b7, NATIVE),
        (
            0x4000_0028,
            &[
                298, 299, 300, 301, 302, 303, 304, 305, 306, 307, 308, 312, 420,
            ],
        ),
    ]
} else {
    &[]
};
/// x32 adds it to x86-64's numbers.
const X32_BIT: u32 = 0x4000_0000;

// In `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;

/// For this process and all its descendants.
pub fn forbid_kernel_ipc() -> io::Result<()> {
    if ENTRANCES.is_empty() {
        return Err(io::Error::other("it knows only x86-64 and AArch64"));
    }
    let step = |code: u32, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    };
    let unless = |k, skip: usize| sock_filter {
        jf: skip as u8,
        ..step(BPF_JMP | BPF_JEQ | BPF_K, k)
    };
    let mut steps = Vec::new();
    for &(architecture, calls) in ENTRANCES {
        steps.extend([
            step(BPF_LD | BPF_W | BPF_ABS, ARCHITECTURE),
            unless(architecture, 2 + 2 * calls.len()),
            step(BPF_LD | BPF_W | BPF_ABS, NUMBER),
            step(BPF_ALU | BPF_AND | BPF_K, !X32_BIT),
        ]);
        let refusal = step(
            BPF_RET | BPF_K,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
        );
        steps.extend(
            calls
                .iter()
                .flat_map(|&call| [unless(call as u32, 1), refusal]),
        );
    }
    steps.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW));

    let program = sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the program and its steps outlive the call.
    let install = || match unsafe {
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    // With `CAP_SYS_ADMIN`, descendants need not lose setuid.
    install().or_else(|_| {
        rustix::thread::set_no_new_privs(true)?;
        install()
    })
}
