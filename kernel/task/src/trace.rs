//! ptrace. A tracer is notified when its tracee stops. When the tracee exits, the tracer is
//! notified before the parent. A *trap* is a ptrace stop.

use crate::host::Notify;
use crate::records::{Flags, ThreadRecord};
use crate::store::Ix;
use crate::table::find;
use crate::{Change, Error, Event, Host, Table, Thread, ThreadHandle};

impl<H: Host> Table<H> {
    /// Makes one thread the tracer of another, as Linux's `ptrace_attach`. The host checks
    /// permission.
    ///
    /// It does not allocate if called straight after the tracee's commit, so `PTRACE_O_TRACEFORK`
    /// cannot fail. The cost is that of [`commit_process`](Self::commit_process).
    ///
    /// # Errors
    /// [`Error::NotPermitted`] if the tracee has exited, has a tracer, or is in the tracer's own
    /// process. [`Error::NotFound`], or [`Error::OutOfMemory`].
    pub fn attach(&mut self, tracer: ThreadHandle, tracee: ThreadHandle) -> Result<(), Error> {
        let (tracer, tracee) = (self.find_living(tracer)?, find(&self.threads, tracee.0)?);
        let record = &self.threads[tracee];
        if !self.is_living(tracee)
            || record.tracer_link.is_some()
            || record.process == self.threads[tracer].process
        {
            return Err(Error::NotPermitted);
        }
        self.wait_links.reserve(self.reserved_links + 1)?;
        self.link_tracee(tracer, tracee);
        Ok(())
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
        mut notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        let tracee = find(&self.threads, tracee.0)?;
        self.tracer_of(tracee).ok_or(Error::NotFound)?;
        self.unlink_tracee(tracee, &mut notify);
        Ok(())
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
        mut notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        let tracee = self.set_trap(tracee, Some(code))?;
        self.notify_change(
            self.tracer_of(tracee),
            tracee,
            Change::Trapped(code),
            &mut notify,
        );
        Ok(())
    }

    /// Records that a thread has left its ptrace stop, so that no wait reports the stop. The cost
    /// is that of [`trap`](Self::trap).
    ///
    /// # Errors
    /// [`Error::NotFound`] if the thread has exited or has no tracer.
    pub fn untrap(&mut self, tracee: ThreadHandle) -> Result<(), Error> {
        self.set_trap(tracee, None).map(drop)
    }

    fn set_trap(
        &mut self,
        tracee: ThreadHandle,
        trap: Option<u16>,
    ) -> Result<Ix<ThreadRecord>, Error> {
        let tracee = self.find_living(tracee)?;
        self.tracer_of(tracee).ok_or(Error::NotFound)?;
        self.threads[tracee].trap = trap;
        self.reindex_thread(tracee);
        Ok(tracee)
    }

    /// Unlinks a tracee from its tracer, as Linux's `__ptrace_detach`. If the tracee is a zombie,
    /// its parent is notified and can reap it.
    pub(crate) fn unlink_tracee(&mut self, tracee: Ix<ThreadRecord>, notify: &mut impl Notify<H>) {
        // A parent that was also the tracer has already been notified of an exit.
        let parent = self.parent_of(self.threads[tracee].process);
        let notified =
            parent.filter(|&parent| self.is_leader(tracee) && self.is_traced_from(tracee, parent));
        if let Some(link) = self.threads[tracee].tracer_link {
            self.unlink(link);
        }
        match (self.is_reapable(tracee), notified) {
            (true, None) => self.notify_exit(tracee, notify),
            (true, Some(parent)) if self.process_of(parent).flags.contains(Flags::AUTO_REAP) => {
                self.mark_dead(tracee)
            }
            _ => self.reindex_thread(tracee),
        }
    }

    /// Detaches all the tracees of an exiting thread, as Linux's `exit_ptrace`.
    pub(crate) fn detach_all(&mut self, tracer: Ix<ThreadRecord>, notify: &mut impl Notify<H>) {
        while let Some(link) = self.threads[tracer].tracees.first {
            let tracee = self.wait_links[link].watched;
            notify(Event::Detached {
                tracer: Thread::new(self, tracer),
                tracee: Thread::new(self, tracee),
            });
            self.unlink_tracee(tracee, notify);
        }
    }
}
