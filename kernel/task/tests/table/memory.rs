//! Heap use with very many tasks.

use std::sync::Arc;

use throng_task::*;
use throng_testkit::CountingAllocator;

use crate::host::Kernel;

const MAX_BYTES_PER_CALL: usize = 64 << 10;

/// Makes `count` tasks with `create`, and returns the bytes that each has cost.
fn bytes_each(count: usize, mut create: impl FnMut()) -> usize {
    let step = |_| {
        let ((), usage) = CountingAllocator::measure(&mut create);
        assert!(usage.allocated <= MAX_BYTES_PER_CALL, "{usage:?}");
        usage.net()
    };
    (0..count).map(step).sum::<isize>() as usize / count
}

#[test]
fn a_million_threads_allocate_in_small_steps_and_cost_under_256_bytes_each() {
    let mut kernel = Kernel::boot(Bounds::MAX_PIDS);
    let bytes = bytes_each(1_000_000, || _ = kernel.clone_thread(kernel.init, 0));
    assert!(bytes <= 256, "{bytes}");
}

#[test]
fn a_million_sessions_allocate_in_small_steps_and_exit_without_allocating() {
    let Kernel { mut table, init } = Kernel::boot(Bounds::MAX_PIDS);
    let (clock, mut children) = (Arc::<CpuClock>::default(), Vec::with_capacity(1_000_000));
    bytes_each(1_000_000, || {
        let new = table.reserve_process(init, Fork::new()).unwrap();
        let child = table.commit_process(new, 0, (0, clock.clone())).unwrap();
        children.push(child);
    });
    let mut leaders = children.iter();
    bytes_each(children.len(), || {
        table.setsid(*leaders.next().unwrap(), 0, 0).unwrap();
    });

    let (reaped, usage) = CountingAllocator::measure(|| {
        children
            .iter()
            .rev()
            .for_each(|&child| table.finish_exit(child, Exit::Code(0), |_| {}).unwrap());
        let reap = |child: &&ThreadHandle| {
            let waited = table.wait(init, Target::Any, WaitOptions::EXITED, |_| {});
            matches!(waited, Ok(Waited::Found(report)) if report.thread == **child)
        };
        children.iter().filter(reap).count()
    });
    assert_eq!((reaped, usage.requests), (children.len(), 0));
}

/// The worst case for one call: every namespace needs a new node at every level of its maps.
#[test]
fn the_deepest_namespaces_can_all_grow_at_once() {
    let mut kernel = Kernel::boot(Bounds::MAX_PIDS);
    let mut inits = vec![kernel.init];
    for level in 0..32 {
        let parent = kernel.thread(inits[level]).namespace().handle();
        let namespace = kernel
            .table
            .create_namespace(parent, Bitmap::new(Bounds::MAX_PIDS), 0)
            .unwrap();
        inits.push(
            kernel
                .clone_process(inits[level], Fork::new().in_namespace(namespace), 0)
                .unwrap(),
        );
    }
    // Every cursor goes past the limit that is set next, so they all wrap to the same floor.
    let floor = 1 << 17;
    for _ in 0..2 * floor {
        let new = kernel.table.reserve_thread(inits[32], None).unwrap();
        kernel.table.abort_thread(new);
    }
    for &init in &inits {
        let namespace = kernel.thread(init).namespace().handle();
        kernel
            .table
            .set_bounds(namespace, Bounds::new(floor, floor + 9).unwrap())
            .unwrap();
    }
    let (new, usage) =
        CountingAllocator::measure(|| kernel.table.reserve_process(inits[32], Fork::new()));
    assert_eq!(new.unwrap().leader().global_tid(), Tid(floor));
    assert!(usage.allocated <= MAX_BYTES_PER_CALL, "{usage:?}");
}

#[test]
fn a_tracer_can_attach_to_a_new_task_without_allocating() {
    let mut kernel = Kernel::boot(Bounds::PIDS);
    let (tracer, table) = (kernel.fork(kernel.init), &mut kernel.table);
    let reserved: Vec<_> = (0..100)
        .map(|_| table.reserve_process(kernel.init, Fork::new()).unwrap())
        .collect();
    for new in reserved {
        let data = Default::default();
        let (attached, _) = CountingAllocator::with_limit(0, || {
            let child = table.commit_process(new, 0, data)?;
            table.attach(tracer, child)
        });
        assert_eq!(attached, Ok(()));
    }
}
