//! Process groups and sessions.
//!
//! A process has an *outside parent* if its parent is in another group of the same session. A
//! process that has exited has no outside parent, and nor does a child of the root namespace's
//! init. A group is orphaned when none of its members has an outside parent. Linux's
//! `will_become_orphaned_pgrp` scans the group to find out. Here each group counts the members that
//! have an outside parent, so an exit never looks at the other members.

use core::fmt;

use crate::host::Notify;
use crate::records::{Flags, GroupRecord, JobState, ProcessRecord, SessionRecord, Upid};
use crate::store::Ix;
use crate::{
    Error, Event, Group, GroupHandle, Host, Pid, Refused, Removed, Table, ThreadHandle, ThreadState,
};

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
        match self.prepare_setpgid(caller, pid, pgid) {
            Err(error) => Err(Refused { error, data }),
            Ok((process, Some(group))) => Ok(Moved {
                unused: Some(data),
                ..self.move_to(process, group)
            }),
            Ok((process, None)) => {
                let group =
                    self.add_group(Some(self.upid_of(process)), self.session_of(process), data);
                Ok(self.move_to(process, group))
            }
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
        let process = match self.prepare_setsid(caller) {
            Ok(process) => process,
            Err(error) => {
                return Err(Refused {
                    error,
                    data: (group, session),
                });
            }
        };
        let upid = Some(self.upid_of(process));
        let session = self.add_session(upid, session);
        let group = self.add_group(upid, session, group);
        Ok(self.move_to(process, group))
    }

    /// Checks a `setpgid`, and returns the process to move and the group to join. If the group is
    /// `None`, one must be created, and a slot has been reserved for it.
    fn prepare_setpgid(
        &mut self,
        caller: ThreadHandle,
        pid: Pid,
        pgid: Pid,
    ) -> Result<(Ix<ProcessRecord>, Option<Ix<GroupRecord>>), Error> {
        let caller = self.find_living(caller)?;
        let pgid = if pgid == Pid(0) { pid } else { pgid };
        i32::try_from(pgid.0).map_err(|_| Error::Invalid)?;
        let (own, namespace) = (self.threads[caller].process, self.namespace_of(caller));
        let leader = match pid {
            Pid(0) => self.processes[own].leader,
            Pid(pid) => self
                .find_pid(namespace, pid)
                .and_then(|upid| upid.thread)
                .ok_or(Error::NotFound)?,
        };
        if !self.is_leader(leader) {
            return Err(Error::Invalid);
        }
        let (process, upid) = (self.threads[leader].process, self.threads[leader].upid);
        let session = self.session_of(own);
        if self
            .parent_of(process)
            .is_some_and(|parent| self.threads[parent].process == own)
        {
            if self.session_of(process) != session {
                return Err(Error::NotPermitted);
            }
            if self.processes[process].flags.contains(Flags::HAS_EXECED) {
                return Err(Error::HasExeced);
            }
        } else if process != own {
            return Err(Error::NotFound);
        }
        // A session leader cannot change its group.
        if self.upids[upid].session.is_some() {
            return Err(Error::NotPermitted);
        }

        if pgid == Pid(0) || pgid.0 == self.pid_nr_ns(Some(upid), namespace) {
            let group = self.upids[upid].group;
            self.groups.reserve(group.is_none().into())?;
            return Ok((process, group));
        }
        let group = self.find_pid(namespace, pgid.0).and_then(|upid| upid.group);
        let group = group.filter(|&group| self.groups[group].session == session);
        Ok((process, Some(group.ok_or(Error::NotPermitted)?)))
    }

    fn prepare_setsid(&mut self, caller: ThreadHandle) -> Result<Ix<ProcessRecord>, Error> {
        let process = self.threads[self.find_living(caller)?].process;
        // This covers a session leader too, which can never leave the group that its `setsid`
        // created.
        if self.upids[self.upid_of(process)].group.is_some() {
            return Err(Error::NotPermitted);
        }
        self.groups.reserve(1)?;
        self.sessions.reserve(1)?;
        Ok(process)
    }

    fn upid_of(&self, process: Ix<ProcessRecord>) -> Ix<Upid> {
        self.threads[self.processes[process].leader].upid
    }

    fn session_of(&self, process: Ix<ProcessRecord>) -> Ix<SessionRecord> {
        self.groups[self.processes[process].group].session
    }

    /// Creates a session whose ID is `upid`. The caller must have called `sessions.reserve`.
    pub(crate) fn add_session(
        &mut self,
        upid: Option<Ix<Upid>>,
        data: H::Session,
    ) -> Ix<SessionRecord> {
        let session = self.sessions.insert(SessionRecord {
            upid,
            ..SessionRecord::default()
        });
        self.sessions.set_data(session, data);
        if let Some(upid) = upid {
            self.upids[upid].session = Some(session);
        }
        session
    }

    /// Creates an empty group whose ID is `upid`. The caller must have called `groups.reserve`.
    pub(crate) fn add_group(
        &mut self,
        upid: Option<Ix<Upid>>,
        session: Ix<SessionRecord>,
        data: H::Group,
    ) -> Ix<GroupRecord> {
        let group = self.groups.insert(GroupRecord {
            upid,
            session,
            ..GroupRecord::default()
        });
        self.groups.set_data(group, data);
        self.sessions[session].groups.push(&mut self.groups, group);
        if let Some(upid) = upid {
            self.upids[upid].group = Some(group);
        }
        group
    }

    /// Moves a process to another group, as Linux's `change_pid`. That can change whether the
    /// process, or any child of it, has an outside parent.
    fn move_to(&mut self, process: Ix<ProcessRecord>, group: Ix<GroupRecord>) -> Moved<H> {
        let mut removed = Removed::default();
        let old = self.leave_group(process);
        self.join_group(process, group);
        self.reindex_process(process);
        self.remove_group_if_empty(old, &mut removed);

        self.update_outside_parent(process);
        let mut next_thread = Some(self.processes[process].leader);
        while let Some(thread) = next_thread {
            let mut next = self.threads[thread].children.first;
            while let Some(link) = next {
                self.update_outside_parent(self.threads[self.wait_links[link].watched].process);
                next = self.threads[thread].children.after(&self.wait_links, link);
            }
            next_thread = self.next_thread(thread);
        }
        Moved {
            group: GroupHandle(self.groups.key(group)),
            unused: None,
            remains: removed,
        }
    }

    #[inline]
    pub(crate) fn join_group(&mut self, process: Ix<ProcessRecord>, group: Ix<GroupRecord>) {
        let (record, new) = (&mut self.processes[process], &mut self.groups[group]);
        record.group = group;
        new.stopped += u32::from(matches!(record.job, JobState::Stopped(_)));
        new.members.push(&mut self.processes, process);
    }

    /// Takes a process out of its group, and returns the group.
    #[inline]
    pub(crate) fn leave_group(&mut self, process: Ix<ProcessRecord>) -> Ix<GroupRecord> {
        let record = &mut self.processes[process];
        let (group, old) = (record.group, &mut self.groups[record.group]);
        old.stopped -= u32::from(matches!(record.job, JobState::Stopped(_)));
        old.with_outside_parent -= u32::from(record.flags.contains(Flags::OUTSIDE_PARENT));
        record.flags -= Flags::OUTSIDE_PARENT;
        old.members.remove(&mut self.processes, process);
        group
    }

    /// Removes a group that has no member, and then a session that has no group. The initial group
    /// and session, which have no `upid`, are never removed.
    #[inline]
    pub(crate) fn remove_group_if_empty(
        &mut self,
        group: Ix<GroupRecord>,
        removed: &mut Removed<H>,
    ) {
        let record = &self.groups[group];
        let (None, Some(upid), session) = (record.members.first, record.upid, record.session)
        else {
            return;
        };
        self.sessions[session]
            .groups
            .remove(&mut self.groups, group);
        removed.group = self.groups.remove(group);
        self.upids[upid].group = None;
        self.free_pid(upid);

        let record = &self.sessions[session];
        if let (None, Some(upid)) = (record.groups.first, record.upid) {
            removed.session = self.sessions.remove(session);
            self.upids[upid].session = None;
            self.free_pid(upid);
        }
    }

    /// Recomputes whether a process has an outside parent, and returns whether the change orphaned
    /// its group. As in Linux, the root namespace's init does not count as a parent.
    pub(crate) fn update_outside_parent(&mut self, process: Ix<ProcessRecord>) -> bool {
        let record = &self.processes[process];
        let is_draining = |thread| self.threads[thread].state == Some(ThreadState::Draining);
        // Like Linux, ignore members that have exited. An init that is waiting for its namespace to
        // empty still counts.
        let has_not_exited =
            record.not_exited > 0 || self.threads_from(Some(record.leader)).any(is_draining);
        let parent = self
            .parent_of(process)
            .map(|parent| self.threads[parent].process);
        let has_outside_parent = has_not_exited
            && parent.is_some_and(|parent| {
                self.processes[parent].group != record.group
                    && self.session_of(parent) == self.session_of(process)
                    && self.init_of(self.root) != Some(parent)
            });

        let record = &mut self.processes[process];
        let (had_outside_parent, with_outside_parent) = (
            record.flags.contains(Flags::OUTSIDE_PARENT),
            &mut self.groups[record.group].with_outside_parent,
        );
        record.flags.set(Flags::OUTSIDE_PARENT, has_outside_parent);
        *with_outside_parent =
            *with_outside_parent + u32::from(has_outside_parent) - u32::from(had_outside_parent);
        had_outside_parent && *with_outside_parent == 0
    }

    /// Reports a process's group if an exit has just orphaned it, as Linux's `kill_orphaned_pgrp`.
    pub(crate) fn notify_if_orphaned(
        &mut self,
        process: Ix<ProcessRecord>,
        notify: &mut impl Notify<H>,
    ) {
        if self.update_outside_parent(process) {
            notify(Event::Orphaned {
                group: Group::new(self, self.processes[process].group),
            });
        }
    }
}
