//! Watches the files a program opens and its calls to `bpf()`, through ptrace.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Output};

use libc::{c_int, c_long, pid_t};

use crate::Namespace;
use crate::launch::before_exec;

/// A system call that has just returned. The thread that made it stays stopped while the callback runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// Any kind of `open`, with the full path of the file if it succeeded.
    Open(Option<PathBuf>),
    /// `bpf()`, with its command.
    Bpf(u64),
}

impl Call {
    /// `BPF_ITER_CREATE`: a program's last call to `bpf()` before it reads a BPF iterator.
    pub const START_ITERATOR: Call = Call::Bpf(33);
}

/// `struct ptrace_syscall_info`, which is the same on every architecture.
#[repr(C)]
#[derive(Default)]
struct SyscallInfo {
    op: u8,
    _architecture: u32,
    _pointers: [u64; 2],
    /// The call's number on entry, and its result on exit.
    value: i64,
    arguments: [u64; 6],
}

const PTRACE_GET_SYSCALL_INFO: c_long = 0x420e;
/// Values of `op`: `PTRACE_SYSCALL_INFO_ENTRY` and `PTRACE_SYSCALL_INFO_EXIT`.
const ENTRY: u8 = 1;
const EXIT: u8 = 2;
/// The stop signal of a system call's entry or exit, under `PTRACE_O_TRACESYSGOOD`.
const SYSCALL_STOP: c_int = libc::SIGTRAP | 0x80;

const OPENS: &[c_long] = &[
    libc::SYS_openat,
    libc::SYS_openat2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
];

impl Namespace {
    /// Runs `command` to its end, and passes `watch` the [`Call`]s of all its threads and children.
    ///
    /// Call this only inside [`Namespace::run`]. It also reaps any other child of this thread that
    /// exits meanwhile.
    pub fn trace(&self, command: &mut Command, mut watch: impl FnMut(Call)) -> io::Result<Output> {
        let [stdout, stderr] = ["traced.out", "traced.err"].map(|name| self.scratch().join(name));
        command
            .stdout(File::create(&stdout)?)
            .stderr(File::create(&stderr)?);
        before_exec(command, || ptrace(libc::PTRACE_TRACEME as c_long, 0, 0));
        let first = command.spawn()?.id() as pid_t;

        let mut entered: HashMap<pid_t, SyscallInfo> = HashMap::new();
        let status = loop {
            let (tid, status) = wait_for_any()?;
            if !libc::WIFSTOPPED(status) {
                if tid == first {
                    break ExitStatus::from_raw(status);
                }
                continue;
            }
            let mut signal = 0;
            match libc::WSTOPSIG(status) {
                SYSCALL_STOP => {
                    let info = syscall_info(tid);
                    if info.op == ENTRY {
                        entered.insert(tid, info);
                    } else if info.op == EXIT
                        && let Some(entry) = entered.remove(&tid)
                        && let Some(call) = self.describe(tid, &entry, info.value)
                    {
                        watch(call);
                    }
                }
                // ptrace itself causes these, at exec, at clone and in a new tracee. They are not delivered.
                libc::SIGTRAP | libc::SIGSTOP => follow_children(tid),
                other => signal = other as usize,
            }
            // A tracee may be killed at any moment, and then there is nothing to resume.
            let _ = ptrace(libc::PTRACE_SYSCALL as c_long, tid, signal);
        };
        Ok(Output {
            status,
            stdout: fs::read(stdout)?,
            stderr: fs::read(stderr)?,
        })
    }

    /// The [`Call`] for a system call that has returned `result`, if it is an `open` or `bpf()`.
    fn describe(&self, tid: pid_t, entry: &SyscallInfo, result: i64) -> Option<Call> {
        let number = entry.value as c_long;
        if number == libc::SYS_bpf {
            return Some(Call::Bpf(entry.arguments[0] & u64::from(u32::MAX)));
        }
        OPENS.contains(&number).then(|| {
            let link = rustix::fs::readlinkat(&self.outer_proc, format!("{tid}/fd/{result}"), []);
            Call::Open(
                link.ok()
                    .map(|path| OsString::from_vec(path.into_bytes()).into()),
            )
        })
    }
}

/// Sets the options that trace new threads and children too, and that mark system call stops.
fn follow_children(tid: pid_t) {
    let options = libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_EXITKILL;
    let _ = ptrace(libc::PTRACE_SETOPTIONS as c_long, tid, options as usize);
}

fn syscall_info(tid: pid_t) -> SyscallInfo {
    let mut info = SyscallInfo::default();
    let size = size_of_val(&info);
    // SAFETY: the kernel writes at most `size` bytes of integers. On failure `op` stays 0.
    unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            PTRACE_GET_SYSCALL_INFO,
            tid as c_long,
            size,
            &raw mut info,
        )
    };
    info
}

/// Makes a ptrace request whose `data` is a plain number, not a pointer.
fn ptrace(request: c_long, tid: pid_t, data: usize) -> io::Result<()> {
    // SAFETY: no request made through here reads or writes this process's memory.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, tid as c_long, 0usize, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn wait_for_any() -> io::Result<(pid_t, c_int)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    match unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) } {
        -1 => Err(io::Error::last_os_error()),
        tid => Ok((tid, status)),
    }
}
