//! The steps that reserve, commit and abort, and that make and close namespaces.

use std::collections::BTreeSet;
use std::sync::Arc;

use throng_task::*;

use super::naive::{self, Numbers, SIGCHLD, Space};
use super::pair::{LIMIT, Pair};

pub struct Reservation {
    new: New,
    creator: Option<usize>,
    exit_signal: u8,
    is_sibling: bool,
    pub space: usize,
    pub user: u32,
}

enum New {
    Thread(NewThread),
    Process(NewProcess),
}

impl<S: Strategy> Pair<S> {
    /// Why no task can have a number in a namespace, if none can.
    fn check_numbers(&self, target: usize) -> Result<(), Error> {
        for space in self.model.lineage(target) {
            let reserved = self
                .reservations
                .iter()
                .filter(|new| self.model.lineage(new.space).contains(&space))
                .count();
            let held: BTreeSet<_> = self.held().filter(|held| held.0 == space).collect();
            match self.model.spaces[space] {
                Space {
                    has_ended: true, ..
                } => return Err(Error::NamespaceEnded),
                Space { init: None, .. } if reserved > 0 => return Err(Error::NotYet),
                _ if held.len() + reserved == LIMIT as usize - 1 => {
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
            self.dice.below(3) as u32,
            self.check_task_limit().and(self.check_numbers(0)),
        );
        let new = self
            .despite_shortage(|table| table.reserve_parentless(Uid(user)))
            .map(New::Process);
        assert_eq!(new.as_ref().err(), expected.err().as_ref());
        let reservation = |new| Reservation {
            new,
            creator: None,
            exit_signal: SIGCHLD,
            is_sibling: false,
            space: 0,
            user,
        };
        self.reservations.extend(new.map(reservation));
    }

    pub fn reserve(&mut self, creator: usize) {
        let (own, user) = (
            self.model.space_of(creator),
            self.model.threads[&creator].user,
        );
        let is_thread = self.dice.one_in(3);
        let is_sibling = !is_thread && self.dice.one_in(6);
        let recent = self.spaces.len().saturating_sub(1 + self.dice.below(3));
        let space = if !is_thread && self.dice.one_in(4) {
            recent
        } else {
            own
        };
        let exit_signal = self.dice.pick([0, 10, SIGCHLD, SIGCHLD, SIGCHLD]).unwrap();
        let limit = self.dice.one_in(6).then(|| self.dice.below(12) as u64);

        let process = self.model.owner(creator);
        let has_no_siblings = self.model.spaces[own].init == Some(process)
            || self.model.parent_process(process).is_none();
        let fault = |is_so, error| if is_so { Err(error) } else { Ok(()) };
        let expected = (self.model.check_creator(creator))
            .and(fault(!self.space_exists(space), Error::NotFound))
            .and(fault(
                !self.model.lineage(space).contains(&own) || (is_sibling && has_no_siblings),
                Error::Invalid,
            ))
            .and(fault(
                limit.is_some_and(|limit| self.user_tasks(user) as u64 >= limit),
                Error::UserLimit,
            ))
            .and(self.check_task_limit())
            .and(self.check_numbers(space));

        let fork = Fork::new()
            .exit_signal(exit_signal)
            .in_namespace(self.spaces[space])
            .user_limit(limit);
        let (fork, handle) = (
            if is_sibling {
                fork.clone_parent()
            } else {
                fork
            },
            self.threads[&creator],
        );
        let new = self.despite_shortage(|table| match is_thread {
            true => table.reserve_thread(handle, limit).map(New::Thread),
            false => table.reserve_process(handle, fork).map(New::Process),
        });
        assert_eq!(new.as_ref().err(), expected.err().as_ref());
        let reservation = |new| Reservation {
            new,
            creator: Some(creator),
            exit_signal,
            is_sibling,
            space,
            user,
        };
        self.reservations.extend(new.map(reservation));
    }

    pub fn abort(&mut self) {
        if let Some(index) = self.dice.pick(0..self.reservations.len()) {
            let new = self.reservations.swap_remove(index).new;
            self.frugally(|table, _| match new {
                New::Thread(new) => table.abort_thread(new),
                New::Process(new) => table.abort_process(new),
            });
        }
    }

    pub fn commit(&mut self) {
        let Some(index) = self.dice.pick(0..self.reservations.len()) else {
            return;
        };
        let Reservation {
            new,
            creator,
            exit_signal,
            is_sibling,
            space,
            user,
        } = self.reservations.swap_remove(index);
        let lineage = self.model.lineage(space);
        let has_ended = lineage
            .iter()
            .any(|&space| self.model.spaces[space].has_ended);
        let expected = creator.map_or(Ok(()), |creator| self.model.check_creator(creator));
        let expected = expected.and(if has_ended {
            Err(Error::NamespaceEnded)
        } else {
            Ok(())
        });

        let (label, clock) = (self.model.fresh(), Arc::<CpuClock>::default());
        let (promised, new_process) = match &new {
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
            self.table.thread(promised.0).is_err(),
            "a reservation can be seen"
        );
        let committed = self.frugally(|table, _| match new {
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
                .map(|()| promised.0)
                .map_err(|error| (error, label))
        );
        let Ok(view) = self.table.thread(promised.0) else {
            return;
        };

        let number_in = |&space: &usize| {
            (
                space,
                view.tid_in(self.table.namespace(self.spaces[space]).unwrap())
                    .0,
            )
        };
        let numbers: Numbers = lineage.iter().map(number_in).collect();
        assert_eq!(
            (view.tid(), view.tid_in(self.table.root())),
            (promised.1, promised.2)
        );
        assert!(
            !self.held().any(|held| numbers.contains(&held)),
            "{numbers:?} is held"
        );
        self.threads.insert(label, promised.0);
        self.processes
            .extend(new_process.map(|handle| (label, (handle, clock))));

        let model = &mut self.model;
        let process = if new_process.is_some() {
            label
        } else {
            model.owner(creator.unwrap())
        };
        if new_process.is_some() {
            let maker = creator
                .map(|creator| model.process_of(creator).clone())
                .unwrap_or_default();
            let mut record = naive::Process {
                leader: label,
                group: maker.group,
                exit_signal,
                ..Default::default()
            };
            record.parent = creator.zip(Some(label));
            if is_sibling {
                record.parent = maker.parent.map(|(parent, _)| (parent, label));
                (record.exit_signal, record.parent_has_execed) =
                    (maker.exit_signal, maker.parent_has_execed);
            }
            model.processes.insert(label, record);
            if *model.spaces[space].init.get_or_insert(label) == label {
                assert_eq!(
                    numbers[0].1, 1,
                    "an init is number 1, whatever failed before"
                );
            }
        }
        model.p(process).threads.push(label);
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
        let (handle, new_ids, label) = (self.spaces[parent], self.new_ids, self.spaces.len());
        let bounds = Bounds::new(1, LIMIT).unwrap();
        let made = self.despite_shortage(|table| {
            Ok(table.create_namespace(handle, new_ids(bounds), label)?)
        });
        self.spaces.push(made.unwrap());
        self.model.spaces.push(Space {
            parent: Some(parent),
            ..Space::default()
        });
    }

    pub fn close_namespace(&mut self) {
        let space = self.dice.below(self.spaces.len());
        let expected = match self.model.spaces[space] {
            _ if !self.space_exists(space) => Err(Error::NotFound),
            Space { parent: None, .. }
            | Space {
                is_closed: true, ..
            } => Err(Error::Invalid),
            _ => Ok(()),
        };
        let handle = self.spaces[space];
        assert_eq!(
            self.frugally(|table, _| table.close_namespace(handle)),
            expected
        );
        self.model.spaces[space].is_closed |= expected.is_ok();
    }
}
