//! Walks over lists that can be paused, so that a lock can be dropped between their steps.
//!
//! A walk visits each record that is in the list from its start to its end exactly once. It remembers the
//! next record and the last. If both have left the list, it starts again, and skips those that it has visited.

use crate::records::{ProcessRecord, Records, ThreadRecord, WaitLink};
use crate::store::Key;

/// The result of one step of a walk.
#[derive(Debug)]
pub enum Step<T> {
    /// It reached this.
    Item(T),
    /// It made progress, but has nothing to show yet.
    Skipped,
    /// It has ended.
    Done,
}

impl<T> Step<T> {
    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Step<U> {
        match self {
            Self::Item(item) => Step::Item(convert(item)),
            Self::Skipped => Step::Skipped,
            Self::Done => Step::Done,
        }
    }
}

/// A position in a list whose records have ascending serial numbers, from 1 up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    /// The next record and the one before it, each with its serial number.
    next: Option<(Key, u64)>,
    last: Option<(Key, u64)>,
    /// The serial number of the last one visited.
    visited: u64,
    is_done: bool,
}

impl Position {
    /// `find` gives the record with a key, if that is still in the list.
    pub(crate) fn step<'r, R>(
        &mut self,
        first: Option<&'r R>,
        find: impl Fn(Key) -> Option<&'r R>,
        after: impl FnOnce(&'r R) -> Option<&'r R>,
        identify: impl Fn(&'r R) -> (Key, u64),
    ) -> Step<&'r R> {
        let find = |id: (Key, u64)| find(id.0).filter(|record| identify(record) == id);
        let next = [self.next, self.last].into_iter().flatten().find_map(find);
        let Some(record) = next.or(first).filter(|_| !self.is_done) else {
            return Step::Done;
        };
        self.last = Some(identify(record));
        self.next = after(record).map(&identify);
        self.is_done = self.next.is_none();
        match identify(record).1 {
            serial if serial <= self.visited => Step::Skipped,
            serial => {
                self.visited = serial;
                Step::Item(record)
            }
        }
    }
}

/// A position among the children of all of a process's threads.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChildWalk {
    /// The sequence number of the thread.
    sequence: u64,
    position: Position,
}

impl Records {
    /// The oldest thread of a process whose sequence number is at least this.
    pub(crate) fn thread_from<'r>(
        &'r self,
        process: &ProcessRecord,
        sequence: u64,
    ) -> Option<&'r ThreadRecord> {
        match sequence {
            0 => process.leader.follow(self),
            _ => (process.threads).first_from(self, |thread| thread.sequence.get() < sequence),
        }
    }

    /// Steps to a thread's next child.
    pub(crate) fn next_child_of<'r>(
        &'r self,
        thread: &'r ThreadRecord,
        position: &mut Position,
    ) -> Step<&'r ProcessRecord> {
        let child = |link: &WaitLink| self.watched(link).process;
        position.step(
            thread.children.first.follow(self).map(child),
            |key| (self.processes.find(key).ok()).filter(|it| it.parent_link.watcher.is(thread)),
            |it| thread.children.after(self, &it.parent_link).map(child),
            |it| (it.header.key(), it.parent_link.serial.get()),
        )
    }

    /// Steps to a process's next child. One that moves to another thread meanwhile can be missed.
    pub(crate) fn next_child<'r>(
        &'r self,
        process: &ProcessRecord,
        walk: &mut ChildWalk,
    ) -> Step<&'r ProcessRecord> {
        let Some(thread) = self.thread_from(process, walk.sequence) else {
            return Step::Done;
        };
        if thread.sequence.get() != walk.sequence {
            (walk.sequence, walk.position) = (thread.sequence.get(), Position::default());
        }
        match self.next_child_of(thread, &mut walk.position) {
            Step::Done => {
                (walk.sequence, walk.position) = (walk.sequence + 1, Position::default());
                Step::Skipped
            }
            step => step,
        }
    }
}
