//! This process, as the rules' caller.

use std::cell::Cell;

use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, capabilities};
use smallvec::SmallVec;
use throng_ipc::{Account, Caller, Id, Privilege};

use crate::Namespace;
use crate::bell::{Sleep, wake_one};
use crate::directory::Name;
use crate::identity::is_stopped;

/// A wake-up that waits for the object to be unlocked. On one core, the woken would otherwise run at once,
/// only to sleep on the lock.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Owed {
    /// No one would pay it.
    Refused,
    Nothing,
    To(u32),
}

/// A member as a [`Caller`], with the credentials and capabilities that its thread had when it joined.
#[derive(Clone, Debug)]
pub struct Process<'n> {
    pub(crate) namespace: &'n Namespace,
    pub(crate) seat: u32,
    pub(crate) pid: u32,
    pub(crate) account: Option<Account>,
    pub(crate) undo_account: Option<Account>,
    pub(crate) attachments_account: Option<Account>,
    owed: Cell<Owed>,
    uid: u32,
    gid: u32,
    capabilities: CapabilitySet,
    groups: SmallVec<[u32; 32]>,
}

impl<'n> Process<'n> {
    pub(crate) fn new(namespace: &'n Namespace, seat: u32) -> Self {
        let mut process = Self {
            namespace,
            seat,
            pid: std::process::id(),
            account: None,
            undo_account: None,
            attachments_account: None,
            owed: Cell::new(Owed::Refused),
            uid: 0,
            gid: 0,
            capabilities: CapabilitySet::empty(),
            groups: SmallVec::new(),
        };
        process.refresh_credentials();
        process
    }

    pub(crate) fn refresh_credentials(&mut self) {
        (self.uid, self.gid) = (geteuid().as_raw(), getegid().as_raw());
        let by_uid = || {
            if self.uid == 0 {
                CapabilitySet::all()
            } else {
                CapabilitySet::empty()
            }
        };
        self.capabilities = capabilities(None).map_or_else(|_| by_uid(), |sets| sets.effective);
        // SAFETY: the second call is told how much room there is.
        unsafe {
            self.groups
                .resize(libc::getgroups(0, std::ptr::null_mut()).max(0) as usize, 0);
            if !self.groups.is_empty() {
                let count = libc::getgroups(self.groups.len() as i32, self.groups.as_mut_ptr());
                self.groups.truncate(count.max(0) as usize);
            }
        }
    }

    /// Until `pay_owed_wake`.
    #[inline(always)]
    pub(crate) fn allow_owed_wake(&self) {
        self.owed.set(Owed::Nothing);
    }

    #[inline(always)]
    pub(crate) fn pay_owed_wake(&self) {
        if let Owed::To(seat) = self.owed.replace(Owed::Refused) {
            wake_one(self.namespace.seat(seat).bell().0);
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
    fn now(&self) -> i64 {
        // SAFETY: a null pointer is allowed.
        unsafe { libc::time(std::ptr::null_mut()) }
    }

    fn wake(&self, token: u64) {
        let bell = self.namespace.seat(token as u32).bell();
        match bell.ring() {
            Some(Sleep::Nap) if self.owed.get() == Owed::Nothing => {
                self.owed.set(Owed::To(token as u32))
            }
            Some(_) => wake_one(bell.0),
            None => {}
        }
    }

    #[inline]
    fn token(&self) -> u64 {
        self.seat.into()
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

    fn is_gone(&self, token: u64) -> bool {
        let (number, seat) = (token as u32, self.namespace.seat(token as u32));
        number != self.seat
            && !seat.bell().has_sleeper()
            && (self.namespace.is_gone(number)
                || (seat.bell().is_listened_to() && is_stopped(seat.pid())))
    }

    fn release(&self, id: Id) {
        let (directory, name) = (&self.namespace.directory, Name::Segment(id));
        // A sticky directory keeps others' files, and the id will come back.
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
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
