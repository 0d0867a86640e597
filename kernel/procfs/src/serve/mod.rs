//! The file system: looking up names, listing directories and reading files.

mod cursor;
mod list;
mod lookup;
mod node;
mod optional;
mod read;
mod view;
mod write;

use core::fmt;

pub use cursor::Cursor;
pub use list::Entry;
pub use lookup::Attributes;
pub use node::{Directory, Node};
pub use optional::{Access, Link, Optional};
pub use view::{Extra, Kind, SystemInfo, TaskId, Tasks};
pub use write::NewSetting;

/// Where threads appear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Only in `PID/task`, as on Linux. Listing the root visits no thread.
    #[default]
    Linux,
    /// Also in the root directory, as `.TID` after their leader. A leader's `stat` then ends with
    /// four more values: the `utime`, `stime`, `cutime` and `cstime` of the whole process.
    ///
    /// This is the layout of Ingo Molnar's patch of 2003: see `docs/experiments.md`. procps and
    /// `throng ps --proc DIR` read both layouts.
    ///
    /// In this layout, a directory offset in the root holds both a PID and a thread's position in
    /// its process. The offset needs 64 bits, and PIDs above 8,388,606 do not fit, so they are not
    /// listed.
    Dotted,
}

/// A procfs, as one reader sees it. It has no state, and allocates nothing.
///
/// `V` is the view: the host's type that supplies the data, through [`Tasks`] and [`SystemInfo`].
/// Each method makes at most a few calls to the view, plus a few for each directory entry that it
/// produces. Its cost therefore depends on the number of tasks only if the view's methods do.
#[derive(Clone, Copy, Debug)]
pub struct Procfs<V> {
    view: V,
    layout: Layout,
}

impl<V: Tasks + SystemInfo> Procfs<V> {
    /// Creates a procfs over `view`, with Linux's layout.
    pub const fn new(view: V) -> Self {
        Self {
            view,
            layout: Layout::Linux,
        }
    }

    /// Sets the layout.
    pub fn with_layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Its layout.
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// The view that it serves.
    pub const fn view(&self) -> &V {
        &self.view
    }

    /// Which directory `node` is. Fails if it is not a directory, or if its task no longer exists.
    fn directory_of(&self, node: Node) -> Result<Directory, Error> {
        let directory = node.directory().ok_or(Error::NotADirectory)?;
        self.task_exists(node)
            .then_some(directory)
            .ok_or(Error::NotFound)
    }

    /// Whether the node's task still exists. It is true for a node that belongs to no task.
    fn task_exists(&self, node: Node) -> bool {
        node.task()
            .is_none_or(|task| self.view.find(task.tid) == Some(task))
    }
}

/// Why a node cannot be found, listed, read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// `ENOENT`: no entry has that name. Looking up in a directory, listing it, or asking for any
    /// node's attributes also gives this error once the node's task no longer exists.
    NotFound,
    /// `ESRCH`: the file or link that is being read belongs to a task that no longer exists.
    Gone,
    /// `EACCES`: the host forbids it.
    Denied,
    /// `ENOTDIR`: the node is not a directory.
    NotADirectory,
    /// `EISDIR`: the node is a directory.
    IsADirectory,
    /// Any other errno, which the host chose.
    Host(i32),
    /// `EINVAL`: what was written is malformed or out of range.
    Invalid,
}

impl Error {
    /// The errno value on Linux, as a positive number.
    pub const fn errno(self) -> i32 {
        match self {
            Self::NotFound => 2,
            Self::Gone => 3,
            Self::Denied => 13,
            Self::NotADirectory => 20,
            Self::IsADirectory => 21,
            Self::Invalid => 22,
            Self::Host(errno) => errno,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotFound => "no such file or directory",
            Self::Gone => "the task has gone",
            Self::Denied => "permission denied",
            Self::NotADirectory => "not a directory",
            Self::IsADirectory => "is a directory",
            Self::Invalid => "invalid value",
            Self::Host(_) => "the host could not read it",
        })
    }
}

impl core::error::Error for Error {}
