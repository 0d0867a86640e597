//! Giving a program the namespace's `/proc/sysvipc`, and its limits in `/proc/sys/kernel`.
//!
//! `c/open.c` lets libc open the file first, and then asks [`throng_find_proc_file`] what it was.
//! So a bad pointer still gives `EFAULT`, and the kernel has resolved a relative path. If it was one
//! of [`PATHS`], [`throng_open_proc_file`] puts a memfd with the namespace's [`contents`] in its
//! place.
//!
//! `open` may be called from a signal handler, so all of this makes only raw system calls.

mod contents;

use std::ffi::{CStr, c_char, c_int, c_long};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::fs::{self, CWD, PROC_SUPER_MAGIC};
use rustix::io::{DupFlags, FdFlags};

use crate::arguments::{Errno, to_c};
use crate::exec::warning;
use crate::start;
use crate::thread::Thread;

/// The files that are served, within a procfs.
const PATHS: [&str; 10] = [
    "/sysvipc/sem",
    "/sysvipc/msg",
    "/sysvipc/shm",
    "/sys/kernel/sem",
    "/sys/kernel/msgmax",
    "/sys/kernel/msgmnb",
    "/sys/kernel/msgmni",
    "/sys/kernel/shmmax",
    "/sys/kernel/shmall",
    "/sys/kernel/shmmni",
];

/// The last three bytes of each of [`PATHS`], and the NUL after them. Nearly every other path is
/// told from them by this one word.
const ENDINGS: [u32; PATHS.len()] = {
    let (mut endings, mut index) = ([0; _], 0);
    while index < PATHS.len() {
        let &[a, b, c] = PATHS[index].as_bytes().last_chunk().unwrap();
        endings[index] = u32::from_ne_bytes([a, b, c, 0]);
        index += 1;
    }
    endings
};

impl From<rustix::io::Errno> for Errno {
    fn from(errno: rustix::io::Errno) -> Self {
        Self(errno.raw_os_error())
    }
}

/// Returns the index in [`PATHS`] of the file that the program asked for, or -1 if it is another.
/// `fd` is the result of opening `path`.
///
/// # Safety
/// `path` must be a C string, and `fd` must be open or negative.
#[unsafe(no_mangle)]
unsafe extern "C" fn throng_find_proc_file(path: *const c_char, fd: c_int) -> c_int {
    // SAFETY: the caller guarantees it.
    let path = unsafe { CStr::from_ptr(path) };
    match path.to_bytes_with_nul().last_chunk() {
        Some(&ending) if ENDINGS.contains(&u32::from_ne_bytes(ending)) => {
            // SAFETY: the caller guarantees that it is open.
            let file = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) });
            find(path.to_bytes(), file).map_or(-1, |index| index as c_int)
        }
        _ => -1,
    }
}

/// The index in [`PATHS`] of a file that was opened as `path`. If it could not be opened, as on a
/// kernel without System V IPC, only its usual path is recognised.
#[cold]
#[inline(never)]
fn find(path: &[u8], file: Option<BorrowedFd<'_>>) -> Option<usize> {
    start::directory()?;
    let Some(file) = file else {
        let within = path.strip_prefix(b"/proc")?;
        return PATHS.iter().position(|own| own.as_bytes() == within);
    };
    // Every mount of procfs shows the opener's IPC namespace. A copy of `/proc` does not.
    if fs::fstatfs(file).ok()?.f_type != PROC_SUPER_MAGIC {
        return None;
    }
    let (mut link, mut resolved) = ([0; 40], [0; 256]);
    write!(&mut link[..], "/proc/thread-self/fd/{}", file.as_raw_fd()).ok()?;
    let link = CStr::from_bytes_until_nul(&link).ok()?;
    let length = fs::readlinkat_raw(CWD, link, &mut resolved).unwrap_or(0);
    let is_it = |own: &&str| {
        let mut spellings = [&resolved[..length], path].into_iter();
        spellings.any(|spelling| spelling.ends_with(own.as_bytes()))
    };
    PATHS.iter().position(is_it)
}

/// Opens the namespace's version of `PATHS[index]` with `open`'s `flags`. It takes the place of the
/// descriptor `fd`, unless that is negative. Returns the descriptor or a negated errno. After an
/// error `fd` is unchanged.
///
/// # Safety
/// `fd` must be negative, or else open and not in use.
#[unsafe(no_mangle)]
unsafe extern "C" fn throng_open_proc_file(
    thread: &Thread,
    index: c_int,
    fd: c_int,
    flags: c_int,
) -> c_long {
    let path = PATHS[index as usize];
    if flags & libc::O_ACCMODE != libc::O_RDONLY {
        return to_c(Err(refuse_writing(path)));
    }
    thread.call(|member| {
        let file = contents::of(path, member)?;
        let closes_on_exec = flags & libc::O_CLOEXEC != 0;
        if fd < 0 {
            if !closes_on_exec {
                rustix::io::fcntl_setfd(&file, FdFlags::empty())?;
            }
            return Ok(ManuallyDrop::new(file).as_fd().as_raw_fd().into());
        }
        // SAFETY: the caller guarantees that it is open. It is never closed here.
        let mut target = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(fd) });
        let mut dup_flags = DupFlags::empty();
        dup_flags.set(DupFlags::CLOEXEC, closes_on_exec);
        rustix::io::dup3(&file, &mut target, dup_flags)?;
        Ok(fd.into())
    })
}

/// The error for opening a file for writing. What a program then wrote could not be seen from here,
/// so a limit is read-only, as it is in most containers.
fn refuse_writing(path: &str) -> Errno {
    let Some(name) = path.strip_prefix("/sys/kernel/") else {
        return Errno(libc::EACCES);
    };
    warning::write(format_args!(
        "kernel.{name} is read-only inside a run (set it with throng run --limit {name}=VALUE)"
    ));
    Errno(libc::EROFS)
}
