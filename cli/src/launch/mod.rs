//! Running a user's program as if it had been started directly, for `run` and `replay`.

pub mod companion;
pub mod signals;
pub mod supervisor;
pub mod witness;

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Failure;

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
