//! `fork`, `clone` and `unshare`.

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use lock_api::Mutex;

use crate::error::{Error, INVALID, NOT_PERMITTED, Result, ensure, share};
use crate::flags::*;
use crate::kernel::Table;
use crate::signals::LAST_SIGNAL;
use crate::task::{Bitmap, CpuClock, Fork, NamespaceHandle, NewProcess, NewThread, Uid};
use crate::thread::{Process, Thread};
use crate::{Capability, Host, Kernel, Pid, Task, Tid};

enum Reserved {
    Process(NewProcess),
    Thread(NewThread),
}

/// A task that has its numbers, its namespaces and its attachments, but that nothing can find yet.
#[must_use = "a birth must be committed or aborted"]
pub struct Birth<H: Host> {
    task: Task<H>,
    creator: Option<Task<H>>,
    reserved: Reserved,
}

impl<H: Host> Birth<H> {
    /// The new thread. It must make no call before the commit.
    pub fn task(&self) -> &Task<H> {
        &self.task
    }

    /// Its number in its creator's namespace, which is what `clone` returns.
    pub fn tid_for_creator(&self) -> Tid {
        match &self.reserved {
            Reserved::Process(new) => Tid(new.pid_for_creator().0),
            Reserved::Thread(new) => new.tid(),
        }
    }
}

impl<H: Host> fmt::Debug for Birth<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Birth").field(&self.task).finish()
    }
}

fn has(flags: u64, bits: u64) -> bool {
    flags & bits != 0
}

fn new_pid_namespace<H: Host>(table: &mut Table<H>, task: &Task<H>) -> Result<NamespaceHandle> {
    let parent = table.thread(task.caller()?)?.namespace();
    let (parent, ids) = (parent.handle(), Bitmap::new(parent.ids().bounds()));
    Ok(table
        .create_namespace(parent, ids, ())
        .map_err(|refused| refused.error)?)
}

impl<H: Host> Kernel<H> {
    /// Makes a process of root's with no parent, in the first namespaces. The first is init, and the others
    /// serve as kernel threads. Nothing waits for one.
    pub fn spawn(&self, data: H::Thread) -> Result<Task<H>> {
        let new = self.table.lock().reserve_parentless(Uid(0))?;
        self.commit_clone(self.furnish(Reserved::Process(new), None, 0, data)?)
    }

    /// `fork`, for a host with nothing to do between its two steps.
    pub fn fork(&self, task: &Task<H>, data: H::Thread) -> Result<Task<H>> {
        self.commit_clone(self.begin_clone(task, SIGCHLD, data)?)
    }

    /// The first step of `clone`, with Linux's [flags](crate::flags). The host then copies what it must, and may
    /// sleep. Without `CLONE_VM` it costs a step for each attachment. On failure `data` is dropped.
    pub fn begin_clone(&self, task: &Task<H>, flags: u64, data: H::Thread) -> Result<Birth<H>> {
        let for_children = task.0.holdings.lock().pid_namespace_for_children;
        let is_contrary = (has(flags, CLONE_THREAD)
            && (!has(flags, CLONE_SIGHAND) || has(flags, CLONE_NEWPID) || for_children.is_some()))
            || (has(flags, CLONE_SIGHAND) && !has(flags, CLONE_VM));
        ensure(
            !is_contrary && flags & CSIGNAL <= LAST_SIGNAL.into(),
            INVALID,
        )?;
        self.check_namespace_flags(task, flags, for_children)?;
        ensure(
            !(has(flags, CLONE_NEWIPC) && has(flags, CLONE_SYSVSEM)),
            INVALID,
        )?;
        let limit = self.host.task_limit(task);

        let reserved = self.change(|table| {
            if has(flags, CLONE_THREAD) {
                return Ok(Reserved::Thread(
                    table.reserve_thread(task.caller()?, limit)?,
                ));
            }
            let mut fork = Fork::new()
                .exit_signal((flags & CSIGNAL) as u8)
                .user_limit(limit);
            if has(flags, CLONE_PARENT) {
                fork = fork.clone_parent();
            }
            let fresh = has(flags, CLONE_NEWPID)
                .then(|| new_pid_namespace(table, task))
                .transpose()?;
            let new = table.reserve_process(
                task.caller()?,
                fresh
                    .or(for_children)
                    .map_or(fork, |namespace| fork.in_namespace(namespace)),
            );
            // Its tasks keep it from here on.
            fresh.map(|namespace| table.close_namespace(namespace));
            Ok::<_, Error>(Reserved::Process(new?))
        })?;
        self.furnish(reserved, Some(task), flags, data)
    }

    /// Makes the task exist. It needs no memory. It fails, and aborts the birth, if the creator has been
    /// killed meanwhile or the namespace has ended.
    pub fn commit_clone(&self, birth: Birth<H>) -> Result<Task<H>> {
        let Birth {
            task,
            creator,
            reserved,
        } = birth;
        let result = self.change(|table| match reserved {
            _ if creator.as_ref().is_some_and(Task::is_killed) => {
                abort(table, reserved);
                Err(Error::Interrupted)
            }
            Reserved::Process(new) => table
                .commit_process(new, task.clone(), task.0.process.clone())
                .map_err(|refused| refused.error.into()),
            Reserved::Thread(new) => table
                .commit_thread(new, task.clone())
                .map_err(|refused| refused.error.into()),
        });
        result.inspect_err(|_| self.give_up(&task))?;
        self.forks.fetch_add(1, Relaxed);
        Ok(task)
    }

    /// Gives back all that the birth had taken. It needs no memory.
    pub fn abort_clone(&self, birth: Birth<H>) {
        self.give_up(&birth.task);
        self.change(|table| abort(table, birth.reserved));
    }

    /// `unshare`, of `CLONE_SYSVSEM`, `CLONE_NEWIPC` and `CLONE_NEWPID`. Either of the first two applies the undo
    /// list, if this thread is its last user.
    pub fn unshare(&self, task: &Task<H>, flags: u64) -> Result<()> {
        let for_children = {
            let holdings = task.0.holdings.lock();
            holdings.ipc()?;
            ensure(holdings.ticket.is_none(), INVALID)?;
            holdings.pid_namespace_for_children
        };
        self.check_namespace_flags(task, flags, for_children)?;
        let ipc = has(flags, CLONE_NEWIPC)
            .then(|| self.new_ipc())
            .transpose()?;
        let pids = has(flags, CLONE_NEWPID)
            .then(|| new_pid_namespace(&mut self.table.lock(), task))
            .transpose();
        let pids =
            pids.inspect_err(|_| ipc.iter().for_each(|unused| self.leave_ipc(task, unused)))?;

        let holdings = &mut *task.0.holdings.lock();
        holdings.pid_namespace_for_children = pids.or(for_children);
        if has(flags, CLONE_SYSVSEM | CLONE_NEWIPC) {
            self.drop_undo_list(task, holdings);
        }
        if let Some(old) = ipc.and_then(|new| holdings.ipc.replace(new)) {
            self.leave_ipc(task, &old);
        }
        Ok(())
    }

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

    fn furnish(
        &self,
        reserved: Reserved,
        creator: Option<&Task<H>>,
        flags: u64,
        data: H::Thread,
    ) -> Result<Birth<H>> {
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
                            .holdings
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
                    next_condemned: Mutex::new(None),
                    is_condemned: false.into(),
                };
                (new.leader(), share(process))
            }
        };
        let task = match process
            .and_then(|process| share(Thread::new(data, process, new, serial, started)))
        {
            Ok(thread) => Task(thread),
            Err(error) => {
                self.change(|table| abort(table, reserved));
                return Err(error);
            }
        };
        let birth = Birth {
            task,
            creator: creator.cloned(),
            reserved,
        };
        match self.endow(&birth.task, creator, flags) {
            Ok(()) => Ok(birth),
            Err(error) => {
                self.abort_clone(birth);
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
