//! Calls that come between the steps of another.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use throng_kernel::flags::{CLONE_NEWPID, SIGCHLD, THREAD};
use throng_kernel::{Exit, Pid, Who};

use crate::full_host::*;

/// Runs `test` with each step in turn, until that is past the last. `test` returns some work, and the call
/// that is to come after that step of it. `check` then gets the kernel.
fn after_each_step<W: FnOnce(), O: FnOnce() + 'static>(
    test: impl Fn(Rc<System>) -> (W, O),
    check: impl Fn(&System),
) {
    for step in 0.. {
        let (kernel, steps) = (Rc::new(System::boot()), Rc::new(Cell::new(0)));
        let ((work, other), counter) = (test(kernel.clone()), steps.clone());
        let mut other = Some(other);
        interleave(work, move || {
            _ = other
                .take_if(|_| counter.replace(counter.get() + 1) == step)
                .map(|it| it())
        });
        if steps.get() <= step {
            return assert!(step > 0);
        }
        check(&kernel);
    }
}

#[test]
fn an_inits_threads_can_exit_in_any_order_and_leave_no_zombie() {
    after_each_step(
        |kernel| {
            let first = kernel.clone_of(&kernel.init, CLONE_NEWPID | SIGCHLD);
            let (second, same) = (kernel.clone_of(&first, THREAD), kernel.clone());
            (0..100).for_each(|_| {
                kernel
                    .exit(&kernel.child_of(&first), Exit::Code(0))
                    .unwrap()
            });
            (
                move || kernel.exit(&first, Exit::Code(0)).unwrap(),
                move || same.exit(&second, Exit::Code(0)).unwrap(),
            )
        },
        |kernel| {
            assert!(kernel.wait4(&kernel.init, -1, 0).unwrap().is_ready());
            assert_eq!(kernel.counts().tasks, 1);
        },
    );
}

#[test]
fn a_child_that_is_being_forked_gets_its_groups_signal_once() {
    after_each_step(
        |kernel| {
            let (parent, same) = (kernel.child_of(&kernel.init), kernel.clone());
            kernel.setpgid(&parent, Pid(0), Pid(0)).unwrap();
            kernel.kill(&kernel.init, -2, libc::SIGINT).unwrap();
            let pending = kernel
                .begin_clone(&parent, SIGCHLD, Thread::default())
                .unwrap();
            assert!(!kernel.has_exited(pending.task().process()));
            kernel.kill(&kernel.init, 2, libc::SIGUSR1).unwrap();
            (
                move || kernel.kill(&kernel.init, -2, libc::SIGTERM).unwrap(),
                move || _ = same.commit_clone(pending).unwrap(),
            )
        },
        |kernel| {
            let signals = [2, 3].map(|tid| {
                kernel
                    .find(&kernel.init, throng_kernel::Tid(tid))
                    .unwrap()
                    .data()
                    .signals
                    .load(Relaxed)
            });
            assert_eq!(signals, [3, 1]);
        },
    );
}

#[test]
fn an_exiting_threads_usage_is_counted_once() {
    after_each_step(
        |kernel| {
            let (thread, same) = (kernel.clone_of(&kernel.init, THREAD), kernel.clone());
            thread.data().faults.store(5, Relaxed);
            let check = move || {
                assert_eq!(
                    same.getrusage(&same.init, Who::Process)
                        .unwrap()
                        .minor_faults,
                    5
                )
            };
            (move || kernel.exit(&thread, Exit::Code(0)).unwrap(), check)
        },
        |kernel| assert_eq!(kernel.counts().tasks, 1),
    );
}

#[test]
fn a_walk_keeps_its_place_when_the_next_member_goes_or_rejoins_its_own_group() {
    let kernel = System::boot();
    kernel.set_auto_reap(&kernel.init, true).unwrap();
    let members: Vec<_> = (0..1_000).map(|_| kernel.child_of(&kernel.init)).collect();
    members
        .iter()
        .for_each(|it| kernel.setpgid(it, Pid(0), Pid(2)).unwrap());
    let (steps, mut visited) = (Rc::new(Cell::new(0)), Vec::new());
    let (group, counter) = (
        kernel.group_and_session(&members[0]).unwrap().0,
        steps.clone(),
    );
    let visit = |member: &Task| {
        visited.push(member.getpid().0);
        kernel.setpgid(member, Pid(0), Pid(2)).unwrap();
        kernel
            .exit(&members[member.getpid().0 as usize - 1], Exit::Code(0))
            .is_ok()
    };
    interleave(
        || kernel.group_members(group, visit),
        move || counter.set(counter.get() + 1),
    );
    assert!(visited.into_iter().eq((2..1_002).step_by(2)));
    assert!(steps.get() < 10 * members.len(), "{steps:?}");
}
