//! `execve`.

use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;

use crate::error::{Error, INVALID, Result, ensure};
use crate::events::end_traps;
use crate::thread::Call;
use crate::{Host, Kernel, Task, task};

impl<H: Host> Kernel<H> {
    /// `execve`, from its point of no return. It kills the other threads, and is pending until they have
    /// gone. The thread then has its process's number. `leave_page_tables` runs, under no lock, and then its
    /// attachments are dropped. It keeps its undo list.
    ///
    /// It needs no memory, and cannot be interrupted. If it fails, the thread has been killed.
    pub fn exec(&self, task: &Task<H>, leave_page_tables: impl FnOnce()) -> Result<Poll<()>> {
        ensure(task.0.may_make(Call::Exec), INVALID)?;
        let old_leader = self.change(|table| {
            let has_begun = task.0.blocked_in().is_some();
            task.0.set_blocked_in(None);
            task.0.forget_interruption();
            ensure(!task.is_killed(), Error::Interrupted)?;
            if !has_begun {
                self.dismiss(table.begin_exec(task.caller()?)?);
                end_traps(table, task.process());
            }
            match table.finish_exec(task.caller()?, |event| self.act_on(event)) {
                Err(task::Error::NotYet) => {
                    task.0.set_blocked_in(Some(Call::Exec));
                    Ok(Poll::Pending)
                }
                remains => Ok::<_, Error>(Poll::Ready(remains?)),
            }
        })?;
        Ok(old_leader.map(|_| {
            task.0.tid.store(task.getpid().0, Relaxed);
            leave_page_tables();
            let space = task.0.holdings.lock().space.take();
            space.inspect(|space| self.leave_space(task, space));
        }))
    }
}
