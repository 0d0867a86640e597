//! The same calls on Linux, on the heap store and on the shared store.

use std::thread;

use throng_ipc::{HeapStore, Ipc};
use throng_sysv::{Member, SharedStore};

use crate::direct::{Actor, Direct, OpenStore, Tracking};
use crate::linux::Linux;
use crate::script::{Answer, Driver, Step};

type Heap = throng_ipc::Namespace<spin::Mutex<()>>;

impl<'n> OpenStore for &'n Heap {
    type Store = HeapStore<'n, spin::Mutex<()>>;

    fn ipc<'c>(self, caller: &'c Actor) -> Ipc<'c, Self::Store, Actor<'c>> {
        self.call(caller)
    }
}

impl<'n> OpenStore for &Member<'n> {
    type Store = SharedStore<'n>;

    fn ipc<'c>(self, caller: &'c Actor) -> Ipc<'c, Self::Store, Actor<'c>> {
        // SAFETY: it goes straight into an `Ipc`. The backend borrows the member, and makes one call at
        // a time.
        Ipc::new(unsafe { self.store() }, caller)
    }
}

/// A driver for each backend, and a log of the steps so far for failure messages.
pub struct Backends<'a> {
    pub linux: Driver<Linux>,
    heap: Driver<Direct<&'a Heap>>,
    shared: Driver<Direct<&'a Member<'a>>>,
    log: Vec<String>,
}

impl Backends<'_> {
    /// Runs `body` on a thread of its own, because the Linux backend moves its thread to a new IPC
    /// namespace.
    pub fn run(body: impl FnOnce(&mut Backends) + Send) {
        let run = || {
            let directory = tempfile::tempdir().unwrap();
            let (heap, shared) = (
                Heap::new([1, 2]),
                throng_sysv::Namespace::open(directory.path()).unwrap(),
            );
            let member = shared.join().unwrap();
            let shared = Driver::new(Direct::new(&member, Tracking::InAccounts));
            body(&mut Backends {
                linux: Driver::new(Linux::new()),
                heap: Driver::new(Direct::new(&heap, Tracking::InHost)),
                shared,
                log: Vec::new(),
            });
        };
        thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }

    /// Runs a step on every backend, checks that each answers as Linux does, and returns those
    /// answers.
    pub fn run_step(&mut self, step: &Step) -> Vec<(usize, Answer)> {
        let answers = self.linux.run_step(step);
        self.log.push(format!("{step:?} -> {answers:?}"));
        let recent = || self.log[self.log.len().saturating_sub(40)..].join("\n");
        assert_eq!(
            self.heap.run_step(step),
            answers,
            "the heap store, after\n{}",
            recent()
        );
        assert_eq!(
            self.shared.run_step(step),
            answers,
            "the shared store, after\n{}",
            recent()
        );
        self.heap
            .backend
            .store
            .ipc(&self.heap.backend.actor(0))
            .audit()
            .unwrap();
        self.shared
            .backend
            .store
            .ipc(&self.shared.backend.actor(0))
            .audit()
            .unwrap();
        answers
    }
}
