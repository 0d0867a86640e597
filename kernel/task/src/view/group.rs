//! Views of a process group and of a session.

use crate::records::{GroupRecord, SessionRecord};
use crate::store::Ix;
use crate::{Host, Namespace, Pid, Process, Table};

/// A process group. Each method takes constant time, or that for each item, unless it says
/// otherwise.
pub struct Group<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(super) index: Ix<GroupRecord>,
}

impl<'a, H: Host> Group<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Group {
        self.table.groups.data(self.index)
    }

    /// Its number in `namespace`, or 0 if it has none there. A step for each namespace between.
    pub fn pgid_in(self, namespace: Namespace<'_, H>) -> Pid {
        Pid(self.table.number(self.record().name, namespace.index))
    }

    /// Its session.
    pub fn session(self) -> Session<'a, H> {
        Session::new(self.table, self.record().session)
    }

    /// Its processes, zombies among them, in the order they joined.
    pub fn members(self) -> impl Iterator<Item = Process<'a, H>> + use<'a, H> {
        let table = self.table;
        self.record()
            .members
            .iter(&table.processes)
            .map(move |process| Process::new(table, process))
    }

    /// Whether no member that has yet to exit has a parent in another group of the same session.
    /// As in Linux, the root namespace's init does not count as a parent.
    pub fn is_orphaned(self) -> bool {
        self.record().anchors == 0
    }

    /// Whether any member is stopped for job control.
    pub fn has_stopped_member(self) -> bool {
        self.record().stopped > 0
    }
}

/// A session. Each method takes constant time, or that for each item, unless it says otherwise.
pub struct Session<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(super) index: Ix<SessionRecord>,
}

impl<'a, H: Host> Session<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Session {
        self.table.sessions.data(self.index)
    }

    /// Its number in `namespace`, or 0 if it has none there. A step for each namespace between.
    pub fn sid_in(self, namespace: Namespace<'_, H>) -> Pid {
        Pid(self.table.number(self.record().name, namespace.index))
    }

    /// The process that founded it, until that is reaped.
    pub fn leader(self) -> Option<Process<'a, H>> {
        let thread = self.table.names[self.record().name?].thread?;
        Some(Process::new(self.table, self.table.threads[thread].process))
    }

    /// Its groups, in the order they were founded.
    pub fn groups(self) -> impl Iterator<Item = Group<'a, H>> + use<'a, H> {
        let table = self.table;
        self.record()
            .groups
            .iter(&table.groups)
            .map(move |group| Group::new(table, group))
    }
}
