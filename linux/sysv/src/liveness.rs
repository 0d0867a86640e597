//! Tells which members are alive, using open file description (OFD) locks, which the kernel
//! releases at death.
//!
//! Each slot has two bytes in a lock file. Locking the `CLAIM` byte *claims* the slot: it gives the
//! exclusive right to use or recover it. The slot's member locks the `ALIVE` byte too, and the two
//! locks together are its *liveness lock*. Only `ALIVE` is tested, so claiming a dead member's slot
//! to clean it up does not make that member seem alive.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use rustix::io::{Errno, Result};

use crate::directory::{Descriptor, Directory, Name};
use crate::mapping::Mapping;

/// The kernel keeps a file's locks in a linear list, so the slots are spread over this many files.
pub const FILES: u32 = 32;

/// The error of [`SlotClaim::try_claim`] if the kernel or the file system has no OFD locks.
pub const NO_OFD_LOCKS: Errno = Errno::OPNOTSUPP;

// Offsets within a slot's two bytes.
const CLAIM: i64 = 0;
const ALIVE: i64 = 1;

/// The lock file that has this slot's bytes.
pub fn file_of(slot: u32) -> Name {
    Name::Liveness(slot % FILES)
}

/// Keeps other threads from forking until the guard is dropped. A child forked during a join would
/// inherit the lock file's descriptor, and the member would seem alive for as long as that child
/// lived.
pub fn block_forks() -> MutexGuard<'static, ()> {
    static FORKS: Mutex<()> = Mutex::new(());
    static HANDLERS: Once = Once::new();
    // A thread that forks keeps the mutex's guard in this variable, from the `pthread_atfork`
    // handler before the fork until the one after it.
    thread_local!(static FORKING: Cell<Option<MutexGuard<'static, ()>>> = const { Cell::new(None) });
    fn hold() -> MutexGuard<'static, ()> {
        FORKS.lock().unwrap_or_else(PoisonError::into_inner)
    }
    extern "C" fn before() {
        let _ = FORKING.try_with(|forking| forking.set(Some(hold())));
    }
    extern "C" fn after() {
        let _ = FORKING.try_with(Cell::take);
    }
    HANDLERS.call_once(|| {
        // SAFETY: the handlers are safe functions that live as long as the program.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
    });
    hold()
}

/// Whether someone has locked the slot's `ALIVE` byte.
pub fn is_alive(directory: &Directory, slot: u32) -> Result<bool> {
    let file = directory.open(file_of(slot))?;
    fcntl_lock(&file, (slot, ALIVE), libc::F_OFD_GETLK, libc::F_WRLCK)
        .map(|kind| kind != libc::F_UNLCK)
}

/// A lock on a slot's `CLAIM` byte, held briefly through a descriptor. The fields are the lock
/// file, which is `None` once the claim has become a liveness lock, and the slot's number.
pub struct SlotClaim(Option<Descriptor>, u32);

impl SlotClaim {
    /// Returns `None` if a living member has the slot, or someone else has claimed it.
    pub fn try_claim(directory: &Directory, slot: u32) -> Result<Option<Self>> {
        let file = directory.open(file_of(slot))?;
        match fcntl_lock(&file, (slot, CLAIM), libc::F_OFD_SETLK, libc::F_WRLCK) {
            Ok(_) => Ok(Some(Self(Some(file), slot))),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            // The arguments are valid, so the kernel does not know the command.
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => Err(NO_OFD_LOCKS),
            Err(errno) => Err(errno),
        }
    }

    /// Locks the `ALIVE` byte too, and closes the descriptor. The returned mapping keeps the open
    /// file description, and so both locks, until it is dropped, or until `exec` or death.
    pub fn into_liveness_lock(mut self) -> Result<Mapping> {
        let file = self.0.as_ref().expect("it is held");
        let mapping = Mapping::new(file, 0..1)?;
        fcntl_lock(file, (self.1, ALIVE), libc::F_OFD_SETLK, libc::F_WRLCK)?;
        self.0 = None;
        Ok(mapping)
    }
}

impl Drop for SlotClaim {
    /// Unlocks explicitly. Closing is not enough if another thread has forked meanwhile, as the
    /// child's copy of the descriptor would keep the lock held.
    fn drop(&mut self) {
        if let Some(file) = &self.0 {
            let _ = fcntl_lock(file, (self.1, CLAIM), libc::F_OFD_SETLK, libc::F_UNLCK);
        }
    }
}

/// Calls `fcntl` on one byte of a slot, and returns the `l_type` that the kernel wrote back. It
/// preserves `errno`.
fn fcntl_lock(file: &Descriptor, (slot, byte): (u32, i64), command: i32, kind: i32) -> Result<i32> {
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: 2 * i64::from(slot) + byte,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: these commands take a `flock`, which outlives the call. `errno` is this thread's.
    unsafe {
        let (errno, before) = (libc::__errno_location(), *libc::__errno_location());
        match libc::fcntl(file.as_fd().as_raw_fd(), command, &mut lock) {
            0 => Ok(lock.l_type.into()),
            _ => Err(Errno::from_raw_os_error(errno.replace(before))),
        }
    }
}
