//! What the system call layer asks of the host, for the thread that is making a call.

use core::ops::Range;
use core::time::Duration;

use linux_raw_sys::errno::{EBADF, ENOSYS};

use super::{Arch, CloneArgs, Errno};
use crate::ipc::Attach;
use crate::task::ProcessHandle;
use crate::{Host, Namespace, Segment, Signal, Task};

/// The calling thread's memory.
pub trait UserMemory {
    /// Fills `buffer` from this address, as Linux's `copy_from_user`.
    ///
    /// # Errors
    /// [`Errno::FAULT`], if any of it is not mapped.
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), Errno>;

    /// Stores `bytes` at this address, as Linux's `copy_to_user`.
    ///
    /// # Errors
    /// [`Errno::FAULT`], if any of it is not mapped for writing.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno>;
}

/// What a pidfd holds. It is readable once [`Kernel::has_exited`](crate::Kernel::has_exited).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pidfd {
    /// Its process.
    pub process: ProcessHandle,
    /// `O_NONBLOCK`.
    pub is_nonblocking: bool,
}

impl Pidfd {
    /// A pidfd with these members.
    pub const fn new(process: ProcessHandle, is_nonblocking: bool) -> Self {
        Self {
            process,
            is_nonblocking,
        }
    }
}

/// What a descriptor refers to.
#[derive(Debug)]
#[non_exhaustive]
pub enum File<'a, H: Host> {
    /// A process.
    Pidfd(Pidfd),
    /// A PID or IPC namespace, from [`ProcView::open_namespace`](crate::ProcView::open_namespace).
    Namespace(&'a Namespace<H>),
    /// Anything else. `setns` leaves it to the host.
    Other,
}

/// The rest of the calling thread: what the host keeps, and what only it can do. An error is returned to the
/// program. By default a method that can fail does, and the others do nothing. So implement `new_thread` and
/// `start_thread` together, and `map_segment` and `unmap` together.
#[allow(unused_variables)]
pub trait Context<H: Host>: UserMemory {
    /// The architecture of the program.
    fn arch(&self) -> Arch {
        Arch::NATIVE
    }

    /// The time on a monotonic clock, for timeouts. If it is `None`, they go by [`Host::uptime`].
    fn now(&self) -> Option<Duration> {
        None
    }

    /// The `CLONE_NEW*` flags of the kinds of namespace that the host keeps. The host checks permission for
    /// those. `clone` fails with `EINVAL` for the others, as on a Linux that is built without them.
    fn namespaces(&self) -> u64 {
        0
    }

    /// Takes the lock of the caller's page tables, like Linux's `mmap_lock`. It is held around
    /// [`prepare_thread`](Self::prepare_thread), [`map_segment`](Self::map_segment) and
    /// [`unmap`](Self::unmap), and never around an access to the program's memory.
    fn lock_memory(&mut self) {}

    /// Releases that.
    fn unlock_memory(&mut self) {}

    /// The first step of `clone`: makes the host's data for the new thread, with its credentials. It must
    /// refuse a flag that the host lacks, such as `CLONE_INTO_CGROUP`. If a later step fails, the data is
    /// dropped.
    fn new_thread(&mut self, args: &CloneArgs) -> Result<H::Thread, Errno> {
        Err(Errno::of(ENOSYS))
    }

    /// The next step, when the thread has its PIDs but cannot yet be found: shares or copies the caller's page
    /// tables, files and signal handlers as the flags say, and [sets](Task::set_process_data) a new process's
    /// data. By default it succeeds.
    ///
    /// If the caller now has a signal pending, Linux fails with `ERESTARTNOINTR`, so that the child cannot
    /// escape one that was sent to its group. Do likewise, and restart the call when you see that errno.
    fn prepare_thread(&mut self, task: &Task<H>, args: &CloneArgs) -> Result<(), Errno> {
        Ok(())
    }

    /// The last step of `clone`: sets the thread running, with a return value of 0. With
    /// `CLONE_CHILD_SETTID`, first store its TID at [`child_tid`](CloneArgs::child_tid) in its own memory.
    fn start_thread(&mut self, task: Task<H>, args: &CloneArgs) {}

    /// Wakes one waiter on the futex at this address, for `CLONE_CHILD_CLEARTID`.
    fn wake_futex(&mut self, address: u64) {}

    /// The first step of an exit: stops using the page tables.
    fn release_memory(&mut self) {}

    /// The next: closes files. The parent is notified afterwards. `is_last` says whether the thread is the
    /// last of its process.
    fn release_files(&mut self, is_last: bool) {}

    /// Queues a signal for one thread, for `tgkill`. It is never `SIGKILL`.
    fn signal_thread(&mut self, task: &Task<H>, signal: Signal) -> Result<(), Errno> {
        Err(Errno::of(ENOSYS))
    }

    /// Gives a pidfd the lowest free descriptor, with `FD_CLOEXEC`.
    fn add_pidfd(&mut self, pidfd: Pidfd) -> Result<i32, Errno> {
        Err(Errno::of(ENOSYS))
    }

    /// Closes a descriptor that [`add_pidfd`](Self::add_pidfd) gave to a `clone` that then failed.
    fn close(&mut self, descriptor: i32) {}

    /// Looks up a descriptor, or fails with `EBADF`.
    fn file(&mut self, descriptor: i32) -> Result<File<'_, H>, Errno> {
        Err(Errno::of(EBADF))
    }

    /// Does the host's part of `unshare`, before this layer does its own. `flags` has the rest of the call's,
    /// such as `CLONE_FILES` and `CLONE_NEWUSER`, and is not 0.
    fn unshare(&mut self, flags: u64) -> Result<(), Errno> {
        Err(Errno::INVALID)
    }

    /// The same for `setns` with a pidfd.
    fn setns(&mut self, process: ProcessHandle, flags: u64) -> Result<(), Errno> {
        Err(Errno::INVALID)
    }

    /// Maps a segment for `shmat`, allocating its memory on first use, and returns the address.
    fn map_segment(&mut self, segment: Segment, attach: &Attach) -> Result<u64, Errno> {
        Err(Errno::of(ENOSYS))
    }

    /// Unmaps some pages for `shmdt`.
    fn unmap(&mut self, range: Range<u64>) {}
}
