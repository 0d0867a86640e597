//! `fork` and `clone`.

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use crate::broadcast::Counted;
use crate::error::{Error, INVALID, NOT_PERMITTED, Result, ensure, try_arc};
use crate::flags::*;
use crate::signals::MAX_SIGNAL;
use crate::task::{Fork, NamespaceHandle, NewProcess, NewThread, ProcessHandle, Uid};
use crate::thread::{Process, Thread};
use crate::{Host, Kernel, Pid, Task, Tid};

/// A task that the task table has reserved: it has its PIDs, but is not committed yet.
enum Reserved {
    Process(NewProcess),
    Thread(NewThread),
}

impl Reserved {
    #[inline(always)]
    fn thread(&self) -> &NewThread {
        match self {
            Self::Process(new) => new.leader(),
            Self::Thread(new) => new,
        }
    }
}

/// A task between [`Kernel::begin_clone`] and its commit or abort. It has its PIDs, namespaces and
/// shared memory attachments, but no lookup finds it yet.
#[must_use = "a pending clone must be committed or aborted"]
pub struct PendingClone<H: Host> {
    task: Task<H>,
    /// The process whose lock the commit needs.
    creator: ProcessHandle,
    reserved: Reserved,
    broadcasts: Counted,
}

impl<H: Host> PendingClone<H> {
    /// The new thread. It must make no call before the commit.
    pub fn task(&self) -> &Task<H> {
        &self.task
    }

    /// Its TID in its creator's PID namespace, which is what `clone` returns.
    pub fn tid_for_creator(&self) -> Tid {
        match &self.reserved {
            Reserved::Process(new) => Tid(new.pid_for_creator().0),
            Reserved::Thread(new) => new.tid(),
        }
    }
}

impl<H: Host> fmt::Debug for PendingClone<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PendingClone").field(&self.task).finish()
    }
}

/// Whether any of `bits` is set in `flags`.
fn has(flags: u64, bits: u64) -> bool {
    flags & bits != 0
}

impl<H: Host> Kernel<H> {
    /// Creates a process with no parent, in the initial namespaces. It counts against uid 0's
    /// `RLIMIT_NPROC`. The first such process is init, and later ones can serve as kernel threads.
    /// No one can wait for such a process, so it is reaped when it exits.
    pub fn spawn(&self, data: H::Thread) -> Result<Task<H>> {
        let new = self.with_all_locks(|locked| locked.reserve_parentless(Uid(0)))?;
        let root = self.table.table().root().handle();
        self.commit_clone(self.build_task(Reserved::Process(new), None, root, 0, data)?)
    }

    /// `fork` in one step, for a host that has nothing to do between
    /// [`begin_clone`](Self::begin_clone) and [`commit_clone`](Self::commit_clone).
    pub fn fork(&self, task: &Task<H>, data: H::Thread) -> Result<Task<H>> {
        self.commit_clone(self.begin_clone(task, SIGCHLD, data)?)
    }

    /// The first half of `clone`, which does the PID, namespace and IPC steps of Linux's
    /// `copy_process`. It takes Linux's [flags](crate::flags). The host then copies page tables and
    /// files, which may sleep, and commits or aborts.
    ///
    /// A signal that the creator's process gets from now on, as a member of a group or from `kill(-1)`, also goes
    /// to a new process. For one that came just before, do as Linux does: if the creator now has a signal
    /// pending, abort the clone and restart it.
    ///
    /// Without `CLONE_VM` it is linear in the creator's shared memory attachments. On failure
    /// `data` is dropped.
    pub fn begin_clone(
        &self,
        task: &Task<H>,
        flags: u64,
        data: H::Thread,
    ) -> Result<PendingClone<H>> {
        self.begin_clone_with_pids(task, flags, &[], data)
    }

    /// The same, with PIDs that the caller chooses, as `clone3`'s `set_tid`. The first is for the new task's
    /// own namespace, and each other for the parent of the one before. Each needs `CAP_CHECKPOINT_RESTORE`
    /// or `CAP_SYS_ADMIN` in the user namespace that owns its namespace.
    #[inline(always)]
    pub fn begin_clone_with_pids(
        &self,
        task: &Task<H>,
        flags: u64,
        pids: &[Pid],
        data: H::Thread,
    ) -> Result<PendingClone<H>> {
        let creator = task.handle_unless_exiting()?;
        let for_children = task.0.pid_namespace_for_children();
        let is_inconsistent = (has(flags, CLONE_THREAD)
            && (!has(flags, CLONE_SIGHAND) || has(flags, CLONE_NEWPID) || for_children.is_some()))
            || (has(flags, CLONE_SIGHAND) && !has(flags, CLONE_VM));
        ensure(
            !is_inconsistent && flags & CSIGNAL <= MAX_SIGNAL.into(),
            INVALID,
        )?;
        self.check_namespace_flags(task, flags, for_children)?;
        ensure(
            !(has(flags, CLONE_NEWIPC) && has(flags, CLONE_SYSVSEM)),
            INVALID,
        )?;
        ensure(!task.is_killed(), Error::Interrupted)?;
        if !pids.is_empty() {
            self.check_chosen_pids(task, flags, for_children, pids)?;
        }
        let limit = self.host.task_limit(task);
        let new_namespace = has(flags, CLONE_NEWPID)
            .then(|| self.new_pid_namespace(task))
            .transpose()?;
        let namespace = new_namespace.or(for_children);

        self.table.move_to_own_lock(task.process());
        let reserved = if has(flags, CLONE_THREAD) {
            self.update(task, |locked, _| {
                Ok(Reserved::Thread(
                    locked.reserve_thread(creator, limit, pids)?,
                ))
            })
        } else {
            let mut fork = Fork::new()
                .exit_signal((flags & CSIGNAL) as u8)
                .user_limit(limit);
            if has(flags, CLONE_PARENT) {
                fork = fork.clone_parent();
            }
            let fork = namespace.map_or(fork, |namespace| fork.in_namespace(namespace));
            self.update(task, |locked, _| {
                Ok(Reserved::Process(
                    locked.reserve_process(creator, fork, pids)?,
                ))
            })
        };
        // A new namespace then lasts for as long as any of its PIDs is in use.
        new_namespace.inspect(|&namespace| self.put_pid_namespace(namespace));
        self.build_task(
            reserved?,
            Some(task),
            namespace.unwrap_or(task.0.process.namespace),
            flags,
            data,
        )
    }

    #[cold]
    fn check_chosen_pids(
        &self,
        task: &Task<H>,
        flags: u64,
        for_children: Option<NamespaceHandle>,
        pids: &[Pid],
    ) -> Result<()> {
        let existing = self
            .table
            .table()
            .namespace(for_children.unwrap_or(task.0.process.namespace))?;
        let existing = core::iter::successors(Some(existing), |it| it.parent());
        // Whoever may create a namespace has `CAP_SYS_ADMIN` in the one that will own it.
        let count = pids.len() - usize::from(has(flags, CLONE_NEWPID));
        ensure(existing.clone().count() >= count, INVALID)?;
        // As Linux's `alloc_pid`, which checks each PID's range before the permission to choose it.
        for (namespace, pid) in existing.zip(&pids[pids.len() - count..]) {
            if !self.may_choose_pids(task, self.table.owner(namespace)) {
                let (bounds, _) = self.table.pid_range(namespace.handle())?;
                ensure((1..bounds.limit()).contains(&pid.0), INVALID)?;
                return Err(NOT_PERMITTED);
            }
        }
        Ok(())
    }

    /// The second half of `clone`: makes the task visible. It does not allocate. If the creator has
    /// been killed in the meantime, or the PID namespace's init has exited, it aborts the clone and
    /// fails.
    #[inline]
    pub fn commit_clone(&self, pending: PendingClone<H>) -> Result<Task<H>> {
        let PendingClone {
            task,
            creator,
            reserved,
            broadcasts,
        } = &pending;
        let committed = match reserved {
            Reserved::Process(new) => self.update_between_broadcasts(*creator, |locked| {
                locked.commit_process(new, || task.clone())?;
                self.pass_on_broadcasts(locked, *creator, task, *broadcasts);
                Ok(())
            }),
            Reserved::Thread(new) => self.update_process(*creator, |locked, _| {
                Ok(locked.commit_thread(new, || task.clone())?)
            }),
        };
        match committed {
            Ok(()) => Ok(pending.task),
            Err(error) => {
                self.abort_clone(pending);
                Err(error)
            }
        }
    }

    /// Cancels a clone, and releases its PIDs and resources. It does not allocate.
    pub fn abort_clone(&self, pending: PendingClone<H>) {
        pending.task.0.is_exiting.store(true, Relaxed);
        self.release_resources(&pending.task);
        self.abort_reservation(pending.creator, &pending.reserved);
    }

    #[cold]
    fn abort_reservation(&self, creator: ProcessHandle, reserved: &Reserved) {
        let is_process = matches!(reserved, Reserved::Process(_));
        _ = self.update_process(creator, |locked, _| {
            Ok(locked.abort(reserved.thread(), is_process)?)
        });
    }

    /// Allocates the [`Task`] for a reservation, and gives it its resources. On failure the
    /// reservation is aborted.
    #[inline(always)]
    fn build_task(
        &self,
        reserved: Reserved,
        creator: Option<&Task<H>>,
        namespace: NamespaceHandle,
        flags: u64,
        data: H::Thread,
    ) -> Result<PendingClone<H>> {
        let started = self.host.uptime();
        let (process, lock) = match (&reserved, creator) {
            (Reserved::Process(new), _) => (
                try_arc(Process::new(new, namespace, started)),
                creator.map_or(new.handle(), Task::process),
            ),
            (Reserved::Thread(_), Some(creator)) => {
                (Ok(creator.0.process.clone()), creator.process())
            }
            (Reserved::Thread(_), None) => unreachable!("a thread has a creator"),
        };
        let thread = process
            .and_then(|process| try_arc(Thread::new(data, process, reserved.thread(), started)));
        let pending = PendingClone {
            task: Task(thread.inspect_err(|_| self.abort_reservation(lock, &reserved))?),
            creator: lock,
            reserved,
            broadcasts: creator
                .map(|it| self.count_broadcasts(it))
                .unwrap_or_default(),
        };
        if has(flags, CLONE_NEWPID) {
            self.table
                .set_owner(namespace, self.host.user_namespace(&pending.task));
        }
        match creator.map_or(Ok(()), |creator| {
            self.inherit(&pending.task, creator, flags)
        }) {
            Ok(()) => Ok(pending),
            Err(error) => {
                self.abort_clone(pending);
                Err(error)
            }
        }
    }
}
