//! This process's own signals.

use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};

use libc::{SIGCHLD, c_int, sigset_t};

pub fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: it only reads the action, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal, null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub fn set_ignored(signal: c_int, is_ignored: bool) {
    // SAFETY: neither is a function.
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

/// All signals, or just this one.
fn set_of(only: Option<c_int>) -> sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: either first call fills it in.
    unsafe {
        match only {
            Some(signal) => {
                libc::sigemptyset(set.as_mut_ptr()) | libc::sigaddset(set.as_mut_ptr(), signal)
            }
            None => libc::sigfillset(set.as_mut_ptr()),
        };
        set.assume_init()
    }
}

/// Returns the old mask.
fn mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut old = *set;
    // SAFETY: both sets outlive the call.
    unsafe { libc::sigprocmask(how, set, &mut old) };
    old
}

/// Has the signal act on this process.
pub fn undergo(signal: c_int) {
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(signal) };
    mask(
        libc::SIG_SETMASK,
        &mask(libc::SIG_UNBLOCK, &set_of(Some(signal))),
    );
}

/// How things stood before every signal was blocked, which is how the program is to have them.
#[derive(Clone, Copy)]
pub struct Signals {
    mask: sigset_t,
    are_children_ignored: bool,
}

impl Signals {
    pub fn hold() -> Self {
        let are_children_ignored = is_ignored(SIGCHLD);
        set_ignored(SIGCHLD, false);
        Self {
            mask: mask(libc::SIG_BLOCK, &set_of(None)),
            are_children_ignored,
        }
    }

    /// It makes only system calls.
    pub fn restore(self) {
        set_ignored(SIGCHLD, self.are_children_ignored);
        mask(libc::SIG_SETMASK, &self.mask);
    }
}

/// Waits for any that is blocked.
pub fn next() -> Option<libc::siginfo_t> {
    let mut info = MaybeUninit::zeroed();
    // SAFETY: the pointers outlive the call, and zeros are valid information.
    unsafe { (libc::sigwaitinfo(&set_of(None), info.as_mut_ptr()) > 0).then(|| info.assume_init()) }
}

/// Takes this one, if it is pending.
pub fn take(signal: c_int) -> bool {
    // SAFETY: the pointers outlive the call.
    unsafe {
        libc::sigtimedwait(
            &set_of(Some(signal)),
            null_mut(),
            &libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            },
        ) > 0
    }
}
