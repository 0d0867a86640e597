//! Clone, exec, exit, signals and tracing.

use std::task::Poll::{Pending, Ready};

use throng_kernel::flags::*;
use throng_kernel::ipc::flags::SEM_UNDO;
use throng_kernel::{Error, Exit, Extent, Pid, Tid};
use throng_testkit::MockThread;

use crate::stage::*;

const DONE: Exit = Exit::Code(0);

#[test]
fn undo_lists_follow_clone_sysvsem_and_last_across_exec() {
    let stage = Stage::new();
    let (set, first) = (stage.set(10), stage.child());
    let (sharer, stranger) = (
        stage.clone_of(&first, CLONE_SYSVSEM | SIGCHLD),
        stage.clone_of(&first, SIGCHLD),
    );
    for (task, change) in [(&first, -1), (&sharer, -2), (&stranger, -4)] {
        assert_eq!(stage.add(task, set, change, SEM_UNDO), Ok(Ready(())));
    }
    stage.exit(&first, DONE).unwrap();
    assert!(stage.exec(&sharer, || {}).unwrap().is_ready() && stage.value(set) == 3);
    stage.unshare(&stranger, CLONE_SYSVSEM).unwrap();
    assert_eq!(stage.value(set), 7);
    stage.exit(&sharer, DONE).unwrap();
    assert_eq!(
        stage
            .sem_state(&stage.init, set, 0)
            .map(|state| (state.value, state.pid)),
        Ok((10, sharer.getpid().0))
    );
}

#[test]
fn undo_is_applied_before_the_parent_hears() {
    let stage = Stage::new();
    let (set, child) = (stage.set(1), stage.child());
    assert!(
        stage.add(&child, set, -1, SEM_UNDO).is_ok()
            && stage.wait4(&stage.init, -1, 0) == Ok(Pending)
    );
    let leaving = stage
        .begin_exit(&child, Extent::Process, Exit::Code(3))
        .unwrap();
    assert!(leaving.is_last() && stage.value(set) == 1 && !stage.init.data().take_wake());
    stage.finish_exit(leaving);
    let signal = stage.init.data().take_signal().unwrap();
    assert_eq!(
        (signal.number, signal.code, signal.pid, signal.status),
        (17, 1, Pid(2), 3)
    );
    assert!(stage.init.data().take_wake() && stage.reap(&stage.init) == (2, 3 << 8));
    assert_eq!(
        [
            stage.exit(&child, DONE),
            stage.add(&child, set, 1, 0).map(drop)
        ]
        .map(|result| result.unwrap_err().errno()),
        [3, 3]
    );
}

#[test]
fn exit_group_and_sigkill_end_every_thread_with_one_status() {
    for status in [7 << 8, 9] {
        let stage = Stage::new();
        let (set, leader) = (stage.set(0), stage.child());
        let thread = stage.clone_of(&leader, THREAD);
        assert_eq!(stage.add(&thread, set, -1, 0), Ok(Pending));
        let birth = stage.begin_clone(&thread, THREAD, root());
        if status == 9 {
            stage
                .kill(&stage.init, 2, 9)
                .and_then(|()| stage.exit(&leader, DONE))
                .unwrap();
        } else {
            stage.exit_group(&leader, Exit::Code(7)).unwrap();
        }
        assert!(thread.is_killed() && thread.data().take_wake());
        assert_eq!(
            (
                stage.add(&thread, set, -1, 0),
                stage.commit_clone(birth.unwrap())
            ),
            (Err(Error::Interrupted), Err(Error::Interrupted))
        );
        stage.exit(&thread, DONE).unwrap();
        assert_eq!(
            (stage.reap(&stage.init), stage.census().tasks),
            ((2, status), 1)
        );
    }
}

#[test]
fn an_exec_waits_for_the_other_threads_and_takes_the_leaders_number() {
    let stage = Stage::new();
    let leader = stage.child();
    let thread = stage.clone_of(&leader, THREAD);
    assert!(
        stage.exec(&thread, || {}) == Ok(Pending)
            && leader.is_killed()
            && stage.exec(&thread, || {}) == Ok(Pending)
    );
    stage.exit(&leader, DONE).unwrap();
    assert!(thread.data().take_wake() && stage.exec(&thread, || {}) == Ok(Ready(())));
    assert_eq!(
        (
            thread.gettid(),
            stage.find(&stage.init, Tid(2)),
            stage.census().numbers
        ),
        (Tid(2), Ok(thread), 2)
    );
}

#[test]
fn contrary_flags_and_missing_privilege_are_refused() {
    let stage = Stage::new();
    let user = stage
        .fork(&stage.init, MockThread::new("user", 1_000))
        .unwrap();
    let errno = |task, flags| stage.begin_clone(task, flags, root()).unwrap_err().errno();
    for flags in [
        CLONE_THREAD,
        CLONE_SIGHAND,
        THREAD | CLONE_NEWPID,
        CLONE_NEWIPC | CLONE_SYSVSEM,
        CLONE_PARENT,
    ] {
        assert_eq!(errno(&stage.init, flags), 22);
    }
    assert_eq!(
        [
            errno(&user, CLONE_NEWPID),
            errno(&user, CLONE_NEWIPC),
            stage.kill(&user, 1, 15).unwrap_err().errno()
        ],
        [1; 3]
    );
    assert_eq!(
        [
            stage.kill(&user, 9, 15),
            stage.kill(&user, 2, 65),
            stage.trace(&user, Tid(1)).map(drop)
        ]
        .map(|result| result.unwrap_err().errno()),
        [3, 22, 1]
    );
    assert!(
        stage.kill(&user, 1, 18).is_ok()
            && stage.kill(&stage.init, 1, 9).is_ok()
            && !stage.init.is_killed()
    );
}

#[test]
fn the_end_of_a_namespaces_init_kills_the_rest() {
    let stage = Stage::new();
    let keeper = stage.child();
    stage.unshare(&keeper, CLONE_NEWPID).unwrap();
    let inner_init = stage.clone_of(&keeper, SIGCHLD);
    let inner = stage.clone_of(&inner_init, SIGCHLD);
    assert_eq!(
        (
            inner_init.getpid(),
            inner.getpid(),
            stage.getppid(&inner_init)
        ),
        (Pid(1), Pid(2), Ok(Pid(0)))
    );
    stage.exit(&inner_init, DONE).unwrap();
    assert!(inner.is_killed() && stage.wait4(&keeper, -1, 0) == Ok(Pending));
    stage.exit(&inner, DONE).unwrap();
    assert!(keeper.data().take_wake() && stage.reap(&keeper) == (3, 0));
    assert_eq!(stage.fork(&keeper, root()).unwrap_err().errno(), 12);
}

#[test]
fn an_orphaned_group_with_a_stopped_member_is_hung_up_and_continued() {
    let stage = Stage::new();
    let shell = stage.child();
    stage.setsid(&shell).unwrap();
    let job = stage.clone_of(&shell, SIGCHLD);
    stage
        .setpgid(&shell, job.getpid(), Pid(0))
        .and_then(|()| stage.stop(&job, 20))
        .unwrap();
    assert_eq!(
        (
            stage.getpgid(&shell, Pid(3)),
            stage.getsid(&job, Pid(0)),
            stage.stat(&shell, "3", &[3])
        ),
        (Ok(Pid(3)), Ok(Pid(2)), "T".into())
    );
    stage.exit(&shell, DONE).unwrap();
    assert_eq!(
        job.data()
            .take_signal()
            .map(|signal| (signal.number, signal.code)),
        Some((18, 0x80))
    );
}

#[test]
fn a_tracee_stays_trapped_until_its_tracer_lets_it_go_or_exits() {
    let stage = Stage::new();
    let tracer = stage.child();
    let tracee = stage.clone_of(&tracer, SIGCHLD);
    assert_eq!(stage.trap(&tracee, 5), Ok(Ready(())));
    stage.trace_me(&tracee).unwrap();
    assert_eq!(
        stage.continue_tracee(&tracer, Tid(3)).unwrap_err().errno(),
        3
    );
    assert!(
        stage.trap(&tracee, 5) == Ok(Pending)
            && stage.reap(&tracer) == (3, 0x57f)
            && stage.trap(&tracee, 5) == Ok(Pending)
    );
    assert!(stage.read(&tracer, "3/status").contains(
        "State:\tt (tracing stop)\nTgid:\t3\nNgid:\t0\nPid:\t3\nPPid:\t2\nTracerPid:\t2\n"
    ));
    assert!(
        stage.tracee(&stage.init, Tid(3)).is_err()
            && stage.continue_tracee(&tracer, Tid(3)).is_ok()
    );
    assert!(tracee.data().take_wake() && stage.trap(&tracee, 5) == Ok(Ready(())));

    let grandchild = stage.clone_of(&tracee, SIGCHLD);
    stage.inherit_tracer(&tracee, &grandchild).unwrap();
    assert!(
        stage.trap(&grandchild, 19) == Ok(Pending)
            && stage.detach_tracee(&tracer, Tid(4)).is_ok()
            && stage.trap(&grandchild, 19) == Ok(Ready(()))
    );
    assert!(stage.trap(&tracee, 5) == Ok(Pending) && stage.exit(&tracer, DONE).is_ok());
    assert!(tracee.data().take_wake() && stage.trap(&tracee, 5) == Ok(Ready(())));
}
