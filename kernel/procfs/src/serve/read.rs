//! The contents of files and links.

use super::node::{MachineFile, NodeType, Setting, TaskFile};
use crate::{
    Cpu, Error, Fields, Kind, Layout, Machine, Node, Procfs, Sink, Slab, Subject, SystemInfo,
    TaskId, Tasks,
};

impl<V: Tasks + SystemInfo> Procfs<V> {
    /// Passes the whole contents of a file, or a link's target, to `out`. A process's file takes
    /// one or two calls of [`Tasks::describe`], however many threads the process has.
    ///
    /// So that a reader sees one consistent version of an open file, the host should call this for
    /// a read at offset 0, and serve later reads from the saved text.
    ///
    /// # Errors
    /// [`Error::Gone`] or [`Error::IsADirectory`]; [`Error::NotFound`] for `self` and `thread-self`
    /// if the view has no reader; or an error from [`SystemInfo`].
    pub fn read(&self, node: Node, out: &mut dyn Sink) -> Result<(), Error> {
        match (node.node_type, node.owner) {
            _ if node.kind() == Kind::Directory => return Err(Error::IsADirectory),
            (NodeType::OfTask(TaskFile::Maps), Some((task, _))) => {
                self.view.mappings(task, &mut |it| it.write(out))?
            }
            (NodeType::OfTask(TaskFile::Mounts), Some((task, _))) => {
                self.view.mounts(task, &mut |it| it.write(out))?
            }
            (NodeType::Link(link), Some((task, _))) => {
                self.view.link(task, link, &mut |it| it.write(out))?
            }
            (NodeType::MountsLink, _) => out.put(b"self/mounts"),
            (NodeType::OfTask(file), Some((task, subject))) => {
                return self.read_task(file, task, subject, out);
            }
            (NodeType::Extra(extra), _) if self.task_exists(node) => {
                return self.view.read_extra(extra.id, node.task(), out);
            }
            (NodeType::OfMachine(file), _) => self.read_machine(file, out),
            (NodeType::SelfLink(subject), _) => {
                let TaskId { pid, tid, .. } = self.view.reader().ok_or(Error::NotFound)?;
                write!(out, "{pid}");
                if subject == Subject::Thread {
                    write!(out, "/task/{tid}");
                }
            }
            // An extra whose task no longer exists.
            _ => return Err(Error::Gone),
        }
        Ok(())
    }

    fn read_task(
        &self,
        file: TaskFile,
        task: TaskId,
        subject: Subject,
        out: &mut dyn Sink,
    ) -> Result<(), Error> {
        let fields = match file {
            TaskFile::Stat => Fields::STAT | Fields::RESIDENT | Fields::SIGNALS,
            TaskFile::Statm => Fields::STATM | Fields::SEGMENTS | Fields::ADDRESSES,
            TaskFile::Status => Fields::STATUS | Fields::NAME | Fields::SESSION | Fields::FLAGS,
            TaskFile::Cmdline => Fields::CMDLINE,
            TaskFile::Comm => Fields::NAME,
            TaskFile::Cgroup => Fields::CGROUP,
            TaskFile::Wchan => Fields::WCHAN,
            TaskFile::Maps | TaskFile::Mounts => Fields::empty(),
        };
        // In the dotted layout a leader's `stat` ends with the CPU times of its whole process. The
        // file under `PID/task` describes only the thread, so those times take a second call.
        let has_totals =
            file == TaskFile::Stat && self.layout == Layout::Dotted && task.is_leader();
        let mut totals = None;
        if has_totals && subject == Subject::Thread {
            let fields = Fields::CPU_TIME | Fields::CHILD_CPU_TIME;
            self.view
                .describe(task, Subject::Process, fields, &mut |whole| {
                    totals = Some([whole.task.cpu, whole.task.child_cpu])
                });
        }
        let (page_bytes, mut result) = (self.view.page_bytes(), Err(Error::Gone));
        self.view.describe(task, subject, fields, &mut |info| {
            match file {
                TaskFile::Stat => info.write_stat(
                    page_bytes,
                    totals.or(has_totals.then_some([info.task.cpu, info.task.child_cpu])),
                    out,
                ),
                TaskFile::Statm => info.write_statm(page_bytes, out),
                TaskFile::Status => info.write_status(out),
                TaskFile::Cmdline => out.put(info.task.cmdline),
                TaskFile::Comm => info.write_comm(out),
                TaskFile::Cgroup => info.write_cgroup(out),
                TaskFile::Wchan => info.write_wchan(out),
                TaskFile::Maps | TaskFile::Mounts => {}
            }
            result = Ok(());
        });
        result
    }

    fn read_machine(&self, file: MachineFile, out: &mut dyn Sink) {
        let view = &self.view;
        let all_cpus = || {
            let mut sum = Cpu::default();
            view.cpus(&mut |cpu| sum.add_times(cpu));
            sum
        };
        match file {
            MachineFile::Stat => {
                all_cpus().write_total(out);
                view.cpus(&mut |cpu| cpu.write_times(out));
                let machine = view.machine();
                machine.activity.write_counts(&machine.load, out);
            }
            MachineFile::MemInfo => view.machine().memory.write(out),
            MachineFile::CpuInfo => view.cpus(&mut |cpu| cpu.write_info(out)),
            MachineFile::Uptime => view.machine().activity.write_uptime(all_cpus().idle, out),
            MachineFile::LoadAvg => view.machine().load.write(out),
            MachineFile::SlabInfo => {
                let page_bytes = view.page_bytes();
                out.put(Slab::HEADING.as_bytes());
                view.slabs(&mut |slab| slab.write(page_bytes, out));
            }
            MachineFile::Ipc(kind) => {
                out.put(kind.heading().as_bytes());
                view.ipc_objects(kind, &mut |object| object.write(out));
            }
            MachineFile::Setting(setting) => write_setting(&view.machine(), setting, out),
        }
    }
}

fn write_setting(
    Machine { settings, load, .. }: &Machine<'_>,
    setting: Setting,
    out: &mut dyn Sink,
) {
    let [semmsl, semmns, semopm, semmni] = settings.sets;
    match setting {
        Setting::System => out.put(settings.system.as_bytes()),
        Setting::Release => out.put(settings.release.as_bytes()),
        Setting::HostName => out.put(settings.host_name),
        Setting::PidMax => write!(out, "{}", settings.pid_max),
        Setting::LastPid => write!(out, "{}", load.last_pid),
        Setting::ThreadsMax => write!(out, "{}", settings.threads_max),
        Setting::Sets => write!(out, "{semmsl}\t{semmns}\t{semopm}\t{semmni}"),
        Setting::Queues(index) => write!(out, "{}", settings.queues[usize::from(index)]),
        Setting::Segments(index) => write!(out, "{}", settings.segments[usize::from(index)]),
    }
    out.put(b"\n");
}
