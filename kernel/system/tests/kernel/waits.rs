//! Pending calls: wake-ups, interruption, and exiting while blocked.

use std::task::Poll::{Pending, Ready};

use throng_kernel::flags::THREAD;
use throng_kernel::ipc::flags::IPC_NOWAIT;
use throng_kernel::ipc::{Key, Kind};
use throng_kernel::{Error, Exit};

use crate::fixture::*;

#[test]
fn an_interrupted_call_does_nothing_unless_its_result_came_first() {
    let kernel = Fixture::new();
    let (set, task) = (kernel.set(0), kernel.child());
    assert_eq!(kernel.add(&task, set, -1, 0), Ok(Pending));
    assert_eq!(kernel.wait4(&task, -1, 0).unwrap_err().errno(), 22);
    task.interrupt();
    assert_eq!(kernel.add(&task, set, -1, 0), Err(Error::Interrupted));

    assert!(
        kernel.add(&task, set, -1, 0) == Ok(Pending)
            && kernel.add(&kernel.init, set, 1, 0).is_ok()
            && task.data().take_wake()
    );
    task.interrupt();
    assert_eq!(
        (kernel.add(&task, set, -1, 0), kernel.value(set)),
        (Ok(Ready(())), 0)
    );
    assert_eq!(kernel.add(&task, set, -1, 0), Ok(Pending));
}

#[test]
fn exit_cancels_a_blocked_ipc_call() {
    let kernel = Fixture::new();
    let (set, queue) = (
        kernel.set(0),
        kernel.msgget(&kernel.init, Key::PRIVATE, 0o600).unwrap(),
    );
    let (decrementer, receiver) = (kernel.child(), kernel.child());
    assert!(
        kernel.add(&decrementer, set, -1, 0) == Ok(Pending)
            && kernel.msgrcv(&receiver, queue, 0, &mut [], 0) == Ok(Pending)
    );
    [decrementer, receiver]
        .iter()
        .for_each(|task| kernel.exit(task, Exit::Killed(9)).unwrap());
    assert!(
        kernel.add(&kernel.init, set, 1, 0).is_ok()
            && kernel.msgsnd(&kernel.init, queue, 3, b"", 0).is_ok()
    );
    assert_eq!(
        (
            kernel.value(set),
            kernel.msgrcv(&kernel.init, queue, 0, &mut [], IPC_NOWAIT)
        ),
        (1, Ok(Ready((3, 0))))
    );
}

#[test]
fn a_blocked_sender_resumes_when_there_is_room_and_fails_if_the_queue_is_removed() {
    let kernel = Fixture::new();
    let (queue, sender) = (
        kernel.msgget(&kernel.init, Key::PRIVATE, 0o600).unwrap(),
        kernel.child(),
    );
    let send = || kernel.msgsnd(&sender, queue, 1, &[7; 8_192], 0);
    let receive = || {
        assert!(
            kernel.msgrcv(&kernel.init, queue, 0, &mut [0; 8_192], 0) == Ok(Ready((1, 8_192)))
                && sender.data().take_wake()
        )
    };
    assert_eq!(
        [send(), send(), send()],
        [Ok(Ready(())), Ok(Ready(())), Ok(Pending)]
    );
    receive();
    assert_eq!([send(), send()], [Ok(Ready(())), Ok(Pending)]);
    receive();
    kernel
        .ipc(&kernel.init, |ipc| ipc.remove(Kind::Queue, queue))
        .unwrap();
    assert_eq!(send().unwrap_err().errno(), 43);
}

#[test]
fn a_childs_exit_wakes_just_the_threads_that_still_wait() {
    let kernel = Fixture::new();
    let (child, threads) = (
        kernel.child(),
        [(); 4].map(|()| kernel.clone_of(&kernel.init, THREAD)),
    );
    assert!(
        threads
            .iter()
            .all(|thread| kernel.wait4(thread, -1, 0) == Ok(Pending))
    );
    threads[1].interrupt();
    assert_eq!(kernel.wait4(&threads[1], -1, 0), Err(Error::Interrupted));
    [&threads[3], &child]
        .iter()
        .for_each(|task| kernel.exit(task, Exit::Code(0)).unwrap());
    assert_eq!(
        threads.each_ref().map(|thread| thread.data().take_wake()),
        [true, false, true, false]
    );
    assert!(!kernel.init.data().take_wake() && kernel.reap(&threads[2]) == (2, 0));
    assert_eq!(kernel.wait4(&threads[0], -1, 0).unwrap_err().errno(), 10);
}
