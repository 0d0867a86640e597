//! Exec, as Linux's `de_thread`: the other threads exit, and the calling thread becomes the
//! thread-group leader.

use crate::host::Notifier;
use crate::records::{ProcessRecord, Records, TaskRef};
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
        let task = self.records.find_living(thread)?;
        task.begin_exec()?;
        Ok(self.threads_to_kill(Some(task.process), Some(task.thread)))
    }

    /// Finishes an exec, as the second half of Linux's `de_thread`. If the thread was not the
    /// leader, it takes the leader's PID but keeps its own handle and tracer, and the old leader's
    /// data is returned. The process's exit signal becomes `SIGCHLD`.
    ///
    /// It does not allocate. It is linear in the namespace depth.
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
        let has_old_leader = self
            .notifier(&mut notify)
            .finish_exec(self.records.find_living(thread)?)?;
        Ok(if has_old_leader {
            self.release_thread(notify)
        } else {
            Removed::default()
        })
    }
}

impl TaskRef<'_> {
    pub(crate) fn begin_exec(self) -> Result<(), Error> {
        self.check_not_exiting_or_execing()?;
        self.process.exec.point_at(self.thread);
        Ok(())
    }
}

impl Records {
    /// Whether a process that has a living thread has no other, not counting a zombie leader.
    pub(crate) fn has_one_thread_left(&self, process: &ProcessRecord) -> bool {
        process.thread_count.get() == 1 + u32::from(self.leader(process).is(ThreadState::Zombie))
    }
}

impl<'t, H: Host, F: FnMut(Event<'_, H>)> Notifier<'t, H, F> {
    /// Returns whether the thread has replaced the leader, which is then first in the release queue and
    /// must be released before any lock is dropped.
    pub(crate) fn finish_exec(&mut self, task: TaskRef<'t>) -> Result<bool, Error> {
        let (records, TaskRef { thread, process }) = (self.records, task);
        if !process.exec.is(thread) {
            return Err(process.exit.get().map_or(Error::Invalid, |_| Error::Dying));
        }
        if !records.has_one_thread_left(process) {
            return Err(Error::NotYet);
        }
        process.exec.clear();
        process.execs.add(1);
        let (old, replaces_leader) = (records.leader(process), !task.is_leader());
        if replaces_leader {
            if let Some(tracer) = old.thread.tracer_link.watcher.follow(records) {
                self.notify(Event::Detached {
                    tracer: self.view(tracer),
                    tracee: self.view(old.thread),
                });
            }
            // They swap TIDs, as in Linux's `exchange_tids`.
            for (thread, upid) in [
                (thread, old.thread.upid.at(records)),
                (old.thread, thread.upid.at(records)),
            ] {
                thread.upid.point_at(upid);
                upid.thread.point_at(thread);
            }
            process.leader.point_at(thread);
            self.mark_dead(old);
            // The leader's `sequence` must be 0. The thread tree and the event trees are sorted by
            // it, but this is the only thread left, so their order holds.
            thread.sequence.set(0);
        }
        if process.exit_signal.replace(H::SIGCHLD) != H::SIGCHLD || replaces_leader {
            records.reindex_process(process, H::SIGCHLD);
        }
        Ok(replaces_leader)
    }
}
