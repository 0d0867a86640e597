//! Each thread's state, and the fast path from a call to that thread's member.

use std::cell::Cell;
use std::ffi::c_long;
use std::ptr::{self, NonNull, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use throng_sysv::Member;

use crate::arguments::{CallResult, Errno, to_c};
use crate::process::{self, ForkReservation, Process};
use crate::start::THREAD_KEY;

/// `struct thread` in `c/shim.h`, which describes the fields that C uses. It lives in C's
/// thread-local storage, and starts as zeros.
#[repr(C)]
pub struct Thread {
    busy: AtomicU32,
    is_cancelled: AtomicU32,
    deferred_signals: AtomicU64,
    wake_futex: AtomicPtr<AtomicU32>,
    member: Cell<Option<NonNull<Member<'static>>>>,
    /// The process's epoch when `member` was last refreshed.
    epoch: Cell<u64>,
    /// The child's slot, while this thread is in `fork`.
    pub reservation: Cell<Option<Box<ForkReservation>>>,
    is_forking: Cell<bool>,
}

impl Thread {
    /// Runs `work` with the thread's member, and returns its result or a negated errno.
    #[inline(always)]
    pub fn call(&self, work: impl FnOnce(&mut Member<'static>) -> CallResult) -> c_long {
        let member = match self.member.get() {
            Some(member) if self.epoch.get() == process::epoch() => Ok(member),
            _ => self.refresh(),
        };
        // SAFETY: the member belongs to this `Thread`, and the C half lets only one call at a time
        // use a `Thread`.
        to_c(member.and_then(
            #[inline(always)]
            |mut member| work(unsafe { member.as_mut() }),
        ))
    }

    /// Whether a signal has arrived during this call, and its handler is waiting for the call to
    /// end.
    pub fn is_signalled(&self) -> bool {
        self.deferred_signals.load(SeqCst) != 0
    }

    /// Whether another thread has called `pthread_cancel` on this one.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(SeqCst) != 0
    }

    pub fn is_forking(&self) -> bool {
        self.is_forking.get()
    }

    pub fn set_forking(&self, is_forking: bool) {
        self.is_forking.set(is_forking);
    }

    /// Gives the thread a valid member with current credentials. This is the slow path: a thread's
    /// first call, or its first since a fork or a change of credentials.
    #[cold]
    pub fn refresh(&self) -> Result<NonNull<Member<'static>>, Errno> {
        Process::with(self, |process| {
            let own = self.take_own_member();
            let (mut member, is_new) = match own {
                Some(member) => (member, false),
                None => {
                    let (member, is_new) = process.take_member(self.reservation.take())?;
                    (NonNull::from(member), is_new)
                }
            };
            self.epoch.set(process::epoch());
            self.member.set(Some(member));
            // SAFETY: the member belongs to this `Thread`, and no call is using it.
            let borrowed = unsafe { member.as_mut() };
            if !is_new {
                borrowed.refresh_credentials();
            }
            self.wake_futex
                .store(ptr::from_ref(borrowed.wake_futex()).cast_mut(), SeqCst);
            // `THREAD_KEY`'s destructor runs at thread exit only if the thread's value for that key
            // is not null.
            if let Some(&key) = THREAD_KEY.get() {
                // SAFETY: the key exists, and the value is never used.
                unsafe { libc::pthread_setspecific(key, ptr::dangling()) };
            }
            Ok(member)
        })
    }

    /// Takes the thread's member, unless it was inherited through a fork and so belongs to the
    /// parent.
    fn take_own_member(&self) -> Option<NonNull<Member<'static>>> {
        self.wake_futex.store(null_mut(), SeqCst);
        self.member
            .take()
            .filter(|_| process::is_of_this_process(self.epoch.get()))
    }
}

/// Keeps an exiting thread's member for a later thread. `is_in_call` is true if the thread was
/// cancelled in the middle of a System V call.
///
/// `CALL` in `c/shim.h` also uses this, to give up the member of a temporary `Thread`. It makes one
/// for a System V call from a signal handler that has interrupted another such call.
#[unsafe(no_mangle)]
extern "C" fn throng_thread_exit(thread: &Thread, is_in_call: bool) {
    let Some(mut member) = thread.take_own_member() else {
        return;
    };
    // SAFETY: the member is never freed, and this was the only pointer to it. A call that was using
    // it has been cancelled, and will never resume.
    let member = unsafe { member.as_mut() };
    if !is_in_call || member.reset_after_cancellation().is_ok() {
        Process::with(thread, |process| process.return_member(member));
    }
}
