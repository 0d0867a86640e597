//! What goes on while the task table, or one IPC object, is locked.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use throng_kernel::ipc::flags::SEM_UNDO;
use throng_kernel::ipc::{Key, Kind};
use throng_kernel::procfs::{Pid, Tasks, Ticks};

use crate::stage::*;

#[test]
fn getpid_ticks_and_ipc_need_neither_the_table_nor_another_object() {
    let stage = &Stage::new();
    let (busy, set, segment, task, waiter) = (
        stage.set(1),
        stage.set(0),
        stage.segment(1),
        stage.child(),
        stage.child(),
    );
    assert!(stage.add(&stage.init, busy, -1, SEM_UNDO).is_ok());
    let work = || {
        task.charge_user(Ticks(1));
        let queue = stage.msgget(&task, Key(1), 0o1600).unwrap();
        assert!(
            stage.add(&waiter, set, -1, SEM_UNDO).unwrap().is_pending()
                && stage.add(&task, set, 1, 0).is_ok()
                && waiter.data().take_wake()
        );
        assert!(
            stage.msgsnd(&task, queue, 1, b"", 0).is_ok() && stage.sem_state(&task, set, 0).is_ok()
        );
        stage
            .attach(&task, segment, 4_096)
            .and_then(|address| stage.shmdt(&task, address, drop))
            .unwrap();
        task.getpid()
    };
    let mut finished = None;
    thread::scope(|scope| {
        let (done, result) = mpsc::channel();
        // Each callback runs under a lock.
        stage.procfs(None).view().processes(Pid(0), &mut |_| {
            let hold = |_, _| {
                let done = done.clone();
                scope.spawn(move || done.send(work()));
                finished = result.recv_timeout(Duration::from_secs(30)).ok();
            };
            stage
                .ipc(&stage.init, |ipc| ipc.bonds(Kind::Set, busy, hold))
                .is_err()
        });
    });
    assert_eq!(finished, Some(task.getpid()));
}
