//! The peer, "skip and sum": a model of how Linux showed one process's threads before 2003. The threads
//! are in one list, and every read of a directory walks from the head of that list to the current
//! offset. A process's CPU time is summed over its threads each time it is read. The text is formatted
//! by throng's own code.

use std::hint::black_box;

use throng_kernel::procfs::{
    Fields, Pid, Subject, SystemInfo, Task, TaskId, TaskInfo, Tasks, Ticks, Tid,
};

/// The CPU time of each thread. A thread's TID is its index plus one.
pub struct List(pub Vec<Ticks>);

fn id(index: usize) -> TaskId {
    TaskId {
        pid: Pid(1),
        tid: Tid(index as u32 + 1),
        serial: 0,
    }
}

impl List {
    /// Every thread, in order. `black_box` stops the compiler from jumping straight to an offset.
    fn walk(&self) -> impl Iterator<Item = TaskId> {
        self.0
            .iter()
            .enumerate()
            .map(|(index, _)| black_box(id(index)))
    }
}

impl Tasks for List {
    fn find(&self, tid: Tid) -> Option<TaskId> {
        (1..=self.0.len())
            .contains(&(tid.0 as usize))
            .then(|| id(tid.0 as usize - 1))
    }

    fn processes(&self, from: Pid, visit: &mut dyn FnMut(TaskId) -> bool) {
        self.walk()
            .all(|task| !task.is_leader() || task.pid < from || visit(task));
    }

    fn threads(&self, _: TaskId, from_sequence: u64, visit: &mut dyn FnMut(u64, TaskId) -> bool) {
        (0..)
            .zip(self.walk())
            .all(|(sequence, task)| sequence < from_sequence || visit(sequence, task));
    }

    fn describe(
        &self,
        id: TaskId,
        subject: Subject,
        _: Fields,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        let mut task = Task::default();
        (task.pid, task.tid, task.name, task.threads) =
            (id.pid, id.tid, b"crowd", self.0.len() as u32);
        task.cpu.user = match subject {
            Subject::Process => Ticks(self.0.iter().map(|ticks| ticks.0).sum()),
            Subject::Thread => self.0[id.tid.0 as usize - 1],
        };
        show(&task.into());
    }
}

impl SystemInfo for List {}
