//! A view of a thread.

use crate::records::ThreadRecord;
use crate::store::Ix;
use crate::{Host, Namespace, Process, Table, Tid, Uid};

/// A thread's state. Only the host knows whether a living thread is running or sleeping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThreadState {
    /// It has not yet called [`Table::finish_exit`]. It may have begun to exit.
    Living,
    /// It is the last thread of a namespace's init and has exited. It is waiting for the
    /// namespace's other tasks to exit and be reaped, and then becomes a zombie. In Linux such a
    /// thread sleeps in `zap_pid_ns_processes`.
    Draining,
    /// `EXIT_ZOMBIE`: it has exited and has not been reaped. A leader cannot be reaped until the
    /// other threads are gone.
    Zombie,
    /// `EXIT_DEAD`: no one will wait for it, and [`Table::release_next`] will remove it.
    Dead,
}

/// A thread. Unless noted, each method takes constant time (per item, for an iterator).
pub struct Thread<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(super) index: Ix<ThreadRecord>,
}

impl<'a, H: Host> Thread<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Thread {
        self.table.threads.data(self.index)
    }

    /// Its TID in its own namespace, as `gettid` gives it.
    pub fn tid(self) -> Tid {
        Tid(self.table.upids[self.record().upid].number)
    }

    /// Its TID in `namespace`, or 0 if it is not visible there. Linear in the namespace depth.
    pub fn tid_in(self, namespace: Namespace<'_, H>) -> Tid {
        Tid(self
            .table
            .pid_nr_ns(Some(self.record().upid), namespace.index))
    }

    /// Its own namespace.
    pub fn namespace(self) -> Namespace<'a, H> {
        Namespace::new(self.table, self.table.namespace_of(self.index))
    }

    /// Its process.
    pub fn process(self) -> Process<'a, H> {
        Process::new(self.table, self.record().process)
    }

    /// Whether it is the thread-group leader.
    pub fn is_leader(self) -> bool {
        self.table.is_leader(self.index)
    }

    /// Its position in its process's order of creation, for [`Process::threads_from`]. The leader's
    /// is 0, and no other value is used twice in a process. A thread that replaces the leader in an
    /// exec takes 0.
    pub fn sequence(self) -> u64 {
        self.record().sequence
    }

    /// Its state.
    pub fn state(self) -> ThreadState {
        self.record()
            .state
            .expect("a reserved thread cannot be found")
    }

    /// The user that it is charged to.
    pub fn user(self) -> Uid {
        self.table.users[self.record().user].uid
    }

    /// The thread that traces it.
    pub fn tracer(self) -> Option<Self> {
        self.table
            .tracer_of(self.index)
            .map(|tracer| Self::new(self.table, tracer))
    }

    /// The threads that it traces, in the order they were attached.
    pub fn tracees(self) -> impl Iterator<Item = Self> + use<'a, H> {
        let table = self.table;
        let links = self.record().tracees.iter(&table.wait_links);
        links.map(move |link| Self::new(table, table.wait_links[link].watched))
    }

    /// Its children, in the order they were created or adopted.
    pub fn children(self) -> impl Iterator<Item = Process<'a, H>> + use<'a, H> {
        let table = self.table;
        let links = self.record().children.iter(&table.wait_links);
        links.map(move |link| Self::new(table, table.wait_links[link].watched).process())
    }
}
