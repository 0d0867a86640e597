//! Exec, as Linux's `de_thread`: the other threads exit, and the calling thread becomes the
//! thread-group leader.

use crate::records::{Flags, ThreadRecord};
use crate::store::Ix;
use crate::{Error, Event, Host, Removed, Table, Thread, ThreadHandle, ThreadState};

impl<H: Host> Table<H> {
    /// Begins an exec, at its point of no return, and returns the other threads of the process.
    /// This is the first half of Linux's `de_thread`. The host must kill those threads, and each
    /// must [finish its exit](Self::finish_exit). Until the exec finishes, the process cannot
    /// create tasks. Constant time for each thread.
    ///
    /// # Errors
    /// [`Error::Dying`] if an exit or an exec has begun, or [`Error::NotFound`].
    pub fn begin_exec(
        &mut self,
        thread: ThreadHandle,
    ) -> Result<impl Iterator<Item = Thread<'_, H>> + use<'_, H>, Error> {
        let thread = self.check_not_exiting_or_execing(thread)?;
        let process = &mut self.processes[self.threads[thread].process];
        process.exec = Some(thread);
        let leader = process.leader;
        Ok(self.threads_to_kill(Some(leader), Some(thread)))
    }

    /// Finishes an exec, as the second half of Linux's `de_thread`. If the thread was not the
    /// leader, it takes the leader's PID but keeps its own handle and tracer, and the old leader's
    /// data is returned. The process's exit signal becomes `SIGCHLD`.
    ///
    /// It does not allocate. It is linear in the thread's children and in the namespace depth.
    ///
    /// # Errors
    /// - [`Error::NotYet`] while other threads remain: sleep until [`Event::ExecReady`].
    /// - [`Error::Dying`] if the process is exiting, which cancels the exec.
    /// - [`Error::Invalid`] if the thread has no exec in progress.
    /// - [`Error::NotFound`].
    pub fn finish_exec(
        &mut self,
        thread: ThreadHandle,
        mut notify: impl FnMut(Event<'_, H>),
    ) -> Result<Removed<H>, Error> {
        let thread = self.find_living(thread)?;
        let (process, record) = (self.threads[thread].process, self.process_of(thread));
        if record.exec != Some(thread) {
            return Err(if record.exit.is_some() {
                Error::Dying
            } else {
                Error::Invalid
            });
        }
        if !self.is_only_thread(thread) {
            return Err(Error::NotYet);
        }
        let record = &mut self.processes[process];
        (record.exec, record.exit_signal) = (None, H::SIGCHLD);
        record.flags |= Flags::HAS_EXECED;

        let (old, mut removed) = (record.leader, Removed::default());
        if old != thread {
            if let Some(tracer) = self.tracer_of(old) {
                notify(Event::Detached {
                    tracer: Thread::new(self, tracer),
                    tracee: Thread::new(self, old),
                });
            }
            self.exchange_tids(thread, old);
            removed = self.release(old, &mut notify);
            // The leader's `sequence` must be 0. The thread tree and the event trees are sorted by
            // it, but this is the only thread left, so their order holds.
            self.threads[thread].sequence = 0;
        }
        self.reindex_process(process);

        // The other threads passed their children to this thread when they exited, so these are all
        // the process's children.
        let children = &self.threads[thread].children;
        for link in children.iter(&self.wait_links) {
            self.processes[self.threads[self.wait_links[link].watched].process].flags |=
                Flags::PARENT_HAS_EXECED;
        }
        Ok(removed)
    }

    /// Whether a living thread is the only one in its process, not counting a zombie leader.
    pub(crate) fn is_only_thread(&self, thread: Ix<ThreadRecord>) -> bool {
        let process = self.process_of(thread);
        let has_zombie_leader = self.threads[process.leader].state == Some(ThreadState::Zombie);
        process.thread_count == 1 + u32::from(has_zombie_leader)
    }

    /// Swaps the TIDs of two threads, as Linux's `exchange_tids`, and makes `new` the leader.
    fn exchange_tids(&mut self, new: Ix<ThreadRecord>, old: Ix<ThreadRecord>) {
        for (thread, upid) in [(new, self.threads[old].upid), (old, self.threads[new].upid)] {
            self.threads[thread].upid = upid;
            self.upids[upid].thread = Some(thread);
        }
        let process = &mut self.processes[self.threads[new].process];
        process.leader = new;
        if let Some(link) = process.parent_link {
            self.wait_links[link].watched = new;
        }
    }
}
