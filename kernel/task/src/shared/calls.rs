//! The calls of a shared table. Each asks for the locks that it needs, and then does what the call of the
//! same name does in a [`Table`](crate::Table).

use lock_api::RawMutex;
use throng_id::{Bitmap, Bounds};

use super::cache::CachedSupply;
use super::{Bare, ChildWalk, ExitProgress, ExitStep, Found, Locked};
use crate::records::{JobState, NamespaceRecord, TaskRef};
use crate::store::Record;
use crate::supply::Supply;
use crate::target::ResolvedTarget;
use crate::wait_index::{Kind, WaitEvent};
use crate::{
    CpuTime, Error, Event, Exit, Exiting, Fork, Host, NamespaceHandle, NewProcess, NewThread, Pid,
    ProcessHandle, Target, ThreadHandle, ThreadState, Uid, WaitOptions,
};

const SIGCHLD: u8 = Bare::SIGCHLD;

/// Creating tasks.
impl<'t, R: RawMutex, D> Locked<'t, R, D> {
    /// Calls `reserve`. What stops it may only be waiting in a cache, so it is then called again with all
    /// locks and with the caches empty.
    #[inline(always)]
    fn reserve<T>(
        &self,
        namespace: &NamespaceRecord,
        chosen: &[Pid],
        reserve: impl FnOnce(&mut CachedSupply<'t, R, D>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.need_all_unless_living(namespace)?;
        self.need_all_if(!chosen.is_empty())?;
        let mut supply = self.supply();
        if self.has_all() {
            supply.empty_caches();
        }
        let result = reserve(&mut supply);
        self.need_all_if(matches!(
            result,
            Err(Error::TaskLimit | Error::UserLimit | Error::OutOfNumbers)
        ))?;
        result
    }

    pub fn reserve_parentless(&self, user: Uid) -> Result<NewProcess, Error> {
        self.need_all()?;
        self.reserve(self.records.root.at(self.records), &[], |supply| {
            self.records.reserve_parentless(supply, user, SIGCHLD)
        })
    }

    #[inline(always)]
    pub fn reserve_process(
        &self,
        creator: ThreadHandle,
        fork: Fork,
        chosen: &[Pid],
    ) -> Result<NewProcess, Error> {
        let creator = self.living(creator)?;
        let own = creator.process.namespace.at(self.records);
        let namespace = (fork.namespace).map_or(Ok(own), |it| self.records.find_namespace(it))?;
        self.reserve(namespace, chosen, |supply| {
            self.records
                .reserve_process(supply, creator, fork, chosen, SIGCHLD)
        })
    }

    #[inline]
    pub fn reserve_thread(
        &self,
        creator: ThreadHandle,
        user_limit: Option<u64>,
        chosen: &[Pid],
    ) -> Result<NewThread, Error> {
        let creator = self.living(creator)?;
        self.reserve(
            creator.process.namespace.at(self.records),
            chosen,
            |supply| {
                self.records
                    .reserve_thread(supply, creator, user_limit, chosen)
            },
        )
    }

    /// `data` is called only if it succeeds. If it fails, the reservation must be aborted.
    #[inline(always)]
    pub fn commit_process(&self, new: &NewProcess, data: impl FnOnce() -> D) -> Result<(), Error> {
        self.need_all_if(new.clone_parent)?;
        let checked = self.check_commit(new.leader())?;
        let mut supply = self.set_data(new.leader(), data());
        self.records
            .commit_process(&mut supply, checked, new.clone_parent, SIGCHLD);
        Ok(())
    }

    /// The same for a thread.
    #[inline]
    pub fn commit_thread(&self, new: &NewThread, data: impl FnOnce() -> D) -> Result<(), Error> {
        let checked = self.check_commit(new)?;
        let mut supply = self.set_data(new, data());
        self.records.commit_thread(&mut supply, checked);
        Ok(())
    }

    #[inline(always)]
    fn check_commit(&self, new: &NewThread) -> Result<crate::fork::Checked<'t>, Error> {
        self.need_all_if(new.creator.is_none())?;
        let creator = new.creator.map(|it| self.living(it)).transpose()?;
        let checked = self.records.check_commit(new, creator)?;
        self.need_all_unless_living(checked.namespace)
            .map(|()| checked)
    }

    /// A thread gets its data before a lookup can find it.
    #[inline(always)]
    fn set_data(&self, new: &NewThread, data: D) -> CachedSupply<'t, R, D> {
        *self.shared.slots.at(new.handle().index()).0.lock() = Some(data);
        let supply = self.supply();
        supply.cache.count_fork();
        supply
    }

    pub fn abort(&self, new: &NewThread, is_process: bool) -> Result<(), Error> {
        let upid = self.records.reserved(new)?.upid.at(self.records);
        self.need_all_unless_living(upid.namespace.at(self.records))?;
        self.records.abort(&mut self.supply(), new, is_process);
        Ok(())
    }
}

/// Exec, exit and wait.
impl<'t, R: RawMutex, D> Locked<'t, R, D> {
    /// Returns whether the process has other threads, which are now to be killed.
    pub fn begin_exec(&self, thread: ThreadHandle) -> Result<bool, Error> {
        let task = self.living(thread)?;
        task.begin_exec()
            .map(|()| task.process.thread_count.get() > 1)
    }

    /// Returns the data of the leader that the thread has replaced, if any.
    pub fn finish_exec(
        &self,
        thread: ThreadHandle,
        mut notify: impl FnMut(Event<'_, Bare>),
    ) -> Result<Option<D>, Error> {
        let task = self.living(thread)?;
        let changes_links = !task.is_leader() || task.process.exit_signal.get() != SIGCHLD;
        self.need_all_if(changes_links && self.records.has_one_thread_left(task.process))?;
        match self.notifier(&mut notify).finish_exec(task)? {
            true => self.release_next(notify),
            false => Ok(None),
        }
    }

    /// Ends any wait and any ptrace stop of a thread, and marks it as exiting. With `is_group_exit` it first
    /// begins the exit of its process. Also returns whether other threads are now to be killed.
    #[inline(always)]
    pub fn begin_exit(
        &self,
        thread: ThreadHandle,
        is_group_exit: bool,
        exit: Exit,
    ) -> Result<(Exiting, bool), Error> {
        let task = self.living(thread)?;
        self.need_all_if_stopped_or_traced(task.process)?;
        let kills = is_group_exit && self.records.begin_group_exit(task, exit, SIGCHLD);
        self.set_waiting(task, false);
        if task.thread.trap.get().is_some() {
            self.records.set_trap(thread, None)?;
        }
        let exiting = self.records.begin_thread_exit(task, exit, SIGCHLD)?;
        Ok((exiting, kills && task.process.thread_count.get() > 1))
    }

    /// Returns whether the process's threads are now to be killed.
    pub fn begin_kill(&self, process: ProcessHandle, exit: Exit) -> Result<bool, Error> {
        let process = self.process(process)?.record;
        self.need_all_if_stopped_or_traced(process)?;
        Ok(self.records.begin_kill(process, exit, SIGCHLD))
    }

    /// Takes one step of `finish_exit`.
    #[inline(always)]
    pub fn exit_step(
        &self,
        thread: ThreadHandle,
        exit: Exit,
        progress: &mut ExitProgress,
        notify: impl FnMut(Event<'_, Bare>),
    ) -> Result<ExitStep, Error> {
        let task = self.task(thread)?;
        let TaskRef { thread, process } = task;
        match thread.state.get() {
            ThreadState::Living => {}
            ThreadState::Draining => self.need_all()?,
            // The last release in its namespace has finished an init's exit.
            _ => return Ok(ExitStep::Done),
        }
        self.need_all_if_stopped_or_traced(process)?;
        let is_last = !thread.in_living.is_linked() || thread.in_living.is_alone(thread);
        let affects_others =
            is_last && (process.has_outside_parent.get() || self.records.is_init(process));
        self.need_all_if(
            affects_others || !thread.children.is_empty() || !thread.tracees.is_empty(),
        )?;
        if task.is_leader() {
            self.need_parent(process)?;
        }
        let step = self.notifier(notify).exit_step(task, exit, progress);
        if step == ExitStep::EndedNamespace {
            self.supply().empty_caches();
        }
        Ok(step)
    }

    /// Releases the first thread of the queue, if there is one, and returns its data.
    #[inline(always)]
    pub fn release_next(&self, notify: impl FnMut(Event<'_, Bare>)) -> Result<Option<D>, Error> {
        let records = self.records;
        let Some(task) = self.dead.first(records).map(|thread| records.task(thread)) else {
            return Ok(None);
        };
        let TaskRef { thread, process } = task;
        self.need(process.home.get())?;
        self.need_all_unless_living(process.namespace.at(records))?;
        let mut supply = self.supply();
        if task.is_leader() {
            let upid = thread.upid.at(records);
            self.need_all_if(
                process.is_subreaper.get() || upid.group.is_some() || upid.session.is_some(),
            )?;
            if process.in_members.is_alone(process) {
                // It may be the last member of its group. The pool's lock keeps that so.
                supply.lock_pool();
                let list = process.members.at(records);
                self.need_all_if(list.in_group.is_alone(list))?;
            }
        } else if records.leader(process).is(ThreadState::Zombie) {
            self.need_all_if_stopped_or_traced(process)?;
            self.need_parent(process)?;
        }
        self.dead.pop_first(thread);
        let data = self.shared.slots.at(thread.index()).0.lock().take();
        let released = records.release(&mut supply, task);
        drop(supply);
        if released.has_consequences() {
            self.notifier(notify).after_release(&released);
        }
        Ok(data)
    }

    /// `None` means that there is nothing to report, and with `sleeps` the thread is then among its
    /// process's waiters. `cpu_of` gives the CPU time of a thread's process.
    #[inline(always)]
    pub fn wait(
        &self,
        waiter: ThreadHandle,
        (target, options): (Target, WaitOptions),
        sleeps: bool,
        cpu_of: impl FnOnce(ThreadHandle) -> CpuTime,
        notify: impl FnMut(Event<'_, Bare>),
    ) -> Result<Option<Found>, Error> {
        let (records, waiter) = (self.records, self.living(waiter)?);
        self.set_waiting(waiter, false);
        let target = records
            .resolve_target(waiter, target)
            .ok_or(Error::NoChild)?;
        if let ResolvedTarget::Thread(_, key) = target {
            self.task(ThreadHandle(key)).map_err(|_| Error::NoChild)?;
        }
        let Some(link) = records.find_event(waiter, target, options)? else {
            self.set_waiting(waiter, sleeps);
            return Ok(None);
        };
        let watched = records.watched(link);
        self.need(watched.process.home.get())?;
        let is_plain_exit = [Kind::Child, Kind::Clone]
            .map(|it| WaitEvent::Exit.class(it))
            .contains(&link.class.get());
        self.need_all_if(!is_plain_exit || watched.is_traced())?;
        let own = cpu_of(ThreadHandle(watched.thread.header.key()));
        Ok(Some(
            (self.notifier(notify)).consume_event(waiter, link, watched, options, own),
        ))
    }

    #[inline(always)]
    fn set_waiting(&self, TaskRef { thread, process }: TaskRef<'_>, is_waiting: bool) {
        match (thread.in_waiters.is_linked(), is_waiting) {
            (false, true) => process.waiters.push(self.records, thread),
            (true, false) => process.waiters.remove(self.records, thread),
            _ => {}
        }
    }

    /// Takes a thread off its process's list of waiters.
    pub fn stop_waiting(&self, thread: ThreadHandle) -> Result<(), Error> {
        self.task(thread).map(|task| self.set_waiting(task, false))
    }
}

#[doc(hidden)]
impl crate::Process<'_, Bare> {
    /// Whether any of its threads is blocked in a wait. Its lock must be held.
    #[inline(always)]
    pub fn has_waiters(self) -> bool {
        !self.record.waiters.is_empty()
    }

    /// Takes its oldest waiter off the list. Its lock must be held.
    #[inline]
    pub fn pop_waiter(self) -> Option<ThreadHandle> {
        let (records, waiters) = (&self.table.records, &self.record.waiters);
        let first = waiters.first.follow(records)?;
        waiters.remove(records, first);
        Some(ThreadHandle(first.header.key()))
    }
}

/// The rest.
impl<R: RawMutex, D> Locked<'_, R, D> {
    /// Returns the process that has moved, whose children are yet to be [updated](Self::update_next_child).
    pub fn setpgid(
        &self,
        caller: ThreadHandle,
        pid: Pid,
        pgid: Pid,
    ) -> Result<ProcessHandle, Error> {
        self.need_all()?;
        Ok(self
            .records
            .setpgid(&mut self.supply(), self.living(caller)?, pid, pgid, SIGCHLD)?
            .process)
    }

    /// As for [`setpgid`](Self::setpgid).
    pub fn setsid(&self, caller: ThreadHandle) -> Result<ProcessHandle, Error> {
        self.need_all()?;
        Ok(self
            .records
            .setsid(&mut self.supply(), self.living(caller)?.process, SIGCHLD)?
            .process)
    }

    /// Returns whether there are more.
    pub fn update_next_child(
        &self,
        process: ProcessHandle,
        walk: &mut ChildWalk,
    ) -> Result<bool, Error> {
        self.need_all()
            .map(|()| self.records.update_next_child(process, walk))
    }

    pub fn set_subreaper(&self, process: ProcessHandle, is_subreaper: bool) -> Result<(), Error> {
        self.need_all()?;
        self.process(process)
            .map(|it| self.records.set_subreaper(it.record, is_subreaper))
    }

    pub fn set_auto_reap(&self, process: ProcessHandle, is_automatic: bool) -> Result<(), Error> {
        self.process(process)
            .map(|it| it.record.reaps_automatically.set(is_automatic))
    }

    pub fn set_user(&self, thread: ThreadHandle, user: Uid) -> Result<(), Error> {
        (self.records).set_user(&mut self.supply(), self.living(thread)?.thread, user)
    }

    pub fn stop(
        &self,
        process: ProcessHandle,
        signal: u8,
        notify: impl FnMut(Event<'_, Bare>),
    ) -> Result<(), Error> {
        self.need_all()?;
        self.process(process)
            .map(|it| self.notifier(notify).stop(it.record, signal))
    }

    pub fn resume(
        &self,
        process: ProcessHandle,
        notify: impl FnMut(Event<'_, Bare>),
    ) -> Result<(), Error> {
        let process = self.process(process)?.record;
        self.need_all_if(matches!(process.job.get(), JobState::Stopped(_)))?;
        self.notifier(notify).resume(process);
        Ok(())
    }

    pub fn attach(&self, tracer: ThreadHandle, tracee: ThreadHandle) -> Result<(), Error> {
        self.need_all()
            .and_then(|()| self.records.attach(tracer, tracee))
    }

    pub fn detach(
        &self,
        tracee: ThreadHandle,
        notify: impl FnMut(Event<'_, Bare>),
    ) -> Result<(), Error> {
        self.need_all()
            .and_then(|()| self.notifier(notify).detach(tracee))
    }

    pub fn trap(
        &self,
        tracee: ThreadHandle,
        code: u16,
        notify: impl FnMut(Event<'_, Bare>),
    ) -> Result<(), Error> {
        self.need_all()
            .and_then(|()| self.notifier(notify).trap(tracee, code))
    }

    pub fn untrap(&self, tracee: ThreadHandle) -> Result<(), Error> {
        self.need_all()
            .and_then(|()| self.records.set_trap(tracee, None).map(drop))
    }

    /// The new namespace has its parent's bounds.
    pub fn create_namespace(&self, parent: NamespaceHandle) -> Result<NamespaceHandle, Error> {
        self.need_all()?;
        let (parent, mut supply) = (self.records.find_namespace(parent)?, self.supply());
        let slots = &mut supply.pool_state().ids;
        let ids = Bitmap::new(slots.at(parent.index()).0.bounds());
        let namespace = self.records.add_namespace(slots, Some(parent), ids, ())?;
        Ok(NamespaceHandle(namespace.header.key()))
    }

    pub fn open_namespace(&self, namespace: NamespaceHandle) -> Result<(), Error> {
        self.need_all()
            .and_then(|()| self.records.open_namespace(namespace))
    }

    pub fn close_namespace(&self, namespace: NamespaceHandle) -> Result<(), Error> {
        self.need_all()
            .and_then(|()| self.records.close_namespace(namespace))
    }

    /// Calls `call` on a namespace's allocator, once no cache has any of its PIDs.
    fn with_ids<T>(
        &self,
        namespace: NamespaceHandle,
        call: impl FnOnce(&mut Bitmap) -> T,
    ) -> Result<T, Error> {
        self.need_all()?;
        let (namespace, mut supply) = (self.records.find_namespace(namespace)?, self.supply());
        supply.empty_caches();
        Ok(call(
            &mut supply.pool_state().ids.at_mut(namespace.index()).0,
        ))
    }

    pub fn set_bounds(&self, namespace: NamespaceHandle, bounds: Bounds) -> Result<(), Error> {
        self.with_ids(namespace, |ids| ids.set_bounds(bounds))
    }

    pub fn set_last_pid(&self, namespace: NamespaceHandle, last: Pid) -> Result<(), Error> {
        self.with_ids(namespace, |ids| ids.set_last(last.0))?
            .map_err(|_| Error::Invalid)
    }

    pub fn set_task_limit(&self, limit: u32) -> Result<(), Error> {
        self.need_all()
            .map(|()| self.shared.settings.0.task_limit.set(limit))
    }

    /// The exact numbers of tasks, and of PIDs in use in the root namespace.
    pub fn counts(&self) -> Result<(usize, usize), Error> {
        let numbers = self.with_ids(self.table().root().handle(), |ids| ids.len())?;
        Ok((self.table().task_count(), numbers))
    }
}
