//! The per-task files of `/proc`, from the task table.

use core::sync::atomic::Ordering::Relaxed;

use super::ProcView;
use crate::kernel::{NamespaceView, ThreadView};
use crate::procfs::{
    self, CpuTime, Fields, Ids, NamespaceIds, Pid, State, Subject, TaskId, TaskInfo, Tasks, Ticks,
    Tid,
};
use crate::task::{self, ProcessHandle, ThreadHandle, ThreadState};
use crate::update::STEPS;
use crate::{Change, Host, Task};

/// The deepest nesting of PID namespaces, as Linux's `MAX_PID_NS_LEVEL`.
const MAX_LEVELS: usize = 32;
const PF_EXITING: u32 = 0x4;
const PF_FORKNOEXEC: u32 = 0x40;
const DEFAULT_PRIORITY: i32 = 20;

/// Identifies a thread in `/proc`. A leader uses its process's serial number, so that `/proc/PID`
/// stays valid when another thread takes over as leader in an `exec`.
fn id_of(thread: ThreadView<'_>, pid_namespace: NamespaceView<'_>) -> TaskId {
    let tid = Tid(thread.tid_in(pid_namespace).0);
    match thread.is_leader() {
        true => TaskId {
            pid: Pid(tid.0),
            tid,
            serial: thread.process().handle().serial(),
        },
        false => TaskId {
            pid: Pid(thread.process().pid_in(pid_namespace).0),
            tid,
            serial: thread.handle().serial(),
        },
    }
}

/// A thread's PID, TID, process group ID and session ID, as seen from `pid_namespace`.
fn namespace_ids(thread: ThreadView<'_>, pid_namespace: NamespaceView<'_>) -> NamespaceIds {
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

/// A set of user or group IDs. The filesystem ID starts as the effective ID.
fn ids([real, effective, saved]: [u32; 3]) -> Ids {
    let mut ids = Ids::default();
    (ids.real, ids.effective, ids.saved, ids.filesystem) = (real, effective, saved, effective);
    ids
}

fn state<H: Host>(thread: ThreadView<'_>, Task(own): &Task<H>) -> State {
    match thread.state() {
        ThreadState::Zombie => State::ZOMBIE,
        ThreadState::Dead => State::DEAD,
        // An exiting init that waits for the rest of its PID namespace, as in Linux's
        // `zap_pid_ns_processes`.
        ThreadState::Draining => State::SLEEPING,
        _ if own.is_killed() => State::RUNNING,
        _ if own.is_trapped.load(Relaxed) => State::TRACED,
        _ if thread.process().is_stopped() => State::STOPPED,
        _ if own.blocked_in() == Some(crate::thread::Call::Vfork) => State::UNINTERRUPTIBLE,
        _ if own.blocked_in().is_some() => State::SLEEPING,
        _ => State::RUNNING,
    }
}

/// Fills in every field that the task table knows. `subject` says whether the file is in
/// `/proc/PID` or in `/proc/PID/task/TID`.
fn task_info<H: Host>(
    thread: ThreadView<'_>,
    task: &Task<H>,
    pid_namespace: NamespaceView<'_>,
    subject: Subject,
) -> TaskInfo<'static> {
    let (own, process, mut record) = (&task.0, thread.process(), procfs::Task::default());
    NamespaceIds {
        pid: record.pid,
        tid: record.tid,
        process_group: record.process_group,
        session: record.session,
    } = namespace_ids(thread, pid_namespace);
    (record.inner_pid, record.inner_tid) = (Pid(process.pid().0), Tid(thread.tid().0));
    (record.subject, record.state, record.parent) = (
        subject,
        state(thread, task),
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
        own.process.clock.read()
    } else {
        own.clock.read()
    });
    record.child_cpu = time(process.children_cpu());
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
        self.kernel.task(self.handles(id)?.0).ok()
    }

    /// Calls `look` on the thread with this TID, and on this view's PID namespace, with no lock.
    fn look_at<T>(
        &self,
        tid: Tid,
        look: impl Fn(ThreadView<'_>, NamespaceView<'_>) -> T,
    ) -> Option<T> {
        let shared = &self.kernel.table;
        shared.read(self.reader.as_ref().map(Task::process), |table| {
            let namespace = table.namespace(self.pid_namespace?).ok()?;
            (shared.look_at(namespace, task::Tid(tid.0), |it| look(it, namespace))).ok()
        })
    }

    /// The thread that `id` identifies and its process, or `None` if it is gone, even if its TID has been
    /// reused.
    fn handles(&self, id: TaskId) -> Option<(ThreadHandle, ProcessHandle)> {
        self.look_at(id.tid, |it, namespace| {
            (id_of(it, namespace) == id).then(|| (it.handle(), it.process().handle()))
        })?
    }

    /// Calls `look` on that thread and on this view's PID namespace, with the thread's lock.
    fn with_thread<T>(
        &self,
        id: TaskId,
        mut look: impl FnMut(ThreadView<'_>, NamespaceView<'_>) -> Option<T>,
    ) -> Option<T> {
        let (process, namespace) = (self.handles(id)?.1, self.pid_namespace?);
        let seen = self.kernel.update_process(process, |locked, _| {
            // An exec may have given the TID to another of the process's threads since.
            let (process, namespace) = (
                locked.process(process)?,
                locked.table().namespace(namespace)?,
            );
            let thread = match id.is_leader() {
                true => process.leader(),
                false => locked.thread(self.kernel.table.look_at(
                    namespace,
                    task::Tid(id.tid.0),
                    |it| it.handle(),
                )?)?,
            };
            Ok((id_of(thread, namespace) == id).then(|| look(thread, namespace)))
        });
        seen.ok()??
    }
}

impl<H: Host> Tasks for ProcView<'_, H> {
    fn find(&self, tid: Tid) -> Option<TaskId> {
        self.look_at(tid, id_of)
    }

    fn processes(&self, from: Pid, visit: &mut dyn FnMut(TaskId) -> bool) {
        let next = |from| {
            self.kernel
                .table
                .next_process(self.pid_namespace?, task::Pid(from))
        };
        core::iter::successors(next(from.0), |(pid, _)| next(pid.0 + 1)).all(|(pid, process)| {
            visit(TaskId {
                pid: Pid(pid.0),
                tid: Tid(pid.0),
                serial: process.serial(),
            })
        });
    }

    /// A thread's sequence number is its position in its process's order of creation.
    fn threads(
        &self,
        member: TaskId,
        from_sequence: u64,
        visit: &mut dyn FnMut(u64, TaskId) -> bool,
    ) {
        let mut next = Some(from_sequence);
        while let Some(from) = next {
            let batch: Option<[_; STEPS]> = self.with_thread(member, |member, namespace| {
                let mut threads = member.process().threads_from(from);
                Some(core::array::from_fn(|_| {
                    threads
                        .next()
                        .map(|it| (it.sequence(), id_of(it, namespace)))
                }))
            });
            let batch = batch.unwrap_or([None; STEPS]);
            let goes_on = batch
                .iter()
                .flatten()
                .all(|&(sequence, id)| visit(sequence, id));
            next = batch[STEPS - 1]
                .filter(|_| goes_on)
                .map(|(sequence, _)| sequence + 1);
        }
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
        let found = self.with_thread(id, |thread, pid_namespace| {
            let depth = (thread.namespace().level() - pid_namespace.level()) as usize;
            let upward = core::iter::successors(Some(thread.namespace()), |level| level.parent());
            nesting[..depth]
                .iter_mut()
                .rev()
                .zip(upward)
                .for_each(|(slot, level)| *slot = namespace_ids(thread, level));
            let task = self.kernel.task(thread.handle()).ok()?;
            let info = task_info(thread, &task, pid_namespace, subject);
            Some((task, info, depth))
        });
        if let Some((task, known, depth)) = found {
            let (mut info, own): (TaskInfo<'_>, _) = (known, self.kernel.host.credentials(&task));
            info.nesting = &nesting[..depth];
            info.task.user =
                ids([own.real_uid, own.effective_uid, own.saved_uid].map(|it| self.uid(it)));
            info.task.group =
                ids([own.real_gid, own.effective_gid, own.saved_gid].map(|it| self.gid(it)));
            info.task.group.filesystem = self.gid(self.kernel.host.filesystem_gid(&task));
            self.kernel.host.describe(&task, fields, info, show);
        }
    }

    fn reader(&self) -> Option<TaskId> {
        let reader = self.reader.as_ref()?;
        let id = self.kernel.table.read(Some(reader.process()), |table| {
            let id = id_of(
                table.thread(reader.0.handle).ok()?,
                table.namespace(self.pid_namespace?).ok()?,
            );
            table.thread(reader.0.handle).ok().map(|_| id)
        });
        // The TID is 0 if the reader is not visible in this PID namespace.
        id.filter(|id| id.tid != Tid(0))
    }
}
