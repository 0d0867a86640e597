//! Tests under loom, a model checker that tries each interleaving of threads.
//!
//! Every field of every record is one of loom's. So a test fails if two threads use a field that is not
//! published and no lock orders them, or if the locks are taken in an order that can deadlock.

use core::cell::{Cell, OnceCell};
use std::boxed::Box;
use std::rc::Rc;
use std::vec::Vec;

use loom::sync::{Mutex, MutexGuard};

use super::*;
use crate::store::in_model;
use crate::{Exit, Fork, Target, Uid, WaitOptions};

/// A loom mutex, which is made on first use, since a lock must have a constant initial value.
struct Lock {
    guard: Cell<Option<MutexGuard<'static, ()>>>,
    mutex: OnceCell<Box<Mutex<()>>>,
}

impl Lock {
    fn mutex(&self) -> &'static Mutex<()> {
        let mutex: *const Mutex<()> = &**self.mutex.get_or_init(Box::default);
        // SAFETY: the reference is kept only in `guard`, which is dropped before the box.
        unsafe { &*mutex }
    }
}

// SAFETY: it is held for exactly as long as the loom mutex is. A model's threads never run at once.
unsafe impl RawMutex for Lock {
    const INIT: Self = Self {
        guard: Cell::new(None),
        mutex: OnceCell::new(),
    };
    type GuardMarker = lock_api::GuardNoSend;

    fn lock(&self) {
        self.guard.set(self.mutex().lock().ok());
    }

    fn try_lock(&self) -> bool {
        let guard = self.mutex().try_lock();
        guard.map(|guard| self.guard.set(Some(guard))).is_ok()
    }

    unsafe fn unlock(&self) {
        drop(self.guard.take());
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Task {
    thread: ThreadHandle,
    process: ProcessHandle,
    pid: Pid,
}

/// The calls that a kernel would make.
#[derive(Clone)]
struct Kernel(Rc<SharedTable<Lock, ()>>);

// SAFETY: a model's threads take turns on one thread of the operating system.
unsafe impl Send for Kernel {}

impl Kernel {
    fn call<T>(&self, task: Task, call: impl FnMut(&Locked<'_, Lock, ()>) -> T) -> T {
        let dead = ReleaseQueue::default();
        let result = self.0.run(task.process, &dead, call);
        while !dead.is_empty() {
            (self
                .0
                .run(task.process, &dead, |it| it.release_next(|_| {})))
            .unwrap();
        }
        result
    }

    fn fork_with(&self, parent: Task, fork: Fork) -> Result<Task, Error> {
        self.0.move_to_own_lock(parent.process);
        let new = self.call(parent, |it| it.reserve_process(parent.thread, fork, &[]))?;
        let committed = self.call(parent, |it| it.commit_process(&new, || ()));
        committed.inspect_err(|_| {
            self.call(parent, |it| it.abort(new.leader(), true))
                .unwrap()
        })?;
        Ok(Task {
            thread: new.leader().handle(),
            process: new.handle(),
            pid: Pid(new.leader().global_tid().0),
        })
    }

    fn fork(&self, parent: Task) -> Task {
        self.fork_with(parent, Fork::new()).unwrap()
    }

    fn exit(&self, task: Task) {
        let mut progress = ExitProgress::default();
        let mut step =
            |it: &Locked<'_, _, _>| it.exit_step(task.thread, Exit::Code(0), &mut progress, |_| {});
        while self
            .call(task, &mut step)
            .is_ok_and(|step| step != ExitStep::Done)
        {}
    }

    fn reap(&self, parent: Task, target: Target) -> Option<Pid> {
        let wait = |it: &Locked<'_, _, _>| {
            it.wait(
                parent.thread,
                (target, WaitOptions::EXITED),
                false,
                |_| Default::default(),
                |_| {},
            )
        };
        Some(self.call(parent, wait).ok()??.pid)
    }

    fn cycle(&self, parent: Task) -> Pid {
        let child = self.fork(parent);
        self.exit(child);
        assert_eq!(self.reap(parent, Target::Any), Some(child.pid));
        child.pid
    }

    /// The parent and the group of the process with a PID, read with no lock.
    fn relatives(&self, reader: Task, pid: Pid) -> Result<[Pid; 2], Error> {
        self.0.read(Some(reader.process), |table| {
            let root = table.root();
            (self.0).look_at(root, Tid(pid.0), |it| {
                [
                    it.process().parent_pid_in(root),
                    it.process().group().pgid_in(root),
                ]
            })
        })
    }

    fn counts(&self) -> [usize; 2] {
        (self
            .0
            .run_with_all(&ReleaseQueue::default(), |it| it.counts()))
        .unwrap()
        .into()
    }

    /// Runs two things at once.
    fn race<A: Send + 'static, B>(
        &self,
        one: impl FnOnce(&Self) -> A + Send + 'static,
        other: impl FnOnce(&Self) -> B,
    ) -> (A, B) {
        let kernel = self.clone();
        let thread = loom::thread::Builder::new()
            .stack_size(STACK)
            .spawn(move || one(&kernel));
        let other = other(self);
        (thread.unwrap().join().unwrap(), other)
    }
}

const STACK: usize = 1 << 15;

/// Explores `test`, which gets a kernel with three locks, its init, and two children of that.
fn model(test: fn(&Kernel, [Task; 3])) {
    let mut builder = loom::model::Builder::new();
    builder.max_branches = 100_000;
    builder.preemption_bound.get_or_insert(2);
    let run = move || {
        let kernel = Kernel(Rc::new(SharedTable::new(Bounds::PIDS, 3).unwrap()));
        let dead = ReleaseQueue::default();
        let new = (kernel
            .0
            .run_with_all(&dead, |it| it.reserve_parentless(Uid(0))))
        .unwrap();
        (kernel
            .0
            .run_with_all(&dead, |it| it.commit_process(&new, || ())))
        .unwrap();
        let init = Task {
            thread: new.leader().handle(),
            process: new.handle(),
            pid: new.pid(),
        };
        test(&kernel, [init, kernel.fork(init), kernel.fork(init)]);
    };
    // The model's first thread has a small stack.
    let spawn = move || loom::thread::Builder::new().stack_size(STACK).spawn(run);
    in_model(|| builder.check(move || spawn().unwrap().join().unwrap()));
}

#[test]
fn two_families_fork_exit_and_wait_at_once() {
    model(|kernel, [_, a, b]| {
        let (one, other) = kernel.race(move |it| it.cycle(a), |it| it.cycle(b));
        assert!(one != other && kernel.counts() == [3, 3]);
    });
}

#[test]
fn a_child_exits_while_its_parent_does() {
    model(|kernel, [init, parent, _]| {
        let child = kernel.fork(parent);
        kernel.race(move |it| it.exit(child), |it| it.exit(parent));
        let mut reaped = [(); 2].map(|()| kernel.reap(init, Target::Any));
        reaped.sort();
        assert_eq!(reaped, [Some(parent.pid), Some(child.pid)]);
    });
}

#[test]
fn a_parent_waits_for_a_child_that_is_moving_to_its_own_lock_and_exiting() {
    model(|kernel, [init, child, _]| {
        let leave = move |it: &Kernel| {
            it.0.move_to_own_lock(child.process);
            it.exit(child);
        };
        let ((), early) = kernel.race(leave, |it| it.reap(init, Target::Pid(child.pid)));
        assert_eq!(
            early.or_else(|| kernel.reap(init, Target::Any)),
            Some(child.pid)
        );
        assert_eq!(kernel.counts(), [2, 2]);
    });
}

#[test]
fn a_reader_with_no_lock_sees_the_old_parent_or_the_new() {
    model(|kernel, [init, parent, _]| {
        let child = kernel.fork(parent);
        let ((), seen) = kernel.race(
            move |it| it.exit(parent),
            |it| it.relatives(child, child.pid),
        );
        assert!([parent.pid, init.pid].contains(&seen.unwrap()[0]));
    });
}

#[test]
fn a_reader_with_no_lock_never_takes_a_reused_record_for_the_old_one() {
    model(|kernel, [_, parent, reader]| {
        let child = kernel.fork(parent);
        kernel.exit(child);
        let reuse = move |it: &Kernel| {
            it.reap(parent, Target::Any);
            it.fork(parent)
        };
        let (_, seen) = kernel.race(reuse, |it| {
            it.0.read(Some(reader.process), |table| {
                it.0.look_at(table.root(), Tid(child.pid.0), |it| {
                    (it.handle(), it.tid().0)
                })
            })
        });
        assert!(seen.is_err() || seen == Ok((child.thread, child.pid.0)));
    });
}

#[test]
fn the_last_two_members_of_a_group_are_reaped_at_once() {
    model(|kernel, [init, a, b]| {
        let (leader, one, other) = (kernel.fork(init), kernel.fork(a), kernel.fork(b));
        for (caller, pid) in [(leader, leader.pid), (a, one.pid), (b, other.pid)] {
            (kernel.call(caller, |it| it.setpgid(caller.thread, pid, leader.pid))).unwrap();
        }
        [leader, one, other]
            .into_iter()
            .for_each(|it| kernel.exit(it));
        kernel.reap(init, Target::Any);
        kernel.race(
            move |it| it.reap(a, Target::Any),
            |it| it.reap(b, Target::Any),
        );
        assert_eq!(kernel.counts(), [3, 3]);
    });
}

#[test]
fn of_two_forks_at_the_limit_exactly_one_succeeds() {
    model(|kernel, [init, a, b]| {
        // Each then has a record in its cache.
        _ = [a, b].map(|it| kernel.cycle(it));
        kernel.call(init, |it| it.set_task_limit(4)).unwrap();
        let (one, other) = kernel.race(
            move |it| it.fork_with(a, Fork::new()),
            |it| it.fork_with(b, Fork::new()),
        );
        assert!(one.is_ok() != other.is_ok() && kernel.counts() == [4, 4]);
    });
}

#[test]
fn a_namespace_ends_while_a_process_in_it_forks_and_exits() {
    model(|kernel, [_, outer, _]| {
        let root = kernel.0.table().root().handle();
        let namespace = kernel.call(outer, |it| it.create_namespace(root)).unwrap();
        let init = (kernel.fork_with(outer, Fork::new().in_namespace(namespace))).unwrap();
        let member = kernel.fork(init);
        let live = move |it: &Kernel| {
            _ = it
                .fork_with(member, Fork::new())
                .map(|child| it.exit(child));
            it.exit(member);
        };
        kernel.race(live, |it| it.exit(init));
        assert_eq!(kernel.reap(outer, Target::Any), Some(init.pid));
        assert_eq!(kernel.counts(), [3, 3]);
    });
}

#[test]
fn a_walk_visits_each_member_once_while_another_is_reaped_and_one_first_forks() {
    model(|kernel, [init, a, b]| {
        kernel.exit(a);
        let walk = move |it: &Kernel| {
            let group = it.0.table().process(init.process).unwrap().group().handle();
            let (mut walk, mut seen) = (it.0.begin_member_walk(group), Vec::new());
            loop {
                match it.0.next_member(&mut walk) {
                    Step::Item(process) => seen.push(process),
                    Step::Skipped => {}
                    Step::Done => break,
                }
            }
            it.0.end_member_walk(walk);
            seen
        };
        let (mut seen, ()) = kernel.race(walk, |it| {
            it.reap(init, Target::Any);
            it.0.move_to_own_lock(b.process);
        });
        seen.retain(|&process| process != a.process);
        assert_eq!(seen, [init.process, b.process]);
    });
}

#[test]
fn a_listing_does_not_miss_a_process_whose_leader_is_being_replaced() {
    model(|kernel, [_, leader, _]| {
        let new = (kernel.call(leader, |it| it.reserve_thread(leader.thread, None, &[]))).unwrap();
        kernel
            .call(leader, |it| it.commit_thread(&new, || ()))
            .unwrap();
        let thread = new.handle();
        kernel.call(leader, |it| it.begin_exec(thread)).unwrap();
        kernel.exit(leader);
        let (_, found) = kernel.race(
            move |it| {
                it.call(leader, |it| it.finish_exec(thread, |_| {}))
                    .unwrap()
            },
            |it| it.0.next_process(it.0.table().root().handle(), leader.pid),
        );
        assert_eq!(found, Some((leader.pid, leader.process)));
    });
}
