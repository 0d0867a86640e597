//! `execve`.

use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;

use crate::error::{Error, INVALID, Result, ensure};
use crate::events::clear_traps;
use crate::thread::Call;
use crate::{Host, Kernel, Task, task};

impl<H: Host> Kernel<H> {
    /// `execve` from its point of no return, as Linux's `begin_new_exec`. It kills the other
    /// threads, and returns `Poll::Pending` until they have exited. The caller's TID then becomes
    /// the process's PID.
    ///
    /// Next it calls `switch_page_tables`, with no lock held, and drops the thread's reference to
    /// its shared memory attachments. That detaches them, unless another process shares the address
    /// space, as after `vfork`. The `SEM_UNDO` list is kept.
    ///
    /// It does not allocate. It cannot be [interrupted](Task::interrupt), and clears any earlier
    /// interrupt. It fails if the thread has been killed.
    pub fn exec(&self, task: &Task<H>, switch_page_tables: impl FnOnce()) -> Result<Poll<()>> {
        ensure(task.0.can_call(Call::Exec), INVALID)?;
        let old_leader = self.update_table(|table| {
            // A repeated call has already killed the other threads.
            let has_begun = task.0.blocked_in().is_some();
            task.0.set_blocked_in(None);
            task.0.clear_interrupt();
            ensure(!task.is_killed(), Error::Interrupted)?;
            if !has_begun {
                self.kill_threads(table.begin_exec(task.handle_unless_exiting()?)?);
                clear_traps(table, task.process());
            }
            match table.finish_exec(task.handle_unless_exiting()?, |event| {
                self.handle_event(event)
            }) {
                Err(task::Error::NotYet) => {
                    task.0.set_blocked_in(Some(Call::Exec));
                    Ok(Poll::Pending)
                }
                removed => Ok::<_, Error>(Poll::Ready(removed?)),
            }
        })?;
        Ok(old_leader.map(|_| {
            task.0.tid.store(task.getpid().0, Relaxed);
            switch_page_tables();
            let address_space = task.0.resources.lock().address_space.take();
            address_space.inspect(|address_space| self.put_address_space(task, address_space));
        }))
    }
}
