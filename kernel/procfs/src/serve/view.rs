//! The two traits through which the host supplies the contents of a procfs.

use crate::{
    Access, Cpu, Directory, Error, Fields, IpcKind, IpcObject, Link, LinkTarget, Machine, Mapping,
    Mount, NewSetting, Optional, Pid, Sink, Slab, Subject, TaskInfo, Tid,
};

/// Identifies one thread, by its IDs in the reader's PID namespace. A process is identified by its
/// leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskId {
    /// The ID of its process.
    pub pid: Pid,
    /// Its thread ID.
    pub tid: Tid,
    /// Any number that distinguishes it from earlier and later tasks with the same TID. When
    /// another thread calls `execve` and becomes the leader, it must take over the old leader's
    /// serial, so that an open `/proc/PID` stays valid.
    pub serial: u64,
}

impl TaskId {
    /// Whether it is its process's leader.
    pub const fn is_leader(self) -> bool {
        self.pid.0 == self.tid.0
    }
}

/// The tasks that one reader can see. Each method may hold a lock while it runs its callback,
/// because [`Procfs`](crate::Procfs) never calls the view from within a callback.
pub trait Tasks {
    /// Finds the thread with this ID.
    fn find(&self, tid: Tid) -> Option<TaskId>;

    /// Visits the leaders in ascending order of PID, starting at the first whose PID is at least
    /// `from`, until `visit` returns false.
    fn processes(&self, from: Pid, visit: &mut dyn FnMut(TaskId) -> bool);

    /// Visits the threads of the process that the thread `member` belongs to.
    ///
    /// The view gives each thread a *sequence number*. The leader's is 0, and each new thread gets
    /// a higher one than any before it in the process. Sequence numbers become directory offsets,
    /// and must stay below 2^40.
    ///
    /// `visit` gets each thread with its sequence number, in ascending order, starting at the first
    /// whose number is at least `from_sequence`, until `visit` returns false.
    fn threads(
        &self,
        member: TaskId,
        from_sequence: u64,
        visit: &mut dyn FnMut(u64, TaskId) -> bool,
    );

    /// Calls `show` once with at least `fields` of the task, or not at all if the task no longer
    /// exists. A view that reuses TIDs must compare the [`serial`](TaskId::serial) here: no other
    /// check keeps an open file from showing a later task with the same TID. For
    /// [`Subject::Process`], the CPU times must be the totals of the whole process. `task` need not
    /// be the leader even then, because `/proc/TID` exists for every thread.
    fn describe(
        &self,
        task: TaskId,
        subject: Subject,
        fields: Fields,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    );

    /// The thread that is reading, which `self` and `thread-self` point to.
    fn reader(&self) -> Option<TaskId> {
        None
    }
}

/// The file type of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link, whose contents are its target.
    Link,
}

/// A file, link or directory, such as `exe` or `fd`, that the host adds to the built-in ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Extra {
    /// Any number by which the host recognises it.
    pub id: u64,
    /// The file type.
    pub kind: Kind,
    /// The permission bits.
    pub mode: u16,
    /// Its inode number, if the host has chosen one.
    pub inode: Option<u64>,
}

impl Extra {
    /// Creates an entry. Its owner is the effective user of the task that it belongs to, or root if
    /// it belongs to no task.
    pub const fn new(id: u64, kind: Kind, mode: u16) -> Self {
        Self {
            id,
            kind,
            mode,
            inode: None,
        }
    }

    /// Gives it a fixed inode number, which must be at least 2, because the root's is 1. This suits
    /// the targets of the links in `/proc/PID/ns`, which tools compare by inode number. The extra
    /// is then the same node in every directory that has it, and belongs to no task.
    pub const fn with_inode(self, inode: u64) -> Self {
        Self {
            inode: Some(inode),
            ..self
        }
    }
}

/// Everything in a procfs other than its tasks. Every method has a default.
///
/// In the methods for [extras](Extra), `task` is the task whose directory holds the entry, at any
/// depth, if there is one. An extra with a [fixed inode number](Extra::with_inode) belongs to no
/// task, so `task` is `None` when such an extra is read, and for the entries within it if it is a
/// directory.
#[allow(unused_variables)]
pub trait SystemInfo {
    /// The size of a page.
    fn page_bytes(&self) -> usize {
        4_096
    }

    /// The data for `stat`, `uptime`, `loadavg`, `meminfo` and `sys/kernel`.
    fn machine(&self) -> Machine<'_> {
        Machine::default()
    }

    /// Visits each CPU. Tools such as `top` need at least one.
    fn cpus(&self, visit: &mut dyn FnMut(&Cpu<'_>)) {
        visit(&Cpu::default());
    }

    /// Visits each slab cache, for `slabinfo`.
    fn slabs(&self, visit: &mut dyn FnMut(&Slab<'_>)) {}

    /// Visits each System V object of a kind in the reader's namespace.
    fn ipc_objects(&self, kind: IpcKind, visit: &mut dyn FnMut(&IpcObject)) {}

    /// Finds the extra with this name in a directory. It replaces any built-in file or link of that
    /// name.
    fn find_extra(&self, directory: Directory, task: Option<TaskId>, name: &[u8]) -> Option<Extra> {
        None
    }

    /// Visits the extras in a directory, starting at the first whose position is at least `from`,
    /// until `visit` returns false.
    ///
    /// `visit` gets each extra with its position and name. A position is a number that the host
    /// chooses, such as the descriptor for an entry of `fd`, and from which the directory offset is
    /// made. Positions must ascend, and an entry must keep its position. The offset is the
    /// position plus 64. In the root and in `PID/task`, positions from 960 on are not listed,
    /// because offsets from 1,024 on belong to tasks.
    fn list_extras(
        &self,
        directory: Directory,
        task: Option<TaskId>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
    }

    /// Writes the contents of the extra with this `id`, or its target if it is a link.
    ///
    /// # Errors
    /// Any error, which is passed on to the reader.
    fn read_extra(&self, id: u64, task: Option<TaskId>, out: &mut dyn Sink) -> Result<(), Error> {
        Err(Error::NotFound)
    }

    /// Takes a write to the extra with this `id`.
    ///
    /// # Errors
    /// Any error, which is passed on to the writer.
    fn write_extra(&self, id: u64, task: Option<TaskId>, text: &[u8]) -> Result<(), Error> {
        Err(Error::Denied)
    }

    /// Which optional entries there are. The methods below are called only for those.
    fn optional(&self) -> Optional {
        Optional::empty()
    }

    /// Passes `show` the target of one of a task's links.
    ///
    /// # Errors
    /// [`Error::Gone`] if the task no longer exists, [`Error::Denied`] if the reader may not look, or
    /// [`Error::NotFound`] if it has no such link. The first two hold for the next three methods too.
    fn link(
        &self,
        task: TaskId,
        link: Link,
        show: &mut dyn FnMut(LinkTarget<'_>),
    ) -> Result<(), Error> {
        Err(Error::NotFound)
    }

    /// Visits a task's open descriptors in ascending order, starting at `from`, until `visit` returns false.
    fn descriptors(
        &self,
        task: TaskId,
        from: u32,
        visit: &mut dyn FnMut(u32, Access) -> bool,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// Visits a task's mappings in ascending order.
    fn mappings(&self, task: TaskId, visit: &mut dyn FnMut(&Mapping<'_>)) -> Result<(), Error> {
        Ok(())
    }

    /// Visits the mounts that a task sees.
    fn mounts(&self, task: TaskId, visit: &mut dyn FnMut(&Mount<'_>)) -> Result<(), Error> {
        Ok(())
    }

    /// Changes a setting of `sys/kernel`.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a value that is out of range, or [`Error::Denied`].
    fn set(&self, setting: NewSetting<'_>) -> Result<(), Error> {
        Err(Error::Denied)
    }
}
