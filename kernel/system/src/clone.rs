//! `fork`, `clone` and `unshare`.

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use lock_api::Mutex;

use crate::error::{Error, INVALID, NOT_PERMITTED, Result, ensure, try_arc};
use crate::flags::*;
use crate::kernel::Table;
use crate::signals::MAX_SIGNAL;
use crate::task::{Bitmap, CpuClock, Fork, NamespaceHandle, NewProcess, NewThread, Uid};
use crate::thread::{Process, Thread};
use crate::{Capability, Host, Kernel, Pid, Task, Tid};

/// A task that the task table has reserved: it has its PIDs, but is not committed yet.
enum Reserved {
    Process(NewProcess),
    Thread(NewThread),
}

/// A task between [`Kernel::begin_clone`] and its commit or abort. It has its PIDs, namespaces and
/// shared memory attachments, but no lookup finds it yet.
#[must_use = "a pending clone must be committed or aborted"]
pub struct PendingClone<H: Host> {
    task: Task<H>,
    creator: Option<Task<H>>,
    reserved: Reserved,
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

/// Creates a child of the task's PID namespace, with the same `pid_max`.
fn new_pid_namespace<H: Host>(table: &mut Table<H>, task: &Task<H>) -> Result<NamespaceHandle> {
    // The table's error also hands back the data that was passed in, which is not needed here.
    let parent = table.thread(task.handle_unless_exiting()?)?.namespace();
    let (parent, ids) = (parent.handle(), Bitmap::new(parent.ids().bounds()));
    Ok(table
        .create_namespace(parent, ids, ())
        .map_err(|failure| failure.error)?)
}

impl<H: Host> Kernel<H> {
    /// Creates a process with no parent, in the initial namespaces. It counts against uid 0's
    /// `RLIMIT_NPROC`. The first such process is init, and later ones can serve as kernel threads.
    /// No one can wait for such a process, so it is reaped when it exits.
    pub fn spawn(&self, data: H::Thread) -> Result<Task<H>> {
        let new = self.table.lock().reserve_parentless(Uid(0))?;
        self.commit_clone(self.build_task(Reserved::Process(new), None, 0, data)?)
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
    /// Without `CLONE_VM` it is linear in the creator's shared memory attachments. On failure
    /// `data` is dropped.
    pub fn begin_clone(
        &self,
        task: &Task<H>,
        flags: u64,
        data: H::Thread,
    ) -> Result<PendingClone<H>> {
        let for_children = task.0.resources.lock().pid_namespace_for_children;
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
        let limit = self.host.task_limit(task);

        let reserved = self.update_table(|table| {
            if has(flags, CLONE_THREAD) {
                return Ok(Reserved::Thread(
                    table.reserve_thread(task.handle_unless_exiting()?, limit)?,
                ));
            }
            let mut fork = Fork::new()
                .exit_signal((flags & CSIGNAL) as u8)
                .user_limit(limit);
            if has(flags, CLONE_PARENT) {
                fork = fork.clone_parent();
            }
            let new_namespace = has(flags, CLONE_NEWPID)
                .then(|| new_pid_namespace(table, task))
                .transpose()?;
            let new = table.reserve_process(
                task.handle_unless_exiting()?,
                new_namespace
                    .or(for_children)
                    .map_or(fork, |namespace| fork.in_namespace(namespace)),
            );
            // Drop this call's reference to the new namespace, which then lasts as long as any of
            // its PIDs is in use.
            new_namespace.map(|namespace| table.close_namespace(namespace));
            Ok::<_, Error>(Reserved::Process(new?))
        })?;
        self.build_task(reserved, Some(task), flags, data)
    }

    /// The second half of `clone`: makes the task visible. It does not allocate. If the creator has
    /// been killed in the meantime, or the PID namespace's init has exited, it aborts the clone and
    /// fails.
    pub fn commit_clone(&self, pending: PendingClone<H>) -> Result<Task<H>> {
        let PendingClone {
            task,
            creator,
            reserved,
        } = pending;
        let result = self.update_table(|table| match reserved {
            _ if creator.as_ref().is_some_and(Task::is_killed) => {
                abort(table, reserved);
                Err(Error::Interrupted)
            }
            Reserved::Process(new) => table
                .commit_process(new, task.clone(), task.0.process.clone())
                .map_err(|failure| failure.error.into()),
            Reserved::Thread(new) => table
                .commit_thread(new, task.clone())
                .map_err(|failure| failure.error.into()),
        });
        result.inspect_err(|_| self.release_resources(&task))?;
        self.forks.fetch_add(1, Relaxed);
        Ok(task)
    }

    /// Cancels a clone, and releases its PIDs and resources. It does not allocate.
    pub fn abort_clone(&self, pending: PendingClone<H>) {
        self.release_resources(&pending.task);
        self.update_table(|table| abort(table, pending.reserved));
    }

    /// `unshare`, as Linux's `ksys_unshare`, for `CLONE_SYSVSEM`, `CLONE_NEWIPC` and
    /// `CLONE_NEWPID`. With `CLONE_SYSVSEM` or `CLONE_NEWIPC` the thread drops its reference to its
    /// `SEM_UNDO` list, which is applied if no other thread shares it.
    pub fn unshare(&self, task: &Task<H>, flags: u64) -> Result<()> {
        let for_children = {
            let resources = task.0.resources.lock();
            resources.ipc()?;
            // A thread cannot unshare while it is blocked in an IPC call.
            ensure(resources.pending_ipc_call.is_none(), INVALID)?;
            resources.pid_namespace_for_children
        };
        self.check_namespace_flags(task, flags, for_children)?;
        let ipc = has(flags, CLONE_NEWIPC)
            .then(|| self.new_ipc())
            .transpose()?;
        let pid_namespace = has(flags, CLONE_NEWPID)
            .then(|| new_pid_namespace(&mut self.table.lock(), task))
            .transpose();
        let pid_namespace = pid_namespace
            .inspect_err(|_| ipc.iter().for_each(|unused| self.put_ipc(task, unused)))?;

        let resources = &mut *task.0.resources.lock();
        resources.pid_namespace_for_children = pid_namespace.or(for_children);
        if has(flags, CLONE_SYSVSEM | CLONE_NEWIPC) {
            self.drop_undo_list(task, resources);
        }
        if let Some(old) = ipc.and_then(|new| resources.ipc.replace(new)) {
            self.put_ipc(task, &old);
        }
        Ok(())
    }

    /// Creating a namespace needs `CAP_SYS_ADMIN`. `CLONE_NEWPID` is also invalid if the thread has
    /// already unshared a PID namespace for its children (`for_children`).
    fn check_namespace_flags(
        &self,
        task: &Task<H>,
        flags: u64,
        for_children: Option<NamespaceHandle>,
    ) -> Result<()> {
        ensure(
            !has(flags, CLONE_NEWIPC | CLONE_NEWPID)
                || self.host.is_capable(task, Capability::SysAdmin),
            NOT_PERMITTED,
        )?;
        ensure(!has(flags, CLONE_NEWPID) || for_children.is_none(), INVALID)
    }

    /// Allocates the [`Task`] for a reservation, and gives it its resources. On failure the
    /// reservation is aborted.
    fn build_task(
        &self,
        reserved: Reserved,
        creator: Option<&Task<H>>,
        flags: u64,
        data: H::Thread,
    ) -> Result<PendingClone<H>> {
        let (serial, started) = (self.next_serial(), self.host.uptime());
        let (new, process) = match &reserved {
            Reserved::Thread(new) => (
                new,
                creator
                    .map(|creator| creator.0.process.clone())
                    .ok_or(INVALID),
            ),
            Reserved::Process(new) => {
                let global_pid = Pid(new.leader().global_tid().0);
                let is_nested = creator.is_some_and(|creator| {
                    creator.0.process.is_nested
                        || has(flags, CLONE_NEWPID)
                        || creator
                            .0
                            .resources
                            .lock()
                            .pid_namespace_for_children
                            .is_some()
                });
                let process = Process {
                    handle: new.handle(),
                    pid: new.pid(),
                    global_pid,
                    is_nested,
                    serial,
                    started,
                    clock: CpuClock::new(),
                    first_waiter: Mutex::new(None),
                    next_to_kill: Mutex::new(None),
                    is_kill_queued: false.into(),
                };
                (new.leader(), try_arc(process))
            }
        };
        let task = match process
            .and_then(|process| try_arc(Thread::new(data, process, new, serial, started)))
        {
            Ok(thread) => Task(thread),
            Err(error) => {
                self.update_table(|table| abort(table, reserved));
                return Err(error);
            }
        };
        let pending = PendingClone {
            task,
            creator: creator.cloned(),
            reserved,
        };
        match self.init_resources(&pending.task, creator, flags) {
            Ok(()) => Ok(pending),
            Err(error) => {
                self.abort_clone(pending);
                Err(error)
            }
        }
    }
}

fn abort<H: Host>(table: &mut Table<H>, reserved: Reserved) {
    match reserved {
        Reserved::Process(new) => table.abort_process(new),
        Reserved::Thread(new) => table.abort_thread(new),
    }
}
