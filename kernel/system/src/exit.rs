//! `exit` and `exit_group`. None of it needs memory.

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, Result};
use crate::events::end_traps;
use crate::{Exit, Host, Kernel, Task};

/// Who exits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// The thread alone, as for `exit`.
    Thread,
    /// Its whole process, as for `exit_group` or a fatal signal. The other threads are killed.
    Process,
}

/// A thread that has given up what it held, and whose parent has not heard yet.
#[must_use = "an exit must be finished"]
pub struct Leaving<H: Host> {
    task: Task<H>,
    exit: Exit,
    is_last: bool,
}

impl<H: Host> Leaving<H> {
    /// Whether it is the one thread that is to tear down what its process holds.
    pub fn is_last(&self) -> bool {
        self.is_last
    }
}

impl<H: Host> fmt::Debug for Leaving<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Leaving")
            .field(&self.task)
            .field(&self.exit)
            .finish()
    }
}

impl<H: Host> Kernel<H> {
    /// `exit`, in one step. A thread that was [killed](Task::is_killed) calls it too, with any status.
    pub fn exit(&self, task: &Task<H>, exit: Exit) -> Result<()> {
        self.begin_exit(task, Extent::Thread, exit)
            .map(|leaving| self.finish_exit(leaving))
    }

    /// `exit_group`, in one step.
    pub fn exit_group(&self, task: &Task<H>, exit: Exit) -> Result<()> {
        self.begin_exit(task, Extent::Process, exit)
            .map(|leaving| self.finish_exit(leaving))
    }

    /// The first step of either. It cancels any pending call. If the thread is their last user, it drops its
    /// attachments, applies its undo list and ends its IPC namespace. So the thread must have let go of its page
    /// tables. The host then closes files, and may sleep.
    pub fn begin_exit(&self, task: &Task<H>, extent: Extent, exit: Exit) -> Result<Leaving<H>> {
        let is_last = self.change(|table| {
            let thread = task.caller()?;
            // For one that is killed, that has been done.
            if extent == Extent::Process && !task.is_killed() {
                self.dismiss(table.begin_exit(thread, exit)?);
                end_traps(table, task.process());
            }
            self.stop_waiting(task);
            task.0.is_trapped.store(false, Relaxed);
            let _ = table.untrap(thread);
            let leaving = table.begin_thread_exit(thread, exit)?;
            task.0.has_left.store(true, Relaxed);
            Ok::<_, Error>(leaving.is_last)
        })?;
        task.0.set_blocked_in(None);
        self.give_up(task);
        Ok(Leaving {
            task: task.clone(),
            exit,
            is_last,
        })
    }

    /// The second. The thread's children are adopted, and its parent and tracer hear.
    pub fn finish_exit(&self, Leaving { task, exit, .. }: Leaving<H>) {
        let _ =
            self.change(|table| table.finish_exit(task.0.handle, exit, |event| self.act_on(event)));
    }
}
