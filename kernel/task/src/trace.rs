//! Tracers, who hear of a thread's stops and exit before its parent does.

use crate::host::Notify;
use crate::records::{Flags, ThreadRecord};
use crate::store::Ix;
use crate::table::find;
use crate::{Change, Error, Event, Host, Table, Thread, ThreadHandle};

impl<H: Host> Table<H> {
    /// Makes one thread the tracer of another. Whether it may be is the host's question.
    ///
    /// Straight after the tracee's commit it needs no memory, so `PTRACE_O_TRACEFORK` cannot fail.
    /// It costs as a [commit](Self::commit_process) does.
    ///
    /// # Errors
    /// [`Error::NotPermitted`] if the tracee has exited, has a tracer, or is in the tracer's own
    /// process. [`Error::NotFound`], or [`Error::OutOfMemory`].
    pub fn attach(&mut self, tracer: ThreadHandle, tracee: ThreadHandle) -> Result<(), Error> {
        let (tracer, tracee) = (self.living(tracer)?, find(&self.threads, tracee.0)?);
        let record = &self.threads[tracee];
        if !self.is_living(tracee)
            || record.trace.is_some()
            || record.process == self.threads[tracer].process
        {
            return Err(Error::NotPermitted);
        }
        self.ties.reserve(self.promised_ties + 1)?;
        self.tie_tracee(tracer, tracee);
        Ok(())
    }

    /// Ends the tracing of a thread. Wake the tracer's waiters afterwards. A zombie passes to its
    /// parent, or to [`release_next`](Self::release_next). It needs no memory, and costs as
    /// `attach` does.
    ///
    /// # Errors
    /// [`Error::NotFound`], also if it has no tracer.
    pub fn detach(
        &mut self,
        tracee: ThreadHandle,
        mut notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        let tracee = find(&self.threads, tracee.0)?;
        self.tracer_of(tracee).ok_or(Error::NotFound)?;
        self.untrace(tracee, &mut notify);
        Ok(())
    }

    /// Records that a thread has stopped for its tracer, and tells the tracer. `code` is as in
    /// [`Change::Trapped`]. It needs no memory, and costs the logarithm of the tracer's news.
    ///
    /// # Errors
    /// [`Error::NotFound`], also if it has no tracer.
    pub fn trap(
        &mut self,
        tracee: ThreadHandle,
        code: u16,
        mut notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        let tracee = self.set_trap(tracee, Some(code))?;
        self.tell(
            self.tracer_of(tracee),
            tracee,
            Change::Trapped(code),
            &mut notify,
        );
        Ok(())
    }

    /// Records that a trapped thread runs again, so that no wait reports the trap. It costs as
    /// [`trap`](Self::trap) does.
    ///
    /// # Errors
    /// [`Error::NotFound`], also if it has no tracer.
    pub fn untrap(&mut self, tracee: ThreadHandle) -> Result<(), Error> {
        self.set_trap(tracee, None).map(drop)
    }

    fn set_trap(
        &mut self,
        tracee: ThreadHandle,
        trap: Option<u16>,
    ) -> Result<Ix<ThreadRecord>, Error> {
        let tracee = self.living(tracee)?;
        self.tracer_of(tracee).ok_or(Error::NotFound)?;
        self.threads[tracee].trap = trap;
        self.refile_thread(tracee);
        Ok(tracee)
    }

    pub(crate) fn untrace(&mut self, tracee: Ix<ThreadRecord>, notify: &mut impl Notify<H>) {
        // A parent that was the tracer too has heard of an exit already.
        let parent = self.parent_of(self.threads[tracee].process);
        let told =
            parent.filter(|&parent| self.is_leader(tracee) && self.is_traced_from(tracee, parent));
        if let Some(tie) = self.threads[tracee].trace {
            self.untie(tie);
        }
        match (self.is_reapable(tracee), told) {
            (true, None) => self.announce(tracee, notify),
            (true, Some(parent)) if self.process_of(parent).flags.contains(Flags::AUTO_REAP) => {
                self.bury(tracee)
            }
            _ => self.refile_thread(tracee),
        }
    }

    pub(crate) fn detach_all(&mut self, tracer: Ix<ThreadRecord>, notify: &mut impl Notify<H>) {
        while let Some(tie) = self.threads[tracer].tracees.first {
            let tracee = self.ties[tie].target;
            notify(Event::Detached {
                tracer: Thread::new(self, tracer),
                tracee: Thread::new(self, tracee),
            });
            self.untrace(tracee, notify);
        }
    }
}
