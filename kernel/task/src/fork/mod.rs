//! Creating tasks, as Linux's `copy_process`, in two steps: reserve, then commit or abort.
//!
//! Reserving allocates the PIDs, and all the memory that the table needs. The parent, group and
//! session are chosen only at the commit, because they can change while the host copies the address
//! space.

mod steps;

use throng_id::Bitmap;

pub(crate) use steps::Checked;

use crate::records::Records;
use crate::supply::Claim;
use crate::{
    Error, Host, NamespaceHandle, Pid, ProcessHandle, Refused, Table, ThreadHandle, Tid, Uid,
};

/// Options for creating a process. The defaults are those of `fork`.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Fork {
    exit_signal: Option<u8>,
    clone_parent: bool,
    pub(crate) namespace: Option<NamespaceHandle>,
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
    pub(crate) creator: Option<ThreadHandle>,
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
    pub(crate) clone_parent: bool,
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

#[inline(always)]
fn check<'r>(records: &'r Records, new: &NewThread) -> Result<Checked<'r>, Error> {
    records.check_commit(
        new,
        new.creator.map(|it| records.find_living(it)).transpose()?,
    )
}

type ProcessData<H> = (<H as Host>::Thread, <H as Host>::Process);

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
        self.reserve_slots()?;
        let mut pool = self.pool();
        pool.records.reserve_parentless(&mut pool, user, H::SIGCHLD)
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
        self.reserve_process_by(creator, fork, &[], None)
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
        self.reserve_thread_by(creator, user_limit, &[], None)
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
        let mut pool = self.pool();
        match check(pool.records, &new.leader) {
            Ok(checked) => {
                pool.records
                    .commit_process(&mut pool, checked, new.clone_parent, H::SIGCHLD);
                self.threads.set(new.leader.handle.index(), thread_data);
                self.processes.set(new.handle.index(), process_data);
                Ok(new.leader.handle)
            }
            Err(error) => {
                self.abort_process(new);
                Err(Refused {
                    error,
                    data: (thread_data, process_data),
                })
            }
        }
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
        let mut pool = self.pool();
        match check(pool.records, &new) {
            Ok(checked) => {
                pool.records.commit_thread(&mut pool, checked);
                self.threads.set(new.handle.index(), data);
                Ok(new.handle)
            }
            Err(error) => {
                self.abort_thread(new);
                Err(Refused { error, data })
            }
        }
    }

    /// Cancels the reservation of a process. It frees one PID in each namespace.
    pub fn abort_process(&mut self, new: NewProcess) {
        let mut pool = self.pool();
        pool.records.abort(&mut pool, &new.leader, true);
    }

    /// Cancels the reservation of a thread. It frees one TID in each namespace.
    pub fn abort_thread(&mut self, new: NewThread) {
        let mut pool = self.pool();
        pool.records.abort(&mut pool, &new, false);
    }

    #[inline(always)]
    fn reserve_slots(&mut self) -> Result<(), Error> {
        self.threads.reserve(&self.records.threads)?;
        self.processes.reserve(&self.records.processes)
    }

    #[inline(always)]
    fn reserve_process_by(
        &mut self,
        creator: ThreadHandle,
        fork: Fork,
        pids: &[Pid],
        claim: Option<Claim<H::Ids>>,
    ) -> Result<NewProcess, Error> {
        self.reserve_slots()?;
        let mut pool = self.pool();
        pool.claim = claim.unwrap_or(pool.claim);
        let (records, creator) = (pool.records, pool.records.find_living(creator)?);
        records.reserve_process(&mut pool, creator, fork, pids, H::SIGCHLD)
    }

    #[inline(always)]
    fn reserve_thread_by(
        &mut self,
        creator: ThreadHandle,
        user_limit: Option<u64>,
        tids: &[Pid],
        claim: Option<Claim<H::Ids>>,
    ) -> Result<NewThread, Error> {
        self.threads.reserve(&self.records.threads)?;
        let mut pool = self.pool();
        pool.claim = claim.unwrap_or(pool.claim);
        let (records, creator) = (pool.records, pool.records.find_living(creator)?);
        records.reserve_thread(&mut pool, creator, user_limit, tids)
    }
}

impl<H: Host<Ids = Bitmap>> Table<H> {
    /// Like [`reserve_process`](Self::reserve_process), with PIDs that the caller chooses, as `clone3`'s
    /// `set_tid`. The first is for the process's own namespace, and each other for the parent of the one
    /// before. The host checks permission.
    ///
    /// # Errors
    /// Also [`Error::InUse`], and [`Error::Invalid`] for more PIDs than namespaces, for one that is out of
    /// range, or for one other than 1 in a namespace that has no init.
    pub fn reserve_process_with_pids(
        &mut self,
        creator: ThreadHandle,
        fork: Fork,
        pids: &[Pid],
    ) -> Result<NewProcess, Error> {
        self.reserve_process_by(creator, fork, pids, Some(Bitmap::claim))
    }

    /// The same for [`reserve_thread`](Self::reserve_thread).
    ///
    /// # Errors
    /// As for [`reserve_process_with_pids`](Self::reserve_process_with_pids).
    pub fn reserve_thread_with_pids(
        &mut self,
        creator: ThreadHandle,
        user_limit: Option<u64>,
        pids: &[Pid],
    ) -> Result<NewThread, Error> {
        self.reserve_thread_by(creator, user_limit, pids, Some(Bitmap::claim))
    }
}
