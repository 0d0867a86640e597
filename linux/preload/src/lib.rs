//! The library that `throng run` preloads with `LD_PRELOAD`. It replaces libc's System V functions
//! with ones that use a [`throng_sysv::Namespace`], in the directory that the variable
//! [`NAMESPACE_VARIABLE`] names.
//!
//! As an ordinary dependency, this crate provides the bytes of that shared library, which its build
//! script makes by compiling this crate a second time, with `cfg(preloaded)`.
//!
//! ```
//! assert!(throng_preload::LIBRARY.starts_with(b"\x7fELF"));
//! ```
//!
//! # Structure
//!
//! ```text
//! program --> c/*.c --> sets.rs, queues.rs, segments.rs --> throng-sysv
//!                                    |
//!                        thread.rs, process.rs
//! ```
//!
//! The C half, in `c/`, exports libc's names, and does what Rust cannot: variadic functions, and
//! unwinding for `pthread_cancel`. It also defers signal handlers until a call has ended. The Rust
//! half copies arguments and results, and calls `throng-sysv`.
//!
//! Two more parts keep a program from reaching the kernel's objects unnoticed. `c/bind.c` serves
//! callers that look a function up in libc itself. `c/exec.c`, `c/shell.c` and `exec/` pass the
//! library on to new programs, and warn of those that cannot use it.
//!
//! To wrap another function, define it with `EXPORT` and `DECLARE_NEXT` (see `c/shim.h`) in any file
//! in `c/`. The build and `c/bind.c` find it from there.
//!
//! Each thread has its own [`Member`](throng_sysv::Member) of the namespace: the handle through
//! which it makes calls, which occupies a *slot* in shared memory. A thread *joins*, or gets its
//! member, at its first call, and when it exits its member is kept for a later thread. To check
//! that the member is still valid, each later call compares one number, the process's *epoch*, with
//! the thread's copy of it. The epoch changes when the process's credentials do, and the kernel
//! zeroes it in the child of a `fork`, because it is in `MADV_WIPEONFORK` memory.
//!
//! `c/open.c` and `proc_files/` show the namespace in `/proc/sysvipc` and `/proc/sys/kernel`.
//!
//! No one is notified when a process is killed. So a call whose result could depend on a dead
//! member first *reaps* that member: applies its `SEM_UNDO` adjustments, which are kept in *undo
//! entries*, and removes its blocked calls and its attachments of segments.
//!
//! The library may be entered from a signal handler, from inside `malloc`, or from another
//! preloaded library's wrapper. So it has its own allocator, and opens files with raw system calls.
//! It keeps no file descriptor open, since the program might close it.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod arguments;
mod exec;
#[cfg_attr(not(preloaded), allow(dead_code))]
mod heap;
mod lock;
mod mappings;
mod proc_files;
mod process;
mod queues;
mod segments;
mod sets;
mod start;
mod sysctl;
mod thread;

#[doc(hidden)]
pub use sysctl::Sysctl;

/// The contents of the shared library, `libthrong-preload.so`.
#[cfg(not(preloaded))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libthrong-preload.so"));

/// The environment variable that holds the namespace's directory.
pub const NAMESPACE_VARIABLE: &str = match start::NAMESPACE_VARIABLE.to_str() {
    Ok(name) => name,
    Err(_) => unreachable!(),
};

/// The environment variable that, when [on](is_on), silences warnings of programs that bypass the
/// library.
#[doc(hidden)]
pub const QUIET_VARIABLE: &str = match start::QUIET_VARIABLE.to_str() {
    Ok(name) => name,
    Err(_) => unreachable!(),
};

/// The environment variable that, when [on](is_on) in a new program's environment, makes it start
/// without the library and the namespace.
#[doc(hidden)]
pub const LEAVE_VARIABLE: &str = "THRONG_LEAVE";

/// Whether a variable with this value is on.
#[doc(hidden)]
pub fn is_on(value: &[u8]) -> bool {
    !matches!(value, b"" | b"0")
}

// For `throng run`, which depends on this exact version.
#[doc(hidden)]
pub use exec::{
    library::{PREFIX as LIBRARY_PREFIX, entries as preload_entries, is_library},
    program::Program,
    run_tag::RunTag,
};

/// The *users file*, whose users are processes, not user IDs. If the namespace's directory has a
/// file of this name, every process holds a shared `flock` on that file from the time it loads the
/// library. So `throng run` can tell when no process is left in a namespace that it made for one
/// command, and can remove that namespace.
#[doc(hidden)]
pub const USERS_FILE: &str = "users";

#[cfg(preloaded)]
#[global_allocator]
static HEAP: heap::Heap = heap::Heap;
