//! A thread's way to its member.

use std::cell::Cell;
use std::ffi::c_long;
use std::ptr::{self, NonNull, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use throng_sysv::Member;

use crate::arguments::{Answer, Errno, to_c};
use crate::process::{self, Bequest, Process};
use crate::start::THREAD_KEY;

/// `struct thread` in `c/shim.h`. It starts as zeros.
#[repr(C)]
pub struct Thread {
    depth: AtomicU32,
    is_cancelled: AtomicU32,
    deferred_signals: AtomicU64,
    bell: AtomicPtr<AtomicU32>,
    member: Cell<Option<NonNull<Member<'static>>>>,
    /// The process's, when the member was last known to be right.
    epoch: Cell<u64>,
    pub bequest: Cell<Option<Box<Bequest>>>,
    is_forking: Cell<bool>,
}

impl Thread {
    /// Makes a call, and returns what C is to be given.
    #[inline(always)]
    pub fn call(&self, work: impl FnOnce(&mut Member<'static>) -> Answer) -> c_long {
        let member = match self.member.get() {
            Some(member) if self.epoch.get() == process::epoch() => Ok(member),
            _ => self.renew(),
        };
        // SAFETY: it is this thread's alone, and the C half lets only one call at a time use a `Thread`.
        to_c(member.and_then(
            #[inline(always)]
            |mut member| work(unsafe { member.as_mut() }),
        ))
    }

    pub fn is_signalled(&self) -> bool {
        self.deferred_signals.load(SeqCst) != 0
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(SeqCst) != 0
    }

    pub fn is_forking(&self) -> bool {
        self.is_forking.get()
    }

    pub fn set_forking(&self, is_forking: bool) {
        self.is_forking.set(is_forking);
    }

    /// The first call of a thread, or its first since a fork or a change of credentials.
    #[cold]
    pub fn renew(&self) -> Result<NonNull<Member<'static>>, Errno> {
        Process::with(self, |process| {
            let own = self.give_up_member();
            let (mut member, is_new) = match own {
                Some(member) => (member, false),
                None => process.take_member(self.bequest.take())?,
            };
            self.epoch.set(process::epoch());
            self.member.set(Some(member));
            // SAFETY: no other thread has it.
            let member_now = unsafe { member.as_mut() };
            if !is_new {
                member_now.refresh_credentials();
            }
            self.bell
                .store(ptr::from_ref(member_now.bell()).cast_mut(), SeqCst);
            if let Some(&key) = THREAD_KEY.get() {
                // SAFETY: the key exists, and the value is never used.
                unsafe { libc::pthread_setspecific(key, ptr::dangling()) };
            }
            Ok(member)
        })
    }

    /// One from before a fork is the parent's.
    fn give_up_member(&self) -> Option<NonNull<Member<'static>>> {
        self.bell.store(null_mut(), SeqCst);
        self.member
            .take()
            .filter(|_| process::is_of_this_process(self.epoch.get()))
    }
}

#[unsafe(no_mangle)]
extern "C" fn throng_thread_ends(thread: &Thread, is_in_call: bool) {
    if let Some(mut member) = thread.give_up_member()
        // SAFETY: no other thread has it, and any call that was using it will never go on.
        && (!is_in_call || unsafe { member.as_mut() }.recover().is_ok())
    {
        Process::with(thread, |process| process.give_back(member));
    }
}
