//! This process's own signals.

use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};
use std::time::Duration;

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

pub fn set_of(signals: &[c_int]) -> sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` fills the set before it is read.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        signals
            .iter()
            .for_each(|&signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
        set.assume_init()
    }
}

fn all() -> sigset_t {
    let mut set = set_of(&[]);
    // SAFETY: the set outlives the call.
    unsafe { libc::sigfillset(&mut set) };
    set
}

/// Returns the old mask.
fn mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut old = *set;
    // SAFETY: both sets outlive the call.
    unsafe { libc::pthread_sigmask(how, set, &mut old) };
    old
}

/// Has a blocked signal act on this process. That returns if it stops the process, or is ignored.
pub fn undergo(signal: c_int) {
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(signal) };
    mask(
        libc::SIG_SETMASK,
        &mask(libc::SIG_UNBLOCK, &set_of(&[signal])),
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
            mask: mask(libc::SIG_BLOCK, &all()),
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
    unsafe { (libc::sigwaitinfo(&all(), info.as_mut_ptr()) > 0).then(|| info.assume_init()) }
}

fn take_any(set: &sigset_t, patience: Duration) -> Option<c_int> {
    let patience = libc::timespec {
        tv_sec: patience.as_secs() as _,
        tv_nsec: patience.subsec_nanos() as _,
    };
    // SAFETY: the pointers outlive the call.
    Some(unsafe { libc::sigtimedwait(set, null_mut(), &patience) }).filter(|&signal| signal > 0)
}

/// Waits a while for any that is blocked.
pub fn next_within(patience: Duration) -> Option<c_int> {
    take_any(&all(), patience)
}

/// Takes this one, if it is pending.
pub fn take(signal: c_int) -> bool {
    take_any(&set_of(&[signal]), Duration::ZERO).is_some()
}
