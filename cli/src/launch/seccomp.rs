//! Seccomp filters that make chosen system calls fail with an errno.

use std::io;
use std::ops::Range;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_int,
    c_long, sock_filter, sock_fprog,
};

/// The `AUDIT_ARCH_*` values of the native system call ABI and of the 32-bit compat ABI, in that
/// order. `None` on architectures other than x86-64 and little-endian AArch64.
pub const AUDIT_ARCHES: Option<[u32; 2]> = if cfg!(target_arch = "x86_64") {
    Some([0xc000_003e, 0x4000_0003])
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some([0xc000_00b7, 0x4000_0028])
} else {
    None
};

/// `__X32_SYSCALL_BIT`. The filter masks it off, so that a rule for an x86-64 system call also
/// covers the x32 call of the same number.
const X32_BIT: u32 = 0x4000_0000;

// The byte offsets of `nr`, `arch` and `args` in `struct seccomp_data`.
const NR_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
const ARGS_OFFSET: u32 = 16;

/// A rule that makes one system call fail.
pub struct DenyRule {
    /// The ABI that the system call number belongs to: one of [`AUDIT_ARCHES`].
    pub arch: u32,
    pub syscall: c_long,
    /// The error that the call fails with.
    pub errno: c_int,
    /// An exception, as an argument's index and a range. The call is allowed if the low 32 bits of
    /// that argument are in the range or are 0, which as a PID means the caller.
    pub except: Option<(u32, Range<u32>)>,
}

/// A classic BPF instruction that does not jump, as `BPF_STMT`.
fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

/// A conditional jump, as `BPF_JUMP`. It skips `jt` instructions if the test holds, and `jf` if
/// not.
fn jump(test: u32, k: u32, [jt, jf]: [u8; 2]) -> sock_filter {
    sock_filter {
        jt,
        jf,
        ..statement(BPF_JMP | test | BPF_K, k)
    }
}

/// Installs a filter that applies the rules and allows every other call. All later children of this
/// process inherit it.
pub fn install(rules: impl IntoIterator<Item = DenyRule>) -> io::Result<()> {
    let load = |offset| statement(BPF_LD | BPF_W | BPF_ABS, offset);
    let mut instructions = Vec::new();
    for DenyRule {
        arch,
        syscall,
        errno,
        except,
    } in rules
    {
        // The rule compiles to: test the ABI, test the system call number, test the exception if
        // any, return the errno. A jump that decides that this rule does not apply lands just past
        // its `BPF_RET`, on the next rule.
        let exception = except.iter().flat_map(|(index, allowed)| {
            [
                load(ARGS_OFFSET + 8 * index),
                jump(BPF_JEQ, 0, [3, 0]),
                jump(BPF_JGE, allowed.start, [0, 1]),
                jump(BPF_JGE, allowed.end, [0, 1]),
            ]
        });
        let verdict: Vec<_> = exception
            .chain([statement(
                BPF_RET | BPF_K,
                libc::SECCOMP_RET_ERRNO | errno as u32,
            )])
            .collect();
        let verdict_len = verdict.len() as u8;
        instructions.extend([
            load(ARCH_OFFSET),
            jump(BPF_JEQ, arch, [0, 3 + verdict_len]),
            load(NR_OFFSET),
            statement(BPF_ALU | BPF_AND | BPF_K, !X32_BIT),
            jump(BPF_JEQ, syscall as u32, [0, verdict_len]),
        ]);
        instructions.extend(verdict);
    }
    instructions.push(statement(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW));

    let program = sock_fprog {
        len: instructions.len() as u16,
        filter: instructions.as_mut_ptr(),
    };
    // SAFETY: `program` points to `len` instructions. Both outlive the call, and the kernel copies
    // them.
    let install = || match unsafe {
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    // Without `CAP_SYS_ADMIN` the kernel requires `no_new_privs`. That disables set-user-ID
    // programs for all descendants, so it is set only if the first attempt fails.
    install().or_else(|_| {
        rustix::thread::set_no_new_privs(true)?;
        install()
    })
}
