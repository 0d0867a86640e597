//! Process groups and sessions.
//!
//! A process has an *outside parent* if its parent is in another group of the same session. A
//! process that has exited has no outside parent, and nor does a child of the root namespace's
//! init. A group is orphaned when none of its members has an outside parent. Linux's
//! `will_become_orphaned_pgrp` scans the group to find out. Here each group counts the members that
//! have an outside parent, so an exit never looks at the other members.

mod members;

use core::fmt;

use crate::exit::Released;
use crate::records::{GroupRecord, ProcessRecord, Records, SessionRecord, TaskRef};
use crate::store::Record;
use crate::supply::Supply;
use crate::walk::{ChildWalk, Step};
use crate::{Error, GroupHandle, Host, Pid, Refused, Removed, Table, ThreadHandle};

/// The result of a `setpgid` or `setsid`.
#[non_exhaustive]
pub struct Moved<H: Host> {
    /// The group that the process is now in.
    pub group: GroupHandle,
    /// The data that was passed for a new group, if the process joined an existing group instead.
    pub unused: Option<H::Group>,
    /// The host's data for the old group and session, which are removed if the move left them
    /// empty.
    pub remains: Removed<H>,
}

impl<H: Host> fmt::Debug for Moved<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Moved")
            .field("group", &self.group)
            .finish_non_exhaustive()
    }
}

type SessionData<H> = (<H as Host>::Group, <H as Host>::Session);

impl<H: Host> Table<H> {
    /// `setpgid(pid, pgid)`. Both IDs are in the caller's namespace, and 0 means what it does in
    /// setpgid(2). Pass a negative `pid_t` as `Pid(value as u32)`: the call then fails as
    /// setpgid(2) does. If the call creates a group, the group gets `data`.
    ///
    /// It is linear in the threads and children of the process whose group changes.
    ///
    /// # Errors
    /// Those of setpgid(2), and [`Error::OutOfMemory`].
    pub fn setpgid(
        &mut self,
        caller: ThreadHandle,
        pid: Pid,
        pgid: Pid,
        data: H::Group,
    ) -> Result<Moved<H>, Refused<H::Group>> {
        let moved = self.groups.reserve(&self.records.groups).and_then(|()| {
            let mut pool = self.pool();
            let records = pool.records;
            records.setpgid(
                &mut pool,
                records.find_living(caller)?,
                pid,
                pgid,
                H::SIGCHLD,
            )
        });
        match moved {
            Err(error) => Err(Refused { error, data }),
            Ok(moved) if moved.is_new => {
                self.groups.set(moved.group.index(), data);
                Ok(self.finish_move(&moved))
            }
            Ok(moved) => Ok(Moved {
                unused: Some(data),
                ..self.finish_move(&moved)
            }),
        }
    }

    /// `setsid()`, as Linux's `ksys_setsid`. The new group and session take the caller's PID as
    /// their ID, and `group` and `session` as their data.
    ///
    /// It is linear in the threads and children of the caller's process.
    ///
    /// # Errors
    /// [`Error::NotPermitted`] if a group already has that ID, [`Error::NotFound`], or
    /// [`Error::OutOfMemory`].
    pub fn setsid(
        &mut self,
        caller: ThreadHandle,
        group: H::Group,
        session: H::Session,
    ) -> Result<Moved<H>, Refused<SessionData<H>>> {
        let reserved = (self.groups.reserve(&self.records.groups))
            .and_then(|()| self.sessions.reserve(&self.records.sessions));
        let moved = reserved.and_then(|()| {
            let mut pool = self.pool();
            let records = pool.records;
            records.setsid(&mut pool, records.find_living(caller)?.process, H::SIGCHLD)
        });
        match moved {
            Err(error) => Err(Refused {
                error,
                data: (group, session),
            }),
            Ok(moved) => {
                self.groups.set(moved.group.index(), group);
                self.sessions.set(moved.session, session);
                Ok(self.finish_move(&moved))
            }
        }
    }

    fn finish_move(&mut self, moved: &Move) -> Moved<H> {
        let mut walk = ChildWalk::default();
        while self.records.update_next_child(moved.process, &mut walk) {}
        Moved {
            group: moved.group,
            unused: None,
            remains: self.take_data(&moved.released),
        }
    }
}

/// What a `setpgid` or `setsid` has done. Its process's children are yet to be
/// [updated](Records::update_next_child).
pub(crate) struct Move {
    pub process: crate::ProcessHandle,
    group: GroupHandle,
    is_new: bool,
    /// The index of the group's session.
    session: u32,
    released: Released,
}

impl Records {
    pub(crate) fn setpgid<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        caller: TaskRef<'r>,
        pid: Pid,
        pgid: Pid,
        sigchld: u8,
    ) -> Result<Move, Error> {
        let pgid = if pgid == Pid(0) { pid } else { pgid };
        i32::try_from(pgid.0).map_err(|_| Error::Invalid)?;
        let (own, namespace) = (caller.process, caller.process.namespace.at(self));
        let leader = match pid {
            Pid(0) => self.leader(own),
            Pid(pid) => self.task(self.find_thread(namespace, pid).ok_or(Error::NotFound)?.0),
        };
        if !leader.is_leader() {
            return Err(Error::Invalid);
        }
        let (process, upid, session) = (
            leader.process,
            leader.thread.upid.at(self),
            self.session_of(own),
        );
        if (process.parent_link.watcher.follow(self)).is_some_and(|parent| parent.process.is(own)) {
            if !process.group.at(self).session.is(session) {
                return Err(Error::NotPermitted);
            }
            if process.execs.get() > 0 {
                return Err(Error::HasExeced);
            }
        } else if !leader.thread.process.is(own) {
            return Err(Error::NotFound);
        }
        // A session leader cannot change its group.
        if upid.session.is_some() {
            return Err(Error::NotPermitted);
        }

        let existing = if pgid == Pid(0) || pgid.0 == self.pid_nr_ns(Some(upid), namespace) {
            upid.group.follow(self)
        } else {
            let group = self
                .find_group(namespace, pgid.0)
                .filter(|group| group.session.is(session));
            Some(group.ok_or(Error::NotPermitted)?)
        };
        supply.lock_pool();
        self.groups.reserve(existing.is_none().into())?;
        self.member_lists.reserve(1)?;
        let group = existing.unwrap_or_else(|| self.add_group(Some(upid), session));
        Ok(self.move_to(supply, process, group, existing.is_none(), sigchld))
    }

    pub(crate) fn setsid<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        process: &'r ProcessRecord,
        sigchld: u8,
    ) -> Result<Move, Error> {
        let upid = process.leader.at(self).upid.at(self);
        // This covers a session leader too, which can never leave the group that its `setsid`
        // created.
        if upid.group.is_some() {
            return Err(Error::NotPermitted);
        }
        supply.lock_pool();
        self.reserve_session()?;
        let group = self.add_group(Some(upid), self.add_session(Some(upid)));
        Ok(self.move_to(supply, process, group, true, sigchld))
    }

    fn session_of(&self, process: &ProcessRecord) -> &SessionRecord {
        process.group.at(self).session.at(self)
    }

    /// Moves a process to another group, as Linux's `change_pid`. A member list must have been reserved.
    fn move_to<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        process: &'r ProcessRecord,
        group: &'r GroupRecord,
        is_new: bool,
        sigchld: u8,
    ) -> Move {
        let (mut released, home) = (Released::default(), process.home.get());
        if !process.group.is(group) {
            let last = group
                .lists
                .last(self)
                .filter(|list| list.home.get() == home);
            let new = last.unwrap_or_else(|| self.add_member_list(group, home));
            self.count_in_group(process, -1);
            let old = self.leave_group(process);
            self.join_group(process, new);
            self.count_in_group(process, 1);
            self.reindex_process(process, sigchld);
            if old.members.is_empty() {
                self.remove_member_list(supply, old, &mut released);
            }
            self.update_outside_parent(process);
        }
        Move {
            process: crate::ProcessHandle(process.header.key()),
            group: GroupHandle(group.header.key()),
            is_new,
            session: Record::index(group.session.at(self)),
            released,
        }
    }

    /// A move can change whether any child of the process has an outside parent. This takes one step among
    /// them, and returns whether there are more.
    pub(crate) fn update_next_child(
        &self,
        process: crate::ProcessHandle,
        walk: &mut ChildWalk,
    ) -> bool {
        match self
            .processes
            .find(process.0)
            .map_or(Step::Done, |it| self.next_child(it, walk))
        {
            Step::Item(child) => _ = self.update_outside_parent(child),
            Step::Skipped => {}
            Step::Done => return false,
        }
        true
    }
}
