//! Simulates a kill after each write of each call in many scripts, and then after each write of the
//! recovery from that kill.
//!
//! A *script* is a list of System V calls, each made by an *actor*, which stands for a process. A
//! *backend* runs the calls, and `Direct` is the backend that calls `throng-ipc` from this one
//! thread. Those types are in the two files that are included below. A kill is simulated by
//! unwinding.
//!
//! No one holds a liveness lock on the slots here. So whoever finds one of the store's locks held
//! concludes that its owner is dead, and recovers the owner's slot.

#[path = "../tests/sysv/direct.rs"]
mod direct;
#[path = "../tests/sysv/script.rs"]
#[allow(dead_code, reason = "the other tests use the rest")]
mod script;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use throng_ipc::flags::*;
use throng_ipc::{Ipc, Key, Kind, Level, Outcome, SemOp, StatTarget};

use self::direct::{Actor, Direct, Events, OpenStore};
use self::script::{ACTORS, Backend, Call, Driver, Step};
use crate::{Namespace, SharedStore};

thread_local! {
    /// How many more writes the caller survives. Once this is 0, the simulated kill comes just
    /// after the next write.
    static WRITES_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
    static COMMITS_EVERY_STEP: Cell<bool> = const { Cell::new(false) };
    /// The level of each lock that this thread has taken.
    static LEVELS_LOCKED: RefCell<BTreeSet<Level>> = const { RefCell::new(BTreeSet::new()) };
}

/// The panic payload that simulates a kill.
struct Killed;

/// Called after each write. It unwinds with `Killed` when `WRITES_LEFT` has run out.
pub fn count_write() {
    match WRITES_LEFT.get() {
        Some(0) => resume_unwind(Box::new(Killed)),
        left => WRITES_LEFT.set(left.map(|left| left - 1)),
    }
}

/// Whether `Store::has_room` must report a full journal. `throng-ipc` then commits after every step
/// of an operation that has several, such as waking many waiters.
pub fn commits_every_step() -> bool {
    COMMITS_EVERY_STEP.get()
}

pub fn note_locking(level: Level) {
    LEVELS_LOCKED.with_borrow_mut(|levels| levels.insert(level));
}

/// Lets `work` survive `writes` writes, and kills it just after the next. Returns false if it
/// finished first.
fn is_killed_after(writes: usize, work: impl FnOnce()) -> bool {
    WRITES_LEFT.set(Some(writes));
    let outcome = catch_unwind(AssertUnwindSafe(work));
    WRITES_LEFT.set(None);
    outcome
        .map_err(|panic| panic.downcast::<Killed>().map_err(resume_unwind))
        .is_err()
}

/// The slot of the caller that is killed.
const VICTIM: u32 = 0;
/// The slot of the caller that recovers the victim's slot, and is killed in turn.
const RECOVERER: u32 = 1;
/// The slot of the caller that checks the result.
const CHECKER: u32 = 2;

/// Opens the namespace's store as the member in this slot.
#[derive(Clone, Copy)]
struct InSlot<'n>(&'n Namespace, u32);

impl<'n> OpenStore for InSlot<'n> {
    type Store = SharedStore<'n>;

    fn ipc<'c>(self, caller: &'c Actor) -> Ipc<'c, Self::Store, Actor<'c>> {
        Ipc::new(SharedStore::new(self.0, self.1), caller)
    }
}

fn with_namespace(test: impl FnOnce(&Namespace)) {
    let directory = tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap();
    let mut namespace = Namespace::open(directory.path()).unwrap();
    namespace.seed = [1, 2];
    namespace.allocate_slots(3).unwrap();
    test(&namespace);
}

/// All that a call can change: the store's words, the victim's and the recoverer's slots, and the
/// `Caller::wake` and `Caller::release` calls that have been made.
#[derive(Hash)]
struct Snapshot(Vec<u64>, Vec<u64>, Events);

fn slot_words(namespace: &Namespace) -> impl Iterator<Item = &AtomicU64> {
    [VICTIM, RECOVERER]
        .into_iter()
        .flat_map(|number| namespace.slot(number).0)
}

impl Snapshot {
    fn take(backend: &Direct<InSlot>, words: usize) -> Self {
        let load = |word: &AtomicU64| word.load(Relaxed);
        let state = backend.store.0.words()[..words].iter().map(load).collect();
        Self(
            state,
            slot_words(backend.store.0).map(load).collect(),
            backend.events.borrow().clone(),
        )
    }

    /// Writes the snapshot back, and returns a copy of `backend` that calls from `slot`.
    fn restore<'n>(&self, backend: &Direct<InSlot<'n>>, slot: u32) -> Direct<InSlot<'n>> {
        let words = backend
            .store
            .0
            .words()
            .iter()
            .zip(&self.0)
            .chain(slot_words(backend.store.0).zip(&self.1));
        words.for_each(|(word, &value)| word.store(value, Relaxed));
        Direct {
            store: InSlot(backend.store.0, slot),
            events: self.2.clone().into(),
            ..backend.clone()
        }
    }
}

/// Describes everything that a caller can see, before and after closing the accounts. It leaves the
/// namespace empty.
fn observe(backend: &Direct<InSlot>) -> String {
    let root = backend.actor(0);
    let mut ipc = backend.store.ipc(&root);
    ipc.audit().unwrap();
    let mut seen = String::new();
    for (actor, pending) in backend.pending.iter().enumerate() {
        if let Some(pending) = pending {
            let mut buffer = [0; 700];
            let outcome = ipc.collect(pending.ticket, &mut buffer);
            let is_woken = backend.events.borrow().woken.contains(&actor);
            assert!(
                is_woken || matches!(outcome, Ok(Outcome::Blocked(_))),
                "a wake-up is lost"
            );
            seen += &format!(
                "{outcome:?} {}\n",
                buffer.iter().map(|&byte| u32::from(byte)).sum::<u32>()
            );
        }
    }
    for round in 0..2 {
        for index in 0..=Kind::ALL
            .map(|kind| ipc.usage(kind).highest_index)
            .into_iter()
            .max()
            .unwrap()
        {
            if let Ok(set) = ipc.sem_stat(StatTarget::Index(index)) {
                let states =
                    (0..set.nsems as i32).map(|number| ipc.sem_state(set.perm.id, number).unwrap());
                let states: Vec<_> = states.map(|state| (state.value, state.pid)).collect();
                // Ignore `otime` in the second round, which follows the closing of the accounts. A
                // killed call may have added an undo entry and done nothing else, and closing that
                // entry's account still sets `otime`.
                seen += &format!("{:?} {} {states:?}\n", set.perm, set.otime * (1 - round));
            }
            if let Ok(queue) = ipc.msg_stat(StatTarget::Index(index)) {
                seen += &format!("{queue:?}\n");
                for position in 0..queue.qnum as i64 {
                    let mut buffer = [0; 700];
                    let outcome =
                        ipc.msgrcv(queue.perm.id, position, &mut buffer, MSG_COPY | IPC_NOWAIT);
                    seen += &format!(
                        "{outcome:?} {}\n",
                        buffer.iter().map(|&byte| u32::from(byte)).sum::<u32>()
                    );
                }
            }
            seen.extend(
                ipc.shm_stat(StatTarget::Index(index))
                    .map(|segment| format!("{segment:?}\n")),
            );
        }
        seen += &format!("{:?}\n", backend.events.borrow().released);
        for key in (0..ACTORS).map(direct::account_key) {
            if let Some(account) = ipc.find_account(key) {
                ipc.close_account(account).unwrap();
            }
        }
    }
    ipc.remove_all();
    let audit = ipc.audit().unwrap();
    // `ties` counts links: undo entries, attachments and blocked calls.
    assert_eq!((audit.ties, audit.accounts), (0, 0));
    seen
}

/// A waiter that has stopped polling (see `waiting.rs`) and was not woken before the kill could
/// sleep for ever, since it may be that no other member ever takes the lock and recovers the
/// victim's slot. So recovery must not be what completes its call.
fn assert_no_wake_up_is_lost(
    backend: &Direct<InSlot>,
    at_kill: &Events,
    recovered: &Direct<InSlot>,
) {
    for (actor, pending) in backend.pending.iter().enumerate() {
        if let Some(pending) = pending
            .as_ref()
            .filter(|pending| pending.has_stopped_polling && !at_kill.woken.contains(&actor))
        {
            let outcome = recovered
                .store
                .ipc(&recovered.actor(actor))
                .collect(pending.ticket, &mut [0; 700]);
            assert_eq!(outcome, Ok(Outcome::Blocked(pending.ticket)));
        }
    }
}

/// A backend that first tries each call with a kill at every write, and then makes it normally.
struct KillTester<'n> {
    backend: Direct<InSlot<'n>>,
    /// How many combinations of kill points have been tried.
    kills: usize,
}

impl KillTester<'_> {
    /// If `is_atomic`, a killed call must have had all of its effect or none. Otherwise, making
    /// it again must give the full effect.
    fn try_kills(&mut self, is_atomic: bool, call: impl Fn(&mut Direct<InSlot>)) {
        let backend = &self.backend;
        let words = backend.store.ipc(&backend.actor(0)).audit().unwrap().bytes as usize / 8;
        backend.store.0.grow(words as u32).unwrap();
        let start = Snapshot::take(backend, words);
        let before = observe(&start.restore(backend, CHECKER));
        let mut whole = start.restore(backend, CHECKER);
        call(&mut whole);
        let words = whole.store.ipc(&whole.actor(0)).audit().unwrap().bytes as usize / 8;
        let after = observe(&Direct {
            pending: backend.pending.clone(),
            ..whole
        });

        let (hasher, mut known) = (RandomState::new(), HashSet::new());
        for writes in 0.. {
            let mut victim = start.restore(backend, VICTIM);
            if !is_killed_after(writes, || call(&mut victim)) {
                break;
            }
            let after_kill = Snapshot::take(&victim, words);
            for recoverer_writes in 0.. {
                let recoverer = after_kill.restore(backend, RECOVERER);
                let is_killed = is_killed_after(recoverer_writes, || {
                    // `audit` takes every lock, so it finds any that the victim held, and recovers
                    // the victim's slot.
                    _ = recoverer.store.ipc(&recoverer.actor(0)).audit().unwrap()
                });
                self.kills += 1;
                let mut checker = Direct {
                    store: InSlot(backend.store.0, CHECKER),
                    ..recoverer
                };
                checker.store.ipc(&checker.actor(0)).audit().unwrap();
                assert_no_wake_up_is_lost(backend, &after_kill.2, &checker);
                // Most kills recover to the same state, which need be checked only once.
                let Snapshot(recovered, _, events) = Snapshot::take(&checker, words);
                if known.insert(hasher.hash_one((recovered, events))) {
                    if !is_atomic {
                        call(&mut checker);
                    }
                    let seen = observe(&Direct {
                        pending: backend.pending.clone(),
                        ..checker
                    });
                    let is_whole = seen == after || (is_atomic && seen == before);
                    assert!(
                        is_whole,
                        "after {writes} and {recoverer_writes} writes:\n{seen}\nbefore:\n{before}\nafter:\n{after}"
                    );
                }
                if !is_killed {
                    break;
                }
            }
        }
        self.backend = start.restore(backend, CHECKER);
    }
}

impl Backend for KillTester<'_> {
    fn start(&mut self, step: &Step) {
        match step.call {
            Call::Exit => self.try_kills(false, |backend| backend.exit(step.actor)),
            // An attach is two transactions (`begin_attach` and `commit_attach`), and so is a call
            // that times out (blocking and `cancel`). Test the first of each.
            Call::Attach(address, flags) => self.try_kills(true, |backend| {
                _ = backend.store.ipc(&backend.actor(step.actor)).begin_attach(
                    step.id(),
                    address,
                    flags,
                );
            }),
            Call::TimedOp(ref ops) => self.try_kills(true, |backend| {
                backend.start(&Step {
                    call: Call::Op(ops.clone()),
                    ..*step
                })
            }),
            _ => self.try_kills(true, |backend| backend.start(step)),
        }
        self.backend.start(step);
        let woken = self.backend.events.borrow().woken.clone();
        woken
            .into_iter()
            .for_each(|actor| self.try_cancelling(actor));
    }

    fn interrupt(&mut self, actor: usize) {
        self.try_cancelling(actor);
        self.backend.interrupt(actor);
    }

    fn answers(&mut self) -> Vec<(usize, script::Answer)> {
        self.backend.answers()
    }
}

impl KillTester<'_> {
    fn try_cancelling(&mut self, actor: usize) {
        if let Some(pending) = self.backend.pending[actor].take() {
            self.try_kills(true, |backend| {
                _ = backend
                    .store
                    .ipc(&backend.actor(actor))
                    .cancel(pending.ticket, &mut [0; 700])
            });
            self.backend.pending[actor] = Some(pending);
        }
    }
}

impl Driver<KillTester<'_>> {
    fn call(&mut self, actor: usize, kind: Kind, call: Call) {
        self.run_step(&Step {
            actor,
            kind,
            object: 0,
            call,
        });
    }
}

fn run_with_kills(script_body: impl Fn(&mut Driver<KillTester>)) {
    for is_on in [false, true] {
        COMMITS_EVERY_STEP.set(is_on);
        run_with_kills_once(&script_body);
    }
}

fn run_with_kills_once(script_body: impl FnOnce(&mut Driver<KillTester>)) {
    with_namespace(|namespace| {
        let backend = Direct::new(InSlot(namespace, CHECKER), direct::Tracking::InAccounts);
        let mut driver = Driver::new(KillTester { backend, kills: 0 });
        script_body(&mut driver);
        driver.backend.try_kills(false, |backend| {
            backend.store.ipc(&backend.actor(0)).remove_all()
        });
        assert!(driver.backend.kills > 1_000, "{}", driver.backend.kills);
    });
}

#[test]
fn random_calls_survive_a_kill_at_every_write() {
    for seed in 0..script::count(3) {
        run_with_kills(|driver| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..120 {
                driver.run_step(&driver.choose(&mut random, Kind::ALL[seed as usize % 3]));
            }
        });
    }
}

/// *Long work* is a call that takes several transactions, such as one that wakes many waiters.
#[test]
fn long_work_on_a_set_survives_a_kill_at_every_write() {
    let op = SemOp::new;
    let long = |change| {
        (0..34)
            .map(|index| op(index % 3, change, if index < 2 { SEM_UNDO } else { 0 }))
            .collect()
    };
    let calls = [
        (0, Call::Get(7, 3, IPC_CREAT | 0o666)),
        (1, Call::Op(vec![op(0, -1, SEM_UNDO)])),
        (2, Call::Op(vec![op(1, -1, 0)])),
        (3, Call::Op(long(-1))),
        (0, Call::Op(long(2))),
        (1, Call::Op(vec![op(2, 0, 0)])),
        (0, Call::SetValue(2, 0)),
        (2, Call::Op(vec![op(0, 0, 0), op(1, 0, 0)])),
        (0, Call::SetAll(vec![0, 0, 5])),
        (1, Call::Op(vec![op(2, -5, SEM_UNDO)])),
        (2, Call::Op(vec![op(2, -2, 0)])),
        (1, Call::Exit),
        (1, Call::Op(vec![op(0, -1, SEM_UNDO)])),
        (3, Call::Op(vec![op(1, -1, 0), op(0, -1, 0)])),
        (0, Call::Remove),
    ];
    run_with_kills(|driver| {
        calls
            .iter()
            .cloned()
            .for_each(|(actor, call)| driver.call(actor, Kind::Set, call))
    });
}

#[test]
fn long_work_on_a_queue_and_a_segment_survives_a_kill_at_every_write() {
    let queue = [
        (0, Call::Get(7, 0, IPC_CREAT | 0o666)),
        (1, Call::Receive(0, 4, 0)),
        (2, Call::Receive(0, 600, 0)),
        (0, Call::Send(1, 500, 0)),
        (0, Call::Send(1, 600, 0)),
        (1, Call::Send(2, 500, 0)),
        (2, Call::Receive(2, 600, 0)),
        (0, Call::Set(0, 0, 0o666, script::MSGMNB)),
        (3, Call::Receive(1, 600, 0)),
        (0, Call::Send(3, 600, 0)),
        (1, Call::Send(3, 600, 0)),
        (0, Call::Remove),
    ];
    let segment = [
        (0, Call::Get(7, 9_000, IPC_CREAT | 0o666)),
        (1, Call::Attach(0, 0)),
        (2, Call::Attach(0, 0)),
        (0, Call::Remove),
        (1, Call::Exit),
        (2, Call::Detach),
    ];
    run_with_kills(|driver| {
        queue
            .iter()
            .cloned()
            .for_each(|(actor, call)| driver.call(actor, Kind::Queue, call));
        segment
            .iter()
            .cloned()
            .for_each(|(actor, call)| driver.call(actor, Kind::Segment, call));
    });
}

/// The *index* is `throng-ipc`'s hash table from keys to objects.
#[test]
fn growth_of_the_index_and_of_the_store_survives_a_kill_at_every_write() {
    run_with_kills(|driver| {
        (1..12).for_each(|key| driver.call(0, Kind::Queue, Call::Get(key, 0, IPC_CREAT)));
        driver.call(0, Kind::Set, Call::Get(1, script::SEMMSL, IPC_CREAT));
        driver.backend.try_kills(true, |backend| {
            _ = backend
                .store
                .ipc(&backend.actor(0))
                .open_account(direct::account_key(0))
        });
    });
}

#[test]
fn steady_operations_lock_only_their_object() {
    with_namespace(|namespace| {
        let backend = Direct::new(InSlot(namespace, CHECKER), direct::Tracking::InAccounts);
        let actor = backend.actor(1);
        let mut ipc = backend.store.ipc(&actor);
        let (set, queue) = (
            ipc.semget(Key::PRIVATE, 2, 0o600).unwrap(),
            ipc.msgget(Key::PRIVATE, 0o600).unwrap(),
        );
        // A queue caches freed blocks for its next messages. Fill that cache with blocks of one
        // size, which the messages of other sizes below must evict. By the last of the 20 rounds,
        // no call should need any lock but its object's.
        (0..1_000).for_each(|_| _ = ipc.msgsnd(queue, 1, &[], 0).unwrap());
        (0..1_000).for_each(|_| _ = ipc.msgrcv(queue, 0, &mut [], IPC_NOWAIT).unwrap());
        let [.., levels] = [(); 20].map(|()| {
            for change in [1, -1] {
                assert_eq!(
                    ipc.semop(
                        set,
                        &[SemOp::new(0, change, SEM_UNDO), SemOp::new(1, change, 0)]
                    ),
                    Ok(Outcome::Done)
                );
            }
            [0, 64, 300]
                .into_iter()
                .for_each(|length| _ = ipc.msgsnd(queue, 1, &[7; 300][..length], 0).unwrap());
            (0..3).for_each(|_| _ = ipc.msgrcv(queue, 0, &mut [0; 300], IPC_NOWAIT).unwrap());
            LEVELS_LOCKED.take()
        });
        assert_eq!(levels, [Level::Object].into());
    });
}
