//! Sending signals, killing, and the state of a killed task.

use std::task::Poll::{Pending, Ready};

use throng_kernel::flags::*;
use throng_kernel::task::{Target, WaitOptions};
use throng_kernel::{Exit, Extent, Pid, Tid};
use throng_testkit::{CountingAllocator, MockThread};

use crate::fixture::*;

const WNOHANG_WUNTRACED: u32 = 3;

#[test]
fn an_exit_signal_must_be_valid_and_sigkill_kills_the_parent() {
    let kernel = Fixture::new();
    let parent = kernel.child();
    assert_eq!(
        kernel
            .begin_clone(&parent, 200, root())
            .unwrap_err()
            .errno(),
        22
    );
    for parent in [&parent, &kernel.init] {
        kernel
            .exit(&kernel.clone_of(parent, 9), Exit::Code(0))
            .unwrap();
        assert_eq!(
            (parent.is_killed(), parent.data().take_signal()),
            (parent != &kernel.init, None)
        );
    }
}

#[test]
fn a_killed_task_is_no_longer_stopped_or_trapped() {
    let kernel = Fixture::new();
    let [stopped, late, tracee] = [(); 3].map(|()| kernel.child());
    assert!(
        kernel.stop(&stopped, 19).is_ok()
            && kernel.trace_me(&tracee).is_ok()
            && kernel.trap(&tracee, 5) == Ok(Pending)
    );
    kernel
        .kill(&kernel.init, -1, 9)
        .and_then(|()| kernel.stop(&late, 19))
        .unwrap();
    assert!(
        kernel.tracee(&kernel.init, Tid(4)).is_err()
            && kernel.any_tracee(&kernel.init, Tid(4)).is_ok()
    );
    assert_eq!(
        kernel.wait4(&kernel.init, -1, WNOHANG_WUNTRACED),
        Ok(Ready(None))
    );
}

#[test]
fn an_interruption_of_a_trap_does_not_reach_a_later_call() {
    let kernel = Fixture::new();
    let tracee = kernel.child();
    assert!(kernel.trace(&kernel.init, Tid(2)).is_ok() && kernel.trap(&tracee, 5) == Ok(Pending));
    tracee.interrupt();
    assert!(
        kernel.trap(&tracee, 5) == Ok(Pending)
            && kernel.continue_tracee(&kernel.init, Tid(2)).is_ok()
    );
    assert_eq!(
        (
            kernel.trap(&tracee, 5),
            kernel.add(&tracee, kernel.set(0), -1, 0)
        ),
        (Ok(Ready(())), Ok(Pending))
    );
}

#[test]
fn an_exiting_thread_can_make_no_call() {
    let kernel = Fixture::new();
    let (thread, _child) = (kernel.clone_of(&kernel.init, THREAD), kernel.child());
    let exiting = kernel
        .begin_exit(&thread, Extent::Thread, Exit::Code(0))
        .unwrap();
    let results = [
        kernel.wait4(&thread, -1, 0).map(drop),
        kernel.getppid(&thread).map(drop),
        kernel.set_subreaper(&thread, true),
        kernel.kill(&thread, 3, 0),
    ];
    assert_eq!(results.map(|result| result.unwrap_err().errno()), [3; 4]);
    kernel.finish_exit(exiting);
}

#[test]
fn tgkill_checks_the_process_and_the_sender() {
    let kernel = Fixture::new();
    let (inner, user) = (
        kernel.clone_of(&kernel.init, CLONE_NEWPID | SIGCHLD),
        kernel
            .fork(&kernel.init, MockThread::new("user", 9))
            .unwrap(),
    );
    let thread = kernel.clone_of(&inner, THREAD);
    let (target, signal) = kernel
        .tgkill(&kernel.init, Some(Pid(2)), Tid(4), 10)
        .unwrap()
        .unwrap();
    assert_eq!((&target, signal.code, signal.pid), (&thread, -6, Pid(0)));
    assert_eq!(
        [
            kernel.tgkill(&kernel.init, Some(Pid(1)), Tid(4), 10),
            kernel.tgkill(&user, None, Tid(4), 10)
        ]
        .map(|result| result.unwrap_err().errno()),
        [3, 1]
    );

    let mut killed = 0;
    assert_eq!(kernel.tgkill(&kernel.init, None, Tid(4), 9), Ok(None));
    kernel
        .threads(&inner, |thread| {
            (killed += usize::from(thread.is_killed()), true).1
        })
        .unwrap();
    assert_eq!(killed, 2);
}

#[test]
fn handles_can_signal_a_terminals_group_and_a_pidfds_process() {
    let kernel = Fixture::new();
    let (job, unrelated) = (kernel.child(), kernel.child());
    kernel
        .setpgid(&job, Pid(0), Pid(0))
        .and_then(|()| kernel.setsid(&unrelated))
        .unwrap();
    let group = kernel.find_group(&kernel.init, Pid(2)).unwrap();
    assert_eq!(
        (
            kernel.find_group(&unrelated, Pid(2)).unwrap_err().errno(),
            kernel.is_orphaned(&unrelated)
        ),
        (1, Ok(true))
    );
    kernel.signal_group(group, 2).unwrap();
    assert_eq!(
        (
            job.data().take_signal().map(|signal| signal.number),
            kernel.pgid_of(&job, group)
        ),
        (Some(2), Ok(Pid(2)))
    );

    let target = Target::Process(job.process());
    kernel
        .kill_target(&kernel.init, target, 9)
        .and_then(|()| kernel.exit(&job, Exit::Code(0)))
        .unwrap();
    assert!(
        matches!(kernel.wait(&kernel.init, target, WaitOptions::EXITED), Ok(Ready(Some(report))) if report.change.wait_status() == 9)
    );
}

#[test]
fn a_kernel_that_is_dropped_with_waiters_leaks_nothing() {
    let ((), usage) = CountingAllocator::measure(|| {
        let kernel = Fixture::new();
        kernel.child();
        assert!(
            (0..20_000).all(
                |_| kernel.wait4(&kernel.clone_of(&kernel.init, THREAD), -1, 0) == Ok(Pending)
            )
        );
    });
    assert_eq!(usage.net(), 0);
}

#[test]
fn a_wait_reports_a_continue_as_soon_as_sigcont_has_been_sent() {
    let kernel = Fixture::new();
    let (init, child) = (&kernel.init, kernel.child());
    let (pid, options) = (
        child.getpid().0 as i32,
        libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED,
    );
    let senders: [&dyn Fn(); 3] = [
        &|| kernel.kill(init, pid, libc::SIGCONT).unwrap(),
        &|| kernel.kill(init, -1, libc::SIGCONT).unwrap(),
        &|| {
            _ = kernel
                .tgkill(init, None, child.gettid(), libc::SIGCONT)
                .unwrap()
        },
    ];
    for send in senders {
        kernel.stop(&child, libc::SIGSTOP as u8).unwrap();
        send();
        let Ok(Ready(Some(report))) = kernel.wait4(init, pid, options as u32) else {
            panic!("there is nothing to report");
        };
        assert_eq!(report.change.wait_status(), 0xffff);
        // A host that also calls `resume` causes no second report.
        kernel.resume(&child).unwrap();
        assert!(matches!(
            kernel.wait4(init, pid, options as u32),
            Ok(Ready(None))
        ));
    }
}
