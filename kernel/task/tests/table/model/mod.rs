//! Random calls on the table, with every strategy, held against a naive model after each.
//!
//! The steps of creation, exit and exec are interleaved at random, numbers wrap and run out, and
//! each request for memory is refused once. Calls that promise to need none are held to that.

mod creation;
mod naive;
mod pair;

use proptest::prelude::{any, proptest};
use throng_id::{Adaptive, HashProbe, LazySweep, Retry, SlotTable, Sweep};
use throng_task::*;

use naive::{Aim, Note, SIGCHLD, number_in};
use pair::{LIMIT, Pair};

const STEPS: usize = 500;

proptest! {
    #![proptest_config(throng_testkit::seeded!(24))]

    #[test]
    fn the_table_agrees_with_the_model(seed in any::<u64>()) {
        play(Bitmap::new, seed, 1);
    }

    #[test]
    fn it_does_so_with_every_other_strategy(strategy in 0..6, seed in any::<u64>()) {
        match strategy {
            0 => play(Retry::new, seed, 5),
            1 => play(Sweep::new, seed, 5),
            2 => play(LazySweep::new, seed, 5),
            3 => play(Adaptive::new, seed, 5),
            4 => play(HashProbe::new, seed, 5),
            _ => play(SlotTable::new, seed, 5),
        }
    }
}

/// Each call's result is still checked. `SCRIPTS=N` plays more.
#[test]
fn it_does_so_over_many_more_runs_compared_less_often() {
    (0..crate::host::scripts(300)).for_each(|seed| play(Bitmap::new, seed, 100));
}

fn play<S: Strategy>(new_ids: fn(Bounds) -> S, seed: u64, steps_between_comparisons: usize) {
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
        let Some(actor) = self.dice.pick(self.living()) else {
            return if self.dice.one_in(2) {
                self.reserve_parentless()
            } else {
                self.commit()
            };
        };
        let (process, record) = (self.model.owner(actor), self.model.process_of(actor));
        let is_victim = record.exit.or(self.model.threads[&actor].exit).is_some()
            || record.exec.is_some_and(|execer| execer != actor);
        // The root's init takes everything with it, so it stays until the end.
        let may_exit = self.model.spaces[0].init != Some(process) || is_victim;
        match self.dice.below(64) {
            0..=9 => self.reserve(actor),
            10..=20 => self.commit(),
            21 => self.abort(),
            22 if self.dice.one_in(3) => self.reserve_parentless(),
            22 => self.create_namespace(self.model.space_of(actor)),
            23 if self.dice.one_in(2) => self.close_namespace(),
            24..=28 => self.release(),
            29..=31 if may_exit => self.finish_exit(actor),
            32 if may_exit => match self.dice.below(3) {
                0 => self.begin_kill(process),
                1 => self.begin_thread_exit(actor),
                _ => self.begin_exit(actor),
            },
            33..=36 => self.setpgid(actor),
            37 => self.setsid(actor),
            38 => self.adjust(actor),
            39 => self.kill(actor),
            40 => self.begin_exec(actor),
            41..=43 => self.stop_or_continue(process),
            44..=47 => self.trace(actor),
            48 => self.charge(process),
            49 => self.use_stale_handle(),
            50..=55 if is_victim => self.finish_exit(actor),
            50..=55 if record.exec.is_some() || self.dice.one_in(9) => self.finish_exec(actor),
            _ => self.wait(actor),
        }
    }

    /// Ends every task. All data must have come back, and nothing be left.
    fn shut_down(&mut self) {
        while !self.reservations.is_empty() {
            self.abort();
        }
        for _ in 0..2000 {
            match self.dice.pick(self.living()) {
                Some(thread) if self.dice.one_in(2) => self.finish_exit(thread),
                None if self.model.threads.is_empty() => break,
                _ => self.release(),
            }
        }
        self.compare();
        self.spaces
            .iter()
            .for_each(|&space| _ = self.table.close_namespace(space));
        let released = std::iter::from_fn(|| self.table.release_next(|_| {})).count();
        assert_eq!(
            released + 1,
            self.model
                .spaces
                .iter()
                .filter(|space| !space.is_released)
                .count()
        );
        let empty = "Table { threads: 0, processes: 0, groups: 1, sessions: 1, namespaces: 1, numbers: 0, ties: 0, users: 0 }";
        assert_eq!(format!("{:?}", self.table), empty);
    }

    fn some_exit(&mut self) -> Exit {
        let value = self.dice.below(3) as u8;
        self.dice
            .pick([Exit::Code(value), Exit::Killed(value), Exit::Dumped(value)])
            .unwrap()
    }

    fn begin_exit(&mut self, actor: usize) {
        let (handle, exit) = (self.threads[&actor], self.some_exit());
        let expected = self.model.begin_exit(actor, exit);
        assert!(self.frugally(|table, _| {
            table
                .begin_exit(handle, exit)
                .unwrap()
                .map(Thread::data)
                .eq(&expected)
        }));
    }

    fn begin_kill(&mut self, process: usize) {
        let (handle, exit) = (self.processes[&process].0, self.some_exit());
        let expected = self.model.begin_kill(process, exit);
        assert!(self.frugally(|table, _| {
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
            .then(|| self.model.leave(actor, exit))
            .ok_or(Error::Invalid);
        let begun = self.frugally(|table, _| table.begin_thread_exit(handle, exit));
        assert_eq!(begun.map(|leaving| leaving.is_last), expected);
    }

    fn finish_exit(&mut self, actor: usize) {
        let (handle, exit) = (self.threads[&actor], self.some_exit());
        self.frugally(|table, notify| table.finish_exit(handle, exit, notify))
            .unwrap();
        self.model.finish_exit(actor, exit);
    }

    fn release(&mut self) {
        let Some(remains) = self.frugally(|table, notify| table.release_next(notify)) else {
            return assert!(
                self.model
                    .threads
                    .values()
                    .all(|thread| thread.state != ThreadState::Dead)
            );
        };
        if let Some(space) = remains.namespace {
            assert!(!self.space_exists(space) && !self.model.spaces[space].is_released);
            self.model.spaces[space].is_released = true;
            return;
        }
        let thread = remains.thread.unwrap();
        assert_eq!(self.model.threads[&thread].state, ThreadState::Dead);
        self.take(remains);
        self.model.release(thread);
    }

    fn begin_exec(&mut self, actor: usize) {
        let (handle, victims) = (self.threads[&actor], self.model.victims(actor));
        let begun =
            self.frugally(|table, _| Ok(table.begin_exec(handle)?.map(Thread::data).eq(&victims)));
        assert_eq!(begun, self.model.check_creator(actor).map(|()| true));
        if begun.is_ok() {
            self.model.p(self.model.owner(actor)).exec = Some(actor);
        }
    }

    fn finish_exec(&mut self, actor: usize) {
        let handle = self.threads[&actor];
        let finished = self.frugally(|table, notify| table.finish_exec(handle, notify));
        assert_eq!(
            finished.map(|remains| self.take(remains)),
            self.model.finish_exec(actor)
        );
    }

    /// Often that of a child or of a group, or else any.
    fn some_number(&mut self, actor: usize) -> u32 {
        let (model, space) = (&self.model, self.model.space_of(actor));
        let children = model
            .children(actor)
            .into_iter()
            .map(|child| &model.threads[&model.processes[&child].leader].numbers);
        let numbers = match self.dice.below(5) {
            0 => return 0,
            1 => return self.dice.below(LIMIT as usize) as u32,
            2 => self.dice.pick(model.groups.values().map(|group| &group.0)),
            _ => self.dice.pick(children),
        };
        numbers.map_or(0, |numbers| number_in(numbers, space))
    }

    fn setpgid(&mut self, actor: usize) {
        let (pid, pgid) = (self.some_number(actor), self.some_number(actor));
        let (handle, label) = (self.threads[&actor], self.model.fresh());
        let moved =
            self.despite_shortage(|table| Ok(table.setpgid(handle, Pid(pid), Pid(pgid), label)?));
        if let Ok(moved) = &moved {
            let is_founded = self.table.group(moved.group).unwrap().data() == &label;
            assert_eq!(moved.unused, (!is_founded).then_some(label));
        }
        assert_eq!(
            moved.map(|moved| self.take(moved.remains)),
            self.model.setpgid(actor, pid, pgid, label)
        );
    }

    fn setsid(&mut self, actor: usize) {
        let (handle, label) = (self.threads[&actor], self.model.fresh());
        let moved = self.despite_shortage(|table| Ok(table.setsid(handle, label, label)?));
        assert_eq!(
            moved.map(|moved| self.take(moved.remains)),
            self.model.setsid(actor, label)
        );
    }

    fn adjust(&mut self, actor: usize) {
        let (thread, label) = (self.threads[&actor], self.model.owner(actor));
        let (process, is_on, user) = (
            self.processes[&label].0,
            !self.dice.one_in(3),
            self.dice.below(3) as u32,
        );
        match self.dice.below(6) {
            0 | 1 => {
                self.table.set_subreaper(process, is_on).unwrap();
                self.model.p(label).is_subreaper = is_on;
            }
            2 => {
                self.table.set_auto_reap(process, is_on).unwrap();
                self.model.p(label).auto_reaps = is_on;
            }
            3 => self.table.set_task_limit(10 + self.dice.below(40)),
            _ => {
                self.despite_shortage(|table| table.set_user(thread, Uid(user)))
                    .unwrap();
                self.model.t(actor).user = user;
            }
        }
    }

    fn charge(&mut self, process: usize) {
        let [user, system] = [(); 2].map(|()| Ticks(self.dice.below(1000) as u64));
        self.processes[&process].1.charge_user(user);
        self.processes[&process].1.charge_system(system);
        self.model.p(process).cpu.user.0 += user.0;
        self.model.p(process).cpu.system.0 += system.0;
    }

    fn stop_or_continue(&mut self, process: usize) {
        let (handle, is_stop) = (self.processes[&process].0, self.dice.one_in(2));
        let done = self.frugally(|table, notify| {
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
        let label = self.dice.pick(self.model.threads.keys().copied()).unwrap();
        let (tracer, tracee, record) = (
            self.threads[&actor],
            self.threads[&label],
            self.model.threads[&label].clone(),
        );
        let is_living = record.state == ThreadState::Living;
        let traced = record.tracer.map(drop).ok_or(Error::NotFound);
        let trappable = traced.and(is_living.then_some(()).ok_or(Error::NotFound));
        match self.dice.below(8) {
            0..=2 => {
                let is_allowed = is_living
                    && record.tracer.is_none()
                    && record.process != self.model.owner(actor);
                let attached = self.despite_shortage(|table| table.attach(tracer, tracee));
                assert_eq!(
                    attached,
                    is_allowed.then_some(()).ok_or(Error::NotPermitted)
                );
                if is_allowed {
                    self.model.t(label).tracer = Some((actor, self.model.fresh()));
                }
            }
            3 => {
                assert_eq!(
                    self.frugally(|table, notify| table.detach(tracee, notify)),
                    traced
                );
                traced.into_iter().for_each(|()| self.model.detach(label));
            }
            4 => {
                assert_eq!(self.frugally(|table, _| table.untrap(tracee)), trappable);
                self.model.t(label).trap = None;
            }
            _ => {
                assert_eq!(
                    self.frugally(|table, notify| table.trap(tracee, 0x405, notify)),
                    trappable
                );
                if let (Ok(()), Some((tracer, _))) = (trappable, record.tracer) {
                    self.model.t(label).trap = Some(0x405);
                    self.model.notes.push(Note::Changed(
                        tracer,
                        label,
                        Change::Trapped(0x405),
                        Some(SIGCHLD),
                    ));
                }
            }
        }
    }

    fn some_target(&mut self, actor: usize) -> (Target, Option<Aim>) {
        let (number, model, space) = (
            self.some_number(actor),
            &self.model,
            self.model.space_of(actor),
        );
        match self.dice.below(8) {
            0 => (
                Target::Pid(Pid(number)),
                model.find_thread(space, number).map(Aim::Thread),
            ),
            1 => (
                Target::Group(Pid(number)),
                model.find_group(space, number).map(Aim::Group),
            ),
            2 => (
                Target::OwnGroup,
                Some(Aim::Group(model.process_of(actor).group)),
            ),
            3 => {
                let label = self.dice.pick(self.processes.keys().rev().take(8)).unwrap();
                (
                    Target::Process(self.processes[label].0),
                    model
                        .processes
                        .get(label)
                        .map(|found| Aim::Thread(found.leader)),
                )
            }
            _ => (Target::Any, Some(Aim::Any)),
        }
    }

    fn kill(&mut self, actor: usize) {
        let ((target, aim), model) = (self.some_target(actor), &self.model);
        let number =
            |thread: usize| number_in(&model.threads[&thread].numbers, model.space_of(actor));
        let is_hit = |(&label, process): (&usize, &naive::Process)| match aim? {
            Aim::Any => {
                (number(process.leader) > 1 && label != model.owner(actor)).then_some(label)
            }
            Aim::Thread(thread) => (model.owner(thread) == label).then_some(label),
            Aim::Group(group) => (process.group == group).then_some(label),
        };
        let expected = match (
            aim,
            model
                .processes
                .iter()
                .filter_map(is_hit)
                .collect::<Vec<_>>(),
        ) {
            (Some(Aim::Thread(thread)), _) if number(thread) == 0 => Err(Error::Invalid),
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
        let (mut options, (target, aim)) = (self.dice.wait_options(), self.some_target(actor));
        options.set(WaitOptions::NO_HANG, self.dice.one_in(2));
        let expected = aim
            .ok_or(Error::NoChild)
            .and_then(|aim| self.model.find_news(actor, aim, options));
        let handle = self.threads[&actor];
        match (
            self.frugally(|table, notify| table.wait(handle, target, options, notify)),
            expected,
        ) {
            (Ok(Waited::Found(report)), Ok(Some((label, change)))) => {
                let (thread, process) = (&self.model.threads[&label], self.model.process_of(label));
                let pid = Pid(number_in(&thread.numbers, self.model.space_of(actor)));
                assert_eq!(
                    (report.thread, report.change, report.pid),
                    (self.threads[&label], change, pid)
                );
                assert_eq!(
                    (report.user.0, report.cpu.own, report.cpu.children),
                    (thread.user, process.cpu, process.children_cpu)
                );
                self.take(report.remains);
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
        let Some((_, &gone)) = self.dice.pick(
            self.threads
                .iter()
                .filter(|(label, _)| !living.contains(label)),
        ) else {
            return;
        };
        let table = &mut self.table;
        let errors = [
            table.reserve_process(gone, Fork::new()).err(),
            table.begin_exit(gone, Exit::Code(0)).err(),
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
