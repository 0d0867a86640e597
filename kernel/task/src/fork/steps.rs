//! What reserving, committing and aborting do to the records.

use super::{Fork, NewProcess, NewThread};
use crate::records::{
    Init, NamespaceRecord, ProcessRecord, Records, TaskRef, ThreadRecord, Upid, UserRecord,
};
use crate::store::{Ix, Pack, Record, Vacancy};
use crate::supply::Supply;
use crate::{Error, Pid, ProcessHandle, ThreadHandle, ThreadState, Uid};

impl TaskRef<'_> {
    /// Checks a thread that is about to clone or exec. Neither is allowed once the thread or its process is
    /// exiting, or during an exec.
    #[inline(always)]
    pub(crate) fn check_not_exiting_or_execing(self) -> Result<(), Error> {
        let Self { thread, process } = self;
        match process.exit.get().is_some() || process.exec.is_some() || thread.exit.get().is_some()
        {
            true => Err(Error::Dying),
            false => Ok(()),
        }
    }
}

/// A reservation that can be committed.
#[derive(Clone, Copy)]
pub(crate) struct Checked<'r> {
    thread: &'r ThreadRecord,
    upid: &'r Upid,
    pub namespace: &'r NamespaceRecord,
    creator: Option<TaskRef<'r>>,
}

/// What a reservation is for.
struct Plan<'r, 'p> {
    creator: Option<TaskRef<'r>>,
    namespace: &'r NamespaceRecord,
    user: &'r UserRecord,
    user_limit: Option<u64>,
    is_process: bool,
    chosen: &'p [Pid],
}

impl Records {
    pub(crate) fn reserve_parentless<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        user: Uid,
        sigchld: u8,
    ) -> Result<NewProcess, Error> {
        supply.lock_pool();
        let plan = Plan {
            creator: None,
            namespace: self.root.at(self),
            user: self.add_user(user)?,
            user_limit: None,
            is_process: true,
            chosen: &[],
        };
        self.add_process(supply, &plan, Fork::new(), sigchld)
    }

    #[inline(always)]
    pub(crate) fn reserve_process<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        creator: TaskRef<'r>,
        fork: Fork,
        chosen: &[Pid],
        sigchld: u8,
    ) -> Result<NewProcess, Error> {
        creator.check_not_exiting_or_execing()?;
        let own = creator.process.namespace.at(self);
        let namespace = (fork.namespace).map_or(Ok(own), |handle| self.find_namespace(handle))?;
        let has_no_parent =
            || self.is_init(creator.process) || !creator.process.parent_link.watcher.is_some();
        if (fork.namespace.is_some() && !self.is_within(namespace, own))
            || (fork.clone_parent && has_no_parent())
        {
            return Err(Error::Invalid);
        }
        let plan = Plan {
            creator: Some(creator),
            namespace,
            user: creator.thread.user.at(self),
            user_limit: fork.user_limit,
            is_process: true,
            chosen,
        };
        self.add_process(supply, &plan, fork, sigchld)
    }

    #[inline(always)]
    pub(crate) fn reserve_thread<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        creator: TaskRef<'r>,
        user_limit: Option<u64>,
        chosen: &[Pid],
    ) -> Result<NewThread, Error> {
        creator.check_not_exiting_or_execing()?;
        let plan = Plan {
            creator: Some(creator),
            namespace: creator.process.namespace.at(self),
            user: creator.thread.user.at(self),
            user_limit,
            is_process: false,
            chosen,
        };
        Ok(self.add_thread(supply, &plan)?.1)
    }

    /// Creates the records of a reserved process.
    #[inline(always)]
    fn add_process<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        plan: &Plan<'r, '_>,
        fork: Fork,
        sigchld: u8,
    ) -> Result<NewProcess, Error> {
        let (thread, leader) = self.add_thread(supply, plan)?;
        let process: &ProcessRecord =
            (supply.take()).inspect_err(|_| self.abort(supply, &leader, false))?;
        thread.process.point_at(process);
        process.leader.point_at(thread);
        process.namespace.point_at(plan.namespace);
        process.exit_signal.set(fork.exit_signal.unwrap_or(sigchld));
        Ok(NewProcess {
            handle: ProcessHandle(process.header.key()),
            leader,
            clone_parent: fork.clone_parent,
        })
    }

    /// Checks the limits, allocates PIDs, and creates the record of a reserved thread.
    #[inline(always)]
    fn add_thread<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        plan: &Plan<'r, '_>,
    ) -> Result<(&'r ThreadRecord, NewThread), Error> {
        supply.charge(plan.user, plan.user_limit)?;
        let thread: &ThreadRecord = supply.take().inspect_err(|_| supply.uncharge(plan.user))?;
        let upid = match plan.chosen.len() > plan.namespace.level.get() as usize + 1 {
            true => Err(Error::Invalid),
            false => self.alloc_pid(supply, plan.namespace, plan.is_process, plan.chosen),
        };
        let upid = upid.inspect_err(|_| {
            supply.give(thread);
            supply.uncharge(plan.user);
        })?;
        thread.upid.point_at(upid);
        thread.user.point_at(plan.user);

        let own = upid.number.get();
        let mut new = NewThread {
            handle: ThreadHandle(thread.header.key()),
            creator: plan.creator.map(|it| ThreadHandle(it.thread.header.key())),
            own,
            for_creator: own,
            global: own,
        };
        if upid.outer.is_some() {
            let number_in = |namespace| self.pid_nr_ns(Some(upid), namespace);
            new.for_creator =
                (plan.creator).map_or(own, |it| number_in(it.process.namespace.at(self)));
            new.global = number_in(self.root.at(self));
        }
        Ok((thread, new))
    }

    /// Frees a reservation's records and PIDs.
    pub(crate) fn abort<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        new: &NewThread,
        is_process: bool,
    ) {
        if let Ok(thread) = self.reserved(new) {
            if is_process {
                self.free(supply, thread.process.at(self));
            }
            self.free_thread(supply, thread);
        }
    }

    /// The record of a thread that is reserved and not yet committed.
    #[inline(always)]
    pub(crate) fn reserved(&self, new: &NewThread) -> Result<&ThreadRecord, Error> {
        let is_it = |it: &&ThreadRecord| it.header.will_have(new.handle.0) && it.upid.is_some();
        (self.threads.get(new.handle.index()).filter(is_it)).ok_or(Error::NotFound)
    }

    /// Checks that a reservation can still be committed. Its creator, if it has one, must be living.
    #[inline(always)]
    pub(crate) fn check_commit<'r>(
        &'r self,
        new: &NewThread,
        creator: Option<TaskRef<'r>>,
    ) -> Result<Checked<'r>, Error> {
        let thread = self.reserved(new)?;
        creator.map_or(Ok(()), TaskRef::check_not_exiting_or_execing)?;
        let upid = thread.upid.at(self);
        let namespace = upid.namespace.at(self);
        let has_ended =
            |it: &NamespaceRecord| matches!(it.init.get(), Init::Draining(_) | Init::Gone);
        match self.ancestors(namespace).any(has_ended) {
            true => Err(Error::NamespaceEnded),
            false => Ok(Checked {
                thread,
                upid,
                namespace,
                creator,
            }),
        }
    }

    #[inline(always)]
    pub(crate) fn commit_process<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        checked: Checked<'r>,
        clone_parent: bool,
        sigchld: u8,
    ) {
        let Checked {
            namespace, creator, ..
        } = checked;
        let process = checked.thread.process.at(self);
        let members = creator.map_or(&self.initial_members, |it| &it.process.members);
        self.join_group(process, members.at(self));
        process.has_moved.set(false);
        process.exit.set(None);
        process.reaps_automatically.set(false);
        process.execs.set(0);
        process.children_cpu.iter().for_each(|time| time.set(0));
        process.last_sequence.set(0);
        process.thread_count.set(0);
        let mut parent = creator;
        if let Some(creator) = creator.filter(|_| clone_parent) {
            process.exit_signal.set(creator.process.exit_signal.get());
            process.parent_execs.set(creator.process.parent_execs.get());
            parent = self.watcher(&creator.process.parent_link);
        } else {
            (process.parent_execs).set(creator.map_or(0, |it| it.process.execs.get()));
        }
        parent.inspect(|&parent| self.link_child(parent, process, sigchld));
        process.header.publish();
        self.publish(supply, checked, process, None);
        if !namespace.has_living_init() {
            namespace
                .init
                .set(Init::Living(Ix::unpack(process.index())));
        }
        // An ordinary child starts in its parent's group, so it cannot change whether the group is
        // orphaned.
        if clone_parent {
            self.update_outside_parent(process);
        }
    }

    #[inline(always)]
    pub(crate) fn commit_thread<'r>(&'r self, supply: &mut impl Supply<'r>, checked: Checked<'r>) {
        let process = checked.creator.expect("a thread has a creator").process;
        checked.thread.process.point_at(process);
        self.publish(
            supply,
            checked,
            process,
            Some(process.newest_thread.at(self)),
        );
    }

    /// Adds a thread to its process, after the process's `newest` thread (`None` for a leader), and
    /// makes it visible to lookups.
    #[inline(always)]
    fn publish<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        checked: Checked<'r>,
        process: &ProcessRecord,
        newest: Option<&ThreadRecord>,
    ) {
        let thread = checked.thread;
        supply.count_threads(checked.namespace, 1);
        thread.state.set(ThreadState::Living);
        thread.exit.set(None);
        (thread.sequence).set(newest.map_or(0, |_| process.last_sequence.add(1)));
        process.thread_count.add(1);
        process.not_exiting.add(1);
        process.newest_thread.point_at(thread);
        process
            .threads
            .insert(self, Vacancy::after_last(newest), thread);
        process.living.push(self, thread);
        thread.header.publish();
        checked.upid.thread.point_at(thread);
    }
}
