//! From a name to a node, and what `stat(2)` says of it.

use super::node::{RootFile, What, built_in};
use crate::{Error, Facts, Fields, Kind, Layout, Node, Place, Procfs, Subject, TaskId, Tasks, Tid};

/// What `stat(2)` is to say of a node. As on Linux, its size is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// What it is.
    pub kind: Kind,
    /// Its nine bits of permission, which the host enforces.
    pub mode: u16,
    /// Its task's effective user, or root.
    pub uid: u32,
    /// Its task's effective group, or root's.
    pub gid: u32,
    /// For `PID/task`, two more than its threads. For other directories 1, which says that they are not counted.
    pub links: u32,
}

/// A number has one spelling: `007` and `+7` name nothing.
fn number(name: &[u8]) -> Option<Tid> {
    matches!(name.first(), Some(b'1'..=b'9'))
        .then(|| str::from_utf8(name).ok()?.parse().ok().map(Tid))?
}

impl<V: Tasks + Facts> Procfs<V> {
    /// The entry of `directory` with this name. `.` and `..` are for the host's VFS. As on Linux, any
    /// thread's number is found at the root, though only leaders are listed there.
    ///
    /// # Errors
    /// [`Error::NotFound`] or [`Error::NotADirectory`].
    pub fn look_up(&self, directory: Node, name: &[u8]) -> Result<Node, Error> {
        let place = self.enter(directory)?;
        let task = |name, subject, is_here: &dyn Fn(TaskId) -> bool| {
            number(name)
                .and_then(|tid| self.view.find(tid))
                .filter(|&task| is_here(task))
                .map(|task| Node::of(task, subject))
        };
        let numbered = match (place, name, directory.task()) {
            (Place::Root, [b'.', digits @ ..], _) if self.layout == Layout::Dotted => {
                task(digits, Subject::Thread, &|task| !task.is_leader())
            }
            (Place::Root, ..) => task(name, Subject::Process, &|_| true),
            (Place::Threads, _, Some(member)) => {
                task(name, Subject::Thread, &|task| task.pid == member.pid)
            }
            _ => None,
        };
        numbered
            .or_else(|| self.named(directory, place, name))
            .ok_or(Error::NotFound)
    }

    /// The node at a path from the root, such as `self/stat`. It follows `self` and `thread-self`, and no other
    /// link, wherever more of the path follows them.
    ///
    /// # Errors
    /// As for [`look_up`](Self::look_up).
    pub fn resolve(&self, path: &[u8]) -> Result<Node, Error> {
        path.split(|&byte| byte == b'/')
            .filter(|name| !matches!(name, [] | [b'.']))
            .try_fold(Node::ROOT, |mut node, name| {
                if let What::Reader(subject) = node.what {
                    let reader = self.view.reader().ok_or(Error::NotFound)?;
                    let task = if subject == Subject::Thread {
                        Some(reader)
                    } else {
                        self.view.find(Tid(reader.pid.0))
                    };
                    node = Node::of(task.ok_or(Error::NotFound)?, subject);
                }
                self.look_up(node, name)
            })
    }

    /// For `stat(2)`.
    ///
    /// # Errors
    /// [`Error::NotFound`] once its task has gone.
    pub fn attributes(&self, node: Node) -> Result<Attributes, Error> {
        let mode = match node.what {
            What::Extra(extra) => extra.mode & 0o777,
            What::OfMachine(RootFile::SlabInfo) => 0o400,
            What::OfMachine(_) | What::OfTask(_) => 0o444,
            What::Directory(_) => 0o555,
            What::Reader(_) => 0o777,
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
            &mut |profile| {
                let links = if node.place() == Some(Place::Threads) {
                    profile.task.threads.saturating_add(2)
                } else {
                    1
                };
                found = Some(Attributes {
                    uid: profile.task.user.effective,
                    gid: profile.task.group.effective,
                    links,
                    ..plain
                });
            },
        );
        found.ok_or(Error::NotFound)
    }

    pub(super) fn named(&self, directory: Node, place: Place, name: &[u8]) -> Option<Node> {
        let own = built_in(place)
            .iter()
            .find(|(own, _)| own.as_bytes() == name)
            .map(|&(_, what)| what);
        let extra = || {
            self.view
                .find_extra(place, directory.task(), name)
                .map(What::Extra)
        };
        let what = if let Some(What::Directory(_)) = own {
            own
        } else {
            extra().or(own)
        };
        what.map(|what| directory.child(what))
    }
}
