//! The [`Caller`] trait: what this crate asks the host about the calling task, and its callbacks.

use crate::{Account, Id};

/// A permission check that a Linux capability overrides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Privilege {
    /// `CAP_IPC_OWNER`: ignore an object's mode.
    Access,
    /// `CAP_SYS_ADMIN`: change or remove another user's object.
    Control,
    /// `CAP_SYS_RESOURCE`: raise a queue's `msg_qbytes` above `msgmnb`.
    Resource,
    /// `CAP_IPC_LOCK`: use `SHM_LOCK` on another user's segment.
    Lock,
}

/// The task that makes a call. The host implements it.
///
/// Any method may be called with the namespace's locks held, so none may call back into the
/// namespace.
pub trait Caller {
    /// The process ID to record in fields such as `sempid` and `msg_lspid`.
    fn pid(&self) -> u32;

    /// The effective user ID.
    fn uid(&self) -> u32;

    /// The effective group ID.
    fn gid(&self) -> u32;

    /// The filesystem group ID. It, and not the effective one, decides whether the task is in an
    /// object's group, as in `in_group_p`. The two differ only after `setfsgid`.
    fn fsgid(&self) -> u32 {
        self.gid()
    }

    /// Seconds since 1970.
    fn now(&self) -> i64;

    /// Wakes the task that has this [`token`](Self::token). That task should then
    /// [collect](crate::Ipc::collect) its result. The wake-up may come before that task has gone to
    /// sleep.
    fn wake(&self, token: u64);

    /// Identifies this task to [`wake`](Self::wake) if its call blocks. The default is the PID, so
    /// a host whose threads share a PID must override it.
    fn token(&self) -> u64 {
        self.pid().into()
    }

    /// Whether `gid` is one of the task's supplementary groups.
    fn in_group(&self, gid: u32) -> bool {
        let _ = gid;
        false
    }

    /// Whether the task has a privilege, as `ns_capable`. It is asked only when the ordinary check
    /// has failed. By default, user 0 has every privilege.
    fn may(&self, privilege: Privilege) -> bool {
        let _ = privilege;
        self.uid() == 0
    }

    /// The account that records this task's `SEM_UNDO` operations. Without one, that flag gives
    /// `EINVAL`.
    fn undo_account(&self) -> Option<Account> {
        None
    }

    /// The account that records this task's blocked calls and attachments, so that closing the
    /// account removes them. Return `None` if the host itself calls [`cancel`](crate::Ipc::cancel)
    /// and [`mapping_closed`](crate::Ipc::mapping_closed) when a task exits.
    ///
    /// It may be the same as [`undo_account`](Self::undo_account). The two are separate because
    /// tasks that share undo adjustments (`CLONE_SYSVSEM`) need not share anything else.
    fn account(&self) -> Option<Account> {
        None
    }

    /// Whether the waiting task with this token cannot take a result now: it has died, or it is
    /// alive but stopped. This is asked just before its call would get a semaphore or a message. If
    /// so, its call is not performed: it is completed with
    /// [`Error::Interrupted`](crate::Error::Interrupted), and the task is woken.
    fn is_gone(&self, token: u64) -> bool {
        let _ = token;
        false
    }

    /// Tells the host that a segment has been destroyed, so its memory can be freed.
    ///
    /// It may run in a task other than the one that did `IPC_RMID`. If a task is killed during
    /// removal, it may be called again for the same segment.
    fn release(&self, segment: Id) {
        let _ = segment;
    }

    /// The size of a page, a power of two.
    fn page_bytes(&self) -> u64 {
        4096
    }
}
