//! The bookkeeping of `ptrace`. The host handles registers and memory, and decides when a tracee
//! stops. A *trap* is a ptrace stop.

use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;

use crate::error::{Error, INVALID, NOT_FOUND, NOT_PERMITTED, Result, ensure};
use crate::kernel::{Table, TableHost};
use crate::task::{Thread, ThreadHandle};
use crate::thread::Call;
use crate::{Capability, Host, Kernel, Task, Tid};

/// Finds a thread that `tracer` traces.
fn traced<'t, H: Host>(
    table: &'t Table<H>,
    tracer: &Task<H>,
    tid: Tid,
) -> Result<Thread<'t, TableHost<H>>> {
    let tracer = table.thread(tracer.handle_unless_exiting()?)?;
    let tracee = tracer.namespace().thread(tid)?;
    ensure(tracee.tracer() == Some(tracer), NOT_FOUND).map(|()| tracee)
}

/// Finds a thread that `tracer` traces and that is in a ptrace stop.
fn trapped<'t, H: Host>(
    table: &'t Table<H>,
    tracer: &Task<H>,
    tid: Tid,
) -> Result<Thread<'t, TableHost<H>>> {
    let tracee = traced(table, tracer, tid)?;
    ensure(tracee.data().0.is_trapped.load(Relaxed), NOT_FOUND).map(|()| tracee)
}

impl<H: Host> Kernel<H> {
    /// `PTRACE_TRACEME`.
    pub fn trace_me(&self, task: &Task<H>) -> Result<()> {
        self.update_table(|table| {
            let parent = table
                .thread(task.handle_unless_exiting()?)?
                .process()
                .parent()
                .ok_or(NOT_PERMITTED)?
                .handle();
            Ok(table.attach(parent, task.handle_unless_exiting()?)?)
        })
    }

    /// `PTRACE_SEIZE`, which returns the tracee. As in Linux's `ptrace_may_access`, the tracee's
    /// real, effective and saved IDs must all equal the tracer's real ones, unless the tracer has
    /// `CAP_SYS_PTRACE`.
    pub fn trace(&self, tracer: &Task<H>, tid: Tid) -> Result<Task<H>> {
        self.update_table(|table| {
            let tracee = table
                .thread(tracer.handle_unless_exiting()?)?
                .namespace()
                .thread(tid)?
                .data();
            let own = self.host.credentials(tracer);
            let has_same_ids = self.host.credentials(tracee)
                == crate::Credentials::new(own.real_uid, own.real_gid);
            ensure(
                has_same_ids || self.host.is_capable(tracer, Capability::SysPtrace),
                NOT_PERMITTED,
            )?;
            let tracee = tracee.clone();
            table.attach(tracer.handle_unless_exiting()?, tracee.0.handle)?;
            Ok(tracee)
        })
    }

    /// Attaches a new child to its creator's tracer, if there is one, for `PTRACE_O_TRACEFORK`, as
    /// Linux's `ptrace_init_task`. Call it straight after [`commit_clone`](Self::commit_clone).
    pub fn inherit_tracer(&self, creator: &Task<H>, child: &Task<H>) -> Result<()> {
        self.update_table(|table| {
            let tracer = table
                .thread(creator.handle_unless_exiting()?)?
                .tracer()
                .map(Thread::handle);
            Ok(tracer.map_or(Ok(()), |tracer| table.attach(tracer, child.0.handle))?)
        })
    }

    /// Enters a ptrace stop, as Linux's `ptrace_stop`. `code` is the signal, plus any
    /// `PTRACE_EVENT_*` shifted left by 8. The call returns `Poll::Pending` until the tracer
    /// resumes the thread, and `Poll::Ready` at once if there is no tracer. Only being killed
    /// interrupts it.
    pub fn trap(&self, task: &Task<H>, code: u16) -> Result<Poll<()>> {
        ensure(task.0.can_call(Call::Trap), INVALID)?;
        self.update_table(|table| {
            let (has_begun, is_traced) = (
                task.0.blocked_in().is_some(),
                table
                    .thread(task.handle_unless_exiting()?)?
                    .tracer()
                    .is_some(),
            );
            task.0.set_blocked_in(None);
            task.0.clear_interrupt();
            ensure(!task.is_killed(), Error::Interrupted)?;
            if is_traced && !has_begun {
                table.trap(task.handle_unless_exiting()?, code, |event| {
                    self.handle_event(event)
                })?;
                task.0.is_trapped.store(true, Relaxed);
            }
            let is_trapped = task.0.is_trapped.load(Relaxed);
            task.0.set_blocked_in(is_trapped.then_some(Call::Trap));
            Ok(if is_trapped {
                Poll::Pending
            } else {
                Poll::Ready(())
            })
        })
    }

    /// The tracee with this TID, if it is in a ptrace stop, as Linux's `ptrace_check_attach`. Most
    /// `ptrace` requests need a stopped tracee.
    pub fn tracee(&self, tracer: &Task<H>, tid: Tid) -> Result<Task<H>> {
        trapped(&self.table.lock(), tracer, tid).map(|tracee| tracee.data().clone())
    }

    /// The tracee with this TID, whether or not it is stopped, for `PTRACE_INTERRUPT` and
    /// `PTRACE_KILL`.
    pub fn any_tracee(&self, tracer: &Task<H>, tid: Tid) -> Result<Task<H>> {
        traced(&self.table.lock(), tracer, tid).map(|tracee| tracee.data().clone())
    }

    /// `PTRACE_CONT`.
    pub fn continue_tracee(&self, tracer: &Task<H>, tid: Tid) -> Result<()> {
        self.update_table(|table| self.untrap(table, tracer, tid).map(drop))
    }

    /// `PTRACE_DETACH`.
    pub fn detach_tracee(&self, tracer: &Task<H>, tid: Tid) -> Result<()> {
        self.update_table(|table| {
            let tracee = self.untrap(table, tracer, tid)?;
            table.detach(tracee, |event| self.handle_event(event))?;
            self.wake_waiters(&tracer.0.process);
            Ok(())
        })
    }

    /// Ends the ptrace stop of one of `tracer`'s tracees, wakes the tracee, and returns its handle.
    fn untrap(&self, table: &mut Table<H>, tracer: &Task<H>, tid: Tid) -> Result<ThreadHandle> {
        let tracee = trapped(table, tracer, tid)
            .inspect(|&tracee| self.wake_tracee(tracee))?
            .handle();
        Ok(table.untrap(tracee).map(|()| tracee)?)
    }
}
