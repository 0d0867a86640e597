//! Tells an `exec` from a death. Both release a process's liveness locks, but the undo entries of a
//! process that has a `ThreadGroup` must be applied only after its death.

use std::io::Write;
use std::path::Path;

use rustix::fs::{self, CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitId, WaitIdOptions};
use smallvec::SmallVec;

use crate::clock::boot_time;
use crate::directory::Descriptor;

/// The bit in the `flags` field of `/proc/PID/stat` that is set when a task starts to exit. It
/// stays set in a zombie.
const PF_EXITING: u64 = 4;
/// The unit of times in `/proc`: one tick of `USER_HZ`.
const TICK_MS: u64 = 10;

/// Identifies a process, even after its PID has been reused.
#[derive(Clone, Copy)]
pub struct Identity {
    pub pid: u32,
    /// The inode of its PID namespace, or 0 without `/proc`.
    pub pid_namespace: u32,
    /// A time at which the process was alive, in milliseconds since boot. Any later process with
    /// this PID starts after that time. Reading the clock is cheaper than reading the true start
    /// time from `/proc`.
    pub alive_at_ms: u64,
}

impl Identity {
    /// The identity of the calling process, whose PID is `pid`.
    pub fn own(pid: u32) -> Self {
        Self {
            pid,
            pid_namespace: own_pid_namespace(),
            alive_at_ms: boot_time().as_millis() as u64,
        }
    }

    /// Whether the process is in the given PID namespace. If either namespace is unknown (0), the
    /// answer is yes.
    pub fn is_in(self, pid_namespace: u32) -> bool {
        self.pid_namespace == pid_namespace || self.pid_namespace == 0 || pid_namespace == 0
    }

    /// Whether the process exists, and is not exiting or a zombie. A process in another PID
    /// namespace than the caller's cannot be looked up, and counts as dead.
    pub fn is_visibly_alive(self) -> bool {
        let Some(pid) = Pid::from_raw(self.pid as i32) else {
            return false;
        };
        if process::test_kill_process(pid) == Err(Errno::SRCH) || !self.is_in(own_pid_namespace()) {
            return false;
        }
        match stat(self.pid) {
            Some((_, [flags, threads, start])) => {
                // A later start means that the PID has been reused. The flags are the main
                // thread's, and the process lives on after that thread's exit if it has others.
                start * TICK_MS <= self.alive_at_ms && (flags & PF_EXITING == 0 || threads > 1)
            }
            None => {
                // Without `/proc`, only the parent can tell that a process is a zombie.
                let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
                !matches!(process::waitid(WaitId::Pid(pid), peek), Ok(Some(_)))
                    && process::test_kill_process(pid) != Err(Errno::SRCH)
            }
        }
    }
}

/// Whether a signal or a debugger has stopped the process. Without a usable `/proc`, the answer is
/// no.
pub fn is_stopped(pid: u32) -> bool {
    matches!(stat(pid), Some((b'T' | b't', _)))
}

/// The state, flags, thread count and start time from `/proc/PID/stat`. It is `None` if `/proc` is
/// missing or belongs to another PID namespace.
fn stat(pid: u32) -> Option<(u8, [u64; 3])> {
    let mut text = [0; 512];
    let length = fs::readlinkat_raw(CWD, c"/proc/self", &mut text).ok()?;
    number(&text[..length]).filter(|&own| own == process::getpid().as_raw_pid() as u64)?;
    let mut path = SmallVec::<[u8; 32]>::new();
    write!(path, "/proc/{pid}/stat").ok()?;
    let file = Descriptor::open(
        Path::new(str::from_utf8(&path).ok()?),
        OFlags::RDONLY,
        Mode::empty(),
    )
    .ok()?;
    let length = rustix::io::read(&file, &mut text).ok()?;
    let after_name = text[..length].rsplit(|&byte| byte == b')').next()?;
    // `position` is the field's number in proc(5). The name is field 2.
    let field = |position: usize| number(after_name.split(|&byte| byte == b' ').nth(position - 2)?);
    Some((*after_name.get(1)?, [field(9)?, field(20)?, field(22)?]))
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// The number in the link `pid:[INODE]`. Reading the link is quicker than following it.
fn own_pid_namespace() -> u32 {
    let mut text = [0; 32];
    let length = fs::readlinkat_raw(CWD, c"/proc/self/ns/pid", &mut text).unwrap_or(0);
    let digits = text[..length].iter().filter(|byte| byte.is_ascii_digit());
    digits.fold(0, |inode, digit| {
        inode.wrapping_mul(10).wrapping_add((digit - b'0').into())
    })
}
