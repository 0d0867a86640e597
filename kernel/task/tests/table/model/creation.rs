//! The steps that reserve, commit and abort, and that make and close namespaces.

use std::collections::BTreeSet;
use std::sync::Arc;

use throng_task::*;

use super::naive::{self, NamespaceState, Numbers, SIGCHLD};
use super::pair::{LIMIT, Pair};

pub struct Reservation {
    new: New,
    creator: Option<usize>,
    exit_signal: u8,
    clone_parent: bool,
    pub ns: usize,
    pub user: u32,
}

enum New {
    Thread(NewThread),
    Process(NewProcess),
}

impl<S: Strategy> Pair<S> {
    /// The error that allocating a PID in this namespace should give, if any.
    fn check_pid_allocation(&self, target: usize) -> Result<(), Error> {
        for ns in self.model.ancestors(target) {
            let reserved = self
                .reservations
                .iter()
                .filter(|new| self.model.ancestors(new.ns).contains(&ns))
                .count();
            let pids_in_use: BTreeSet<_> = self.pids_in_use().filter(|pid| pid.0 == ns).collect();
            match self.model.namespaces[ns] {
                NamespaceState {
                    has_ended: true, ..
                } => return Err(Error::NamespaceEnded),
                NamespaceState { init: None, .. } if reserved > 0 => return Err(Error::NotYet),
                _ if pids_in_use.len() + reserved == LIMIT as usize - 1 => {
                    return Err(Error::OutOfNumbers);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check_task_limit(&self) -> Result<(), Error> {
        let tasks = self.model.threads.len() + self.reservations.len();
        if tasks >= self.table.task_limit() {
            Err(Error::TaskLimit)
        } else {
            Ok(())
        }
    }

    pub fn reserve_parentless(&mut self) {
        let (user, expected) = (
            self.rng.below(3) as u32,
            self.check_task_limit().and(self.check_pid_allocation(0)),
        );
        let new = self
            .with_failing_allocations(|table| table.reserve_parentless(Uid(user)))
            .map(New::Process);
        assert_eq!(new.as_ref().err(), expected.err().as_ref());
        let reservation = |new| Reservation {
            new,
            creator: None,
            exit_signal: SIGCHLD,
            clone_parent: false,
            ns: 0,
            user,
        };
        self.reservations.extend(new.map(reservation));
    }

    pub fn reserve(&mut self, creator: usize) {
        let (own, user) = (
            self.model.namespace_of(creator),
            self.model.threads[&creator].user,
        );
        let is_thread = self.rng.one_in(3);
        let clone_parent = !is_thread && self.rng.one_in(6);
        let recent = self.namespaces.len().saturating_sub(1 + self.rng.below(3));
        let ns = if !is_thread && self.rng.one_in(4) {
            recent
        } else {
            own
        };
        let exit_signal = self.rng.pick([0, 10, SIGCHLD, SIGCHLD, SIGCHLD]).unwrap();
        let limit = self.rng.one_in(6).then(|| self.rng.below(12) as u64);

        let process = self.model.process_label(creator);
        let cannot_clone_parent = self.model.namespaces[own].init == Some(process)
            || self.model.parent_process(process).is_none();
        let error_if = |applies, error| if applies { Err(error) } else { Ok(()) };
        let expected = (self.model.check_creator(creator))
            .and(error_if(!self.namespace_exists(ns), Error::NotFound))
            .and(error_if(
                !self.model.ancestors(ns).contains(&own) || (clone_parent && cannot_clone_parent),
                Error::Invalid,
            ))
            .and(error_if(
                limit.is_some_and(|limit| self.user_tasks(user) as u64 >= limit),
                Error::UserLimit,
            ))
            .and(self.check_task_limit())
            .and(self.check_pid_allocation(ns));

        let fork = Fork::new()
            .exit_signal(exit_signal)
            .in_namespace(self.namespaces[ns])
            .user_limit(limit);
        let (fork, handle) = (
            if clone_parent {
                fork.clone_parent()
            } else {
                fork
            },
            self.threads[&creator],
        );
        let new = self.with_failing_allocations(|table| match is_thread {
            true => table.reserve_thread(handle, limit).map(New::Thread),
            false => table.reserve_process(handle, fork).map(New::Process),
        });
        assert_eq!(new.as_ref().err(), expected.err().as_ref());
        let reservation = |new| Reservation {
            new,
            creator: Some(creator),
            exit_signal,
            clone_parent,
            ns,
            user,
        };
        self.reservations.extend(new.map(reservation));
    }

    pub fn abort(&mut self) {
        if let Some(index) = self.rng.pick(0..self.reservations.len()) {
            let new = self.reservations.swap_remove(index).new;
            self.without_allocating(|table, _| match new {
                New::Thread(new) => table.abort_thread(new),
                New::Process(new) => table.abort_process(new),
            });
        }
    }

    pub fn commit(&mut self) {
        let Some(index) = self.rng.pick(0..self.reservations.len()) else {
            return;
        };
        let Reservation {
            new,
            creator,
            exit_signal,
            clone_parent,
            ns,
            user,
        } = self.reservations.swap_remove(index);
        let ancestors = self.model.ancestors(ns);
        let has_ended = ancestors
            .iter()
            .any(|&ns| self.model.namespaces[ns].has_ended);
        let expected = creator.map_or(Ok(()), |creator| self.model.check_creator(creator));
        let expected = expected.and(if has_ended {
            Err(Error::NamespaceEnded)
        } else {
            Ok(())
        });

        let (label, clock) = (self.model.new_label(), Arc::<CpuClock>::default());
        let (reserved_ids, new_process) = match &new {
            New::Thread(new) => ((new.handle(), new.tid(), new.global_tid()), None),
            New::Process(new) => (
                (
                    new.leader().handle(),
                    Tid(new.pid().0),
                    new.leader().global_tid(),
                ),
                Some(new.handle()),
            ),
        };
        assert!(
            self.table.thread(reserved_ids.0).is_err(),
            "a reservation can be seen"
        );
        let committed = self.without_allocating(|table, _| match new {
            New::Thread(new) => table
                .commit_thread(new, label)
                .map_err(|refused| (refused.error, refused.data)),
            New::Process(new) => table
                .commit_process(new, label, (label, clock.clone()))
                .map_err(|refused| (refused.error, refused.data.1.0)),
        });
        assert_eq!(
            committed,
            expected
                .map(|()| reserved_ids.0)
                .map_err(|error| (error, label))
        );
        let Ok(view) = self.table.thread(reserved_ids.0) else {
            return;
        };

        let number_in = |&ns: &usize| {
            (
                ns,
                view.tid_in(self.table.namespace(self.namespaces[ns]).unwrap())
                    .0,
            )
        };
        let numbers: Numbers = ancestors.iter().map(number_in).collect();
        assert_eq!(
            (view.tid(), view.tid_in(self.table.root())),
            (reserved_ids.1, reserved_ids.2)
        );
        assert!(
            !self.pids_in_use().any(|pid| numbers.contains(&pid)),
            "{numbers:?} is in use"
        );
        self.threads.insert(label, reserved_ids.0);
        self.processes
            .extend(new_process.map(|handle| (label, (handle, clock))));

        let model = &mut self.model;
        let process = if new_process.is_some() {
            label
        } else {
            model.process_label(creator.unwrap())
        };
        if new_process.is_some() {
            let creator_process = creator
                .map(|creator| model.process_of(creator).clone())
                .unwrap_or_default();
            let mut record = naive::Process {
                leader: label,
                group: creator_process.group,
                exit_signal,
                ..Default::default()
            };
            record.parent = creator.zip(Some(label));
            if clone_parent {
                record.parent = creator_process.parent.map(|(parent, _)| (parent, label));
                (record.exit_signal, record.parent_has_execed) = (
                    creator_process.exit_signal,
                    creator_process.parent_has_execed,
                );
            }
            model.processes.insert(label, record);
            if *model.namespaces[ns].init.get_or_insert(label) == label {
                assert_eq!(
                    numbers[0].1, 1,
                    "an init is number 1, whatever failed before"
                );
            }
        }
        model.process_mut(process).threads.push(label);
        let state = ThreadState::Living;
        model.threads.insert(
            label,
            naive::Thread {
                process,
                numbers,
                state,
                user,
                exit: None,
                trap: None,
                tracer: None,
            },
        );
    }

    pub fn create_namespace(&mut self, parent: usize) {
        let (handle, new_ids, label) =
            (self.namespaces[parent], self.new_ids, self.namespaces.len());
        let bounds = Bounds::new(1, LIMIT).unwrap();
        let made = self.with_failing_allocations(|table| {
            Ok(table.create_namespace(handle, new_ids(bounds), label)?)
        });
        self.namespaces.push(made.unwrap());
        self.model.namespaces.push(NamespaceState {
            parent: Some(parent),
            ..NamespaceState::default()
        });
    }

    pub fn close_namespace(&mut self) {
        let ns = self.rng.below(self.namespaces.len());
        let expected = match self.model.namespaces[ns] {
            _ if !self.namespace_exists(ns) => Err(Error::NotFound),
            NamespaceState { parent: None, .. }
            | NamespaceState {
                is_closed: true, ..
            } => Err(Error::Invalid),
            _ => Ok(()),
        };
        let handle = self.namespaces[ns];
        assert_eq!(
            self.without_allocating(|table, _| table.close_namespace(handle)),
            expected
        );
        self.model.namespaces[ns].is_closed |= expected.is_ok();
    }
}
