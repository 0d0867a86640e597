//! `wait4` and `waitid`, and each process's *wait queue*: the list of its threads that sleep in
//! those calls.

use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;

use crate::error::{Error, INVALID, Result, ensure};
use crate::task::{CpuTotals, Target, WaitOptions, Waited};
use crate::thread::{Call, Process};
use crate::{Change, Host, Kernel, Pid, Task};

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
    /// Its process's CPU time. A `rusage` holds the sum of `own` and `children`.
    pub cpu: CpuTotals,
}

impl<H: Host> Process<H> {
    /// Empties the wait queue, and yields the threads that were on it.
    pub fn take_waiters(&self) -> impl Iterator<Item = Task<H>> {
        core::iter::successors(self.first_waiter.lock().take(), |task| {
            task.0.is_waiter.store(false, Relaxed);
            task.0.next_waiter.lock().take()
        })
    }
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

    /// A wait with parsed arguments, as Linux's `do_wait`. It does not allocate. Cancelling a wait
    /// with [`Task::interrupt`] takes time linear in the number of the process's threads that are
    /// blocked in a wait.
    pub fn wait(
        &self,
        task: &Task<H>,
        target: Target,
        options: WaitOptions,
    ) -> Result<Poll<Option<Report>>> {
        ensure(task.0.can_call(Call::Wait), INVALID)?;
        let (waiter, is_interrupted) = (task.handle_unless_exiting()?, task.0.take_interrupt());
        let waited = self.update_table(|table| {
            let waited = table.wait(waiter, target, options, |event| self.handle_event(event));
            let sleeps = matches!(waited, Ok(Waited::Sleep)) && !is_interrupted;
            if sleeps {
                self.start_waiting(task)
            } else {
                self.stop_waiting(task)
            }
            task.0.set_blocked_in(sleeps.then_some(Call::Wait));
            waited
        })?;
        match waited {
            Waited::Found(found) => Ok(Poll::Ready(Some(Report {
                pid: found.pid,
                uid: found.user.0,
                change: found.change,
                cpu: found.cpu,
            }))),
            Waited::Nothing => Ok(Poll::Ready(None)),
            Waited::Sleep => ensure(!is_interrupted, Error::Interrupted).map(|()| Poll::Pending),
        }
    }

    // The functions below need the table's lock. The table holds a reference to each waiter, so
    // these functions never drop the last reference to a thread.

    /// Empties the process's wait queue, and wakes the threads that were on it.
    pub(crate) fn wake_waiters(&self, process: &Process<H>) {
        process
            .take_waiters()
            .for_each(|task| self.host.wake(&task));
    }

    /// Takes a thread off its process's wait queue, if it is on it. The queue is singly linked, so
    /// this searches for the pointer to the thread.
    pub(crate) fn stop_waiting(&self, task: &Task<H>) {
        if !task.0.is_waiter.swap(false, Relaxed) {
            return;
        }
        let (rest, mut before) = (task.0.next_waiter.lock().take(), None::<Task<H>>);
        loop {
            let mut link = before
                .as_ref()
                .map_or(&task.0.process.first_waiter, |before| &before.0.next_waiter)
                .lock();
            let Some(next) = link.clone().filter(|next| next != task) else {
                return *link = rest;
            };
            drop(link);
            before = Some(next);
        }
    }

    /// Puts a thread on its process's wait queue, unless it is already on it.
    fn start_waiting(&self, task: &Task<H>) {
        if !task.0.is_waiter.swap(true, Relaxed) {
            let rest = task.0.process.first_waiter.lock().replace(task.clone());
            *task.0.next_waiter.lock() = rest;
        }
    }
}
