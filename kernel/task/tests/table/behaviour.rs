//! Rules that the random tests seldom reach, or that a reader would look for by name.

use std::sync::Arc;

use throng_task::*;

use crate::host::{Kernel, LabelHost};

#[test]
fn a_pid_is_not_reused_until_its_group_and_its_session_end() {
    let mut kernel = Kernel::boot(Bounds::new(2, 4).unwrap());
    let (init, leader) = (kernel.init, kernel.fork(kernel.init));
    kernel.table.setsid(leader, 7, 8).unwrap();
    let member = kernel.fork(leader);
    kernel.exit(leader);
    assert_eq!(kernel.reap(init).pid, Pid(2));
    assert_eq!(
        kernel.clone_process(init, Fork::new(), 0),
        Err(Error::OutOfNumbers)
    );

    assert_eq!(
        kernel
            .table
            .setpgid(member, Pid(0), Pid(0), 9)
            .unwrap()
            .remains
            .group,
        Some(7)
    );
    assert_eq!(
        kernel.clone_process(init, Fork::new(), 0),
        Err(Error::OutOfNumbers)
    );

    assert_eq!(
        kernel
            .table
            .setsid(member, 5, 6)
            .err()
            .map(|refused| (refused.error, refused.data)),
        Some((Error::NotPermitted, (5, 6)))
    );
    kernel.exit(member);
    let removed = kernel.reap(init).remains;
    assert_eq!((removed.group, removed.session), (Some(9), Some(8)));
    let child = kernel.fork(init);
    assert_eq!(kernel.process(child).pid(), Pid(2));
}

#[test]
fn namespaces_nest_32_deep() {
    let mut kernel = Kernel::boot(Bounds::PIDS);
    let mut init = kernel.init;
    for _ in 0..32 {
        let namespace = kernel.unshare(init).unwrap();
        init = kernel
            .clone_process(init, Fork::new().in_namespace(namespace), 0)
            .unwrap();
    }
    assert_eq!(
        kernel.unshare(init).map_err(Error::errno),
        Err(libc::ENOSPC)
    );
    let deepest = kernel.thread(init);
    let ancestors = std::iter::successors(Some(deepest.namespace()), |inner| inner.parent());
    assert!(
        ancestors
            .map(|namespace| deepest.tid_in(namespace).0)
            .eq(1..=33)
    );
    assert_eq!(
        kernel.thread(kernel.init).tid_in(deepest.namespace()),
        Tid(0)
    );
}

#[test]
fn an_init_is_not_reaped_before_a_process_that_was_put_in_its_namespace_from_outside() {
    let mut kernel = Kernel::boot(Bounds::PIDS);
    let (outer_init, namespace) = (kernel.init, kernel.unshare(kernel.init).unwrap());
    let fork = Fork::new().in_namespace(namespace);
    let [init, joined] = [(); 2].map(|()| kernel.clone_process(outer_init, fork, 0).unwrap());
    kernel.exit(init);
    assert_eq!(
        kernel
            .clone_process(outer_init, fork, 0)
            .map_err(Error::errno),
        Err(libc::ENOMEM)
    );
    kernel.exit(joined);
    assert_eq!(kernel.thread(init).state(), ThreadState::Draining);
    assert_eq!(
        [
            kernel.reap(outer_init).thread,
            kernel.reap(outer_init).thread
        ],
        [joined, init]
    );
}

#[test]
fn ticks_charged_from_many_cpus_survive_an_exec_and_reach_the_parent() {
    let mut kernel = Kernel::boot(Bounds::PIDS);
    let leader = kernel.fork(kernel.init);
    let (non_leader, clock) = (
        kernel.clone_thread(leader, 1),
        Arc::clone(&kernel.process(leader).data().1),
    );
    std::thread::scope(|cpus| {
        for _ in 0..4 {
            cpus.spawn(|| (0..50_000).for_each(|_| clock.charge_user(Ticks(1))));
        }
        assert_eq!(kernel.table.begin_exec(non_leader).unwrap().count(), 1);
        kernel.exit(leader);
        kernel.table.finish_exec(non_leader, |_| {}).unwrap();
    });
    assert_eq!(kernel.thread(non_leader).tid(), Tid(2));
    kernel.exit(non_leader);
    assert_eq!(kernel.reap(kernel.init).cpu.own.user, Ticks(200_000));
    assert_eq!(
        kernel.process(kernel.init).cpu().children.user,
        Ticks(200_000)
    );
}

#[test]
fn a_listing_of_threads_resumes_after_its_cursor_has_gone_and_tids_have_wrapped() {
    let mut kernel = Kernel::boot(Bounds::new(2, 6).unwrap());
    let threads = [1, 2, 3, 4].map(|label| kernel.clone_thread(kernel.init, label));
    let cursor = kernel.thread(threads[1]).sequence() + 1;
    threads[..3].iter().for_each(|&thread| kernel.exit(thread));
    kernel.clone_thread(kernel.init, 5);
    let rest = kernel.process(kernel.init).threads_from(cursor);
    assert!(
        rest.map(|thread| (*thread.data(), thread.tid().0))
            .eq([(4, 5), (5, 2)])
    );
}

#[test]
fn a_listing_of_processes_resumes_at_any_pid() {
    let mut kernel = Kernel::boot(Bounds::MAX_PIDS);
    (0..40_000).for_each(|_| _ = kernel.clone_thread(kernel.init, 0));
    kernel.fork(kernel.init);
    let from = |pid| {
        kernel
            .table
            .root()
            .processes_from(Pid(pid))
            .map(|process| process.pid().0)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [0, 2, 40_002, 40_003, u32::MAX].map(from),
        [&[1, 40_002][..], &[40_002], &[40_002], &[], &[]]
    );
}

#[test]
fn raw_arguments_are_read_as_the_system_calls_read_them() {
    let targets = [i32::MIN, -7, -1, 0, 7].map(Target::from_raw);
    let expected = [
        Err(Error::NotFound),
        Ok(Target::Group(Pid(7))),
        Ok(Target::Any),
        Ok(Target::OwnGroup),
        Ok(Target::Pid(Pid(7))),
    ];
    assert_eq!(targets, expected);

    let [wait4, waitid] = [WaitOptions::from_wait4, WaitOptions::from_waitid]
        .map(|read| move |bits: i32| read(bits as u32));
    assert_eq!(
        wait4(libc::WUNTRACED | libc::__WCLONE),
        Ok(WaitOptions::EXITED | WaitOptions::STOPPED | WaitOptions::CLONE)
    );
    assert_eq!(
        waitid(libc::WCONTINUED | libc::WNOWAIT),
        Ok(WaitOptions::CONTINUED | WaitOptions::NO_WAIT)
    );
    for refused in [
        wait4(libc::WEXITED),
        wait4(libc::WNOWAIT),
        waitid(libc::WNOHANG),
        waitid(libc::WEXITED | 0x10),
    ] {
        assert_eq!(refused, Err(Error::Invalid));
    }
}

#[test]
fn statuses_are_what_the_c_library_decodes() {
    let exited = |exit| Change::Exited(exit).wait_status();
    assert!(
        libc::WIFEXITED(exited(Exit::Code(200)))
            && libc::WEXITSTATUS(exited(Exit::Code(200))) == 200
    );
    for (status, has_core) in [
        (exited(Exit::Killed(11)), false),
        (exited(Exit::Dumped(11)), true),
    ] {
        assert_eq!(
            (
                libc::WIFSIGNALED(status),
                libc::WTERMSIG(status),
                libc::WCOREDUMP(status)
            ),
            (true, 11, has_core)
        );
    }
    for (status, event) in [
        (Change::Stopped(5).wait_status(), 0),
        (Change::Trapped(0x405).wait_status(), 4),
    ] {
        assert_eq!(
            (
                libc::WIFSTOPPED(status),
                libc::WSTOPSIG(status),
                status >> 16
            ),
            (true, 5, event)
        );
    }
    assert!(libc::WIFCONTINUED(Change::Continued.wait_status()));
    assert_eq!(Change::Exited(Exit::Dumped(11)).si_code(), libc::CLD_DUMPED);
}

#[test]
fn an_init_that_is_killed_in_a_ptrace_stop_has_no_stop_to_report() {
    let mut kernel = Kernel::boot(Bounds::PIDS);
    let (tracer, namespace) = (kernel.init, kernel.unshare(kernel.init).unwrap());
    let init = kernel
        .clone_process(tracer, Fork::new().in_namespace(namespace), 0)
        .unwrap();
    kernel.fork(init);
    kernel.table.attach(tracer, init).unwrap();
    kernel.table.trap(init, 5, |_| {}).unwrap();
    kernel.exit(init);
    let waited = kernel
        .table
        .wait(tracer, Target::Any, WaitOptions::EXITED, |_| {});
    assert!(matches!(waited, Ok(Waited::Sleep)), "{waited:?}");
}

#[test]
fn a_core_dump_is_reported_though_the_exit_began_before_it() {
    let mut kernel = Kernel::boot(Bounds::PIDS);
    let child = kernel.fork(kernel.init);
    assert_eq!(
        kernel
            .table
            .begin_group_exit(child, Exit::Killed(11))
            .unwrap()
            .count(),
        0
    );
    kernel
        .table
        .finish_exit(child, Exit::Dumped(11), |_| {})
        .unwrap();
    assert_eq!(
        kernel.reap(kernel.init).change,
        Change::Exited(Exit::Dumped(11))
    );
}

#[test]
fn a_group_exit_reparents_each_child_once() {
    let mut kernel = Kernel::boot(Bounds::PIDS);
    let leader = kernel.fork(kernel.init);
    let threads: Vec<_> = (0..100).map(|_| kernel.clone_thread(leader, 0)).collect();
    threads.iter().for_each(|&thread| _ = kernel.fork(thread));
    assert_eq!(
        kernel
            .table
            .begin_group_exit(leader, Exit::Code(0))
            .unwrap()
            .count(),
        100
    );
    let mut moves = 0;
    for thread in [leader].into_iter().chain(threads) {
        let count =
            |event: Event<'_, _>| moves += u32::from(matches!(event, Event::Reparented { .. }));
        kernel
            .table
            .finish_exit(thread, Exit::Code(0), count)
            .unwrap();
    }
    assert_eq!(moves, 100);
}

#[test]
fn a_strategy_that_runs_past_the_limit_is_out_of_pids() {
    struct Overshoots(u32);

    impl Strategy for Overshoots {
        fn allocate(&mut self, _: &(impl InUse + ?Sized)) -> Result<u32, throng_id::Error> {
            Ok(std::mem::replace(&mut self.0, Bounds::MAX_LIMIT))
        }

        fn release(&mut self, _: u32, _: &(impl InUse + ?Sized)) -> Result<(), throng_id::Error> {
            Ok(())
        }
    }

    let mut table = Table::<LabelHost<Overshoots>>::new(Overshoots(1), 0, 0, 0).unwrap();
    let new = table.reserve_parentless(Uid(0)).unwrap();
    let init = table.commit_process(new, 0, Default::default()).unwrap();
    assert_eq!(
        table.reserve_thread(init, None).err(),
        Some(Error::OutOfNumbers)
    );
}
