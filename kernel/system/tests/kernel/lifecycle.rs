//! Clone, exec, exit, signals and tracing.

use std::task::Poll::{Pending, Ready};

use throng_kernel::flags::*;
use throng_kernel::ipc::flags::SEM_UNDO;
use throng_kernel::{Error, Exit, Extent, Pid, Tid};
use throng_testkit::MockThread;

use crate::fixture::*;

const DONE: Exit = Exit::Code(0);

#[test]
fn undo_lists_follow_clone_sysvsem_and_last_across_exec() {
    let kernel = Fixture::new();
    let (set, first) = (kernel.set(10), kernel.child());
    let (sharer, unrelated) = (
        kernel.clone_of(&first, CLONE_SYSVSEM | SIGCHLD),
        kernel.clone_of(&first, SIGCHLD),
    );
    for (task, change) in [(&first, -1), (&sharer, -2), (&unrelated, -4)] {
        assert_eq!(kernel.add(task, set, change, SEM_UNDO), Ok(Ready(())));
    }
    kernel.exit(&first, DONE).unwrap();
    assert!(kernel.exec(&sharer, || {}).unwrap().is_ready() && kernel.value(set) == 3);
    kernel.unshare(&unrelated, CLONE_SYSVSEM).unwrap();
    assert_eq!(kernel.value(set), 7);
    kernel.exit(&sharer, DONE).unwrap();
    assert_eq!(
        kernel
            .sem_state(&kernel.init, set, 0)
            .map(|state| (state.value, state.pid)),
        Ok((10, sharer.getpid().0))
    );
}

#[test]
fn undo_is_applied_before_the_parent_is_notified() {
    let kernel = Fixture::new();
    let (set, child) = (kernel.set(1), kernel.child());
    assert!(
        kernel.add(&child, set, -1, SEM_UNDO).is_ok()
            && kernel.wait4(&kernel.init, -1, 0) == Ok(Pending)
    );
    let exiting = kernel
        .begin_exit(&child, Extent::Process, Exit::Code(3))
        .unwrap();
    assert!(exiting.is_last() && kernel.value(set) == 1 && !kernel.init.data().take_wake());
    kernel.finish_exit(exiting);
    let signal = kernel.init.data().take_signal().unwrap();
    assert_eq!(
        (signal.number, signal.code, signal.pid, signal.status),
        (17, 1, Pid(2), 3)
    );
    assert!(kernel.init.data().take_wake() && kernel.reap(&kernel.init) == (2, 3 << 8));
    assert_eq!(
        [
            kernel.exit(&child, DONE),
            kernel.add(&child, set, 1, 0).map(drop)
        ]
        .map(|result| result.unwrap_err().errno()),
        [3, 3]
    );
}

#[test]
fn exit_group_and_sigkill_end_every_thread_with_one_status() {
    for status in [7 << 8, 9] {
        let kernel = Fixture::new();
        let (set, leader) = (kernel.set(0), kernel.child());
        let thread = kernel.clone_of(&leader, THREAD);
        assert_eq!(kernel.add(&thread, set, -1, 0), Ok(Pending));
        let pending = kernel.begin_clone(&thread, THREAD, root());
        if status == 9 {
            kernel
                .kill(&kernel.init, 2, 9)
                .and_then(|()| kernel.exit(&leader, DONE))
                .unwrap();
        } else {
            kernel.exit_group(&leader, Exit::Code(7)).unwrap();
        }
        assert!(thread.is_killed() && thread.data().take_wake());
        assert_eq!(
            (
                kernel.add(&thread, set, -1, 0),
                kernel.commit_clone(pending.unwrap())
            ),
            (Err(Error::Interrupted), Err(Error::Interrupted))
        );
        kernel.exit(&thread, DONE).unwrap();
        assert_eq!(
            (kernel.reap(&kernel.init), kernel.counts().tasks),
            ((2, status), 1)
        );
    }
}

#[test]
fn an_exec_waits_for_the_other_threads_and_takes_the_leaders_tid() {
    let kernel = Fixture::new();
    let leader = kernel.child();
    let thread = kernel.clone_of(&leader, THREAD);
    assert!(
        kernel.exec(&thread, || {}) == Ok(Pending)
            && leader.is_killed()
            && kernel.exec(&thread, || {}) == Ok(Pending)
    );
    kernel.exit(&leader, DONE).unwrap();
    assert!(thread.data().take_wake() && kernel.exec(&thread, || {}) == Ok(Ready(())));
    assert_eq!(
        (
            thread.gettid(),
            kernel.find(&kernel.init, Tid(2)),
            kernel.counts().numbers
        ),
        (Tid(2), Ok(thread), 2)
    );
}

#[test]
fn inconsistent_flags_and_missing_privilege_are_refused() {
    let kernel = Fixture::new();
    let user = kernel
        .fork(&kernel.init, MockThread::new("user", 1_000))
        .unwrap();
    let errno = |task, flags| kernel.begin_clone(task, flags, root()).unwrap_err().errno();
    for flags in [
        CLONE_THREAD,
        CLONE_SIGHAND,
        THREAD | CLONE_NEWPID,
        CLONE_NEWIPC | CLONE_SYSVSEM,
        CLONE_PARENT,
    ] {
        assert_eq!(errno(&kernel.init, flags), 22);
    }
    assert_eq!(
        [
            errno(&user, CLONE_NEWPID),
            errno(&user, CLONE_NEWIPC),
            kernel.kill(&user, 1, 15).unwrap_err().errno()
        ],
        [1; 3]
    );
    assert_eq!(
        [
            kernel.kill(&user, 9, 15),
            kernel.kill(&user, 2, 65),
            kernel.trace(&user, Tid(1)).map(drop)
        ]
        .map(|result| result.unwrap_err().errno()),
        [3, 22, 1]
    );
    assert!(
        kernel.kill(&user, 1, 18).is_ok()
            && kernel.kill(&kernel.init, 1, 9).is_ok()
            && !kernel.init.is_killed()
    );
}

#[test]
fn the_end_of_a_namespaces_init_kills_the_rest() {
    let kernel = Fixture::new();
    let unsharer = kernel.child();
    kernel.unshare(&unsharer, CLONE_NEWPID).unwrap();
    let inner_init = kernel.clone_of(&unsharer, SIGCHLD);
    let inner = kernel.clone_of(&inner_init, SIGCHLD);
    assert_eq!(
        (
            inner_init.getpid(),
            inner.getpid(),
            kernel.getppid(&inner_init)
        ),
        (Pid(1), Pid(2), Ok(Pid(0)))
    );
    kernel.exit(&inner_init, DONE).unwrap();
    assert!(inner.is_killed() && kernel.wait4(&unsharer, -1, 0) == Ok(Pending));
    kernel.exit(&inner, DONE).unwrap();
    assert!(unsharer.data().take_wake() && kernel.reap(&unsharer) == (3, 0));
    assert_eq!(kernel.fork(&unsharer, root()).unwrap_err().errno(), 12);
}

#[test]
fn an_orphaned_group_with_a_stopped_member_is_hung_up_and_continued() {
    let kernel = Fixture::new();
    let shell = kernel.child();
    kernel.setsid(&shell).unwrap();
    let job = kernel.clone_of(&shell, SIGCHLD);
    kernel
        .setpgid(&shell, job.getpid(), Pid(0))
        .and_then(|()| kernel.stop(&job, 20))
        .unwrap();
    assert_eq!(
        (
            kernel.getpgid(&shell, Pid(3)),
            kernel.getsid(&job, Pid(0)),
            kernel.stat(&shell, "3", &[3])
        ),
        (Ok(Pid(3)), Ok(Pid(2)), "T".into())
    );
    kernel.exit(&shell, DONE).unwrap();
    assert_eq!(
        job.data()
            .take_signal()
            .map(|signal| (signal.number, signal.code)),
        Some((18, 0x80))
    );
}

#[test]
fn a_tracee_stays_trapped_until_its_tracer_lets_it_go_or_exits() {
    let kernel = Fixture::new();
    let tracer = kernel.child();
    let tracee = kernel.clone_of(&tracer, SIGCHLD);
    assert_eq!(kernel.trap(&tracee, 5), Ok(Ready(())));
    kernel.trace_me(&tracee).unwrap();
    assert_eq!(
        kernel.continue_tracee(&tracer, Tid(3)).unwrap_err().errno(),
        3
    );
    assert!(
        kernel.trap(&tracee, 5) == Ok(Pending)
            && kernel.reap(&tracer) == (3, 0x57f)
            && kernel.trap(&tracee, 5) == Ok(Pending)
    );
    assert!(kernel.read(&tracer, "3/status").contains(
        "State:\tt (tracing stop)\nTgid:\t3\nNgid:\t0\nPid:\t3\nPPid:\t2\nTracerPid:\t2\n"
    ));
    assert!(
        kernel.tracee(&kernel.init, Tid(3)).is_err()
            && kernel.continue_tracee(&tracer, Tid(3)).is_ok()
    );
    assert!(tracee.data().take_wake() && kernel.trap(&tracee, 5) == Ok(Ready(())));

    let grandchild = kernel.clone_of(&tracee, SIGCHLD);
    kernel.inherit_tracer(&tracee, &grandchild).unwrap();
    assert!(
        kernel.trap(&grandchild, 19) == Ok(Pending)
            && kernel.detach_tracee(&tracer, Tid(4)).is_ok()
            && kernel.trap(&grandchild, 19) == Ok(Ready(()))
    );
    assert!(kernel.trap(&tracee, 5) == Ok(Pending) && kernel.exit(&tracer, DONE).is_ok());
    assert!(tracee.data().take_wake() && kernel.trap(&tracee, 5) == Ok(Ready(())));
}
