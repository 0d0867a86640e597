//! The same calls on Linux, on the heap store and on the shared store.

use std::thread;

use throng_ipc::{HeapStore, Ipc};
use throng_sysv::{Member, SharedStore};

use crate::linux::Linux;
use crate::rules::{Actor, Door, Rules, Ties};
use crate::script::{Answer, Referee, Step};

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

pub struct Worlds<'a> {
    pub linux: Referee<Linux>,
    heap: Referee<Rules<&'a Heap>>,
    shared: Referee<Rules<&'a Member<'a>>>,
    log: Vec<String>,
}

impl Worlds<'_> {
    /// Runs `play` on a thread of its own, which Linux's world moves to another namespace.
    pub fn run(play: impl FnOnce(&mut Worlds) + Send) {
        let run = || {
            let directory = tempfile::tempdir().unwrap();
            let (heap, shared) = (
                Heap::new([1, 2]),
                throng_sysv::Namespace::open(directory.path()).unwrap(),
            );
            let member = shared.join().unwrap();
            let shared = Referee::new(Rules::new(&member, Ties::InAccounts));
            play(&mut Worlds {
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
