//! A million random calls from four threads. Each call is made for a random task that no other
//! thread is using.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::thread;

use fastrand::Rng;
use throng_kernel::flags::*;
use throng_kernel::id::Bounds;
use throng_kernel::ipc::flags::*;
use throng_kernel::ipc::{Id, Key, Kind, SemOp, StatTarget};
use throng_kernel::procfs::{self, Cursor, Layout, Node, Ticks};
use throng_kernel::{Error, Exit, Pid, Tid};
use throng_testkit::CountingAllocator;

use crate::fixture::*;

const OPERATIONS: usize = 1_000_000;
const THREADS: usize = 4;
const TARGET_TASKS: usize = 200;
/// The first semaphore's initial value, and so the number of actors that can hold it at once.
const PERMITS: u16 = 3;
/// The sum of the two semaphores.
const TOTAL: u16 = 100;
/// `__WALL`.
const WALL: u32 = 0x4000_0000;

/// A call that can block. `Send` holds the message's length.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Blocking {
    Semop,
    Send(usize),
    Receive,
    Wait,
    Exec,
    Trap,
}

/// A task, and what the test knows of its state.
struct Actor {
    task: Task,
    pending: Option<Blocking>,
    /// Whether it is in the initial IPC namespace, whose objects are checked.
    is_in_init_ipc: bool,
    /// Whether it has decremented the first semaphore and not yet incremented it.
    has_permit: bool,
}

/// The state that the test's threads share.
struct World {
    kernel: Fixture,
    actors: Mutex<Vec<Actor>>,
    set: Id,
    queue: Id,
    segments_made: AtomicUsize,
    /// For each kind of blocking call, how many were pending and then succeeded.
    wakeups: [AtomicUsize; 6],
}

/// Moves units between the two semaphores, so their sum is always `TOTAL`.
fn transfer(change: i16) -> [SemOp; 2] {
    [
        SemOp::new(0, change, SEM_UNDO),
        SemOp::new(1, -change, SEM_UNDO),
    ]
}

impl World {
    /// Makes a call that can block, or repeats it if it is pending.
    fn advance(&self, actor: &mut Actor, call: Blocking, is_interrupted: bool) {
        let (kernel, task, mut buffer) = (&self.kernel, &actor.task, [0; 4_000]);
        let was_woken = task.data().take_wake();
        let (kind, result) = match call {
            Blocking::Semop => (0, kernel.semop(task, self.set, &transfer(-1))),
            Blocking::Send(length) => (
                1,
                kernel.msgsnd(
                    task,
                    self.queue,
                    length as i64,
                    &[length as u8; 4_000][..length],
                    0,
                ),
            ),
            Blocking::Receive => {
                let received = kernel.msgrcv(task, self.queue, 0, &mut buffer, 0);
                (
                    2,
                    received.map(|poll| {
                        poll.map(|(mtype, length)| {
                            assert_eq!(buffer[..length], [mtype as u8; 4_000][..mtype as usize])
                        })
                    }),
                )
            }
            Blocking::Wait => (3, kernel.wait4(task, -1, WALL).map(|poll| poll.map(drop))),
            Blocking::Exec => (4, kernel.exec(task, || {})),
            Blocking::Trap => (5, kernel.trap(task, 5)),
        };
        if result == Ok(Poll::Ready(())) {
            actor.has_permit |= call == Blocking::Semop;
            if actor.pending.is_some() && !is_interrupted {
                assert!(
                    was_woken || task.data().take_wake(),
                    "{call:?} ended with no wake-up"
                );
                self.wakeups[kind].fetch_add(1, SeqCst);
            }
        }
        assert!(
            matches!(result.map_err(Error::errno), Ok(_) | Err(4 | 10)),
            "{call:?}: {result:?}"
        );
        actor.pending = (result == Ok(Poll::Pending)).then_some(call);
    }

    fn clone(&self, actor: &Actor, random: &mut Rng) {
        let flags = [
            SIGCHLD,
            SIGCHLD,
            SIGCHLD,
            THREAD,
            THREAD,
            CLONE_VM | SIGCHLD,
            CLONE_PARENT,
            CLONE_NEWPID | SIGCHLD,
            CLONE_NEWIPC,
        ];
        // The last two choices create a namespace. They are rare, because descendants inherit it
        // and few tasks would be left in the initial one.
        let choices = if random.u8(..20) == 0 { 9 } else { 7 };
        let flags = flags[random.usize(..choices)];
        match self.kernel.begin_clone(&actor.task, flags, root()) {
            Ok(pending) if random.u8(..10) == 0 => self.kernel.abort_clone(pending),
            pending => {
                let child = pending.and_then(|pending| self.kernel.commit_clone(pending));
                let actor = child.map(|task| Actor {
                    task,
                    pending: None,
                    is_in_init_ipc: actor.is_in_init_ipc && flags != CLONE_NEWIPC,
                    has_permit: false,
                });
                self.actors.lock().unwrap().extend(actor);
            }
        }
    }

    fn use_segments(&self, task: &Task, random: &mut Rng) {
        let (kernel, address) = (&self.kernel, random.u64(1..24) * 4_096);
        match random.u8(..4) {
            0 => {
                let id = kernel
                    .shmget(task, Key::PRIVATE, random.u64(1..20_000), 0o600)
                    .unwrap();
                self.segments_made.fetch_add(1, SeqCst);
                kernel
                    .attach(task, id, address)
                    .and_then(|_| kernel.ipc(task, |ipc| ipc.remove(Kind::Segment, id)))
                    .unwrap();
            }
            1 => _ = kernel.shmdt(task, address, drop),
            2 => kernel
                .munmap(task, address..address + random.u64(1..9) * 4_096, || Ok(()))
                .unwrap(),
            _ => kernel.split_mapping(task, address).unwrap(),
        }
    }

    /// Checks that `/proc` lists PIDs in ascending order and includes the reader, and that a sample
    /// of `stat` files parse and describe the right task.
    fn check_proc(&self, task: &Task, random: &mut Rng) {
        let proc = self
            .kernel
            .procfs(Some(task))
            .with_layout(if random.bool() {
                Layout::Dotted
            } else {
                Layout::Linux
            });
        let (mut cursor, mut nodes) = (Cursor::START, Vec::<Node>::new());
        loop {
            let (before, end) = (cursor, nodes.len() + 16);
            proc.list(Node::ROOT, &mut cursor, |entry| {
                nodes.len() < end && (nodes.push(entry.node), true).1
            })
            .unwrap();
            if cursor == before {
                break;
            }
        }
        let leaders: Vec<_> = nodes
            .iter()
            .filter_map(|node| node.task())
            .filter(|id| id.is_leader())
            .map(|id| id.pid.0)
            .collect();
        assert!(
            leaders.is_sorted_by(|a, b| a < b) && leaders.contains(&task.getpid().0),
            "{leaders:?}"
        );
        for node in nodes
            .into_iter()
            .filter(|node| node.task().is_some())
            .step_by(7)
        {
            let (mut text, mut record) = (Vec::new(), procfs::Task::default());
            if proc
                .look_up(node, b"stat")
                .and_then(|file| proc.read(file, &mut |bytes: &[u8]| text.extend(bytes)))
                .is_ok()
            {
                assert!(
                    record.parse_stat(&text).is_ok()
                        && Some(record.tid) == node.task().map(|id| id.tid)
                        && record.threads > 0
                );
            }
        }
    }

    /// Makes one random call, and returns whether the task is still alive.
    fn step(&self, actor: &mut Actor, random: &mut Rng, has_too_many: bool) -> bool {
        let (kernel, task, any_pid) = (&self.kernel, &actor.task.clone(), random.u32(1..600));
        if task.is_killed() || random.u8(..) < if has_too_many { 30 } else { 3 } {
            let exit = if random.u8(..4) == 0 && !task.is_killed() {
                throng_kernel::Kernel::exit_group
            } else {
                throng_kernel::Kernel::exit
            };
            return exit(kernel, task, Exit::Code(1)).map(|()| false).unwrap();
        }
        if let Some(call) = actor.pending {
            let is_interrupted = random.u8(..4) == 0;
            if is_interrupted {
                task.interrupt();
            }
            self.advance(actor, call, is_interrupted);
            return true;
        }
        // Alternate between sending and receiving, so that the queue becomes both full and empty.
        let is_filling = self.segments_made.load(SeqCst) % 40 < 20;
        match random.u8(..100) {
            0..18 => self.clone(actor, random),
            18..30 if actor.has_permit => {
                actor.has_permit = kernel.semop(task, self.set, &transfer(1)) != Ok(Poll::Ready(()))
            }
            18..21 if actor.is_in_init_ipc => self.advance(actor, Blocking::Semop, false),
            30..44 if actor.is_in_init_ipc && is_filling => {
                self.advance(actor, Blocking::Send(random.usize(1..4_000)), false)
            }
            30..44 if actor.is_in_init_ipc => self.advance(actor, Blocking::Receive, false),
            44..48 if actor.is_in_init_ipc => {
                let mut values = [0; 2];
                kernel
                    .ipc(task, |ipc| ipc.sem_values(self.set, &mut values))
                    .unwrap();
                assert!(
                    values[0] <= PERMITS && values[0] + values[1] == TOTAL,
                    "{values:?}"
                );
            }
            48..58 => self.advance(actor, Blocking::Wait, false),
            58..60 => self.advance(actor, Blocking::Exec, false),
            60..72 => self.use_segments(task, random),
            72 => _ = kernel.setsid(task),
            73..75 => _ = kernel.setpgid(task, Pid(0), Pid(any_pid * random.u32(..2))),
            75..77 => _ = kernel.kill(task, any_pid as i32, 9),
            77 => {
                _ = if random.bool() {
                    kernel.stop(task, 19)
                } else {
                    kernel.resume(task)
                }
            }
            78..80 if any_pid != 1 => _ = kernel.trace(task, Tid(any_pid)),
            80..84 => self.advance(actor, Blocking::Trap, false),
            84 => _ = kernel.detach_tracee(task, Tid(any_pid)),
            85 if random.u8(..4) == 0 => _ = kernel.unshare(task, CLONE_NEWPID),
            86 if random.u8(..4) == 0 => self.check_proc(task, random),
            _ => task.charge_user(Ticks(1)),
        }
        true
    }

    fn work(&self, seed: u64) {
        let mut random = Rng::with_seed(seed);
        let mut done = 0;
        while done < OPERATIONS / THREADS {
            let mut actors = self.actors.lock().unwrap();
            let count = actors.len();
            let actor = (count > 0).then(|| actors.swap_remove(random.usize(..count)));
            drop(actors);
            if let Some(mut actor) = actor {
                done += 1;
                if self.step(&mut actor, &mut random, count > TARGET_TASKS) {
                    self.actors.lock().unwrap().push(actor);
                }
            }
            if count < TARGET_TASKS / 4 {
                let _one_at_a_time = INIT.lock().unwrap();
                let task = self.kernel.fork(&self.kernel.init, root());
                self.actors.lock().unwrap().extend(task.map(|task| Actor {
                    task,
                    pending: None,
                    is_in_init_ipc: true,
                    has_permit: false,
                }));
            }
            if done % 16 == 0 {
                self.reap_orphans();
            }
        }
    }

    fn reap_orphans(&self) {
        let _one_at_a_time = INIT.lock().unwrap();
        while let Ok(Poll::Ready(Some(_))) = self.kernel.wait4(&self.kernel.init, -1, WALL | 1) {}
    }

    /// Ends every task but init, and checks that no task or IPC state is left over.
    fn end(self) {
        for actor in self.actors.lock().unwrap().drain(..) {
            self.kernel.exit(&actor.task, Exit::Code(0)).unwrap();
        }
        self.reap_orphans();
        let (kernel, counts) = (&self.kernel, self.kernel.counts());
        assert_eq!(
            (
                counts.tasks,
                counts.numbers,
                counts.ipc_namespaces,
                kernel.value(self.set)
            ),
            (1, 1, 1, PERMITS)
        );
        assert_eq!(
            kernel.host().released.load(SeqCst),
            self.segments_made.load(SeqCst)
        );
        assert!(
            kernel
                .shm_stat(&kernel.init, StatTarget::AnyIndex(0))
                .is_err()
        );
        let audit = kernel
            .ipc(&kernel.init, |ipc| Ok(ipc.audit()))
            .unwrap()
            .unwrap();
        assert_eq!((audit.accounts, audit.ties), (0, 0));
        assert!(
            self.wakeups.iter().all(|count| count.load(SeqCst) > 10),
            "{:?}",
            self.wakeups
        );
    }
}

/// Serialises the calls made for init, since a task can make only one call at a time.
static INIT: Mutex<()> = Mutex::new(());

#[test]
fn a_million_operations_from_several_threads_break_and_leak_nothing() {
    let (world, setting_up) = CountingAllocator::measure(|| {
        let kernel = Fixture::new();
        // Use few PIDs, so that they wrap and run out.
        kernel
            .set_pid_bounds(None, Bounds::new(10, 600).unwrap())
            .unwrap();
        let (set, queue) = (
            kernel.set(0),
            kernel.msgget(&kernel.init, Key::PRIVATE, 0o600).unwrap(),
        );
        kernel
            .ipc(&kernel.init, |ipc| {
                ipc.sem_set_values(set, &[PERMITS, TOTAL - PERMITS])
            })
            .unwrap();
        World {
            kernel,
            actors: Mutex::default(),
            set,
            queue,
            segments_made: AtomicUsize::new(0),
            wakeups: Default::default(),
        }
    });
    let working: isize = thread::scope(|scope| {
        let world = &world;
        let workers: [_; THREADS] = std::array::from_fn(|seed| {
            scope.spawn(move || {
                CountingAllocator::measure(|| world.work(seed as u64))
                    .1
                    .net()
            })
        });
        workers
            .into_iter()
            .map(|worker| worker.join().unwrap())
            .sum()
    });
    let ((), ending) = CountingAllocator::measure(|| world.end());
    assert_eq!(setting_up.net() + working + ending.net(), 0);
}
