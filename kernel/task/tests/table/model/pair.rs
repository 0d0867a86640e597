//! A table and the model side by side: making a call on the table, and comparing the two.

use std::collections::BTreeMap;
use std::sync::Arc;

use throng_task::*;
use throng_testkit::CountingAllocator;

use super::creation::Reservation;
use super::naive::{LogEntry, Model, NamespaceState, Numbers, number_in};
use crate::host::{LabelHost, Rng};

/// The `pid_max` of every namespace, low enough that PIDs wrap and run out.
pub const LIMIT: u32 = 24;

pub struct Pair<S: Strategy> {
    pub table: Table<LabelHost<S>>,
    pub model: Model,
    pub rng: Rng,
    /// Creates the PID allocator for a new namespace.
    pub new_ids: fn(Bounds) -> S,
    /// Every handle that was issued, including stale ones, by the object's label.
    pub threads: BTreeMap<usize, ThreadHandle>,
    pub processes: BTreeMap<usize, (ProcessHandle, Arc<CpuClock>)>,
    pub namespaces: Vec<NamespaceHandle>,
    pub reservations: Vec<Reservation>,
    /// The events and data that the table has produced since the last comparison.
    pub log: Vec<LogEntry>,
}

pub type Notify<'a, S> = &'a mut dyn FnMut(Event<'_, LabelHost<S>>);

fn log_entry<S: Strategy>(event: Event<'_, LabelHost<S>>) -> LogEntry {
    match event {
        Event::Changed {
            watcher,
            child,
            change,
            signal,
            ..
        } => LogEntry::Changed(*watcher.data(), *child.data(), change, signal),
        Event::Exited { process, exit, .. } => LogEntry::Exited(process.data().0, exit),
        Event::Reparented { child, .. } => LogEntry::Reparented(child.data().0),
        Event::Orphaned { group, .. } => LogEntry::Orphaned(*group.data()),
        Event::Doomed { process, .. } => LogEntry::Doomed(process.data().0),
        Event::Detached { tracer, tracee, .. } => {
            LogEntry::Detached(*tracer.data(), *tracee.data())
        }
        Event::ExecReady { thread, .. } => LogEntry::ExecReady(*thread.data()),
        _ => panic!("{event:?}"),
    }
}

impl<S: Strategy> Pair<S> {
    pub fn new(new_ids: fn(Bounds) -> S, seed: u64) -> Self {
        let new = |allowed| {
            CountingAllocator::with_limit(allowed, || {
                Table::new(new_ids(Bounds::new(1, LIMIT).unwrap()), 0, 0, 0)
            })
            .0
        };
        let table: Table<LabelHost<S>> = (0..)
            .map(new)
            .find(|made| !matches!(made, Err(Error::OutOfMemory)))
            .unwrap()
            .unwrap();
        let mut model = Model::default();
        model.groups.insert(0, (Numbers::new(), 0));
        model.sessions.insert(0, Numbers::new());
        model.namespaces.push(NamespaceState::default());
        let (threads, processes, reservations, log) = Default::default();
        let namespaces = vec![table.root().handle()];
        Self {
            table,
            model,
            rng: Rng(seed),
            new_ids,
            threads,
            processes,
            namespaces,
            reservations,
            log,
        }
    }

    /// Makes a call that must not allocate.
    pub fn without_allocating<T>(
        &mut self,
        call: impl FnOnce(&mut Table<LabelHost<S>>, Notify<'_, S>) -> T,
    ) -> T {
        self.log.reserve(1000);
        let (result, usage) = CountingAllocator::measure(|| {
            call(&mut self.table, &mut |event| {
                self.log.push(log_entry(event))
            })
        });
        assert_eq!(usage.requests, 0);
        result
    }

    /// Repeats a call, failing each of its allocations in turn. A failed call must change nothing.
    pub fn with_failing_allocations<T>(
        &mut self,
        call: impl Fn(&mut Table<LabelHost<S>>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        for allowed in 0.. {
            let (result, usage) = CountingAllocator::with_limit(allowed, || call(&mut self.table));
            assert!(usage.allocated <= 64 << 10, "{usage:?}");
            assert_eq!(
                usage.requests > allowed,
                matches!(result, Err(Error::OutOfMemory))
            );
            if usage.requests <= allowed {
                return result;
            }
            self.compare();
        }
        unreachable!()
    }

    pub fn log_removed(&mut self, removed: Removed<LabelHost<S>>) {
        let process = removed.process.map(|process| process.0);
        let labels = [
            ("thread", removed.thread),
            ("process", process),
            ("group", removed.group),
            ("session", removed.session),
            ("namespace", removed.namespace),
        ];
        self.log.extend(
            labels
                .into_iter()
                .filter_map(|(kind, label)| Some(LogEntry::Removed(kind, label?))),
        );
    }

    /// Every PID in use, once for each thread, group or session that uses it.
    pub fn pids_in_use(&self) -> impl Iterator<Item = (usize, u32)> {
        let threads = self.model.threads.values().map(|thread| &thread.numbers);
        let groups = self.model.groups.values().map(|group| &group.0);
        threads
            .chain(groups)
            .chain(self.model.sessions.values())
            .flatten()
            .copied()
    }

    pub fn namespace_exists(&self, ns: usize) -> bool {
        let is_within = |inner| self.model.ancestors(inner).contains(&ns);
        !self.model.namespaces[ns].is_closed
            || self
                .model
                .namespaces
                .iter()
                .any(|inner| inner.parent == Some(ns) && !inner.is_released)
            || self.pids_in_use().any(|(other, _)| other == ns)
            || self
                .reservations
                .iter()
                .any(|reservation| is_within(reservation.ns))
    }

    /// Everything that can be read of the table must be as in the model.
    pub fn compare(&mut self) {
        let sorted = |log: &mut Vec<LogEntry>| {
            log.sort_by_cached_key(|log_entry| format!("{log_entry:?}"));
            std::mem::take(log)
        };
        assert_eq!(
            sorted(&mut self.log),
            sorted(&mut self.model.log),
            "the table, then the model"
        );
        self.compare_threads();
        self.compare_processes();
        for (ns, &handle) in self.namespaces.iter().enumerate() {
            assert_eq!(
                self.table.namespace(handle).is_ok(),
                self.namespace_exists(ns)
            );
            self.table
                .namespace(handle)
                .into_iter()
                .for_each(|view| self.compare_namespace(ns, view));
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
            assert_eq!(
                view.process().threads_from(view.sequence()).next(),
                Some(view)
            );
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
                (*view.leader().data(), view.leader().sequence()),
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

    fn compare_namespace(&self, ns: usize, view: Namespace<'_, LabelHost<S>>) {
        let (model, mut leaders) = (&self.model, Vec::new());
        for number in 0..=LIMIT {
            let thread = model.find_thread(ns, number);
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
            assert_eq!(group, model.find_group(ns, number).zip(Some(number)));
            let session = model
                .sessions
                .iter()
                .find(|(_, numbers)| numbers.contains(&(ns, number)));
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
            .filter(|thread| number_in(&thread.numbers, ns) != 0);
        assert_eq!(
            (view.thread_count(), view.has_ended()),
            (seen.count(), model.namespaces[ns].has_ended)
        );
        assert_eq!(
            view.init().map(|init| init.data().0),
            model.namespaces[ns].init
        );
    }
}
