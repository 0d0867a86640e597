//! The same calls on Linux, on the heap store and on the shared store.

use std::collections::BTreeSet;
use std::thread;

use throng_ipc::{HeapStore, Ipc, Kind};
use throng_sysv::{Member, SharedStore};
use throng_testkit::{Need, require};

use crate::linux::Linux;
use crate::rules::{Actor, Door, Rules, Ties};
use crate::script::{self, Answer, Referee, Step};

type Heap = throng_ipc::Namespace<spin::Mutex<()>>;

impl<'n> Door for &'n Heap {
    type Store = HeapStore<'n, spin::Mutex<()>>;

    fn enter<'c>(self, caller: &'c Actor) -> Ipc<'c, Self::Store, Actor<'c>> {
        self.call(caller)
    }
}

impl<'n> Door for &Member<'n> {
    type Store = SharedStore<'n>;

    fn enter<'c>(self, caller: &'c Actor) -> Ipc<'c, Self::Store, Actor<'c>> {
        Ipc::new(self.store(), caller)
    }
}

pub struct Three<'a> {
    linux: Referee<Linux>,
    heap: Referee<Rules<&'a Heap>>,
    shared: Referee<Rules<&'a Member<'a>>>,
    log: Vec<String>,
}

impl Three<'_> {
    /// Runs `play` on a thread of its own, which Linux's world moves to another namespace.
    pub fn run(play: impl FnOnce(&mut Three) + Send) {
        let run = || {
            let directory = tempfile::tempdir().unwrap();
            let (heap, shared) = (
                Heap::new([1, 2]),
                throng_sysv::Namespace::open(directory.path()).unwrap(),
            );
            let member = shared.join().unwrap();
            let shared = Referee::new(Rules::new(&member, Ties::InAccounts));
            play(&mut Three {
                linux: Referee::new(Linux::new()),
                heap: Referee::new(Rules::new(&heap, Ties::InHost)),
                shared,
                log: Vec::new(),
            });
        };
        thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }

    /// Linux's answers, which the others must match.
    pub fn play(&mut self, step: &Step) -> Vec<(usize, Answer)> {
        let answers = self.linux.play(step);
        self.log.push(format!("{step:?} -> {answers:?}"));
        let recent = || self.log[self.log.len().saturating_sub(40)..].join("\n");
        assert_eq!(
            self.heap.play(step),
            answers,
            "the heap store, after\n{}",
            recent()
        );
        assert_eq!(
            self.shared.play(step),
            answers,
            "the shared store, after\n{}",
            recent()
        );
        self.heap
            .world
            .door
            .enter(&self.heap.world.actor(0))
            .audit()
            .unwrap();
        self.shared
            .world
            .door
            .enter(&self.shared.world.actor(0))
            .audit()
            .unwrap();
        answers
    }
}

/// The scripts must between them meet each of these errors, and wake someone.
fn play_scripts(theme: Kind, usual_count: u64, errors: &[i32]) {
    require!(Need::Root);
    let (mut met, mut wakings) = (BTreeSet::new(), 0);
    for seed in 0..script::count(usual_count) {
        Three::run(|three| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..400 {
                let step = three.linux.choose(&mut random, theme);
                for (actor, answer) in three.play(&step) {
                    wakings += usize::from(actor != step.actor && answer.is_ok());
                    met.extend(answer.err());
                }
            }
        });
    }
    let common = [
        libc::EPERM,
        libc::ENOENT,
        libc::EACCES,
        libc::EEXIST,
        libc::EINVAL,
    ];
    assert!(
        common.iter().chain(errors).all(|error| met.contains(error)),
        "{met:?}"
    );
    assert!(wakings > 0);
}

#[test]
fn semaphores_behave_as_on_linux() {
    use libc::*;
    play_scripts(
        Kind::Set,
        60,
        &[EINTR, E2BIG, EAGAIN, EFBIG, ENOSPC, ERANGE, EIDRM],
    );
}

#[test]
fn queues_behave_as_on_linux() {
    use libc::*;
    play_scripts(Kind::Queue, 30, &[EINTR, E2BIG, EAGAIN, ENOMSG, EIDRM]);
}

#[test]
fn segments_behave_as_on_linux() {
    play_scripts(Kind::Segment, 20, &[libc::ENOSPC]);
}
