//! Which locks a call takes, and for how many steps. A *step* is the look-up of one record of the task table.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use throng_kernel::flags::{CLONE_NEWPID, SIGCHLD, THREAD};
use throng_kernel::ipc::{Key, SemOp};
use throng_kernel::task::Bounds;
use throng_kernel::{Exit, Pid, Tid};

use crate::full_host::*;

/// The figure in docs/embedding.md.
const MAX_STEPS: u64 = 5_000;
const PROCESSES: usize = 800_000;
const THREADS: usize = 200_000;

fn within_bound<T>(what: &str, work: impl FnOnce() -> T) -> T {
    LONGEST_HOLD.set(0);
    let (result, steps) = (work(), LONGEST_HOLD.get());
    assert!(
        (1..=MAX_STEPS).contains(&steps),
        "{what} held a lock for {steps} steps"
    );
    result
}

#[test]
fn among_a_million_tasks_no_lock_is_held_for_long() {
    let kernel = &System::boot();
    kernel.set_pid_bounds(None, Bounds::MAX_PIDS).unwrap();
    let init = kernel.clone_of(&kernel.init, CLONE_NEWPID | SIGCHLD);
    let (parent, leader) = (kernel.child_of(&init), kernel.child_of(&init));
    kernel.setsid(&parent).unwrap();
    let children: Vec<_> = within_bound("forking", || {
        (0..PROCESSES).map(|_| kernel.child_of(&parent)).collect()
    });
    let threads: Vec<_> = within_bound("cloning", || {
        (0..THREADS)
            .map(|_| kernel.clone_of(&leader, THREAD))
            .collect()
    });
    assert!(within_bound("counting", || kernel.counts()).tasks > 1_000_000);
    let (in_own_groups, tracees) = (&children[..50_000], &children[50_000..100_000]);
    within_bound("making groups", || {
        in_own_groups
            .iter()
            .for_each(|it| kernel.setpgid(it, Pid(0), Pid(0)).unwrap())
    });
    within_bound("tracing", || {
        tracees
            .iter()
            .for_each(|it| _ = kernel.trace(&leader, it.gettid()).unwrap())
    });

    within_bound("kill(-1)", || kernel.kill(&init, -1, libc::SIGUSR1)).unwrap();
    within_bound("signalling a group", || {
        kernel.kill(&parent, 0, libc::SIGUSR1)
    })
    .unwrap();
    let signals = |tasks: &[Task]| {
        tasks
            .iter()
            .map(|it| it.data().signals.load(Relaxed) as usize)
            .sum::<usize>()
    };
    assert_eq!(signals(&children), 2 * PROCESSES - in_own_groups.len());
    within_bound("moving their parent to another group", || {
        let first = kernel.child_of(&init);
        kernel
            .setpgid(&first, Pid(0), Pid(0))
            .and_then(|()| kernel.setpgid(&init, Pid(0), first.getpid()))
            .unwrap();
        kernel.setpgid(&init, Pid(0), Pid(0))
    })
    .unwrap();

    let mut visited = 0;
    within_bound("visiting", || {
        let mut count = |_: &Task| (visited += 1, true).1;
        kernel.children(&parent, &mut count);
        kernel.session_members(kernel.group_and_session(&parent).unwrap().1, &mut count);
        kernel.threads(&leader, &mut count).unwrap();
        let proc = kernel.procfs(Some(&init));
        for path in ["", "3/task"] {
            let count = |entry: throng_kernel::procfs::Entry<'_>| {
                (visited += usize::from(entry.name[0].is_ascii_digit()), true).1
            };
            proc.list(
                proc.resolve(path.as_bytes()).unwrap(),
                &mut Default::default(),
                count,
            )
            .unwrap();
        }
    });
    assert_eq!(visited, 3 * PROCESSES + 2 * THREADS + 7);
    for path in ["3/status", "3/stat", "2/stat", "loadavg", "stat"] {
        within_bound(path, || {
            kernel
                .read(&init, path)
                .and(kernel.times(&init).map_err(|it| it.errno()))
        })
        .unwrap();
    }

    within_bound("waking every thread that waits", || {
        let child = kernel.child_of(&leader);
        assert!(
            threads
                .iter()
                .all(|it| kernel.wait4(it, -1, 0) == Ok(Poll::Pending))
        );
        kernel.exit(&child, Exit::Code(0)).unwrap();
    });
    assert!(
        threads
            .iter()
            .all(|it| it.data().wake_ups.load(Relaxed) == 1)
    );
    within_bound("stopping them", || {
        kernel
            .stop(&leader, 19)
            .and_then(|()| kernel.resume(&leader))
    })
    .unwrap();
    within_bound("exit_group of a tracer", || {
        kernel.exit_group(&leader, Exit::Code(0))
    })
    .unwrap();
    within_bound("its threads' exits", || {
        threads
            .iter()
            .try_for_each(|it| kernel.exit(it, Exit::Code(0)))
    })
    .unwrap();

    let (zombies, living): (Vec<_>, Vec<_>) =
        children.iter().partition(|it| it.getpid().0 % 4 == 0);
    within_bound("exits", || {
        zombies
            .iter()
            .try_for_each(|it| kernel.exit(it, Exit::Code(0)))
    })
    .unwrap();
    within_bound("waits", || {
        [-1, 0].map(|pid| assert!(kernel.wait4(&parent, pid, 0).unwrap().is_ready()))
    });
    within_bound("reparenting", || kernel.exit(&parent, Exit::Code(0))).unwrap();
    assert_eq!(kernel.getppid(living[0]), Ok(Pid(1)));
    within_bound("setsid with those children", || {
        let first = kernel.child_of(&init);
        kernel
            .setpgid(&first, Pid(0), Pid(0))
            .and_then(|()| kernel.setpgid(&init, Pid(0), first.getpid()))
            .unwrap();
        kernel.setsid(&init)
    })
    .unwrap();

    let mut rest = Vec::new();
    kernel.processes(&init, |it| (rest.push(it.clone()), true).1);
    within_bound("ending the namespace", || kernel.exit(&init, Exit::Code(0))).unwrap();
    assert!(living.iter().all(|it| it.is_killed()));
    within_bound("the exits there", || {
        rest.iter()
            .for_each(|it| _ = kernel.exit(it, Exit::Code(0)))
    });
    assert!(kernel.wait4(&kernel.init, -1, 0).unwrap().is_ready());
    assert_eq!(kernel.counts().tasks, 1);
}

#[test]
fn reading_ids_and_finding_a_pid_take_no_lock() {
    let kernel = System::boot();
    let (task, other) = (kernel.child_of(&kernel.init), kernel.child_of(&kernel.init));
    let taken = locks_taken_by(|| {
        assert_eq!(
            [
                kernel.getppid(&task),
                kernel.getpgid(&task, Pid(3)),
                kernel.getsid(&task, Pid(0))
            ],
            [1, 0, 0].map(|it| Ok(Pid(it)))
        );
        assert_eq!(kernel.find_process(&task, Pid(3)), Ok(other.process()));
        assert_eq!(kernel.ids_for(&task, &other), Some((Pid(3), Tid(3))));
    });
    assert_eq!(taken.len(), 0);
}

#[test]
fn unrelated_families_share_only_the_lock_of_the_pid_allocator() {
    let kernel = System::boot();
    let [one, other] = [(); 2].map(|()| {
        let (parent, set) = (
            kernel.child_of(&kernel.init),
            kernel.semget(&kernel.init, Key::PRIVATE, 1, 0o600).unwrap(),
        );
        let work = || {
            kernel
                .exit_group(&kernel.child_of(&parent), Exit::Code(0))
                .unwrap();
            assert!(kernel.wait4(&parent, -1, 0).unwrap().is_ready());
            assert!(
                kernel
                    .semop(&parent, set, &[SemOp::new(0, 1, 0)])
                    .unwrap()
                    .is_ready()
            );
        };
        work();
        locks_taken_by(work)
    });
    assert_eq!(one.intersection(&other).count(), 1);
}
