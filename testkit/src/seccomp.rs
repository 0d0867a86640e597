//! Taking system calls away.

use std::io;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter, sock_fprog,
};

/// The kernel's System V calls.
pub const SYSTEM_V: [c_long; 12] = {
    use libc::*;
    [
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

/// What a forbidden call gets.
#[derive(Clone, Copy, Debug)]
pub enum SeccompAction {
    /// It fails with this number.
    Errno(i32),
    /// The process is killed.
    Death,
}

/// Forbids `calls` to this thread and to all that it starts. It allocates nothing, so it may run between
/// `fork` and `exec`.
///
/// # Panics
/// With more than 30 calls.
pub fn forbid(calls: &[c_long], penalty: SeccompAction) -> io::Result<()> {
    let step = |code: u32, skip: usize, k| sock_filter {
        code: code as u16,
        jt: skip as u8,
        jf: 0,
        k,
    };
    let mut steps = [step(BPF_LD | BPF_W | BPF_ABS, 0, 0); 33];
    for (index, &call) in calls.iter().enumerate() {
        steps[1 + index] = step(BPF_JMP | BPF_JEQ | BPF_K, calls.len() - index, call as u32);
    }
    steps[calls.len() + 1] = step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW);
    let verdict = match penalty {
        SeccompAction::Errno(number) => libc::SECCOMP_RET_ERRNO | number as u32,
        SeccompAction::Death => libc::SECCOMP_RET_KILL_PROCESS,
    };
    steps[calls.len() + 2] = step(BPF_RET | BPF_K, 0, verdict);
    let program = sock_fprog {
        len: calls.len() as u16 + 3,
        filter: steps.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the program and its steps outlive the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
