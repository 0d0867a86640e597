//! Seccomp filters that refuse some system calls.

use std::io;
use std::ops::Range;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_int,
    c_long, sock_filter, sock_fprog,
};

/// The `AUDIT_ARCH` of this program's calls, and of a 32-bit program's.
pub const ENTRANCES: Option<[u32; 2]> = if cfg!(target_arch = "x86_64") {
    Some([0xc000_003e, 0x4000_0003])
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some([0xc000_00b7, 0x4000_0028])
} else {
    None
};

/// x32 adds it to x86-64's numbers.
const X32_BIT: u32 = 0x4000_0000;

// In `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// A call that is to fail.
pub struct Refusal {
    pub entrance: u32,
    pub call: c_long,
    pub errno: c_int,
    /// It is allowed if the argument with this index is 0, or among these.
    pub unless: Option<(u32, Range<u32>)>,
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

/// It skips so many steps if the test holds, and so many if not.
fn jump(test: u32, k: u32, [jt, jf]: [u8; 2]) -> sock_filter {
    sock_filter {
        jt,
        jf,
        ..step(BPF_JMP | test | BPF_K, k)
    }
}

/// For this process and all its descendants.
pub fn install(refusals: impl IntoIterator<Item = Refusal>) -> io::Result<()> {
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset);
    let mut steps = Vec::new();
    for Refusal {
        entrance,
        call,
        errno,
        unless,
    } in refusals
    {
        // Each jump that fails ends just past the refusal.
        let exception = unless.iter().flat_map(|(index, spared)| {
            [
                load(ARGUMENTS + 8 * index),
                jump(BPF_JEQ, 0, [3, 0]),
                jump(BPF_JGE, spared.start, [0, 1]),
                jump(BPF_JGE, spared.end, [0, 1]),
            ]
        });
        let verdict: Vec<_> = exception
            .chain([step(
                BPF_RET | BPF_K,
                libc::SECCOMP_RET_ERRNO | errno as u32,
            )])
            .collect();
        let rest = verdict.len() as u8;
        steps.extend([
            load(ARCHITECTURE),
            jump(BPF_JEQ, entrance, [0, 3 + rest]),
            load(NUMBER),
            step(BPF_ALU | BPF_AND | BPF_K, !X32_BIT),
            jump(BPF_JEQ, call as u32, [0, rest]),
        ]);
        steps.extend(verdict);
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
