//! A naive reader of `/proc`, to check throng's readers against.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Namespace;

/// A thread, as the namespace's `/proc` numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    /// Its process ID.
    pub pid: u32,
    /// Its thread ID.
    pub tid: u32,
}

impl Task {
    /// Its directory in `/proc`.
    pub fn path(self) -> PathBuf {
        format!("/proc/{}/task/{}", self.pid, self.tid).into()
    }

    /// Its state letter, or `None` if the thread no longer exists.
    pub fn state(self) -> Option<char> {
        state_in(&fs::read(self.path().join("stat")).ok()?)
    }
}

/// The state letter in the text of a `stat` file.
pub(crate) fn state_in(stat: &[u8]) -> Option<char> {
    let name_end = stat.iter().rposition(|&byte| byte == b')')?;
    stat.get(name_end + 2).map(|&letter| letter.into())
}

impl Namespace {
    /// Every process, in `/proc`'s order.
    pub fn processes(&self) -> Vec<u32> {
        numbered_entries("/proc")
    }

    /// Every thread, in `/proc`'s order.
    pub fn tasks(&self) -> Vec<Task> {
        let threads_of = |pid| {
            let tids = numbered_entries(format!("/proc/{pid}/task"));
            tids.into_iter().map(move |tid| Task { pid, tid })
        };
        self.processes().into_iter().flat_map(threads_of).collect()
    }
}

fn numbered_entries(directory: impl AsRef<Path>) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries
        .map_while(Result::ok)
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}
