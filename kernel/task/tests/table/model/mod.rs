//! Random calls on the table, with every PID strategy, compared with a naive model after each call.
//!
//! The steps of fork, exit and exec are interleaved at random, PIDs wrap and run out, and each
//! allocation is made to fail once. Calls that are documented not to allocate are checked for that.
//!
//! Each object has an integer *label*, which is its data in the table and its key in the model.
//! Each step picks a living thread, the *actor*, to make a call.

mod creation;
mod naive;
mod pair;

use proptest::prelude::{any, proptest};
use throng_id::{Adaptive, HashProbe, LazySweep, Retry, SlotTable, Sweep};
use throng_task::*;

use naive::{LogEntry, ResolvedTarget, SIGCHLD, number_in};
use pair::{LIMIT, Pair};

const STEPS: usize = 500;

proptest! {
    #![proptest_config(throng_testkit::seeded!(24))]

    #[test]
    fn the_table_agrees_with_the_model(seed in any::<u64>()) {
        run(Bitmap::new, seed, 1);
    }

    #[test]
    fn the_table_agrees_with_the_model_with_every_other_strategy(strategy in 0..6, seed in any::<u64>()) {
        match strategy {
            0 => run(Retry::new, seed, 5),
            1 => run(Sweep::new, seed, 5),
            2 => run(LazySweep::new, seed, 5),
            3 => run(Adaptive::new, seed, 5),
            4 => run(HashProbe::new, seed, 5),
            _ => run(SlotTable::new, seed, 5),
        }
    }
}

/// The full state is compared less often here, but each call's result is still checked. `SCRIPTS=N`
/// sets the number of runs.
#[test]
fn the_table_agrees_with_the_model_over_many_more_runs() {
    (0..crate::host::scripts(300)).for_each(|seed| run(Bitmap::new, seed, 100));
}

fn run<S: Strategy>(new_ids: fn(Bounds) -> S, seed: u64, steps_between_comparisons: usize) {
    let mut pair = Pair::new(new_ids, seed);
    for step in 0..STEPS {
        pair.step();
        if step % steps_between_comparisons == 0 {
            pair.compare();
        }
    }
    pair.shut_down();
}

impl<S: Strategy> Pair<S> {
    fn living(&self) -> Vec<usize> {
        let threads = self.model.threads.iter();
        threads
            .filter(|(_, thread)| thread.state == ThreadState::Living)
            .map(|(&label, _)| label)
            .collect()
    }

    fn step(&mut self) {
        let Some(actor) = self.rng.pick(self.living()) else {
            return if self.rng.one_in(2) {
                self.reserve_parentless()
            } else {
                self.commit()
            };
        };
        let (process, record) = (
            self.model.process_label(actor),
            self.model.process_of(actor),
        );
        let is_being_killed = record.exit.or(self.model.threads[&actor].exit).is_some()
            || record.exec.is_some_and(|execer| execer != actor);
        // The exit of the root's init kills every task, so it is left until the end.
        let may_exit = self.model.namespaces[0].init != Some(process) || is_being_killed;
        match self.rng.below(64) {
            0..=9 => self.reserve(actor),
            10..=20 => self.commit(),
            21 => self.abort(),
            22 if self.rng.one_in(3) => self.reserve_parentless(),
            22 => self.create_namespace(self.model.namespace_of(actor)),
            23 if self.rng.one_in(2) => self.close_namespace(),
            24..=28 => self.release(),
            29..=31 if may_exit => self.finish_exit(actor),
            32 if may_exit => match self.rng.below(3) {
                0 => self.begin_kill(process),
                1 => self.begin_thread_exit(actor),
                _ => self.begin_group_exit(actor),
            },
            33..=36 => self.setpgid(actor),
            37 => self.setsid(actor),
            38 => self.change_settings(actor),
            39 => self.kill(actor),
            40 => self.begin_exec(actor),
            41..=43 => self.stop_or_continue(process),
            44..=47 => self.trace(actor),
            48 => self.charge(process),
            49 => self.use_stale_handle(),
            50..=55 if is_being_killed => self.finish_exit(actor),
            50..=55 if record.exec.is_some() || self.rng.one_in(9) => self.finish_exec(actor),
            _ => self.wait(actor),
        }
    }

    /// Ends every task. All the host's data must have been returned, and the table be empty.
    fn shut_down(&mut self) {
        while !self.reservations.is_empty() {
            self.abort();
        }
        for _ in 0..2000 {
            match self.rng.pick(self.living()) {
                Some(thread) if self.rng.one_in(2) => self.finish_exit(thread),
                None if self.model.threads.is_empty() => break,
                _ => self.release(),
            }
        }
        self.compare();
        self.namespaces
            .iter()
            .for_each(|&ns| _ = self.table.close_namespace(ns));
        let released = std::iter::from_fn(|| self.table.release_next(|_| {})).count();
        assert_eq!(
            released + 1,
            self.model
                .namespaces
                .iter()
                .filter(|ns| !ns.is_released)
                .count()
        );
        let empty = "Table { threads: 0, processes: 0, groups: 1, sessions: 1, namespaces: 1, numbers: 0, users: 0 }";
        assert_eq!(format!("{:?}", self.table), empty);
    }

    fn some_exit(&mut self) -> Exit {
        let value = self.rng.below(3) as u8;
        self.rng
            .pick([Exit::Code(value), Exit::Killed(value), Exit::Dumped(value)])
            .unwrap()
    }

    fn begin_group_exit(&mut self, actor: usize) {
        let (handle, exit) = (self.threads[&actor], self.some_exit());
        let expected = self.model.begin_group_exit(actor, exit);
        assert!(self.without_allocating(|table, _| {
            table
                .begin_group_exit(handle, exit)
                .unwrap()
                .map(Thread::data)
                .eq(&expected)
        }));
    }

    fn begin_kill(&mut self, process: usize) {
        let (handle, exit) = (self.processes[&process].0, self.some_exit());
        let expected = self.model.begin_kill(process, exit);
        assert!(self.without_allocating(|table, _| {
            table
                .begin_kill(handle, exit)
                .unwrap()
                .map(Thread::data)
                .eq(&expected)
        }));
    }

    fn begin_thread_exit(&mut self, actor: usize) {
        let (handle, exit) = (self.threads[&actor], self.some_exit());
        let is_new = self.model.threads[&actor].exit.is_none();
        let expected = is_new
            .then(|| self.model.mark_exiting(actor, exit))
            .ok_or(Error::Invalid);
        let begun = self.without_allocating(|table, _| table.begin_thread_exit(handle, exit));
        assert_eq!(begun.map(|exiting| exiting.is_last), expected);
    }

    fn finish_exit(&mut self, actor: usize) {
        let (handle, exit) = (self.threads[&actor], self.some_exit());
        self.without_allocating(|table, notify| table.finish_exit(handle, exit, notify))
            .unwrap();
        self.model.finish_exit(actor, exit);
    }

    fn release(&mut self) {
        let Some(removed) = self.without_allocating(|table, notify| table.release_next(notify))
        else {
            return assert!(
                self.model
                    .threads
                    .values()
                    .all(|thread| thread.state != ThreadState::Dead)
            );
        };
        if let Some(ns) = removed.namespace {
            assert!(!self.namespace_exists(ns) && !self.model.namespaces[ns].is_released);
            self.model.namespaces[ns].is_released = true;
            return;
        }
        let thread = removed.thread.unwrap();
        assert_eq!(self.model.threads[&thread].state, ThreadState::Dead);
        self.log_removed(removed);
        self.model.release(thread);
    }

    fn begin_exec(&mut self, actor: usize) {
        let (handle, threads_to_kill) = (self.threads[&actor], self.model.threads_to_kill(actor));
        let begun = self.without_allocating(|table, _| {
            Ok(table
                .begin_exec(handle)?
                .map(Thread::data)
                .eq(&threads_to_kill))
        });
        assert_eq!(begun, self.model.check_creator(actor).map(|()| true));
        if begun.is_ok() {
            self.model.process_mut(self.model.process_label(actor)).exec = Some(actor);
        }
    }

    fn finish_exec(&mut self, actor: usize) {
        let handle = self.threads[&actor];
        let finished = self.without_allocating(|table, notify| table.finish_exec(handle, notify));
        assert_eq!(
            finished.map(|removed| self.log_removed(removed)),
            self.model.finish_exec(actor)
        );
    }

    /// A PID to pass: often that of a child or of a group, and otherwise arbitrary.
    fn some_pid(&mut self, actor: usize) -> u32 {
        let (model, ns) = (&self.model, self.model.namespace_of(actor));
        let children = model
            .children(actor)
            .into_iter()
            .map(|child| &model.threads[&model.processes[&child].leader].numbers);
        let numbers = match self.rng.below(5) {
            0 => return 0,
            1 => return self.rng.below(LIMIT as usize) as u32,
            2 => self.rng.pick(model.groups.values().map(|group| &group.0)),
            _ => self.rng.pick(children),
        };
        numbers.map_or(0, |numbers| number_in(numbers, ns))
    }

    fn setpgid(&mut self, actor: usize) {
        let (pid, pgid) = (self.some_pid(actor), self.some_pid(actor));
        let (handle, label) = (self.threads[&actor], self.model.new_label());
        let moved = self.with_failing_allocations(|table| {
            Ok(table.setpgid(handle, Pid(pid), Pid(pgid), label)?)
        });
        if let Ok(moved) = &moved {
            let is_new_group = self.table.group(moved.group).unwrap().data() == &label;
            assert_eq!(moved.unused, (!is_new_group).then_some(label));
        }
        assert_eq!(
            moved.map(|moved| self.log_removed(moved.remains)),
            self.model.setpgid(actor, pid, pgid, label)
        );
    }

    fn setsid(&mut self, actor: usize) {
        let (handle, label) = (self.threads[&actor], self.model.new_label());
        let moved = self.with_failing_allocations(|table| Ok(table.setsid(handle, label, label)?));
        assert_eq!(
            moved.map(|moved| self.log_removed(moved.remains)),
            self.model.setsid(actor, label)
        );
    }

    fn change_settings(&mut self, actor: usize) {
        let (thread, label) = (self.threads[&actor], self.model.process_label(actor));
        let (process, is_on, user) = (
            self.processes[&label].0,
            !self.rng.one_in(3),
            self.rng.below(3) as u32,
        );
        match self.rng.below(6) {
            0 | 1 => {
                self.table.set_subreaper(process, is_on).unwrap();
                self.model.process_mut(label).is_subreaper = is_on;
            }
            2 => {
                self.table.set_auto_reap(process, is_on).unwrap();
                self.model.process_mut(label).auto_reaps = is_on;
            }
            3 => self.table.set_task_limit(10 + self.rng.below(40)),
            _ => {
                self.with_failing_allocations(|table| table.set_user(thread, Uid(user)))
                    .unwrap();
                self.model.thread_mut(actor).user = user;
            }
        }
    }

    fn charge(&mut self, process: usize) {
        let [user, system] = [(); 2].map(|()| Ticks(self.rng.below(1000) as u64));
        self.processes[&process].1.charge_user(user);
        self.processes[&process].1.charge_system(system);
        self.model.process_mut(process).cpu.user.0 += user.0;
        self.model.process_mut(process).cpu.system.0 += system.0;
    }

    fn stop_or_continue(&mut self, process: usize) {
        let (handle, is_stop) = (self.processes[&process].0, self.rng.one_in(2));
        let done = self.without_allocating(|table, notify| {
            if is_stop {
                table.stop(handle, 19, notify)
            } else {
                table.resume(handle, notify)
            }
        });
        assert_eq!(done, Ok(()));
        self.model.stop_or_continue(
            process,
            if is_stop {
                Change::Stopped(19)
            } else {
                Change::Continued
            },
        );
    }

    fn trace(&mut self, actor: usize) {
        let label = self.rng.pick(self.model.threads.keys().copied()).unwrap();
        let (tracer, tracee, record) = (
            self.threads[&actor],
            self.threads[&label],
            self.model.threads[&label].clone(),
        );
        let is_living = record.state == ThreadState::Living;
        let traced = record.tracer.map(drop).ok_or(Error::NotFound);
        let trappable = traced.and(is_living.then_some(()).ok_or(Error::NotFound));
        match self.rng.below(8) {
            0..=2 => {
                let is_allowed = is_living
                    && record.tracer.is_none()
                    && record.process != self.model.process_label(actor);
                let attached = self.with_failing_allocations(|table| table.attach(tracer, tracee));
                assert_eq!(
                    attached,
                    is_allowed.then_some(()).ok_or(Error::NotPermitted)
                );
                if is_allowed {
                    self.model.thread_mut(label).tracer = Some((actor, self.model.new_label()));
                }
            }
            3 => {
                assert_eq!(
                    self.without_allocating(|table, notify| table.detach(tracee, notify)),
                    traced
                );
                traced.into_iter().for_each(|()| self.model.detach(label));
            }
            4 => {
                assert_eq!(
                    self.without_allocating(|table, _| table.untrap(tracee)),
                    trappable
                );
                self.model.thread_mut(label).trap = None;
            }
            _ => {
                assert_eq!(
                    self.without_allocating(|table, notify| table.trap(tracee, 0x405, notify)),
                    trappable
                );
                if let (Ok(()), Some((tracer, _))) = (trappable, record.tracer) {
                    self.model.thread_mut(label).trap = Some(0x405);
                    self.model.log.push(LogEntry::Changed(
                        tracer,
                        label,
                        Change::Trapped(0x405),
                        Some(SIGCHLD),
                    ));
                }
            }
        }
    }

    fn some_target(&mut self, actor: usize) -> (Target, Option<ResolvedTarget>) {
        let (number, model, ns) = (
            self.some_pid(actor),
            &self.model,
            self.model.namespace_of(actor),
        );
        match self.rng.below(8) {
            0 => (
                Target::Pid(Pid(number)),
                model.find_thread(ns, number).map(ResolvedTarget::Thread),
            ),
            1 => (
                Target::Group(Pid(number)),
                model.find_group(ns, number).map(ResolvedTarget::Group),
            ),
            2 => (
                Target::OwnGroup,
                Some(ResolvedTarget::Group(model.process_of(actor).group)),
            ),
            3 => {
                let label = self.rng.pick(self.processes.keys().rev().take(8)).unwrap();
                (
                    Target::Process(self.processes[label].0),
                    model
                        .processes
                        .get(label)
                        .map(|found| ResolvedTarget::Thread(found.leader)),
                )
            }
            _ => (Target::Any, Some(ResolvedTarget::Any)),
        }
    }

    fn kill(&mut self, actor: usize) {
        let ((target, resolved), model) = (self.some_target(actor), &self.model);
        let number =
            |thread: usize| number_in(&model.threads[&thread].numbers, model.namespace_of(actor));
        let is_hit = |(&label, process): (&usize, &naive::Process)| match resolved? {
            ResolvedTarget::Any => {
                (number(process.leader) > 1 && label != model.process_label(actor)).then_some(label)
            }
            ResolvedTarget::Thread(thread) => {
                (model.process_label(thread) == label).then_some(label)
            }
            ResolvedTarget::Group(group) => (process.group == group).then_some(label),
        };
        let expected = match (
            resolved,
            model
                .processes
                .iter()
                .filter_map(is_hit)
                .collect::<Vec<_>>(),
        ) {
            (Some(ResolvedTarget::Thread(thread)), _) if number(thread) == 0 => Err(Error::Invalid),
            (_, hit) if hit.is_empty() => Err(Error::NotFound),
            (_, hit) => Ok(hit),
        };
        let targets = self.table.kill_targets(self.threads[&actor], target);
        let mut hit =
            targets.map(|targets| targets.map(|process| process.data().0).collect::<Vec<_>>());
        hit.iter_mut().for_each(|hit| hit.sort_unstable());
        assert_eq!(hit, expected);
    }

    fn wait(&mut self, actor: usize) {
        let (mut options, (target, resolved)) = (self.rng.wait_options(), self.some_target(actor));
        options.set(WaitOptions::NO_HANG, self.rng.one_in(2));
        let expected = resolved
            .ok_or(Error::NoChild)
            .and_then(|resolved| self.model.find_event(actor, resolved, options));
        let handle = self.threads[&actor];
        match (
            self.without_allocating(|table, notify| table.wait(handle, target, options, notify)),
            expected,
        ) {
            (Ok(Waited::Found(report)), Ok(Some((label, change)))) => {
                let (thread, process) = (&self.model.threads[&label], self.model.process_of(label));
                let pid = Pid(number_in(&thread.numbers, self.model.namespace_of(actor)));
                assert_eq!(
                    (report.thread, report.change, report.pid),
                    (self.threads[&label], change, pid)
                );
                assert_eq!(
                    (report.user.0, report.cpu.own, report.cpu.children),
                    (thread.user, process.cpu, process.children_cpu)
                );
                self.log_removed(report.remains);
                if !options.contains(WaitOptions::NO_WAIT) {
                    self.model.consume(actor, label, change);
                }
            }
            (Ok(Waited::Nothing), Ok(None)) => assert!(options.contains(WaitOptions::NO_HANG)),
            (Ok(Waited::Sleep), Ok(None)) => assert!(!options.contains(WaitOptions::NO_HANG)),
            (Err(error), Err(expected)) => assert_eq!(error, expected),
            (waited, expected) => panic!("{target:?}, {options:?}: {waited:?}, not {expected:?}"),
        }
    }

    fn use_stale_handle(&mut self) {
        let living = self.living();
        let Some((_, &gone)) = self.rng.pick(
            self.threads
                .iter()
                .filter(|(label, _)| !living.contains(label)),
        ) else {
            return;
        };
        let table = &mut self.table;
        let errors = [
            table.reserve_process(gone, Fork::new()).err(),
            table.begin_group_exit(gone, Exit::Code(0)).err(),
            table.finish_exit(gone, Exit::Code(0), |_| {}).err(),
            table.begin_exec(gone).err(),
            table.setsid(gone, 0, 0).err().map(Error::from),
            table
                .wait(gone, Target::Any, WaitOptions::EXITED, |_| {})
                .err(),
        ];
        assert_eq!(errors, [Some(Error::NotFound); 6]);
    }
}
