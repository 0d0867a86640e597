//! A view of a thread.

use crate::records::ThreadRecord;
use crate::store::Record;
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
    pub(crate) record: &'a ThreadRecord,
}

impl<'a, H: Host> Thread<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Thread {
        self.table.threads.at(self.record.index())
    }

    /// Its TID in its own namespace, as `gettid` gives it.
    pub fn tid(self) -> Tid {
        Tid(self.record.upid.at(&self.table.records).number.get())
    }

    /// Its TID in `namespace`, or 0 if it is not visible there. Linear in the namespace depth.
    pub fn tid_in(self, namespace: Namespace<'_, H>) -> Tid {
        let records = &self.table.records;
        Tid(records.pid_nr_ns(self.record.upid.follow(records), namespace.record))
    }

    /// Its own namespace.
    pub fn namespace(self) -> Namespace<'a, H> {
        self.process().namespace()
    }

    /// Its process.
    pub fn process(self) -> Process<'a, H> {
        Process::new(self.table, self.record.process.at(&self.table.records))
    }

    /// Whether it is the thread-group leader.
    pub fn is_leader(self) -> bool {
        self.table.records.task(self.record).is_leader()
    }

    /// Its position in its process's order of creation, for [`Process::threads_from`]. The leader's
    /// is 0, and no other value is used twice in a process. A thread that replaces the leader in an
    /// exec takes 0.
    pub fn sequence(self) -> u64 {
        self.record.sequence.get()
    }

    /// Its state.
    pub fn state(self) -> ThreadState {
        self.record.state.get()
    }

    /// The user that it is charged to.
    pub fn user(self) -> Uid {
        Uid(self.record.user.at(&self.table.records).uid.get())
    }

    /// The thread that traces it.
    pub fn tracer(self) -> Option<Self> {
        Some(Self::new(
            self.table,
            self.record
                .tracer_link
                .watcher
                .follow(&self.table.records)?,
        ))
    }

    /// The threads that it traces, in the order they were attached.
    pub fn tracees(self) -> impl Iterator<Item = Self> + use<'a, H> {
        let records = &self.table.records;
        (self.record.tracees.iter(records))
            .map(move |link| Self::new(self.table, records.watched(link).thread))
    }

    /// Its children, in the order they were created or adopted.
    pub fn children(self) -> impl Iterator<Item = Process<'a, H>> + use<'a, H> {
        let records = &self.table.records;
        (self.record.children.iter(records))
            .map(move |link| Process::new(self.table, records.watched(link).process))
    }
}
