//! The per-task files of `/proc`, from the task table.

use core::sync::atomic::Ordering::Relaxed;

use super::ProcView;
use crate::kernel::TableHost;
use crate::procfs::{
    self, CpuTime, Fields, Ids, NamespaceIds, Pid, State, Subject, TaskId, TaskInfo, Tasks, Ticks,
    Tid,
};
use crate::task::{self, Namespace, Thread, ThreadState};
use crate::{Change, Host, Task};

/// The deepest nesting of PID namespaces, as Linux's `MAX_PID_NS_LEVEL`.
const MAX_LEVELS: usize = 32;
const PF_EXITING: u32 = 0x4;
const PF_FORKNOEXEC: u32 = 0x40;
const DEFAULT_PRIORITY: i32 = 20;

type ThreadView<'t, H> = Thread<'t, TableHost<H>>;
type PidNamespace<'t, H> = Namespace<'t, TableHost<H>>;

/// Identifies a thread in `/proc`. A leader uses its process's serial number, so that `/proc/PID`
/// stays valid when another thread takes over as leader in an `exec`.
fn id_of<H: Host>(thread: ThreadView<'_, H>, pid_namespace: PidNamespace<'_, H>) -> TaskId {
    let (own, tid) = (&thread.data().0, Tid(thread.tid_in(pid_namespace).0));
    match thread.is_leader() {
        true => TaskId {
            pid: Pid(tid.0),
            tid,
            serial: own.process.serial,
        },
        false => TaskId {
            pid: Pid(thread.process().pid_in(pid_namespace).0),
            tid,
            serial: own.serial,
        },
    }
}

/// The thread that `id` identifies, or `None` if it is gone, even if its TID has been reused.
fn find_thread<H: Host>(
    id: TaskId,
    pid_namespace: PidNamespace<'_, H>,
) -> Option<ThreadView<'_, H>> {
    pid_namespace
        .thread(task::Tid(id.tid.0))
        .ok()
        .filter(|&thread| id_of(thread, pid_namespace) == id)
}

/// A thread's PID, TID, process group ID and session ID, as seen from `pid_namespace`.
fn namespace_ids<H: Host>(
    thread: ThreadView<'_, H>,
    pid_namespace: PidNamespace<'_, H>,
) -> NamespaceIds {
    let (TaskId { pid, tid, .. }, process) = (id_of(thread, pid_namespace), thread.process());
    NamespaceIds {
        pid,
        tid,
        process_group: Pid(process.group().pgid_in(pid_namespace).0),
        session: Pid(process.session().sid_in(pid_namespace).0),
    }
}

fn time(from: task::CpuTime) -> CpuTime {
    let mut time = CpuTime::default();
    (time.user, time.system) = (Ticks(from.user.0), Ticks(from.system.0));
    time
}

/// A set of user or group IDs. The filesystem ID is taken to be the effective ID.
fn ids(real: u32, effective: u32, saved: u32) -> Ids {
    let mut ids = Ids::default();
    (ids.real, ids.effective, ids.saved, ids.filesystem) = (real, effective, saved, effective);
    ids
}

fn state<H: Host>(thread: ThreadView<'_, H>) -> State {
    let own = &thread.data().0;
    match thread.state() {
        ThreadState::Zombie => State::ZOMBIE,
        ThreadState::Dead => State::DEAD,
        // An exiting init that waits for the rest of its PID namespace, as in Linux's
        // `zap_pid_ns_processes`.
        ThreadState::Draining => State::SLEEPING,
        _ if thread.data().is_killed() => State::RUNNING,
        _ if own.is_trapped.load(Relaxed) => State::TRACED,
        _ if thread.process().is_stopped() => State::STOPPED,
        _ if own.blocked_in().is_some() => State::SLEEPING,
        _ => State::RUNNING,
    }
}

/// Fills in every field that the task table knows. `subject` says whether the file is in
/// `/proc/PID` or in `/proc/PID/task/TID`.
fn task_info<H: Host>(
    thread: ThreadView<'_, H>,
    pid_namespace: PidNamespace<'_, H>,
    subject: Subject,
) -> TaskInfo<'static> {
    let (own, process, mut record) = (&thread.data().0, thread.process(), procfs::Task::default());
    NamespaceIds {
        pid: record.pid,
        tid: record.tid,
        process_group: record.process_group,
        session: record.session,
    } = namespace_ids(thread, pid_namespace);
    (record.inner_pid, record.inner_tid) = (Pid(process.pid().0), Tid(thread.tid().0));
    (record.subject, record.state, record.parent) = (
        subject,
        state(thread),
        Pid(process.parent_pid_in(pid_namespace).0),
    );
    // A thread is `Living` until it has finished its exit, so `PF_EXITING` appears later than in
    // Linux.
    record.flags = if thread.state() == ThreadState::Living {
        0
    } else {
        PF_EXITING
    } | if process.has_execed() {
        0
    } else {
        PF_FORKNOEXEC
    };
    record.cpu = time(if subject == Subject::Process {
        process.cpu().own
    } else {
        own.clock.read()
    });
    record.child_cpu = time(process.cpu().children);
    record.threads = process.thread_count() as u32;
    record.started = if thread.is_leader() {
        own.process.started
    } else {
        own.started
    };
    record.wchan = own.blocked_in().map_or(b"", |call| call.name());
    (
        record.scheduling.priority,
        record.memory.resident_limit_bytes,
    ) = (DEFAULT_PRIORITY, u64::MAX);

    let mut info = TaskInfo::from(record);
    info.tracer = Tid(thread
        .tracer()
        .map_or(0, |tracer| tracer.tid_in(pid_namespace).0));
    info.exit_status = process
        .exit()
        .map_or(0, |exit| Change::Exited(exit).wait_status());
    if thread.is_leader() {
        info.exit_signal = process.exit_signal().map_or(0, i32::from);
    }
    info
}

impl<H: Host> ProcView<'_, H> {
    /// The thread that `id` identifies, or `None` if the thread has been reaped. Constant time.
    pub fn task(&self, id: TaskId) -> Option<Task<H>> {
        self.with_pid_namespace(|pid_namespace| {
            find_thread(id, pid_namespace).map(|thread| thread.data().clone())
        })
    }

    /// Calls `look` on this view's PID namespace, with the table locked. Returns `None` if the
    /// namespace is gone.
    pub(super) fn with_pid_namespace<T>(
        &self,
        look: impl FnOnce(PidNamespace<'_, H>) -> Option<T>,
    ) -> Option<T> {
        look(
            self.kernel
                .table
                .lock()
                .namespace(self.pid_namespace?)
                .ok()?,
        )
    }
}

impl<H: Host> Tasks for ProcView<'_, H> {
    fn find(&self, tid: Tid) -> Option<TaskId> {
        self.with_pid_namespace(|pid_namespace| {
            pid_namespace
                .thread(task::Tid(tid.0))
                .ok()
                .map(|thread| id_of(thread, pid_namespace))
        })
    }

    fn processes(&self, from: Pid, visit: &mut dyn FnMut(TaskId) -> bool) {
        self.with_pid_namespace(|pid_namespace| {
            Some(
                pid_namespace
                    .processes_from(task::Pid(from.0))
                    .all(|process| visit(id_of(process.leader(), pid_namespace))),
            )
        });
    }

    /// A thread's sequence number is its position in its process's order of creation.
    fn threads(
        &self,
        member: TaskId,
        from_sequence: u64,
        visit: &mut dyn FnMut(u64, TaskId) -> bool,
    ) {
        self.with_pid_namespace(|pid_namespace| {
            Some(
                find_thread(member, pid_namespace)?
                    .process()
                    .threads_from(from_sequence)
                    .all(|thread| visit(thread.sequence(), id_of(thread, pid_namespace))),
            )
        });
    }

    fn describe(
        &self,
        id: TaskId,
        subject: Subject,
        fields: Fields,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        // The thread's IDs in each namespace below this view's, outermost first, for the `NSpid`
        // line of `status` and for `NStgid`, `NSpgid` and `NSsid`.
        let mut nesting = [NamespaceIds::default(); MAX_LEVELS];
        let found = self.with_pid_namespace(|pid_namespace| {
            let thread = find_thread(id, pid_namespace)?;
            let depth = (thread.namespace().level() - pid_namespace.level()) as usize;
            let upward = core::iter::successors(Some(thread.namespace()), |level| level.parent());
            nesting[..depth]
                .iter_mut()
                .rev()
                .zip(upward)
                .for_each(|(slot, level)| *slot = namespace_ids(thread, level));
            Some((
                thread.data().clone(),
                task_info(thread, pid_namespace, subject),
                depth,
            ))
        });
        if let Some((task, known, depth)) = found {
            let (mut info, own): (TaskInfo<'_>, _) = (known, self.kernel.host.credentials(&task));
            info.nesting = &nesting[..depth];
            info.task.user = ids(own.real_uid, own.effective_uid, own.saved_uid);
            info.task.group = ids(own.real_gid, own.effective_gid, own.saved_gid);
            self.kernel.host.describe(&task, fields, info, show);
        }
    }

    fn reader(&self) -> Option<TaskId> {
        let table = self.kernel.table.lock();
        let (thread, pid_namespace) = (
            table.thread(self.reader.as_ref()?.0.handle).ok()?,
            table.namespace(self.pid_namespace?).ok()?,
        );
        // The TID is 0 if the reader is not visible in this PID namespace.
        Some(id_of(thread, pid_namespace)).filter(|id| id.tid != Tid(0))
    }
}
