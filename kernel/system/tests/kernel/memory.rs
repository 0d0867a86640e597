//! Running out of memory.

use throng_kernel::flags::*;
use throng_kernel::id::Bounds;
use throng_kernel::ipc::flags::SEM_UNDO;
use throng_kernel::{Error, Exit};
use throng_testkit::CountingAllocator;

use crate::stage::*;

#[test]
fn each_refusal_is_an_error_that_changes_nothing() {
    type Call = fn(&Stage, &Task) -> Result<(), Error>;
    let calls: [Call; 6] = [
        |stage, task| stage.fork(task, root()).map(drop),
        |stage, task| {
            stage
                .commit_clone(stage.begin_clone(task, THREAD, root())?)
                .map(drop)
        },
        |stage, task| {
            stage
                .commit_clone(stage.begin_clone(task, CLONE_NEWPID | CLONE_NEWIPC, root())?)
                .map(drop)
        },
        |stage, task| stage.unshare(task, CLONE_NEWPID | CLONE_NEWIPC),
        |stage, task| {
            stage
                .attach(task, throng_kernel::ipc::Id(0), 1 << 30)
                .map(drop)
        },
        |stage, task| stage.munmap(task, 0x11000..0x12000, || Ok(())),
    ];
    for call in calls {
        let refusals = (0..).take_while(|&granted| {
            let stage = Stage::new();
            let (segment, task) = (stage.segment(3), stage.child());
            // So that the list of them is full.
            (1..=2).for_each(|number| _ = stage.attach(&task, segment, number << 16).unwrap());
            (0..2).for_each(|page| stage.split_mapping(&task, 0x21000 + page * 4_096).unwrap());
            let before = (stage.census(), stage.attachments(segment));
            let (result, _) = CountingAllocator::with_limit(granted, || call(&stage, &task));
            assert!(
                result.is_ok()
                    || (result == Err(Error::OutOfMemory)
                        && (stage.census(), stage.attachments(segment)) == before),
                "{result:?}"
            );
            result.is_err()
        });
        assert!(refusals.count() > 0);
    }
}

#[test]
fn exec_exit_wait_and_abort_need_none() {
    let stage = Stage::new();
    let (set, segment, leader) = (
        stage.set(1),
        stage.segment(1),
        stage.clone_of(&stage.init, CLONE_NEWPID | SIGCHLD),
    );
    let thread = stage.clone_of(&leader, THREAD);
    stage.attach(&leader, segment, 4_096).unwrap();
    assert!(
        stage.add(&leader, set, -1, SEM_UNDO).is_ok()
            && stage.add(&leader, set, -1, 0).unwrap().is_pending()
    );
    let birth = stage.begin_clone(&thread, CLONE_NEWIPC, root()).unwrap();
    let ((), usage) = CountingAllocator::with_limit(0, || {
        stage.abort_clone(birth);
        assert!(
            stage.wait4(&stage.init, -1, 0).unwrap().is_pending()
                && stage.exec(&thread, || {}).unwrap().is_pending()
        );
        assert!(
            stage.exit(&leader, Exit::Code(0)).is_ok()
                && stage.exec(&thread, || {}).unwrap().is_ready()
        );
        stage.exit_group(&thread, Exit::Code(1)).unwrap();
        assert_eq!(stage.reap(&stage.init), (2, 1 << 8));
    });
    assert_eq!(
        (usage.requests, stage.value(set), stage.attachments(segment)),
        (0, 1, Some(0))
    );
}

#[test]
fn no_fork_allocates_more_than_64_kib() {
    let stage = Stage::new();
    stage.set_pid_bounds(None, Bounds::MAX_PIDS).unwrap();
    let most = (0..300_000)
        .map(|_| CountingAllocator::measure(|| stage.child()).1.allocated)
        .max();
    assert!(most <= Some(64 << 10), "{most:?}");
}
