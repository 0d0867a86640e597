//! Stopping and continuing a whole process, for job control.

use crate::host::Notify;
use crate::records::{Job, ProcessRecord, ThreadRecord};
use crate::store::Ix;
use crate::table::find;
use crate::{Change, Error, Event, Host, ProcessHandle, Table, Thread};

impl<H: Host> Table<H> {
    /// Records that `signal` has stopped all of a process's threads, and tells its parent. Nothing
    /// happens to one that is stopped or exiting. For a traced thread, call [`trap`](Self::trap) too.
    ///
    /// It needs no memory. It costs the logarithm of the parent's children that have news, and if
    /// any thread is traced, a step for each thread.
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
        if exit.is_none() && !matches!(job, Job::Stopped(_)) {
            self.set_job(process, Job::Stopped(Some(signal)));

            let parent = self.parent_unless_tracer(process);
            self.tell(parent, leader, Change::Stopped(signal), &mut notify);
        }
        Ok(())
    }

    /// Records that `SIGCONT` has resumed a process, and tells its parent and its leader's tracer.
    /// Nothing happens to one that is not stopped. It costs as [`stop`](Self::stop) does.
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
            job: Job::Stopped(_),
            leader,
            ..
        } = self.processes[process]
        {
            self.set_job(process, Job::Continued);
            let parent = self.parent_unless_tracer(process);
            for watcher in [parent, self.tracer_of(leader)] {
                self.tell(watcher, leader, Change::Continued, &mut notify);
            }
        }
        Ok(())
    }

    /// A parent that traces the leader hears as a tracer does instead.
    fn parent_unless_tracer(&self, process: Ix<ProcessRecord>) -> Option<Ix<ThreadRecord>> {
        let leader = self.processes[process].leader;
        self.parent_of(process)
            .filter(|&parent| !self.is_traced_from(leader, parent))
    }

    pub(crate) fn set_job(&mut self, process: Ix<ProcessRecord>, job: Job) {
        let record = &mut self.processes[process];
        let stopped = &mut self.groups[record.group].stopped;
        *stopped += u32::from(matches!(job, Job::Stopped(_)));
        *stopped -= u32::from(matches!(record.job, Job::Stopped(_)));
        record.job = job;
        self.refile_process(process);
    }

    pub(crate) fn tell(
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
