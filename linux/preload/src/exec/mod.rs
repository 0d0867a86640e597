//! Keeping the programs that a process starts inside its run.
//!
//! `c/exec.c` wraps every function that starts a program. It asks [`throng_check_exec`] what the new
//! program is to get, and then [`environment`] for an environment that gives it that.
//!
//! All of this may run in a signal handler or in the child of a `vfork`. So it allocates nothing,
//! takes no lock, writes to no static, and makes raw system calls.

mod elf;
mod environment;
pub mod library;
pub mod program;
pub mod run_tag;
pub mod warning;

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::BorrowedFd;

use self::environment::Environment;
use self::library::Presence;
use self::program::{Obstacle, Program};
use self::warning::Text;
use crate::start;

/// What a new program gets. Must match `enum action` in `c/exec.c`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
enum Action {
    /// The library and the namespace.
    Carry,
    /// The same, but there is no such program to start, so `exec` is about to fail.
    NoProgram,
    /// The namespace only. Its loader would complain of the library, or fail.
    DropLibrary,
    /// Neither, because its environment has [`LEAVE_VARIABLE`](crate::LEAVE_VARIABLE).
    Leave,
    /// It must not start, because the library has been deleted.
    Refuse,
}

/// Decides what the program at `path`, relative to the descriptor `directory`, is to get, and warns
/// if it will bypass the library. An empty path means that descriptor's own file. `name` is what the
/// warning calls the program. `resets_ids` is `POSIX_SPAWN_RESETIDS`.
///
/// # Safety
/// `path` and `name` must be C strings, and `variables` must be valid as `execve`'s `envp`.
#[unsafe(no_mangle)]
unsafe extern "C" fn throng_check_exec(
    directory: c_int,
    path: *const c_char,
    name: *const c_char,
    variables: *const *const c_char,
    resets_ids: bool,
) -> Action {
    // SAFETY: the caller guarantees it.
    let environment = unsafe { Environment::new(variables) };
    if environment.flag(crate::LEAVE_VARIABLE) == Some(true) {
        return Action::Leave;
    } else if directory == -1 {
        return Action::NoProgram;
    }
    // SAFETY: the caller guarantees the strings. The descriptor is not -1, and is only passed to the
    // kernel, which rejects one that is not open.
    let (directory, path, name) = unsafe {
        (
            BorrowedFd::borrow_raw(directory),
            CStr::from_ptr(path),
            CStr::from_ptr(name).to_bytes(),
        )
    };
    let Some(mut program) = Program::inspect(directory, path, resets_ids) else {
        return Action::NoProgram;
    };
    let settings = start::settings();
    if let Some(tag) = settings.tag {
        tag.restore();
    }
    // A nested `throng run` of another release brings its own library.
    if program.accepts_library() && !environment.preloads_another_release() {
        match settings.library.wait_until_present() {
            Presence::Present => {}
            Presence::OutOfReach => program.obstacle = Some(Obstacle::LibraryOutOfReach),
            Presence::Deleted => {
                warning::write(format_args!(
                    "cannot run {}: {} has been deleted, and could not be restored (start throng run again)",
                    Text(name),
                    Text(settings.library.path.to_bytes())
                ));
                return Action::Refuse;
            }
        }
    }
    if !environment
        .flag(crate::QUIET_VARIABLE)
        .unwrap_or(settings.is_quiet)
    {
        program.warn(name);
    }
    match program.accepts_library() {
        true => Action::Carry,
        false => Action::DropLibrary,
    }
}

/// Warns that some of this process's calls can bypass the library. `cause` says which.
///
/// # Safety
/// `cause` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn throng_warn_of_bypass(cause: *const c_char) {
    if start::settings().is_quiet {
        return;
    }
    // SAFETY: the caller guarantees `cause`. `AT_EXECFN` is 0, or the address of a C string that
    // lasts as long as the process.
    let (cause, name) = unsafe {
        let name = libc::getauxval(libc::AT_EXECFN) as *const c_char;
        (
            CStr::from_ptr(cause),
            name.as_ref()
                .map_or(c"a program", |name| CStr::from_ptr(name)),
        )
    };
    warning::bypass(format_args!(
        "{} {}",
        Text(name.to_bytes()),
        Text(cause.to_bytes())
    ));
}
