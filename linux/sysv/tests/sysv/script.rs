//! Scripts of System V calls that any implementation, or *backend*, can run, and a driver that
//! generates them.
//!
//! Each step is made by an *actor*, which stands for a process with its own credentials and undo
//! list.

use fastrand::Rng;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use throng_ipc::flags::*;
use throng_ipc::{Id, Kind, Limits, SemOp};

/// Each actor's user, group and supplementary group.
pub const CREDENTIALS: [[u32; 3]; ACTORS] = [
    [0, 0, 0],
    [1000, 100, 100],
    [1000, 100, 100],
    [1001, 101, 100],
    [1002, 102, 102],
    [0, 0, 0],
];
pub const ACTORS: usize = 6;

// Limits low enough for a script to reach.
pub const SEMMSL: i64 = 300;
pub const SEMMNS: u64 = 310;
pub const SEMOPM: usize = 40;
pub const MSGMAX: usize = 600;
pub const MSGMNB: u64 = 1_000;
pub const SHMMAX: u64 = 1 << 20;
pub const SHMALL: u64 = 300;
/// The most objects of each kind.
pub const OBJECTS: u64 = 12;

pub fn limits() -> Limits {
    let mut limits = Limits::default();
    (limits.semmsl, limits.semmns, limits.semopm) = (SEMMSL as u64, SEMMNS, SEMOPM as u64);
    (limits.msgmax, limits.msgmnb) = (MSGMAX as u64, MSGMNB);
    (limits.shmmax, limits.shmall) = (SHMMAX, SHMALL);
    [limits.semmni, limits.msgmni, limits.shmmni] = [OBJECTS; 3];
    limits
}

/// How many random scripts to run. The variable `SCRIPTS` overrides it.
pub fn count(usual: u64) -> u64 {
    std::env::var("SCRIPTS").map_or(usual, |text| text.parse().unwrap())
}

/// What a step does. The step's `kind` selects among the `sem*`, `msg*` and `shm*` calls.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Call {
    /// `*get`, with a key, a size and flags.
    Get(i32, i64, i32),
    Remove,
    Stat,
    /// Describes every object, by `*_STAT`, or by `*_STAT_ANY` if true.
    List(bool),
    Info,
    /// `IPC_SET`, with a user, a group, a mode and a queue's capacity.
    Set(u32, u32, u32, u64),
    Op(#[serde(serialize_with = "write_ops", deserialize_with = "read_ops")] Vec<SemOp>),
    /// `semtimedop`, with a timeout of zero.
    TimedOp(#[serde(serialize_with = "write_ops", deserialize_with = "read_ops")] Vec<SemOp>),
    /// `GETVAL`, whether `GETPID` is nonzero, `GETNCNT` and `GETZCNT`, for this semaphore.
    State(i32),
    GetAll,
    SetValue(i32, i32),
    /// `SETALL`, with these values and then zeros.
    SetAll(Vec<u16>),
    /// `msgsnd`, with a type, a length and flags.
    Send(i64, usize, i32),
    /// `msgrcv`, with a type, a buffer's length and flags.
    Receive(i64, usize, i32),
    /// `shmat`, with an address and flags.
    Attach(u64, i32),
    /// `shmdt` of the actor's latest attachment.
    Detach,
    /// `SHM_LOCK` if true, and otherwise `SHM_UNLOCK`.
    Lock(bool),
    /// Undo the actor's operations, and drop its attachments.
    Exit,
    /// Signal the actor, which is blocked.
    Interrupt,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Step {
    pub actor: usize,
    #[serde(with = "KindName")]
    pub kind: Kind,
    /// For the driver, an index into the ids returned so far. For a backend, the id itself.
    pub object: i32,
    pub call: Call,
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "Kind")]
enum KindName {
    Set,
    Queue,
    Segment,
}

fn write_ops<S: Serializer>(ops: &[SemOp], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(ops.iter().map(|op| (op.sem_num, op.sem_op, op.sem_flg)))
}

fn read_ops<'d, D: Deserializer<'d>>(from: D) -> Result<Vec<SemOp>, D::Error> {
    Ok(Vec::deserialize(from)?
        .into_iter()
        .map(|(number, change, flags)| SemOp::new(number, change, flags))
        .collect())
}

impl Step {
    pub fn id(&self) -> Id {
        Id(self.object)
    }
}

/// A call's results as numbers, or its errno. A time or a PID is reduced to whether it is set.
pub type Answer = Result<Vec<i64>, i32>;

/// An implementation of System V IPC under test.
pub trait Backend {
    fn start(&mut self, step: &Step);
    fn interrupt(&mut self, actor: usize);
    /// Runs until nothing more can happen, and says whose calls have ended.
    fn answers(&mut self) -> Vec<(usize, Answer)>;
}

/// The text of a message, which depends only on its type and length.
pub fn text(mtype: i64, length: usize) -> Vec<u8> {
    (0..length)
        .map(|index| (index * 7 + length) as u8 ^ mtype as u8)
        .collect()
}

/// The answer to a `msgrcv`: the type, the length, and a hash of the text.
pub fn received(mtype: i64, text: &[u8]) -> Vec<i64> {
    vec![
        mtype,
        text.len() as i64,
        text.iter().fold(0i64, |sum, &byte| {
            sum.wrapping_mul(31).wrapping_add(byte.into())
        }),
    ]
}

/// Runs steps on a backend, and translates ids so that different backends can be compared.
pub struct Driver<W> {
    pub backend: W,
    /// For each kind, the backend's ids in order of first appearance.
    ids: [Vec<i32>; 3],
    /// The indices of the ids that have not been removed.
    existing: [Vec<i32>; 3],
    blocked: [Option<Step>; ACTORS],
}

impl<W: Backend> Driver<W> {
    pub fn new(backend: W) -> Self {
        Self {
            backend,
            ids: Default::default(),
            existing: Default::default(),
            blocked: Default::default(),
        }
    }

    /// Runs a step, and returns the answers in order of actor. An id is given as its index in order
    /// of first appearance.
    pub fn run_step(&mut self, step: &Step) -> Vec<(usize, Answer)> {
        let (ids, existing) = (
            &mut self.ids[step.kind as usize],
            &mut self.existing[step.kind as usize],
        );
        if let Call::Interrupt = step.call {
            self.backend.interrupt(step.actor);
        } else {
            assert!(
                self.blocked[step.actor].replace(step.clone()).is_none(),
                "{step:?} is blocked"
            );
            // An index that has no id becomes an id that no object has.
            let unknown = if step.object < 0 { step.object } else { 20_000 };
            self.backend.start(&Step {
                object: ids.get(step.object as usize).copied().unwrap_or(unknown),
                ..step.clone()
            });
        }
        let mut answers = self.backend.answers();
        answers.sort();
        for (actor, answer) in &mut answers {
            match (
                self.blocked[*actor].take().expect("it made a call").call,
                answer,
            ) {
                (Call::Get(..), Ok(numbers)) => {
                    if !ids.contains(&(numbers[0] as i32)) {
                        existing.push(ids.len() as i32);
                        ids.push(numbers[0] as i32);
                    }
                    numbers[0] = ids
                        .iter()
                        .position(|&id| i64::from(id) == numbers[0])
                        .unwrap() as i64;
                }
                (Call::Remove, Ok(_)) => existing.retain(|&object| object != step.object),
                _ => {}
            }
        }
        answers
    }

    /// Picks a random step whose outcome cannot depend on a race. On Linux, woken senders race to
    /// retry, and so do all the waiters that `IPC_SET` wakes. So at most one sender may block on a
    /// queue, and `IPC_SET` is chosen only if the queue has at most one waiter.
    pub fn choose(&self, random: &mut Rng, main_kind: Kind) -> Step {
        let kind = if random.u8(..10) == 0 {
            Kind::ALL[random.usize(..3)]
        } else {
            main_kind
        };
        let existing = &self.existing[kind as usize];
        let object = match random.u8(..40) {
            0 => random.i32(-1..self.ids[kind as usize].len() as i32 + 1),
            1..8 if !existing.is_empty() => existing[random.usize(..existing.len())],
            _ => existing.first().copied().unwrap_or(0),
        };
        let actor = loop {
            let actor = random.usize(..ACTORS);
            if self.blocked[actor].is_none() || random.u8(..8) == 0 {
                break actor;
            }
        };
        let blocked_on_queue = || {
            self.blocked
                .iter()
                .flatten()
                .filter(|step| (step.kind, step.object) == (Kind::Queue, object))
        };
        let mut call = match random.u8(..100) {
            _ if self.blocked[actor].is_some() => Call::Interrupt,
            0..6 => get(random, kind),
            _ if existing.is_empty() => get(random, kind),
            6..8 => Call::Remove,
            8..15 => Call::Stat,
            15 => Call::List(random.bool()),
            16 => Call::Info,
            17..20 if kind != Kind::Queue || blocked_on_queue().count() < 2 => {
                let capacity = pick(random, &[0, 3, 700, MSGMNB, MSGMNB, MSGMNB + 1]);
                Call::Set(
                    pick(random, &[0, 1000, 1001, u32::MAX]),
                    pick(random, &[100, 102]),
                    mode(random) as u32 | 0o7000,
                    capacity,
                )
            }
            20..24 => Call::Exit,
            _ => [set_call, queue_call, segment_call][kind as usize](random),
        };
        if let Call::Send(_, _, flags) = &mut call
            && blocked_on_queue().any(|step| matches!(step.call, Call::Send(..)))
        {
            *flags |= IPC_NOWAIT;
        }
        Step {
            actor,
            kind,
            object,
            call,
        }
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Returns `usual`, or one time in 14 one of `odd`.
fn rarely<T: Copy>(random: &mut Rng, usual: T, odd: &[T]) -> T {
    if random.u8(..14) == 0 {
        pick(random, odd)
    } else {
        usual
    }
}

/// Sets each flag in `odds` one time in the number beside it.
fn flags(random: &mut Rng, odds: &[(i32, u8)]) -> i32 {
    odds.iter()
        .filter(|(_, one_in)| random.u8(..*one_in) == 0)
        .map(|(flag, _)| flag)
        .sum()
}

fn mode(random: &mut Rng) -> i32 {
    pick(
        random,
        &[
            0o666, 0o666, 0o666, 0o777, 0o666, 0o660, 0o640, 0o604, 0o422, 0,
        ],
    )
}

fn get(random: &mut Rng, kind: Kind) -> Call {
    let size = match kind {
        Kind::Segment => pick(
            random,
            &[1, 4_096, 4_097, 10_000, 0, SHMMAX as i64, SHMMAX as i64 + 1],
        ),
        _ => pick(random, &[3, 3, 3, 3, 3, 2, 1, 0, -1, SEMMSL, SEMMSL + 1]),
    };
    let creation = rarely(random, IPC_CREAT, &[0, IPC_EXCL]) | flags(random, &[(IPC_EXCL, 5)]);
    Call::Get(
        pick(random, &[0, 1, 2, 32_001, -7, i32::MAX]),
        size,
        creation | mode(random),
    )
}

fn set_call(random: &mut Rng) -> Call {
    let number = |random: &mut Rng| {
        let usual = random.i32(0..3);
        if random.u8(..60) == 0 {
            pick(random, &[3, -1, 299])
        } else {
            usual
        }
    };
    let ops = |random: &mut Rng| {
        let usual = pick(random, &[1, 1, 1, 1, 2, 2, 3]);
        let count = rarely(random, usual, &[0, 35, 35, SEMOPM + 1]);
        let is_long = count > 3;
        let op = |index| {
            let usual = pick(random, &[-2, -1, -1, -1, 0, 1, 1, 2]);
            let change = if is_long && index > 0 {
                [-1, 1][index % 2]
            } else {
                rarely(random, usual, &[i16::MAX, -i16::MAX, 3, 0, 0])
            };
            let number = if is_long && index > 0 {
                (index as i32 + 1) / 2 % 3
            } else {
                number(random)
            };
            SemOp::new(
                number as u16,
                change,
                flags(random, &[(IPC_NOWAIT, 8), (SEM_UNDO, 3)]),
            )
        };
        (0..count).map(op).collect()
    };
    let value = |random: &mut Rng| {
        let usual = random.i32(0..3);
        rarely(random, usual, &[32_767, 32_767, 32_768, -1, -65_536])
    };
    match random.u8(..100) {
        0..58 => Call::Op(ops(random)),
        58..62 => Call::TimedOp(ops(random)),
        62..82 => Call::State(number(random)),
        82..90 => Call::GetAll,
        90..96 => Call::SetValue(number(random), value(random)),
        _ => Call::SetAll((0..3).map(|_| value(random) as u16).collect()),
    }
}

fn queue_call(random: &mut Rng) -> Call {
    let length = pick(random, &[0, 1, 7, 8, 9, 64, 300, 500, MSGMAX]);
    if random.bool() {
        let mtype = random.i64(1..5);
        Call::Send(
            rarely(random, mtype, &[0, -1, i64::MAX]),
            rarely(random, length, &[MSGMAX + 1]),
            flags(random, &[(IPC_NOWAIT, 3)]),
        )
    } else {
        let flags = flags(
            random,
            &[
                (IPC_NOWAIT, 2),
                (MSG_NOERROR, 3),
                (MSG_EXCEPT, 6),
                (MSG_COPY, 8),
            ],
        );
        let mtype = random.i64(-4..5);
        Call::Receive(
            rarely(random, mtype, &[i64::MIN, i64::MAX, 0]),
            pick(random, &[length, MSGMAX, 700]),
            flags,
        )
    }
}

fn segment_call(random: &mut Rng) -> Call {
    match random.u8(..10) {
        0..4 => Call::Attach(
            0,
            flags(
                random,
                &[
                    (SHM_RDONLY, 3),
                    (SHM_EXEC, 6),
                    (SHM_RND, 6),
                    (SHM_REMAP, 12),
                ],
            ),
        ),
        4 => pick(
            random,
            &[
                || Call::Attach(0x7000_0001, 0),
                || Call::Attach(1, SHM_RND | SHM_REMAP),
                || Call::Attach(!0xfff, 0),
            ],
        )(),
        5..8 => Call::Detach,
        8 => Call::Stat,
        _ => Call::Lock(random.bool()),
    }
}
