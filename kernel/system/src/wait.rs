//! `wait4` and `waitid`.

use core::task::Poll;

use crate::error::{Error, INVALID, Result, ensure};
use crate::task::{CpuTotals, Target, WaitOptions};
use crate::thread::Call;
use crate::{Change, Host, Kernel, Pid, Task, Usage};

/// A state change of a child or tracee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Its PID, in the waiter's namespace.
    pub pid: Pid,
    /// Its real user ID.
    pub uid: u32,
    /// What happened.
    pub change: Change,
    /// Its process's CPU time.
    pub cpu: CpuTotals,
    /// The `rusage`: that of its process and of the children that that has reaped. Apart from CPU time, it
    /// lacks the threads that have not exited.
    pub usage: Usage,
}

impl<H: Host> Kernel<H> {
    /// `wait4`, with the system call's arguments. `None` means that `WNOHANG` was set and there was
    /// nothing to report.
    pub fn wait4(&self, task: &Task<H>, pid: i32, options: u32) -> Result<Poll<Option<Report>>> {
        let options = WaitOptions::from_wait4(options)?;
        self.wait(task, Target::from_raw(pid)?, options)
    }

    /// `waitid`, with the system call's arguments. For `P_PIDFD`, pass the pidfd's
    /// [process](Task::process) to [`wait`](Self::wait) instead.
    pub fn waitid(
        &self,
        task: &Task<H>,
        idtype: u32,
        id: i32,
        options: u32,
    ) -> Result<Poll<Option<Report>>> {
        let options = WaitOptions::from_waitid(options)?;
        self.wait(task, Target::from_waitid(idtype, id)?, options)
    }

    /// A wait with parsed arguments, as Linux's `do_wait`. It does not allocate.
    #[inline]
    pub fn wait(
        &self,
        task: &Task<H>,
        target: Target,
        options: WaitOptions,
    ) -> Result<Poll<Option<Report>>> {
        ensure(task.0.can_call(Call::Wait), INVALID)?;
        let (waiter, is_interrupted) = (task.handle_unless_exiting()?, task.0.take_interrupt());
        let (is_polling, mut past) = (options.contains(WaitOptions::NO_HANG), None);
        let sleeps = !is_polling && !is_interrupted;
        task.0.set_blocked_in(None);
        let found = self.update(
            task,
            #[inline(always)]
            |locked, update| {
                let cpu_of = |thread| {
                    let read = |it: &Task<H>| {
                        past = it.0.process.past_usage();
                        it.0.process.clock.read()
                    };
                    update.with_task(thread, read).unwrap_or_default()
                };
                Ok(
                    locked.wait(waiter, (target, options), sleeps, cpu_of, |event| {
                        update.handle(event)
                    })?,
                )
            },
        )?;
        let Some(found) = found else {
            ensure(is_polling || !is_interrupted, Error::Interrupted)?;
            task.0.set_blocked_in(sleeps.then_some(Call::Wait));
            return Ok(if sleeps {
                Poll::Pending
            } else {
                Poll::Ready(None)
            });
        };
        let usage = past.map(|past| past.threads + past.children);
        if let Some(usage) = usage.filter(|_| found.is_reaped_child) {
            task.0.process.add_usage(usage, |past| &mut past.children);
        }
        Ok(Poll::Ready(Some(Report {
            pid: found.pid,
            uid: self.host.uid_for(task, found.user.0),
            change: found.change,
            cpu: found.cpu,
            usage: usage
                .unwrap_or_default()
                .with_cpu(found.cpu.own + found.cpu.children),
        })))
    }
}
