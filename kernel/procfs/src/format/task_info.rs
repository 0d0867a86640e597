//! What a task's files are printed from, and the formatters for `comm`, `cgroup` and `wchan`.

use super::Sink;
use crate::{Pid, State, Task, Tid};

const SIGCHLD: i32 = 17;

/// A task's IDs in one PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamespaceIds {
    /// The ID of its process.
    pub pid: Pid,
    /// Its thread ID.
    pub tid: Tid,
    /// The ID of its process group.
    pub process_group: Pid,
    /// The ID of its session.
    pub session: Pid,
}

/// All that a task's files are printed from: a [`Task`], and a few values that a `Task` has no
/// member for. Of the other values in those files, a few are derived, such as `VmPeak` from the
/// current size, and the rest are printed as 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskInfo<'a> {
    /// The task. [`Task::fields`] need not be set: the formatters use it only to tell empty
    /// capability sets from unknown ones.
    pub task: Task<'a>,
    /// The thread that traces it, or 0.
    pub tracer: Tid,
    /// The signal that its parent gets when it exits, or -1 for a thread that is not a leader.
    /// Converting from a [`Task`] sets it to `SIGCHLD` for a leader, and otherwise to -1.
    pub exit_signal: i32,
    /// Once it has exited, the status that `wait4` would store.
    pub exit_status: i32,
    /// Its IDs in each PID namespace below the reader's, down to its own. They are the columns
    /// after the first in the lines `NStgid`, `NSpid`, `NSpgid` and `NSsid` of `status`. If this is
    /// empty, the task's `inner_pid` and `inner_tid` give one such column, provided that they are
    /// set and differ from `pid` and `tid`.
    pub nesting: &'a [NamespaceIds],
}

impl<'a> From<Task<'a>> for TaskInfo<'a> {
    fn from(task: Task<'a>) -> Self {
        Self {
            task,
            exit_signal: if task.tid.0 == task.pid.0 {
                SIGCHLD
            } else {
                -1
            },
            ..Self::default()
        }
    }
}

impl TaskInfo<'_> {
    /// Writes `comm`.
    pub fn write_comm(&self, out: &mut dyn Sink) {
        out.put(self.task.name);
        out.put(b"\n");
    }

    /// Writes `cgroup`. A task with no cgroup lines is shown in the root of the unified hierarchy.
    pub fn write_cgroup(&self, out: &mut dyn Sink) {
        let lines = self
            .task
            .cgroup
            .strip_suffix(b"\n")
            .unwrap_or(self.task.cgroup);
        out.put(if lines.is_empty() { b"0::/" } else { lines });
        out.put(b"\n");
    }

    /// Writes `wchan`.
    pub fn write_wchan(&self, out: &mut dyn Sink) {
        out.put(if self.task.wchan.is_empty() {
            b"0"
        } else {
            self.task.wchan
        });
    }
}

/// Converts KiB to pages.
pub(crate) fn pages(kib: u64, page_bytes: usize) -> u64 {
    kib / (page_bytes as u64 / 1024).max(1)
}

/// Writes each number, with a space before it.
pub(crate) fn put_all(out: &mut dyn Sink, numbers: &[u64]) {
    numbers.iter().for_each(|number| write!(out, " {number}"));
}

/// The state's letter. An unset state prints as `R`, so that tools can still parse the file.
pub(crate) fn letter(State(letter): State) -> char {
    if letter.is_ascii_alphabetic() {
        letter.into()
    } else {
        'R'
    }
}
