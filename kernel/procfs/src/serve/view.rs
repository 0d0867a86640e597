//! What a procfs is a function of.

use crate::{
    Cpu, Error, Fields, IpcKind, IpcObject, Machine, Pid, Place, Profile, Sink, Slab, Subject, Tid,
};

/// One thread, by the reader's numbers. A process goes by its leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskId {
    /// Its process.
    pub pid: Pid,
    /// Itself.
    pub tid: Tid,
    /// Tells it from others that have had or will have its number. A leader's must outlast an `exec` by
    /// another thread.
    pub serial: u64,
}

impl TaskId {
    /// Whether it has its process's number.
    pub const fn is_leader(self) -> bool {
        self.pid.0 == self.tid.0
    }
}

/// The tasks that one reader can see. Each method may lock and unlock for itself: no callback calls another.
pub trait Tasks {
    /// The thread with this number.
    fn find(&self, tid: Tid) -> Option<TaskId>;

    /// Visits the leaders by rising PID, from the first that is at least `from`, until `visit` returns false.
    fn processes(&self, from: Pid, visit: &mut dyn FnMut(TaskId) -> bool);

    /// The same for the threads of `member`'s process, each with its *place*. Places rise in the order of
    /// creation, from the leader's, which is 0. They lie below 2^40, and none is used twice.
    fn threads(&self, member: TaskId, from_place: u64, visit: &mut dyn FnMut(u64, TaskId) -> bool);

    /// Shows the task once, with at least `fields`, unless it has gone. For [`Subject::Process`] the times
    /// are its process's totals.
    fn describe(
        &self,
        task: TaskId,
        subject: Subject,
        fields: Fields,
        show: &mut dyn FnMut(&Profile<'_>),
    );

    /// The reader itself, for `self` and `thread-self`.
    fn reader(&self) -> Option<TaskId> {
        None
    }
}

/// What sort of thing a node is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link, whose contents are its target.
    Link,
}

/// An entry of the host's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Extra {
    /// Whatever the host knows it by.
    pub id: u64,
    /// What it is.
    pub kind: Kind,
    /// Its nine bits of permission.
    pub mode: u16,
    /// Its inode number, if the host has chosen one.
    pub inode: Option<u64>,
}

impl Extra {
    /// It belongs to its task's user, or to root.
    pub const fn new(id: u64, kind: Kind, mode: u16) -> Self {
        Self {
            id,
            kind,
            mode,
            inode: None,
        }
    }

    /// With this inode number, from 2 up, as the targets of `ns` links have. It is then one node wherever it is found,
    /// and belongs to no task.
    pub const fn with_inode(self, inode: u64) -> Self {
        Self {
            inode: Some(inode),
            ..self
        }
    }
}

/// All that a procfs shows beside its tasks. Where an entry lies within a task's directory, `task` is that one.
#[allow(unused_variables)]
pub trait Facts {
    /// The size of a page.
    fn page_bytes(&self) -> usize {
        4_096
    }

    /// For the small files at the root.
    fn machine(&self) -> Machine<'_> {
        Machine::default()
    }

    /// Visits each CPU. Stock tools need at least one.
    fn cpus(&self, visit: &mut dyn FnMut(&Cpu<'_>)) {
        visit(&Cpu::default());
    }

    /// Visits each cache of objects.
    fn slabs(&self, visit: &mut dyn FnMut(&Slab<'_>)) {}

    /// Visits each System V object of a kind in the reader's namespace.
    fn ipc_objects(&self, kind: IpcKind, visit: &mut dyn FnMut(&IpcObject)) {}

    /// The host's entry with this name in a directory. It takes the place of any built-in file or link.
    fn find_extra(&self, directory: Place, task: Option<TaskId>, name: &[u8]) -> Option<Extra> {
        None
    }

    /// Visits the host's entries in a directory, each with its position and name, from the first whose
    /// position is at least `from`, until `visit` returns false. Positions rise, and stay with their entries.
    /// In the root and in `task`, those from 960 on are not listed.
    fn list_extras(
        &self,
        directory: Place,
        task: Option<TaskId>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
    }

    /// Writes the contents of one.
    ///
    /// # Errors
    /// Whatever the reader is to get.
    fn read_extra(&self, id: u64, task: Option<TaskId>, out: &mut dyn Sink) -> Result<(), Error> {
        Err(Error::NotFound)
    }
}
