//! Wrappers for the libc calls that the workloads make.

use std::io;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;

use anyhow::{Result, ensure};

pub const SEM_UNDO: i16 = 0x1000;

pub fn check(result: i32) -> io::Result<i32> {
    if result == -1 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// The ID of a semaphore set.
#[derive(Clone, Copy, PartialEq)]
pub struct Set(i32);

impl Set {
    #[inline]
    pub fn get(key: i32, nsems: i32) -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        check(unsafe { libc::semget(key, nsems, libc::IPC_CREAT | 0o600) }).map(Self)
    }

    /// `semop` with one operation. It blocks if a negative `sem_op` would take the value below 0.
    #[inline]
    pub fn add(self, sem_num: u16, sem_op: i16, sem_flg: i16) -> io::Result<()> {
        // SAFETY: the pointer is to one `sembuf`, and the count is 1.
        check(unsafe {
            libc::semop(
                self.0,
                &mut libc::sembuf {
                    sem_num,
                    sem_op,
                    sem_flg,
                },
                1,
            )
        })
        .map(drop)
    }
}

/// Counters in a shared memory segment, which children inherit.
pub fn shared_counters() -> io::Result<&'static [AtomicU64; 64]> {
    // SAFETY: the segment is long enough, starts as zeros, and is never detached.
    unsafe {
        let id = check(libc::shmget(libc::IPC_PRIVATE, 4_096, 0o600))?;
        let start = libc::shmat(id, null_mut(), 0);
        if start as isize == -1 {
            Err(io::Error::last_os_error())
        } else {
            Ok(&*start.cast())
        }
    }
}

/// Runs `work` in a child process. The caller must be single-threaded.
pub fn fork(work: impl FnOnce() -> Result<()>) -> io::Result<()> {
    // SAFETY: there is no other thread, and the child ends with `_exit`.
    unsafe {
        if check(libc::fork())? == 0 {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::_exit(
                work()
                    .inspect_err(|error| eprintln!("{error:#}"))
                    .is_err()
                    .into(),
            );
        }
    }
    Ok(())
}

/// Waits for every child. It is an error if any failed.
pub fn reap_all() -> Result<()> {
    while let Ok(Some((_, status))) = rustix::process::wait(rustix::process::WaitOptions::empty()) {
        ensure!(status.exit_status() == Some(0), "a worker failed");
    }
    Ok(())
}
