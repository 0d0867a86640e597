//! `exit` and `exit_group`. None of it needs memory.

use core::fmt;

use crate::error::{Error, Result};
use crate::signals::SIGKILL;
use crate::thread::Fate;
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
    /// attachments, applies its undo list and ends its IPC namespace. The host then closes files, and may sleep.
    pub fn begin_exit(&self, task: &Task<H>, extent: Extent, exit: Exit) -> Result<Leaving<H>> {
        let is_last = self.change(|table| {
            table.thread(task.0.handle)?;
            if task.0.is_slain() {
                // Now that the table knows, the others need not tell it again.
                self.seal(
                    table.begin_kill(task.0.process.handle, Exit::Killed(SIGKILL))?,
                    Fate::Dismissed,
                );
            } else if extent == Extent::Process {
                self.seal(table.begin_exit(task.0.handle, exit)?, Fate::Dismissed);
            }
            self.stop_waiting(task);
            Ok::<_, Error>(table.begin_thread_exit(task.0.handle, exit)?.is_last)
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
