//! Views of a process group and of a session.

use crate::records::{GroupRecord, SessionRecord};
use crate::store::Record;
use crate::{Host, Namespace, Pid, Process, Table};

/// A process group. Unless noted, each method takes constant time (per item, for an iterator).
pub struct Group<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(crate) record: &'a GroupRecord,
}

impl<'a, H: Host> Group<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Group {
        self.table.groups.at(self.record.index())
    }

    /// Its ID in `namespace`, or 0 if it has none there. Linear in the namespace depth.
    pub fn pgid_in(self, namespace: Namespace<'_, H>) -> Pid {
        let records = &self.table.records;
        Pid(records.pid_nr_ns(self.record.upid.follow(records), namespace.record))
    }

    /// Its session.
    pub fn session(self) -> Session<'a, H> {
        Session::new(self.table, self.record.session.at(&self.table.records))
    }

    /// Its processes, including zombies, in the order they joined.
    pub fn members(self) -> impl Iterator<Item = Process<'a, H>> + use<'a, H> {
        let records = &self.table.records;
        let members = self
            .record
            .lists
            .iter(records)
            .flat_map(|list| list.members.iter(records));
        members.map(move |process| Process::new(self.table, process))
    }

    /// Whether the group is orphaned: no member has a parent in another group of the same session.
    /// Members that have exited are ignored. As in Linux's `will_become_orphaned_pgrp`, the root
    /// namespace's init does not count as a parent.
    pub fn is_orphaned(self) -> bool {
        self.record.with_outside_parent.get() == 0
    }

    /// Whether any member is stopped for job control, as Linux's `has_stopped_jobs`.
    pub fn has_stopped_member(self) -> bool {
        self.record.stopped.get() > 0
    }
}

/// A session. Unless noted, each method takes constant time (per item, for an iterator).
pub struct Session<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(crate) record: &'a SessionRecord,
}

impl<'a, H: Host> Session<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Session {
        self.table.sessions.at(self.record.index())
    }

    /// Its ID in `namespace`, or 0 if it has none there. Linear in the namespace depth.
    pub fn sid_in(self, namespace: Namespace<'_, H>) -> Pid {
        let records = &self.table.records;
        Pid(records.pid_nr_ns(self.record.upid.follow(records), namespace.record))
    }

    /// The session leader, until that process is reaped.
    pub fn leader(self) -> Option<Process<'a, H>> {
        let records = &self.table.records;
        let thread = self.record.upid.follow(records)?.thread.follow(records)?;
        Some(Process::new(self.table, thread.process.at(records)))
    }

    /// Its groups, in the order they were created.
    pub fn groups(self) -> impl Iterator<Item = Group<'a, H>> + use<'a, H> {
        (self.record.groups.iter(&self.table.records))
            .map(move |group| Group::new(self.table, group))
    }
}
