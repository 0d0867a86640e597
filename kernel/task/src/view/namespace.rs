//! A view of a PID namespace, through which numbers are looked up.

use crate::records::{Init, Name, NamespaceRecord};
use crate::store::Ix;
use crate::{Error, Group, Host, Pid, Process, Session, Table, Thread, Tid};

/// A PID namespace. Each method takes constant time, or that for each item.
pub struct Namespace<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(super) index: Ix<NamespaceRecord>,
}

impl<'a, H: Host> Namespace<'a, H> {
    /// The namespace above it.
    pub fn parent(self) -> Option<Self> {
        self.record()
            .parent
            .map(|parent| Self::new(self.table, parent))
    }

    /// How many lie above it.
    pub fn level(self) -> u32 {
        self.record().level
    }

    /// Its first process, from its commit until it is a zombie.
    pub fn init(self) -> Option<Process<'a, H>> {
        self.table
            .init_of(self.index)
            .map(|init| Process::new(self.table, init))
    }

    /// Whether its init has exited, so that no task can be created in it.
    pub fn has_ended(self) -> bool {
        matches!(self.record().init, Init::Draining(_) | Init::Gone)
    }

    /// Its allocator.
    pub fn ids(self) -> &'a H::Ids {
        &self.table.namespaces.data(self.index).0
    }

    /// The host's data.
    pub fn data(self) -> &'a H::Namespace {
        &self.table.namespaces.data(self.index).1
    }

    /// How many threads it can see.
    pub fn thread_count(self) -> usize {
        self.record().thread_count as usize
    }

    fn find<T>(self, number: u32, holder: impl FnOnce(&Name) -> Option<T>) -> Result<T, Error> {
        self.table
            .look_up(self.index, number)
            .and_then(holder)
            .ok_or(Error::NotFound)
    }

    /// The thread with this number here.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn thread(self, tid: Tid) -> Result<Thread<'a, H>, Error> {
        Ok(Thread::new(
            self.table,
            self.find(tid.0, |name| name.thread)?,
        ))
    }

    /// The process with this number here.
    ///
    /// # Errors
    /// [`Error::NotFound`], also for the number of a thread that is not a leader.
    pub fn process(self, pid: Pid) -> Result<Process<'a, H>, Error> {
        let thread = self.thread(Tid(pid.0))?;
        thread
            .is_leader()
            .then(|| thread.process())
            .ok_or(Error::NotFound)
    }

    /// The group with this number here.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn group(self, pgid: Pid) -> Result<Group<'a, H>, Error> {
        Ok(Group::new(
            self.table,
            self.find(pgid.0, |name| name.group)?,
        ))
    }

    /// The session with this number here.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn session(self, sid: Pid) -> Result<Session<'a, H>, Error> {
        Ok(Session::new(
            self.table,
            self.find(sid.0, |name| name.session)?,
        ))
    }

    /// The processes that it can see, by rising number here, from the first that is at least `pid`.
    /// To resume a listing, pass one more than the last number listed. Other threads cost nothing.
    pub fn processes_from(self, pid: Pid) -> impl Iterator<Item = Process<'a, H>> + use<'a, H> {
        let (table, mut from) = (self.table, pid.0);
        core::iter::from_fn(move || {
            let (number, name) = self
                .record()
                .names
                .next_marked::<Name>(&table.nodes, from)?;
            from = number + 1;
            Some(Thread::new(table, table.names[name].thread?).process())
        })
    }
}
