//! A member: joining and leaving.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU32;

use throng_ipc::{Error, Ipc};

use crate::household::waits_key;
use crate::mapping::Mapping;
use crate::store::{recover, roll_back};
use crate::token::hold_off_forks;
use crate::waiting::Habits;
use crate::{Attachments, Namespace, OpenError, Process, SharedStore};

/// One user of a namespace, for one thread at a time.
///
/// When it is dropped, or its process dies or calls `exec`, its `SEM_UNDO` operations are reversed and its
/// attachments dropped. The child of a `fork` must not use it, and joins for itself.
pub struct Member<'n> {
    pub(crate) process: Process<'n>,
    pub(crate) attachments: Attachments,
    pub(crate) habits: Habits,
    token: ManuallyDrop<Mapping>,
    /// Until then, a child inherits the token, and so the seat may be that child's.
    is_settled_in: bool,
}

impl Namespace {
    /// Takes one of the 65,536 seats.
    pub fn join(&self) -> Result<Member<'_>, OpenError> {
        let _no_forks = hold_off_forks();
        let mut member = self.seat_member()?;
        member.settle_in().map(|()| member)
    }

    /// Takes a seat, and clears up after its last member.
    pub(crate) fn seat_member(&self) -> Result<Member<'_>, OpenError> {
        let (seat, token) = self.take_seat()?;
        recover(self, seat, &token);
        let token = ManuallyDrop::new(
            token
                .keep()
                .map_err(|errno| OpenError::Io(self.directory.root.clone(), errno.into()))?,
        );
        let process = Process::new(self, seat);
        let mut member = Member {
            process,
            attachments: Attachments::new(),
            habits: Habits::default(),
            token,
            is_settled_in: false,
        };
        member.bury_seat(seat);
        self.seat(seat).occupy(member.process.pid);
        member
            .open_waits_account()
            .map_err(|error| self.cannot_join(error))?;
        Ok(member)
    }

    pub(crate) fn cannot_join(&self, error: Error) -> OpenError {
        OpenError::Io(
            self.directory.root.clone(),
            io::Error::from_raw_os_error(error.errno()),
        )
    }
}

impl<'n> Member<'n> {
    /// The rules. To read an object use [`settled`](Self::settled), and to wait, the methods below.
    #[inline(always)]
    pub fn ipc(&mut self) -> Ipc<'_, SharedStore<'_>, Process<'n>> {
        Ipc::new(
            SharedStore::new(self.process.namespace, self.process.seat),
            &self.process,
        )
    }

    /// Reads the calling thread's IDs, groups and capabilities again.
    pub fn refresh_credentials(&mut self) {
        self.process.refresh_credentials();
    }

    /// For tests that bring their own callers. Only one may be in use at a time.
    #[doc(hidden)]
    pub fn store(&self) -> SharedStore<'n> {
        SharedStore::new(self.process.namespace, self.process.seat)
    }

    /// The futex that it sleeps on. Setting the lowest bit cuts a sleep short.
    #[doc(hidden)]
    pub fn bell(&self) -> &'n AtomicU32 {
        self.process.namespace.seat(self.process.seat).bell().0
    }

    /// Makes a member of a household usable again after its thread ended within a call.
    #[doc(hidden)]
    pub fn recover(&mut self) -> Result<(), Error> {
        roll_back(self.process.namespace, self.process.seat);
        self.process.pay_owed_wake();
        self.bell().store(0, std::sync::atomic::Ordering::SeqCst);
        if let Some(account) = self.process.account.take() {
            let _ = self.ipc().close_account(account);
        }
        self.open_waits_account()
    }

    /// Makes the seat this process's alone.
    pub(crate) fn settle_in(&mut self) -> Result<(), OpenError> {
        let namespace = self.process.namespace;
        self.token
            .keep_from_children()
            .map_err(|errno| OpenError::Io(namespace.directory.root.clone(), errno.into()))?;
        self.process.pid = std::process::id();
        namespace.seat(self.process.seat).set_pid(self.process.pid);
        self.is_settled_in = true;
        Ok(())
    }

    fn open_waits_account(&mut self) -> Result<(), Error> {
        let key = waits_key(self.process.seat);
        self.process.account = Some(self.ipc().open_account(key)?);
        Ok(())
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        // After a fork, the seat is still the parent's, and something else may be where the token was.
        if std::process::id() != self.process.pid {
            return;
        }
        let (namespace, seat) = (self.process.namespace, self.process.seat);
        // A panic within a call may have left a transaction, which only recovery can undo.
        if self.is_settled_in && !std::thread::panicking() {
            self.bury_seat(seat);
            namespace.mark_free(seat);
        }
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.token) };
    }
}

impl std::fmt::Debug for Member<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.process.fmt(f)
    }
}
