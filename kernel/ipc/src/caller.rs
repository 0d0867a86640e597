//! What the rules need to know about a call, and how they reach back to the host.

use crate::{Account, Id};

/// A way round the rules, with Linux's capability for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Privilege {
    /// `CAP_IPC_OWNER`: ignore an object's mode.
    Access,
    /// `CAP_SYS_ADMIN`: change or remove another's object.
    Control,
    /// `CAP_SYS_RESOURCE`: make a queue larger than the limit.
    Resource,
    /// `CAP_IPC_LOCK`: lock another's segment.
    Lock,
}

/// The task that makes a call, and its host.
///
/// Any method may be called with the namespace's locks held, so none may call back into it.
pub trait Caller {
    /// Its process, as it should be recorded.
    fn pid(&self) -> u32;

    /// Its effective user.
    fn uid(&self) -> u32;

    /// Its effective group.
    fn gid(&self) -> u32;

    /// Seconds since 1970.
    fn now(&self) -> i64;

    /// The wait made with `token` has a result. Its task should run, and collect it.
    fn wake(&self, token: u64);

    /// What `wake` is to be given if this call waits. Threads that share a PID must override it.
    fn token(&self) -> u64 {
        self.pid().into()
    }

    /// Whether `gid` is one of its supplementary groups.
    fn in_group(&self, gid: u32) -> bool {
        let _ = gid;
        false
    }

    /// Whether it has a privilege. It is asked only when the answer matters.
    fn may(&self, privilege: Privilege) -> bool {
        let _ = privilege;
        self.uid() == 0
    }

    /// Where `SEM_UNDO` is recorded. Without one, that flag is invalid.
    fn undo_account(&self) -> Option<Account> {
        None
    }

    /// Where its waits and attachments are recorded, so that closing the account ends them.
    fn account(&self) -> Option<Account> {
        None
    }

    /// Whether the task behind `token` has died or been stopped, and left its wait. It is then given
    /// nothing, and is woken to find [`Error::Interrupted`](crate::Error::Interrupted).
    fn is_gone(&self, token: u64) -> bool {
        let _ = token;
        false
    }

    /// The segment is destroyed, and its memory can go. That may have been this caller's doing or not,
    /// and is said again if the first to say it was killed.
    fn release(&self, segment: Id) {
        let _ = segment;
    }

    /// The size of a page, a power of two.
    fn page_bytes(&self) -> u64 {
        4096
    }
}
