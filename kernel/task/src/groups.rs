//! Process groups and sessions.
//!
//! A group is orphaned when no member has its parent in another group of the same session. Each
//! group counts those members, its *anchors*, so an exit never has to look at the others.

use core::fmt;

use crate::host::Notify;
use crate::records::{Flags, GroupRecord, Job, Name, ProcessRecord, SessionRecord};
use crate::store::Ix;
use crate::{
    Error, Event, Group, GroupHandle, Host, Pid, Refused, Remains, Table, ThreadHandle, ThreadState,
};

/// What came of a `setpgid` or `setsid`.
#[non_exhaustive]
pub struct Moved<H: Host> {
    /// The group that the process is now in.
    pub group: GroupHandle,
    /// The data that was offered for a new group, if it joined one that existed.
    pub unused: Option<H::Group>,
    /// What its leaving removed.
    pub remains: Remains<H>,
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
    /// `setpgid(pid, pgid)`, with the caller's numbers and 0 as there. If that founds a group, it
    /// gets `data`. A negative argument may be cast.
    ///
    /// It costs a step for each thread and child of the process that moves.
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
                    self.add_group(Some(self.name_of(process)), self.session_of(process), data);
                Ok(self.move_to(process, group))
            }
        }
    }

    /// `setsid()`. The new group and session have the caller's own PID, and this data.
    ///
    /// It costs a step for each thread and child of the caller's process.
    ///
    /// # Errors
    /// [`Error::NotPermitted`] if a group has that number, [`Error::NotFound`], or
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
        let name = Some(self.name_of(process));
        let session = self.add_session(name, session);
        let group = self.add_group(name, session, group);
        Ok(self.move_to(process, group))
    }

    /// The process to move, and the group for it, unless room has been made for a new one.
    fn prepare_setpgid(
        &mut self,
        caller: ThreadHandle,
        pid: Pid,
        pgid: Pid,
    ) -> Result<(Ix<ProcessRecord>, Option<Ix<GroupRecord>>), Error> {
        let caller = self.living(caller)?;
        let pgid = if pgid == Pid(0) { pid } else { pgid };
        i32::try_from(pgid.0).map_err(|_| Error::Invalid)?;
        let (own, namespace) = (self.threads[caller].process, self.namespace_of(caller));
        let leader = match pid {
            Pid(0) => self.processes[own].leader,
            Pid(pid) => self
                .look_up(namespace, pid)
                .and_then(|name| name.thread)
                .ok_or(Error::NotFound)?,
        };
        if !self.is_leader(leader) {
            return Err(Error::Invalid);
        }
        let (process, name) = (self.threads[leader].process, self.threads[leader].name);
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
        if self.names[name].session.is_some() {
            return Err(Error::NotPermitted);
        }

        if pgid == Pid(0) || pgid.0 == self.number(Some(name), namespace) {
            let group = self.names[name].group;
            self.groups.reserve(group.is_none().into())?;
            return Ok((process, group));
        }
        let group = self.look_up(namespace, pgid.0).and_then(|name| name.group);
        let group = group.filter(|&group| self.groups[group].session == session);
        Ok((process, Some(group.ok_or(Error::NotPermitted)?)))
    }

    fn prepare_setsid(&mut self, caller: ThreadHandle) -> Result<Ix<ProcessRecord>, Error> {
        let process = self.threads[self.living(caller)?].process;
        // A session's leader can never leave the group that it founded with it.
        if self.names[self.name_of(process)].group.is_some() {
            return Err(Error::NotPermitted);
        }
        self.groups.reserve(1)?;
        self.sessions.reserve(1)?;
        Ok(process)
    }

    fn name_of(&self, process: Ix<ProcessRecord>) -> Ix<Name> {
        self.threads[self.processes[process].leader].name
    }

    fn session_of(&self, process: Ix<ProcessRecord>) -> Ix<SessionRecord> {
        self.groups[self.processes[process].group].session
    }

    pub(crate) fn add_session(
        &mut self,
        name: Option<Ix<Name>>,
        data: H::Session,
    ) -> Ix<SessionRecord> {
        let session = self.sessions.insert(SessionRecord {
            name,
            ..SessionRecord::default()
        });
        self.sessions.set_data(session, data);
        if let Some(name) = name {
            self.names[name].session = Some(session);
        }
        session
    }

    pub(crate) fn add_group(
        &mut self,
        name: Option<Ix<Name>>,
        session: Ix<SessionRecord>,
        data: H::Group,
    ) -> Ix<GroupRecord> {
        let group = self.groups.insert(GroupRecord {
            name,
            session,
            ..GroupRecord::default()
        });
        self.groups.set_data(group, data);
        self.sessions[session].groups.push(&mut self.groups, group);
        if let Some(name) = name {
            self.names[name].group = Some(group);
        }
        group
    }

    fn move_to(&mut self, process: Ix<ProcessRecord>, group: Ix<GroupRecord>) -> Moved<H> {
        let mut remains = Remains::default();
        let old = self.leave_group(process);
        self.join_group(process, group);
        self.refile_process(process);
        self.collect_group(old, &mut remains);

        self.update_anchor(process);
        let mut next_thread = Some(self.processes[process].leader);
        while let Some(thread) = next_thread {
            let mut next = self.threads[thread].children.first;
            while let Some(tie) = next {
                self.update_anchor(self.threads[self.ties[tie].target].process);
                next = self.threads[thread].children.after(&self.ties, tie);
            }
            next_thread = self.next_thread(thread);
        }
        Moved {
            group: GroupHandle(self.groups.key(group)),
            unused: None,
            remains,
        }
    }

    #[inline]
    pub(crate) fn join_group(&mut self, process: Ix<ProcessRecord>, group: Ix<GroupRecord>) {
        let (record, new) = (&mut self.processes[process], &mut self.groups[group]);
        record.group = group;
        new.stopped += u32::from(matches!(record.job, Job::Stopped(_)));
        new.members.push(&mut self.processes, process);
    }

    /// Returns the group that was left.
    #[inline]
    pub(crate) fn leave_group(&mut self, process: Ix<ProcessRecord>) -> Ix<GroupRecord> {
        let record = &mut self.processes[process];
        let (group, old) = (record.group, &mut self.groups[record.group]);
        old.stopped -= u32::from(matches!(record.job, Job::Stopped(_)));
        old.anchors -= u32::from(record.flags.contains(Flags::ANCHOR));
        record.flags -= Flags::ANCHOR;
        old.members.remove(&mut self.processes, process);
        group
    }

    /// Removes a group that has no member, and then a session that has no group.
    #[inline]
    pub(crate) fn collect_group(&mut self, group: Ix<GroupRecord>, remains: &mut Remains<H>) {
        let record = &self.groups[group];
        let (None, Some(name), session) = (record.members.first, record.name, record.session)
        else {
            return;
        };
        self.sessions[session]
            .groups
            .remove(&mut self.groups, group);
        remains.group = self.groups.remove(group);
        self.names[name].group = None;
        self.free_name(name);

        let record = &self.sessions[session];
        if let (None, Some(name)) = (record.groups.first, record.name) {
            remains.session = self.sessions.remove(session);
            self.names[name].session = None;
            self.free_name(name);
        }
    }

    /// Counts a process as an anchor or not, and says whether that has orphaned its group. As in
    /// Linux, the root's init does not count as a parent.
    pub(crate) fn update_anchor(&mut self, process: Ix<ProcessRecord>) -> bool {
        let record = &self.processes[process];
        let is_draining = |thread| self.threads[thread].state == Some(ThreadState::Draining);
        let is_present =
            record.living > 0 || self.threads_from(Some(record.leader)).any(is_draining);
        let parent = self
            .parent_of(process)
            .map(|parent| self.threads[parent].process);
        let is_anchor = is_present
            && parent.is_some_and(|parent| {
                self.processes[parent].group != record.group
                    && self.session_of(parent) == self.session_of(process)
                    && self.init_of(self.root) != Some(parent)
            });

        let record = &mut self.processes[process];
        let (was_anchor, anchors) = (
            record.flags.contains(Flags::ANCHOR),
            &mut self.groups[record.group].anchors,
        );
        record.flags.set(Flags::ANCHOR, is_anchor);
        *anchors = *anchors + u32::from(is_anchor) - u32::from(was_anchor);
        was_anchor && *anchors == 0
    }

    pub(crate) fn update_anchor_after_exit(
        &mut self,
        process: Ix<ProcessRecord>,
        notify: &mut impl Notify<H>,
    ) {
        if self.update_anchor(process) {
            notify(Event::Orphaned {
                group: Group::new(self, self.processes[process].group),
            });
        }
    }
}
