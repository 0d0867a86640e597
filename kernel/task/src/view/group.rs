//! Views of a process group and of a session.

use crate::records::{GroupRecord, SessionRecord};
use crate::store::Ix;
use crate::{Host, Namespace, Pid, Process, Table};

/// A process group. Unless noted, each method takes constant time (per item, for an iterator).
pub struct Group<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(super) index: Ix<GroupRecord>,
}

impl<'a, H: Host> Group<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Group {
        self.table.groups.data(self.index)
    }

    /// Its ID in `namespace`, or 0 if it has none there. Linear in the namespace depth.
    pub fn pgid_in(self, namespace: Namespace<'_, H>) -> Pid {
        Pid(self.table.pid_nr_ns(self.record().upid, namespace.index))
    }

    /// Its session.
    pub fn session(self) -> Session<'a, H> {
        Session::new(self.table, self.record().session)
    }

    /// Its processes, including zombies, in the order they joined.
    pub fn members(self) -> impl Iterator<Item = Process<'a, H>> + use<'a, H> {
        let table = self.table;
        self.record()
            .members
            .iter(&table.processes)
            .map(move |process| Process::new(table, process))
    }

    /// Whether the group is orphaned: no member has a parent in another group of the same session.
    /// Members that have exited are ignored. As in Linux's `will_become_orphaned_pgrp`, the root
    /// namespace's init does not count as a parent.
    pub fn is_orphaned(self) -> bool {
        self.record().with_outside_parent == 0
    }

    /// Whether any member is stopped for job control, as Linux's `has_stopped_jobs`.
    pub fn has_stopped_member(self) -> bool {
        self.record().stopped > 0
    }
}

/// A session. Unless noted, each method takes constant time (per item, for an iterator).
pub struct Session<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(super) index: Ix<SessionRecord>,
}

impl<'a, H: Host> Session<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Session {
        self.table.sessions.data(self.index)
    }

    /// Its ID in `namespace`, or 0 if it has none there. Linear in the namespace depth.
    pub fn sid_in(self, namespace: Namespace<'_, H>) -> Pid {
        Pid(self.table.pid_nr_ns(self.record().upid, namespace.index))
    }

    /// The session leader, until that process is reaped.
    pub fn leader(self) -> Option<Process<'a, H>> {
        let thread = self.table.upids[self.record().upid?].thread?;
        Some(Process::new(self.table, self.table.threads[thread].process))
    }

    /// Its groups, in the order they were created.
    pub fn groups(self) -> impl Iterator<Item = Group<'a, H>> + use<'a, H> {
        let table = self.table;
        self.record()
            .groups
            .iter(&table.groups)
            .map(move |group| Group::new(table, group))
    }
}
