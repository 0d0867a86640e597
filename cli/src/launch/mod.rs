//! Starting a user's program for the commands `throng run` and `throng replay`, so that it behaves
//! as if the shell had started it directly: it gets the same signal dispositions, and its exit
//! status becomes throng's.
//!
//! `top` and `snapshot` also use [`signals`], and `ipcs` and `ipcrm` use `temp_dir`.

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

/// The exit status if throng itself fails. env(1) uses the same values for this, [`CANNOT_RUN`] and
/// [`NOT_FOUND`].
pub const FAILED: u8 = 125;
/// The exit status if the program exists but cannot be executed.
pub const CANNOT_RUN: u8 = 126;
/// The exit status if the program does not exist.
pub const NOT_FOUND: u8 = 127;

static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// Records the `SIGPIPE` disposition that throng inherited, so that the program can inherit it too.
/// This has to be an ELF constructor, because Rust's runtime sets `SIGPIPE` to ignored before
/// `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static RECORD_SIGPIPE: extern "C" fn() = {
    extern "C" fn record() {
        WAS_SIGPIPE_IGNORED.store(signals::is_ignored(libc::SIGPIPE), Relaxed);
    }
    record
};

/// A [`Command`] whose program starts with the `SIGPIPE` disposition that throng inherited.
pub fn command(program: &OsStr) -> Command {
    let mut command = Command::new(program);
    // SAFETY: the closure runs between `fork` and `exec`, where it must be async-signal-safe. It
    // only loads an atomic and calls `signal`.
    unsafe {
        command.pre_exec(|| {
            signals::set_ignored(libc::SIGPIPE, WAS_SIGPIPE_IGNORED.load(Relaxed));
            Ok(())
        })
    };
    command
}

/// The message and exit status for a failure to execute `program`.
pub fn cannot_run(program: &OsStr, error: io::Error) -> Failure {
    let status = if error.kind() == io::ErrorKind::NotFound {
        NOT_FOUND
    } else {
        CANNOT_RUN
    };
    Failure::Status(status, format!("cannot run {}: {error}", program.display()))
}

/// Returns the program's exit status, for throng to exit with. If a signal killed the program, this
/// kills throng with the same signal instead, but dumps no core, which could overwrite the
/// program's.
pub fn propagate_status(status: WaitStatus) -> ExitCode {
    let Some(signal) = status.terminating_signal() else {
        return ExitCode::from(status.exit_status().unwrap_or_default() as u8);
    };
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    signals::set_ignored(signal, false);
    signals::raise_unblocked(signal);
    ExitCode::from(128 + signal as u8)
}

/// Redirects standard input, output and error to `/dev/null`, and closes every other inherited
/// descriptor. If this process kept an inherited pipe open, the process at the other end would get
/// no end of file or `EPIPE` when the user's program closes the pipe.
pub fn close_inherited_descriptors() {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = [
            rustix::stdio::dup2_stdin(&null),
            rustix::stdio::dup2_stdout(&null),
            rustix::stdio::dup2_stderr(&null),
        ];
    }
    close_inherited_above_stderr();
}

/// Closes the inherited descriptors above 2. They are the ones without `FD_CLOEXEC`, which throng
/// sets on everything that it opens.
fn close_inherited_above_stderr() {
    for fd in open_descriptors().into_iter().filter(|&fd| fd > 2) {
        // SAFETY: only a descriptor without `FD_CLOEXEC` is closed. It was inherited, so no `File`
        // or `OwnedFd` in this process owns it.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
}

/// Like [`close_inherited_descriptors`], but also closes those that throng opened, except `kept`.
/// It is for a forked child that will never use or drop the files that own them.
#[cfg(feature = "run")]
pub fn close_all_but(kept: impl Iterator<Item = c_int>) {
    let kept: Vec<_> = kept.collect();
    let listed = open_descriptors();
    // Without `/proc`, try every number that the process could have opened.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let unlisted = 0..limit
        .filter(|_| listed.is_empty())
        .unwrap_or(0)
        .min(1 << 20) as c_int;
    for fd in listed.into_iter().chain(unlisted) {
        if !kept.contains(&fd) {
            // SAFETY: the caller makes no more use of the descriptor's owner.
            unsafe { libc::close(fd) };
        }
    }
    // These take the numbers 0, 1 and 2, so that no file opened later does.
    for _ in 0..3 {
        std::mem::forget(File::options().read(true).write(true).open("/dev/null"));
    }
}

/// Changes a forked child's `comm` and erases its command line, so that `pkill throng` does not
/// match it. It must be single-threaded, and must not read its arguments afterwards.
#[cfg(feature = "run")]
pub fn change_process_name(name: &std::ffi::CStr) {
    unsafe extern "C" {
        static program_invocation_name: *mut std::ffi::c_char;
    }
    let _ = rustix::thread::set_name(name);
    let length = std::env::args_os().map(|arg| arg.len() + 1).sum();
    // SAFETY: `program_invocation_name` is `argv[0]`. The kernel lays the argument strings out back
    // to back in writable memory, so `length` bytes from there are exactly those strings. The caller
    // has one thread, and never reads them again.
    unsafe { program_invocation_name.write_bytes(0, length) };
}

/// The numbers in `/proc/self/fd`.
fn open_descriptors() -> Vec<c_int> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect()
}
