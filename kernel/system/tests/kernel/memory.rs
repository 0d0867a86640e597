//! Running out of memory.

use throng_kernel::flags::*;
use throng_kernel::id::Bounds;
use throng_kernel::ipc::flags::SEM_UNDO;
use throng_kernel::{Error, Exit};
use throng_testkit::CountingAllocator;

use crate::fixture::*;

#[test]
fn each_failed_allocation_is_an_error_that_changes_nothing() {
    type Call = fn(&Fixture, &Task) -> Result<(), Error>;
    let calls: [Call; 6] = [
        |kernel, task| kernel.fork(task, root()).map(drop),
        |kernel, task| {
            kernel
                .commit_clone(kernel.begin_clone(task, THREAD, root())?)
                .map(drop)
        },
        |kernel, task| {
            kernel
                .commit_clone(kernel.begin_clone(task, CLONE_NEWPID | CLONE_NEWIPC, root())?)
                .map(drop)
        },
        |kernel, task| kernel.unshare(task, CLONE_NEWPID | CLONE_NEWIPC),
        |kernel, task| {
            kernel
                .attach(task, throng_kernel::ipc::Id(0), 1 << 30)
                .map(drop)
        },
        |kernel, task| kernel.munmap(task, 0x11000..0x12000, || Ok(())),
    ];
    for call in calls {
        let failures = (0..).take_while(|&allowed| {
            let kernel = Fixture::new();
            let (segment, task) = (kernel.segment(3), kernel.child());
            // Fill the list of mappings to its capacity, so that adding one must allocate.
            (1..=2).for_each(|number| _ = kernel.attach(&task, segment, number << 16).unwrap());
            (0..2).for_each(|page| kernel.split_mapping(&task, 0x21000 + page * 4_096).unwrap());
            let before = (kernel.counts(), kernel.attachments(segment));
            let (result, _) = CountingAllocator::with_limit(allowed, || call(&kernel, &task));
            assert!(
                result.is_ok()
                    || (result == Err(Error::OutOfMemory)
                        && (kernel.counts(), kernel.attachments(segment)) == before),
                "{result:?}"
            );
            result.is_err()
        });
        assert!(failures.count() > 0);
    }
}

#[test]
fn exec_exit_wait_and_abort_do_not_allocate() {
    let kernel = Fixture::new();
    let (set, segment, leader) = (
        kernel.set(1),
        kernel.segment(1),
        kernel.clone_of(&kernel.init, CLONE_NEWPID | SIGCHLD),
    );
    let thread = kernel.clone_of(&leader, THREAD);
    kernel.attach(&leader, segment, 4_096).unwrap();
    assert!(
        kernel.add(&leader, set, -1, SEM_UNDO).is_ok()
            && kernel.add(&leader, set, -1, 0).unwrap().is_pending()
    );
    let pending = kernel.begin_clone(&thread, CLONE_NEWIPC, root()).unwrap();
    let ((), usage) = CountingAllocator::with_limit(0, || {
        kernel.abort_clone(pending);
        assert!(
            kernel.wait4(&kernel.init, -1, 0).unwrap().is_pending()
                && kernel.exec(&thread, || {}).unwrap().is_pending()
        );
        assert!(
            kernel.exit(&leader, Exit::Code(0)).is_ok()
                && kernel.exec(&thread, || {}).unwrap().is_ready()
        );
        kernel.exit_group(&thread, Exit::Code(1)).unwrap();
        assert_eq!(kernel.reap(&kernel.init), (2, 1 << 8));
    });
    assert_eq!(
        (
            usage.requests,
            kernel.value(set),
            kernel.attachments(segment)
        ),
        (0, 1, Some(0))
    );
}

#[test]
fn no_fork_allocates_more_than_64_kib() {
    let kernel = Fixture::new();
    kernel.set_pid_bounds(None, Bounds::MAX_PIDS).unwrap();
    let max = (0..300_000)
        .map(|_| CountingAllocator::measure(|| kernel.child()).1.allocated)
        .max();
    assert!(max <= Some(64 << 10), "{max:?}");
}
