//! PID file descriptors, for the two things that a descriptor of `/proc/PID` cannot do: report the
//! process's exit, and release its memory.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::{PidfdFlags, pidfd_open};
use throng_scan::Pid;

use crate::view::origin::Origin;
use crate::view::signal::syscall_result;

/// Opens the process that has this PID now. It fails with `EXDEV` if `origin` numbers processes
/// differently from the caller's PID namespace, in which pidfd_open(2) looks the PID up.
pub fn open(origin: &Origin, pid: Pid) -> Result<OwnedFd, Errno> {
    if origin.own_pid() != Some(Pid(std::process::id())) {
        return Err(Errno::XDEV);
    }
    let pid = rustix::process::Pid::from_raw(pid.0.cast_signed()).ok_or(Errno::SRCH)?;
    pidfd_open(pid, PidfdFlags::empty())
}

/// Frees the memory of an exiting process, as process_mrelease(2).
pub fn release_memory(pidfd: &OwnedFd) -> Result<(), Errno> {
    // SAFETY: the call takes no pointer, and `pidfd` stays open throughout.
    syscall_result(unsafe { libc::syscall(libc::SYS_process_mrelease, pidfd.as_raw_fd(), 0) })
}
