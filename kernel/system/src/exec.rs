//! `execve`.

use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;

use crate::error::{Error, INVALID, Result, ensure};
use crate::thread::Call;
use crate::update::Later;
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
        // A repeated call has already killed the other threads.
        let (thread, has_begun) = (task.handle_unless_exiting()?, task.0.blocked_in().is_some());
        task.0.set_blocked_in(None);
        task.0.clear_interrupt();
        ensure(!task.is_killed(), Error::Interrupted)?;
        if !has_begun {
            self.update(task, |locked, update| {
                if locked.begin_exec(thread)? {
                    task.0.process.kill_all_but(Some(thread));
                    update.later(Later::WakeKilled(task.process()));
                }
                Ok(())
            })?;
        }
        let old_leader = self.update(task, |locked, update| {
            let old_leader = locked.finish_exec(thread, |event| update.handle(event))?;
            task.0.process.end_killing();
            task.0.tid.store(task.getpid().0, Relaxed);
            Ok(old_leader)
        });
        if old_leader == Err(Error::Task(task::Error::NotYet)) {
            task.0.set_blocked_in(Some(Call::Exec));
            return Ok(Poll::Pending);
        }
        old_leader?;
        switch_page_tables();
        let (address_space, vfork_parent) = {
            let resources = &mut *task.0.resources.lock();
            resources.for_syscalls.clear_child_tid = 0;
            (
                resources.address_space.take(),
                resources.vfork_parent.take(),
            )
        };
        address_space.inspect(|address_space| self.put_address_space(task, address_space));
        self.complete_vfork(vfork_parent);
        Ok(Poll::Ready(()))
    }
}
