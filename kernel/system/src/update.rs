//! Changing the task table: turning its events into signals, wake-ups and kills, and doing afterwards
//! what must not be done under its locks.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::error::Result;
use crate::kernel::{Locked, ProcessView};
use crate::signals::{SIGCONT, SIGHUP, SIGKILL};
use crate::task::shared::{Bare, ReleaseQueue};
use crate::task::{Event, GroupHandle, ProcessHandle, ThreadHandle, ThreadState};
use crate::{Change, Exit, Host, Kernel, Notice, Pid, Signal, Task};

/// The most children, tracees, threads or waiters that are dealt with before the locks are dropped.
pub const STEPS: usize = 32;

/// Work that is left until the locks have been dropped.
#[derive(Clone, Copy)]
pub enum Later {
    /// Wake up to so many more of a process's waiters.
    WakeWaiters(ProcessHandle, u32),
    Kill(ProcessHandle),
    /// Wake the threads that have just been killed.
    WakeKilled(ProcessHandle),
    /// Send an orphaned group `SIGHUP` and `SIGCONT`.
    HangUp(GroupHandle),
}

/// What one call on the table has left to do.
pub struct Update<'k, H: Host> {
    kernel: &'k Kernel<H>,
    /// The caller, whose data need not be looked up.
    caller: Option<&'k Task<H>>,
    dead: ReleaseQueue,
    /// One step of the table leaves at most five, and no other is taken until they are done.
    later: [Cell<Option<Later>>; 6],
    len: Cell<usize>,
}

impl<H: Host> Kernel<H> {
    /// Calls `call` with the lock of the caller's process, as [`SharedTable::run`] does.
    ///
    /// [`SharedTable::run`]: crate::task::shared::SharedTable::run
    #[inline(always)]
    pub(crate) fn update<T>(
        &self,
        caller: &Task<H>,
        call: impl FnMut(&Locked<'_, H>, &Update<'_, H>) -> Result<T>,
    ) -> Result<T> {
        Update::new(self, Some(caller)).run(caller.process(), call)
    }

    /// The same with the lock of any process.
    #[inline(always)]
    pub(crate) fn update_process<T>(
        &self,
        process: ProcessHandle,
        call: impl FnMut(&Locked<'_, H>, &Update<'_, H>) -> Result<T>,
    ) -> Result<T> {
        Update::new(self, None).run(process, call)
    }

    /// Calls `call` with all locks. It must cause no event.
    pub(crate) fn with_all_locks<T>(&self, call: impl FnMut(&Locked<'_, H>) -> T) -> T {
        self.table.run_with_all(&ReleaseQueue::default(), call)
    }

    /// Wakes a thread, and the future that it is in, if any.
    pub(crate) fn wake(&self, task: &Task<H>) {
        task.0
            .waker
            .lock()
            .as_ref()
            .inspect(|waker| waker.wake_by_ref());
        self.host.wake(task);
    }

    pub(crate) fn kill_process(&self, process: ProcessHandle) -> Result<()> {
        self.update_process(process, |locked, update| {
            update.kill(locked, locked.process(process)?)
        })
    }

    /// Wakes the killed threads of a process and ends their ptrace stops, as Linux's `zap_other_threads`.
    fn wake_killed(&self, process: ProcessHandle) {
        let mut next = Some(0);
        while let Some(sequence) = next {
            let woken = self.update_process(process, |locked, _| {
                let process = locked.process(process)?;
                locked.need_all_if_traced(process)?;
                let mut threads = process.threads_from(sequence);
                for thread in threads
                    .by_ref()
                    .take(STEPS)
                    .filter(|it| it.state() == ThreadState::Living)
                {
                    let was_trapped = self.table.with_data(thread.handle(), |task| {
                        let is_killed = task.0.is_killed_with_process();
                        let was_trapped = is_killed && task.0.is_trapped.swap(false, Relaxed);
                        if is_killed {
                            task.0.is_killed.store(true, Release);
                            self.wake(task);
                        }
                        was_trapped
                    });
                    if was_trapped == Ok(true) {
                        locked.untrap(thread.handle())?;
                    }
                }
                Ok(threads.next().map(|thread| thread.sequence()))
            });
            next = woken.unwrap_or(None);
        }
    }
}

impl<'k, H: Host> Update<'k, H> {
    #[inline(always)]
    pub fn new(kernel: &'k Kernel<H>, caller: Option<&'k Task<H>>) -> Self {
        Self {
            kernel,
            caller,
            dead: ReleaseQueue::default(),
            later: Default::default(),
            len: Cell::new(0),
        }
    }

    #[inline(always)]
    fn run<T>(
        &self,
        process: ProcessHandle,
        call: impl FnMut(&Locked<'_, H>, &Self) -> Result<T>,
    ) -> Result<T> {
        let result = self.begin(process, call);
        if !(self.is_idle() && self.dead.is_empty()) {
            self.finish(process);
        }
        result
    }

    /// Makes the call. [`finish`](Self::finish) must follow.
    #[inline(always)]
    pub fn begin<T>(
        &self,
        process: ProcessHandle,
        mut call: impl FnMut(&Locked<'_, H>, &Self) -> Result<T>,
    ) -> Result<T> {
        // The released thread is dropped with no lock held.
        let (result, _released) = self.kernel.table.run(
            process,
            &self.dead,
            #[inline(always)]
            |locked| {
                let result = call(locked, self);
                let can_release = !self.dead.is_empty() && self.is_idle() && !locked.must_repeat();
                let release = || locked.release_next(|event| self.handle(event));
                (result, can_release.then(|| locked.attempt(release)))
            },
        );
        result
    }

    /// Does what was left for later, and releases the threads that no one will wait for.
    #[inline(never)]
    pub fn finish(&self, process: ProcessHandle) {
        let kernel = self.kernel;
        loop {
            for later in &self.later[..self.len.take()] {
                match later.take() {
                    Some(Later::WakeWaiters(process, count)) => {
                        self.wake_more_waiters(process, count)
                    }
                    Some(Later::Kill(process)) => _ = kernel.kill_process(process),
                    Some(Later::WakeKilled(process)) => kernel.wake_killed(process),
                    Some(Later::HangUp(group)) => [SIGHUP, SIGCONT]
                        .into_iter()
                        .for_each(|it| _ = kernel.signal_group(group, it)),
                    None => {}
                }
            }
            if self.dead.is_empty() {
                return;
            }
            drop((kernel.table).run(process, &self.dead, |locked| {
                locked.release_next(|event| self.handle(event))
            }));
        }
    }

    /// Whether nothing is left for later, so that another step may be taken.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.len.get() == 0
    }

    pub fn later(&self, work: Later) {
        self.later[self.len.replace(self.len.get() + 1)].set(Some(work));
    }

    #[inline(always)]
    pub fn with_task<T>(
        &self,
        thread: ThreadHandle,
        call: impl FnOnce(&Task<H>) -> T,
    ) -> Option<T> {
        match self.caller.filter(|caller| caller.0.handle == thread) {
            Some(caller) => Some(call(caller)),
            None => self.kernel.table.with_data(thread, call).ok(),
        }
    }

    #[inline(always)]
    pub fn handle(&self, event: Event<'_, Bare>) {
        let host = &self.kernel.host;
        match event {
            Event::Changed {
                watcher,
                child,
                change,
                signal,
                ..
            } => {
                let process = watcher.process();
                self.wake_waiters(process);
                match signal {
                    // A child's exit signal can be `SIGKILL`, which kills its parent unless the parent
                    // is a namespace's init.
                    Some(SIGKILL) if process.namespace().init() == Some(process) => {}
                    Some(SIGKILL) => self.later(Later::Kill(process.handle())),
                    Some(number) => {
                        let signal = Signal {
                            number,
                            code: change.si_code(),
                            pid: Pid(child.tid_in(process.namespace()).0),
                            uid: child.user().0,
                            value: 0,
                            // For a ptrace stop, `SIGCHLD` carries the signal without the `PTRACE_EVENT_*`.
                            status: match change {
                                Change::Trapped(code) => i32::from(code & 0x7f),
                                _ => change.si_status(),
                            },
                        };
                        self.with_task(watcher.handle(), |task| {
                            host.signal(task, signal.seen_by(host, task))
                        });
                    }
                    None => {}
                }
            }
            Event::Exited { process, exit, .. } => {
                _ = self.with_task(process.leader().handle(), |it| host.exited(it, exit))
            }
            event => self.handle_rare(event),
        }
    }

    #[inline(never)]
    fn handle_rare(&self, event: Event<'_, Bare>) {
        let kernel = self.kernel;
        match event {
            Event::Reparented { child, .. } => {
                _ = self.with_task(child.leader().handle(), |it| {
                    kernel.host.notice(it, Notice::Reparented)
                })
            }
            Event::Orphaned { group, .. } if group.has_stopped_member() => {
                self.later(Later::HangUp(group.handle()))
            }
            Event::Detached { tracer, tracee, .. } => {
                self.wake_tracee(tracee.handle());
                self.wake_waiters(tracer.process());
            }
            Event::ExecReady { thread, .. } => {
                _ = self.with_task(thread.handle(), |it| kernel.wake(it))
            }
            _ => {}
        }
    }

    /// Kills a process with `SIGKILL`.
    pub fn kill(&self, locked: &Locked<'_, H>, process: ProcessView<'_>) -> Result<()> {
        if locked.begin_kill(process.handle(), Exit::Killed(SIGKILL))? {
            self.with_task(process.leader().handle(), |it| {
                it.0.process.kill_all_but(None)
            });
            self.later(Later::WakeKilled(process.handle()));
        }
        Ok(())
    }

    /// Wakes a thread if it is in a ptrace stop.
    pub fn wake_tracee(&self, tracee: ThreadHandle) {
        self.with_task(tracee, |task| {
            task.0
                .is_trapped
                .swap(false, Relaxed)
                .then(|| self.kernel.wake(task))
        });
    }

    /// Wakes the threads of a process that are blocked in a wait.
    #[inline(always)]
    pub fn wake_waiters(&self, process: ProcessView<'_>) {
        if process.has_waiters() && self.wake_some_waiters(process) {
            self.later(Later::WakeWaiters(
                process.handle(),
                process.thread_count() as u32,
            ));
        }
    }

    /// Returns whether any is left.
    #[inline(never)]
    fn wake_some_waiters(&self, process: ProcessView<'_>) -> bool {
        for waiter in core::iter::from_fn(|| process.pop_waiter()).take(STEPS) {
            self.with_task(waiter, |task| self.kernel.wake(task));
        }
        process.has_waiters()
    }

    /// Those that were woken can be back at the end of the list by now, hence the count.
    fn wake_more_waiters(&self, process: ProcessHandle, count: u32) {
        let wake = |locked: &Locked<'_, H>| {
            locked
                .process(process)
                .is_ok_and(|it| self.wake_some_waiters(it))
        };
        for _ in (0..count).step_by(STEPS) {
            if !self.kernel.table.run(process, &self.dead, wake) {
                return;
            }
        }
    }
}
