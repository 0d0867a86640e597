//! A view of a process.

use crate::records::{Flags, Job, ProcessRecord};
use crate::store::Ix;
use crate::{CpuTotals, Exit, Group, Host, Namespace, Pid, Session, Table, Thread};

/// A process. Each method takes constant time, or that for each item, unless it says otherwise.
pub struct Process<'a, H: Host> {
    pub(super) table: &'a Table<H>,
    pub(crate) index: Ix<ProcessRecord>,
}

impl<'a, H: Host> Process<'a, H> {
    /// The host's data.
    pub fn data(self) -> &'a H::Process {
        self.table.processes.data(self.index)
    }

    /// Its number in its own namespace, as `getpid` gives it.
    pub fn pid(self) -> Pid {
        Pid(self.leader().tid().0)
    }

    /// Its number in `namespace`, or 0 if that cannot see it. A step for each namespace between.
    pub fn pid_in(self, namespace: Namespace<'_, H>) -> Pid {
        Pid(self.leader().tid_in(namespace).0)
    }

    /// Its parent's number in `namespace`, or 0. In its own, that is what `getppid` gives. A step
    /// for each namespace between.
    pub fn parent_pid_in(self, namespace: Namespace<'_, H>) -> Pid {
        self.parent()
            .map_or(Pid(0), |parent| parent.process().pid_in(namespace))
    }

    /// Its own namespace.
    pub fn namespace(self) -> Namespace<'a, H> {
        self.leader().namespace()
    }

    /// The thread that has its number, which stays as a zombie if it exits first.
    pub fn leader(self) -> Thread<'a, H> {
        Thread::new(self.table, self.record().leader)
    }

    /// The thread whose child it is.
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

    /// Whether it founded its session.
    pub fn is_session_leader(self) -> bool {
        self.session().leader() == Some(self)
    }

    /// How many threads it has, with those that have exited and are not yet released.
    pub fn thread_count(self) -> usize {
        self.record().thread_count as usize
    }

    /// Those threads, in order of creation.
    pub fn threads(self) -> impl Iterator<Item = Thread<'a, H>> + use<'a, H> {
        self.threads_from(0)
    }

    /// The same, from the first whose [place](Thread::place) is at least `place`. To resume a
    /// listing, pass one more than the last place listed: whatever has come or gone meanwhile, no
    /// other thread is missed or repeated. Finding the first is logarithmic in the process's threads.
    pub fn threads_from(self, place: u64) -> impl Iterator<Item = Thread<'a, H>> + use<'a, H> {
        let (table, record) = (self.table, self.record());
        let first = match place {
            0 => Some(record.leader),
            _ => record
                .threads
                .first_from(&table.threads, |thread| thread.place < place),
        };
        table
            .threads_from(first)
            .map(move |thread| Thread::new(table, thread))
    }

    /// Its time so far.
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
        self.record().living == 0
    }

    /// The signal that its parent is to get when it exits.
    pub fn exit_signal(self) -> Option<u8> {
        Some(self.record().exit_signal).filter(|&signal| signal != 0)
    }

    /// Whether it is stopped for job control.
    pub fn is_stopped(self) -> bool {
        matches!(self.record().job, Job::Stopped(_))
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
