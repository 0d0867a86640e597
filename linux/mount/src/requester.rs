//! Wraps a view so that `/proc/self` resolves for the *requester*: the host thread that made a FUSE
//! request.
//!
//! If the view has no task with the requester's ID, the wrapper adds a *placeholder* process with
//! that ID, which can be looked up but is never listed.

use throng_procfs::{
    Cpu, Directory, Error, Extra, Fields, IpcKind, IpcObject, Machine, Pid, Sink, Slab, State,
    Subject, SystemInfo, Task, TaskId, TaskInfo, Tasks, Tid,
};

/// A view, and the thread that made the current request.
pub struct WithRequester<'v, V> {
    pub view: &'v V,
    /// The requester's TID, which FUSE calls `pid`. It is 0 if the requester is outside the
    /// mounter's PID namespace.
    pub pid: u32,
    pub uid: u32,
    pub gid: u32,
}

impl<V: Tasks> WithRequester<'_, V> {
    /// The ID of the placeholder.
    fn placeholder(&self) -> TaskId {
        TaskId {
            pid: Pid(self.pid),
            tid: Tid(self.pid),
            serial: crate::LIVE_SERIAL,
        }
    }

    /// False for the placeholder task, which the underlying view must not be asked about. A task of
    /// the view can have the same `TaskId`, if it too has `LIVE_SERIAL`, so the view is searched
    /// for the TID as well.
    fn is_in_view(&self, task: Option<TaskId>) -> bool {
        task != Some(self.placeholder()) || self.view.find(Tid(self.pid)).is_some()
    }
}

impl<V: Tasks> Tasks for WithRequester<'_, V> {
    fn find(&self, tid: Tid) -> Option<TaskId> {
        self.view
            .find(tid)
            .or((tid.0 == self.pid && self.pid != 0).then(|| self.placeholder()))
    }

    fn processes(&self, from: Pid, visit: &mut dyn FnMut(TaskId) -> bool) {
        self.view.processes(from, visit);
    }

    /// Lists the threads of the process that the thread `member` belongs to, starting at position
    /// `from_sequence`. The placeholder has one thread, at position 0.
    fn threads(
        &self,
        member: TaskId,
        from_sequence: u64,
        visit: &mut dyn FnMut(u64, TaskId) -> bool,
    ) {
        if self.is_in_view(Some(member)) {
            self.view.threads(member, from_sequence, visit);
        } else if from_sequence == 0 {
            visit(0, member);
        }
    }

    /// `subject` says whether to describe the whole process or one thread. For the placeholder, the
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
        (task.pid, task.tid, task.name, task.state, task.threads) =
            (id.pid, id.tid, b"viewer", State::RUNNING, 1);
        for (ids, id) in [(&mut task.user, self.uid), (&mut task.group, self.gid)] {
            (ids.real, ids.effective, ids.saved, ids.filesystem) = (id, id, id, id);
        }
        show(&task.into());
    }

    fn reader(&self) -> Option<TaskId> {
        self.view.reader().or_else(|| self.find(Tid(self.pid)))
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
    /// `throng-procfs`, such as `exe` or `fd`. The placeholder has none.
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
