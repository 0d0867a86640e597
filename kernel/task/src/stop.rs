//! Stopping and continuing a whole process, for job control.

use crate::host::Notifier;
use crate::records::{JobState, ProcessRecord, Records, TaskRef, ThreadRecord};
use crate::{Change, Error, Event, Host, ProcessHandle, Table};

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
        notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        (self.notifier(notify)).stop(self.records.processes.find(process.0)?, signal);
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
        notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        (self.notifier(notify)).resume(self.records.processes.find(process.0)?);
        Ok(())
    }
}

impl Records {
    /// The parent, or `None` if the parent's process traces the leader.
    fn parent_unless_tracer(&self, leader: TaskRef<'_>) -> Option<TaskRef<'_>> {
        (self.watcher(&leader.process.parent_link))
            .filter(|&parent| !self.is_traced_from(leader, parent))
    }

    pub(crate) fn set_job_state(&self, process: &ProcessRecord, job: JobState, sigchld: u8) {
        let is_stopped = |job| i32::from(matches!(job, JobState::Stopped(_)));
        (process.group.at(self).stopped)
            .add(is_stopped(job) - is_stopped(process.job.replace(job)));
        self.reindex_process(process, sigchld);
    }
}

impl<'t, H: Host, F: FnMut(Event<'_, H>)> Notifier<'t, H, F> {
    pub(crate) fn stop(&mut self, process: &'t ProcessRecord, signal: u8) {
        let (records, leader) = (self.records, self.records.leader(process));
        if process.exit.get().is_none() && !matches!(process.job.get(), JobState::Stopped(_)) {
            records.set_job_state(process, JobState::Stopped(Some(signal)), H::SIGCHLD);
            self.notify_change(
                records.parent_unless_tracer(leader),
                leader.thread,
                Change::Stopped(signal),
            );
        }
    }

    pub(crate) fn resume(&mut self, process: &'t ProcessRecord) {
        let (records, leader) = (self.records, self.records.leader(process));
        if let JobState::Stopped(_) = process.job.get() {
            records.set_job_state(process, JobState::Continued, H::SIGCHLD);
            for watcher in [
                records.parent_unless_tracer(leader),
                records.watcher(&leader.thread.tracer_link),
            ] {
                self.notify_change(watcher, leader.thread, Change::Continued);
            }
        }
    }

    /// Reports a change to a parent or tracer with `SIGCHLD`, as Linux's
    /// `do_notify_parent_cldstop`.
    pub(crate) fn notify_change(
        &mut self,
        watcher: Option<TaskRef<'t>>,
        child: &'t ThreadRecord,
        change: Change,
    ) {
        if let Some(watcher) = watcher {
            self.notify(Event::Changed {
                watcher: self.view(watcher.thread),
                child: self.view(child),
                change,
                signal: Some(H::SIGCHLD),
            });
        }
    }
}
