//! A table and the model side by side: making a call on the one, and comparing the two.

use std::collections::BTreeMap;
use std::sync::Arc;

use throng_task::*;
use throng_testkit::CountingAllocator;

use super::creation::Reservation;
use super::naive::{Model, Note, Numbers, Space, number_in};
use crate::host::{Dice, Labels};

/// Few enough that numbers wrap and run out.
pub const LIMIT: u32 = 24;

pub struct Pair<S: Strategy> {
    pub table: Table<Labels<S>>,
    pub model: Model,
    pub dice: Dice,
    pub new_ids: fn(Bounds) -> S,
    /// By label, stale ones too.
    pub threads: BTreeMap<usize, ThreadHandle>,
    pub processes: BTreeMap<usize, (ProcessHandle, Arc<CpuClock>)>,
    pub spaces: Vec<NamespaceHandle>,
    pub reservations: Vec<Reservation>,
    /// What the table has said since the last comparison.
    pub notes: Vec<Note>,
}

pub type Notify<'a, S> = &'a mut dyn FnMut(Event<'_, Labels<S>>);

fn note<S: Strategy>(event: Event<'_, Labels<S>>) -> Note {
    match event {
        Event::Changed {
            watcher,
            child,
            change,
            signal,
            ..
        } => Note::Changed(*watcher.data(), *child.data(), change, signal),
        Event::Exited { process, exit, .. } => Note::Exited(process.data().0, exit),
        Event::Reparented { child, .. } => Note::Reparented(child.data().0),
        Event::Orphaned { group, .. } => Note::Orphaned(*group.data()),
        Event::Doomed { process, .. } => Note::Doomed(process.data().0),
        Event::Detached { tracer, tracee, .. } => Note::Detached(*tracer.data(), *tracee.data()),
        Event::ExecReady { thread, .. } => Note::ExecReady(*thread.data()),
        _ => panic!("{event:?}"),
    }
}

impl<S: Strategy> Pair<S> {
    pub fn new(new_ids: fn(Bounds) -> S, seed: u64) -> Self {
        let new = |ration| {
            CountingAllocator::with_limit(ration, || {
                Table::new(new_ids(Bounds::new(1, LIMIT).unwrap()), 0, 0, 0)
            })
            .0
        };
        let table: Table<Labels<S>> = (0..)
            .map(new)
            .find(|made| !matches!(made, Err(Error::OutOfMemory)))
            .unwrap()
            .unwrap();
        let mut model = Model::default();
        model.groups.insert(0, (Numbers::new(), 0));
        model.sessions.insert(0, Numbers::new());
        model.spaces.push(Space::default());
        let (threads, processes, reservations, notes) = Default::default();
        let spaces = vec![table.root().handle()];
        Self {
            table,
            model,
            dice: Dice(seed),
            new_ids,
            threads,
            processes,
            spaces,
            reservations,
            notes,
        }
    }

    /// Makes a call that must not ask for memory.
    pub fn frugally<T>(
        &mut self,
        call: impl FnOnce(&mut Table<Labels<S>>, Notify<'_, S>) -> T,
    ) -> T {
        self.notes.reserve(1000);
        let (result, usage) = CountingAllocator::measure(|| {
            call(&mut self.table, &mut |event| self.notes.push(note(event)))
        });
        assert_eq!(usage.requests, 0);
        result
    }

    /// Makes a call with each of its requests for memory refused in turn, which must change nothing.
    pub fn despite_shortage<T>(
        &mut self,
        call: impl Fn(&mut Table<Labels<S>>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        for ration in 0.. {
            let (result, usage) = CountingAllocator::with_limit(ration, || call(&mut self.table));
            assert!(usage.allocated <= 64 << 10, "{usage:?}");
            assert_eq!(
                usage.requests > ration,
                matches!(result, Err(Error::OutOfMemory))
            );
            if usage.requests <= ration {
                return result;
            }
            self.compare();
        }
        unreachable!()
    }

    pub fn take(&mut self, remains: Remains<Labels<S>>) {
        let process = remains.process.map(|process| process.0);
        let labels = [
            ("thread", remains.thread),
            ("process", process),
            ("group", remains.group),
            ("session", remains.session),
            ("namespace", remains.namespace),
        ];
        self.notes.extend(
            labels
                .into_iter()
                .filter_map(|(kind, label)| Some(Note::Removed(kind, label?))),
        );
    }

    /// Every number that is held, for each holder.
    pub fn held(&self) -> impl Iterator<Item = (usize, u32)> {
        let threads = self.model.threads.values().map(|thread| &thread.numbers);
        let groups = self.model.groups.values().map(|group| &group.0);
        threads
            .chain(groups)
            .chain(self.model.sessions.values())
            .flatten()
            .copied()
    }

    pub fn space_exists(&self, space: usize) -> bool {
        let is_within = |inner| self.model.lineage(inner).contains(&space);
        !self.model.spaces[space].is_closed
            || self
                .model
                .spaces
                .iter()
                .any(|inner| inner.parent == Some(space) && !inner.is_released)
            || self.held().any(|(held, _)| held == space)
            || self
                .reservations
                .iter()
                .any(|reservation| is_within(reservation.space))
    }

    /// Everything that can be read of the table must be as in the model.
    pub fn compare(&mut self) {
        let sorted = |notes: &mut Vec<Note>| {
            notes.sort_by_cached_key(|note| format!("{note:?}"));
            std::mem::take(notes)
        };
        assert_eq!(
            sorted(&mut self.notes),
            sorted(&mut self.model.notes),
            "the table, then the model"
        );
        self.compare_threads();
        self.compare_processes();
        for (space, &handle) in self.spaces.iter().enumerate() {
            assert_eq!(
                self.table.namespace(handle).is_ok(),
                self.space_exists(space)
            );
            self.table
                .namespace(handle)
                .into_iter()
                .for_each(|view| self.compare_space(space, view));
        }
        assert_eq!(
            self.table.task_count(),
            self.model.threads.len() + self.reservations.len()
        );
        (0..3).for_each(|user| {
            assert_eq!(self.table.user_task_count(Uid(user)), self.user_tasks(user))
        });
    }

    pub fn user_tasks(&self, user: u32) -> usize {
        let users = self.model.threads.values().map(|thread| thread.user);
        users
            .chain(self.reservations.iter().map(|new| new.user))
            .filter(|&other| other == user)
            .count()
    }

    fn compare_threads(&self) {
        for (&label, &handle) in &self.threads {
            let (view, expected) = (
                self.table.thread(handle).ok(),
                self.model.threads.get(&label),
            );
            assert_eq!(view.map(|view| *view.data()), expected.map(|_| label));
            let Some((view, expected)) = view.zip(expected) else {
                continue;
            };
            assert_eq!(
                (view.state(), view.user().0, view.tid().0),
                (expected.state, expected.user, expected.numbers[0].1)
            );
            assert_eq!(
                view.tracer().map(|tracer| *tracer.data()),
                expected.tracer.map(|tracer| tracer.0)
            );
            assert!(
                view.children()
                    .map(|child| child.data().0)
                    .eq(self.model.children(label))
            );
            assert!(
                view.tracees()
                    .map(|tracee| *tracee.data())
                    .eq(self.model.tracees(label))
            );
            assert_eq!(view.process().threads_from(view.place()).next(), Some(view));
        }
    }

    fn compare_processes(&self) {
        let model = &self.model;
        for (&label, (handle, _)) in &self.processes {
            let (view, expected) = (
                self.table.process(*handle).ok(),
                model.processes.get(&label),
            );
            assert_eq!(view.map(|view| view.data().0), expected.map(|_| label));
            let Some((view, expected)) = view.zip(expected) else {
                continue;
            };
            assert!(
                view.threads()
                    .map(|thread| thread.data())
                    .eq(&expected.threads)
            );
            assert_eq!(
                (*view.leader().data(), view.leader().place()),
                (expected.leader, 0)
            );
            assert_eq!(
                view.parent().map(|parent| *parent.data()),
                expected.parent.map(|parent| parent.0)
            );
            assert_eq!(
                (view.exit(), view.exit_signal().unwrap_or(0)),
                (expected.exit, expected.exit_signal)
            );
            assert_eq!(
                (view.cpu().own, view.cpu().children),
                (expected.cpu, expected.children_cpu)
            );
            assert_eq!(
                (view.is_stopped(), view.has_execed()),
                (expected.is_stopped, expected.has_execed)
            );

            let (group, session) = (view.group(), model.session_of(label));
            assert_eq!(
                (*group.data(), *group.session().data()),
                (expected.group, session)
            );
            assert_eq!(
                view.is_session_leader(),
                model.sessions[&session] == model.threads[&expected.leader].numbers
            );
            assert_eq!(group.is_orphaned(), model.is_orphaned(expected.group));
            let members = || {
                model
                    .processes
                    .values()
                    .filter(|other| other.group == expected.group)
            };
            assert_eq!(
                group.has_stopped_member(),
                members().any(|member| member.is_stopped)
            );
            assert_eq!(group.members().count(), members().count());
            assert_eq!(
                group.session().groups().count(),
                model
                    .groups
                    .values()
                    .filter(|group| group.1 == session)
                    .count()
            );
        }
    }

    fn compare_space(&self, space: usize, view: Namespace<'_, Labels<S>>) {
        let (model, mut leaders) = (&self.model, Vec::new());
        for number in 0..=LIMIT {
            let thread = model.find_thread(space, number);
            assert_eq!(
                view.thread(Tid(number))
                    .ok()
                    .map(|found| (*found.data(), found.tid_in(view).0)),
                thread.zip(Some(number))
            );
            let group = view
                .group(Pid(number))
                .ok()
                .map(|found| (*found.data(), found.pgid_in(view).0));
            assert_eq!(group, model.find_group(space, number).zip(Some(number)));
            let session = model
                .sessions
                .iter()
                .find(|(_, numbers)| numbers.contains(&(space, number)));
            assert_eq!(
                view.session(Pid(number)).ok().map(Session::data),
                session.map(|session| session.0)
            );
            leaders.extend(thread.filter(|&thread| model.process_of(thread).leader == thread));
        }
        assert!(
            view.processes_from(Pid(0))
                .map(|process| *process.leader().data())
                .eq(leaders)
        );
        let seen = model
            .threads
            .values()
            .filter(|thread| number_in(&thread.numbers, space) != 0);
        assert_eq!(
            (view.thread_count(), view.has_ended()),
            (seen.count(), model.spaces[space].has_ended)
        );
        assert_eq!(
            view.init().map(|init| init.data().0),
            model.spaces[space].init
        );
    }
}
