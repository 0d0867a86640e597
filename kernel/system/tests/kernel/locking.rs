//! Calls that must proceed while another IPC object is locked.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use throng_kernel::ipc::flags::SEM_UNDO;
use throng_kernel::ipc::{Key, Kind};
use throng_kernel::procfs::Ticks;

use crate::fixture::*;

#[test]
fn getpid_ticks_and_ipc_do_not_wait_for_another_object() {
    let kernel = &Fixture::new();
    let (busy, set, segment, task, waiter) = (
        kernel.set(1),
        kernel.set(0),
        kernel.segment(1),
        kernel.child(),
        kernel.child(),
    );
    assert!(kernel.add(&kernel.init, busy, -1, SEM_UNDO).is_ok());
    let work = || {
        task.charge_user(Ticks(1));
        let queue = kernel.msgget(&task, Key(1), 0o1600).unwrap();
        assert!(
            kernel.add(&waiter, set, -1, SEM_UNDO).unwrap().is_pending()
                && kernel.add(&task, set, 1, 0).is_ok()
                && waiter.data().take_wake()
        );
        assert!(
            kernel.msgsnd(&task, queue, 1, b"", 0).is_ok()
                && kernel.sem_state(&task, set, 0).is_ok()
        );
        kernel
            .attach(&task, segment, 4_096)
            .and_then(|address| kernel.shmdt(&task, address, drop))
            .unwrap();
        task.getpid()
    };
    let mut finished = None;
    thread::scope(|scope| {
        let (done, result) = mpsc::channel();
        // The callback runs with the `busy` set locked.
        let hold = |_, _| {
            let done = done.clone();
            scope.spawn(move || done.send(work()));
            finished = result.recv_timeout(Duration::from_secs(30)).ok();
        };
        kernel
            .ipc(&kernel.init, |ipc| ipc.for_each_link(Kind::Set, busy, hold))
            .unwrap();
    });
    assert_eq!(finished, Some(task.getpid()));
}
