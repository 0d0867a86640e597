//! The table, and lookup by handle.

use core::fmt;

use crate::records::{
    GroupRecord, NamespaceRecord, ProcessRecord, SessionRecord, ThreadRecord, Upid, UserRecord,
    WaitLink,
};
use crate::store::{Arena, Ix, Key, Node, Tree};
use crate::{
    Error, Group, GroupHandle, Host, Namespace, NamespaceHandle, Process, ProcessHandle, Session,
    SessionHandle, Thread, ThreadHandle, ThreadState,
};

/// Every thread, process, group, session and PID namespace of one kernel.
///
/// It has no lock of its own. It keeps the memory that it needed at its peak, and reuses it.
pub struct Table<H: Host> {
    pub(crate) threads: Arena<ThreadRecord, H::Thread>,
    pub(crate) processes: Arena<ProcessRecord, H::Process>,
    pub(crate) groups: Arena<GroupRecord, H::Group>,
    pub(crate) sessions: Arena<SessionRecord, H::Session>,
    pub(crate) namespaces: Arena<NamespaceRecord, (H::Ids, H::Namespace)>,
    pub(crate) wait_links: Arena<WaitLink>,
    pub(crate) upids: Arena<Upid>,
    /// The nodes of every namespace's radix tree.
    pub(crate) nodes: Arena<Node>,
    pub(crate) users: Arena<UserRecord>,
    pub(crate) users_by_uid: Tree<UserRecord>,
    pub(crate) root: Ix<NamespaceRecord>,
    pub(crate) initial_group: Ix<GroupRecord>,
    /// The heads of the queues of threads and namespaces that await release.
    pub(crate) dead: Option<Ix<ThreadRecord>>,
    pub(crate) dead_namespaces: Option<Ix<NamespaceRecord>>,
    /// How many vacant slots of `wait_links` are set aside for uncommitted reservations.
    pub(crate) reserved_links: u32,
    /// The counter for [`WaitLink::serial`].
    pub(crate) last_serial: u64,
    /// The number of subreapers. At 0, reparenting does not search the ancestor processes.
    pub(crate) subreapers: u32,
    pub(crate) task_limit: usize,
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
        mut ids: H::Ids,
        namespace: H::Namespace,
        group: H::Group,
        session: H::Session,
    ) -> Result<Self, Error> {
        let mut table = Self {
            threads: Arena::new(),
            processes: Arena::new(),
            groups: Arena::new(),
            sessions: Arena::new(),
            namespaces: Arena::new(),
            wait_links: Arena::new(),
            upids: Arena::new(),
            nodes: Arena::new(),
            users: Arena::new(),
            users_by_uid: Tree::default(),
            root: Ix::default(),
            initial_group: Ix::default(),
            dead: None,
            dead_namespaces: None,
            reserved_links: 0,
            last_serial: 0,
            subreapers: 0,
            task_limit: usize::MAX,
        };
        let number = table.prepare_namespace(&mut ids)?;
        table.root = table.add_namespace(None, number, (ids, namespace));
        table.groups.reserve(1)?;
        table.sessions.reserve(1)?;
        let session = table.add_session(None, session);
        table.initial_group = table.add_group(None, session, group);
        Ok(table)
    }

    /// The root namespace, in which every task has a PID. Constant time.
    pub fn root(&self) -> Namespace<'_, H> {
        Namespace::new(self, self.root)
    }

    /// Resolves the handle of a calling thread, which must not have exited.
    #[inline]
    pub(crate) fn find_living(&self, thread: ThreadHandle) -> Result<Ix<ThreadRecord>, Error> {
        let thread = self.threads.find(thread.0);
        thread
            .filter(|&thread| self.is_living(thread))
            .ok_or(Error::NotFound)
    }

    #[inline]
    pub(crate) fn is_living(&self, thread: Ix<ThreadRecord>) -> bool {
        self.threads[thread].state == Some(ThreadState::Living)
    }

    #[inline]
    pub(crate) fn process_of(&self, thread: Ix<ThreadRecord>) -> &ProcessRecord {
        &self.processes[self.threads[thread].process]
    }

    #[inline]
    pub(crate) fn is_leader(&self, thread: Ix<ThreadRecord>) -> bool {
        self.process_of(thread).leader == thread
    }

    #[inline]
    pub(crate) fn parent_of(&self, process: Ix<ProcessRecord>) -> Option<Ix<ThreadRecord>> {
        self.processes[process]
            .parent_link
            .map(|link| self.wait_links[link].watcher)
    }

    #[inline]
    pub(crate) fn tracer_of(&self, thread: Ix<ThreadRecord>) -> Option<Ix<ThreadRecord>> {
        self.threads[thread]
            .tracer_link
            .map(|link| self.wait_links[link].watcher)
    }

    pub(crate) fn next_thread(&self, thread: Ix<ThreadRecord>) -> Option<Ix<ThreadRecord>> {
        Tree::<ThreadRecord>::next(&self.threads, thread)
    }

    /// A thread, and those created after it in its process.
    pub(crate) fn threads_from(
        &self,
        first: Option<Ix<ThreadRecord>>,
    ) -> impl Iterator<Item = Ix<ThreadRecord>> + use<'_, H> {
        core::iter::successors(first, |&thread| self.next_thread(thread))
    }
}

/// Resolves a handle's key to a record that has been committed and not removed.
#[inline]
pub(crate) fn find<R, D>(arena: &Arena<R, D>, key: Key) -> Result<Ix<R>, Error> {
    arena.find_committed(key).ok_or(Error::NotFound)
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
                Ok($view::new(self, find(&self.$arena, handle.0)?))
            }

            #[doc = concat!("The host's data for a ", stringify!($get), ". Constant time.")]
            ///
            /// # Errors
            /// [`Error::NotFound`].
            #[inline]
            pub fn $get_mut(&mut self, handle: $handle) -> Result<&mut H::$view, Error> {
                let index = find(&self.$arena, handle.0)?;
                Ok(self.$arena.data_mut(index))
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
        Ok(Namespace::new(self, self.find_namespace(handle)?))
    }

    /// The host's data for a namespace. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn namespace_data_mut(
        &mut self,
        handle: NamespaceHandle,
    ) -> Result<&mut H::Namespace, Error> {
        let namespace = self.find_namespace(handle)?;
        Ok(&mut self.namespaces.data_mut(namespace).1)
    }

    #[inline]
    pub(crate) fn find_namespace(
        &self,
        handle: NamespaceHandle,
    ) -> Result<Ix<NamespaceRecord>, Error> {
        let namespace = self.namespaces.find(handle.0);
        namespace
            .filter(|&namespace| !self.namespaces[namespace].is_dead())
            .ok_or(Error::NotFound)
    }
}

impl<H: Host> fmt::Debug for Table<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("threads", &self.threads.len())
            .field("processes", &self.processes.len())
            .field("groups", &self.groups.len())
            .field("sessions", &self.sessions.len())
            .field("namespaces", &self.namespaces.len())
            .field("numbers", &self.upids.len())
            .field("wait_links", &self.wait_links.len())
            .field("users", &self.users.len())
            .finish()
    }
}
