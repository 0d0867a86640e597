//! This process, as the rules' caller.

use std::fs;

use rustix::process::{getegid, geteuid, getgroups};
use rustix::time::{ClockId, clock_gettime};
use throng_ipc::{Account, Caller, Id};

use crate::{Namespace, segment};

/// A member as a [`Caller`], with the credentials that it had when it joined. Root has every privilege.
#[derive(Clone, Debug)]
pub struct Process<'n> {
    pub(crate) namespace: &'n Namespace,
    pub(crate) seat: u32,
    pub(crate) pid: u32,
    pub(crate) account: Option<Account>,
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

impl<'n> Process<'n> {
    pub(crate) fn new(namespace: &'n Namespace, seat: u32) -> Self {
        let groups = getgroups()
            .unwrap_or_default()
            .into_iter()
            .map(|gid| gid.as_raw())
            .collect();
        Self {
            namespace,
            seat,
            pid: std::process::id(),
            account: None,
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            groups,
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
        clock_gettime(ClockId::RealtimeCoarse).tv_sec
    }

    fn wake(&self, token: u64) {
        self.namespace.seat(token as u32).ring();
    }

    #[inline]
    fn token(&self) -> u64 {
        self.seat.into()
    }

    fn in_group(&self, gid: u32) -> bool {
        self.groups.contains(&gid)
    }

    #[inline]
    fn undo_account(&self) -> Option<Account> {
        self.account
    }

    #[inline]
    fn account(&self) -> Option<Account> {
        self.account
    }

    fn is_gone(&self, token: u64) -> bool {
        self.namespace.is_gone(token as u32)
    }

    fn release(&self, id: Id) {
        let _ = fs::remove_file(self.namespace.directory.path(&segment::file_name(id)));
    }

    fn page_bytes(&self) -> u64 {
        rustix::param::page_size() as u64
    }
}
