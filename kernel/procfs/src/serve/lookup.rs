//! Looking up names and paths, and a node's attributes for `stat(2)`.

use super::node::{MachineFile, NodeType, built_in};
use crate::{
    Access, Directory, Error, Fields, Kind, Layout, Link, Node, Optional, Procfs, Subject,
    SystemInfo, TaskId, Tasks, Tid,
};

/// What `stat(2)` should report for a node. As on Linux, the size is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// The file type.
    pub kind: Kind,
    /// The permission bits, which the host must enforce.
    pub mode: u16,
    /// The effective user ID of its task, or 0 if it belongs to no task.
    pub uid: u32,
    /// The effective group ID of its task, or 0 if it belongs to no task.
    pub gid: u32,
    /// The link count. For `PID/task` it is the number of threads plus two. Otherwise it is 1,
    /// which tells tools such as `find` that subdirectories are not counted.
    pub links: u32,
}

/// Parses a name as an ID. As with Linux's `name_to_int`, `007` and `+7` are not IDs.
pub(super) fn parse_id(name: &[u8]) -> Option<Tid> {
    matches!(name.first(), Some(b'1'..=b'9'))
        .then(|| str::from_utf8(name).ok()?.parse().ok().map(Tid))?
}

impl<V: Tasks + SystemInfo> Procfs<V> {
    /// Finds the entry of `directory` with this name. The host's VFS must handle `.` and `..`. As
    /// with Linux's `proc_pid_lookup`, any TID is found in the root, though only leaders are listed
    /// there.
    ///
    /// # Errors
    /// [`Error::NotFound`] or [`Error::NotADirectory`].
    pub fn look_up(&self, directory: Node, name: &[u8]) -> Result<Node, Error> {
        let which = self.directory_of(directory)?;
        let task = |name, subject, is_here: &dyn Fn(TaskId) -> bool| {
            parse_id(name)
                .and_then(|tid| self.view.find(tid))
                .filter(|&task| is_here(task))
                .map(|task| Node::task_directory(task, subject))
        };
        let numbered = match (which, name, directory.task()) {
            (Directory::Root, [b'.', digits @ ..], _) if self.layout == Layout::Dotted => {
                task(digits, Subject::Thread, &|task| !task.is_leader())
            }
            (Directory::Root, ..) => task(name, Subject::Process, &|_| true),
            (Directory::Threads, _, Some(member)) => {
                task(name, Subject::Thread, &|task| task.pid == member.pid)
            }
            (Directory::Descriptors | Directory::Namespaces, _, Some(task)) => {
                return (self.find_link(task, which, name))
                    .map(|link| directory.child(NodeType::Link(link)));
            }
            _ => None,
        };
        numbered
            .or_else(|| self.find_named(directory, which, name))
            .ok_or(Error::NotFound)
    }

    /// Finds the node at a path from the root, such as `self/stat`. It follows `self` and
    /// `thread-self` unless they end the path, and follows no other link. It skips `.` and does not
    /// handle `..`.
    ///
    /// # Errors
    /// As for [`look_up`](Self::look_up).
    pub fn resolve(&self, path: &[u8]) -> Result<Node, Error> {
        path.split(|&byte| byte == b'/')
            .filter(|name| !matches!(name, [] | [b'.']))
            .try_fold(Node::ROOT, |mut node, name| {
                if let NodeType::SelfLink(subject) = node.node_type {
                    let reader = self.view.reader().ok_or(Error::NotFound)?;
                    let task = if subject == Subject::Thread {
                        Some(reader)
                    } else {
                        self.view.find(Tid(reader.pid.0))
                    };
                    node = Node::task_directory(task.ok_or(Error::NotFound)?, subject);
                }
                self.look_up(node, name)
            })
    }

    /// The node's attributes, for `stat(2)`.
    ///
    /// # Errors
    /// [`Error::NotFound`] if the node's task no longer exists.
    pub fn attributes(&self, node: Node) -> Result<Attributes, Error> {
        let mode = match node.node_type {
            NodeType::Extra(extra) => extra.mode & 0o777,
            NodeType::OfMachine(MachineFile::SlabInfo) => 0o400,
            NodeType::OfMachine(MachineFile::Setting(setting))
                if self.view.optional().contains(Optional::SETTINGS) =>
            {
                setting.mode()
            }
            NodeType::OfMachine(_) | NodeType::OfTask(_) => 0o444,
            NodeType::Directory(Directory::Descriptors) => 0o500,
            NodeType::Directory(Directory::Namespaces) => 0o511,
            NodeType::Directory(_) => 0o555,
            NodeType::Link(Link::Descriptor(number)) => {
                match node.task().map(|task| self.access(task, number)) {
                    Some(Ok(Access::Neither)) => 0,
                    Some(Ok(Access::Read)) => 0o500,
                    Some(Ok(Access::Write)) => 0o300,
                    Some(Ok(Access::ReadWrite)) => 0o700,
                    Some(Err(Error::Denied)) => return Err(Error::Denied),
                    _ => return Err(Error::NotFound),
                }
            }
            NodeType::SelfLink(_) | NodeType::Link(_) | NodeType::MountsLink => 0o777,
        };
        let plain = Attributes {
            kind: node.kind(),
            mode,
            uid: 0,
            gid: 0,
            links: 1,
        };
        let Some((task, subject)) = node.owner else {
            return Ok(plain);
        };
        let mut found = None;
        self.view.describe(
            task,
            subject,
            Fields::CREDENTIALS | Fields::THREAD_COUNT,
            &mut |info| {
                let links = if node.directory() == Some(Directory::Threads) {
                    info.task.threads.saturating_add(2)
                } else {
                    1
                };
                found = Some(Attributes {
                    uid: info.task.user.effective,
                    gid: info.task.group.effective,
                    links,
                    ..plain
                });
            },
        );
        found.ok_or(Error::NotFound)
    }

    pub(super) fn find_built_in(&self, which: Directory, name: &[u8]) -> Option<NodeType> {
        let &(_, node_type) = built_in(which).iter().find(|it| it.0.as_bytes() == name)?;
        (self.view.optional().contains(node_type.needs())).then_some(node_type)
    }

    /// Finds an entry that is not a task's directory. An extra replaces a built-in file or link of
    /// the same name, but not a built-in directory that every procfs has.
    pub(super) fn find_named(
        &self,
        directory: Node,
        which: Directory,
        name: &[u8],
    ) -> Option<Node> {
        let built_in_entry = self.find_built_in(which, name);
        let extra = || {
            self.view
                .find_extra(which, directory.task(), name)
                .map(NodeType::Extra)
        };
        let node_type = if built_in_entry
            .is_some_and(|it| matches!(it, NodeType::Directory(_)) && it.needs().is_empty())
        {
            built_in_entry
        } else {
            extra().or(built_in_entry)
        };
        node_type.map(|node_type| directory.child(node_type))
    }
}
