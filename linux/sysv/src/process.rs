//! A member as a [`Caller`]: its credentials, and the callbacks that `throng-ipc` makes.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, capabilities};
use smallvec::SmallVec;
use throng_ipc::{Account, Caller, Id, Privilege};

use crate::Namespace;
use crate::directory::Name;
use crate::futex::{SleepMode, wake_one};
use crate::identity::is_stopped;

static MAY_HAVE_SET_FSGID: AtomicBool = AtomicBool::new(false);

/// Tells this crate that the process has called `setfsgid`. Until then the filesystem group ID is
/// taken to be the effective one, as it is after `exec`. Only `setfsgid` can read it, and seccomp
/// filters such as Android's kill a process for that call.
pub fn note_setfsgid() {
    MAY_HAVE_SET_FSGID.store(true, Relaxed);
}

/// The calling thread's filesystem group ID, if [`note_setfsgid`] has been called.
pub fn changed_fsgid() -> Option<u32> {
    // SAFETY: it takes no pointer. Given an invalid ID, it only returns the current one.
    (MAY_HAVE_SET_FSGID.load(Relaxed))
        .then(|| unsafe { libc::syscall(libc::SYS_setfsgid, -1) } as u32)
}

/// The state of a `FUTEX_WAKE` that is deferred until the object is unlocked. On one core, the
/// woken task would otherwise run at once, only to sleep on that lock. A call defers at most one
/// wake-up.
#[derive(Clone, Copy, Debug, PartialEq)]
enum DeferredWake {
    /// The current call does not end with `flush_deferred_wake`, so wake-ups are made at once.
    Disabled,
    /// The current call may defer a wake-up, and has not yet.
    Allowed,
    /// The member in this slot is still to be woken.
    To(u32),
}

/// A member as a [`Caller`], the trait through which `throng-ipc` learns who is calling and wakes
/// other callers. Despite the name, there is one `Process` for each member, and so for each thread.
///
/// It has the credentials and capabilities that the thread had when it joined, or at the last
/// [`refresh_credentials`](crate::Member::refresh_credentials).
#[derive(Clone, Debug)]
pub struct Process<'n> {
    pub(crate) namespace: &'n Namespace,
    pub(crate) slot: u32,
    pub(crate) pid: u32,
    /// The member's own account, which records its blocked calls.
    pub(crate) account: Option<Account>,
    /// The account for undo entries that the process's members share (see `thread_group.rs`). If it
    /// is `None`, they go in `account`.
    pub(crate) undo_account: Option<Account>,
    /// The account for attachments that the process's members share. If it is `None`, they go in
    /// `account`.
    pub(crate) attachments_account: Option<Account>,
    deferred_wake: Cell<DeferredWake>,
    uid: u32,
    gid: u32,
    fsgid: u32,
    capabilities: CapabilitySet,
    groups: SmallVec<[u32; 32]>,
}

impl<'n> Process<'n> {
    pub(crate) fn new(namespace: &'n Namespace, slot: u32) -> Self {
        let mut process = Self {
            namespace,
            slot,
            pid: std::process::id(),
            account: None,
            undo_account: None,
            attachments_account: None,
            deferred_wake: Cell::new(DeferredWake::Disabled),
            uid: 0,
            gid: 0,
            fsgid: 0,
            capabilities: CapabilitySet::empty(),
            groups: SmallVec::new(),
        };
        process.refresh_credentials();
        process
    }

    pub(crate) fn refresh_credentials(&mut self) {
        (self.uid, self.gid) = (geteuid().as_raw(), getegid().as_raw());
        self.fsgid = changed_fsgid().unwrap_or(self.gid);
        // The fallback if `capget` fails.
        let by_uid = || {
            if self.uid == 0 {
                CapabilitySet::all()
            } else {
                CapabilitySet::empty()
            }
        };
        self.capabilities = capabilities(None).map_or_else(|_| by_uid(), |sets| sets.effective);
        // SAFETY: the first call writes nothing, and the second is given the buffer's length.
        unsafe {
            self.groups
                .resize(libc::getgroups(0, std::ptr::null_mut()).max(0) as usize, 0);
            if !self.groups.is_empty() {
                let count = libc::getgroups(self.groups.len() as i32, self.groups.as_mut_ptr());
                self.groups.truncate(count.max(0) as usize);
            }
        }
    }

    /// Lets one wake-up be deferred until `flush_deferred_wake`.
    #[inline(always)]
    pub(crate) fn begin_deferring_wake(&self) {
        self.deferred_wake.set(DeferredWake::Allowed);
    }

    /// Makes the deferred wake-up if there is one, and stops deferring.
    #[inline(always)]
    pub(crate) fn flush_deferred_wake(&self) {
        if let DeferredWake::To(slot) = self.deferred_wake.replace(DeferredWake::Disabled) {
            wake_one(self.namespace.slot(slot).wake_futex().0);
        }
    }
}

impl Caller for Process<'_> {
    #[inline]
    fn pid(&self) -> u32 {
        self.pid
    }

    #[inline]
    fn uid(&self) -> u32 {
        self.uid
    }

    #[inline]
    fn gid(&self) -> u32 {
        self.gid
    }

    #[inline]
    fn fsgid(&self) -> u32 {
        self.fsgid
    }

    #[inline]
    fn now(&self) -> i64 {
        // SAFETY: `time` accepts a null pointer.
        unsafe { libc::time(std::ptr::null_mut()) }
    }

    /// Wakes the member whose slot number is `token`, or defers the `FUTEX_WAKE`: see
    /// `DeferredWake`.
    fn wake(&self, token: u64) {
        let wake_futex = self.namespace.slot(token as u32).wake_futex();
        match wake_futex.set_woken() {
            Some(SleepMode::Polling) if self.deferred_wake.get() == DeferredWake::Allowed => {
                self.deferred_wake.set(DeferredWake::To(token as u32))
            }
            Some(_) => wake_one(wake_futex.0),
            None => {}
        }
    }

    #[inline]
    fn token(&self) -> u64 {
        self.slot.into()
    }

    fn in_group(&self, gid: u32) -> bool {
        self.groups.contains(&gid)
    }

    fn may(&self, privilege: Privilege) -> bool {
        self.capabilities.contains(match privilege {
            Privilege::Access => CapabilitySet::IPC_OWNER,
            Privilege::Resource => CapabilitySet::SYS_RESOURCE,
            Privilege::Lock => CapabilitySet::IPC_LOCK,
            _ => CapabilitySet::SYS_ADMIN,
        })
    }

    #[inline]
    fn undo_account(&self) -> Option<Account> {
        self.undo_account.or(self.account)
    }

    #[inline]
    fn account(&self) -> Option<Account> {
        self.account
    }

    /// Whether the waiter in slot `token` has died, left or been stopped. `Namespace::is_gone`
    /// differs: it is false for a stopped member.
    fn is_gone(&self, token: u64) -> bool {
        let (number, slot) = (token as u32, self.namespace.slot(token as u32));
        // `has_sleeper` is the cheapest test, and settles the usual case. Stopping a task takes it
        // off the kernel's futex queue but leaves its `SleepMode` bit set, so `/proc` is consulted
        // only if that bit is set and no task is queued.
        number != self.slot
            && !slot.wake_futex().has_sleeper()
            && (self.namespace.is_gone(number)
                || (slot.wake_futex().is_waited_on() && is_stopped(slot.pid())))
    }

    /// Frees the memory of a segment that has been destroyed, by removing its file.
    fn release(&self, id: Id) {
        let (directory, name) = (&self.namespace.directory, Name::Segment(id));
        // In a sticky directory, another user's file cannot be removed. Empty it instead, as a
        // later segment may get the same id.
        if directory.remove(name) == Err(rustix::io::Errno::PERM) {
            let _ = directory
                .open(name)
                .and_then(|file| rustix::fs::ftruncate(file, 0));
        }
    }

    fn page_bytes(&self) -> u64 {
        page_bytes() as u64
    }
}

/// The size of a page.
pub fn page_bytes() -> usize {
    // SAFETY: `sysconf` takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
