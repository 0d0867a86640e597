//! Stopping and continuing a whole process, for job control.

use crate::host::Notify;
use crate::records::{JobState, ProcessRecord, ThreadRecord};
use crate::store::Ix;
use crate::table::find;
use crate::{Change, Error, Event, Host, ProcessHandle, Table, Thread};

impl<H: Host> Table<H> {
    /// Records that `signal` has stopped all of a process's threads, and notifies its parent, as at
    /// the end of a group stop in Linux's `do_signal_stop`. It does nothing if the process is
    /// already stopped or is exiting. For a traced thread, call [`trap`](Self::trap) too. A parent
    /// that traces the leader is notified by `trap` instead of by this call.
    ///
    /// It does not allocate. It is logarithmic in the parent's children that have a state change to
    /// report. If any thread of the process is traced, it is also linear in the threads.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn stop(
        &mut self,
        process: ProcessHandle,
        signal: u8,
        mut notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        let process = find(&self.processes, process.0)?;
        let ProcessRecord {
            job, exit, leader, ..
        } = self.processes[process];
        if exit.is_none() && !matches!(job, JobState::Stopped(_)) {
            self.set_job_state(process, JobState::Stopped(Some(signal)));

            let parent = self.parent_unless_tracer(process);
            self.notify_change(parent, leader, Change::Stopped(signal), &mut notify);
        }
        Ok(())
    }

    /// Records that `SIGCONT` has resumed a process, as Linux's `prepare_signal`, and notifies its
    /// parent and its leader's tracer. It does nothing if the process is not stopped. The cost is
    /// that of [`stop`](Self::stop).
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn resume(
        &mut self,
        process: ProcessHandle,
        mut notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        let process = find(&self.processes, process.0)?;
        if let ProcessRecord {
            job: JobState::Stopped(_),
            leader,
            ..
        } = self.processes[process]
        {
            self.set_job_state(process, JobState::Continued);
            let parent = self.parent_unless_tracer(process);
            for watcher in [parent, self.tracer_of(leader)] {
                self.notify_change(watcher, leader, Change::Continued, &mut notify);
            }
        }
        Ok(())
    }

    /// The parent, or `None` if the parent's process traces the leader.
    fn parent_unless_tracer(&self, process: Ix<ProcessRecord>) -> Option<Ix<ThreadRecord>> {
        let leader = self.processes[process].leader;
        self.parent_of(process)
            .filter(|&parent| !self.is_traced_from(leader, parent))
    }

    pub(crate) fn set_job_state(&mut self, process: Ix<ProcessRecord>, job: JobState) {
        let record = &mut self.processes[process];
        let stopped = &mut self.groups[record.group].stopped;
        *stopped += u32::from(matches!(job, JobState::Stopped(_)));
        *stopped -= u32::from(matches!(record.job, JobState::Stopped(_)));
        record.job = job;
        self.reindex_process(process);
    }

    /// Reports a change to a parent or tracer with `SIGCHLD`, as Linux's
    /// `do_notify_parent_cldstop`.
    pub(crate) fn notify_change(
        &self,
        watcher: Option<Ix<ThreadRecord>>,
        child: Ix<ThreadRecord>,
        change: Change,
        notify: &mut impl Notify<H>,
    ) {
        if let Some(watcher) = watcher {
            let (watcher, child) = (Thread::new(self, watcher), Thread::new(self, child));
            notify(Event::Changed {
                watcher,
                child,
                change,
                signal: Some(H::SIGCHLD),
            });
        }
    }
}
