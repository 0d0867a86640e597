//! A view of a PID namespace, in which PIDs are looked up.

use crate::records::{Init, NamespaceRecord};
use crate::store::Record;
use crate::{Error, Group, Host, Pid, Process, Session, Table, Thread, Tid};

/// A PID namespace. Each method takes constant time (per item, for an iterator).
pub struct Namespace<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(crate) record: &'a NamespaceRecord,
}

impl<'a, H: Host> Namespace<'a, H> {
    /// Its parent namespace.
    pub fn parent(self) -> Option<Self> {
        Some(Self::new(
            self.table,
            self.record.parent.follow(&self.table.records)?,
        ))
    }

    /// Its depth. The root is at level 0.
    pub fn level(self) -> u32 {
        self.record.level.get()
    }

    /// Its init (Linux's `child_reaper`), from its commit until it is a zombie.
    pub fn init(self) -> Option<Process<'a, H>> {
        Some(Process::new(
            self.table,
            self.table.records.init_of(self.record)?,
        ))
    }

    /// Whether its init has exited, so that no task can be created in it.
    pub fn has_ended(self) -> bool {
        matches!(self.record.init.get(), Init::Draining(_) | Init::Gone)
    }

    /// Its PID allocator.
    pub fn ids(self) -> &'a H::Ids {
        &self.table.namespaces.at(self.record.index()).0
    }

    /// The host's data.
    pub fn data(self) -> &'a H::Namespace {
        &self.table.namespaces.at(self.record.index()).1
    }

    /// How many threads have a TID in it, including zombies and the threads of descendant
    /// namespaces.
    pub fn thread_count(self) -> usize {
        self.record.numbers.thread_count.get() as usize
    }

    /// The thread with this ID in this namespace.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn thread(self, tid: Tid) -> Result<Thread<'a, H>, Error> {
        let found = self.table.records.find_thread(self.record, tid.0);
        Ok(Thread::new(self.table, found.ok_or(Error::NotFound)?.0))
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
        let found = self.table.records.find_group(self.record, pgid.0);
        Ok(Group::new(self.table, found.ok_or(Error::NotFound)?))
    }

    /// The session with this ID in this namespace.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn session(self, sid: Pid) -> Result<Session<'a, H>, Error> {
        let records = &self.table.records;
        let found = records
            .find_pid(self.record, sid.0)
            .and_then(|upid| upid.session.follow(records));
        Ok(Session::new(self.table, found.ok_or(Error::NotFound)?))
    }

    /// The processes visible in this namespace whose PID is at least `pid`, in PID order, as
    /// Linux's `next_tgid` finds them. To resume a listing, pass the last PID listed plus one.
    /// Threads that are not leaders add nothing to the cost.
    pub fn processes_from(self, pid: Pid) -> impl Iterator<Item = Process<'a, H>> + use<'a, H> {
        let mut from = pid.0;
        core::iter::from_fn(move || {
            let (number, process, _) = self.table.records.next_process(self.record, from)?;
            from = number + 1;
            Some(Process::new(self.table, process))
        })
    }
}
