//! Creating tasks, as Linux's `copy_process`, in two steps: reserve, then commit or abort.
//!
//! Reserving allocates the PIDs, and all the memory that the table needs. The parent, group and
//! session are chosen only at the commit, because they can change while the host copies the address
//! space.

use crate::records::{Flags, Init, NamespaceRecord, ProcessRecord, ThreadRecord};
use crate::store::{Ix, Vacancy};
use crate::{
    Error, Host, NamespaceHandle, Pid, ProcessHandle, Refused, Table, ThreadHandle, ThreadState,
    Tid, Uid,
};

/// Options for creating a process. The defaults are those of `fork`.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Fork {
    exit_signal: Option<u8>,
    clone_parent: bool,
    namespace: Option<NamespaceHandle>,
    user_limit: Option<u64>,
}

impl Fork {
    /// The options of `fork`: the process is a child of its creator, is in the same namespace, and
    /// sends `SIGCHLD` when it exits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the signal that the parent gets when the process exits, or 0 for none. With any signal
    /// but `SIGCHLD`, only a wait with `__WCLONE` or `__WALL` sees the process.
    pub fn exit_signal(self, signal: u8) -> Self {
        Self {
            exit_signal: Some(signal),
            ..self
        }
    }

    /// `CLONE_PARENT`: the process gets its creator's parent, and its creator's exit signal.
    pub fn clone_parent(self) -> Self {
        Self {
            clone_parent: true,
            ..self
        }
    }

    /// Creates the process in this namespace, which must be its creator's or a descendant of that.
    pub fn in_namespace(self, namespace: NamespaceHandle) -> Self {
        Self {
            namespace: Some(namespace),
            ..self
        }
    }

    /// `RLIMIT_NPROC`: fail if the creator's user already has this many tasks. Pass `None` for a
    /// creator that is exempt from the limit.
    pub fn user_limit(self, limit: Option<u64>) -> Self {
        Self {
            user_limit: limit,
            ..self
        }
    }
}

/// A reserved thread. It has its TIDs and counts against the limits, but no lookup finds it until
/// it is committed.
#[derive(Debug)]
#[must_use = "a reservation holds its PIDs until it is committed or aborted"]
pub struct NewThread {
    handle: ThreadHandle,
    creator: Option<ThreadHandle>,
    /// Its TID in its own namespace, in its creator's, and in the root namespace.
    own: u32,
    for_creator: u32,
    global: u32,
}

impl NewThread {
    /// The handle that it will have.
    pub fn handle(&self) -> ThreadHandle {
        self.handle
    }

    /// Its TID in its own namespace.
    pub fn tid(&self) -> Tid {
        Tid(self.own)
    }

    /// Its TID in the root namespace.
    pub fn global_tid(&self) -> Tid {
        Tid(self.global)
    }
}

/// A reserved process. It has its PIDs and counts against the limits, but no lookup finds it until
/// it is committed.
#[derive(Debug)]
#[must_use = "a reservation holds its PIDs until it is committed or aborted"]
pub struct NewProcess {
    handle: ProcessHandle,
    leader: NewThread,
    clone_parent: bool,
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

    /// Its PID in its own namespace.
    pub fn pid(&self) -> Pid {
        Pid(self.leader.own)
    }

    /// Its PID in its creator's namespace, which is what `fork` returns.
    pub fn pid_for_creator(&self) -> Pid {
        Pid(self.leader.for_creator)
    }
}

type ProcessData<H> = (<H as Host>::Thread, <H as Host>::Process);

/// How many [wait links](crate::wait_index) a reservation sets aside: one for a tracer, so that
/// attaching straight after the commit never allocates, and for a process one more for its parent.
const THREAD_LINKS: u32 = 1;
const PROCESS_LINKS: u32 = 2;

impl<H: Host> Table<H> {
    /// Reserves a process with no parent, in the root namespace and the initial process group. The
    /// first such process is init. No one can wait for these processes, so each is reaped when it
    /// exits. The cost is that of [`reserve_process`](Self::reserve_process) plus
    /// [`set_user`](Self::set_user).
    ///
    /// # Errors
    /// [`Error::OutOfMemory`], [`Error::OutOfNumbers`], [`Error::TaskLimit`],
    /// [`Error::NamespaceEnded`], or [`Error::NotYet`] while init is not yet committed.
    pub fn reserve_parentless(&mut self, user: Uid) -> Result<NewProcess, Error> {
        self.processes.reserve(1)?;
        self.users.reserve(1)?;
        let (thread, leader) = self.reserve_thread_record(None, self.root, PROCESS_LINKS)?;
        let user = self.add_user(user);
        self.users[user].threads += 1;
        self.threads[thread].user = user;
        Ok(self.add_process(thread, leader, Fork::new()))
    }

    /// Reserves a process: it checks the limits and allocates the PIDs, as Linux's `copy_process`
    /// does before it takes `tasklist_lock`. It costs one PID allocation in the new process's
    /// namespace and one in each ancestor of that.
    ///
    /// # Errors
    /// - [`Error::OutOfMemory`], [`Error::OutOfNumbers`], [`Error::TaskLimit`], [`Error::UserLimit`].
    /// - [`Error::NotFound`] or [`Error::Dying`], if the creator has exited or is exiting, or its
    ///   process has begun an exit or an exec.
    /// - [`Error::NamespaceEnded`], or [`Error::NotYet`] while the namespace's init is uncommitted.
    /// - [`Error::Invalid`] for a namespace that the creator cannot see, and for `CLONE_PARENT` from
    ///   an init or a process with no parent.
    #[inline]
    pub fn reserve_process(
        &mut self,
        creator: ThreadHandle,
        fork: Fork,
    ) -> Result<NewProcess, Error> {
        let creator = self.check_not_exiting_or_execing(creator)?;
        let own = self.namespace_of(creator);
        let namespace = fork
            .namespace
            .map_or(Ok(own), |handle| self.find_namespace(handle))?;
        if namespace != own && !self.ancestors(namespace).any(|above| above == own) {
            return Err(Error::Invalid);
        }
        let process = self.threads[creator].process;
        if fork.clone_parent
            && (self.init_of(own) == Some(process) || self.parent_of(process).is_none())
        {
            return Err(Error::Invalid);
        }
        self.processes.reserve(1)?;
        let (thread, leader) =
            self.reserve_and_charge_user(creator, namespace, fork.user_limit, PROCESS_LINKS)?;
        Ok(self.add_process(thread, leader, fork))
    }

    /// Reserves a thread in its creator's process, for `CLONE_THREAD`. For `user_limit`, see
    /// [`Fork::user_limit`]. The cost is that of [`reserve_process`](Self::reserve_process).
    ///
    /// # Errors
    /// Those of `reserve_process`, except the ones caused by a chosen namespace or `CLONE_PARENT`.
    #[inline]
    pub fn reserve_thread(
        &mut self,
        creator: ThreadHandle,
        user_limit: Option<u64>,
    ) -> Result<NewThread, Error> {
        let creator = self.check_not_exiting_or_execing(creator)?;
        Ok(self
            .reserve_and_charge_user(
                creator,
                self.namespace_of(creator),
                user_limit,
                THREAD_LINKS,
            )?
            .1)
    }

    /// Makes a reserved process visible and returns its thread, as the part of Linux's
    /// `copy_process` that holds `tasklist_lock`. It does not allocate. It is linear in the
    /// namespace depth, and logarithmic in the number of process groups that the parent's children
    /// are in.
    ///
    /// # Errors
    /// [`Error::Dying`] or [`Error::NotFound`] if, since the reservation, the creator has begun to
    /// exit or its process has begun an exit or an exec. Also [`Error::NamespaceEnded`]. The
    /// reservation is then aborted.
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
        self.reserved_links -= PROCESS_LINKS;
        let process = self.threads[thread].process;
        self.processes.set_data(process, process_data);
        self.publish(thread, None, thread_data);
        let namespace = self.namespace_of(thread);
        if let init @ Init::Pending { .. } = &mut self.namespaces[namespace].init {
            *init = Init::Living(process);
        }

        let group = creator.map_or(self.initial_group, |creator| self.process_of(creator).group);
        self.join_group(process, group);
        let mut parent = creator;
        if let Some(creator) = creator.filter(|_| new.clone_parent) {
            let creator_process = self.threads[creator].process;
            let ProcessRecord {
                exit_signal, flags, ..
            } = self.processes[creator_process];
            let record = &mut self.processes[process];
            (record.exit_signal, record.flags) = (exit_signal, flags & Flags::PARENT_HAS_EXECED);
            parent = self.parent_of(creator_process);
        }
        if let Some(parent) = parent {
            self.link_child(parent, thread);
        }
        // An ordinary child starts in its parent's group, so it cannot change whether the group is
        // orphaned.
        if new.clone_parent {
            self.update_outside_parent(process);
        }
        Ok(new.leader.handle)
    }

    /// Makes a reserved thread visible. It does not allocate. It is linear in the namespace depth,
    /// and at worst logarithmic in the process's threads.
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
        self.reserved_links -= THREAD_LINKS;
        self.threads[thread].process = self.threads[creator].process;
        self.publish(thread, Some(self.process_of(creator).newest_thread), data);
        Ok(new.handle)
    }

    /// Cancels the reservation of a process. It frees one PID in each namespace.
    pub fn abort_process(&mut self, new: NewProcess) {
        if let Some(thread) = self.reserved(&new.leader) {
            self.processes.remove(self.threads[thread].process);
            self.abort(thread, PROCESS_LINKS);
        }
    }

    /// Cancels the reservation of a thread. It frees one TID in each namespace.
    pub fn abort_thread(&mut self, new: NewThread) {
        if let Some(thread) = self.reserved(&new) {
            self.abort(thread, THREAD_LINKS);
        }
    }

    /// Frees a reserved thread's record and PIDs, and the `links` wait links set aside for it.
    fn abort(&mut self, thread: Ix<ThreadRecord>, links: u32) {
        let ThreadRecord { upid, user, .. } = self.threads[thread];
        self.reserved_links -= links;
        self.threads.remove(thread);
        self.uncharge_user(user);
        self.free_pid(upid);
    }

    /// The record of a thread that is reserved and not yet committed.
    #[inline]
    fn reserved(&self, new: &NewThread) -> Option<Ix<ThreadRecord>> {
        self.threads
            .find(new.handle.0)
            .filter(|&thread| self.threads[thread].state.is_none())
    }

    /// Resolves the handle of a thread that is about to clone or exec. Neither is allowed once the
    /// thread or its process is exiting, or during an exec.
    #[inline]
    pub(crate) fn check_not_exiting_or_execing(
        &self,
        creator: ThreadHandle,
    ) -> Result<Ix<ThreadRecord>, Error> {
        let creator = self.find_living(creator)?;
        let process = self.process_of(creator);
        if process.exit.is_some() || process.exec.is_some() || self.threads[creator].exit.is_some()
        {
            return Err(Error::Dying);
        }
        Ok(creator)
    }

    /// Checks that a reservation can still be committed, and returns the thread and its creator.
    #[inline]
    fn check_commit(
        &self,
        new: &NewThread,
    ) -> Result<(Ix<ThreadRecord>, Option<Ix<ThreadRecord>>), Error> {
        let thread = self.reserved(new).ok_or(Error::NotFound)?;
        let creator = new
            .creator
            .map(|creator| self.check_not_exiting_or_execing(creator))
            .transpose()?;
        let has_ended = |namespace| {
            matches!(
                self.namespaces[namespace].init,
                Init::Draining(_) | Init::Gone
            )
        };
        if self.ancestors(self.namespace_of(thread)).any(has_ended) {
            return Err(Error::NamespaceEnded);
        }
        Ok((thread, creator))
    }

    /// Checks `RLIMIT_NPROC`, reserves a thread record, and charges it to the creator's user.
    #[inline]
    fn reserve_and_charge_user(
        &mut self,
        creator: Ix<ThreadRecord>,
        namespace: Ix<NamespaceRecord>,
        user_limit: Option<u64>,
        links: u32,
    ) -> Result<(Ix<ThreadRecord>, NewThread), Error> {
        let user = self.threads[creator].user;
        if user_limit.is_some_and(|limit| u64::from(self.users[user].threads) >= limit) {
            return Err(Error::UserLimit);
        }
        let (thread, new) = self.reserve_thread_record(Some(creator), namespace, links)?;
        self.users[user].threads += 1;
        self.threads[thread].user = user;
        Ok((thread, new))
    }

    /// Checks `threads-max`, allocates PIDs, sets aside `links` wait links, and creates the
    /// thread's record. The caller must set the record's process and user.
    #[inline]
    fn reserve_thread_record(
        &mut self,
        creator: Option<Ix<ThreadRecord>>,
        namespace: Ix<NamespaceRecord>,
        links: u32,
    ) -> Result<(Ix<ThreadRecord>, NewThread), Error> {
        if self.task_count() >= self.task_limit {
            return Err(Error::TaskLimit);
        }
        self.threads.reserve(1)?;
        self.wait_links.reserve(self.reserved_links + links)?;
        let upid = self.alloc_pid(namespace)?;
        self.reserved_links += links;
        let thread = self.threads.insert(ThreadRecord {
            upid,
            ..ThreadRecord::default()
        });

        let own = self.upids[upid].number;
        let number_in = |outer| {
            if outer == namespace {
                own
            } else {
                self.pid_nr_ns(Some(upid), outer)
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

    /// Creates the record of a reserved process, with `thread` as its leader.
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
            clone_parent: fork.clone_parent,
        }
    }

    /// Adds a thread to its process, after the process's `newest` thread (`None` for a leader), and
    /// makes it visible to lookups.
    #[inline]
    fn publish(
        &mut self,
        thread: Ix<ThreadRecord>,
        newest: Option<Ix<ThreadRecord>>,
        data: H::Thread,
    ) {
        let record = &mut self.threads[thread];
        let process = &mut self.processes[record.process];
        (record.state, record.sequence) = (Some(ThreadState::Living), process.next_sequence);
        self.upids[record.upid].thread = Some(thread);
        process.next_sequence += 1;
        process.thread_count += 1;
        process.not_exited += 1;
        process.not_exiting += 1;
        process.newest_thread = thread;
        process
            .threads
            .insert(&mut self.threads, Vacancy::after_last(newest), thread);
        self.threads.set_data(thread, data);
        self.set_visible::<true>(thread);
    }
}
