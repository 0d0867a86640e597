//! This process's signal mask and dispositions, and waiting for blocked signals.
//!
//! `run` and `replay` install no handlers. They block every signal with
//! [`SavedSignals::block_all`], and accept them one at a time with [`wait`].

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};
use std::time::Duration;

use libc::{SIGCHLD, c_int, sigset_t};

/// Whether the signal's disposition is `SIG_IGN`.
pub fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with a null new action, `sigaction` only writes the current one to `action`. If it
    // fails, `action` stays zeroed, which is a valid `sigaction` too.
    unsafe {
        libc::sigaction(signal, null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Sets the signal's disposition to `SIG_IGN` or `SIG_DFL`. It is async-signal-safe.
pub fn set_ignored(signal: c_int, is_ignored: bool) {
    // SAFETY: `SIG_IGN` and `SIG_DFL` install no handler, so no code can run asynchronously.
    unsafe {
        libc::signal(
            signal,
            if is_ignored {
                libc::SIG_IGN
            } else {
                libc::SIG_DFL
            },
        )
    };
}

/// The set that holds exactly these signals.
pub fn set_of(signals: &[c_int]) -> sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initializes the set before `sigaddset` or `assume_init` reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        signals
            .iter()
            .for_each(|&signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
        set.assume_init()
    }
}

fn full_set() -> sigset_t {
    let mut set = set_of(&[]);
    // SAFETY: the pointer comes from an exclusive reference to an initialized set.
    unsafe { libc::sigfillset(&mut set) };
    set
}

/// Changes the calling thread's signal mask, and returns the old one.
fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut old = *set;
    // SAFETY: both pointers come from references to initialized sets.
    unsafe { libc::pthread_sigmask(how, set, &mut old) };
    old
}

/// Blocks these signals, and returns a descriptor that is readable while one of them is pending.
pub fn descriptor(signals: &[c_int]) -> io::Result<OwnedFd> {
    let set = set_of(signals);
    change_mask(libc::SIG_BLOCK, &set);
    // SAFETY: the pointer comes from a reference to an initialized set.
    match unsafe { libc::signalfd(-1, &set, libc::SFD_CLOEXEC) } {
        // SAFETY: the call returned a new descriptor, which nothing else owns.
        fd @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Unblocks one signal for the calling thread.
#[cfg(feature = "run")]
pub fn unblock(signal: c_int) {
    change_mask(libc::SIG_UNBLOCK, &set_of(&[signal]));
}

/// Raises a blocked signal and unblocks it for a moment, so that its default action happens.
///
/// It does not return if the signal kills the process. After a stop signal it returns once the
/// process is continued, and after an ignored signal at once.
pub fn raise_unblocked(signal: c_int) {
    // SAFETY: `raise` takes only an integer, and fails if that is not a signal.
    unsafe { libc::raise(signal) };
    deliver_pending(signal);
}

/// Unblocks a signal for a moment, so that its default action happens if it is pending.
pub fn deliver_pending(signal: c_int) {
    change_mask(
        libc::SIG_SETMASK,
        &change_mask(libc::SIG_UNBLOCK, &set_of(&[signal])),
    );
}

/// The signal state from before [`block_all`](Self::block_all), which the user's program must start
/// with.
#[derive(Clone, Copy)]
pub struct SavedSignals {
    mask: sigset_t,
    was_sigchld_ignored: bool,
}

impl SavedSignals {
    /// Blocks every signal, and returns the earlier state. It also stops ignoring `SIGCHLD`, since
    /// the kernel would otherwise reap children before their status can be read.
    pub fn block_all() -> Self {
        let was_sigchld_ignored = is_ignored(SIGCHLD);
        set_ignored(SIGCHLD, false);
        Self {
            mask: change_mask(libc::SIG_BLOCK, &full_set()),
            was_sigchld_ignored,
        }
    }

    /// Restores the saved state. It is async-signal-safe, so a child may call it between `fork` and
    /// `exec`.
    pub fn restore(self) {
        set_ignored(SIGCHLD, self.was_sigchld_ignored);
        change_mask(libc::SIG_SETMASK, &self.mask);
    }
}

/// Waits for any blocked signal and accepts it. Returns `None` if the wait was interrupted.
pub fn wait() -> Option<libc::siginfo_t> {
    let mut info = MaybeUninit::zeroed();
    // SAFETY: both pointers are valid for the call. `info` starts zeroed, which is a valid
    // `siginfo_t`, so it is initialized whatever the kernel writes.
    unsafe { (libc::sigwaitinfo(&full_set(), info.as_mut_ptr()) > 0).then(|| info.assume_init()) }
}

/// Accepts a signal in `set`, waiting at most `timeout` for one.
fn timed_wait(set: &sigset_t, timeout: Duration) -> Option<c_int> {
    let timeout = libc::timespec {
        tv_sec: timeout.as_secs() as _,
        tv_nsec: timeout.subsec_nanos() as _,
    };
    // SAFETY: the set and the timeout come from references, and the `siginfo_t` pointer may be
    // null.
    Some(unsafe { libc::sigtimedwait(set, null_mut(), &timeout) }).filter(|&signal| signal > 0)
}

/// Waits at most `timeout` for any blocked signal, and accepts it.
pub fn wait_timeout(timeout: Duration) -> Option<c_int> {
    timed_wait(&full_set(), timeout)
}

/// Accepts `signal` if it is pending, and returns whether it was. It never waits.
pub fn take_pending(signal: c_int) -> bool {
    timed_wait(&set_of(&[signal]), Duration::ZERO).is_some()
}
