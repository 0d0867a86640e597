//! Pending calls: waking, interrupting, and dying in them.

use std::task::Poll::{Pending, Ready};

use throng_kernel::flags::THREAD;
use throng_kernel::ipc::flags::IPC_NOWAIT;
use throng_kernel::ipc::{Key, Kind};
use throng_kernel::{Error, Exit};

use crate::stage::*;

#[test]
fn an_interrupted_call_does_nothing_unless_its_result_came_first() {
    let stage = Stage::new();
    let (set, task) = (stage.set(0), stage.child());
    assert_eq!(stage.add(&task, set, -1, 0), Ok(Pending));
    assert_eq!(stage.wait4(&task, -1, 0).unwrap_err().errno(), 22);
    task.interrupt();
    assert_eq!(stage.add(&task, set, -1, 0), Err(Error::Interrupted));

    assert!(
        stage.add(&task, set, -1, 0) == Ok(Pending)
            && stage.add(&stage.init, set, 1, 0).is_ok()
            && task.data().take_wake()
    );
    task.interrupt();
    assert_eq!(
        (stage.add(&task, set, -1, 0), stage.value(set)),
        (Ok(Ready(())), 0)
    );
    assert_eq!(stage.add(&task, set, -1, 0), Ok(Pending));
}

#[test]
fn exit_cancels_a_wait() {
    let stage = Stage::new();
    let (set, queue) = (
        stage.set(0),
        stage.msgget(&stage.init, Key::PRIVATE, 0o600).unwrap(),
    );
    let (taker, receiver) = (stage.child(), stage.child());
    assert!(
        stage.add(&taker, set, -1, 0) == Ok(Pending)
            && stage.msgrcv(&receiver, queue, 0, &mut [], 0) == Ok(Pending)
    );
    [taker, receiver]
        .iter()
        .for_each(|task| stage.exit(task, Exit::Killed(9)).unwrap());
    assert!(
        stage.add(&stage.init, set, 1, 0).is_ok()
            && stage.msgsnd(&stage.init, queue, 3, b"", 0).is_ok()
    );
    assert_eq!(
        (
            stage.value(set),
            stage.msgrcv(&stage.init, queue, 0, &mut [], IPC_NOWAIT)
        ),
        (1, Ok(Ready((3, 0))))
    );
}

#[test]
fn a_sender_goes_on_when_there_is_room_and_fails_if_the_queue_goes() {
    let stage = Stage::new();
    let (queue, sender) = (
        stage.msgget(&stage.init, Key::PRIVATE, 0o600).unwrap(),
        stage.child(),
    );
    let send = || stage.msgsnd(&sender, queue, 1, &[7; 8_192], 0);
    let receive = || {
        assert!(
            stage.msgrcv(&stage.init, queue, 0, &mut [0; 8_192], 0) == Ok(Ready((1, 8_192)))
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
    stage
        .ipc(&stage.init, |ipc| ipc.remove(Kind::Queue, queue))
        .unwrap();
    assert_eq!(send().unwrap_err().errno(), 43);
}

#[test]
fn a_childs_exit_wakes_just_the_threads_that_still_wait() {
    let stage = Stage::new();
    let (child, threads) = (
        stage.child(),
        [(); 4].map(|()| stage.clone_of(&stage.init, THREAD)),
    );
    assert!(
        threads
            .iter()
            .all(|thread| stage.wait4(thread, -1, 0) == Ok(Pending))
    );
    threads[1].interrupt();
    assert_eq!(stage.wait4(&threads[1], -1, 0), Err(Error::Interrupted));
    [&threads[3], &child]
        .iter()
        .for_each(|task| stage.exit(task, Exit::Code(0)).unwrap());
    assert_eq!(
        threads.each_ref().map(|thread| thread.data().take_wake()),
        [true, false, true, false]
    );
    assert!(!stage.init.data().take_wake() && stage.reap(&threads[2]) == (2, 0));
    assert_eq!(stage.wait4(&threads[0], -1, 0).unwrap_err().errno(), 10);
}
