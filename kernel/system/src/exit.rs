//! `exit` and `exit_group`. Nothing here allocates.

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use crate::error::Result;
use crate::kernel::Locked;
use crate::task::shared::{ExitProgress, ExitStep};
use crate::update::{Later, STEPS, Update};
use crate::{Exit, Host, Kernel, Pid, Task};

/// The scope of an exit: one thread, or its whole process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// The thread alone, as for `exit`.
    Thread,
    /// Its whole process, as for `exit_group` or a fatal signal. The other threads are killed.
    Process,
}

/// A thread between [`Kernel::begin_exit`] and [`Kernel::finish_exit`]. It has released its IPC
/// resources, and its parent has not been notified yet.
#[must_use = "an exit must be finished"]
pub struct Exiting<H: Host> {
    task: Task<H>,
    exit: Exit,
    is_last: bool,
}

impl<H: Host> Exiting<H> {
    /// Whether it is the last thread of its process to exit, like `group_dead` in Linux's
    /// `do_exit`. That thread should release the process's resources.
    pub fn is_last(&self) -> bool {
        self.is_last
    }
}

impl<H: Host> fmt::Debug for Exiting<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exiting")
            .field(&self.task)
            .field(&self.exit)
            .finish()
    }
}

impl<H: Host> Kernel<H> {
    /// `exit` in one step, as Linux's `do_exit`. A thread that was [killed](Task::is_killed) calls
    /// this too. If the whole process was killed, the process keeps that exit status, whatever the
    /// `exit` argument is.
    pub fn exit(&self, task: &Task<H>, exit: Exit) -> Result<()> {
        self.exit_at_once(task, Extent::Thread, exit)
    }

    /// `exit_group` in one step, as Linux's `do_group_exit`.
    pub fn exit_group(&self, task: &Task<H>, exit: Exit) -> Result<()> {
        self.exit_at_once(task, Extent::Process, exit)
    }

    /// The first half of `exit` or `exit_group`. It cancels any call that the thread is blocked in.
    /// It then detaches the thread's shared memory, applies its `SEM_UNDO` list and destroys its
    /// IPC namespace. Each of those three steps is skipped if the resource still has another user:
    /// a thread or, for the namespace, a mapping of one of its segments.
    ///
    /// Detaching can free a segment's memory, so the thread must already have stopped using its
    /// page tables. Afterwards the host closes files, which may sleep, and calls
    /// [`finish_exit`](Self::finish_exit).
    pub fn begin_exit(&self, task: &Task<H>, extent: Extent, exit: Exit) -> Result<Exiting<H>> {
        self.begin_exit_with(task, extent, exit, || ())
    }

    /// It calls `release_memory` once the status is set and the other threads are killed.
    pub(crate) fn begin_exit_with(
        &self,
        task: &Task<H>,
        extent: Extent,
        exit: Exit,
        release_memory: impl FnOnce(),
    ) -> Result<Exiting<H>> {
        let is_last = self.start_exit(task, extent, exit, release_memory)?;
        Ok(Exiting {
            task: task.clone(),
            exit,
            is_last,
        })
    }

    /// The second half of an exit, as Linux's `exit_notify`. It reparents the thread's children,
    /// and notifies its parent and tracer. The last thread of an init kills the rest of its PID namespace.
    pub fn finish_exit(&self, Exiting { task, exit, .. }: Exiting<H>) {
        self.complete_exit(&task, exit, ExitProgress::default(), ExitStep::More);
    }

    #[inline]
    fn exit_at_once(&self, task: &Task<H>, extent: Extent, exit: Exit) -> Result<()> {
        let mut progress = ExitProgress::default();
        let step = if task.0.has_resources.load(Relaxed) {
            self.start_exit(task, extent, exit, || ())
                .map(|_| ExitStep::More)?
        } else {
            // There is nothing to do between the halves, so the lock need not be dropped.
            self.save_usage(task)?;
            self.update(
                task,
                #[inline(always)]
                |locked, update| {
                    self.mark_exiting(locked, update, task, extent, exit)?;
                    let step = || {
                        locked.exit_step(task.0.handle, exit, &mut progress, |event| {
                            update.handle(event)
                        })
                    };
                    Ok((update.is_idle().then(|| locked.attempt(step)).flatten())
                        .unwrap_or(ExitStep::More))
                },
            )?
        };
        if step != ExitStep::Done {
            self.complete_exit(task, exit, progress, step);
        }
        Ok(())
    }

    /// Returns whether the thread is the last of its process.
    fn start_exit(
        &self,
        task: &Task<H>,
        extent: Extent,
        exit: Exit,
        release_memory: impl FnOnce(),
    ) -> Result<bool> {
        self.save_usage(task)?;
        let is_last = self.update(task, |locked, update| {
            self.mark_exiting(locked, update, task, extent, exit)
        })?;
        release_memory();
        self.release_resources(task);
        Ok(is_last)
    }

    #[inline(always)]
    fn save_usage(&self, task: &Task<H>) -> Result<()> {
        task.handle_unless_exiting()?;
        let usage = self.host.usage(task);
        task.0.is_counted.store(true, Relaxed);
        task.0.process.add_usage(usage, |past| &mut past.threads);
        Ok(())
    }

    #[inline(always)]
    fn mark_exiting(
        &self,
        locked: &Locked<'_, H>,
        update: &Update<'_, H>,
        task: &Task<H>,
        extent: Extent,
        exit: Exit,
    ) -> Result<bool> {
        // If this thread was killed, either the whole process is already exiting, or another
        // thread's exec is killing this thread. A group exit would kill that other thread, and
        // cancel its exec.
        let (own, is_killed) = (&task.0, task.is_killed());
        let (exiting, kills) =
            locked.begin_exit(own.handle, extent == Extent::Process && !is_killed, exit)?;
        own.is_killed.store(is_killed, Relaxed);
        own.is_exiting.store(true, Relaxed);
        own.is_trapped.store(false, Relaxed);
        own.set_blocked_in(None);
        if kills {
            own.process.kill_all_but(Some(own.handle));
            update.later(Later::WakeKilled(task.process()));
        }
        Ok(exiting.is_last)
    }

    #[inline(never)]
    fn complete_exit(
        &self,
        task: &Task<H>,
        exit: Exit,
        mut progress: ExitProgress,
        mut step: ExitStep,
    ) {
        while step != ExitStep::Done {
            if step == ExitStep::EndedNamespace {
                // As Linux's `zap_pid_ns_processes`. No process can be added to the namespace any more.
                let next = |from| self.table.next_process(task.0.process.namespace, from);
                for (_, process) in
                    core::iter::successors(next(Pid(0)), |(pid, _)| next(Pid(pid.0 + 1)))
                {
                    _ = self.kill_process(process);
                }
            }
            let steps = self.update(task, |locked, update| {
                for _ in 0..STEPS {
                    match locked.exit_step(task.0.handle, exit, &mut progress, |event| {
                        update.handle(event)
                    })? {
                        ExitStep::More if update.is_idle() => {}
                        step => return Ok(step),
                    }
                }
                Ok(ExitStep::More)
            });
            step = steps.unwrap_or(ExitStep::Done);
        }
    }
}
