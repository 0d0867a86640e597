//! The machine-wide files of `/proc`. The host supplies most values, and this crate adds the task
//! counts, limits and IPC objects.

use super::ProcView;
use crate::ipc::{Kind, Permissions, StatTarget};
use crate::procfs::{
    Access, Cpu, Directory, Error, Extra, IpcDetail, IpcKind, IpcObject, Link, LinkTarget, Machine,
    Mapping, Mount, NewSetting, Optional, Pid, Sink, Slab, SystemInfo, TaskId,
};
use crate::sysv::IpcNamespace;
use crate::task::Bounds;
use crate::{Host, Task};

/// Converts the statistics of a zone (a slab cache of `throng-zone`) to a row of `/proc/slabinfo`,
/// for [`Host::slabs`].
#[cfg(feature = "zone")]
pub fn slab_of(name: &str, object_bytes: usize, stats: crate::zone::Stats) -> Slab<'_> {
    let mut slab = Slab::default();
    (slab.name, slab.object_bytes, slab.in_use) = (name, object_bytes, stats.in_use);
    (slab.objects_per_slab, slab.slab_bytes, slab.slabs) =
        (stats.objects_per_slab, stats.slab_bytes, stats.slabs);
    slab
}

impl<H: Host> ProcView<'_, H> {
    /// Finds the task that a `/proc` entry belongs to. Returns `Some(None)` if the entry belongs to
    /// no task, and `None` if its task is gone.
    fn owner(&self, id: Option<TaskId>) -> Option<Option<Task<H>>> {
        id.map_or(Some(None), |id| self.task(id).map(Some))
    }

    /// The IPC object at `index` of the namespace's table for `kind`, as for `SEM_STAT_ANY`,
    /// `MSG_STAT_ANY` or `SHM_STAT_ANY`. Its PIDs are translated to this view's PID namespace.
    fn object_at(
        &self,
        namespace: &IpcNamespace<H>,
        kind: IpcKind,
        index: i32,
    ) -> Option<(Permissions, IpcDetail)> {
        let (kernel, target) = (self.kernel, StatTarget::AnyIndex(index));
        let pid = |global| {
            Pid(self
                .pid_namespace
                .map_or(0, |pid_namespace| kernel.translate(pid_namespace, global).0))
        };
        Some(match kind {
            IpcKind::Set => {
                let set = kernel
                    .in_namespace(None, namespace, |ipc| ipc.sem_stat(target))
                    .ok()?;
                (
                    set.perm,
                    IpcDetail::Set {
                        nsems: set.nsems,
                        otime: set.otime,
                    },
                )
            }
            IpcKind::Queue => {
                let q = kernel
                    .in_namespace(None, namespace, |ipc| ipc.msg_stat(target))
                    .ok()?;
                (
                    q.perm,
                    IpcDetail::Queue {
                        cbytes: q.cbytes,
                        qnum: q.qnum,
                        lspid: pid(q.lspid),
                        lrpid: pid(q.lrpid),
                        stime: q.stime,
                        rtime: q.rtime,
                    },
                )
            }
            IpcKind::Segment => {
                let s = kernel
                    .in_namespace(None, namespace, |ipc| ipc.shm_stat(target))
                    .ok()?;
                (
                    s.perm,
                    IpcDetail::Segment {
                        size: s.segsz,
                        cpid: pid(s.cpid),
                        lpid: pid(s.lpid),
                        nattch: s.nattch,
                        atime: s.atime,
                        dtime: s.dtime,
                    },
                )
            }
        })
    }
}

impl<H: Host> SystemInfo for ProcView<'_, H> {
    fn page_bytes(&self) -> usize {
        H::PAGE_BYTES
    }

    fn machine(&self) -> Machine<'_> {
        let (kernel, mut machine) = (self.kernel, self.kernel.host.machine());
        let Machine {
            activity,
            load,
            settings,
            ..
        } = &mut machine;
        (activity.boot_time, activity.uptime) = (kernel.host.boot_time(), kernel.host.uptime());
        (load.threads, activity.forks) = kernel.table.activity();
        settings.threads_max = kernel.table.task_limit().min(Bounds::MAX_LIMIT).into();
        if let Some((bounds, last)) = self
            .readers_pid_namespace()
            .and_then(|it| kernel.table.pid_range(it).ok())
        {
            (load.last_pid, settings.pid_max) = (Pid(last.0), bounds.limit());
        }
        if let Some(namespace) = &self.ipc {
            let limits = kernel.in_namespace(None, namespace, |ipc| ipc.limits());
            settings.sets = [limits.semmsl, limits.semmns, limits.semopm, limits.semmni];
            settings.queues = [limits.msgmax, limits.msgmnb, limits.msgmni];
            settings.segments = [limits.shmmax, limits.shmall, limits.shmmni];
        }
        machine
    }

    fn cpus(&self, visit: &mut dyn FnMut(&Cpu<'_>)) {
        self.kernel.host.cpus(visit);
    }

    fn slabs(&self, visit: &mut dyn FnMut(&Slab<'_>)) {
        self.kernel.host.slabs(visit);
    }

    fn ipc_objects(&self, kind: IpcKind, visit: &mut dyn FnMut(&IpcObject)) {
        let Some(namespace) = &self.ipc else { return };
        let table = match kind {
            IpcKind::Set => Kind::Set,
            IpcKind::Queue => Kind::Queue,
            IpcKind::Segment => Kind::Segment,
        };
        let highest = self
            .kernel
            .in_namespace(None, namespace, |ipc| ipc.usage(table))
            .highest_index;
        for (perm, detail) in
            (0..=highest).filter_map(|index| self.object_at(namespace, kind, index))
        {
            let mut object = IpcObject::new(perm.key.0, perm.id.0, detail);
            (object.mode, object.owners, object.ctime) = (
                perm.mode,
                [
                    self.uid(perm.uid),
                    self.gid(perm.gid),
                    self.uid(perm.cuid),
                    self.gid(perm.cgid),
                ],
                perm.ctime,
            );
            visit(&object);
        }
    }

    fn find_extra(&self, directory: Directory, task: Option<TaskId>, name: &[u8]) -> Option<Extra> {
        self.kernel
            .host
            .find_extra(directory, self.owner(task)?.as_ref(), name)
    }

    fn list_extras(
        &self,
        directory: Directory,
        task: Option<TaskId>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
        if let Some(owner) = self.owner(task) {
            self.kernel
                .host
                .list_extras(directory, owner.as_ref(), from, visit);
        }
    }

    fn read_extra(&self, id: u64, task: Option<TaskId>, out: &mut dyn Sink) -> Result<(), Error> {
        self.kernel
            .host
            .read_extra(id, self.owner(task).ok_or(Error::Gone)?.as_ref(), out)
    }

    fn write_extra(&self, id: u64, task: Option<TaskId>, text: &[u8]) -> Result<(), Error> {
        let owner = self.owner(task).ok_or(Error::Gone)?;
        (self.kernel.host).write_extra(id, owner.as_ref(), self.reader.as_ref(), text)
    }

    fn optional(&self) -> Optional {
        H::PROC_ENTRIES
    }

    fn link(
        &self,
        task: TaskId,
        link: Link,
        show: &mut dyn FnMut(LinkTarget<'_>),
    ) -> Result<(), Error> {
        self.show_link(&self.traceable(task)?, link, show)
    }

    fn descriptors(
        &self,
        task: TaskId,
        from: u32,
        visit: &mut dyn FnMut(u32, Access) -> bool,
    ) -> Result<(), Error> {
        self.kernel
            .host
            .descriptors(&self.traceable(task)?, from, visit)
    }

    fn mappings(&self, task: TaskId, visit: &mut dyn FnMut(&Mapping<'_>)) -> Result<(), Error> {
        self.kernel.host.mappings(&self.traceable(task)?, visit)
    }

    fn mounts(&self, task: TaskId, visit: &mut dyn FnMut(&Mount<'_>)) -> Result<(), Error> {
        self.kernel
            .host
            .mounts(&self.task(task).ok_or(Error::Gone)?, visit)
    }

    fn set(&self, setting: NewSetting<'_>) -> Result<(), Error> {
        self.change(setting)
    }
}
