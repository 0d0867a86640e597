//! The bookkeeping of `ptrace`. Registers, memory and when to trap are the host's.

use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;

use crate::error::{Error, INVALID, NOT_FOUND, NOT_PERMITTED, Result, ensure};
use crate::kernel::{Rows, Table};
use crate::task::{Thread, ThreadHandle};
use crate::thread::Call;
use crate::{Capability, Host, Kernel, Task, Tid};

fn traced<'t, H: Host>(
    table: &'t Table<H>,
    tracer: &Task<H>,
    tid: Tid,
) -> Result<Thread<'t, Rows<H>>> {
    let tracer = table.thread(tracer.caller()?)?;
    let tracee = tracer.namespace().thread(tid)?;
    ensure(tracee.tracer() == Some(tracer), NOT_FOUND).map(|()| tracee)
}

fn trapped<'t, H: Host>(
    table: &'t Table<H>,
    tracer: &Task<H>,
    tid: Tid,
) -> Result<Thread<'t, Rows<H>>> {
    let tracee = traced(table, tracer, tid)?;
    ensure(tracee.data().0.is_trapped.load(Relaxed), NOT_FOUND).map(|()| tracee)
}

impl<H: Host> Kernel<H> {
    /// `PTRACE_TRACEME`.
    pub fn trace_me(&self, task: &Task<H>) -> Result<()> {
        self.change(|table| {
            let parent = table
                .thread(task.caller()?)?
                .process()
                .parent()
                .ok_or(NOT_PERMITTED)?
                .handle();
            Ok(table.attach(parent, task.caller()?)?)
        })
    }

    /// `PTRACE_SEIZE`. The tracer must have the tracee's every user and group ID as its real ones, or be
    /// capable. Returns the tracee.
    pub fn trace(&self, tracer: &Task<H>, tid: Tid) -> Result<Task<H>> {
        self.change(|table| {
            let tracee = table
                .thread(tracer.caller()?)?
                .namespace()
                .thread(tid)?
                .data();
            let own = self.host.credentials(tracer);
            let is_kin = self.host.credentials(tracee)
                == crate::Credentials::new(own.real_uid, own.real_gid);
            ensure(
                is_kin || self.host.is_capable(tracer, Capability::SysPtrace),
                NOT_PERMITTED,
            )?;
            let tracee = tracee.clone();
            table.attach(tracer.caller()?, tracee.0.handle)?;
            Ok(tracee)
        })
    }

    /// Gives a new child its creator's tracer, if that has one, as `PTRACE_O_TRACEFORK` asks. Call it straight
    /// after the commit.
    pub fn inherit_tracer(&self, creator: &Task<H>, child: &Task<H>) -> Result<()> {
        self.change(|table| {
            let tracer = table
                .thread(creator.caller()?)?
                .tracer()
                .map(Thread::handle);
            Ok(tracer.map_or(Ok(()), |tracer| table.attach(tracer, child.0.handle))?)
        })
    }

    /// Stops the thread for its tracer, with a code as in [`Change::Trapped`](crate::Change::Trapped). It is pending
    /// until the tracer lets it go on, and is ready at once if there is none. Only being killed interrupts it.
    pub fn trap(&self, task: &Task<H>, code: u16) -> Result<Poll<()>> {
        ensure(task.0.may_make(Call::Trap), INVALID)?;
        self.change(|table| {
            let (has_begun, is_traced) = (
                task.0.blocked_in().is_some(),
                table.thread(task.caller()?)?.tracer().is_some(),
            );
            task.0.set_blocked_in(None);
            task.0.forget_interruption();
            ensure(!task.is_killed(), Error::Interrupted)?;
            if is_traced && !has_begun {
                table.trap(task.caller()?, code, |event| self.act_on(event))?;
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

    /// The thread with this number, if it has stopped for this tracer. Most requests of `ptrace` need that.
    pub fn tracee(&self, tracer: &Task<H>, tid: Tid) -> Result<Task<H>> {
        trapped(&self.table.lock(), tracer, tid).map(|tracee| tracee.data().clone())
    }

    /// The same whether it has stopped or not, as `PTRACE_INTERRUPT` and `PTRACE_KILL` need.
    pub fn any_tracee(&self, tracer: &Task<H>, tid: Tid) -> Result<Task<H>> {
        traced(&self.table.lock(), tracer, tid).map(|tracee| tracee.data().clone())
    }

    /// `PTRACE_CONT`.
    pub fn continue_tracee(&self, tracer: &Task<H>, tid: Tid) -> Result<()> {
        self.change(|table| self.untrap(table, tracer, tid).map(drop))
    }

    /// `PTRACE_DETACH`.
    pub fn detach_tracee(&self, tracer: &Task<H>, tid: Tid) -> Result<()> {
        self.change(|table| {
            let tracee = self.untrap(table, tracer, tid)?;
            table.detach(tracee, |event| self.act_on(event))?;
            self.wake_waiters(&tracer.0.process);
            Ok(())
        })
    }

    fn untrap(&self, table: &mut Table<H>, tracer: &Task<H>, tid: Tid) -> Result<ThreadHandle> {
        let tracee = trapped(table, tracer, tid)
            .inspect(|&tracee| self.let_run(tracee))?
            .handle();
        Ok(table.untrap(tracee).map(|()| tracee)?)
    }
}
