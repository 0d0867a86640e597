//! Members that are real processes and threads, and that race and die.

use std::os::unix::thread::JoinHandleExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use throng_ipc::flags::*;
use throng_ipc::{Error, Id, Key, Kind, SemOp, StatTarget};
use throng_sysv::{Member, Namespace};
use throng_testkit::{Rerun, SYSTEM_V, SeccompAction, forbid};

const NEW: i32 = IPC_CREAT | 0o600;

/// Runs the test in a process of its own, so that no other test's thread is running when it forks.
fn in_own_process(body: impl FnOnce()) {
    if let Some(rerun) = Rerun::of(body) {
        Rerun::pass(&mut rerun.command(&[]));
    }
}

/// Runs `test` in a new namespace, and checks that reaping then leaves only the given member's
/// account.
fn with_member(test: impl FnOnce(&Namespace, &mut Member)) {
    let directory = tempfile::tempdir().unwrap();
    let namespace = Namespace::open(directory.path()).unwrap();
    let mut member = namespace.join().unwrap();
    test(&namespace, &mut member);
    member.reap_dead();
    let audit = member.ipc().audit().unwrap();
    assert_eq!(audit.accounts, 1);
}

/// A child process, which is killed when this is dropped.
struct Child(i32);

impl Child {
    /// Starts a child that joins, does `work`, and exits without dropping its member, as if it had
    /// been killed.
    fn start(namespace: &Namespace, work: impl FnOnce(&mut Member)) -> Self {
        Self::run(|| work(Box::leak(Box::new(namespace.join().unwrap()))))
    }

    fn run(work: impl FnOnce()) -> Self {
        // SAFETY: the child runs `work`, and ends with `_exit`.
        unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                let outcome = catch_unwind(AssertUnwindSafe(work));
                libc::_exit(outcome.is_err().into());
            }
            assert!(pid > 0);
            Self(pid)
        }
    }

    fn reap(&self) -> i32 {
        let mut status = -1;
        // SAFETY: the status outlives the call.
        unsafe { libc::waitpid(self.0, &mut status, 0) };
        status
    }

    /// Waits for the child to exit, and checks that it succeeded.
    fn finish(self) {
        assert_eq!(std::mem::ManuallyDrop::new(self).reap(), 0);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // SAFETY: it is our child, and not yet reaped.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
        assert!(
            self.reap() == libc::SIGKILL || thread::panicking(),
            "a child failed"
        );
    }
}

fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60));
        thread::sleep(Duration::from_millis(1));
    }
}

/// The value, `semncnt` and `semzcnt` of the set's first semaphore, after reaping.
fn state(member: &mut Member, set: Id) -> (u16, u32, u32) {
    let state = member
        .ipc_after_reaping(Kind::Set, set)
        .sem_state(set, 0)
        .unwrap();
    (state.value, state.ncnt, state.zcnt)
}

/// Adds `change` to the set's first semaphore, blocking if need be.
fn change(member: &mut Member, set: Id, change: i16, flags: i32) {
    member
        .semop(set, &[SemOp::new(0, change, flags)], None)
        .unwrap();
}

#[test]
fn it_makes_no_system_v_system_call() {
    in_own_process(|| {
        forbid(
            &[&SYSTEM_V[..], &[libc::SYS_pidfd_open]].concat(),
            SeccompAction::KillProcess,
        )
        .unwrap();
        with_member(|_, member| {
            let (mut ipc, flags) = (member.ipc(), NEW | IPC_EXCL);
            let ids = [
                ipc.semget(Key(1), 1, flags),
                ipc.msgget(Key(1), flags),
                ipc.shmget(Key(1), 1, flags),
            ];
            Kind::ALL
                .into_iter()
                .zip(ids)
                .for_each(|(kind, id)| ipc.remove(kind, id.unwrap()).unwrap());
        });
    });
}

#[test]
fn a_killed_waiter_is_not_counted_and_is_given_nothing() {
    in_own_process(|| {
        with_member(|namespace, member| {
            let (set, queue) = (
                member.ipc().semget(Key(1), 1, NEW).unwrap(),
                member.ipc().msgget(Key(1), NEW).unwrap(),
            );
            change(member, set, 1, 0);
            let waiters =
                [0, -2].map(|op| Child::start(namespace, |member| change(member, set, op, 0)));
            wait_until(|| state(member, set) == (1, 1, 1));
            drop(waiters);
            assert_eq!(state(member, set), (1, 0, 0));

            let waiter = Child::start(namespace, |member| change(member, set, -2, 0));
            let receiver =
                Child::start(namespace, |member| _ = member.msgrcv(queue, 0, &mut [], 0));
            wait_until(|| {
                let mut receivers = 0;
                member
                    .ipc()
                    .for_each_link(Kind::Queue, queue, |_, _| receivers += 1)
                    .unwrap();
                (state(member, set).1, receivers) == (1, 1)
            });
            drop((waiter, receiver));
            change(member, set, 1, 0);
            member.msgsnd(queue, 3, b"", 0).unwrap();
            assert_eq!(
                (
                    state(member, set),
                    member.msgrcv(queue, 0, &mut [], IPC_NOWAIT)
                ),
                ((2, 0, 0), Ok((3, 0)))
            );
        });
    });
}

#[test]
fn a_death_releases_what_it_held_to_a_sleeping_waiter() {
    in_own_process(|| {
        with_member(|namespace, member| {
            let set = member.ipc().semget(Key(1), 1, NEW).unwrap();
            change(member, set, 2, 0);
            let holder = Child::start(namespace, |member| {
                change(member, set, -2, SEM_UNDO);
                thread::sleep(Duration::MAX);
            });
            wait_until(|| state(member, set).0 == 0);
            let waiter = Child::start(namespace, |member| change(member, set, -1, SEM_UNDO));
            wait_until(|| state(member, set).1 == 1);
            let pid = waiter.0 as u32;
            drop(holder);
            waiter.finish();
            let state = member
                .ipc_after_reaping(Kind::Set, set)
                .sem_state(set, 0)
                .unwrap();
            assert_eq!((state.value, state.pid), (2, pid));
        });
    });
}

#[test]
fn an_operation_sees_the_undo_entries_of_dead_processes_applied() {
    in_own_process(|| {
        with_member(|namespace, member| {
            // The value starts at 1. Each row has what a member adds before it dies, what is then
            // tried, its result, and the final value.
            for (done, tried, result, value) in [
                (1, -2, Err(Error::WouldBlock), 1),
                (-1, 0, Err(Error::WouldBlock), 1),
                (1, 1, Ok(()), 2),
            ] {
                let set = member.ipc().semget(Key::PRIVATE, 1, NEW).unwrap();
                change(member, set, 1, 0);
                Child::start(namespace, |member| change(member, set, done, SEM_UNDO)).finish();
                assert_eq!(
                    member.semop(set, &[SemOp::new(0, tried, IPC_NOWAIT)], None),
                    result
                );
                assert_eq!(state(member, set).0, value);
            }
        });
    });
}

#[test]
fn a_fork_during_a_join_does_not_leak_a_liveness_lock() {
    in_own_process(|| {
        with_member(|namespace, member| {
            let is_over = AtomicBool::new(false);
            let _children: Vec<_> = thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_over.load(Relaxed) {
                        drop(namespace.join().unwrap());
                    }
                });
                let idle = |_| Child::run(|| thread::sleep(Duration::MAX));
                let children = (0..40).map(idle).collect();
                is_over.store(true, Relaxed);
                children
            });
            member.reap_dead();
            // If no child holds a leaked lock, these get the lowest free slots, 1 to 4.
            let members: Vec<_> = (0..4).map(|_| namespace.join().unwrap()).collect();
            assert!(
                format!("{members:?}").contains("slot: 1,")
                    && !format!("{members:?}").contains("slot: 5,")
            );
        });
    });
}

#[test]
fn a_segment_outlives_its_creator_and_goes_with_its_last_attacher() {
    in_own_process(|| {
        with_member(|namespace, member| {
            let attach = |member: &mut Member| {
                let id = member.ipc().shmget(Key(1), 5_000, NEW).unwrap();
                // SAFETY: without `SHM_REMAP`, no mapping is replaced.
                (id, unsafe { member.shmat(id, 0, 0) }.unwrap())
            };
            // SAFETY: the segment has 5,000 bytes.
            Child::start(namespace, |member| unsafe {
                attach(member).1.add(4_999).write(42)
            })
            .finish();
            let (id, start) = attach(member);
            let count = |member: &mut Member| {
                member
                    .ipc_after_reaping(Kind::Segment, id)
                    .shm_stat(StatTarget::Id(id))
                    .map(|stat| stat.nattch)
            };
            let other = Child::start(namespace, |member| {
                (attach(member), thread::sleep(Duration::MAX)).1
            });
            wait_until(|| count(member) == Ok(2));
            member.ipc().remove(Kind::Segment, id).unwrap();
            // SAFETY: the segment has 5,000 bytes, and is not used once it is replaced.
            unsafe {
                assert_eq!((start.read(), start.add(4_999).read()), (0, 42));
                assert_eq!(member.shmat(id, start.addr().get(), 0), Err(Error::Invalid));
                assert_eq!(
                    member.shmat(id, start.addr().get() + 1, SHM_RND | SHM_REMAP),
                    Ok(start)
                );
                assert_eq!(count(member), Ok(2));
                assert_eq!(member.shmdt(start.as_ptr().add(4_096)), Err(Error::Invalid));
                assert_eq!(member.shmdt(start.as_ptr()), Ok(()));
                assert_eq!(member.shmdt(start.as_ptr()), Err(Error::Invalid));
            }
            drop(other);
            assert_eq!(count(member), Err(Error::Invalid));
        });
    });
}

#[test]
fn a_timeout_that_races_a_wake_up_fails_only_if_nothing_was_applied() {
    with_member(|namespace, member| {
        let set = member.ipc().semget(Key(1), 1, NEW).unwrap();
        let is_over = AtomicBool::new(false);
        let taken = thread::scope(|scope| {
            let taker = scope.spawn(|| {
                let mut member = namespace.join().unwrap();
                let mut take = |turn: u64| {
                    member.semop(
                        set,
                        &[SemOp::new(0, -1, 0)],
                        Some(Duration::from_micros(turn % 30)),
                    )
                };
                let results = (0..).take_while(|_| !is_over.load(Relaxed)).map(&mut take);
                results
                    .inspect(|result| assert!(matches!(result, Ok(()) | Err(Error::WouldBlock))))
                    .flatten()
                    .count()
            });
            for _ in 0..5_000 {
                change(member, set, 1, 0);
                thread::sleep(Duration::from_micros(1));
            }
            is_over.store(true, Relaxed);
            taker.join().unwrap()
        });
        assert_eq!(taken + usize::from(state(member, set).0), 5_000);
    });
}

#[test]
fn senders_that_race_receivers_deliver_each_message_once() {
    with_member(|namespace, member| {
        let queue = member.ipc().msgget(Key(1), NEW).unwrap();
        let mut types: Vec<i64> = thread::scope(|scope| {
            for first in 1..=3 {
                scope.spawn(move || {
                    let mut member = namespace.join().unwrap();
                    (first..=9_000).step_by(3).for_each(|mtype| {
                        member
                            .msgsnd(queue, mtype, &[mtype as u8; 3_000], 0)
                            .unwrap()
                    });
                });
            }
            let receive = || {
                let (mut member, mut buffer) = (namespace.join().unwrap(), [0; 3_000]);
                let one = |_| {
                    member
                        .msgrcv(queue, 0, &mut buffer, 0)
                        .map(|(mtype, _)| mtype)
                        .inspect(|&mtype| assert_eq!(buffer, [mtype as u8; 3_000]))
                };
                (0..3_000).flat_map(one).collect::<Vec<_>>()
            };
            [(); 3]
                .map(|()| scope.spawn(receive))
                .into_iter()
                .flat_map(|receiver| receiver.join().unwrap())
                .collect()
        });
        types.sort();
        assert!(types.into_iter().eq(1..=9_000));
    });
}

#[test]
fn a_signal_ends_a_wait_even_under_sa_restart() {
    extern "C" fn ignore(_: i32) {}
    let directory = tempfile::tempdir().unwrap();
    let namespace = Namespace::open(directory.path()).unwrap();
    let waiter = thread::spawn(move || {
        let mut member = namespace.join().unwrap();
        let queue = member.ipc().msgget(Key(1), NEW).unwrap();
        member.msgrcv(queue, 0, &mut [], 0)
    });
    // SAFETY: the handler does nothing, and the thread is not joined yet.
    wait_until(|| unsafe {
        libc::signal(libc::SIGUSR2, ignore as *const () as libc::sighandler_t);
        libc::pthread_kill(waiter.as_pthread_t(), libc::SIGUSR2);
        waiter.is_finished()
    });
    assert_eq!(waiter.join().unwrap(), Err(Error::Interrupted));
}

#[test]
fn busy_workers_are_killed_at_random_and_nothing_breaks() {
    in_own_process(|| {
        with_member(|namespace, member| {
            let (set, queue) = (
                member.ipc().semget(Key(1), 2, NEW).unwrap(),
                member.ipc().msgget(Key(1), NEW).unwrap(),
            );
            member.ipc().sem_set_values(set, &[2, 100]).unwrap();
            let work = |member: &mut Member| {
                let mut random = fastrand::Rng::with_seed(std::process::id().into());
                loop {
                    // The two semaphores always add up to 102.
                    let trade = |change: i16| {
                        [
                            SemOp::new(0, change, SEM_UNDO),
                            SemOp::new(1, -change, SEM_UNDO),
                        ]
                    };
                    member.semop(set, &trade(-1), None).unwrap();
                    let (length, mut buffer) = (random.usize(1..200), [0; 200]);
                    let _ = member.msgsnd(
                        queue,
                        length as i64,
                        &[length as u8; 200][..length],
                        IPC_NOWAIT,
                    );
                    if let Ok((mtype, length)) = member.msgrcv(queue, 0, &mut buffer, IPC_NOWAIT) {
                        assert_eq!(buffer[..length], [mtype as u8; 200][..mtype as usize]);
                    }
                    if let Ok(id) =
                        member
                            .ipc()
                            .semget(Key(random.i32(2..40)), random.i32(1..50), NEW)
                    {
                        let _ = member.ipc().remove(Kind::Set, id);
                    }
                    member.semop(set, &trade(1), None).unwrap();
                }
            };
            let mut workers: Vec<_> = (0..4).map(|_| Child::start(namespace, work)).collect();
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..crate::script::count(400) {
                thread::sleep(Duration::from_micros(random.u64(..1_500)));
                workers[random.usize(..4)] = Child::start(namespace, work);
                let mut values = [0; 2];
                member.ipc().sem_values(set, &mut values).unwrap();
                assert_eq!(values[0] + values[1], 102);
            }
            drop(workers);
            assert_eq!(state(member, set), (2, 0, 0));
            assert_ne!(
                member.ipc().msg_stat(StatTarget::Id(queue)).unwrap().rtime,
                0
            );
        });
    });
}
