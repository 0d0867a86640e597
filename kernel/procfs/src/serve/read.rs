//! The contents of files and links.

use super::node::{RootFile, Setting, TaskFile, What};
use crate::{
    Cpu, Error, Facts, Fields, Kind, Layout, Node, Procfs, Settings, Sink, Slab, Subject, TaskId,
    Tasks,
};

impl<V: Tasks + Facts> Procfs<V> {
    /// Writes a whole file, or a link's target. To give an open file's reader one version of it, keep what
    /// was written at offset 0. A process's files cost the same however many threads it has.
    ///
    /// # Errors
    /// [`Error::Gone`], [`Error::IsADirectory`], [`Error::NotFound`] for `self` if the reader is not here, or
    /// the host's.
    pub fn read(&self, node: Node, out: &mut dyn Sink) -> Result<(), Error> {
        match (node.what, node.owner) {
            _ if node.kind() == Kind::Directory => return Err(Error::IsADirectory),
            (What::OfTask(file), Some((task, subject))) => {
                return self.read_task(file, task, subject, out);
            }
            (What::Extra(extra), _) if self.is_present(node) => {
                return self.view.read_extra(extra.id, node.task(), out);
            }
            (What::OfMachine(file), _) => self.read_machine(file, out),
            (What::Reader(subject), _) => {
                let TaskId { pid, tid, .. } = self.view.reader().ok_or(Error::NotFound)?;
                write!(out, "{pid}");
                if subject == Subject::Thread {
                    write!(out, "/task/{tid}");
                }
            }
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
        };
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
        self.view.describe(task, subject, fields, &mut |profile| {
            match file {
                TaskFile::Stat => profile.write_stat(
                    page_bytes,
                    totals.or(has_totals.then_some([profile.task.cpu, profile.task.child_cpu])),
                    out,
                ),
                TaskFile::Statm => profile.write_statm(page_bytes, out),
                TaskFile::Status => profile.write_status(out),
                TaskFile::Cmdline => out.put(profile.task.cmdline),
                TaskFile::Comm => profile.write_comm(out),
                TaskFile::Cgroup => profile.write_cgroup(out),
                TaskFile::Wchan => profile.write_wchan(out),
            }
            result = Ok(());
        });
        result
    }

    fn read_machine(&self, file: RootFile, out: &mut dyn Sink) {
        let view = &self.view;
        let all_cpus = || {
            let mut sum = Cpu::default();
            view.cpus(&mut |cpu| sum.add_times(cpu));
            sum
        };
        match file {
            RootFile::Stat => {
                all_cpus().write_total(out);
                view.cpus(&mut |cpu| cpu.write_times(out));
                let machine = view.machine();
                machine.activity.write_counts(&machine.load, out);
            }
            RootFile::MemInfo => view.machine().memory.write(out),
            RootFile::CpuInfo => view.cpus(&mut |cpu| cpu.write_info(out)),
            RootFile::Uptime => view.machine().activity.write_uptime(all_cpus().idle, out),
            RootFile::LoadAvg => view.machine().load.write(out),
            RootFile::SlabInfo => {
                let page_bytes = view.page_bytes();
                out.put(Slab::HEADING.as_bytes());
                view.slabs(&mut |slab| slab.write(page_bytes, out));
            }
            RootFile::Ipc(kind) => {
                out.put(kind.heading().as_bytes());
                view.ipc_objects(kind, &mut |object| object.write(out));
            }
            RootFile::Setting(setting) => write_setting(&view.machine().settings, setting, out),
        }
    }
}

fn write_setting(settings: &Settings<'_>, setting: Setting, out: &mut dyn Sink) {
    let [semmsl, semmns, semopm, semmni] = settings.sets;
    match setting {
        Setting::System => out.put(settings.system.as_bytes()),
        Setting::Release => out.put(settings.release.as_bytes()),
        Setting::HostName => out.put(settings.host_name),
        Setting::PidMax => write!(out, "{}", settings.pid_max),
        Setting::ThreadsMax => write!(out, "{}", settings.threads_max),
        Setting::Sets => write!(out, "{semmsl}\t{semmns}\t{semopm}\t{semmni}"),
        Setting::Queues(index) => write!(out, "{}", settings.queues[usize::from(index)]),
        Setting::Segments(index) => write!(out, "{}", settings.segments[usize::from(index)]),
    }
    out.put(b"\n");
}
