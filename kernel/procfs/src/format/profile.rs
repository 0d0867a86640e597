//! A task's files.

use super::Sink;
use crate::{Pid, State, Task, Tid};

const SIGCHLD: i32 = 17;

/// A task's numbers in one PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Numbers {
    /// Its process.
    pub pid: Pid,
    /// Itself.
    pub tid: Tid,
    /// Its process group.
    pub process_group: Pid,
    /// Its session.
    pub session: Pid,
}

/// A record, with what its files show beyond what a record keeps. What neither has is written as 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile<'a> {
    /// The record. Its `fields` are not consulted.
    pub task: Task<'a>,
    /// The thread that traces it, or 0.
    pub tracer: Tid,
    /// What its parent is sent when it exits. -1 for a thread that is not a leader.
    pub exit_signal: i32,
    /// Once it has exited, the status that `wait4` would store.
    pub exit_status: i32,
    /// Its numbers in each PID namespace below the reader's, down to its own. If there are none, the
    /// record's inner IDs stand for them.
    pub nesting: &'a [Numbers],
}

impl<'a> From<Task<'a>> for Profile<'a> {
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

impl Profile<'_> {
    /// `comm`.
    pub fn write_comm(&self, out: &mut dyn Sink) {
        out.put(self.task.name);
        out.put(b"\n");
    }

    /// `cgroup`. A task with none is in the root of the unified hierarchy.
    pub fn write_cgroup(&self, out: &mut dyn Sink) {
        let lines = self
            .task
            .cgroup
            .strip_suffix(b"\n")
            .unwrap_or(self.task.cgroup);
        out.put(if lines.is_empty() { b"0::/" } else { lines });
        out.put(b"\n");
    }

    /// `wchan`.
    pub fn write_wchan(&self, out: &mut dyn Sink) {
        out.put(if self.task.wchan.is_empty() {
            b"0"
        } else {
            self.task.wchan
        });
    }
}

pub(crate) fn pages(kib: u64, page_bytes: usize) -> u64 {
    kib / (page_bytes as u64 / 1024).max(1)
}

pub(crate) fn put_all(out: &mut dyn Sink, numbers: &[u64]) {
    numbers.iter().for_each(|number| write!(out, " {number}"));
}

/// A record that was given no state must still parse.
pub(crate) fn letter(State(letter): State) -> char {
    if letter.is_ascii_alphabetic() {
        letter.into()
    } else {
        'R'
    }
}
