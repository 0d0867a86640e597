//! Mounts a `/proc` that has one process of three threads, and lists it with procps's `ps`.
//!
//! It covers the real `/proc`, so run it as root in a private mount namespace:
//! `unshare --mount target/debug/examples/one_process`.

use std::process::Command;

use throng_mount::Mount;
use throng_mount::procfs::*;

/// Process 7, with threads 7, 8 and 9.
struct OneProcess;

impl Tasks for OneProcess {
    fn find(&self, tid: Tid) -> Option<TaskId> {
        let (pid, serial) = (Pid(7), 0);
        matches!(tid.0, 7..=9).then_some(TaskId { pid, tid, serial })
    }

    fn processes(&self, from: Pid, visit: &mut dyn FnMut(TaskId) -> bool) {
        self.find(Tid(7)).filter(|id| id.pid >= from).map(visit);
    }

    fn threads(&self, _: TaskId, from: u64, visit: &mut dyn FnMut(u64, TaskId) -> bool) {
        (from..3).all(|n| self.find(Tid(7 + n as u32)).is_some_and(|id| visit(n, id)));
    }

    fn describe(&self, id: TaskId, _: Subject, _: Fields, show: &mut dyn FnMut(&TaskInfo<'_>)) {
        let mut task = Task::default();
        (task.pid, task.tid, task.threads) = (id.pid, id.tid, 3);
        (task.name, task.state) = (b"server", State::SLEEPING);
        show(&task.into());
    }
}

impl SystemInfo for OneProcess {
    fn machine(&self) -> Machine<'_> {
        let mut machine = Machine::default();
        machine.memory.total_kib = 1 << 20;
        machine
    }
}

fn main() -> std::io::Result<()> {
    let _mount = Mount::new(Procfs::new(OneProcess), "/proc")?;
    let mut ps = Command::new("ps");
    ps.args(["-eLo", "pid,tid,nlwp,s,comm"]).status().map(drop)
}
