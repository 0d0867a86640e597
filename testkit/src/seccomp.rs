//! Forbids system calls with a seccomp filter.

use std::io;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter, sock_fprog,
};

/// The numbers of the System V IPC system calls.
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

/// What happens on a forbidden call.
#[derive(Clone, Copy, Debug)]
pub enum SeccompAction {
    /// The call fails with this errno, as `SECCOMP_RET_ERRNO`.
    Errno(i32),
    /// The process is killed, as `SECCOMP_RET_KILL_PROCESS`.
    KillProcess,
}

/// Forbids `calls` to this thread, and to the threads and processes that it later starts. It allocates
/// nothing, so it may run between `fork` and `exec`.
///
/// # Panics
/// With more than 30 calls.
pub fn forbid(calls: &[c_long], action: SeccompAction) -> io::Result<()> {
    let instruction = |code: u32, skip: usize, k| sock_filter {
        code: code as u16,
        jt: skip as u8,
        jf: 0,
        k,
    };
    // The filter loads the call's number and compares it with each of `calls`. A match jumps to the
    // last instruction, which returns `action`. The one before that allows the call.
    let mut instructions = [instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0); 33];
    for (index, &call) in calls.iter().enumerate() {
        instructions[1 + index] =
            instruction(BPF_JMP | BPF_JEQ | BPF_K, calls.len() - index, call as u32);
    }
    instructions[calls.len() + 1] = instruction(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW);
    let result = match action {
        SeccompAction::Errno(number) => libc::SECCOMP_RET_ERRNO | number as u32,
        SeccompAction::KillProcess => libc::SECCOMP_RET_KILL_PROCESS,
    };
    instructions[calls.len() + 2] = instruction(BPF_RET | BPF_K, 0, result);
    let program = sock_fprog {
        len: calls.len() as u16 + 3,
        filter: instructions.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the program and its instructions outlive the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
