//! Creating tasks: reserve, then commit or abort.
//!
//! Reserving takes all the memory and numbers. Parent, group and session are settled only at the
//! commit, since they can change while the host copies an address space.

use crate::records::{Flags, Init, NamespaceRecord, ProcessRecord, ThreadRecord};
use crate::store::{Ix, Vacancy};
use crate::{
    Error, Host, NamespaceHandle, Pid, ProcessHandle, Refused, Table, ThreadHandle, ThreadState,
    Tid, Uid,
};

/// How to create a process. The default is as `fork` does.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Fork {
    exit_signal: Option<u8>,
    is_sibling: bool,
    namespace: Option<NamespaceHandle>,
    user_limit: Option<u64>,
}

impl Fork {
    /// As `fork` does: a child of its creator, in the same namespace, that sends `SIGCHLD`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The signal for its parent when it exits, or 0 for none. With any but `SIGCHLD`, only a wait
    /// with `__WCLONE` or `__WALL` sees it.
    pub fn exit_signal(self, signal: u8) -> Self {
        Self {
            exit_signal: Some(signal),
            ..self
        }
    }

    /// `CLONE_PARENT`: it gets its creator's parent, and its creator's exit signal.
    pub fn clone_parent(self) -> Self {
        Self {
            is_sibling: true,
            ..self
        }
    }

    /// Puts it in this namespace, which must be its creator's or lie below that.
    pub fn in_namespace(self, namespace: NamespaceHandle) -> Self {
        Self {
            namespace: Some(namespace),
            ..self
        }
    }

    /// `RLIMIT_NPROC`: fail if the creator's user has this many tasks. `None` is for those exempt.
    pub fn user_limit(self, limit: Option<u64>) -> Self {
        Self {
            user_limit: limit,
            ..self
        }
    }
}

/// A thread that has its numbers and counts against the limits, but that nothing can find.
#[derive(Debug)]
#[must_use = "a reservation holds its numbers until it is committed or aborted"]
pub struct NewThread {
    handle: ThreadHandle,
    creator: Option<ThreadHandle>,
    own: u32,
    for_creator: u32,
    global: u32,
}

impl NewThread {
    /// The handle that it will have.
    pub fn handle(&self) -> ThreadHandle {
        self.handle
    }

    /// Its number in its own namespace.
    pub fn tid(&self) -> Tid {
        Tid(self.own)
    }

    /// Its number in the root namespace.
    pub fn global_tid(&self) -> Tid {
        Tid(self.global)
    }
}

/// A process that has its numbers and counts against the limits, but that nothing can find.
#[derive(Debug)]
#[must_use = "a reservation holds its numbers until it is committed or aborted"]
pub struct NewProcess {
    handle: ProcessHandle,
    leader: NewThread,
    is_sibling: bool,
}

impl NewProcess {
    /// The handle that it will have.
    pub fn handle(&self) -> ProcessHandle {
        self.handle
    }

    /// Its one thread.
    pub fn leader(&self) -> &NewThread {
        &self.leader
    }

    /// Its number in its own namespace.
    pub fn pid(&self) -> Pid {
        Pid(self.leader.own)
    }

    /// Its number in its creator's namespace, which is what `fork` returns.
    pub fn pid_for_creator(&self) -> Pid {
        Pid(self.leader.for_creator)
    }
}

type ProcessData<H> = (<H as Host>::Thread, <H as Host>::Process);

/// A reservation is promised a tie for a tracer, so that attaching at birth needs no memory.
const THREAD_TIES: u32 = 1;
const PROCESS_TIES: u32 = 2;

impl<H: Host> Table<H> {
    /// Reserves a process with no parent, in the root namespace and the first group. The first of
    /// them is init. Nothing waits for one, so it is reaped as it exits. It costs as
    /// [`reserve_process`](Self::reserve_process) and [`set_user`](Self::set_user) do.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`], [`Error::OutOfNumbers`], [`Error::TaskLimit`],
    /// [`Error::NamespaceEnded`], or [`Error::NotYet`] while init is only reserved.
    pub fn reserve_parentless(&mut self, user: Uid) -> Result<NewProcess, Error> {
        self.processes.reserve(1)?;
        self.users.reserve(1)?;
        let (thread, leader) = self.reserve_numbers(None, self.root, PROCESS_TIES)?;
        let user = self.add_user(user);
        self.users[user].threads += 1;
        self.threads[thread].user = user;
        Ok(self.add_process(thread, leader, Fork::new()))
    }

    /// Reserves a process. It costs one allocation of a number in each namespace that will see it.
    ///
    /// # Errors
    /// - [`Error::OutOfMemory`], [`Error::OutOfNumbers`], [`Error::TaskLimit`], [`Error::UserLimit`].
    /// - [`Error::NotFound`] or [`Error::Dying`], of the creator.
    /// - [`Error::NamespaceEnded`], or [`Error::NotYet`] while the namespace's init is only reserved.
    /// - [`Error::Invalid`] for a namespace that the creator cannot see, and for `CLONE_PARENT` from
    ///   an init or a process with no parent.
    #[inline]
    pub fn reserve_process(
        &mut self,
        creator: ThreadHandle,
        fork: Fork,
    ) -> Result<NewProcess, Error> {
        let creator = self.able_to_create(creator)?;
        let own = self.namespace_of(creator);
        let namespace = fork
            .namespace
            .map_or(Ok(own), |handle| self.find_namespace(handle))?;
        if namespace != own && !self.lineage(namespace).any(|above| above == own) {
            return Err(Error::Invalid);
        }
        let process = self.threads[creator].process;
        if fork.is_sibling
            && (self.init_of(own) == Some(process) || self.parent_of(process).is_none())
        {
            return Err(Error::Invalid);
        }
        self.processes.reserve(1)?;
        let (thread, leader) =
            self.reserve_for(creator, namespace, fork.user_limit, PROCESS_TIES)?;
        Ok(self.add_process(thread, leader, fork))
    }

    /// Reserves a thread in its creator's process. `user_limit` is as [`Fork::user_limit`], and the
    /// cost as that of [`reserve_process`](Self::reserve_process).
    ///
    /// # Errors
    /// As for that, but for those about a chosen namespace or parent.
    #[inline]
    pub fn reserve_thread(
        &mut self,
        creator: ThreadHandle,
        user_limit: Option<u64>,
    ) -> Result<NewThread, Error> {
        let creator = self.able_to_create(creator)?;
        Ok(self
            .reserve_for(creator, self.namespace_of(creator), user_limit, THREAD_TIES)?
            .1)
    }

    /// Makes a reserved process exist, and returns its thread. It needs no memory. It costs a step
    /// for each namespace, and the logarithm of the groups that the parent's children are in.
    ///
    /// # Errors
    /// [`Error::Dying`] or [`Error::NotFound`] if the creator has been overtaken by an exit or an
    /// exec, or [`Error::NamespaceEnded`]. The reservation is then aborted.
    #[inline]
    pub fn commit_process(
        &mut self,
        new: NewProcess,
        thread_data: H::Thread,
        process_data: H::Process,
    ) -> Result<ThreadHandle, Refused<ProcessData<H>>> {
        let (thread, creator) = match self.check_commit(&new.leader) {
            Ok(found) => found,
            Err(error) => {
                self.abort_process(new);
                return Err(Refused {
                    error,
                    data: (thread_data, process_data),
                });
            }
        };
        self.promised_ties -= PROCESS_TIES;
        let process = self.threads[thread].process;
        self.processes.set_data(process, process_data);
        self.publish(thread, None, thread_data);
        let namespace = self.namespace_of(thread);
        if let init @ Init::Awaited { .. } = &mut self.namespaces[namespace].init {
            *init = Init::Living(process);
        }

        let group = creator.map_or(self.first_group, |creator| self.process_of(creator).group);
        self.join_group(process, group);
        let mut parent = creator;
        if let Some(creator) = creator.filter(|_| new.is_sibling) {
            let sibling = self.threads[creator].process;
            let ProcessRecord {
                exit_signal, flags, ..
            } = self.processes[sibling];
            let record = &mut self.processes[process];
            (record.exit_signal, record.flags) = (exit_signal, flags & Flags::PARENT_HAS_EXECED);
            parent = self.parent_of(sibling);
        }
        if let Some(parent) = parent {
            self.tie_child(parent, thread);
        }
        // In its parent's group, it is no anchor.
        if new.is_sibling {
            self.update_anchor(process);
        }
        Ok(new.leader.handle)
    }

    /// Makes a reserved thread exist. It needs no memory. It costs a step for each namespace, and
    /// at worst the logarithm of the process's threads.
    ///
    /// # Errors
    /// As for [`commit_process`](Self::commit_process).
    #[inline]
    pub fn commit_thread(
        &mut self,
        new: NewThread,
        data: H::Thread,
    ) -> Result<ThreadHandle, Refused<H::Thread>> {
        let checked = self.check_commit(&new);
        let (thread, creator) = match checked
            .and_then(|(thread, creator)| Ok((thread, creator.ok_or(Error::NotFound)?)))
        {
            Ok(found) => found,
            Err(error) => {
                self.abort_thread(new);
                return Err(Refused { error, data });
            }
        };
        self.promised_ties -= THREAD_TIES;
        self.threads[thread].process = self.threads[creator].process;
        self.publish(thread, Some(self.process_of(creator).last_thread), data);
        Ok(new.handle)
    }

    /// Gives back what a process had reserved. It costs a release of a number in each namespace.
    pub fn abort_process(&mut self, new: NewProcess) {
        if let Some(thread) = self.reserved(&new.leader) {
            self.processes.remove(self.threads[thread].process);
            self.abort(thread, PROCESS_TIES);
        }
    }

    /// Gives back what a thread had reserved, at the same cost.
    pub fn abort_thread(&mut self, new: NewThread) {
        if let Some(thread) = self.reserved(&new) {
            self.abort(thread, THREAD_TIES);
        }
    }

    fn abort(&mut self, thread: Ix<ThreadRecord>, ties: u32) {
        let ThreadRecord { name, user, .. } = self.threads[thread];
        self.promised_ties -= ties;
        self.threads.remove(thread);
        self.refund(user);
        self.free_name(name);
    }

    #[inline]
    fn reserved(&self, new: &NewThread) -> Option<Ix<ThreadRecord>> {
        self.threads
            .find(new.handle.0)
            .filter(|&thread| self.threads[thread].state.is_none())
    }

    #[inline]
    pub(crate) fn able_to_create(&self, creator: ThreadHandle) -> Result<Ix<ThreadRecord>, Error> {
        let creator = self.living(creator)?;
        let process = self.process_of(creator);
        if process.exit.is_some() || process.exec.is_some() || self.threads[creator].exit.is_some()
        {
            return Err(Error::Dying);
        }
        Ok(creator)
    }

    /// The reserved thread and its creator.
    #[inline]
    fn check_commit(
        &self,
        new: &NewThread,
    ) -> Result<(Ix<ThreadRecord>, Option<Ix<ThreadRecord>>), Error> {
        let thread = self.reserved(new).ok_or(Error::NotFound)?;
        let creator = new
            .creator
            .map(|creator| self.able_to_create(creator))
            .transpose()?;
        let has_ended = |namespace| {
            matches!(
                self.namespaces[namespace].init,
                Init::Draining(_) | Init::Gone
            )
        };
        if self.lineage(self.namespace_of(thread)).any(has_ended) {
            return Err(Error::NamespaceEnded);
        }
        Ok((thread, creator))
    }

    #[inline]
    fn reserve_for(
        &mut self,
        creator: Ix<ThreadRecord>,
        namespace: Ix<NamespaceRecord>,
        user_limit: Option<u64>,
        ties: u32,
    ) -> Result<(Ix<ThreadRecord>, NewThread), Error> {
        let user = self.threads[creator].user;
        if user_limit.is_some_and(|limit| u64::from(self.users[user].threads) >= limit) {
            return Err(Error::UserLimit);
        }
        let (thread, new) = self.reserve_numbers(Some(creator), namespace, ties)?;
        self.users[user].threads += 1;
        self.threads[thread].user = user;
        Ok((thread, new))
    }

    #[inline]
    fn reserve_numbers(
        &mut self,
        creator: Option<Ix<ThreadRecord>>,
        namespace: Ix<NamespaceRecord>,
        ties: u32,
    ) -> Result<(Ix<ThreadRecord>, NewThread), Error> {
        if self.task_count() >= self.task_limit {
            return Err(Error::TaskLimit);
        }
        self.threads.reserve(1)?;
        self.ties.reserve(self.promised_ties + ties)?;
        let name = self.new_name(namespace)?;
        self.promised_ties += ties;
        let thread = self.threads.insert(ThreadRecord {
            name,
            ..ThreadRecord::default()
        });

        let own = self.names[name].number;
        let number_in = |outer| {
            if outer == namespace {
                own
            } else {
                self.number(Some(name), outer)
            }
        };
        let new = NewThread {
            handle: ThreadHandle(self.threads.key(thread)),
            creator: creator.map(|creator| ThreadHandle(self.threads.key(creator))),
            own,
            for_creator: creator.map_or(own, |creator| number_in(self.namespace_of(creator))),
            global: number_in(self.root),
        };
        Ok((thread, new))
    }

    #[inline]
    fn add_process(
        &mut self,
        thread: Ix<ThreadRecord>,
        leader: NewThread,
        fork: Fork,
    ) -> NewProcess {
        let process = self.processes.insert(ProcessRecord {
            leader: thread,
            exit_signal: fork.exit_signal.unwrap_or(H::SIGCHLD),
            ..ProcessRecord::default()
        });
        self.threads[thread].process = process;
        let handle = ProcessHandle(self.processes.key(process));
        NewProcess {
            handle,
            leader,
            is_sibling: fork.is_sibling,
        }
    }

    /// Adds a thread to its process, after `last`, and lets it be found.
    #[inline]
    fn publish(
        &mut self,
        thread: Ix<ThreadRecord>,
        last: Option<Ix<ThreadRecord>>,
        data: H::Thread,
    ) {
        let record = &mut self.threads[thread];
        let process = &mut self.processes[record.process];
        (record.state, record.place) = (Some(ThreadState::Living), process.next_place);
        self.names[record.name].thread = Some(thread);
        process.next_place += 1;
        process.thread_count += 1;
        process.living += 1;
        process.staying += 1;
        process.last_thread = thread;
        process
            .threads
            .insert(&mut self.threads, Vacancy::after_last(last), thread);
        self.threads.set_data(thread, data);
        self.set_listed::<true>(thread);
    }
}
