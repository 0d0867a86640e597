//! The library that `throng run` preloads. It gives a program libc's System V functions on a
//! [`throng_sysv::Namespace`], which the variable [`NAMESPACE_VARIABLE`] names.
//!
//! As an ordinary dependency, this crate is just the bytes of that library.
//!
//! ```
//! assert!(throng_preload::LIBRARY.starts_with(b"\x7fELF"));
//! ```
//!
//! ```text
//! program --> c/: libc's names, signals, cancellation --> sets, queues, segments --> throng-sysv
//!                                                                 |
//!                                               thread: its member;  process: what they share
//! ```
//!
//! Each thread is a *member*, and a process's members are one *household*. A thread joins at its first call,
//! and leaves its member for the next thread when it ends. After that, a call checks one number, the *epoch*,
//! which changes with the credentials and is wiped by `fork`.
//!
//! The library may be entered from a signal handler, from within `malloc`, or from another preloaded library's
//! wrapper. So it has a heap of its own, makes raw system calls, and keeps no descriptor.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod arguments;
#[cfg_attr(not(preloaded), allow(dead_code))]
mod heap;
mod lock;
mod process;
mod queues;
mod segments;
mod sets;
mod start;
mod thread;

/// The shared library.
#[cfg(not(preloaded))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libthrong-preload.so"));

/// The environment variable that holds the namespace's directory.
pub const NAMESPACE_VARIABLE: &str = match start::NAMESPACE_VARIABLE.to_str() {
    Ok(name) => name,
    Err(_) => unreachable!(),
};

/// If the directory has a file of this name, every process holds a shared `flock` on it from its start.
#[doc(hidden)]
pub const USERS_FILE: &str = "users";

#[cfg(preloaded)]
#[global_allocator]
static HEAP: heap::Heap = heap::Heap;
