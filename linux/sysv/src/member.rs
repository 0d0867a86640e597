//! A member of a namespace: joining and leaving.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU32;

use throng_ipc::{Error, Id, Ipc, Key};

use crate::liveness::block_forks;
use crate::mapping::Mapping;
use crate::spin::SpinBackoff;
use crate::store::{recover, roll_back};
use crate::thread_group::member_key;
use crate::{Attachments, Namespace, OpenError, Process, SharedStore};

/// One thread's membership of a namespace, through which it makes calls.
///
/// When it is dropped, its `SEM_UNDO` operations are reversed and its attachments stop counting. If
/// its process dies or calls `exec`, the same happens later, when another member reaps it. The
/// child of a `fork` must not use its parent's member, and must join for itself.
pub struct Member<'n> {
    pub(crate) process: Process<'n>,
    /// The mappings made by [`shmat`](Self::shmat). The preload library leaves this empty, and
    /// keeps one list for the whole process.
    pub(crate) attachments: Attachments,
    pub(crate) spin_backoff: SpinBackoff,
    /// A mapping of the slot's lock file, which keeps the OFD locks held.
    liveness_lock: ManuallyDrop<Mapping>,
    /// Whether `bind_to_process` has run. Until then a forked child inherits the liveness lock and
    /// may take over the slot, so dropping the member must not free the slot.
    is_bound: bool,
}

/// Evaluates `$call` with `$ipc` as the member's handle, on the faster store if the namespace is
/// mapped whole. Each use compiles the call twice, so this is only for the most frequent ones.
macro_rules! with_fast_ipc {
    ($member:expr, |$ipc:ident| $call:expr) => {{
        let process = &$member.process;
        match $crate::SharedStore::whole(process.namespace, process.slot) {
            Some(store) => {
                let mut $ipc = throng_ipc::Ipc::new(store, process);
                $call
            }
            None => $crate::member::out_of_line(|| {
                let mut $ipc = $member.ipc();
                $call
            }),
        }
    }};
}
pub(crate) use with_fast_ipc;

#[cold]
#[inline(never)]
pub fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}

impl Namespace {
    /// Joins the namespace, which can have 65,536 members at once.
    pub fn join(&self) -> Result<Member<'_>, OpenError> {
        let _no_forks = block_forks();
        let mut member = self.new_member()?;
        member.bind_to_process().map(|()| member)
    }

    /// Whether [`Member::reap_removed_segments`] may have work to do. It neither joins nor locks.
    #[doc(hidden)]
    pub fn has_removed_segments(&self) -> bool {
        // The call only reads the store, so it never touches the slot that is named here.
        Ipc::new(SharedStore::new(self, 0), &Process::new(self, 0)).has_removed_segments()
    }

    /// Claims a slot, cleans up after its previous member, and makes a member in it. The process
    /// that will use the member must then call `bind_to_process`.
    pub(crate) fn new_member(&self) -> Result<Member<'_>, OpenError> {
        let (slot, claim) = self.claim_slot()?;
        recover(self, slot, &claim);
        let liveness_lock = ManuallyDrop::new(
            claim
                .into_liveness_lock()
                .map_err(|errno| OpenError::Io(self.directory.root.clone(), errno.into()))?,
        );
        let process = Process::new(self, slot);
        let mut member = Member {
            process,
            attachments: Attachments::new(),
            spin_backoff: SpinBackoff::default(),
            liveness_lock,
            is_bound: false,
        };
        // Reaping reads the previous member's PID and the key of its undo account from the slot, so
        // it must come before `occupy` overwrites them.
        member.reap_slot(slot);
        self.slot(slot).occupy(member.process.pid);
        member
            .open_member_account()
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
    /// The System V calls, with this member as the caller.
    ///
    /// They may wait for a lock, but never for a semaphore or a message. A call that would have to
    /// wait is queued, and returns `Outcome::Blocked` with a *ticket*: a handle for collecting its
    /// result later. None of these calls reaps dead members. To read an object, use
    /// [`ipc_after_reaping`](Self::ipc_after_reaping). For a call that may block, use
    /// [`semop`](Self::semop), [`msgsnd`](Self::msgsnd) or [`msgrcv`](Self::msgrcv).
    #[inline(always)]
    pub fn ipc(&mut self) -> Ipc<'_, SharedStore<'_>, Process<'n>> {
        Ipc::new(
            SharedStore::new(self.process.namespace, self.process.slot),
            &self.process,
        )
    }

    /// The same as `ipc().semget`, but faster.
    #[doc(hidden)]
    #[inline]
    pub fn semget(&mut self, key: Key, nsems: i32, flags: i32) -> Result<Id, Error> {
        with_fast_ipc!(self, |ipc| ipc.semget(key, nsems, flags))
    }

    /// Reads the calling thread's IDs, groups and capabilities again.
    pub fn refresh_credentials(&mut self) {
        self.process.refresh_credentials();
    }

    /// This member's store, for tests that use their own implementation of `Caller`.
    ///
    /// # Safety
    /// The store may be used only through [`Ipc`], since an address past the end of the file raises
    /// `SIGBUS`. It must not be used after the member is dropped. Nor may it be used during another
    /// call by the member, since both would write to the slot's one journal.
    #[doc(hidden)]
    pub unsafe fn store(&self) -> SharedStore<'n> {
        SharedStore::new(self.process.namespace, self.process.slot)
    }

    /// The futex that the member sleeps on. To cut a sleep short, set the futex's lowest bit and
    /// call `FUTEX_WAKE`.
    #[doc(hidden)]
    pub fn wake_futex(&self) -> &'n AtomicU32 {
        self.process
            .namespace
            .slot(self.process.slot)
            .wake_futex()
            .0
    }

    /// Makes the member usable again after `pthread_cancel` ended its thread inside a call: rolls
    /// back the open transaction, and removes the blocked call if there is one.
    ///
    /// It removes that call by closing the member's own account. So the member must belong to a
    /// [`ThreadGroup`](crate::ThreadGroup), or that account would hold its undo entries and
    /// attachments too, and they would be lost.
    #[doc(hidden)]
    pub fn reset_after_cancellation(&mut self) -> Result<(), Error> {
        roll_back(self.process.namespace, self.process.slot);
        self.process.flush_deferred_wake();
        self.wake_futex()
            .store(0, std::sync::atomic::Ordering::SeqCst);
        if let Some(account) = self.process.account.take() {
            let _ = self.ipc().close_account(account);
        }
        self.open_member_account()
    }

    /// Records this process's PID in the slot, and keeps children from inheriting the liveness
    /// lock.
    pub(crate) fn bind_to_process(&mut self) -> Result<(), OpenError> {
        let namespace = self.process.namespace;
        self.liveness_lock
            .dont_fork()
            .map_err(|errno| OpenError::Io(namespace.directory.root.clone(), errno.into()))?;
        self.process.pid = std::process::id();
        namespace.slot(self.process.slot).set_pid(self.process.pid);
        self.is_bound = true;
        Ok(())
    }

    /// Opens the member's own account, which records its blocked calls.
    fn open_member_account(&mut self) -> Result<(), Error> {
        let key = member_key(self.process.slot);
        self.process.account = Some(self.ipc().open_account(key)?);
        Ok(())
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        // In a forked child the slot is still the parent's. The liveness lock's mapping was not
        // inherited, so unmapping its address could destroy something else.
        if std::process::id() != self.process.pid {
            return;
        }
        let (namespace, slot) = (self.process.namespace, self.process.slot);
        // A panic inside a call may have left a transaction open. In that case leave the slot as a
        // death would, for another member to recover.
        if self.is_bound && !std::thread::panicking() {
            self.reap_slot(slot);
            namespace.mark_free(slot);
        }
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.liveness_lock) };
    }
}

impl std::fmt::Debug for Member<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.process.fmt(f)
    }
}
