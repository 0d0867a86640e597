//! Reparenting the children of a thread that exits.

use crate::host::Notify;
use crate::records::{Flags, ProcessRecord, ThreadRecord};
use crate::store::Ix;
use crate::table::find;
use crate::{Error, Event, Host, Process, ProcessHandle, Table, ThreadState};

impl<H: Host> Table<H> {
    /// `PR_SET_CHILD_SUBREAPER`: sets whether a process adopts its orphaned descendants, within its
    /// own namespace. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn set_subreaper(
        &mut self,
        process: ProcessHandle,
        is_subreaper: bool,
    ) -> Result<(), Error> {
        let process = find(&self.processes, process.0)?;
        let flags = &mut self.processes[process].flags;
        self.subreapers += u32::from(is_subreaper);
        self.subreapers -= u32::from(flags.contains(Flags::SUBREAPER));
        flags.set(Flags::SUBREAPER, is_subreaper);
        Ok(())
    }

    /// Gives all of a thread's children to a new parent, as Linux's `forget_original_parent` and
    /// `reparent_leader`.
    pub(crate) fn reparent_children(
        &mut self,
        thread: Ix<ThreadRecord>,
        notify: &mut impl Notify<H>,
    ) {
        let reaper = self.find_new_reaper(thread);
        let is_other_process = self.threads[reaper].process != self.threads[thread].process;
        while let Some(link) = self.threads[thread].children.first {
            let leader = self.wait_links[link].watched;
            let child = self.threads[leader].process;
            if is_other_process {
                // The new parent did not choose the exit signal, so it gets `SIGCHLD`.
                self.processes[child].exit_signal = H::SIGCHLD;
            }
            self.reparent_link(link, reaper);
            notify(Event::Reparented {
                child: Process::new(self, child),
            });
            if is_other_process {
                self.notify_if_orphaned(child, notify);
                if self.is_reapable(leader) && self.threads[leader].tracer_link.is_none() {
                    self.notify_exit(leader, notify);
                }
            }
        }
    }

    /// Chooses the new parent for a thread's children, as Linux's `find_new_reaper`: another thread
    /// of its process, or the nearest subreaper, or the namespace's init.
    fn find_new_reaper(&self, thread: Ix<ThreadRecord>) -> Ix<ThreadRecord> {
        let first_living = |process: Ix<ProcessRecord>| {
            let process = &self.processes[process];
            let first = (process.not_exited > 0).then_some(process.leader);
            self.threads_from(first)
                .find(|&other| other != thread && self.is_living(other))
        };
        let (process, namespace) = (self.threads[thread].process, self.namespace_of(thread));
        // Steps to the parent process, within the namespace. With no subreaper anywhere, the walk
        // stops at once.
        let parent = |process| {
            let parent = self
                .parent_of(process)
                .filter(|&parent| self.namespace_of(parent) == namespace);
            Some(self.threads[parent.filter(|_| self.subreapers > 0)?].process)
        };
        let subreapers = core::iter::successors(parent(process), |&process| parent(process))
            .filter(|&process| self.processes[process].flags.contains(Flags::SUBREAPER));

        let init = self
            .init_of(namespace)
            .expect("an init outlasts its namespace's threads");
        let is_draining =
            |&thread: &Ix<_>| self.threads[thread].state == Some(ThreadState::Draining);
        // If the process is in exec, choose the thread that is in exec. If it is exiting, choose
        // none of its threads. Otherwise the children would move again each time one of the killed
        // threads exits.
        let ProcessRecord { exec, exit, .. } = self.processes[process];
        let own = exit.is_none().then_some(process);
        exec.or_else(|| {
            own.into_iter()
                .chain(subreapers)
                .chain([init])
                .find_map(first_living)
        })
        .or_else(|| {
            self.threads_from(Some(self.processes[init].leader))
                .find(is_draining)
        })
        .expect("an init is living or draining")
    }
}
