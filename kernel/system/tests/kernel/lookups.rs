//! Finding and visiting tasks, a process's data, its usage, and its end.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier};
use std::task::Poll;
use std::thread;

use throng_kernel::flags::{CLONE_NEWPID, SIGCHLD, THREAD};
use throng_kernel::procfs::Ticks;
use throng_kernel::{Exit, Pid, Tid, Who};

use crate::full_host::*;

fn pids(visit: impl FnOnce(&mut dyn FnMut(&Task) -> bool)) -> Vec<u32> {
    let mut pids = Vec::new();
    visit(&mut |task| (pids.push(task.getpid().0), true).1);
    pids.sort();
    pids
}

#[test]
fn children_groups_and_sessions_are_visited() {
    let kernel = System::boot();
    let shell = kernel.child_of(&kernel.init);
    kernel.setsid(&shell).unwrap();
    let (job, second_thread) = (kernel.child_of(&shell), kernel.clone_of(&shell, THREAD));
    kernel.setpgid(&job, Pid(0), Pid(0)).unwrap();
    let (_grandchild, zombie) = (kernel.child_of(&job), kernel.child_of(&second_thread));
    kernel.exit(&zombie, Exit::Code(0)).unwrap();

    let (group, session) = kernel.group_and_session(&job).unwrap();
    assert_eq!(pids(|visit| kernel.children(&shell, visit)), [3, 6]);
    assert_eq!(pids(|visit| kernel.group_members(group, visit)), [3, 5]);
    assert_eq!(
        pids(|visit| kernel.session_members(session, visit)),
        [2, 3, 5, 6]
    );
    assert_eq!(pids(|visit| kernel.processes(&job, visit)), [1, 2, 3, 5, 6]);
    assert_eq!(pids(|visit| kernel.children(&shell, |it| !visit(it))), [3]);
    assert_eq!(
        (kernel.parent(&zombie), kernel.parent(&kernel.init)),
        (Ok(Some(second_thread)), Ok(None))
    );
}

#[test]
fn a_visitor_may_reap_what_it_visits() {
    let kernel = System::boot();
    let (group, _) = kernel.group_and_session(&kernel.init).unwrap();
    for by_group in [false, true] {
        let children: Vec<_> = (0..100)
            .map(|_| kernel.child_of(&kernel.init).getpid().0)
            .collect();
        let reaped = pids(|visit| {
            let reap = |task: &Task| {
                *task == kernel.init
                    || kernel
                        .exit(task, Exit::Code(0))
                        .and_then(|()| kernel.wait4(&kernel.init, -1, 0))
                        .is_ok()
                        && visit(task)
            };
            if by_group {
                kernel.group_members(group, reap)
            } else {
                kernel.children(&kernel.init, reap)
            }
        });
        assert_eq!(reaped, children);
    }
}

#[test]
fn ids_are_translated_only_into_a_namespace_that_can_see_them() {
    let kernel = System::boot();
    let inner = kernel.clone_of(&kernel.init, CLONE_NEWPID | SIGCHLD);
    let thread = kernel.clone_of(&inner, THREAD);
    assert_eq!(
        kernel.ids_for(&kernel.init, &thread),
        Some((Pid(2), Tid(3)))
    );
    assert_eq!(kernel.ids_for(&inner, &thread), Some((Pid(1), Tid(2))));
    assert_eq!(kernel.ids_for(&inner, &kernel.init), None);
}

#[test]
fn a_process_has_one_piece_of_data_which_goes_with_its_last_task() {
    let (kernel, data) = (System::boot(), Arc::new(7));
    let leader = kernel.child_of(&kernel.init);
    leader.set_process_data(Box::new(data.clone())).unwrap();
    let (thread, child) = (kernel.clone_of(&leader, THREAD), kernel.child_of(&leader));
    assert_eq!(
        thread
            .set_process_data(Box::new(()))
            .map_err(|it| it.errno()),
        Err(libc::EINVAL)
    );
    assert_eq!(
        [&thread, &child].map(|it| it.process_data::<Arc<i32>>()),
        [Some(&data), None]
    );
    [leader, thread]
        .into_iter()
        .for_each(|it| kernel.exit(&it, Exit::Code(0)).unwrap());
    assert_eq!(Arc::strong_count(&data), 2);
    assert!(kernel.wait4(&kernel.init, -1, 0).is_ok());
    assert_eq!(Arc::strong_count(&data), 1);
}

#[test]
fn a_process_has_exited_only_when_its_last_thread_has() {
    let kernel = System::boot();
    let leader = kernel.child_of(&kernel.init);
    let thread = kernel.clone_of(&leader, THREAD);
    let state = || {
        (
            kernel.has_exited(leader.process()),
            *kernel.host().last_exit.lock().unwrap(),
        )
    };
    kernel.exit(&leader, Exit::Code(1)).unwrap();
    assert_eq!(state(), (false, None));
    kernel.exit_group(&thread, Exit::Code(5)).unwrap();
    assert_eq!(state(), (true, Some((Pid(2), Exit::Code(5)))));
    assert!(kernel.wait4(&kernel.init, -1, 0).is_ok() && state().0);
}

#[test]
fn usage_adds_up_over_threads_and_reaped_children() {
    let kernel = System::boot();
    let leader = kernel.child_of(&kernel.init);
    let (thread, child) = (kernel.clone_of(&leader, THREAD), kernel.child_of(&leader));
    for (task, amount) in [(&leader, 1), (&thread, 10), (&child, 100)] {
        task.data().faults.store(amount, Relaxed);
        task.charge_user(Ticks(amount));
    }
    let numbers = |it: throng_kernel::Usage| [it.user.0, it.minor_faults, it.max_resident_kib];
    let usage = || {
        [Who::Thread, Who::Process, Who::Children]
            .map(|who| numbers(kernel.getrusage(&leader, who).unwrap()))
    };
    let before = [[1, 1, 4], [11, 11, 40], [0; 3]];
    assert_eq!(usage(), before);
    [&thread, &child]
        .into_iter()
        .for_each(|it| kernel.exit(it, Exit::Code(0)).unwrap());
    assert_eq!(usage(), before);
    assert!(kernel.wait4(&leader, -1, 0).is_ok());
    assert_eq!(usage()[2], [100, 100, 400]);
    kernel.exit(&leader, Exit::Code(0)).unwrap();
    let reported = kernel
        .wait4(&kernel.init, -1, 0)
        .unwrap()
        .map(|it| numbers(it.unwrap().usage));
    assert_eq!(reported, Poll::Ready([111, 111, 400]));
}

/// Each process forks and exits at once, and its child has a lower PID, which a walk has passed.
#[test]
fn no_process_escapes_a_broadcast_by_forking() {
    for round in 0..200 {
        let (kernel, start) = (&System::boot(), &Barrier::new(2));
        kernel.set_auto_reap(&kernel.init, true).unwrap();
        kernel.set_last_pid(&kernel.init, Pid(20_000)).unwrap();
        let leader = kernel.child_of(&kernel.init);
        kernel.setsid(&leader).unwrap();
        (0..200).for_each(|_| _ = kernel.child_of(&leader));
        let mut runner = kernel.child_of(&leader);
        thread::scope(|scope| {
            scope.spawn(|| {
                start.wait();
                kernel
                    .kill(&kernel.init, [-1, -20_001][round % 2], libc::SIGKILL)
                    .unwrap();
            });
            start.wait();
            for pid in (2..20_000).rev() {
                let pending =
                    kernel.begin_clone_with_pids(&runner, SIGCHLD, &[Pid(pid)], Thread::default());
                let Ok(child) = pending.and_then(|it| kernel.commit_clone(it)) else {
                    break;
                };
                kernel
                    .exit(&std::mem::replace(&mut runner, child), Exit::Code(0))
                    .unwrap();
            }
        });
        assert!(runner.is_killed(), "round {round}");
    }
}
