//! Exec, which leaves a process with one thread, and makes that thread the leader.

use crate::records::{Flags, ThreadRecord};
use crate::store::Ix;
use crate::{Error, Event, Host, Remains, Table, Thread, ThreadHandle, ThreadState};

impl<H: Host> Table<H> {
    /// Begins an exec, at its point of no return, and names the other threads to kill. Each of them
    /// must [finish its exit](Self::finish_exit). Meanwhile the process can create no task.
    /// Constant time for each thread.
    ///
    /// # Errors
    /// [`Error::Dying`] if an exit or an exec has begun, or [`Error::NotFound`].
    pub fn begin_exec(
        &mut self,
        thread: ThreadHandle,
    ) -> Result<impl Iterator<Item = Thread<'_, H>> + use<'_, H>, Error> {
        let thread = self.able_to_create(thread)?;
        let process = &mut self.processes[self.threads[thread].process];
        process.exec = Some(thread);
        let leader = process.leader;
        Ok(self.victims(Some(leader), Some(thread)))
    }

    /// Finishes an exec. A thread that was not the leader keeps its handle and its tracer, and
    /// takes the leader's numbers. The old leader's data is then returned.
    ///
    /// It needs no memory, and costs a step for each child and each namespace.
    ///
    /// # Errors
    /// - [`Error::NotYet`] while other threads remain: sleep until [`Event::ExecReady`].
    /// - [`Error::Dying`] if the thread has begun an exit, or [`Error::NotFound`].
    /// - [`Error::Invalid`] if it began no exec.
    pub fn finish_exec(
        &mut self,
        thread: ThreadHandle,
        mut notify: impl FnMut(Event<'_, H>),
    ) -> Result<Remains<H>, Error> {
        let thread = self.living(thread)?;
        let (process, record) = (self.threads[thread].process, self.process_of(thread));
        if record.exec != Some(thread) {
            return Err(if record.exit.is_some() {
                Error::Dying
            } else {
                Error::Invalid
            });
        }
        if !self.is_alone(thread) {
            return Err(Error::NotYet);
        }
        let record = &mut self.processes[process];
        (record.exec, record.exit_signal) = (None, H::SIGCHLD);
        record.flags |= Flags::HAS_EXECED;

        let (old, mut remains) = (record.leader, Remains::default());
        if old != thread {
            if let Some(tracer) = self.tracer_of(old) {
                notify(Event::Detached {
                    tracer: Thread::new(self, tracer),
                    tracee: Thread::new(self, old),
                });
            }
            self.take_over(thread, old);
            remains = self.release(old, &mut notify);
            // With one thread left, no order by place can be upset.
            self.threads[thread].place = 0;
        }
        self.refile_process(process);

        let children = &self.threads[thread].children;
        for tie in children.iter(&self.ties) {
            self.processes[self.threads[self.ties[tie].target].process].flags |=
                Flags::PARENT_HAS_EXECED;
        }
        Ok(remains)
    }

    /// Whether a living thread's process has no other, unless a zombie leader.
    pub(crate) fn is_alone(&self, thread: Ix<ThreadRecord>) -> bool {
        let process = self.process_of(thread);
        let has_zombie_leader = self.threads[process.leader].state == Some(ThreadState::Zombie);
        process.thread_count == 1 + u32::from(has_zombie_leader)
    }

    /// Swaps the names of two threads, and the lead with them.
    fn take_over(&mut self, new: Ix<ThreadRecord>, old: Ix<ThreadRecord>) {
        for (thread, name) in [(new, self.threads[old].name), (old, self.threads[new].name)] {
            self.threads[thread].name = name;
            self.names[name].thread = Some(thread);
        }
        let process = &mut self.processes[self.threads[new].process];
        process.leader = new;
        if let Some(tie) = process.tie {
            self.ties[tie].target = new;
        }
    }
}
