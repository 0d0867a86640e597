//! Wraps a view so that `/proc/self` and `/proc/thread-self` resolve for the *requester*: the host
//! thread that made a FUSE request.
//!
//! If the view has no task with the requester's PID, or none with its TID, the wrapper adds a
//! *placeholder* task with that ID, which can be looked up but is not listed in the root.

use std::cell::OnceCell;

use throng_procfs::{
    Cpu, Directory, Error, Extra, Fields, IpcKind, IpcObject, Machine, Pid, Sink, Slab, State,
    Subject, SystemInfo, Task, TaskId, TaskInfo, Tasks, Tid,
};

use crate::LIVE_SERIAL;
use crate::host_tasks::HostTasks;

/// A view, and the thread that made the current request.
pub struct WithRequester<'v, V> {
    pub view: &'v V,
    pub host: Option<&'v HostTasks>,
    /// The requester's TID, which FUSE calls `pid`. It is 0 if the requester is outside the
    /// mounter's PID namespace.
    pub tid: Tid,
    /// The requester's PID, once it has been looked up. Most requests do not need it.
    pub pid: OnceCell<Pid>,
    pub uid: u32,
    pub gid: u32,
}

impl<V: Tasks> WithRequester<'_, V> {
    /// The TID of the requester's thread group leader.
    fn leader(&self) -> Tid {
        let look_up = || self.host?.process_of(self.tid);
        Tid(self
            .pid
            .get_or_init(|| look_up().unwrap_or(Pid(self.tid.0)))
            .0)
    }

    /// The placeholder with this ID, if it is the requester's or its leader's. It is used only if
    /// the view has no task with the ID.
    fn placeholder(&self, tid: Tid) -> Option<TaskId> {
        (self.tid.0 != 0 && (tid == self.tid || tid == self.leader())).then(|| TaskId {
            pid: (self.view.find(self.leader())).map_or(Pid(self.leader().0), |task| task.pid),
            tid,
            serial: LIVE_SERIAL,
        })
    }

    /// False for a placeholder, which the underlying view must not be asked about. A task of the
    /// view can have the same `TaskId`, if it too has `LIVE_SERIAL`, so the view is searched for
    /// the TID as well.
    fn is_in_view(&self, task: Option<TaskId>) -> bool {
        task.is_none_or(|task| {
            task.serial != LIVE_SERIAL
                || self.placeholder(task.tid) != Some(task)
                || self.view.find(task.tid).is_some()
        })
    }

    /// The requester's own thread, or its leader if the view has its TID in another process.
    fn requester(&self) -> Option<TaskId> {
        let leader = self.find(self.leader())?;
        let own = self.find(self.tid).filter(|own| own.pid == leader.pid);
        Some(own.unwrap_or(leader))
    }

    /// The threads of a placeholder's process that the requester can see, the leader first.
    fn own_threads(&self) -> impl Iterator<Item = TaskId> {
        let leader = self.find(self.leader());
        let other = self.requester().filter(|&own| Some(own) != leader);
        leader.into_iter().chain(other)
    }
}

impl<V: Tasks> Tasks for WithRequester<'_, V> {
    fn find(&self, tid: Tid) -> Option<TaskId> {
        self.view.find(tid).or_else(|| self.placeholder(tid))
    }

    fn processes(&self, from: Pid, visit: &mut dyn FnMut(TaskId) -> bool) {
        self.view.processes(from, visit);
    }

    /// Lists the threads of the process that the thread `member` belongs to, starting at position
    /// `from_sequence`.
    fn threads(
        &self,
        member: TaskId,
        from_sequence: u64,
        visit: &mut dyn FnMut(u64, TaskId) -> bool,
    ) {
        if self.is_in_view(Some(member)) {
            self.view.threads(member, from_sequence, visit);
        } else {
            (0..)
                .zip(self.own_threads())
                .all(|(position, id)| position < from_sequence || visit(position, id));
        }
    }

    /// `subject` says whether to describe the whole process or one thread. For a placeholder, the
    /// two are the same.
    fn describe(
        &self,
        id: TaskId,
        subject: Subject,
        fields: Fields,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        if self.is_in_view(Some(id)) {
            return self.view.describe(id, subject, fields, show);
        }
        let mut task = Task::default();
        (task.pid, task.tid, task.name, task.state) = (id.pid, id.tid, b"viewer", State::RUNNING);
        task.threads = self.own_threads().count() as u32;
        for (ids, id) in [(&mut task.user, self.uid), (&mut task.group, self.gid)] {
            (ids.real, ids.effective, ids.saved, ids.filesystem) = (id, id, id, id);
        }
        show(&task.into());
    }

    fn reader(&self) -> Option<TaskId> {
        self.view.reader().or_else(|| self.requester())
    }
}

impl<V: Tasks + SystemInfo> SystemInfo for WithRequester<'_, V> {
    fn page_bytes(&self) -> usize {
        self.view.page_bytes()
    }

    fn machine(&self) -> Machine<'_> {
        self.view.machine()
    }

    fn cpus(&self, visit: &mut dyn FnMut(&Cpu<'_>)) {
        self.view.cpus(visit);
    }

    fn slabs(&self, visit: &mut dyn FnMut(&Slab<'_>)) {
        self.view.slabs(visit);
    }

    fn ipc_objects(&self, kind: IpcKind, visit: &mut dyn FnMut(&IpcObject)) {
        self.view.ipc_objects(kind, visit);
    }

    /// An *extra* is a file, symlink or directory that the view adds to the built-in ones of
    /// `throng-procfs`, such as `exe` or `fd`. A placeholder has none.
    fn find_extra(&self, directory: Directory, task: Option<TaskId>, name: &[u8]) -> Option<Extra> {
        self.is_in_view(task)
            .then(|| self.view.find_extra(directory, task, name))?
    }

    fn list_extras(
        &self,
        directory: Directory,
        task: Option<TaskId>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
        if self.is_in_view(task) {
            self.view.list_extras(directory, task, from, visit);
        }
    }

    fn read_extra(&self, id: u64, task: Option<TaskId>, out: &mut dyn Sink) -> Result<(), Error> {
        self.view.read_extra(id, task, out)
    }
}
