//! `/proc` itself: looking up, listing and reading.

mod cursor;
mod list;
mod look_up;
mod node;
mod read;
mod view;

use core::fmt;

pub use cursor::Cursor;
pub use list::Entry;
pub use look_up::Attributes;
pub use node::{Node, Place};
pub use view::{Extra, Facts, Kind, TaskId, Tasks};

/// Where threads appear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// In `PID/task` alone, as on Linux. Listing the root visits no thread.
    #[default]
    Linux,
    /// Also at the root, as `.TID` after their leader, whose `stat` ends with the process's four totals.
    /// The root's offsets then need 64 bits, and it lists no PID above 8,388,606.
    Dotted,
}

/// A procfs, as one reader sees it. It has no state, and allocates nothing.
///
/// Each method costs a few calls of the view, and one more for each entry or row that it gives.
#[derive(Clone, Copy, Debug)]
pub struct Procfs<V> {
    view: V,
    layout: Layout,
}

impl<V: Tasks + Facts> Procfs<V> {
    /// With Linux's layout.
    pub const fn new(view: V) -> Self {
        Self {
            view,
            layout: Layout::Linux,
        }
    }

    /// With another.
    pub fn with_layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Which it has.
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// What it shows.
    pub const fn view(&self) -> &V {
        &self.view
    }

    /// The directory's place, if it is one and its task has not gone.
    fn enter(&self, directory: Node) -> Result<Place, Error> {
        let place = directory.place().ok_or(Error::NotADirectory)?;
        self.is_present(directory)
            .then_some(place)
            .ok_or(Error::NotFound)
    }

    fn is_present(&self, node: Node) -> bool {
        node.task()
            .is_none_or(|task| self.view.find(task.tid) == Some(task))
    }
}

/// Why a node cannot be found, listed or read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// No entry has that name, or the directory's task has gone.
    NotFound,
    /// The file's task has gone.
    Gone,
    /// The host forbids it.
    Denied,
    /// It is not a directory.
    NotADirectory,
    /// It is a directory.
    IsADirectory,
    /// Any other errno of the host's.
    Host(i32),
}

impl Error {
    /// Linux's number for it, which is positive.
    pub const fn errno(self) -> i32 {
        match self {
            Self::NotFound => 2,
            Self::Gone => 3,
            Self::Denied => 13,
            Self::NotADirectory => 20,
            Self::IsADirectory => 21,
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
            Self::Host(_) => "the host could not read it",
        })
    }
}

impl core::error::Error for Error {}
