//! The bookkeeping of `ptrace`. The host handles registers and memory, and decides when a tracee
//! stops. A *trap* is a ptrace stop.

use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;

use crate::error::{Error, INVALID, NOT_FOUND, NOT_PERMITTED, Result, ensure};
use crate::kernel::Locked;
use crate::task::ThreadHandle;
use crate::thread::Call;
use crate::update::Update;
use crate::{Capability, Credentials, Host, Kernel, Task, Tid};

impl<H: Host> Kernel<H> {
    /// `PTRACE_TRACEME`.
    pub fn trace_me(&self, task: &Task<H>) -> Result<()> {
        let thread = task.handle_unless_exiting()?;
        self.with_all_locks(|locked| {
            let parent = locked
                .thread(thread)?
                .process()
                .parent()
                .ok_or(NOT_PERMITTED)?;
            Ok(locked.attach(parent.handle(), thread)?)
        })
    }

    /// `PTRACE_SEIZE`, which returns the tracee. As in Linux's `ptrace_may_access`, the tracee's
    /// real, effective and saved IDs must all equal the tracer's real ones, and the host must
    /// [allow it](Host::allows_tracing), unless the tracer has `CAP_SYS_PTRACE`.
    pub fn trace(&self, tracer: &Task<H>, tid: Tid) -> Result<Task<H>> {
        let tracee = self.find(tracer, tid)?;
        self.with_all_locks(|locked| {
            ensure(self.may_trace(tracer, &tracee), NOT_PERMITTED)?;
            Ok::<_, Error>(locked.attach(tracer.0.handle, tracee.0.handle)?)
        })?;
        Ok(tracee)
    }

    /// Attaches a new child to its creator's tracer, if there is one, for `PTRACE_O_TRACEFORK`, as
    /// Linux's `ptrace_init_task`. Call it straight after [`commit_clone`](Self::commit_clone).
    pub fn inherit_tracer(&self, creator: &Task<H>, child: &Task<H>) -> Result<()> {
        let creator_thread = creator.handle_unless_exiting()?;
        self.update(creator, |locked, _| {
            let tracer = locked.thread(creator_thread)?.tracer();
            Ok(tracer.map_or(Ok(()), |tracer| {
                locked.attach(tracer.handle(), child.0.handle)
            })?)
        })
    }

    /// Enters a ptrace stop, as Linux's `ptrace_stop`. `code` is the signal, plus any
    /// `PTRACE_EVENT_*` shifted left by 8. The call returns `Poll::Pending` until the tracer
    /// resumes the thread, and `Poll::Ready` at once if there is no tracer. Only being killed
    /// interrupts it.
    pub fn trap(&self, task: &Task<H>, code: u16) -> Result<Poll<()>> {
        ensure(task.0.can_call(Call::Trap), INVALID)?;
        let (thread, has_begun) = (task.handle_unless_exiting()?, task.0.blocked_in().is_some());
        task.0.set_blocked_in(None);
        task.0.clear_interrupt();
        self.update(task, |locked, update| {
            let is_traced = locked.thread(thread)?.tracer().is_some();
            ensure(!task.is_killed(), Error::Interrupted)?;
            if is_traced && !has_begun {
                locked.trap(thread, code, |event| update.handle(event))?;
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
        let tracee = self.any_tracee(tracer, tid)?;
        ensure(tracee.0.is_trapped.load(Relaxed), NOT_FOUND).map(|()| tracee)
    }

    /// The tracee with this TID, whether or not it is stopped, for `PTRACE_INTERRUPT` and
    /// `PTRACE_KILL`.
    pub fn any_tracee(&self, tracer: &Task<H>, tid: Tid) -> Result<Task<H>> {
        let tracee = self.find(tracer, tid)?;
        let is_traced = self.update(&tracee, |locked, _| {
            Ok(locked
                .thread(tracee.0.handle)?
                .tracer()
                .is_some_and(|it| it.handle() == tracer.0.handle))
        })?;
        ensure(is_traced, NOT_FOUND).map(|()| tracee)
    }

    /// `PTRACE_CONT`.
    pub fn continue_tracee(&self, tracer: &Task<H>, tid: Tid) -> Result<()> {
        let tracee = self.find_handles(tracer, tid)?.0;
        self.update(tracer, |locked, update| {
            untrap(locked, update, tracer, tracee)
        })
    }

    /// `PTRACE_DETACH`.
    pub fn detach_tracee(&self, tracer: &Task<H>, tid: Tid) -> Result<()> {
        let tracee = self.find_handles(tracer, tid)?.0;
        self.update(tracer, |locked, update| {
            untrap(locked, update, tracer, tracee)?;
            locked.detach(tracee, |event| update.handle(event))?;
            update.wake_waiters(locked.process(tracer.process())?);
            Ok(())
        })
    }

    /// As Linux's `ptrace_may_access` with `PTRACE_MODE_REALCREDS`.
    pub(crate) fn may_trace(&self, tracer: &Task<H>, tracee: &Task<H>) -> bool {
        let own = self.host.credentials(tracer);
        self.may_access(tracer, Credentials::new(own.real_uid, own.real_gid), tracee)
    }

    /// The same for a tracer that counts as having these IDs.
    pub(crate) fn may_access(&self, tracer: &Task<H>, ids: Credentials, tracee: &Task<H>) -> bool {
        let (host, user_namespace) = (&self.host, self.host.user_namespace(tracee));
        tracer.process() == tracee.process()
            || (host.credentials(tracee) == ids
                && user_namespace == host.user_namespace(tracer)
                && host.allows_tracing(tracer, tracee))
            || host.is_capable_in(tracer, user_namespace, Capability::SysPtrace)
    }
}

/// Ends the ptrace stop of one of `tracer`'s tracees, and wakes the tracee.
fn untrap<H: Host>(
    locked: &Locked<'_, H>,
    update: &Update<'_, H>,
    tracer: &Task<H>,
    tracee: ThreadHandle,
) -> Result<()> {
    locked.need_all()?;
    let is_own = locked
        .thread(tracee)?
        .tracer()
        .is_some_and(|it| it.handle() == tracer.0.handle);
    ensure(
        is_own && update.with_task(tracee, |it| it.0.is_trapped.load(Relaxed)) == Some(true),
        NOT_FOUND,
    )?;
    update.wake_tracee(tracee);
    Ok(locked.untrap(tracee)?)
}
