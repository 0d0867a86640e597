//! A view of a process.

use crate::records::{JobState, ProcessRecord};
use crate::store::Record;
use crate::{CpuTotals, Exit, Group, Host, Namespace, Pid, Session, Table, Thread};

/// A process. Unless noted, each method takes constant time (per item, for an iterator).
pub struct Process<'a, H: Host> {
    pub(crate) table: &'a Table<H>,
    pub(crate) record: &'a ProcessRecord,
}

impl<'a, H: Host> Process<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Process {
        self.table.processes.at(self.record.index())
    }

    /// Its PID in its own namespace, as `getpid` gives it.
    pub fn pid(self) -> Pid {
        Pid(self.leader().tid().0)
    }

    /// Its PID in `namespace`, or 0 if it is not visible there. Linear in the namespace depth.
    pub fn pid_in(self, namespace: Namespace<'_, H>) -> Pid {
        Pid(self.leader().tid_in(namespace).0)
    }

    /// Its parent's PID in `namespace`, or 0. For its own namespace, this is what `getppid`
    /// returns. Linear in the namespace depth.
    pub fn parent_pid_in(self, namespace: Namespace<'_, H>) -> Pid {
        self.parent()
            .map_or(Pid(0), |parent| parent.process().pid_in(namespace))
    }

    /// Its own namespace.
    pub fn namespace(self) -> Namespace<'a, H> {
        Namespace::new(self.table, self.record.namespace.at(&self.table.records))
    }

    /// The thread-group leader. If the leader exits before the other threads, it remains as a
    /// zombie.
    pub fn leader(self) -> Thread<'a, H> {
        Thread::new(self.table, self.record.leader.at(&self.table.records))
    }

    /// Its parent thread, like Linux's `real_parent`. It is `None` for a process that was [created
    /// with no parent](Table::reserve_parentless), and once the process is
    /// [dead](crate::ThreadState::Dead).
    pub fn parent(self) -> Option<Thread<'a, H>> {
        Some(Thread::new(
            self.table,
            self.record
                .parent_link
                .watcher
                .follow(&self.table.records)?,
        ))
    }

    /// Its process group.
    pub fn group(self) -> Group<'a, H> {
        Group::new(self.table, self.record.group.at(&self.table.records))
    }

    /// Its session.
    pub fn session(self) -> Session<'a, H> {
        self.group().session()
    }

    /// Whether it is the leader of its session.
    pub fn is_session_leader(self) -> bool {
        self.session().leader() == Some(self)
    }

    /// How many threads it has, including those that have exited and are not yet released.
    pub fn thread_count(self) -> usize {
        self.record.thread_count.get() as usize
    }

    /// Its threads, in order of creation.
    pub fn threads(self) -> impl Iterator<Item = Thread<'a, H>> + use<'a, H> {
        self.threads_from(0)
    }

    /// Its threads whose [sequence number](Thread::sequence) is at least `sequence`, in order of
    /// creation. To resume a listing, pass the last number listed plus one. Threads that start or
    /// exit in between never cause another to be missed or repeated. Finding the first is
    /// logarithmic in the process's threads.
    pub fn threads_from(self, sequence: u64) -> impl Iterator<Item = Thread<'a, H>> + use<'a, H> {
        let records = &self.table.records;
        (records.threads_from(records.thread_from(self.record, sequence)))
            .map(move |thread| Thread::new(self.table, thread))
    }

    /// Its CPU time so far.
    #[inline]
    pub fn cpu(self) -> CpuTotals {
        CpuTotals {
            own: H::clock(self.data()).read(),
            children: self.record.children_cpu(),
        }
    }

    /// Its status, once an exit of the whole process has begun.
    pub fn exit(self) -> Option<Exit> {
        self.record.exit.get()
    }

    /// Whether every thread has finished its exit.
    pub fn has_exited(self) -> bool {
        self.record.living.is_empty()
    }

    /// Its exit signal, like `task_struct::exit_signal`, or `None` if it has none. It becomes
    /// `SIGCHLD` when the process calls exec or is adopted by another process. A parent that has
    /// since called exec gets `SIGCHLD` instead.
    pub fn exit_signal(self) -> Option<u8> {
        Some(self.record.exit_signal.get()).filter(|&signal| signal != 0)
    }

    /// Whether it is stopped for job control.
    pub fn is_stopped(self) -> bool {
        matches!(self.record.job.get(), JobState::Stopped(_))
    }

    /// Whether it has finished an exec since it was created.
    pub fn has_execed(self) -> bool {
        self.record.execs.get() > 0
    }

    /// Whether it adopts its orphaned descendants.
    pub fn is_subreaper(self) -> bool {
        self.record.is_subreaper.get()
    }

    /// The oldest of its threads that have not exited, which is the one to give a signal for the process.
    pub fn first_living_thread(self) -> Option<Thread<'a, H>> {
        Some(Thread::new(
            self.table,
            self.record.living.first.follow(&self.table.records)?,
        ))
    }

    /// The part of [`cpu`](Self::cpu) that does not need the host's data.
    #[doc(hidden)]
    pub fn children_cpu(self) -> crate::CpuTime {
        self.record.children_cpu()
    }
}
