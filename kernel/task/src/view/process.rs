//! A view of a process.

use crate::records::{Flags, JobState, ProcessRecord};
use crate::store::Ix;
use crate::{CpuTotals, Exit, Group, Host, Namespace, Pid, Session, Table, Thread};

/// A process. Unless noted, each method takes constant time (per item, for an iterator).
pub struct Process<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(crate) index: Ix<ProcessRecord>,
}

impl<'a, H: Host> Process<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Process {
        self.table.processes.data(self.index)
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
        self.leader().namespace()
    }

    /// The thread-group leader. If the leader exits before the other threads, it remains as a
    /// zombie.
    pub fn leader(self) -> Thread<'a, H> {
        Thread::new(self.table, self.record().leader)
    }

    /// Its parent thread, like Linux's `real_parent`. It is `None` for a process that was [created
    /// with no parent](Table::reserve_parentless), and once the process is
    /// [dead](crate::ThreadState::Dead).
    pub fn parent(self) -> Option<Thread<'a, H>> {
        self.table
            .parent_of(self.index)
            .map(|parent| Thread::new(self.table, parent))
    }

    /// Its process group.
    pub fn group(self) -> Group<'a, H> {
        Group::new(self.table, self.record().group)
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
        self.record().thread_count as usize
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
        let (table, record) = (self.table, self.record());
        let first = match sequence {
            0 => Some(record.leader),
            _ => record
                .threads
                .first_from(&table.threads, |thread| thread.sequence < sequence),
        };
        table
            .threads_from(first)
            .map(move |thread| Thread::new(table, thread))
    }

    /// Its CPU time so far.
    #[inline]
    pub fn cpu(self) -> CpuTotals {
        CpuTotals {
            own: H::clock(self.data()).read(),
            children: self.record().children_cpu,
        }
    }

    /// Its status, once an exit of the whole process has begun.
    pub fn exit(self) -> Option<Exit> {
        self.record().exit
    }

    /// Whether every thread has finished its exit.
    pub fn has_exited(self) -> bool {
        self.record().not_exited == 0
    }

    /// Its exit signal, like `task_struct::exit_signal`, or `None` if it has none. It becomes
    /// `SIGCHLD` when the process calls exec or is adopted by another process. A parent that has
    /// since called exec gets `SIGCHLD` instead.
    pub fn exit_signal(self) -> Option<u8> {
        Some(self.record().exit_signal).filter(|&signal| signal != 0)
    }

    /// Whether it is stopped for job control.
    pub fn is_stopped(self) -> bool {
        matches!(self.record().job, JobState::Stopped(_))
    }

    /// Whether it has finished an exec since it was created.
    pub fn has_execed(self) -> bool {
        self.record().flags.contains(Flags::HAS_EXECED)
    }

    /// Whether it adopts its orphaned descendants.
    pub fn is_subreaper(self) -> bool {
        self.record().flags.contains(Flags::SUBREAPER)
    }
}
