//! ptrace. A tracer is notified when its tracee stops. When the tracee exits, the tracer is
//! notified before the parent. A *trap* is a ptrace stop.

use crate::host::Notifier;
use crate::records::{Records, TaskRef, ThreadRecord};
use crate::{Change, Error, Event, Host, Table, ThreadHandle, ThreadState};

impl<H: Host> Table<H> {
    /// Makes one thread the tracer of another, as Linux's `ptrace_attach`. The host checks
    /// permission.
    ///
    /// It does not allocate, so `PTRACE_O_TRACEFORK` cannot fail.
    /// The cost is that of [`commit_process`](Self::commit_process).
    ///
    /// # Errors
    /// [`Error::NotPermitted`] if the tracee has exited, has a tracer, or is in the tracer's own
    /// process. [`Error::NotFound`].
    pub fn attach(&mut self, tracer: ThreadHandle, tracee: ThreadHandle) -> Result<(), Error> {
        self.records.attach(tracer, tracee)
    }

    /// Ends the tracing of a thread, as Linux's `ptrace_detach`. Afterwards, wake the threads of
    /// the tracer's process that are blocked in a wait. If the tracee is a zombie, its parent can
    /// now reap it or, if no one will wait for it, it is queued for
    /// [`release_next`](Self::release_next). It does not allocate, and the cost is that of
    /// `attach`.
    ///
    /// # Errors
    /// [`Error::NotFound`] if the thread is gone or has no tracer.
    pub fn detach(
        &mut self,
        tracee: ThreadHandle,
        notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        self.notifier(notify).detach(tracee)
    }

    /// Records that a thread has entered a ptrace stop and notifies its tracer, as Linux's
    /// `ptrace_stop`. `code` is as in [`Change::Trapped`]. It does not allocate, and is logarithmic
    /// in the state changes that the tracer has yet to wait for.
    ///
    /// # Errors
    /// [`Error::NotFound`] if the thread has exited or has no tracer.
    pub fn trap(
        &mut self,
        tracee: ThreadHandle,
        code: u16,
        notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        self.notifier(notify).trap(tracee, code)
    }

    /// Records that a thread has left its ptrace stop, so that no wait reports the stop. The cost
    /// is that of [`trap`](Self::trap).
    ///
    /// # Errors
    /// [`Error::NotFound`] if the thread has exited or has no tracer.
    pub fn untrap(&mut self, tracee: ThreadHandle) -> Result<(), Error> {
        self.records.set_trap(tracee, None).map(drop)
    }
}

impl Records {
    pub(crate) fn attach(&self, tracer: ThreadHandle, tracee: ThreadHandle) -> Result<(), Error> {
        let (tracer, tracee) = (self.find_living(tracer)?, self.find_task(tracee)?);
        if !tracee.is(ThreadState::Living)
            || tracee.is_traced()
            || tracee.thread.process.is(tracer.process)
        {
            return Err(Error::NotPermitted);
        }
        self.link_tracee(tracer, tracee);
        Ok(())
    }

    pub(crate) fn set_trap(
        &self,
        tracee: ThreadHandle,
        trap: Option<u16>,
    ) -> Result<TaskRef<'_>, Error> {
        let tracee = Some(self.find_living(tracee)?)
            .filter(|it| it.is_traced())
            .ok_or(Error::NotFound)?;
        tracee.thread.trap.set(trap);
        self.reindex_thread(tracee);
        Ok(tracee)
    }
}

impl<'t, H: Host, F: FnMut(Event<'_, H>)> Notifier<'t, H, F> {
    pub(crate) fn detach(&mut self, tracee: ThreadHandle) -> Result<(), Error> {
        let tracee = Some(self.records.find_task(tracee)?).filter(|it| it.is_traced());
        self.unlink_tracee(tracee.ok_or(Error::NotFound)?);
        Ok(())
    }

    pub(crate) fn trap(&mut self, tracee: ThreadHandle, code: u16) -> Result<(), Error> {
        let thread = self.records.set_trap(tracee, Some(code))?.thread;
        self.notify_change(
            self.records.watcher(&thread.tracer_link),
            thread,
            Change::Trapped(code),
        );
        Ok(())
    }

    /// Unlinks a tracee from its tracer, as Linux's `__ptrace_detach`. If the tracee is a zombie,
    /// its parent is notified and can reap it.
    #[cold]
    pub(crate) fn unlink_tracee(&mut self, tracee: TaskRef<'t>) {
        let records = self.records;
        // A parent that was also the tracer has already been notified of an exit.
        let parent = records.watcher(&tracee.process.parent_link);
        let notified =
            parent.filter(|&parent| tracee.is_leader() && records.is_traced_from(tracee, parent));
        records.unlink_tracer(tracee);
        match (tracee.is_reapable(), notified) {
            (true, None) => self.notify_exit(tracee),
            (true, Some(parent))
                if parent.process.reaps_automatically.get() || parent.is(ThreadState::Draining) =>
            {
                self.mark_dead(tracee)
            }
            _ => records.reindex_thread(tracee),
        }
    }

    /// Detaches the oldest tracee of an exiting thread, as Linux's `exit_ptrace` does each.
    #[cold]
    pub(crate) fn detach_first(&mut self, tracer: &'t ThreadRecord) {
        let tracee = self.records.watched(tracer.tracees.first.at(self.records));
        self.notify(Event::Detached {
            tracer: self.view(tracer),
            tracee: self.view(tracee.thread),
        });
        self.unlink_tracee(tracee);
    }
}
