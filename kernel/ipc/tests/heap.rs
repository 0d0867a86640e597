//! Tests of the heap store for what `throng-sysv`'s tests, which compare each call's result with
//! Linux's, cannot see: allocation, sizes, PIDs, teardown and real concurrency.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use throng_ipc::flags::*;
use throng_ipc::{
    Account, Caller, Error, Id, Key, Kind, Limits, Outcome, SemOp, StatTarget, Ticket,
};
use throng_testkit::CountingAllocator;

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;

type Namespace = throng_ipc::Namespace<spin::Mutex<()>>;

const NEW: i32 = IPC_CREAT | 0o600;

#[derive(Default)]
struct Task {
    pid: u32,
    undo: Option<Account>,
    /// Bitmaps of the tokens passed to `wake`, and of the segments passed to `release`.
    woken: AtomicU64,
    released: AtomicU64,
}

impl Caller for Task {
    fn pid(&self) -> u32 {
        self.pid
    }

    fn uid(&self) -> u32 {
        0
    }

    fn gid(&self) -> u32 {
        0
    }

    fn now(&self) -> i64 {
        1
    }

    fn wake(&self, token: u64) {
        self.woken.fetch_or(1 << token, Relaxed);
    }

    fn undo_account(&self) -> Option<Account> {
        self.undo
    }

    fn release(&self, Id(id): Id) {
        self.released.fetch_or(1 << (id % 64), Relaxed);
    }
}

fn task(pid: u32) -> Task {
    Task {
        pid,
        ..Task::default()
    }
}

/// A task with an undo account, or with none if opening one fails.
fn with_undo(namespace: &Namespace, pid: u32) -> Task {
    Task {
        undo: namespace.call(&task(pid)).open_account(Key::PRIVATE).ok(),
        ..task(pid)
    }
}

/// The ticket of a call that must have blocked.
fn ticket(outcome: Result<Outcome, Error>) -> Ticket {
    let Ok(Outcome::Blocked(ticket)) = outcome else {
        panic!("{outcome:?}")
    };
    ticket
}

#[test]
fn an_empty_namespace_allocates_nothing() {
    let ((), usage) = CountingAllocator::measure(|| {
        let (namespace, root) = (Namespace::new([1, 2]), task(1));
        let mut ipc = namespace.call(&root);
        assert_eq!(
            (ipc.msgget(Key(1), 0), ipc.usage(Kind::Queue).objects),
            (Err(Error::NoKey), 0)
        );
        assert_eq!(ipc.limits(), Limits::default());
        ipc.remove_all();
    });
    assert!(usage.requests == 0 && size_of::<Namespace>() < 2_200);
}

#[test]
fn many_keys_are_found_and_no_call_allocates_64_kib() {
    let (namespace, root) = (Namespace::new([1, 2]), task(1));
    let mut ipc = namespace.call(&root);
    assert_eq!(ipc.set_limits(Limits::MAX), Ok(()));
    let create = |key| {
        let (id, usage) =
            CountingAllocator::measure(|| ipc.msgget(Key(key), NEW | IPC_EXCL).unwrap());
        assert!(usage.allocated < 64 << 10);
        id
    };
    let ids: Vec<_> = (1..=70_000).map(create).collect();
    for (index, &id) in (0..).zip(&ids) {
        assert_eq!(ipc.msgget(Key(index + 1), 0), Ok(id));
        assert_eq!(ipc.msg_stat(StatTarget::Index(index)).unwrap().perm.id, id);
    }
    assert!(ipc.audit().unwrap().used_bytes < 70_000 * 290);

    ipc.remove(Kind::Queue, ids[69_999]).unwrap();
    assert!(ipc.msgget(Key::PRIVATE, NEW).unwrap().0 > ids[69_999].0);
    assert_eq!(ipc.remove(Kind::Queue, ids[69_999]), Err(Error::Invalid));
}

#[test]
fn an_id_repeats_only_after_32768_uses_of_its_slot() {
    let (namespace, root) = (Namespace::new([1, 2]), task(1));
    let mut ipc = namespace.call(&root);
    let cycle = |_| {
        ipc.msgget(Key(1), NEW)
            .and_then(|id| ipc.remove(Kind::Queue, id).map(|()| id.0))
            .unwrap()
    };
    let ids: Vec<_> = (0..=32_768).map(cycle).collect();
    assert!(ids[..32_768].is_sorted_by(|a, b| a < b) && ids[32_768] == ids[0]);
}

#[test]
fn limits_beyond_what_fits_are_refused() {
    let (namespace, root) = (Namespace::new([1, 2]), task(1));
    let (mut ipc, mut limits) = (namespace.call(&root), Limits::MAX);
    limits.semmsl += 1;
    assert_eq!(
        (ipc.set_limits(limits), ipc.limits()),
        (Err(Error::Invalid), Limits::default())
    );
    assert_eq!(
        [u64::MAX, 1 << 63].map(|size| ipc.shmget(Key::PRIVATE, size, NEW)),
        [Err(Error::Invalid); 2]
    );
}

#[test]
fn any_allocation_can_fail_and_cancel_close_and_remove_never_allocate() {
    for allowed_requests in 0.. {
        let namespace = Namespace::new([1, 2]);
        let mut tickets = Vec::with_capacity(200);
        let ((root, outcome), _) = CountingAllocator::with_limit(allowed_requests, || {
            let root = with_undo(&namespace, 1);
            let mut ipc = namespace.call(&root);
            let outcome: Result<(), Error> = (1..6).try_for_each(|key| {
                root.undo.ok_or(Error::OutOfMemory)?;
                let (set, queue) = (ipc.semget(Key(key), 200, NEW)?, ipc.msgget(Key(key), NEW)?);
                ipc.shmget(Key(key), 1, NEW)?;
                ipc.sem_set_values(set, &[1; 200])?;
                _ = ipc.semop(set, &[SemOp::new(7, 1, SEM_UNDO); 300])?;
                _ = ipc.msgsnd(queue, 1, &[0; 5_000], 0)?;
                for _ in 0..10 {
                    tickets.push(ticket(Ok(ipc.semop(set, &[SemOp::new(0, -2, 0); 20])?)));
                    tickets.push(ticket(Ok(ipc.msgrcv(queue, 2, &mut [], 0)?)));
                }
                Ok(())
            });
            drop(ipc);
            (root, outcome)
        });
        let mut ipc = namespace.call(&root);
        ipc.audit().unwrap();
        let ((), usage) = CountingAllocator::measure(|| {
            let (first, second) = tickets.split_at(tickets.len() / 2);
            first.iter().for_each(|&ticket| {
                assert_eq!(ipc.cancel(ticket, &mut []), Ok(Outcome::Cancelled))
            });
            root.undo
                .into_iter()
                .for_each(|undo| ipc.close_account(undo).unwrap());
            ipc.remove_all();
            second
                .iter()
                .for_each(|&ticket| assert_eq!(ipc.collect(ticket, &mut []), Err(Error::Removed)));
        });
        assert_eq!((usage.requests, ipc.audit().unwrap().ties), (0, 0));
        match outcome {
            Ok(()) => return assert!(allowed_requests > 20),
            Err(error) => assert_eq!(error, Error::OutOfMemory),
        }
    }
}

#[test]
fn a_call_completed_by_another_task_records_the_waiters_pid() {
    let (namespace, waiter, waker) = (Namespace::new([1, 2]), task(2), task(3));
    let (mut as_waiter, mut as_waker) = (namespace.call(&waiter), namespace.call(&waker));
    let (set, queue) = (
        as_waiter.semget(Key(1), 1, NEW).unwrap(),
        as_waiter.msgget(Key(1), NEW).unwrap(),
    );
    let tickets = [
        ticket(as_waiter.semop(set, &[SemOp::new(0, -1, 0)])),
        ticket(as_waiter.msgrcv(queue, 0, &mut [0; 2], MSG_NOERROR)),
    ];
    assert_eq!(
        as_waiter.collect(tickets[0], &mut []),
        Ok(Outcome::Blocked(tickets[0]))
    );
    assert_eq!(
        [
            as_waker.semop(set, &[SemOp::new(0, 1, 0)]),
            as_waker.msgsnd(queue, 5, b"abc", 0)
        ],
        [Ok(Outcome::Done); 2]
    );

    let stat = as_waker.msg_stat(StatTarget::Id(queue)).unwrap();
    assert_eq!(
        (
            as_waker.sem_state(set, 0).unwrap().pid,
            stat.lspid,
            stat.lrpid,
            waker.woken.load(Relaxed)
        ),
        (2, 3, 2, 1 << 2)
    );

    // The results can still be collected after the objects are removed and their slots reused, and
    // cancelling does not lose them.
    as_waker.remove_all();
    as_waker.msgget(Key(1), NEW).unwrap();
    let mut buffer = [0; 2];
    let results = tickets.map(|ticket| as_waiter.cancel(ticket, &mut buffer));
    assert_eq!(
        (results, &buffer),
        (
            [
                Ok(Outcome::Done),
                Ok(Outcome::Received {
                    mtype: 5,
                    length: 2
                })
            ],
            b"ab"
        )
    );
    assert_eq!(
        tickets.map(|ticket| as_waiter.collect(ticket, &mut [])),
        [Err(Error::Invalid); 2]
    );
}

#[test]
fn a_shared_undo_list_is_applied_by_its_last_sharer() {
    let namespace = Namespace::new([1, 2]);
    let parent = with_undo(&namespace, 2);
    let (child, undo) = (
        Task {
            undo: parent.undo,
            ..task(3)
        },
        parent.undo.unwrap(),
    );
    let set = namespace.call(&parent).semget(Key(1), 1, NEW).unwrap();
    namespace.call(&parent).share_account(undo).unwrap();
    let states = [&parent, &child].map(|task| {
        let mut ipc = namespace.call(task);
        assert_eq!(
            ipc.semop(set, &[SemOp::new(0, 2, SEM_UNDO)]),
            Ok(Outcome::Done)
        );
        ipc.close_account(undo).unwrap();
        ipc.sem_state(set, 0).map(|state| (state.value, state.pid))
    });
    assert_eq!(states, [Ok((2, 2)), Ok((0, 3))]);
    assert_eq!(
        namespace
            .call(&child)
            .semop(set, &[SemOp::new(0, 1, SEM_UNDO)]),
        Err(Error::Invalid)
    );
    assert_eq!(
        namespace.call(&child).close_account(undo),
        Err(Error::Invalid)
    );
}

#[test]
fn a_segment_is_released_when_its_last_attachment_goes() {
    let (namespace, root) = (Namespace::new([1, 2]), task(1));
    let mut ipc = namespace.call(&root);
    let ids = [(); 3].map(|()| ipc.shmget(Key::PRIVATE, 5_000, NEW).unwrap());
    let [aborted, forked, kept] = ids.map(|id| {
        ipc.begin_attach(id, 0x1_0001, SHM_RND | SHM_RDONLY | SHM_EXEC)
            .unwrap()
    });
    assert_eq!(
        (
            kept.bytes,
            kept.address,
            kept.is_writable,
            kept.is_executable
        ),
        (8_192, Some(0x1_0000), false, true)
    );
    ids[..2]
        .iter()
        .for_each(|&id| ipc.remove(Kind::Segment, id).unwrap());
    ipc.commit_attach(forked)
        .and(ipc.commit_attach(kept))
        .and(ipc.mapping_opened(ids[1]))
        .unwrap();
    ipc.mapping_closed(ids[1]).unwrap();
    assert_eq!(root.released.load(Relaxed), 0);

    ipc.abort_attach(aborted)
        .and(ipc.mapping_closed(ids[1]))
        .unwrap();
    assert_eq!(root.released.load(Relaxed), 0b011);
    ipc.remove_all();
    assert_eq!(root.released.load(Relaxed), 0b111);
}

#[test]
fn threads_that_create_operate_remove_and_exit_leave_the_namespace_consistent() {
    let namespace = Namespace::new([1, 2]);
    let work = |pid: u32| {
        for turn in 0..3_000 {
            let task = with_undo(&namespace, pid);
            let (mut ipc, key) = (namespace.call(&task), Key((turn * pid % 5) as i32 + 1));
            let (set, segment) = (
                ipc.semget(key, 2, NEW).unwrap(),
                ipc.shmget(key, 1, NEW).unwrap(),
            );
            let attach = ipc.begin_attach(segment, 0, 0);
            let waiting = [1, -2].map(|change| ipc.semop(set, &[SemOp::new(0, change, SEM_UNDO)]));
            if turn % 7 == 0 {
                _ = (
                    ipc.remove(Kind::Set, set),
                    ipc.remove(Kind::Segment, segment),
                );
            }
            if let Ok(Outcome::Blocked(ticket)) = waiting[1] {
                assert_ne!(ipc.cancel(ticket, &mut []), Err(Error::Invalid));
            }
            attach
                .into_iter()
                .for_each(|attach| ipc.abort_attach(attach).unwrap());
            ipc.close_account(task.undo.unwrap()).unwrap();
        }
    };
    thread::scope(|scope| (1..4).for_each(|pid| _ = scope.spawn(move || work(pid))));
    let audit = namespace.call(&task(1)).audit().unwrap();
    assert_eq!((audit.accounts, audit.ties), (0, 0));
}
