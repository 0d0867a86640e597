//! A snapshot as the tasks and facts of a procfs.

use std::ops::Range;
use std::time::SystemTime;

use throng_archive::{Metadata, SnapshotFile};
use throng_mount::procfs::{
    Cpu, Directory, Error, Extra, Machine, Sink, SystemInfo, TaskId, TaskInfo, Tasks,
};
use throng_scan::{Fields, Pid, Snapshot, State, Subject, Task, Ticks, Tid};

use super::extras;
use super::tree::Tree;
use super::viewers::Viewers;

pub struct View {
    pub metadata: &'static Metadata,
    pub tasks: Snapshot,
    /// By rising PID, each with its records.
    families: Vec<(Pid, Range<u32>)>,
    /// Those that lead no process, by rising TID, each with its record.
    others: Vec<(Tid, u32)>,
    tree: Tree,
    viewers: Option<Viewers>,
}

fn id(pid: Pid, tid: Tid) -> TaskId {
    TaskId {
        pid,
        tid,
        serial: 0,
    }
}

impl View {
    pub fn new(file: &'static SnapshotFile) -> Self {
        let tasks = file.snapshot();
        let (mut families, mut others) = (Vec::<(Pid, Range<u32>)>::new(), Vec::new());
        for (task, index) in tasks.iter().zip(0..) {
            match families.last_mut() {
                Some((pid, records)) if *pid == task.pid => records.end += 1,
                _ => families.push((task.pid, index..index + 1)),
            }
            others.extend((task.tid.0 != task.pid.0).then_some((task.tid, index)));
        }
        others.sort_unstable();
        Self {
            metadata: file.metadata(),
            tasks,
            families,
            others,
            tree: Tree::new(&file.metadata().files),
            viewers: None,
        }
    }

    pub fn admit(&mut self, viewers: Viewers) {
        self.viewers = Some(viewers);
        self.tree.add_real_proc();
    }

    fn task(&self, index: u32) -> Task<'_> {
        self.tasks
            .get(index as usize)
            .expect("the indices are made from the snapshot")
    }

    fn family(&self, pid: Pid) -> Option<Range<u32>> {
        let index = self
            .families
            .binary_search_by_key(&pid, |family| family.0)
            .ok()?;
        Some(self.families[index].1.clone())
    }

    fn other(&self, tid: Tid) -> Option<Task<'_>> {
        let index = self
            .others
            .binary_search_by_key(&tid, |other| other.0)
            .ok()?;
        Some(self.task(self.others[index].1))
    }

    fn has_leader(&self, records: &Range<u32>) -> bool {
        self.tasks.subject(records.start as usize) == Some(Subject::Process)
    }

    pub(super) fn record(&self, id: TaskId, subject: Subject) -> Option<Task<'_>> {
        let records = self.family(id.pid)?;
        let first = self.task(records.start);
        if !id.is_leader() {
            let mut task = self.other(id.tid)?;
            if subject == Subject::Process {
                (task.cpu, task.faults) = (first.cpu, first.faults);
            }
            if !self.has_leader(&records) {
                task.threads = records.len() as u32 + 1;
            }
            Some(task)
        } else if !self.has_leader(&records) {
            // Threads are found only through a leader.
            let mut dead = first;
            (dead.tid, dead.state, dead.cpu, dead.threads) = (
                id.tid,
                State::DEAD,
                Default::default(),
                records.len() as u32 + 1,
            );
            Some(dead)
        } else if subject == Subject::Thread && records.len() > 1 {
            Some(self.task(records.start + 1))
        } else {
            Some(first)
        }
    }

    /// The viewers, if this is one of them.
    fn viewers_of(&self, task: Option<TaskId>) -> Option<(&Viewers, TaskId)> {
        self.viewers
            .as_ref()
            .zip(task.filter(|&task| Viewers::has(task)))
    }
}

impl Tasks for View {
    fn find(&self, tid: Tid) -> Option<TaskId> {
        let pid = self
            .family(Pid(tid.0))
            .map(|_| Pid(tid.0))
            .or_else(|| Some(self.other(tid)?.pid));
        pid.map(|pid| id(pid, tid))
            .or_else(|| self.viewers.as_ref()?.find(tid))
    }

    fn processes(&self, from: Pid, visit: &mut dyn FnMut(TaskId) -> bool) {
        let later = &self.families[self.families.partition_point(|family| family.0 < from)..];
        later.iter().all(|&(pid, _)| visit(id(pid, Tid(pid.0))));
    }

    fn threads(
        &self,
        member: TaskId,
        from_sequence: u64,
        visit: &mut dyn FnMut(u64, TaskId) -> bool,
    ) {
        if from_sequence == 0
            && !visit(
                0,
                TaskId {
                    tid: Tid(member.pid.0),
                    ..member
                },
            )
        {
            return;
        }
        let Some(records) = self.family(member.pid) else {
            return;
        };
        // Past the process's own record, and its leader's.
        let others = records
            .clone()
            .skip(if self.has_leader(&records) { 2 } else { 0 });
        (1..)
            .zip(others)
            .skip(from_sequence.saturating_sub(1) as usize)
            .all(|(place, index)| visit(place, id(member.pid, self.task(index).tid)));
    }

    fn describe(
        &self,
        task: TaskId,
        subject: Subject,
        _: Fields,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        match self.viewers_of(Some(task)) {
            Some((viewers, task)) => viewers.with(task.tid, |task| show(&task.into())),
            None => self.record(task, subject).map(|task| show(&task.into())),
        };
    }
}

impl SystemInfo for View {
    fn page_bytes(&self) -> usize {
        self.metadata.page_bytes as usize
    }

    /// The snapshot's own files take the place of these.
    fn machine(&self) -> Machine<'_> {
        let (host, mut machine) = (&self.metadata.host, Machine::default());
        let booted = host
            .booted
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        (machine.activity.boot_time, machine.activity.uptime) =
            (booted.as_secs() as i64, host.age(Ticks(0)));
        machine.memory.total_kib = host.memory_kib.unwrap_or(0);
        machine.settings.host_name = &self.metadata.host_name;
        machine.settings.pid_max = host.pid_max.unwrap_or(machine.settings.pid_max);
        machine
    }

    fn cpus(&self, visit: &mut dyn FnMut(&Cpu<'_>)) {
        let mut cpu = Cpu::default();
        for number in 0..self.metadata.cpus.max(1) {
            cpu.number = number;
            visit(&cpu);
        }
    }

    fn find_extra(&self, directory: Directory, task: Option<TaskId>, name: &[u8]) -> Option<Extra> {
        match task {
            Some(task) if Viewers::has(task) => Viewers::links(directory)
                .into_iter()
                .find(|link| link.0.as_bytes() == name)
                .map(|link| link.1),
            Some(task) => extras::find(self, directory, task, name),
            None => self.tree.find(directory, name),
        }
    }

    fn list_extras(
        &self,
        directory: Directory,
        task: Option<TaskId>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
        let entries = match task {
            Some(task) if Viewers::has(task) => Viewers::links(directory),
            Some(task) => extras::list(self, directory, task),
            None => self.tree.list(directory),
        };
        (0..)
            .zip(entries)
            .skip(from as usize)
            .all(|(position, (name, extra))| visit(position, name.as_bytes(), extra));
    }

    fn read_extra(&self, id: u64, task: Option<TaskId>, out: &mut dyn Sink) -> Result<(), Error> {
        match (self.viewers_of(task), task) {
            (Some((viewers, task)), _) => viewers.read_link(id, task, out),
            (None, Some(task)) => extras::read(self, id, task, out),
            (None, None) => self.tree.read(id, out),
        }
    }
}
