//! `exit` and `exit_group`. Nothing here allocates.

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, Result};
use crate::events::clear_traps;
use crate::{Exit, Host, Kernel, Task};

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
        self.begin_exit(task, Extent::Thread, exit)
            .map(|exiting| self.finish_exit(exiting))
    }

    /// `exit_group` in one step, as Linux's `do_group_exit`.
    pub fn exit_group(&self, task: &Task<H>, exit: Exit) -> Result<()> {
        self.begin_exit(task, Extent::Process, exit)
            .map(|exiting| self.finish_exit(exiting))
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
        let is_last = self.update_table(|table| {
            let thread = task.handle_unless_exiting()?;
            // If this thread was killed, either the whole process is already exiting, or another
            // thread's exec is killing this thread. A group exit would kill that other thread, and
            // cancel its exec.
            if extent == Extent::Process && !task.is_killed() {
                self.kill_threads(table.begin_group_exit(thread, exit)?);
                clear_traps(table, task.process());
            }
            self.stop_waiting(task);
            task.0.is_trapped.store(false, Relaxed);
            let _ = table.untrap(thread);
            let exiting = table.begin_thread_exit(thread, exit)?;
            task.0.is_exiting.store(true, Relaxed);
            Ok::<_, Error>(exiting.is_last)
        })?;
        task.0.set_blocked_in(None);
        self.release_resources(task);
        Ok(Exiting {
            task: task.clone(),
            exit,
            is_last,
        })
    }

    /// The second half of an exit, as Linux's `exit_notify`. It reparents the thread's children,
    /// and notifies its parent and tracer.
    pub fn finish_exit(&self, Exiting { task, exit, .. }: Exiting<H>) {
        let _ = self.update_table(|table| {
            table.finish_exit(task.0.handle, exit, |event| self.handle_event(event))
        });
    }
}
