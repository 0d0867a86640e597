//! The table, and lookup by handle.

use core::fmt;

use throng_id::chunks::Chunks;

use crate::exit::ReleaseQueue;
use crate::host::Notifier;
use crate::records::{NamespaceRecord, Records, TaskRef};
use crate::store::{Allocated, Arena, Record};
use crate::{
    Error, Event, Group, GroupHandle, Host, Namespace, NamespaceHandle, Process, ProcessHandle,
    Session, SessionHandle, Thread, ThreadHandle, ThreadState,
};

/// Every thread, process, group, session and PID namespace of one kernel.
///
/// It has no lock of its own. It keeps the memory that it needed at its peak, and reuses it.
pub struct Table<H: Host> {
    pub(crate) records: Records,
    pub(crate) threads: Slots<H::Thread>,
    pub(crate) processes: Slots<H::Process>,
    pub(crate) groups: Slots<H::Group>,
    pub(crate) sessions: Slots<H::Session>,
    pub(crate) namespaces: Slots<(H::Ids, H::Namespace)>,
    pub(crate) dead: ReleaseQueue,
    pub(crate) task_limit: usize,
}

/// The host's data for the records of an arena, by their indices.
pub(crate) struct Slots<D>(Chunks<Option<D>>);

impl<D> Slots<D> {
    pub const fn new() -> Self {
        Self(Chunks::new())
    }

    /// Makes sure that the arena can supply a record, and that there is a slot for it.
    #[inline(always)]
    pub fn reserve<R: Allocated>(&mut self, arena: &Arena<R>) -> Result<(), Error> {
        arena.reserve(1)?;
        while self.0.capacity() < arena.capacity() {
            self.0.grow().map_err(|_| Error::OutOfMemory)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn set(&mut self, index: u32, data: D) {
        self.0[index] = Some(data);
    }

    /// Index 0 has none.
    #[inline(always)]
    pub fn take(&mut self, index: u32) -> Option<D> {
        (index != 0).then(|| self.0[index].take())?
    }

    #[inline(always)]
    pub fn at(&self, index: u32) -> &D {
        self.0[index].as_ref().expect("a reachable record has data")
    }

    #[inline(always)]
    pub fn at_mut(&mut self, index: u32) -> &mut D {
        self.0[index].as_mut().expect("a reachable record has data")
    }
}

impl<H: Host> Table<H> {
    /// Creates an empty table. The root namespace takes its PIDs from `ids`, which must be unused.
    ///
    /// As in Linux, the first processes are in an initial group and session, whose ID reads as 0
    /// and which never end. The other arguments are the host's data for the root namespace, that
    /// group and that session. They are dropped if the call fails.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`], or [`Error::OutOfNumbers`] if `ids` has no free PID.
    pub fn new(
        ids: H::Ids,
        namespace: H::Namespace,
        group: H::Group,
        session: H::Session,
    ) -> Result<Self, Error> {
        let mut table = Self::without_data()?;
        table.groups.reserve(&table.records.groups)?;
        table.sessions.reserve(&table.records.sessions)?;
        let added = table
            .records
            .add_namespace(&mut table.namespaces, None, ids, namespace);
        table.records.root.point_at(added?);
        let initial = table
            .records
            .initial_members
            .at(&table.records)
            .group
            .at(&table.records);
        table.groups.set(initial.index(), group);
        table.sessions.set(initial.session.get().0, session);
        Ok(table)
    }

    /// The root namespace, in which every task has a PID. Constant time.
    pub fn root(&self) -> Namespace<'_, H> {
        Namespace::new(self, self.records.root.at(&self.records))
    }

    /// Creates a table that has the initial group and session, but no namespace and no data.
    pub(crate) fn without_data() -> Result<Self, Error> {
        let records = Records::new()?;
        records.reserve_session()?;
        let group = records.add_group(None, records.add_session(None));
        (records.initial_members).point_at(records.add_member_list(group, 0));
        Ok(Self {
            records,
            threads: Slots::new(),
            processes: Slots::new(),
            groups: Slots::new(),
            sessions: Slots::new(),
            namespaces: Slots::new(),
            dead: ReleaseQueue::default(),
            task_limit: usize::MAX,
        })
    }

    #[inline(always)]
    pub(crate) fn notifier<F: FnMut(Event<'_, H>)>(&self, notify: F) -> Notifier<'_, H, F> {
        Notifier::new(self, &self.dead, notify)
    }
}

impl Records {
    #[inline(always)]
    pub(crate) fn find_task(&self, thread: ThreadHandle) -> Result<TaskRef<'_>, Error> {
        Ok(self.task(self.threads.find(thread.0)?))
    }

    /// Resolves the handle of a calling thread, which must not have exited.
    #[inline(always)]
    pub(crate) fn find_living(&self, thread: ThreadHandle) -> Result<TaskRef<'_>, Error> {
        let task = self.find_task(thread)?;
        (task.is(ThreadState::Living).then_some(task)).ok_or(Error::NotFound)
    }

    #[inline]
    pub(crate) fn find_namespace(
        &self,
        handle: NamespaceHandle,
    ) -> Result<&NamespaceRecord, Error> {
        self.namespaces.find(handle.0)
    }
}

macro_rules! by_handle {
    ($($arena:ident: $handle:ident, $view:ident, $get:ident, $get_mut:ident;)*) => {
        impl<H: Host> Table<H> {$(
            #[doc = concat!("The ", stringify!($get), " that a handle refers to. Constant time.")]
            ///
            /// # Errors
            /// [`Error::NotFound`] if it has been removed, or is a thread or process that is only
            /// reserved.
            #[inline]
            pub fn $get(&self, handle: $handle) -> Result<$view<'_, H>, Error> {
                Ok($view::new(self, self.records.$arena.find(handle.0)?))
            }

            #[doc = concat!("The host's data for a ", stringify!($get), ". Constant time.")]
            ///
            /// # Errors
            /// [`Error::NotFound`].
            #[inline]
            pub fn $get_mut(&mut self, handle: $handle) -> Result<&mut H::$view, Error> {
                Ok(self.$arena.at_mut(self.records.$arena.find(handle.0)?.index()))
            }
        )*}
    };
}

by_handle! {
    threads: ThreadHandle, Thread, thread, thread_data_mut;
    processes: ProcessHandle, Process, process, process_data_mut;
    groups: GroupHandle, Group, group, group_data_mut;
    sessions: SessionHandle, Session, session, session_data_mut;
}

impl<H: Host> Table<H> {
    /// The namespace that a handle refers to. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`] once the host has [closed](Self::close_namespace) it, and it has no PID
    /// in use and no child namespace.
    #[inline]
    pub fn namespace(&self, handle: NamespaceHandle) -> Result<Namespace<'_, H>, Error> {
        Ok(Namespace::new(self, self.records.find_namespace(handle)?))
    }

    /// The host's data for a namespace. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn namespace_data_mut(
        &mut self,
        handle: NamespaceHandle,
    ) -> Result<&mut H::Namespace, Error> {
        let namespace = self.records.find_namespace(handle)?;
        Ok(&mut self.namespaces.at_mut(namespace.index()).1)
    }
}

impl<H: Host> fmt::Debug for Table<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("threads", &self.records.threads.taken())
            .field("processes", &self.records.processes.taken())
            .field("groups", &self.records.groups.taken())
            .field("sessions", &self.records.sessions.taken())
            .field("namespaces", &self.records.namespaces.taken())
            .field("numbers", &self.records.upids.taken())
            .field("users", &self.records.users.taken())
            .finish()
    }
}
