//! A view of a thread.

use crate::records::ThreadRecord;
use crate::store::Ix;
use crate::{Host, Namespace, Process, Table, Tid, Uid};

/// How far a thread is through its life. Whether a living one runs or sleeps is the host's to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThreadState {
    /// It has not finished an exit.
    Living,
    /// It was the last of a namespace's init, and stays until the namespace is otherwise empty.
    Draining,
    /// It has exited, and awaits a wait or its process's other threads.
    Zombie,
    /// It awaits [`Table::release_next`].
    Dead,
}

/// A thread. Each method takes constant time, or that for each item, unless it says otherwise.
pub struct Thread<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(super) index: Ix<ThreadRecord>,
}

impl<'a, H: Host> Thread<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Thread {
        self.table.threads.data(self.index)
    }

    /// Its number in its own namespace, as `gettid` gives it.
    pub fn tid(self) -> Tid {
        Tid(self.table.names[self.record().name].number)
    }

    /// Its number in `namespace`, or 0 if that cannot see it. A step for each namespace between.
    pub fn tid_in(self, namespace: Namespace<'_, H>) -> Tid {
        Tid(self.table.number(Some(self.record().name), namespace.index))
    }

    /// Its own namespace.
    pub fn namespace(self) -> Namespace<'a, H> {
        Namespace::new(self.table, self.table.namespace_of(self.index))
    }

    /// Its process.
    pub fn process(self) -> Process<'a, H> {
        Process::new(self.table, self.record().process)
    }

    /// Whether it has its process's number.
    pub fn is_leader(self) -> bool {
        self.table.is_leader(self.index)
    }

    /// Its place in the order of creation, for [`Process::threads_from`]. The leader's is 0, and no
    /// other is used twice in a process.
    pub fn place(self) -> u64 {
        self.record().place
    }

    /// How far it is through its life.
    pub fn state(self) -> ThreadState {
        self.record()
            .state
            .expect("a reserved thread cannot be found")
    }

    /// Whom it counts against.
    pub fn user(self) -> Uid {
        self.table.users[self.record().user].uid
    }

    /// The thread that traces it.
    pub fn tracer(self) -> Option<Self> {
        self.table
            .tracer_of(self.index)
            .map(|tracer| Self::new(self.table, tracer))
    }

    /// The threads that it traces, from the first attached.
    pub fn tracees(self) -> impl Iterator<Item = Self> + use<'a, H> {
        let table = self.table;
        let ties = self.record().tracees.iter(&table.ties);
        ties.map(move |tie| Self::new(table, table.ties[tie].target))
    }

    /// The processes whose parent it is, from the first created or adopted.
    pub fn children(self) -> impl Iterator<Item = Process<'a, H>> + use<'a, H> {
        let table = self.table;
        let ties = self.record().children.iter(&table.ties);
        ties.map(move |tie| Self::new(table, table.ties[tie].target).process())
    }
}
