//! Running a user's program as if it had been started directly, for `run` and `replay`.

pub mod helper;
pub mod seccomp;
pub mod signals;
#[cfg(feature = "run")]
pub mod temp_dir;

use std::ffi::{OsStr, c_int};
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::{DumpableBehavior, WaitStatus};

use crate::view::Failure;

// As env(1) has them.
pub const FAILED: u8 = 125;
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;

static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores `SIGPIPE` before `main`, and the program must get what throng was given.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        WAS_SIGPIPE_IGNORED.store(signals::is_ignored(libc::SIGPIPE), Relaxed);
    }
    note
};

pub fn command(program: &OsStr) -> Command {
    let mut command = Command::new(program);
    // SAFETY: the closure makes one system call.
    unsafe {
        command.pre_exec(|| {
            signals::set_ignored(libc::SIGPIPE, WAS_SIGPIPE_IGNORED.load(Relaxed));
            Ok(())
        })
    };
    command
}

pub fn cannot_run(program: &OsStr, error: io::Error) -> Failure {
    let status = if error.kind() == io::ErrorKind::NotFound {
        NOT_FOUND
    } else {
        CANNOT_RUN
    };
    Failure::Status(status, format!("cannot run {}: {error}", program.display()))
}

/// If a signal ended the program, the same ends this process, with no core of its own.
pub fn pass_on(status: WaitStatus) -> ExitCode {
    let Some(signal) = status.terminating_signal() else {
        return ExitCode::from(status.exit_status().unwrap_or_default() as u8);
    };
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    signals::set_ignored(signal, false);
    signals::undergo(signal);
    ExitCode::from(128 + signal as u8)
}

/// So that a reader or writer at the other end sees the program close them.
pub fn let_go_of_descriptors() {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = [
            rustix::stdio::dup2_stdin(&null),
            rustix::stdio::dup2_stdout(&null),
            rustix::stdio::dup2_stderr(&null),
        ];
    }
    close_others();
}

/// Those that were inherited. This process's own are all close-on-exec.
fn close_others() {
    let names = std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    for fd in names
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&fd: &c_int| fd > 2)
    {
        // SAFETY: nothing in this process owns a descriptor that lacks the flag.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
}
