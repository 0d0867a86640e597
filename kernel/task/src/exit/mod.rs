//! Exit: a thread becomes a zombie, and is released when a wait reaps it. If no one will wait for
//! it, it is marked dead, and [`Table::release_next`] releases it.

mod release;
mod steps;

pub use release::ReleaseQueue;
pub(crate) use release::Released;
pub use steps::{ExitProgress, ExitStep};

use crate::records::{ProcessRecord, ThreadRecord};
use crate::{
    Error, Event, Exit, Host, Namespace, Pid, ProcessHandle, Removed, Table, Thread, ThreadHandle,
};

/// The result of [`Table::begin_thread_exit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exiting {
    /// Whether every other thread of the process had already begun to exit. This is true for
    /// exactly one thread of each process, like `group_dead` in Linux's `do_exit`.
    pub is_last: bool,
}

impl<H: Host> Table<H> {
    /// Begins the exit of a thread's whole process, for `exit_group` or a fatal signal, as Linux's
    /// `do_group_exit`. It returns the other threads, which the host must kill. Each of them, and
    /// the calling thread, must then call [`finish_exit`](Self::finish_exit).
    ///
    /// The first exit to begin sets the exit status. If the process is already exiting, or another
    /// thread has begun an exec, its threads are already being killed and none is returned. The
    /// status can change in one way: [`Exit::Dumped`], passed here or in a later step, replaces
    /// [`Exit::Killed`] with the same signal. Constant time for each thread.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn begin_group_exit(
        &mut self,
        thread: ThreadHandle,
        exit: Exit,
    ) -> Result<impl Iterator<Item = Thread<'_, H>> + use<'_, H>, Error> {
        let task = self.records.find_living(thread)?;
        let has_begun = self.records.begin_group_exit(task, exit, H::SIGCHLD);
        Ok(self.threads_to_kill(has_begun.then_some(task.process), Some(task.thread)))
    }

    /// Like [`begin_group_exit`](Self::begin_group_exit), but called from outside the process, as
    /// Linux's `complete_signal` does for `SIGKILL`. It returns every thread that has not exited,
    /// or none if the process was already exiting. It cancels any exec in progress. Constant time
    /// for each thread.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn begin_kill(
        &mut self,
        process: ProcessHandle,
        exit: Exit,
    ) -> Result<impl Iterator<Item = Thread<'_, H>> + use<'_, H>, Error> {
        let process = self.records.processes.find(process.0)?;
        let has_begun = self.records.begin_kill(process, exit, H::SIGCHLD);
        Ok(self.threads_to_kill(has_begun.then_some(process), None))
    }

    /// Marks one thread as exiting, as at the start of Linux's `do_exit`, and reports whether it is
    /// the last of its process. The last thread can then release the process's resources before the
    /// parent is notified.
    ///
    /// Unless the whole process was already exiting, the `exit` argument of the last thread becomes
    /// the process's status. A host with no resources to release can skip this call and use
    /// [`finish_exit`](Self::finish_exit) alone. Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`], or [`Error::Invalid`] if the thread is already exiting.
    pub fn begin_thread_exit(
        &mut self,
        thread: ThreadHandle,
        exit: Exit,
    ) -> Result<Exiting, Error> {
        (self.records).begin_thread_exit(self.records.find_living(thread)?, exit, H::SIGCHLD)
    }

    /// Records that a thread has exited, alone or with its process, as Linux's `exit_notify`. It
    /// does the work of [`begin_thread_exit`](Self::begin_thread_exit) first if that was not
    /// called, and passes the `exit` argument on to it.
    ///
    /// The thread's tracees are detached. Its children are reparented to another thread of its
    /// process (unless the whole process is exiting), or else to the nearest subreaper, or else to
    /// its namespace's init. If it is the last thread of that init, the namespace ends: the host is
    /// told to kill every other process in it. Call [`release_next`](Self::release_next)
    /// afterwards.
    ///
    /// It does not allocate. It is linear in the thread's children and tracees, and in the
    /// processes of a namespace that it ends. If any process is a subreaper, finding the new parent is
    /// linear in the number of ancestor processes.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    #[inline]
    pub fn finish_exit(
        &mut self,
        thread: ThreadHandle,
        exit: Exit,
        notify: impl FnMut(Event<'_, H>),
    ) -> Result<(), Error> {
        let (task, mut notifier) = (self.records.find_living(thread)?, self.notifier(notify));
        let mut progress = ExitProgress::default();
        loop {
            match notifier.exit_step(task, exit, &mut progress) {
                ExitStep::More => {}
                ExitStep::Done => return Ok(()),
                ExitStep::EndedNamespace => {
                    let namespace = Namespace::new(self, task.process.namespace.at(&self.records));
                    for process in namespace
                        .processes_from(Pid(0))
                        .filter(|it| !it.has_exited())
                    {
                        notifier.notify(Event::Doomed { process });
                    }
                }
            }
        }
    }

    /// Removes one dead thread, as Linux's `release_task`, or one unused namespace, and returns the
    /// host's data for it. A dead thread is one that has exited and that no one will wait for.
    ///
    /// An exit, a wait, a detach, or any call that frees a PID can leave these behind. So after any
    /// call that changes the table, call this until it returns `None`. Until a dead thread is
    /// released, its process cannot be reaped or finish an exec, and its namespace's init cannot
    /// become a zombie.
    ///
    /// It does not allocate. It is linear in the namespace depth, and at worst logarithmic in the
    /// process's threads.
    #[inline]
    pub fn release_next(&mut self, notify: impl FnMut(Event<'_, H>)) -> Option<Removed<H>> {
        match self.dead.is_empty() {
            true => self
                .records
                .dead_namespaces
                .is_some()
                .then(|| self.release_namespace()),
            false => Some(self.release_thread(notify)),
        }
    }

    /// Sets whether a process's children that exit with `SIGCHLD` are reaped without a wait, as
    /// they are when it ignores that signal or sets `SA_NOCLDWAIT`. Children that are already
    /// zombies are not affected. A new process starts with `false`, and an exec keeps the value.
    /// Constant time.
    ///
    /// # Errors
    /// [`Error::NotFound`].
    pub fn set_auto_reap(
        &mut self,
        process: ProcessHandle,
        is_automatic: bool,
    ) -> Result<(), Error> {
        (self.records.processes.find(process.0)?.reaps_automatically).set(is_automatic);
        Ok(())
    }

    /// The threads of a process that have not exited, other than `except`. Linux's `zap_other_threads`
    /// signals the same set.
    pub(crate) fn threads_to_kill<'t>(
        &'t self,
        process: Option<&'t ProcessRecord>,
        except: Option<&'t ThreadRecord>,
    ) -> impl Iterator<Item = Thread<'t, H>> + use<'t, H> {
        let living = process
            .into_iter()
            .flat_map(|it| it.living.iter(&self.records));
        living
            .filter(move |&thread| except.is_none_or(|except| !core::ptr::eq(thread, except)))
            .map(|thread| Thread::new(self, thread))
    }

    /// Releases the first thread in the queue, which must have one.
    #[inline]
    pub(crate) fn release_thread(&mut self, notify: impl FnMut(Event<'_, H>)) -> Removed<H> {
        let Self {
            records,
            namespaces,
            dead,
            ..
        } = self;
        let task = records.task(dead.first(records).expect("a thread is dead"));
        dead.pop_first(task.thread);
        let released = records.release(&mut crate::supply::Pool::new(records, namespaces, 0), task);
        if released.has_consequences() {
            self.notifier(notify).after_release(&released);
        }
        self.take_data(&released)
    }

    /// The host's data for what a call removed.
    #[inline(always)]
    pub(crate) fn take_data(&mut self, released: &Released) -> Removed<H> {
        Removed {
            thread: self.threads.take(released.thread),
            process: self.processes.take(released.process),
            group: self.groups.take(released.group),
            session: self.sessions.take(released.session),
            namespace: None,
        }
    }
}
