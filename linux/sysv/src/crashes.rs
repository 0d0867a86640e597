//! Stops every call of many scripts after each of its writes, and then each recovery after each of its own.
//!
//! The seats here have no tokens, so whoever meets one's lock finds it dead.

#[path = "../tests/sysv/rules.rs"]
mod rules;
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
use throng_ipc::{Ipc, Key, Kind, Level, Outcome, Pick, SemOp};

use self::rules::{Actor, Door, Events, Rules};
use self::script::{ACTORS, Call, Referee, Step, World};
use crate::{Namespace, SharedStore};

thread_local! {
    /// How many more writes are allowed.
    static FUSE: Cell<Option<usize>> = const { Cell::new(None) };
    static COMMITS_EVERY_STEP: Cell<bool> = const { Cell::new(false) };
    static LOCKINGS: RefCell<BTreeSet<Level>> = const { RefCell::new(BTreeSet::new()) };
}

struct Killed;

pub fn burn_fuse() {
    match FUSE.get() {
        Some(0) => resume_unwind(Box::new(Killed)),
        left => FUSE.set(left.map(|left| left - 1)),
    }
}

/// As happens when the work is too long for the journal.
pub fn commits_every_step() -> bool {
    COMMITS_EVERY_STEP.get()
}

pub fn note_locking(level: Level) {
    LOCKINGS.with_borrow_mut(|levels| levels.insert(level));
}

/// Says whether `work` was stopped before it ended.
fn is_killed_after(writes: usize, work: impl FnOnce()) -> bool {
    FUSE.set(Some(writes));
    let outcome = catch_unwind(AssertUnwindSafe(work));
    FUSE.set(None);
    outcome
        .map_err(|panic| panic.downcast::<Killed>().map_err(resume_unwind))
        .is_err()
}

const VICTIM: u32 = 0;
const RESCUER: u32 = 1;
const WITNESS: u32 = 2;

#[derive(Clone, Copy)]
struct Seated<'n>(&'n Namespace, u32);

impl<'n> Door for Seated<'n> {
    type Store = SharedStore<'n>;

    fn enter<'c>(self, caller: &'c Actor) -> Ipc<'c, Self::Store, Actor<'c>> {
        Ipc::new(SharedStore::new(self.0, self.1), caller)
    }
}

fn with_namespace(test: impl FnOnce(&Namespace)) {
    let directory = tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap();
    let mut namespace = Namespace::open(directory.path()).unwrap();
    namespace.seed = [1, 2];
    namespace.back_seats(3).unwrap();
    test(&namespace);
}

/// All that a call can change: the words so far, two seats, and what the host has been told.
#[derive(Hash)]
struct Snapshot(Vec<u64>, Vec<u64>, Events);

fn seat_words(namespace: &Namespace) -> impl Iterator<Item = &AtomicU64> {
    [VICTIM, RESCUER]
        .into_iter()
        .flat_map(|number| namespace.seat(number).0)
}

impl Snapshot {
    fn take(world: &Rules<Seated>, words: usize) -> Self {
        let load = |word: &AtomicU64| word.load(Relaxed);
        let state = world.door.0.words()[..words].iter().map(load).collect();
        Self(
            state,
            seat_words(world.door.0).map(load).collect(),
            world.events.borrow().clone(),
        )
    }

    fn restore<'n>(&self, world: &Rules<Seated<'n>>, seat: u32) -> Rules<Seated<'n>> {
        let words = world
            .door
            .0
            .words()
            .iter()
            .zip(&self.0)
            .chain(seat_words(world.door.0).zip(&self.1));
        words.for_each(|(word, &value)| word.store(value, Relaxed));
        Rules {
            door: Seated(world.door.0, seat),
            events: self.2.clone().into(),
            ..world.clone()
        }
    }
}

/// Everything that can be seen, before and after the accounts close. It uses the namespace up.
fn observe(world: &Rules<Seated>) -> String {
    let root = world.actor(0);
    let mut ipc = world.door.enter(&root);
    ipc.audit().unwrap();
    let mut seen = String::new();
    for (actor, pending) in world.pending.iter().enumerate() {
        if let Some(pending) = pending {
            let mut buffer = [0; 700];
            let outcome = ipc.collect(pending.ticket, &mut buffer);
            let is_woken = world.events.borrow().woken.contains(&actor);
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
            if let Ok(set) = ipc.sem_stat(Pick::Index(index)) {
                let states =
                    (0..set.nsems as i32).map(|number| ipc.sem_state(set.perm.id, number).unwrap());
                let states: Vec<_> = states.map(|state| (state.value, state.pid)).collect();
                // A call that is stopped once it has its stake makes the closing of its account set the time.
                seen += &format!("{:?} {} {states:?}\n", set.perm, set.otime * (1 - round));
            }
            if let Ok(queue) = ipc.msg_stat(Pick::Index(index)) {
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
                ipc.shm_stat(Pick::Index(index))
                    .map(|segment| format!("{segment:?}\n")),
            );
        }
        seen += &format!("{:?}\n", world.events.borrow().released);
        for key in (0..ACTORS).map(rules::account_key) {
            if let Some(account) = ipc.find_account(key) {
                ipc.close_account(account).unwrap();
            }
        }
    }
    ipc.remove_all();
    let audit = ipc.audit().unwrap();
    assert_eq!((audit.ties, audit.accounts), (0, 0));
    seen
}

/// If no one comes after a kill, one who dozes and was not woken by then sleeps for ever.
fn assert_none_oversleeps(world: &Rules<Seated>, at_kill: &Events, recovered: &Rules<Seated>) {
    for (actor, pending) in world.pending.iter().enumerate() {
        if let Some(pending) = pending
            .as_ref()
            .filter(|pending| pending.is_dozing && !at_kill.woken.contains(&actor))
        {
            let outcome = recovered
                .door
                .enter(&recovered.actor(actor))
                .collect(pending.ticket, &mut [0; 700]);
            assert_eq!(outcome, Ok(Outcome::Blocked(pending.ticket)));
        }
    }
}

/// A world in which each call is first tried with every kill.
struct Gauntlet<'n> {
    world: Rules<Seated<'n>>,
    stops: usize,
}

impl Gauntlet<'_> {
    /// `is_one_step` calls must be wholly done or not at all. The others must end well when made again.
    fn try_kills(&mut self, is_one_step: bool, call: impl Fn(&mut Rules<Seated>)) {
        let world = &self.world;
        let words = world.door.enter(&world.actor(0)).audit().unwrap().bytes as usize / 8;
        world.door.0.grow(words as u32).unwrap();
        let start = Snapshot::take(world, words);
        let before = observe(&start.restore(world, WITNESS));
        let mut whole = start.restore(world, WITNESS);
        call(&mut whole);
        let words = whole.door.enter(&whole.actor(0)).audit().unwrap().bytes as usize / 8;
        let after = observe(&Rules {
            pending: world.pending.clone(),
            ..whole
        });

        let (hasher, mut known) = (RandomState::new(), HashSet::new());
        for writes in 0.. {
            let mut victim = start.restore(world, VICTIM);
            if !is_killed_after(writes, || call(&mut victim)) {
                break;
            }
            let wreck = Snapshot::take(&victim, words);
            for rescuer_writes in 0.. {
                let rescuer = wreck.restore(world, RESCUER);
                let is_killed = is_killed_after(rescuer_writes, || {
                    _ = rescuer.door.enter(&rescuer.actor(0)).audit().unwrap()
                });
                self.stops += 1;
                let mut witness = Rules {
                    door: Seated(world.door.0, WITNESS),
                    ..rescuer
                };
                witness.door.enter(&witness.actor(0)).audit().unwrap();
                assert_none_oversleeps(world, &wreck.2, &witness);
                // Most stops recover to the same words.
                let Snapshot(recovered, _, events) = Snapshot::take(&witness, words);
                if known.insert(hasher.hash_one((recovered, events))) {
                    if !is_one_step {
                        call(&mut witness);
                    }
                    let seen = observe(&Rules {
                        pending: world.pending.clone(),
                        ..witness
                    });
                    let is_whole = seen == after || (is_one_step && seen == before);
                    assert!(
                        is_whole,
                        "after {writes} and {rescuer_writes} writes:\n{seen}\nbefore:\n{before}\nafter:\n{after}"
                    );
                }
                if !is_killed {
                    break;
                }
            }
        }
        self.world = start.restore(world, WITNESS);
    }
}

impl World for Gauntlet<'_> {
    fn start(&mut self, step: &Step) {
        match step.call {
            Call::Exit => self.try_kills(false, |world| world.exit(step.actor)),
            // Its pin and its commit are two steps, and so are a call and its timeout.
            Call::Attach(address, flags) => self.try_kills(true, |world| {
                _ = world.door.enter(&world.actor(step.actor)).begin_attach(
                    step.id(),
                    address,
                    flags,
                );
            }),
            Call::TimedOp(ref ops) => self.try_kills(true, |world| {
                world.start(&Step {
                    call: Call::Op(ops.clone()),
                    ..*step
                })
            }),
            _ => self.try_kills(true, |world| world.start(step)),
        }
        self.world.start(step);
        let woken = self.world.events.borrow().woken.clone();
        woken
            .into_iter()
            .for_each(|actor| self.try_redeeming(actor));
    }

    fn interrupt(&mut self, actor: usize) {
        self.try_redeeming(actor);
        self.world.interrupt(actor);
    }

    fn answers(&mut self) -> Vec<(usize, script::Answer)> {
        self.world.answers()
    }
}

impl Gauntlet<'_> {
    fn try_redeeming(&mut self, actor: usize) {
        if let Some(pending) = self.world.pending[actor].take() {
            self.try_kills(true, |world| {
                _ = world
                    .door
                    .enter(&world.actor(actor))
                    .cancel(pending.ticket, &mut [0; 700])
            });
            self.world.pending[actor] = Some(pending);
        }
    }
}

impl Referee<Gauntlet<'_>> {
    fn call(&mut self, actor: usize, kind: Kind, call: Call) {
        self.play(&Step {
            actor,
            kind,
            object: 0,
            call,
        });
    }
}

fn run_gauntlet(play: impl Fn(&mut Referee<Gauntlet>)) {
    for is_on in [false, true] {
        COMMITS_EVERY_STEP.set(is_on);
        run_gauntlet_once(&play);
    }
}

fn run_gauntlet_once(play: impl FnOnce(&mut Referee<Gauntlet>)) {
    with_namespace(|namespace| {
        let world = Rules::new(Seated(namespace, WITNESS), rules::Ties::InAccounts);
        let mut referee = Referee::new(Gauntlet { world, stops: 0 });
        play(&mut referee);
        referee.world.try_kills(false, |world| {
            world.door.enter(&world.actor(0)).remove_all()
        });
        assert!(referee.world.stops > 1_000, "{}", referee.world.stops);
    });
}

#[test]
fn random_calls_survive_a_kill_at_every_write() {
    for seed in 0..script::count(3) {
        run_gauntlet(|referee| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..120 {
                referee.play(&referee.choose(&mut random, Kind::ALL[seed as usize % 3]));
            }
        });
    }
}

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
    run_gauntlet(|referee| {
        calls
            .iter()
            .cloned()
            .for_each(|(actor, call)| referee.call(actor, Kind::Set, call))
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
    run_gauntlet(|referee| {
        queue
            .iter()
            .cloned()
            .for_each(|(actor, call)| referee.call(actor, Kind::Queue, call));
        segment
            .iter()
            .cloned()
            .for_each(|(actor, call)| referee.call(actor, Kind::Segment, call));
    });
}

#[test]
fn growth_of_the_index_and_of_the_store_survives_a_kill_at_every_write() {
    run_gauntlet(|referee| {
        (1..12).for_each(|key| referee.call(0, Kind::Queue, Call::Get(key, 0, IPC_CREAT)));
        referee.call(0, Kind::Set, Call::Get(1, script::SEMMSL, IPC_CREAT));
        referee.world.try_kills(true, |world| {
            _ = world
                .door
                .enter(&world.actor(0))
                .open_account(rules::account_key(0))
        });
    });
}

#[test]
fn steady_operations_lock_only_their_object() {
    with_namespace(|namespace| {
        let world = Rules::new(Seated(namespace, WITNESS), rules::Ties::InAccounts);
        let actor = world.actor(1);
        let mut ipc = world.door.enter(&actor);
        let (set, queue) = (
            ipc.semget(Key::PRIVATE, 2, 0o600).unwrap(),
            ipc.msgget(Key::PRIVATE, 0o600).unwrap(),
        );
        // Their blocks are left as spares, and must give way.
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
            LOCKINGS.take()
        });
        assert_eq!(levels, [Level::Object].into());
    });
}
