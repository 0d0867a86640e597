//! A view of a PID namespace, in which PIDs are looked up.

use crate::records::{Init, NamespaceRecord, Upid};
use crate::store::Ix;
use crate::{Error, Group, Host, Pid, Process, Session, Table, Thread, Tid};

/// A PID namespace. Each method takes constant time (per item, for an iterator).
pub struct Namespace<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(super) index: Ix<NamespaceRecord>,
}

impl<'a, H: Host> Namespace<'a, H> {
    /// Its parent namespace.
    pub fn parent(self) -> Option<Self> {
        self.record()
            .parent
            .map(|parent| Self::new(self.table, parent))
    }

    /// Its depth. The root is at level 0.
    pub fn level(self) -> u32 {
        self.record().level
    }

    /// Its init (Linux's `child_reaper`), from its commit until it is a zombie.
    pub fn init(self) -> Option<Process<'a, H>> {
        self.table
            .init_of(self.index)
            .map(|init| Process::new(self.table, init))
    }

    /// Whether its init has exited, so that no task can be created in it.
    pub fn has_ended(self) -> bool {
        matches!(self.record().init, Init::Draining(_) | Init::Gone)
    }

    /// Its PID allocator.
    pub fn ids(self) -> &'a H::Ids {
        &self.table.namespaces.data(self.index).0
    }

    /// The host's data.
    pub fn data(self) -> &'a H::Namespace {
        &self.table.namespaces.data(self.index).1
    }

    /// How many threads have a TID in it, including zombies and the threads of descendant
    /// namespaces.
    pub fn thread_count(self) -> usize {
        self.record().thread_count as usize
    }

    fn find<T>(self, number: u32, pick: impl FnOnce(&Upid) -> Option<T>) -> Result<T, Error> {
        self.table
            .find_pid(self.index, number)
            .and_then(pick)
            .ok_or(Error::NotFound)
    }

    /// The thread with this ID in this namespace.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn thread(self, tid: Tid) -> Result<Thread<'a, H>, Error> {
        Ok(Thread::new(
            self.table,
            self.find(tid.0, |upid| upid.thread)?,
        ))
    }

    /// The process with this ID in this namespace.
    ///
    /// # Errors
    /// [`Error::NotFound`], which includes the TID of a thread that is not a leader.
    pub fn process(self, pid: Pid) -> Result<Process<'a, H>, Error> {
        let thread = self.thread(Tid(pid.0))?;
        thread
            .is_leader()
            .then(|| thread.process())
            .ok_or(Error::NotFound)
    }

    /// The group with this ID in this namespace.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn group(self, pgid: Pid) -> Result<Group<'a, H>, Error> {
        Ok(Group::new(
            self.table,
            self.find(pgid.0, |upid| upid.group)?,
        ))
    }

    /// The session with this ID in this namespace.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn session(self, sid: Pid) -> Result<Session<'a, H>, Error> {
        Ok(Session::new(
            self.table,
            self.find(sid.0, |upid| upid.session)?,
        ))
    }

    /// The processes visible in this namespace whose PID is at least `pid`, in PID order, as
    /// Linux's `next_tgid` finds them. To resume a listing, pass the last PID listed plus one.
    /// Threads that are not leaders add nothing to the cost.
    pub fn processes_from(self, pid: Pid) -> impl Iterator<Item = Process<'a, H>> + use<'a, H> {
        let (table, mut from) = (self.table, pid.0);
        core::iter::from_fn(move || {
            let (number, upid) = self
                .record()
                .upids
                .next_marked::<Upid>(&table.nodes, from)?;
            from = number + 1;
            Some(Thread::new(table, table.upids[upid].thread?).process())
        })
    }
}
