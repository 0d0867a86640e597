//! Who is signalled and killed, and what can be seen of the dying.

use std::task::Poll::{Pending, Ready};

use throng_kernel::flags::*;
use throng_kernel::task::{Target, WaitOptions};
use throng_kernel::{Exit, Extent, Pid, Tid};
use throng_testkit::{CountingAllocator, MockThread};

use crate::stage::*;

const WNOHANG_WUNTRACED: u32 = 3;

#[test]
fn an_exit_signal_is_a_real_one_and_sigkill_kills() {
    let stage = Stage::new();
    let parent = stage.child();
    assert_eq!(
        stage.begin_clone(&parent, 200, root()).unwrap_err().errno(),
        22
    );
    for parent in [&parent, &stage.init] {
        stage
            .exit(&stage.clone_of(parent, 9), Exit::Code(0))
            .unwrap();
        assert_eq!(
            (parent.is_killed(), parent.data().take_signal()),
            (parent != &stage.init, None)
        );
    }
}

#[test]
fn one_that_is_killed_is_no_longer_stopped_or_trapped() {
    let stage = Stage::new();
    let [stopped, late, tracee] = [(); 3].map(|()| stage.child());
    assert!(
        stage.stop(&stopped, 19).is_ok()
            && stage.trace_me(&tracee).is_ok()
            && stage.trap(&tracee, 5) == Ok(Pending)
    );
    stage
        .kill(&stage.init, -1, 9)
        .and_then(|()| stage.stop(&late, 19))
        .unwrap();
    assert!(
        stage.tracee(&stage.init, Tid(4)).is_err() && stage.any_tracee(&stage.init, Tid(4)).is_ok()
    );
    assert_eq!(
        stage.wait4(&stage.init, -1, WNOHANG_WUNTRACED),
        Ok(Ready(None))
    );
}

#[test]
fn an_interruption_of_a_trap_does_not_reach_a_later_call() {
    let stage = Stage::new();
    let tracee = stage.child();
    assert!(stage.trace(&stage.init, Tid(2)).is_ok() && stage.trap(&tracee, 5) == Ok(Pending));
    tracee.interrupt();
    assert!(
        stage.trap(&tracee, 5) == Ok(Pending) && stage.continue_tracee(&stage.init, Tid(2)).is_ok()
    );
    assert_eq!(
        (
            stage.trap(&tracee, 5),
            stage.add(&tracee, stage.set(0), -1, 0)
        ),
        (Ok(Ready(())), Ok(Pending))
    );
}

#[test]
fn one_that_has_begun_to_exit_can_make_no_call() {
    let stage = Stage::new();
    let (thread, _child) = (stage.clone_of(&stage.init, THREAD), stage.child());
    let leaving = stage
        .begin_exit(&thread, Extent::Thread, Exit::Code(0))
        .unwrap();
    let results = [
        stage.wait4(&thread, -1, 0).map(drop),
        stage.getppid(&thread).map(drop),
        stage.set_subreaper(&thread, true),
        stage.kill(&thread, 3, 0),
    ];
    assert_eq!(results.map(|result| result.unwrap_err().errno()), [3; 4]);
    stage.finish_exit(leaving);
}

#[test]
fn tgkill_checks_the_process_and_the_sender() {
    let stage = Stage::new();
    let (inner, user) = (
        stage.clone_of(&stage.init, CLONE_NEWPID | SIGCHLD),
        stage.fork(&stage.init, MockThread::new("user", 9)).unwrap(),
    );
    let thread = stage.clone_of(&inner, THREAD);
    let (target, signal) = stage
        .tgkill(&stage.init, Some(Pid(2)), Tid(4), 10)
        .unwrap()
        .unwrap();
    assert_eq!((&target, signal.code, signal.pid), (&thread, -6, Pid(0)));
    assert_eq!(
        [
            stage.tgkill(&stage.init, Some(Pid(1)), Tid(4), 10),
            stage.tgkill(&user, None, Tid(4), 10)
        ]
        .map(|result| result.unwrap_err().errno()),
        [3, 1]
    );

    let mut killed = 0;
    assert_eq!(stage.tgkill(&stage.init, None, Tid(4), 9), Ok(None));
    stage
        .threads(&inner, |thread| {
            (killed += usize::from(thread.is_killed()), true).1
        })
        .unwrap();
    assert_eq!(killed, 2);
}

#[test]
fn a_terminal_keeps_a_group_and_a_pidfd_a_process() {
    let stage = Stage::new();
    let (job, stranger) = (stage.child(), stage.child());
    stage
        .setpgid(&job, Pid(0), Pid(0))
        .and_then(|()| stage.setsid(&stranger))
        .unwrap();
    let group = stage.find_group(&stage.init, Pid(2)).unwrap();
    assert_eq!(
        (
            stage.find_group(&stranger, Pid(2)).unwrap_err().errno(),
            stage.is_orphaned(&stranger)
        ),
        (1, Ok(true))
    );
    stage.signal_group(group, 2).unwrap();
    assert_eq!(
        (
            job.data().take_signal().map(|signal| signal.number),
            stage.number_of_group(&job, group)
        ),
        (Some(2), Ok(Pid(2)))
    );

    let target = Target::Process(job.process());
    stage
        .kill_target(&stage.init, target, 9)
        .and_then(|()| stage.exit(&job, Exit::Code(0)))
        .unwrap();
    assert!(
        matches!(stage.wait(&stage.init, target, WaitOptions::EXITED), Ok(Ready(Some(report))) if report.change.wait_status() == 9)
    );
}

#[test]
fn a_kernel_that_is_dropped_with_waiters_leaks_nothing() {
    let ((), usage) = CountingAllocator::measure(|| {
        let stage = Stage::new();
        stage.child();
        assert!(
            (0..20_000)
                .all(|_| stage.wait4(&stage.clone_of(&stage.init, THREAD), -1, 0) == Ok(Pending))
        );
    });
    assert_eq!(usage.net(), 0);
}
