//! Who takes the children of a thread that exits.

use crate::host::Notify;
use crate::records::{Flags, ProcessRecord, ThreadRecord};
use crate::store::Ix;
use crate::table::find;
use crate::{Error, Event, Host, Process, ProcessHandle, Table, ThreadState};

impl<H: Host> Table<H> {
    /// `PR_SET_CHILD_SUBREAPER`: says whether a process adopts its orphaned descendants, within its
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

    pub(crate) fn reparent_children(
        &mut self,
        thread: Ix<ThreadRecord>,
        notify: &mut impl Notify<H>,
    ) {
        let heir = self.heir(thread);
        let is_stranger = self.threads[heir].process != self.threads[thread].process;
        while let Some(tie) = self.threads[thread].children.first {
            let leader = self.ties[tie].target;
            let child = self.threads[leader].process;
            if is_stranger {
                // Its new parent never asked for another signal.
                self.processes[child].exit_signal = H::SIGCHLD;
            }
            self.hand_over(tie, heir);
            notify(Event::Reparented {
                child: Process::new(self, child),
            });
            if is_stranger {
                self.update_anchor_after_exit(child, notify);
                if self.is_reapable(leader) && self.threads[leader].trace.is_none() {
                    self.announce(leader, notify);
                }
            }
        }
    }

    fn heir(&self, thread: Ix<ThreadRecord>) -> Ix<ThreadRecord> {
        let first_living = |process: Ix<ProcessRecord>| {
            let process = &self.processes[process];
            let first = (process.living > 0).then_some(process.leader);
            self.threads_from(first)
                .find(|&other| other != thread && self.is_living(other))
        };
        let (process, namespace) = (self.threads[thread].process, self.namespace_of(thread));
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
        // Threads that are all to die would pass their children from one to the next.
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
