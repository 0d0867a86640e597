//! The entries that a procfs has only if its view supplies their data, and the directories `fd` and `ns`.

use super::node::{MachineFile, NodeType, Setting, TaskFile};
use crate::{
    Cursor, Directory, Entry, Error, NamespaceName, Node, Procfs, RangeSink, Sink, SystemInfo,
    TaskId, Tasks,
};

bitflags::bitflags! {
    /// The parts of a procfs that need more of a view than [`Tasks`] and the defaults of [`SystemInfo`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Optional: u32 {
        /// Each task's `exe`, `cwd` and `root`, from [`SystemInfo::link`].
        const PATHS = 1;
        /// Each task's `fd`, from [`SystemInfo::descriptors`] and [`SystemInfo::link`].
        const DESCRIPTORS = 1 << 1;
        /// Each task's `ns`, from [`SystemInfo::link`].
        const NAMESPACES = 1 << 2;
        /// Each task's `maps`, from [`SystemInfo::mappings`].
        const MAPPINGS = 1 << 3;
        /// Each task's `mounts`, from [`SystemInfo::mounts`], and a link to the reader's.
        const MOUNTS = 1 << 4;
        /// Writes to `sys/kernel`, which go to [`SystemInfo::set`], and `ns_last_pid` there.
        const SETTINGS = 1 << 5;
    }
}

/// One of a task's links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Link {
    /// `exe`.
    Executable,
    /// `cwd`.
    WorkingDirectory,
    /// `root`.
    Root,
    /// `fd/N`.
    Descriptor(u32),
    /// `ns/NAME`.
    Namespace(NamespaceName),
}

/// What a descriptor was opened for. Its link's mode shows this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// `O_PATH`.
    Neither,
    /// `O_RDONLY`.
    Read,
    /// `O_WRONLY`.
    Write,
    /// `O_RDWR`.
    ReadWrite,
}

impl NodeType {
    /// What a view must supply for there to be such a built-in entry.
    pub(super) fn needs(self) -> Optional {
        match self {
            Self::Link(_) => Optional::PATHS,
            Self::Directory(Directory::Descriptors) => Optional::DESCRIPTORS,
            Self::Directory(Directory::Namespaces) => Optional::NAMESPACES,
            Self::OfTask(TaskFile::Maps) => Optional::MAPPINGS,
            Self::OfTask(TaskFile::Mounts) | Self::MountsLink => Optional::MOUNTS,
            Self::OfMachine(MachineFile::Setting(Setting::LastPid)) => Optional::SETTINGS,
            _ => Optional::empty(),
        }
    }
}

impl<V: Tasks + SystemInfo> Procfs<V> {
    /// What a descriptor was opened for.
    pub(super) fn access(&self, task: TaskId, descriptor: u32) -> Result<Access, Error> {
        let mut found = None;
        self.view
            .descriptors(task, descriptor, &mut |number, access| {
                found = (number == descriptor).then_some(access);
                false
            })?;
        found.ok_or(Error::NotFound)
    }

    /// Whether `ns` has an entry. As on Linux, it is there even for a reader who may not follow it, and so are
    /// those for children.
    fn has_namespace(&self, task: TaskId, name: NamespaceName) -> bool {
        let name = match name {
            NamespaceName::PidForChildren => NamespaceName::Pid,
            NamespaceName::TimeForChildren => NamespaceName::Time,
            _ => name,
        };
        self.view.link(task, Link::Namespace(name), &mut |_| {}) != Err(Error::NotFound)
    }

    /// Finds an entry of `fd` or `ns`.
    pub(super) fn find_link(
        &self,
        task: TaskId,
        directory: Directory,
        name: &[u8],
    ) -> Result<Link, Error> {
        if directory == Directory::Namespaces {
            let found = NamespaceName::ALL
                .into_iter()
                .find(|it| it.1.as_bytes() == name);
            return (found
                .filter(|it| self.has_namespace(task, it.0))
                .map(|it| Link::Namespace(it.0)))
            .ok_or(Error::NotFound);
        }
        let number = if name == b"0" {
            Some(0)
        } else {
            super::lookup::parse_id(name).map(|it| it.0)
        };
        let number = number.ok_or(Error::NotFound)?;
        self.access(task, number).map(|_| Link::Descriptor(number))
    }

    /// Lists the links of `fd` or `ns`.
    pub(super) fn list_links(
        &self,
        directory: Node,
        task: TaskId,
        cursor: &mut Cursor,
        emit: &mut dyn FnMut(Entry<'_>) -> bool,
    ) -> Result<(), Error> {
        let Ok(from) = u32::try_from(cursor.next_number()) else {
            return Ok(());
        };
        let mut offer = |number: u32, name: &[u8], link| {
            let node = directory.child(NodeType::Link(link));
            cursor.offer(number.into(), |next| emit(Entry { name, node, next }))
        };
        if directory.directory() == Some(Directory::Namespaces) {
            let all = (0..).zip(NamespaceName::ALL).skip(from as usize);
            (all.filter(|(_, it)| self.has_namespace(task, it.0)))
                .all(|(number, (it, name))| offer(number, name.as_bytes(), Link::Namespace(it)));
            return Ok(());
        }
        self.view.descriptors(task, from, &mut |number, _| {
            let mut buffer = [0; 10];
            let mut name = RangeSink::new(0, &mut buffer);
            write!(name, "{number}");
            offer(number, name.bytes(), Link::Descriptor(number))
        })
    }
}
